#include "base/fpmode.h"

#include "base/strict_math.h"

/*
 * Compilers assume that the mode never changes, and would move inlined arithmetic across the
 * switch. They cannot inline through a volatile pointer, even at link time.
 */
static void call_opaquely(void (*function)(void *), void *argument)
{
    void (*volatile opaque)(void *) = function;
    opaque(argument);
}

#if defined(__x86_64__) || defined(_M_X64)

#include <xmmintrin.h>

/* <fenv.h> would also save the x87 unit, which takes as long as quantizing a short row. */
void fp4_with_default_fpmode(void (*function)(void *), void *argument)
{
    const unsigned default_control = _MM_MASK_MASK;
    const unsigned saved = _mm_getcsr();

    if ((saved & ~(unsigned)_MM_EXCEPT_MASK) != default_control)
        _mm_setcsr(default_control);
    call_opaquely(function, argument);
    if (_mm_getcsr() != saved)
        _mm_setcsr(saved);
}

#elif defined(__aarch64__) && defined(__GNUC__)

#include <stdint.h>

/* FE_DFL_ENV would keep the bits that select other NaNs and another f16. */
void fp4_with_default_fpmode(void (*function)(void *), void *argument)
{
    uint64_t control;
    uint64_t flags;

    __asm__ volatile("mrs %0, fpcr\n\tmrs %1, fpsr" : "=r"(control), "=r"(flags) : : "memory");
    if (control != 0)
        __asm__ volatile("msr fpcr, xzr" : : : "memory");
    call_opaquely(function, argument);
    if (control != 0)
        __asm__ volatile("msr fpcr, %0" : : "r"(control) : "memory");
    __asm__ volatile("msr fpsr, %0" : : "r"(flags) : "memory");
}

#else

#include <fenv.h>

void fp4_with_default_fpmode(void (*function)(void *), void *argument)
{
    fenv_t saved;

    fegetenv(&saved);
    fesetenv(FE_DFL_ENV);
    call_opaquely(function, argument);
    fesetenv(&saved);
}

#endif
