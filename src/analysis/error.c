#include <fp4/analysis.h>

#include "base/fpmode.h"
#include "base/size.h"
#include "base/try.h"
#include "format/history.h"
#include "quant/source.h"

#include <math.h>

#define SUMS 4 /* kept apart, so that compilers can vectorize */

typedef struct comparison {
    fp4_view quantized;
    fp4_source original;
    fp4_error_stats stats;
    bool is_finite;
} comparison;

/* Padded with zeros to whole blocks. */
typedef struct chunk_pair {
    float original[FP4_CHUNK_VALUES];
    float restored[FP4_CHUNK_VALUES];
} chunk_pair;

/* Whether the scale that puts `amax` at the top of the grid would round above the largest code. */
static bool overflows_scale(const fp4_decoding *decoding, float amax)
{
    const fp4_minifloat *type = decoding->format->scale_type;
    const float ideal = amax / decoding->tensor_scale / fp4_grid_max(decoding->format->grid);

    if (!type)
        return ideal > 1 + 0x1p-20F;
    return fp4_minifloat_encode(type, ideal, FP4_ROUND_NEAREST, false) > type->max_code;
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

static uint32_t largest_magnitude(const float *values, size_t count)
{
    int32_t largest = 0;

    for (size_t i = 0; i < count; i++) {
        const int32_t magnitude = (int32_t)fp4_magnitude_bits(values[i]);
        largest = magnitude > largest ? magnitude : largest;
    }
    return (uint32_t)largest;
}

/* Returns whether the block is damaged. */
static bool add_energies(fp4_error_stats *stats, const float *original, const float *restored,
                         const fp4_format_row *format)
{
    double signals[SUMS] = {0};
    double squares[SUMS] = {0};
    double maxima[SUMS] = {0};
    double signal_energy = 0;
    double error_energy = 0;

    for (size_t first = 0; first < format->info.block_size; first += SUMS) {
        for (size_t i = 0; i < SUMS; i++) {
            const double x = (double)original[first + i];
            const double error = fabs((double)restored[first + i] - x);

            signals[i] += x * x;
            squares[i] += error * error;
            maxima[i] = error > maxima[i] ? error : maxima[i];
        }
    }
    for (size_t i = 0; i < SUMS; i++) {
        signal_energy += signals[i];
        error_energy += squares[i];
        stats->max_error = maxima[i] > stats->max_error ? maxima[i] : stats->max_error;
    }
    stats->signal_energy += signal_energy;
    stats->error_energy += error_energy;
    return error_energy > signal_energy * fp4_damage_ratio(format);
}

static void compare_blocks(comparison *job, const chunk_pair *pair, size_t count,
                           const uint8_t *scales, const fp4_decoding *decoding)
{
    const size_t size = decoding->format->info.block_size;
    fp4_error_stats stats = job->stats;

    for (size_t first = 0, block = 0; first < count; first += size, block++) {
        const float *original = pair->original + first;
        const float *restored = pair->restored + first;
        const uint32_t bits = largest_magnitude(original, size);
        const float amax = fp4_from_bits(bits);
        const bool clipped = amax > largest_in_block(scales, block, decoding);
        const bool damaged = add_energies(&stats, original, restored, decoding->format);

        job->is_finite &= bits < FP4_F32_INF;
        stats.blocks++;
        stats.zero_blocks += bits == 0;
        stats.damaged_blocks += damaged && bits != 0;
        stats.clipped_blocks += clipped;
        stats.overflowed_blocks += clipped && overflows_scale(decoding, amax);
        stats.flushed_blocks += damaged && bits != 0 && largest_magnitude(restored, size) == 0;
    }
    stats.values += count;
    job->stats = stats;
}

static void compare_chunk(comparison *job, fp4_run chunk)
{
    const fp4_decoding decoding = fp4_row_decoding(&job->quantized, chunk.row);
    const fp4_blocks blocks = fp4_view_blocks(&job->quantized, chunk.row, chunk.col);
    const size_t padding = (0 - chunk.count) % decoding.format->info.block_size * sizeof(float);
    chunk_pair pair;

    fp4_source_read(pair.original, &job->original, chunk);
    job->original.kernels->dequantize((uint8_t *)pair.restored, FP4_F32, blocks, chunk.count,
                                      &decoding);
    memset(pair.original + chunk.count, 0, padding);
    memset(pair.restored + chunk.count, 0, padding);
    compare_blocks(job, &pair, chunk.count, blocks.scales, &decoding);
}

static void derive_ratios(fp4_error_stats *stats)
{
    const bool is_exact = stats->error_energy == 0;

    stats->mse = is_exact ? 0 : stats->error_energy / (double)stats->values;
    stats->sqnr_db = is_exact ? HUGE_VAL : 10 * log10(stats->signal_energy / stats->error_energy);
}

static void compare(void *argument)
{
    comparison *job = argument;
    const size_t cols = job->quantized.cols;

    for (size_t row = 0; cols > 0 && row < job->quantized.rows; row++)
        for (fp4_run chunk = {0};
             fp4_next_chunk(&chunk, (fp4_run){row, 0, cols}, FP4_CHUNK_VALUES);)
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
    FP4_TRY(fp4_view_tensor(&job.quantized, quantized));
    FP4_TRY(fp4_source_init(&job.original, original, dtype, quantized->rows, quantized->cols,
                            &reading));
    FP4_TRY(fp4_tensor_validate(quantized, NULL));
    FP4_TRY(fp4_check_history(quantized, 0, quantized->rows));

    fp4_with_default_fpmode(compare, &job);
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
