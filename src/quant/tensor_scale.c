/* Measures whatever the caller's options leave open about a tensor scale. */
#include "base/try.h"
#include "quant/phase.h"
#include "quant/recipe.h"

/* The rows' largest magnitude is all that a format needs, unless it has a phase. */
static void resolve(fp4_quantize_options *options, const fp4_format_row *format,
                    const fp4_source *src, size_t first_row, size_t rows, float amax)
{
    options->tensor_amax = fp4_has_phase(format) ? 0 : amax;
    if (fp4_has_phase(format))
        options->tensor_scale =
            fp4_choose_phase(src, first_row, rows, options->scale_rule, options->parallel_for);
}

fp4_status fp4_resolve_tensor_scale(fp4_quantize_options *options, const fp4_format_row *format,
                                    const fp4_source *src)
{
    float amax;

    if (!fp4_recipe_needs_amax(format, options))
        return FP4_OK;
    FP4_TRY(fp4_source_measure(&amax, src));
    resolve(options, format, src, 0, src->rows, amax);
    return FP4_OK;
}

fp4_recipe fp4_make_row_recipe(const fp4_format_row *format, const fp4_quantize_options *options,
                               const fp4_source *src, size_t row)
{
    fp4_quantize_options own = *options;

    own.parallel_for = (fp4_parallel_for){0}; /* The rows are already shared out. */
    if (fp4_recipe_needs_amax(format, options))
        resolve(&own, format, src, row, 1,
                fp4_from_bits(fp4_source_amax(src, (fp4_run){row, 0, src->cols})));
    return fp4_make_recipe(format, &own);
}

fp4_status fp4_measure_tensor_scale(fp4_quantize_options *options, fp4_format format,
                                    const void *src, fp4_dtype dtype, size_t rows, size_t cols)
{
    const fp4_format_row *row = fp4_format_find(format);
    fp4_source input;
    float amax;

    if (!options)
        return FP4_ERROR_NULL_POINTER;
    if (!row)
        return FP4_ERROR_UNKNOWN_FORMAT;
    FP4_TRY(fp4_check_recipe_options(row, options));
    FP4_TRY(fp4_source_init(&input, src, dtype, rows, cols, options));
    if (row->info.has_row_scales || !fp4_recipe_needs_amax(row, options))
        return fp4_source_measure(&amax, &input); /* to find NaN */
    return fp4_resolve_tensor_scale(options, row, &input);
}
