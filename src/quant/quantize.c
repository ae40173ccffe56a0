#include <fp4/quantize.h>

#include "base/try.h"
#include "base/version.h"
#include "format/history.h"
#include "quant/bands.h"
#include "quant/recipe.h"

typedef struct quantizing {
    fp4_quantize_options options;
    fp4_view dst; /* the rows to write */
    size_t first_row;
    fp4_source src;
    fp4_recipe recipe; /* unless each row has its own scale */
} quantizing;

static fp4_quantize_options or_defaults(const fp4_quantize_options *options)
{
    return options ? *options : (fp4_quantize_options){0};
}

static fp4_status check_importance(const float *importance, size_t cols)
{
    bool has_weight = false;

    if (!importance || cols == 0)
        return FP4_OK;
    for (size_t i = 0; i < cols; i++) {
        if (fp4_magnitude_bits(importance[i]) == 0)
            continue;
        if (fp4_to_bits(importance[i]) >= FP4_F32_INF)
            return FP4_ERROR_BAD_IMPORTANCE;
        has_weight = true;
    }
    /* Under all zeros every scale would tie, and the search would silently do nothing. */
    return has_weight ? FP4_OK : FP4_ERROR_BAD_IMPORTANCE;
}

static size_t rows_of_band(const quantizing *job)
{
    return fp4_band_rows(job->dst.format, job->options.scale_rule);
}

static fp4_status begin(quantizing *job, const fp4_tensor *dst, size_t first_row, size_t row_count,
                        const void *src, fp4_dtype dtype, const fp4_quantize_options *options)
{
    job->options = or_defaults(options);
    job->first_row = first_row;
    FP4_TRY(fp4_view_tensor(&job->dst, dst));
    const size_t all_rows = job->dst.rows;
    FP4_TRY(fp4_view_select_rows(&job->dst, first_row, row_count));
    FP4_TRY(fp4_check_recipe_options(job->dst.format, &job->options));
    FP4_TRY(check_importance(job->options.importance, job->dst.cols));

    const size_t band = rows_of_band(job);
    const bool is_cut =
        first_row % band != 0 || (row_count % band != 0 && first_row + row_count < all_rows);
    if ((is_cut && row_count > 0) || (band > 1 && dst->row_scales))
        return FP4_ERROR_SPLIT_TILE;
    return fp4_source_init(&job->src, src, dtype, row_count, dst->cols, &job->options);
}

static uint32_t quantize_with(const fp4_recipe *recipe, const quantizing *job, fp4_run run)
{
    const fp4_view *dst = &job->dst;
    const fp4_band band = {
        .src = &job->src,
        .run = run,
        .rows = fp4_min_size(rows_of_band(job), dst->rows - run.row),
        .row_number = job->first_row + run.row,
        .dst = fp4_view_blocks(dst, run.row, run.col),
        .codes_stride = dst->codes_stride,
        .scales_stride = dst->format->info.block_rows == 1 ? dst->scales_stride : 0,
    };

    return fp4_quantize_band(&band, recipe);
}

static uint32_t quantize_run(const void *context, fp4_run run)
{
    const quantizing *job = context;

    return quantize_with(&job->recipe, job, run);
}

static fp4_status quantize(const quantizing *job)
{
    const bool knows_columns = job->options.importance || job->options.stochastic;
    const bool is_contiguous = rows_of_band(job) == 1 && !knows_columns &&
                               job->src.layout.is_contiguous && fp4_view_is_contiguous(&job->dst);
    const fp4_run_loop loop = {job->src.rows, job->src.cols, is_contiguous,
                               quantize_run,  job,           .band_rows = rows_of_band(job)};

    return fp4_finite_or_error(fp4_for_each_run(loop, job->options.parallel_for));
}

static uint32_t quantize_run_by_row(const void *context, fp4_run run)
{
    const quantizing *job = context;
    const fp4_recipe recipe =
        fp4_make_row_recipe(job->dst.format, &job->options, &job->src, run.row);

    if (run.col == 0)
        job->dst.row_scales[run.row] = recipe.tensor_scale;
    return quantize_with(&recipe, job, run);
}

static fp4_status quantize_by_row(const fp4_tensor *dst, const quantizing *job)
{
    const fp4_source *src = &job->src;
    const fp4_run_loop loop = {src->rows,           src->cols, false,
                               quantize_run_by_row, job,       .band_rows = 1};
    float amax;

    /* Only so that NaN is found before anything is written. */
    if (fp4_recipe_needs_amax(job->dst.format, &job->options))
        FP4_TRY(fp4_source_measure(&amax, src));
    for (size_t row = 0; src->cols == 0 && row < src->rows; row++) /* such rows have no runs */
        job->dst.row_scales[row] = fp4_make_recipe(job->dst.format, &job->options).tensor_scale;

    const uint32_t largest = fp4_for_each_run(loop, src->parallel_for);
    fp4_record_scales(dst, job->first_row, src->rows);
    return fp4_finite_or_error(largest);
}

fp4_status fp4_quantize(fp4_tensor *dst, const void *src, fp4_dtype dtype,
                        const fp4_quantize_options *options)
{
    quantizing job;
    fp4_quantize_options *settings = &job.options;

    FP4_TRY(begin(&job, dst, 0, dst ? dst->rows : 0, src, dtype, options));
    if (job.dst.row_scales)
        return quantize_by_row(dst, &job);
    FP4_TRY(fp4_resolve_tensor_scale(settings, job.dst.format, &job.src));
    job.recipe = fp4_make_recipe(job.dst.format, settings);
    fp4_set_tensor_scale(dst, job.recipe.tensor_scale);
    return quantize(&job);
}

fp4_status fp4_measure_amax(float *amax, const void *src, fp4_dtype dtype, size_t rows, size_t cols,
                            const fp4_quantize_options *options)
{
    const fp4_quantize_options settings = or_defaults(options);
    fp4_source input;

    if (!amax)
        return FP4_ERROR_NULL_POINTER;
    FP4_TRY(fp4_source_init(&input, src, dtype, rows, cols, &settings));
    return fp4_source_measure(amax, &input);
}

fp4_status fp4_quantize_prepare(fp4_tensor *dst, const fp4_quantize_options *options)
{
    const fp4_quantize_options settings = or_defaults(options);
    const fp4_kernels *kernels;
    fp4_view view;

    FP4_TRY(fp4_check_reserved(&settings.reserved));
    FP4_TRY(fp4_view_tensor(&view, dst));
    FP4_TRY(fp4_check_recipe_options(view.format, &settings));
    FP4_TRY(fp4_select_kernels(&kernels, settings.backend));
    fp4_set_tensor_scale(dst, fp4_make_recipe(view.format, &settings).tensor_scale);
    dst->history.is_prepared = true;
    return FP4_OK;
}

fp4_status fp4_quantize_rows(const fp4_tensor *dst, size_t first_row, size_t row_count,
                             const void *src, fp4_dtype dtype, const fp4_quantize_options *options)
{
    quantizing job;

    FP4_TRY(begin(&job, dst, first_row, row_count, src, dtype, options));
    if (job.dst.row_scales)
        return quantize_by_row(dst, &job);

    /* A maximum of 0 is either forgotten or true. Only the values can tell which. */
    if (fp4_recipe_needs_amax(job.dst.format, &job.options)) {
        float amax;
        FP4_TRY(fp4_source_measure(&amax, &job.src));
        if (fp4_to_bits(amax) != 0)
            return FP4_ERROR_AMAX_REQUIRED;
    }

    job.recipe = fp4_make_recipe(job.dst.format, &job.options);
    if (fp4_to_bits(job.recipe.tensor_scale) != fp4_to_bits(dst->tensor_scale))
        return FP4_ERROR_NOT_PREPARED;
    fp4_record_scales(dst, first_row, row_count);
    return quantize(&job);
}
