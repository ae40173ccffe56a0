/* Chooses a backend at run time. */
#include "kernel/kernels.h"

#include "base/cpu.h"

/* The first row that the CPU can run wins, so they go from fastest to slowest. */
static const struct choice {
    fp4_backend backend;
    unsigned needs;
    const fp4_kernels *kernels;
} choices[] = {
#ifdef FP4_X86_64
    {FP4_BACKEND_AVX512, FP4_CPU_AVX512 | FP4_CPU_AVX512_VNNI, &fp4_avx512_vnni_kernels},
    {FP4_BACKEND_AVX512, FP4_CPU_AVX512, &fp4_avx512_kernels},
#ifdef FP4_AVX_VNNI
    {FP4_BACKEND_AVX2, FP4_CPU_AVX2 | FP4_CPU_AVX_VNNI, &fp4_avx2_vnni_kernels},
#endif
    {FP4_BACKEND_AVX2, FP4_CPU_AVX2, &fp4_avx2_kernels},
#endif
    {FP4_BACKEND_SCALAR, 0, &fp4_scalar_kernels},
};

/* NULL if the backend is not available. */
static const struct choice *choose(fp4_backend backend)
{
    const unsigned features = fp4_cpu_features();

    for (const struct choice *c = choices; c < choices + FP4_COUNT_OF(choices); c++) {
        const bool fits =
            backend == FP4_BACKEND_AUTO || backend == c->backend || backend == c->kernels->backend;

        if (fits && (c->needs & ~features) == 0)
            return c;
    }
    return NULL;
}

fp4_status fp4_select_kernels(const fp4_kernels **kernels, fp4_backend backend)
{
    const struct choice *choice = choose(backend);

    *kernels = choice ? choice->kernels : NULL;
    return choice ? FP4_OK : FP4_ERROR_BACKEND_UNAVAILABLE;
}

fp4_backend fp4_backend_default(void)
{
    return choose(FP4_BACKEND_AUTO)->backend;
}

bool fp4_backend_available(fp4_backend backend)
{
    return choose(backend) != NULL;
}

const char *fp4_backend_name(fp4_backend backend)
{
    switch (backend) {
    case FP4_BACKEND_AUTO:
        return "auto";
    case FP4_BACKEND_SCALAR:
        return "scalar";
    case FP4_BACKEND_AVX2:
        return "avx2";
    case FP4_BACKEND_AVX512:
        return "avx512";
    case FP4_BACKEND_AVX2_BASE:
        return "avx2-base";
    case FP4_BACKEND_AVX512_BASE:
        return "avx512-base";
    }
    return NULL;
}
