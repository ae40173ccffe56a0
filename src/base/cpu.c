#include "base/cpu.h"

#include "base/architecture.h"

#if defined(FP4_X86_64)

#include <cpuid.h>

typedef struct x86_features {
    bool avx2;
    bool avx_vnni;
    bool avx512;
    bool avx512_vnni;
} x86_features;

/*
 * CPUID traps to the hypervisor in a virtual machine, so this reads the copy that the compiler's
 * runtime keeps. That copy counts a feature only if the operating system saves its registers.
 */
static x86_features ask_runtime(void)
{
    x86_features has = {
        .avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"),
        .avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512vl"),
        .avx512_vnni = __builtin_cpu_supports("avx512vnni"),
    };

#ifdef FP4_AVX_VNNI /* older compilers know neither name, but no CPU has AVX2 without F16C */
    has.avx2 = has.avx2 && __builtin_cpu_supports("f16c");
    has.avx_vnni = __builtin_cpu_supports("avxvnni");
#endif
    return has;
}

static bool has_all(unsigned bits, unsigned wanted)
{
    return (bits & wanted) == wanted;
}

/* For makers that the runtime does not know, such as Hygon and Zhaoxin. */
static x86_features ask_cpu(void)
{
    const unsigned avx_state = 0x06;
    const unsigned avx512_state = 0xE6;
    unsigned a;
    unsigned b;
    unsigned c;
    unsigned d;
    unsigned saved_state;

    if (!__get_cpuid(1, &a, &b, &c, &d) ||
        !has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C) ||
        !__get_cpuid_count(7, 0, &a, &b, &c, &d))
        return (x86_features){0};
    __asm__ volatile("xgetbv" : "=a"(saved_state), "=d"(d) : "c"(0));
    return (x86_features){
        .avx2 = has_all(saved_state, avx_state) && has_all(b, bit_AVX2),
        .avx512 = has_all(saved_state, avx512_state) &&
                  has_all(b, bit_AVX512F | bit_AVX512BW | bit_AVX512VL),
        .avx512_vnni = has_all(c, bit_AVX512VNNI),
    };
}

bool fp4_cpu_has(fp4_cpu_feature feature)
{
    __builtin_cpu_init(); /* in case a constructor calls us before the runtime's own has run */
    x86_features has = __builtin_cpu_supports("sse2") ? ask_runtime() : ask_cpu();

#ifdef FP4_EMULATE_AVX512
    has.avx_vnni = has.avx512 = has.avx512_vnni = has.avx2;
#endif
    switch (feature) {
    case FP4_CPU_BASELINE:
        return true;
    case FP4_CPU_AVX2:
        return has.avx2;
    case FP4_CPU_AVX_VNNI:
        return has.avx2 && has.avx_vnni;
    case FP4_CPU_AVX512:
        return has.avx2 && has.avx512;
    case FP4_CPU_AVX512_VNNI:
        return has.avx512 && has.avx512_vnni;
    default:
        return false;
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
