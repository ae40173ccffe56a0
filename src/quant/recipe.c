#include "quant/recipe.h"

#include "base/fpmode.h"
#include "base/try.h"

/* The least tensor scales for which the least block scale, 2^-9, still gives ... */
#define MIN_SCALE_TO_DIVIDE 0x1p-140F /* ... a divisor above zero */
#define MIN_SCALE_TO_INVERT 0x1p-118F /* ... a finite reciprocal */

/* Four Over Six and a search may raise the top block's scale, which must fit under 448 too. */
#define TOP_SCALE_WITH_HEADROOM 256.0F

/* As bits, since this runs in the host's floating-point mode. */
static bool is_set(float option)
{
    return fp4_magnitude_bits(option) != 0;
}

static bool rule_fits(const fp4_format_row *format, fp4_scale_rule rule)
{
    switch (rule) {
    case FP4_SCALE_STANDARD:
        return true;
    case FP4_SCALE_ROUND_UP:
    case FP4_SCALE_EVEN:
    case FP4_SCALE_CEIL:
        return format->method == FP4_METHOD_POWER_OF_TWO && !fp4_has_phase(format);
    case FP4_SCALE_FOUR_OVER_SIX:
        return fp4_has_four_over_six(format);
    case FP4_SCALE_SEARCH:
        return FP4_CAN_SEARCH(format->grid, format->method);
    case FP4_SCALE_TILED:
        return format->format == FP4_NVFP4;
    }
    return false;
}

bool fp4_scale_rule_fits(fp4_scale_rule rule, fp4_format format)
{
    const fp4_format_row *row = fp4_format_find(format);

    return row && rule_fits(row, rule);
}

const char *fp4_scale_rule_name(fp4_scale_rule rule)
{
    static const char *const names[] = {
        [FP4_SCALE_STANDARD] = "standard",
        [FP4_SCALE_ROUND_UP] = "round-up",
        [FP4_SCALE_EVEN] = "even",
        [FP4_SCALE_CEIL] = "ceil",
        [FP4_SCALE_FOUR_OVER_SIX] = "four-over-six",
        [FP4_SCALE_SEARCH] = "search",
        [FP4_SCALE_TILED] = "tiled",
    };

    return (size_t)rule < FP4_COUNT_OF(names) ? names[rule] : NULL;
}

fp4_status fp4_scale_rule_from_name(fp4_scale_rule *rule, const char *name)
{
    if (!rule || !name)
        return FP4_ERROR_NULL_POINTER;
    for (fp4_scale_rule known = 0; fp4_scale_rule_name(known); known++) {
        if (strcmp(fp4_scale_rule_name(known), name) == 0) {
            *rule = known;
            return FP4_OK;
        }
    }
    return FP4_ERROR_UNKNOWN_RULE;
}

static fp4_method method_of(const fp4_format_row *format, const fp4_quantize_options *options)
{
    if (options->scale_rule == FP4_SCALE_FOUR_OVER_SIX)
        return FP4_METHOD_FOUR_OVER_SIX;
    /* Least error and no bias both need codes that are chosen under the scale as it is stored. */
    if (format->method == FP4_METHOD_GGML &&
        (options->scale_rule == FP4_SCALE_SEARCH || options->stochastic))
        return FP4_METHOD_DIVISION;
    return format->method;
}

static bool divides(fp4_method method)
{
    return method == FP4_METHOD_DIVISION || method == FP4_METHOD_TABLE;
}

fp4_status fp4_check_recipe_options(const fp4_format_row *format,
                                    const fp4_quantize_options *options)
{
    if (!rule_fits(format, options->scale_rule))
        return FP4_ERROR_RULE_MISMATCH;
    if (options->importance && options->scale_rule != FP4_SCALE_SEARCH)
        return FP4_ERROR_BAD_IMPORTANCE;
    if (options->stochastic &&
        (options->scale_rule == FP4_SCALE_SEARCH || format->method == FP4_METHOD_TABLE))
        return FP4_ERROR_CANNOT_BE_STOCHASTIC;
    if (is_set(options->tensor_amax) && fp4_to_bits(options->tensor_amax) >= FP4_F32_INF)
        return FP4_ERROR_BAD_TENSOR_AMAX;
    if (!is_set(options->tensor_scale))
        return FP4_OK;

    FP4_TRY(fp4_check_tensor_scale(format, options->tensor_scale));
    if (fp4_to_bits(options->tensor_scale) < fp4_to_bits(divides(method_of(format, options))
                                                             ? MIN_SCALE_TO_DIVIDE
                                                             : MIN_SCALE_TO_INVERT))
        return FP4_ERROR_BAD_TENSOR_SCALE;
    return is_set(options->tensor_amax) ? FP4_ERROR_AMAX_AND_SCALE : FP4_OK;
}

bool fp4_recipe_needs_amax(const fp4_format_row *format, const fp4_quantize_options *options)
{
    return format->info.has_tensor_scale && !is_set(options->tensor_scale) &&
           (fp4_has_phase(format) || !is_set(options->tensor_amax));
}

static float at_least(float value, float floor)
{
    return value < floor ? floor : value;
}

/* K. */
static float top_scale(const fp4_recipe *recipe)
{
    if (!recipe->format->scale_type || recipe->method == FP4_METHOD_POWER_OF_TWO)
        return 1;
    if (recipe->method == FP4_METHOD_FOUR_OVER_SIX || recipe->rule == FP4_SCALE_SEARCH)
        return TOP_SCALE_WITH_HEADROOM;
    return fp4_scale_value(recipe->format, recipe->format->scale_type->max_code);
}

/* Completes a recipe that holds the caller's tensor_scale or else tensor_amax. */
static void derive_scales(void *argument)
{
    fp4_recipe *recipe = argument;

    recipe->range = fp4_grid_max(recipe->format->grid) * top_scale(recipe);
    if (recipe->tensor_scale == 0 && recipe->tensor_amax == 0)
        recipe->tensor_scale = 1;

    if (recipe->tensor_scale != 0) {
        recipe->inverse_scale = 1 / recipe->tensor_scale;
        recipe->tensor_amax = recipe->tensor_scale * recipe->range;
    } else if (divides(recipe->method)) {
        const float scale = at_least(recipe->tensor_amax / recipe->range, MIN_SCALE_TO_DIVIDE);
        recipe->tensor_scale = scale < FP4_MAX_TENSOR_SCALE ? scale : FP4_MAX_TENSOR_SCALE;
    } else {
        recipe->tensor_amax = at_least(recipe->tensor_amax, recipe->range * MIN_SCALE_TO_INVERT);
        recipe->inverse_scale = recipe->range / recipe->tensor_amax;
        recipe->tensor_scale = 1 / recipe->inverse_scale;
    }
}

fp4_recipe fp4_make_recipe(const fp4_format_row *format, const fp4_quantize_options *options)
{
    fp4_recipe recipe = {
        .format = format,
        .method = method_of(format, options),
        .rule = options->scale_rule,
        .tensor_scale = 1,
        .inverse_scale = 1,
        .tensor_amax = 1,
        .range = 1,
        .is_stochastic = options->stochastic,
        .seed = options->seed,
        .importance = options->importance,
    };

    if (format->info.has_tensor_scale) {
        recipe.tensor_scale = options->tensor_scale;
        recipe.tensor_amax = fp4_has_phase(format) ? 0 : options->tensor_amax;
        fp4_with_default_fpmode(derive_scales, &recipe);
    }
    if (recipe.rule == FP4_SCALE_SEARCH && format->scale_type) {
        recipe.windows[0] = fp4_search_window(format, format->grid, options->importance);
        recipe.windows[1] = fp4_search_window(format, format->second_grid, options->importance);
    }
    return recipe;
}
