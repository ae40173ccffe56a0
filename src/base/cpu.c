#include "base/cpu.h"

#ifdef FP4_X86_64

/*
 * CPUID traps to the hypervisor in a virtual machine, and the library has no global to cache it in,
 * so this reads the copy that the compiler's runtime keeps. That copy also reflects whether the
 * system saves the wide registers. F16C predates AVX2 and FMA on every maker's CPUs.
 */
unsigned fp4_cpu_features(void)
{
    unsigned features = FP4_CPU_AVX2;

    __builtin_cpu_init(); /* in case a constructor calls us before the runtime's own has run */
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return 0;
#ifdef FP4_AVX_VNNI
    if (__builtin_cpu_supports("avxvnni"))
        features |= FP4_CPU_AVX_VNNI;
#endif
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512vl"))
        features |= FP4_CPU_AVX512;
    if (__builtin_cpu_supports("avx512vnni"))
        features |= FP4_CPU_AVX512_VNNI;
    return features;
}

#else

unsigned fp4_cpu_features(void)
{
    return 0;
}

#endif
