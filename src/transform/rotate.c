#include <fp4/rotate.h>

#include "base/try.h"
#include "base/version.h"
#include "quant/source.h"

typedef struct rotating {
    uint8_t *dst;
    fp4_float_layout layout;
    fp4_source src;
    /* The transform is its own inverse, so to undo it the signs only come last instead of first. */
    uint32_t last_signs[FP4_MAX_POINTS];
    bool has_last_signs;
} rotating;

static uint32_t rotate_run(const void *context, fp4_run run)
{
    const rotating *job = context;
    const size_t points = job->src.hadamard.points;
    _Alignas(FP4_CACHE_LINE) float values[FP4_CHUNK_VALUES];
    uint32_t amax = 0;

    for (fp4_run chunk = {0}; fp4_next_chunk(&chunk, run, FP4_CHUNK_VALUES);) {
        fp4_source_read(values, &job->src, chunk);
        for (float *block = values; job->has_last_signs && block < values + chunk.count;
             block += points)
            for (size_t i = 0; i < points; i++)
                block[i] = fp4_from_bits(fp4_to_bits(block[i]) ^ job->last_signs[i]);
        amax = fp4_max_u32(amax,
                           job->src.kernels->amax((const uint8_t *)values, FP4_F32, chunk.count));
        for (size_t i = 0; amax > FP4_F32_INF && i < chunk.count; i++)
            values[i] = fp4_with_standard_nan(values[i]);
        memcpy(job->dst + fp4_float_offset(&job->layout, chunk.row, chunk.col), values,
               chunk.count * sizeof *values);
    }
    return amax;
}

fp4_status fp4_rotate(float *dst, const void *src, fp4_dtype dtype, size_t rows, size_t cols,
                      fp4_rotation rotation, const fp4_rotate_options *options)
{
    const fp4_rotate_options settings = options ? *options : (fp4_rotate_options){0};
    const fp4_quantize_options reading = {
        .stride = settings.src_stride, .backend = settings.backend, .rotation = rotation};
    rotating job = {.dst = (uint8_t *)dst,
                    .has_last_signs = settings.inverse && rotation.sign_seed};

    FP4_TRY(fp4_check_reserved(&settings.reserved));
    FP4_TRY(fp4_float_layout_init(&job.layout, dst, FP4_F32, rows, cols, settings.dst_stride));
    FP4_TRY(fp4_source_init(&job.src, src, dtype, rows, cols, &reading));
    for (size_t i = 0; job.has_last_signs && i < FP4_MAX_POINTS; i++) {
        float *factor = &job.src.hadamard.factors[i];

        job.last_signs[i] = fp4_to_bits(*factor) & FP4_F32_SIGN;
        *factor = fp4_from_bits(fp4_magnitude_bits(*factor));
    }

    const bool is_contiguous = job.layout.is_contiguous && job.src.layout.is_contiguous;
    return fp4_finite_or_error(fp4_for_each_run(
        (fp4_run_loop){rows, cols, is_contiguous, rotate_run, &job, .band_rows = 1},
        settings.parallel_for));
}
