/* What this CPU and its operating system can run. */
#ifndef FP4_BASE_CPU_H
#define FP4_BASE_CPU_H

enum {
    FP4_CPU_AVX2 = 1 << 0, /* with FMA and F16C */
    FP4_CPU_AVX_VNNI = 1 << 1,
    FP4_CPU_AVX512 = 1 << 2, /* F, BW and VL */
    FP4_CPU_AVX512_VNNI = 1 << 3
};

/* A set of the above. Cheap enough for every call. */
unsigned fp4_cpu_features(void);

#endif
