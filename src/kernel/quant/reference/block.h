/*
 * The definition of a block's elements under a given scale. Every float operation is rounded once,
 * in the order written; another order gives other bytes at ties.
 */
#ifndef FP4_KERNEL_QUANT_REFERENCE_BLOCK_H
#define FP4_KERNEL_QUANT_REFERENCE_BLOCK_H

#include "kernel/quant/reference/reference.h"

/* A block of input, padded with zeros. */
typedef struct fp4_block {
    size_t size;
    size_t start; /* within the run */
    float amax;
    float x[FP4_MAX_BLOCK_SIZE];
    float importance[FP4_MAX_BLOCK_SIZE]; /* only if the recipe has it */
} fp4_block;

/* The scale that the recipe's rule gives a finite block, with its flag. */
uint32_t fp4_scalar_choose_scale(const fp4_block *in, const fp4_recipe *recipe);

/* Its parts. Formats that use either have blocks of at most FP4_MAX_TUNED_BLOCK. */
bool fp4_scalar_second_wins(const fp4_block *in, uint32_t first, uint32_t second,
                            const fp4_recipe *recipe);
uint32_t fp4_scalar_search(const fp4_block *in, uint32_t standard, const fp4_recipe *recipe);

/* What follows from a scale. */
typedef struct fp4_scaling {
    fp4_grid grid;
    float scale;   /* S */
    float unit;    /* S * g */
    float inverse; /* of that, or 0 */
    float stretch; /* from the first grid to this one */
    float step;    /* and back */
    fp4_method method;
} fp4_scaling;

static inline fp4_scaling fp4_scaling_of(uint32_t scale, const fp4_recipe *recipe)
{
    const fp4_format_row *format = recipe->format;
    fp4_scaling s = {.grid = fp4_block_grid(format, scale),
                     .scale = fp4_scale_value(format, scale),
                     .step = fp4_block_step(format, scale),
                     .method = recipe->method};

    s.unit = s.scale * recipe->tensor_scale;
    s.inverse = s.scale == 0 ? 0 : 1 / s.unit;
    s.stretch = s.grid == format->grid ? 1 : fp4_second_grid_inverse_step(format);
    return s;
}

/* y. Only MX formats keep the sign of a zero. */
static inline float fp4_scaled(float x, const fp4_scaling *s)
{
    const float y = s->method == FP4_METHOD_DIVISION ? x / s->unit : x * s->inverse;

    return (s->method == FP4_METHOD_POWER_OF_TWO ? y : y + 0.0F) * s->stretch;
}

static inline float fp4_nearest_magnitude(float x, const fp4_scaling *s)
{
    return fp4_grid_decode(s->grid, fp4_nearest_code(fp4_scaled(x, s), s->grid));
}

#endif
