/* What this CPU and its operating system can run. */
#ifndef FP4_BASE_CPU_H
#define FP4_BASE_CPU_H

#include <stdbool.h>

typedef enum fp4_cpu_feature {
    FP4_CPU_BASELINE, /* whatever the library as a whole was compiled for */
    FP4_CPU_AVX2,     /* with FMA and F16C */
    FP4_CPU_AVX_VNNI,
    FP4_CPU_AVX512, /* F, BW and VL, and all of FP4_CPU_AVX2 */
    FP4_CPU_AVX512_VNNI,
    FP4_CPU_DOTPROD,
    FP4_CPU_I8MM /* with FP4_CPU_DOTPROD */
} fp4_cpu_feature;

/*
 * A feature that this architecture does not test for is absent. The library has no global to keep
 * the answer in, so every call asks again.
 */
bool fp4_cpu_has(fp4_cpu_feature feature);

#endif
