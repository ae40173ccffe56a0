/* The table of micro-kernels. */
#include "kernel/gemm/gemm.h"

#include "base/architecture.h"
#include "kernel/kernels.h"

/* clang-format off */
/* What an extension for dot products defines, and what a whole backend does. */
#define INTEGER_KERNELS(X, isa, backend, extension)                                                \
    X(isa, integer_spans,  backend, extension, FP4_INTEGER_SPANS,  fp4_integer_packer)             \
    X(isa, integer_blocks, backend, extension, FP4_INTEGER_BLOCKS, fp4_integer_packer)
#define ALL_KERNELS(X, isa, backend)                                                               \
    INTEGER_KERNELS(X, isa, backend, BASELINE)                                                     \
    X(isa, float_blocks,   backend, BASELINE,  FP4_FLOAT_BLOCKS,   fp4_integer_packer)             \
    X(isa, dequantized,    backend, BASELINE,  FP4_DEQUANTIZED,    fp4_float_packer)

#ifdef FP4_AVX_VNNI
#define AVX_VNNI_KERNELS(X) INTEGER_KERNELS(X, avx2_vnni, AVX2, AVX_VNNI)
#else
#define AVX_VNNI_KERNELS(X)
#endif

#if defined(FP4_X86_64)
#define SIMD_KERNELS(X)                                                                            \
    INTEGER_KERNELS(X, avx512_vnni, AVX512, AVX512_VNNI)                                           \
    ALL_KERNELS(X, avx512, AVX512)                                                                 \
    AVX_VNNI_KERNELS(X)                                                                            \
    ALL_KERNELS(X, avx2, AVX2)
#elif defined(FP4_AARCH64)
#define SIMD_KERNELS(X)                                                                            \
    INTEGER_KERNELS(X, neon_i8mm, NEON, I8MM)                                                      \
    INTEGER_KERNELS(X, neon_dotprod, NEON, DOTPROD)                                                \
    ALL_KERNELS(X, neon, NEON)
#else
#define SIMD_KERNELS(X)
#endif

#ifdef FP4_PORTABLE
#define PORTABLE_KERNELS(X) ALL_KERNELS(X, portable, PORTABLE)
#else
#define PORTABLE_KERNELS(X)
#endif

#define KERNELS(X) SIMD_KERNELS(X) PORTABLE_KERNELS(X) ALL_KERNELS(X, scalar, SCALAR)

#define DECLARE(isa, kernel, ...) fp4_gemm_kernel FP4_JOIN(isa, kernel);
#define ROW(isa, kernel, backend, extension, arithmetic, packer)                                   \
    {#isa " " #kernel, FP4_BACKEND_##backend, FP4_CPU_##extension, arithmetic, &(packer),          \
     FP4_JOIN(isa, kernel)},

KERNELS(DECLARE)

const fp4_microkernel fp4_microkernels[] = {KERNELS(ROW) {0}};
/* clang-format on */

bool fp4_microkernel_runs(const fp4_microkernel *kernel, fp4_backend backend)
{
    return fp4_backend_may_run(backend, kernel->backend, kernel->extension);
}

const fp4_microkernel *fp4_find_microkernel(const fp4_packer *packer, fp4_arithmetic arithmetic,
                                            fp4_backend backend)
{
    const fp4_microkernel *kernel = fp4_microkernels;

    while (kernel->packer != packer || kernel->arithmetic != arithmetic ||
           !fp4_microkernel_runs(kernel, backend))
        kernel++;
    return kernel;
}

const fp4_packer *fp4_find_packer(const fp4_format_row *format)
{
    const fp4_microkernel *kernel = fp4_microkernels;

    while (!kernel->packer->takes(format))
        kernel++;
    return kernel->packer;
}

const char *fp4_backend_extension(fp4_backend backend)
{
    if (!fp4_backend_available(backend))
        return "";
    switch (fp4_find_microkernel(&fp4_integer_packer, FP4_INTEGER_BLOCKS, backend)->extension) {
    case FP4_CPU_AVX_VNNI:
    case FP4_CPU_AVX512_VNNI:
        return "vnni";
    case FP4_CPU_DOTPROD:
        return "dotprod";
    case FP4_CPU_I8MM:
        return "i8mm";
    default:
        return "";
    }
}
