#include <fp4/analysis.h>

#include "base/fpmode.h"
#include "base/size.h"
#include "base/try.h"
#include "base/version.h"
#include "format/history.h"
#include "quant/source.h"

#include <math.h>

typedef struct comparison {
    fp4_view quantized;
    fp4_source original;
    fp4_error_stats stats;
    bool is_finite;
} comparison;

/* Whether the scale that puts `amax` at the top of the grid would round above the largest code. */
static bool overflows_scale(const fp4_decoding *decoding, float amax)
{
    const fp4_minifloat *type = decoding->format->scale_type;
    const float ideal = amax / decoding->tensor_scale / fp4_grid_max(decoding->format->grid);

    if (!type)
        return ideal > 1 + 0x1p-20F;
    return fp4_minifloat_encode(type, ideal, FP4_ROUND_NEAREST, false) > type->max_code;
}

/* A little under the largest value that the format holds, or less. */
static float below_any_overflow(const fp4_decoding *decoding)
{
    const fp4_format_row *format = decoding->format;
    const float top_scale =
        format->scale_type ? fp4_scale_value(format, format->scale_type->max_code) : 1;
    const float bound = top_scale * decoding->tensor_scale * (0.99F * fp4_grid_max(format->grid));

    return bound < 0x1p126F ? bound : 0x1p126F;
}

/* A table has no scale to fall short, unless it is the tensor's. */
static float largest_in_block(const uint8_t *scales, size_t block, const fp4_decoding *decoding)
{
    const fp4_format_row *format = decoding->format;
    const uint32_t scale =
        format->method == FP4_METHOD_TABLE ? 0 : fp4_load_scale(format, scales, block);

    if (format->method == FP4_METHOD_TABLE && !format->info.has_tensor_scale)
        return INFINITY;
    return fp4_grid_max(format->grid) *
           fabsf(fp4_scale_value(format, scale) * decoding->tensor_scale);
}

static void add_blocks(comparison *job, const fp4_comparison *found, size_t blocks,
                       const uint8_t *scales, const fp4_decoding *decoding)
{
    const double damage_ratio = fp4_damage_ratio(decoding->format);
    const float may_overflow_from = below_any_overflow(decoding);
    fp4_error_stats stats = job->stats;
    uint32_t largest = 0;

    for (size_t block = 0; block < blocks; block++) {
        const uint32_t bits = found->amax[block];
        const float amax = fp4_from_bits(bits);
        const bool clipped = amax > largest_in_block(scales, block, decoding);

        largest = fp4_max_u32(largest, bits);
        stats.signal_energy += found->signal_energy[block];
        stats.error_energy += found->error_energy[block];
        stats.clipped_blocks += clipped;
        if (bits == 0) {
            stats.zero_blocks++;
        } else if (found->error_energy[block] > found->signal_energy[block] * damage_ratio) {
            stats.damaged_blocks++;
            stats.flushed_blocks += found->restored_amax[block] == 0;
        }
        /* Half of all blocks are clipped, which no branch predicts; few are clipped this high. */
        if (amax >= may_overflow_from)
            stats.overflowed_blocks += clipped && overflows_scale(decoding, amax);
    }
    stats.blocks += blocks;
    stats.max_error = found->max_error > stats.max_error ? found->max_error : stats.max_error;
    job->is_finite &= largest < FP4_F32_INF;
    job->stats = stats;
}

static void compare_chunk(comparison *job, fp4_run chunk)
{
    const fp4_kernels *kernels = job->original.kernels;
    const fp4_decoding decoding = fp4_row_decoding(&job->quantized, chunk.row);
    const fp4_blocks stored = fp4_view_blocks(&job->quantized, chunk.row, chunk.col);
    const size_t size = decoding.format->info.block_size;
    const size_t blocks = fp4_divide_up(chunk.count, size);
    const size_t padding = (0 - chunk.count) % (FP4_COMPARE_GROUP * size) * sizeof(float);
    _Alignas(FP4_CACHE_LINE) float original[FP4_COMPARE_VALUES];
    _Alignas(FP4_CACHE_LINE) float restored[FP4_COMPARE_VALUES];
    fp4_comparison found;

    fp4_source_read(original, &job->original, chunk);
    kernels->dequantize((uint8_t *)restored, FP4_F32, stored, chunk.count, &decoding);
    memset(original + chunk.count, 0, padding);
    memset(restored + chunk.count, 0, padding);
    kernels->compare(&found, original, restored, blocks, size);
    add_blocks(job, &found, blocks, stored.scales, &decoding);
    job->stats.values += chunk.count;
}

static void derive_ratios(fp4_error_stats *stats)
{
    const bool is_exact = stats->error_energy == 0;

    stats->mse = is_exact ? 0 : stats->error_energy / (double)stats->values;
    stats->sqnr_db = is_exact ? HUGE_VAL : 10 * log10(stats->signal_energy / stats->error_energy);
}

static void compare_tensors(void *argument)
{
    comparison *job = argument;
    const size_t cols = job->quantized.cols;

    for (size_t row = 0; cols > 0 && row < job->quantized.rows; row++)
        for (fp4_run chunk = {0};
             fp4_next_chunk(&chunk, (fp4_run){row, 0, cols}, FP4_COMPARE_VALUES);)
            compare_chunk(job, chunk);
    derive_ratios(&job->stats);
}

fp4_status fp4_measure_error(fp4_error_stats *stats, const fp4_tensor *quantized,
                             const void *original, fp4_dtype dtype,
                             const fp4_error_options *options)
{
    const fp4_error_options settings = options ? *options : (fp4_error_options){0};
    const fp4_quantize_options reading = {
        .stride = settings.stride, .backend = settings.backend, .rotation = settings.rotation};
    comparison job = {.is_finite = true};

    if (!stats)
        return FP4_ERROR_NULL_POINTER;
    FP4_TRY(fp4_check_reserved(&settings.reserved));
    FP4_TRY(fp4_view_tensor(&job.quantized, quantized));
    FP4_TRY(fp4_source_init(&job.original, original, dtype, quantized->rows, quantized->cols,
                            &reading));
    FP4_TRY(fp4_tensor_validate(quantized, NULL));
    FP4_TRY(fp4_check_history(quantized, 0, quantized->rows));

    fp4_with_default_fpmode(compare_tensors, &job);
    if (!job.is_finite)
        return FP4_ERROR_NOT_FINITE;
    *stats = job.stats;
    return FP4_OK;
}

typedef struct pooling {
    fp4_error_stats *pool;
    const fp4_error_stats *more;
} pooling;

static void add_errors(void *argument)
{
    fp4_error_stats *pool = ((pooling *)argument)->pool;
    const fp4_error_stats *more = ((pooling *)argument)->more;

    pool->max_error = more->max_error > pool->max_error ? more->max_error : pool->max_error;
    pool->signal_energy += more->signal_energy;
    pool->error_energy += more->error_energy;
    pool->values += more->values;
    pool->blocks += more->blocks;
    pool->clipped_blocks += more->clipped_blocks;
    pool->overflowed_blocks += more->overflowed_blocks;
    pool->flushed_blocks += more->flushed_blocks;
    pool->zero_blocks += more->zero_blocks;
    pool->damaged_blocks += more->damaged_blocks;
    derive_ratios(pool);
}

void fp4_pool_errors(fp4_error_stats *pool, const fp4_error_stats *more)
{
    if (pool && more)
        fp4_with_default_fpmode(add_errors, &(pooling){pool, more});
}
