#include "support/host_mode.h"

#include "support/harness.h"

#include <fenv.h>

#ifdef __SSE2__
#include <pmmintrin.h>

static unsigned control_word(void)
{
    return _mm_getcsr();
}

static void set_beyond_standard_c(host_mode mode)
{
    if (mode == HOST_FLUSH_TO_ZERO)
        _mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
    if (mode == HOST_TRAPPING)
        _mm_setcsr(_mm_getcsr() & ~(unsigned)_MM_MASK_MASK);
}
#elif defined(__aarch64__) || defined(__ARM_FP)
#ifdef __aarch64__
#define READ_CONTROL  "mrs %0, fpcr"
#define WRITE_CONTROL "msr fpcr, %0"
#else
#define READ_CONTROL  "vmrs %0, fpscr"
#define WRITE_CONTROL "vmsr fpscr, %0"
#endif

static uintptr_t read_control(void)
{
    uintptr_t control;

    __asm__ volatile(READ_CONTROL : "=r"(control));
    return control;
}

/* On 32-bit Arm the top four bits hold the last comparison. */
static unsigned control_word(void)
{
    return ((unsigned)read_control() & 0x0FFFFFFF) | (unsigned)fetestexcept(FE_ALL_EXCEPT);
}

static void set_beyond_standard_c(host_mode mode)
{
    const uintptr_t flush_to_zero = 1 << 24;

    if (mode == HOST_FLUSH_TO_ZERO)
        __asm__ volatile(WRITE_CONTROL : : "r"(read_control() | flush_to_zero));
}
#else
static unsigned control_word(void)
{
    return (unsigned)fegetround() ^ (unsigned)fetestexcept(FE_ALL_EXCEPT);
}

static void set_beyond_standard_c(host_mode mode)
{
    (void)mode;
}
#endif

static unsigned entered;

void enter_host_mode(host_mode mode)
{
    refuse_allocations(true);
    feclearexcept(FE_ALL_EXCEPT);
    if (mode == HOST_UPWARD)
        fesetround(FE_UPWARD);
    if (mode == HOST_DOWNWARD)
        fesetround(FE_DOWNWARD);
    if (mode == HOST_TOWARD_ZERO)
        fesetround(FE_TOWARDZERO);
    set_beyond_standard_c(mode);
    entered = control_word();
}

void leave_host_mode(void)
{
    refuse_allocations(false);
    const unsigned found = control_word();

    fesetenv(FE_DFL_ENV);
#ifdef __SSE2__
    _mm_setcsr(_MM_MASK_MASK); /* which MinGW's fesetenv leaves alone */
#endif
    assert_int_equal(found, entered);
}
