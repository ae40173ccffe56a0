#include "base/cpu.h"

#if defined(FP4_X86_64)

/*
 * CPUID traps to the hypervisor in a virtual machine, so this reads the copy that the compiler's
 * runtime keeps. That copy counts a feature only if XGETBV shows that the operating system saves
 * its registers. F16C predates AVX2 and FMA on every maker's CPUs.
 */
bool fp4_cpu_has(fp4_cpu_feature feature)
{
    __builtin_cpu_init(); /* in case a constructor calls us before the runtime's own has run */
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");

    switch (feature) {
    case FP4_CPU_AVX2:
        return has_avx2;
#ifdef FP4_AVX_VNNI
    case FP4_CPU_AVX_VNNI:
        return __builtin_cpu_supports("avxvnni");
#endif
#ifdef FP4_EMULATE_AVX512
    case FP4_CPU_AVX512:
    case FP4_CPU_AVX512_VNNI:
        return has_avx2;
#else
    case FP4_CPU_AVX512:
        return has_avx2 && __builtin_cpu_supports("avx512f") &&
               __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    case FP4_CPU_AVX512_VNNI:
        return __builtin_cpu_supports("avx512vnni");
#endif
    default:
        return feature == FP4_CPU_BASELINE;
    }
}

#elif defined(FP4_AARCH64) && defined(__linux__)

#include <sys/auxv.h>

/* The kernel's numbers, which older headers lack. */
#define HAS_DOTPROD (1UL << 20)
#define HAS_I8MM    (1UL << 13)

bool fp4_cpu_has(fp4_cpu_feature feature)
{
    if (feature == FP4_CPU_DOTPROD)
        return getauxval(AT_HWCAP) & HAS_DOTPROD;
    if (feature == FP4_CPU_I8MM)
        return (getauxval(AT_HWCAP) & HAS_DOTPROD) && (getauxval(AT_HWCAP2) & HAS_I8MM);
    return feature == FP4_CPU_BASELINE;
}

#elif defined(FP4_AARCH64) && defined(__APPLE__)

#include <stddef.h>

/* <sys/sysctl.h> does not compile in strict C. */
int sysctlbyname(const char *name, void *old, size_t *old_size, void *replacement, size_t size);

static bool system_says(const char *name)
{
    int value = 0;
    size_t size = sizeof value;

    return sysctlbyname(name, &value, &size, NULL, 0) == 0 && value != 0;
}

bool fp4_cpu_has(fp4_cpu_feature feature)
{
    if (feature == FP4_CPU_DOTPROD)
        return system_says("hw.optional.arm.FEAT_DotProd");
    if (feature == FP4_CPU_I8MM) /* which Apple added later */
        return system_says("hw.optional.arm.FEAT_I8MM");
    return feature == FP4_CPU_BASELINE;
}

#else

bool fp4_cpu_has(fp4_cpu_feature feature)
{
    return feature == FP4_CPU_BASELINE;
}

#endif
