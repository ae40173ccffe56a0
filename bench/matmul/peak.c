/*
 * The int8 peak: a loop of nothing but the backend's dot product instructions. It is assembly so
 * that no compiler can shorten it or spill from it. Only x86-64 has one.
 */
#include "contender.h"

#include <string.h>

#if defined(__x86_64__) && defined(__GNUC__)

#define ITERATIONS   20000
#define ACCUMULATORS 12 /* more than any core's latency times its issue width */

/* Runs STEP for each accumulator \i. Registers 14 and 15 hold the operands, and 13 is spare. */
#define DOT_LOOP(REGISTER, STEP)                                                                   \
    __asm__ volatile("vmovups (%1), %%" REGISTER "14\n"                                            \
                     "vmovups 64(%1), %%" REGISTER "15\n"                                          \
                     ".p2align 6\n"                                                                \
                     "1:\n"                                                                        \
                     ".irp i, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11\n" STEP "\n"                    \
                     ".endr\n"                                                                     \
                     "dec %0\n"                                                                    \
                     "jnz 1b\n"                                                                    \
                     "vzeroupper"                                                                  \
                     : "+&r"(iterations)                                                           \
                     : "r"(operands)                                                               \
                     : "cc", "memory", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6",     \
                       "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm13", "xmm14", "xmm15")

static size_t vector_bytes(void)
{
    switch (chosen_backend()) {
    case FP4_BACKEND_AVX512:
    case FP4_BACKEND_AVX512_BASE:
        return 64;
    case FP4_BACKEND_AVX2:
    case FP4_BACKEND_AVX2_BASE:
        return 32;
    default:
        return 0;
    }
}

static bool load(contender *c, const problem *p)
{
    (void)c;
    (void)p;
    return vector_bytes() > 0;
}

static double run(contender *c, const problem *p)
{
    const bool has_vnni = strcmp(fp4_backend_extension(chosen_backend()), "vnni") == 0;
    const size_t bytes = vector_bytes();
    const float *operands = p->x; /* as arbitrary bytes: zeros would draw less power */
    size_t iterations = ITERATIONS;

    (void)c;
    if (bytes == 64 && has_vnni)
        DOT_LOOP("zmm", "vpdpbusd %%zmm14, %%zmm15, %%zmm\\i");
    else if (bytes == 64)
        DOT_LOOP("zmm", "vpmaddubsw %%zmm14, %%zmm15, %%zmm13; vpaddw %%zmm13, %%zmm\\i, %%zmm\\i");
    else if (has_vnni)
        DOT_LOOP("ymm", "%{vex%} vpdpbusd %%ymm14, %%ymm15, %%ymm\\i");
    else
        DOT_LOOP("ymm", "vpmaddubsw %%ymm14, %%ymm15, %%ymm13; vpaddw %%ymm13, %%ymm\\i, %%ymm\\i");
    return 2.0 * ITERATIONS * ACCUMULATORS * (double)bytes;
}

const contender_kind peak_kind = {.load = load, .run = run};

#else

const contender_kind peak_kind = {0};

#endif
