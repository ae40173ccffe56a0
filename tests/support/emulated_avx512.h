/*
 * Included ahead of the AVX-512 and VNNI kernels under FP4_EMULATE_AVX512, so that a machine with
 * only AVX2 runs their very source. SIMDe supplies the intrinsics, but for a few that its version
 * 0.7 lacks.
 */
#ifndef TESTS_EMULATED_AVX512_H
#define TESTS_EMULATED_AVX512_H

#pragma GCC system_header

#define FP4_EMULATED
#define FP4_NO_OPTIMIZE 1
#undef __OPTIMIZE__ /* forced inlining of SIMDe's loops would take minutes to compile */

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include <stdint.h>
#include <string.h>

typedef union emulated {
    simde__m512 floats;
    simde__m512i integers;
    __m256 float_halves[2];
    __m256i halves[2];
    __m128i quarters[4];
    int32_t lanes[16];
    uint8_t bytes[64];
} emulated;

#define __m512    simde__m512
#define __m512i   simde__m512i
#define __mmask16 simde__mmask16

#define HALF(a, i)       ((emulated){.integers = (a)}.halves[i])
#define FLOAT_HALF(a, i) ((emulated){.floats = (a)}.float_halves[i])

static inline __m512 emulated_cvtepi32_ps(__m512i a)
{
    return (emulated){
        .float_halves = {_mm256_cvtepi32_ps(HALF(a, 0)), _mm256_cvtepi32_ps(HALF(a, 1))}}
        .floats;
}

static inline __m512i emulated_cvtps_epi32(__m512 a)
{
    return (emulated){
        .halves = {_mm256_cvtps_epi32(FLOAT_HALF(a, 0)), _mm256_cvtps_epi32(FLOAT_HALF(a, 1))}}
        .integers;
}

static inline __m512i emulated_sra_epi32(__m512i a, __m128i count)
{
    return (emulated){
        .halves = {_mm256_sra_epi32(HALF(a, 0), count), _mm256_sra_epi32(HALF(a, 1), count)}}
        .integers;
}

static inline __m512 emulated_permutevar_ps(__m512 a, __m512i index)
{
    return (emulated){.float_halves = {_mm256_permutevar_ps(FLOAT_HALF(a, 0), HALF(index, 0)),
                                       _mm256_permutevar_ps(FLOAT_HALF(a, 1), HALF(index, 1))}}
        .floats;
}

static inline __m512 emulated_cvtph_ps(__m256i a)
{
    const emulated in = {.halves = {a}};

    return (emulated){
        .float_halves = {_mm256_cvtph_ps(in.quarters[0]), _mm256_cvtph_ps(in.quarters[1])}}
        .floats;
}

static inline __m256i emulated_cvtps_ph(__m512 a)
{
    const emulated out = {.quarters = {(__m128i)__builtin_ia32_vcvtps2ph256(FLOAT_HALF(a, 0), 0),
                                       (__m128i)__builtin_ia32_vcvtps2ph256(FLOAT_HALF(a, 1), 0)}};

    return out.halves[0];
}

static inline __m512i emulated_cvtepu8_epi32(__m128i a)
{
    const emulated in = {.quarters = {a}};
    emulated out;

    for (int i = 0; i < 16; i++)
        out.lanes[i] = in.bytes[i];
    return out.integers;
}

static inline __m512i emulated_cvtepi8_epi32(__m128i a)
{
    return (emulated){
        .halves = {_mm256_cvtepi8_epi32(a), _mm256_cvtepi8_epi32(_mm_unpackhi_epi64(a, a))}}
        .integers;
}

static inline __m128i emulated_cvtepi32_epi8(__m512i a)
{
    const emulated in = {.integers = a};
    emulated out;

    for (int i = 0; i < 16; i++)
        out.bytes[i] = (uint8_t)in.lanes[i];
    return out.quarters[0];
}

static inline __m512i emulated_zextsi256_si512(__m256i a)
{
    return (emulated){.halves = {a, _mm256_setzero_si256()}}.integers;
}

static inline int32_t emulated_reduce_max_epi32(__m512i a)
{
    const emulated in = {.integers = a};
    int32_t max = in.lanes[0];

    for (int i = 1; i < 16; i++)
        max = in.lanes[i] > max ? in.lanes[i] : max;
    return max;
}

#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#undef _mm256_dpwssd_avx_epi32
#define _mm256_dpwssd_avx_epi32(sum, a, b) _mm256_add_epi32(sum, _mm256_madd_epi16(a, b))
#undef _mm512_shuffle_f32x4
#define _mm512_shuffle_f32x4 simde_mm512_shuffle_f32x4
#undef _mm512_maskz_cvtps_ph
#undef _mm512_madd_epi16 /* whose alias has too many parameters */
#define _mm512_madd_epi16                      simde_mm512_madd_epi16
#define _mm512_cvtepi32_ps                     emulated_cvtepi32_ps
#define _mm512_cvtps_epi32                     emulated_cvtps_epi32
#define _mm512_sra_epi32                       emulated_sra_epi32
#define _mm512_permutevar_ps                   emulated_permutevar_ps
#define _mm512_cvtph_ps                        emulated_cvtph_ps
#define _mm512_maskz_cvtps_ph(all, a, nearest) emulated_cvtps_ph(a)
#define _mm512_cvtepu8_epi32                   emulated_cvtepu8_epi32
#define _mm512_cvtepi8_epi32                   emulated_cvtepi8_epi32
#define _mm512_cvtepi32_epi8                   emulated_cvtepi32_epi8
#define _mm512_zextsi256_si512                 emulated_zextsi256_si512
#define _mm512_reduce_max_epi32                emulated_reduce_max_epi32

#endif
