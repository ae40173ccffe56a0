/* The definition of the scale rules. docs/formats.md has the same in prose. */
#include "kernel/quant/reference/block.h"

#include <math.h>

static uint32_t encode_scale(const fp4_format_row *format, float scale)
{
    return fp4_minifloat_encode_nearest(format->scale_type, scale);
}

static uint32_t power_of_two_scale(float amax, fp4_scale_rule rule, fp4_grid grid)
{
    uint32_t bits = fp4_to_bits(amax);

    if (bits >= fp4_mx_floor_from(grid))
        rule = FP4_SCALE_STANDARD;
    if (rule == FP4_SCALE_ROUND_UP)
        return fp4_e8m0_encode_up(amax * (1 / fp4_grid_max(grid)));
    if (rule == FP4_SCALE_EVEN)
        bits += fp4_half_step_bits(grid);
    if (rule == FP4_SCALE_CEIL)
        bits += (1U << FP4_F32_MANTISSA_BITS) - 1;
    return fp4_max_u32(bits >> FP4_F32_MANTISSA_BITS, fp4_grid_exponent(grid)) -
           fp4_grid_exponent(grid);
}

static uint32_t scale_by_division(float amax, const fp4_recipe *recipe)
{
    const float ideal = amax / (fp4_grid_max(recipe->format->grid) * recipe->tensor_scale);

    return fp4_max_u32(encode_scale(recipe->format, ideal == 0 ? 1 : ideal), 1);
}

/* As fouroversix takes it. Rounding is symmetric, so this works on magnitudes. */
static float candidate_error(const fp4_block *in, uint32_t scale, const fp4_recipe *recipe)
{
    const fp4_scaling s = fp4_scaling_of(scale, recipe);
    float squares[FP4_MAX_TUNED_BLOCK] = {0};

    for (size_t i = 0; i < in->size; i++) {
        const float value = fp4_nearest_magnitude(in->x[i], &s);
        const float restored = (((value * s.scale) * recipe->tensor_amax) * s.step) / recipe->range;
        const float difference = restored - fabsf(in->x[i]);

        squares[i] = difference * difference;
    }
    return fp4_sum_squares(squares, in->size);
}

bool fp4_scalar_second_wins(const fp4_block *in, uint32_t first, uint32_t second,
                            const fp4_recipe *recipe)
{
    return candidate_error(in, second, recipe) < candidate_error(in, first, recipe);
}

/* A search decides between the grids itself. */
static uint32_t scale_by_reciprocal(const fp4_block *in, const fp4_recipe *recipe)
{
    const fp4_format_row *format = recipe->format;
    const float ideal = (in->amax / fp4_grid_max(format->grid)) * recipe->inverse_scale;
    const uint32_t first = encode_scale(format, ideal);
    const uint32_t second = recipe->method == FP4_METHOD_FOUR_OVER_SIX
                                ? encode_scale(format, ideal * 1.5F)
                                : first | fp4_second_grid_flag(format);

    if (second == first || recipe->rule == FP4_SCALE_SEARCH)
        return first;
    return fp4_scalar_second_wins(in, first, second, recipe) ? second : first;
}

/* Saturating would bias stochastic rounding. One step up is enough, if that stays finite. */
static uint32_t without_saturation(uint32_t scale, float amax, const fp4_recipe *recipe)
{
    const float top = fp4_grid_max(recipe->format->grid);
    const bool saturates = top * fp4_scaling_of(scale, recipe).unit < amax;

    return scale + (saturates && top * fp4_scaling_of(scale + 1, recipe).unit < INFINITY);
}

uint32_t fp4_scalar_choose_scale(const fp4_block *in, const fp4_recipe *recipe)
{
    uint32_t scale;

    if (!recipe->format->scale_type)
        return 0;
    if (recipe->method == FP4_METHOD_POWER_OF_TWO)
        scale = power_of_two_scale(in->amax * recipe->inverse_scale, recipe->rule,
                                   recipe->format->grid);
    else if (recipe->method == FP4_METHOD_DIVISION)
        scale = scale_by_division(in->amax, recipe);
    else
        scale = scale_by_reciprocal(in, recipe);

    if (recipe->rule == FP4_SCALE_SEARCH)
        return fp4_scalar_search(in, scale, recipe);
    return recipe->is_stochastic ? without_saturation(scale, in->amax, recipe) : scale;
}
