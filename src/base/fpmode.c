#include "base/fpmode.h"

/*
 * Compilers assume that the mode never changes, and would move inlined arithmetic across the
 * switch. They cannot inline through a volatile pointer, even at link time.
 */
static void call_opaquely(void (*function)(void *), void *argument)
{
    void (*volatile opaque)(void *) = function;
    opaque(argument);
}

#ifdef FP4_X86_64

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
