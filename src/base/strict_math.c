/*
 * Stops the build if the compiler rewrites float arithmetic. Some flags allow that, yet define no
 * macro and ignore the pragmas in compiler.h: clang's -ffp-contract=fast is one. So this looks at
 * the generated code. Each check gives the assembler two expressions whose values can differ. They
 * can arrive in one register only if the compiler has turned one of them into the other.
 */
#include "base/compiler.h"

#if defined(__GNUC__) && defined(__x86_64__)
#define FLOAT_REGISTER "x"
#define WITH_FMA       __attribute__((target("fma")))
#elif defined(__GNUC__) && defined(__aarch64__)
#define FLOAT_REGISTER "w"
#define WITH_FMA
#endif

#ifdef FLOAT_REGISTER

#define REQUIRE_DISTINCT(first, second, flag)                                                      \
    __asm__ volatile(".ifc %0,%1\n"                                                                \
                     ".error \"libfp4 needs IEEE arithmetic: compile it with " flag "\"\n"         \
                     ".endif"                                                                      \
                     :                                                                             \
                     : FLOAT_REGISTER(first), FLOAT_REGISTER(second))

/* It is compiled, but never called. */
WITH_FMA __attribute__((used)) static void check_arithmetic(float a, float b, float c)
{
    REQUIRE_DISTINCT(a * b + c, __builtin_fmaf(a, b, c), "-ffp-contract=off");
    REQUIRE_DISTINCT(a / 3, a * (1.0F / 3), "-fno-fast-math");
    REQUIRE_DISTINCT(b + c - c, b, "-fno-fast-math");
    REQUIRE_DISTINCT(c + 0, c, "-fno-fast-math");
    REQUIRE_DISTINCT(__builtin_isnan(a) ? b : c, c, "-fno-fast-math");
    REQUIRE_DISTINCT(__builtin_isinf(a) ? b : c, c, "-fno-fast-math");
}

#endif
