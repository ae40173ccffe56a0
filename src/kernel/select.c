/* Chooses a backend at run time. */
#include "kernel/kernels.h"

#include "base/cpu.h"

/* NULL if the backend is not available. For FP4_BACKEND_AUTO, the first match is the fastest. */
static const fp4_kernels *find_kernels(fp4_backend backend)
{
    const bool any = backend == FP4_BACKEND_AUTO;

#ifdef FP4_X86_64
    if ((any || backend == FP4_BACKEND_AVX2) && fp4_cpu_has_avx2())
        return &fp4_avx2_kernels;
#endif
    if (any || backend == FP4_BACKEND_SCALAR)
        return &fp4_scalar_kernels;
    return NULL;
}

fp4_status fp4_select_kernels(const fp4_kernels **kernels, fp4_backend backend)
{
    *kernels = find_kernels(backend);
    return *kernels ? FP4_OK : FP4_ERROR_BACKEND_UNAVAILABLE;
}

fp4_backend fp4_backend_default(void)
{
    return find_kernels(FP4_BACKEND_AUTO)->backend;
}

bool fp4_backend_available(fp4_backend backend)
{
    return find_kernels(backend) != NULL;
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
    }
    return NULL;
}
