/* Chooses a backend at run time. The first row that fits is the fastest. */
#include "kernel/kernels.h"

#include "base/architecture.h"
#include "base/cpu.h"

static const struct family {
    fp4_backend backend;
    fp4_backend base; /* the same without extensions */
    fp4_cpu_feature needs;
    const fp4_kernels *kernels;
} families[] = {
#ifdef FP4_X86_64
    {FP4_BACKEND_AVX512, FP4_BACKEND_AVX512_BASE, FP4_CPU_AVX512, &fp4_avx512_kernels},
    {FP4_BACKEND_AVX2, FP4_BACKEND_AVX2_BASE, FP4_CPU_AVX2, &fp4_avx2_kernels},
#endif
#ifdef FP4_AARCH64
    {FP4_BACKEND_NEON, FP4_BACKEND_NEON_BASE, FP4_CPU_BASELINE, &fp4_neon_kernels},
#endif
#ifdef FP4_PORTABLE
    {FP4_BACKEND_PORTABLE, FP4_BACKEND_PORTABLE, FP4_CPU_BASELINE, &fp4_portable_kernels},
#endif
    {FP4_BACKEND_SCALAR, FP4_BACKEND_SCALAR, FP4_CPU_BASELINE, &fp4_scalar_kernels},
};

/* NULL if the backend is not available. */
static const struct family *find_family(fp4_backend backend)
{
    for (const struct family *f = families; f < families + FP4_COUNT_OF(families); f++)
        if ((backend == FP4_BACKEND_AUTO || backend == f->backend || backend == f->base) &&
            fp4_cpu_has(f->needs))
            return f;
    return NULL;
}

fp4_status fp4_select_kernels(const fp4_kernels **kernels, fp4_backend backend)
{
    const struct family *family = find_family(backend);

    *kernels = family ? family->kernels : NULL;
    return family ? FP4_OK : FP4_ERROR_BACKEND_UNAVAILABLE;
}

fp4_backend fp4_backend_family(fp4_backend available)
{
    return find_family(available)->backend;
}

bool fp4_backend_may_run(fp4_backend available, fp4_backend owner, fp4_cpu_feature extension)
{
    const fp4_backend family = fp4_backend_family(available);

    if (extension == FP4_CPU_BASELINE)
        return owner == family || owner == FP4_BACKEND_SCALAR;
    return owner == family && (available == family || available == FP4_BACKEND_AUTO) &&
           fp4_cpu_has(extension);
}

fp4_backend fp4_backend_default(void)
{
    return find_family(FP4_BACKEND_AUTO)->backend;
}

bool fp4_backend_available(fp4_backend backend)
{
    return find_family(backend) != NULL;
}

const char *fp4_backend_name(fp4_backend backend)
{
    static const char names[][12] = {
        [FP4_BACKEND_AUTO] = "auto",
        [FP4_BACKEND_SCALAR] = "scalar",
        [FP4_BACKEND_AVX2] = "avx2",
        [FP4_BACKEND_AVX512] = "avx512",
        [FP4_BACKEND_NEON] = "neon",
        [FP4_BACKEND_AVX2_BASE] = "avx2-base",
        [FP4_BACKEND_AVX512_BASE] = "avx512-base",
        [FP4_BACKEND_NEON_BASE] = "neon-base",
        [FP4_BACKEND_PORTABLE] = "portable",
    };

    return (size_t)backend < FP4_COUNT_OF(names) ? names[backend] : NULL;
}
