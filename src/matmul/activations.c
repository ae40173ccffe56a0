/* Where prepared activations lie in a workspace. */
#include "matmul/activations.h"

#include "base/size.h"
#include "base/try.h"
#include "base/version.h"
#include "quant/bands.h"
#include "quant/recipe.h"

#include <stdlib.h>

_Static_assert(sizeof(fp4_span_terms) % sizeof(uint64_t) == 0, "a seal covers whole words");

typedef struct layout {
    size_t integer_block;
    size_t row_bytes;
    size_t workspace_bytes;
} layout;

/* Checks the options that say what activations become, and gives fp4_mc_block.integer_block. */
static fp4_status check_kind(size_t *integer_block, const fp4_matmul_options *options)
{
    static const size_t blocks[] = {[FP4_ACT_INT8] = FP4_KR, [FP4_ACT_INT8_FAST] = FP4_SPAN};

    if ((size_t)options->activations >= FP4_COUNT_OF(blocks))
        return FP4_ERROR_UNKNOWN_ACTIVATIONS;
    if (options->activations != FP4_ACT_QUANTIZED) {
        *integer_block = blocks[options->activations];
        return options->activation_format || options->activation_rule ||
                       fp4_magnitude_bits(options->activation_scale)
                   ? FP4_ERROR_UNUSED_ACTIVATION_OPTIONS
                   : FP4_OK;
    }

    const fp4_format_row *format = fp4_format_find(options->activation_format);
    const fp4_quantize_options quantizing = fp4_activation_quantizing(options);
    if (!format)
        return FP4_ERROR_UNKNOWN_FORMAT;
    if (fp4_band_rows(format, options->activation_rule) > 1)
        return FP4_ERROR_SPLIT_TILE;
    *integer_block = fp4_fits_integers(format) ? format->info.block_size : 0;
    return fp4_check_recipe_options(format, &quantizing);
}

static fp4_status measure(layout *sizes, size_t rows, size_t cols,
                          const fp4_matmul_options *options)
{
    size_t bytes;

    FP4_TRY(fp4_check_reserved(&options->reserved));
    FP4_TRY(check_kind(&sizes->integer_block, options));
    FP4_TRY(fp4_multiply_sizes(&sizes->row_bytes, fp4_divide_up(cols, FP4_SPAN),
                               fp4_span_bytes(sizes->integer_block)));

    /* At worst each row is a range of its own. The header and the data are aligned. */
    FP4_TRY(fp4_add_sizes(&bytes, sizes->row_bytes, 3 * sizeof(size_t) + sizeof(fp4_mc_range)));
    FP4_TRY(fp4_multiply_sizes(&bytes, rows, bytes));
    return fp4_add_sizes(&sizes->workspace_bytes, bytes,
                         FP4_GUARD_STRIDE + sizeof(fp4_packed_activations) + FP4_CACHE_LINE);
}

fp4_status fp4_workspace_size(size_t *bytes, size_t m, size_t cols,
                              const fp4_matmul_options *options)
{
    layout sizes;

    if (!bytes)
        return FP4_ERROR_NULL_POINTER;
    FP4_TRY(measure(&sizes, m, cols, options ? options : &(fp4_matmul_options){0}));
    *bytes = sizes.workspace_bytes;
    return FP4_OK;
}

fp4_status fp4_ensure_workspace(fp4_matmul_options *settings, void **allocation, size_t rows,
                                size_t cols, const fp4_matmul_options *options)
{
    *settings = options ? *options : (fp4_matmul_options){0};
    *allocation = NULL;
    if (settings->workspace)
        return FP4_OK;
    FP4_TRY(fp4_workspace_size(&settings->workspace_bytes, rows, cols, settings));
    settings->workspace = *allocation = malloc(settings->workspace_bytes);
    return *allocation ? FP4_OK : FP4_ERROR_OUT_OF_MEMORY;
}

fp4_status fp4_activations_place(fp4_packed_activations **activations, size_t rows, size_t cols,
                                 const fp4_matmul_options *options)
{
    layout sizes;

    FP4_TRY(measure(&sizes, rows, cols, options));
    if (!options->workspace || options->workspace_bytes < sizes.workspace_bytes)
        return FP4_ERROR_SHORT_WORKSPACE;

    /* The fields are set one by one, because the seal must keep its count. */
    fp4_packed_activations *placed = fp4_first_guard_word(options->workspace);
    placed->rows = rows;
    placed->cols = cols;
    placed->sorted_count = 0;
    placed->range_count = 0;
    placed->integer_block = sizes.integer_block;
    placed->row_of_sorted = (void *)(placed + 1);
    placed->sorted_of_row = placed->row_of_sorted + rows;
    placed->range_of_sorted = placed->sorted_of_row + rows;
    placed->ranges = (void *)(placed->range_of_sorted + rows);
    placed->data = fp4_align(placed->ranges + rows);

    const uint8_t *end = placed->data + rows * sizes.row_bytes;
    fp4_claim_workspace(&placed->seal, (size_t)(end - (const uint8_t *)placed));
    *activations = placed;
    return FP4_OK;
}

void fp4_activations_add_ranges(fp4_packed_activations *activations, size_t count, size_t expert)
{
    /* The MC blocks are of nearly equal height, since each one decodes all the weights. */
    for (size_t left = fp4_divide_up(count, fp4_mc_for(activations->integer_block)); left > 0;
         left--) {
        const size_t rows = fp4_divide_up(count, left);

        activations->ranges[activations->range_count] =
            (fp4_mc_range){activations->sorted_count, rows, expert};
        for (size_t i = 0; i < rows; i++)
            activations->range_of_sorted[activations->sorted_count++] = activations->range_count;
        activations->range_count++;
        count -= rows;
    }
}
