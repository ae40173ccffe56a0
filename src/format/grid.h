/* The values that an element can take, and those that a block's scale can. */
#ifndef FP4_FORMAT_GRID_H
#define FP4_FORMAT_GRID_H

#include "codec/minifloat.h"

typedef enum fp4_grid {
    FP4_GRID_NONE,
    FP4_GRID_E2M1,
    FP4_GRID_INT4, /* two's complement; encoders stop at -7 */
    FP4_GRID_E2M0,
    FP4_GRID_INT3,
    FP4_GRID_E2M3,
    FP4_GRID_E3M2,
    FP4_GRID_INT6,
    FP4_GRID_E4M3,
    FP4_GRID_E5M2,
    FP4_GRID_INT8, /* two's complement; encoders stop at -127 */
    FP4_GRID_TABLE /* eight E4M3 values, which each 2-D block chooses */
} fp4_grid;

typedef struct fp4_grid_row {
    const fp4_minifloat *type;
    float max;
    bool is_integer; /* and so without a negative zero */
    /* What the integer 1 stands for in a matmul; 0 if the grid is too fine for that. */
    float unit;
    /* How far scale search goes from the standard scale, in eighths of a binade. */
    int8_t search_down;
    int8_t search_up;
} fp4_grid_row;

/* clang-format off */
/* Sign-and-magnitude integers are floats whose every code is subnormal. */
/*                                         sign  m  bias     max  over   NaN */
static const fp4_minifloat fp4_int3_type = {0x04, 2, 1U - 2, 0x03, 0x03, 0x03, false};
static const fp4_minifloat fp4_int4_type = {0x08, 3, 1U - 3, 0x07, 0x07, 0x07, false};
static const fp4_minifloat fp4_int6_type = {0x20, 5, 1U - 5, 0x1F, 0x1F, 0x1F, false};
static const fp4_minifloat fp4_int8_type = {0x80, 7, 1U - 7, 0x7F, 0x7F, 0x7F, false};
static const fp4_minifloat fp4_e2m0_type = {0x04, 0, 1,      0x03, 0x03, 0x03, false};

static const fp4_grid_row fp4_grids[] = {
    [FP4_GRID_E2M1]  = {&fp4_minifloats[FP4_E2M1], 6,     false, 0.5F, 2, 6},
    [FP4_GRID_INT4]  = {&fp4_int4_type,            7,     true,  1,    2, 3},
    [FP4_GRID_E2M0]  = {&fp4_e2m0_type,            4,     false, 1,    4, 8},
    [FP4_GRID_INT3]  = {&fp4_int3_type,            3,     true,  1,    4, 5},
    [FP4_GRID_E2M3]  = {&fp4_minifloats[FP4_E2M3], 7.5F,  false, 0,    1, 10},
    [FP4_GRID_E3M2]  = {&fp4_minifloats[FP4_E3M2], 28,    false, 0,    1, 10},
    [FP4_GRID_INT6]  = {&fp4_int6_type,            31,    true,  0,    1, 5},
    [FP4_GRID_E4M3]  = {&fp4_minifloats[FP4_E4M3], 448,   false, 0,    0, 0},
    [FP4_GRID_E5M2]  = {&fp4_minifloats[FP4_E5M2], 57344, false, 0,    0, 0},
    [FP4_GRID_INT8]  = {&fp4_int8_type,            127,   true,  0,    0, 0},
    [FP4_GRID_TABLE] = {&fp4_minifloats[FP4_E4M3], 448,   false, 0,    0, 0},
};

/* Scales of more than a byte. bfloat16 stops short of 2^125, so that eight times one is finite. */
static const fp4_minifloat fp4_bf16_scale = {0x8000,       7,  127, 0x7DFF,     0x7FC0,      0x7FC0,      false};
static const fp4_minifloat fp4_f32_scale  = {FP4_F32_SIGN, 23, 127, 0x7F7FFFFF, FP4_F32_NAN, FP4_F32_NAN, false};
/* clang-format on */

/* The value of each code of the 4-bit grids. */
static const float fp4_grid_values[][16] = {
    [FP4_GRID_E2M1] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6, -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6},
    [FP4_GRID_INT4] = {0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1},
};

FP4_INLINE float fp4_grid_max(fp4_grid grid)
{
    return fp4_grids[grid].max;
}

FP4_INLINE bool fp4_grid_is_twos_complement(fp4_grid grid)
{
    return grid == FP4_GRID_INT4 || grid == FP4_GRID_INT8;
}

/* floor(log2) of the largest value. */
FP4_INLINE uint32_t fp4_grid_exponent(fp4_grid grid)
{
    return (fp4_to_bits(fp4_grid_max(grid)) >> FP4_F32_MANTISSA_BITS) - FP4_F32_BIAS;
}

FP4_INLINE float fp4_grid_decode(fp4_grid grid, uint32_t code)
{
    if ((size_t)grid < FP4_COUNT_OF(fp4_grid_values))
        return fp4_grid_values[grid][code];
    if (grid == FP4_GRID_INT8)
        return (float)((int32_t)(code ^ 0x80) - 0x80);
    return fp4_minifloat_decode(fp4_grids[grid].type, code);
}

/*
 * E2M0 takes ties toward zero. Above this magnitude they would go up, so the float below is rounded
 * instead.
 */
FP4_INLINE uint32_t fp4_grid_ties_fall_above(fp4_grid grid)
{
    return grid == FP4_GRID_E2M0 ? fp4_to_bits(1) : FP4_F32_INF;
}

/* The code of the magnitude on the grid that is nearest to that of y. */
FP4_INLINE uint32_t fp4_nearest_code(float y, fp4_grid grid)
{
    const fp4_minifloat *type = fp4_grids[grid].type;
    const uint32_t magnitude = fp4_magnitude_bits(y);
    const uint32_t nudged = magnitude - (magnitude > fp4_grid_ties_fall_above(grid));

    return fp4_min_u32(fp4_minifloat_round(type, nudged, FP4_ROUND_NEAREST), type->max_code);
}

/* From the code of a magnitude. */
FP4_INLINE uint32_t fp4_signed_code(uint32_t code, bool is_negative, fp4_grid grid)
{
    const uint32_t sign_bit = fp4_grids[grid].type->sign_bit;
    const uint32_t least_signed = fp4_grids[grid].is_integer; /* Integers have no -0. */
    const uint32_t complement = fp4_grid_is_twos_complement(grid) ? UINT32_MAX : 0;
    /* In four bits, 8 + code with a sign bit; 16 - code in two's complement. */
    const uint32_t negated = sign_bit + code + (complement & (sign_bit - 2 * code));

    return (is_negative & (code >= least_signed)) ? negated : code;
}

#endif
