/* What this CPU and its operating system can run. */
#ifndef FP4_BASE_CPU_H
#define FP4_BASE_CPU_H

#include <stdbool.h>

#ifdef FP4_X86_64
/*
 * CPUID traps to the hypervisor in a virtual machine, and the library has no global to cache it in,
 * so this reads the copy that the compiler's runtime keeps. That copy also reflects whether the
 * system saves the wide registers. F16C predates AVX2 and FMA on every maker's CPUs.
 */
static inline bool fp4_cpu_has_avx2(void)
{
    __builtin_cpu_init(); /* in case a constructor calls us before the runtime's own has run */
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}
#endif

#endif
