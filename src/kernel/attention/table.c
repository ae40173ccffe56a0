/* The table of attention kernels. The first row that fits is the fastest. */
#include "kernel/attention/attention.h"

#include "base/architecture.h"
#include "kernel/kernels.h"

/* clang-format off */
#ifdef FP4_AVX_VNNI
#define AVX_VNNI_ROW(X) X(avx2_vnni, avx2, AVX2, AVX_VNNI)
#else
#define AVX_VNNI_ROW(X)
#endif

/* Whose GEMMs, whose other kernels, the backend, and its extension. */
#if defined(FP4_X86_64)
#define SIMD_ROWS(X)                                                                               \
    X(avx512_vnni, avx512, AVX512, AVX512_VNNI)                                                    \
    X(avx512, avx512, AVX512, BASELINE)                                                            \
    AVX_VNNI_ROW(X)                                                                                \
    X(avx2, avx2, AVX2, BASELINE)
#elif defined(FP4_AARCH64)
#define SIMD_ROWS(X)                                                                               \
    X(neon_dotprod, neon, NEON, DOTPROD)                                                           \
    X(neon, neon, NEON, BASELINE)
#else
#define SIMD_ROWS(X)
#endif

#ifdef FP4_PORTABLE
#define PORTABLE_ROW(X) X(portable, portable, PORTABLE, BASELINE)
#else
#define PORTABLE_ROW(X)
#endif

#define ROWS(X) SIMD_ROWS(X) PORTABLE_ROW(X) X(scalar, scalar, SCALAR, BASELINE)

#define DECLARE(gemms, rest, backend, extension)                                                   \
    extern const fp4_attention_gemms fp4_##gemms##_attention_gemms;                                \
    extern const fp4_softmax_kernels fp4_##rest##_softmax_kernels;                                 \
    extern const fp4_plain_kernels fp4_##rest##_plain_kernels;
#define ROW(gemms, rest, backend, extension)                                                       \
    {FP4_BACKEND_##backend, FP4_CPU_##extension,                                                   \
     {&fp4_##gemms##_attention_gemms, &fp4_##rest##_softmax_kernels,                               \
      &fp4_##rest##_plain_kernels}},

ROWS(DECLARE) /* NOLINT(readability-redundant-declaration): rows share kernels */

static const struct row {
    fp4_backend backend;
    fp4_cpu_feature extension;
    fp4_attention_kernels kernels;
} rows[] = {ROWS(ROW)};
/* clang-format on */

fp4_attention_kernels fp4_attention_kernels_for(fp4_backend backend)
{
    const struct row *row = rows;

    while (!fp4_backend_may_run(backend, row->backend, row->extension))
        row++;
    return row->kernels;
}
