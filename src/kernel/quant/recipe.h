/* What quantizing kernels are told, and the constants that all backends share. */
#ifndef FP4_KERNEL_QUANT_RECIPE_H
#define FP4_KERNEL_QUANT_RECIPE_H

#include <fp4/quantize.h>

#include "format/table.h"

/* The scales that a search tries on one grid, counted in codes from the standard rule's. */
typedef struct fp4_window {
    int32_t first;
    int32_t last;
    int32_t step;
    /* The best is then moved by half a step either way, then by a quarter, and so on. */
    int32_t finest_step;
} fp4_window;

/* The letters are docs/formats.md's. */
typedef struct fp4_recipe {
    const fp4_format_row *format;
    fp4_method method;
    fp4_scale_rule rule;
    float tensor_scale;    /* g */
    float inverse_scale;   /* G */
    float tensor_amax;     /* A */
    float range;           /* M * K: what A is scaled to */
    fp4_window windows[2]; /* for each grid */
    bool is_stochastic;
    uint64_t seed;

    /* The rest belongs to one run. Either array may be NULL. */
    const float *importance; /* for each value */
    const uint32_t
        *maxima;         /* for each block, in place of its own: those of the rows of a 2-D block */
    uintptr_t lookahead; /* the prefetch distance, in bytes */
    uint32_t noise_keys[2];
} fp4_recipe;

/* Whether nothing but a block's own values decides its bytes, in one or two candidates. */
static inline bool fp4_is_plain(const fp4_recipe *recipe)
{
    return recipe->rule < FP4_SCALE_SEARCH && !recipe->is_stochastic;
}

/*
 * Half a step of the grid, as bits of a float32 in the grid's top binade. Adding it to a maximum
 * rounds that to the grid's precision.
 */
FP4_INLINE uint32_t fp4_half_step_bits(fp4_grid grid)
{
    return 1U << (FP4_F32_MANTISSA_BITS - 1 - fp4_grids[grid].type->mantissa_bits);
}

/*
 * From here up (1.75 x 2^127 in E2M1), an MX scale that is rounded upward makes the block's maximum
 * decode as 2^128. Such blocks take the floor rule, which keeps them finite.
 */
FP4_INLINE uint32_t fp4_mx_floor_from(fp4_grid grid)
{
    return FP4_F32_INF - fp4_half_step_bits(grid);
}

/*
 * A search leaves the standard scale only for a gain that rounding cannot explain. With M the top
 * of the grid, each distance is off by under d = 2^-20.5 M. So for any r, the sum of 32 squares is
 * off by under r times itself, plus 32 d^2 / r. Here r is 2^-12, and there are two sums.
 */
#define FP4_SEARCH_MARGIN (1 - 0x1p-10F)

FP4_INLINE float fp4_search_noise(const fp4_format_row *format)
{
    return 0x1p-23F * fp4_grid_max(format->grid) * fp4_grid_max(format->grid);
}

/* Stochastic rounding hashes a counter with these: Chris Wellons's "lowbias32". */
#define FP4_NOISE_FIRST_FACTOR  0x7FEB352DU
#define FP4_NOISE_SECOND_FACTOR 0x846CA68BU

#endif
