/* The instruction sets of the x86 backends, and their intrinsics. */
#ifndef FP4_KERNEL_VEC_X86_TARGET_H
#define FP4_KERNEL_VEC_X86_TARGET_H

#include "kernel/vec/target.h"

#ifdef FP4_X86_64

#define FP4_TARGET_AVX2 "avx2,fma,f16c"

#ifdef FP4_EMULATED
/* The build has included a stand-in for the intrinsics, which runs on AVX2. */
#define FP4_TARGET_AVX_VNNI    FP4_TARGET_AVX2
#define FP4_TARGET_AVX512      FP4_TARGET_AVX2
#define FP4_TARGET_AVX512_VNNI FP4_TARGET_AVX2
#else
#define FP4_TARGET_AVX_VNNI    "avx2,fma,f16c,avxvnni"
#define FP4_TARGET_AVX512      "avx2,fma,f16c,avx512f,avx512bw,avx512vl"
#define FP4_TARGET_AVX512_VNNI "avx2,fma,f16c,avx512f,avx512bw,avx512vl,avx512vnni"

/* Each intrinsic has a target of its own, so they are declared outside ours. */
#include <immintrin.h>
#endif

#endif

#endif
