#include "quant/source.h"

#include "base/try.h"
#include "base/version.h"

fp4_status fp4_check_rotation(fp4_rotation rotation, size_t cols)
{
    const size_t points = rotation.points;

    if (points == 0)
        return rotation.sign_seed == 0 ? FP4_OK : FP4_ERROR_BAD_ROTATION;
    return points >= FP4_MIN_POINTS && points <= FP4_MAX_POINTS && (points & (points - 1)) == 0 &&
                   cols % points == 0
               ? FP4_OK
               : FP4_ERROR_BAD_ROTATION;
}

void fp4_fill_hadamard(fp4_hadamard *hadamard, fp4_rotation rotation)
{
    /* 1 / sqrt(points), as bits: no floating-point mode has been set yet. */
    uint32_t norm =
        fp4_to_bits(rotation.points == 16 || rotation.points == 64 ? 0.25F : 0x1.6A09E6p-3F);

    if (rotation.points >= 64)
        norm -= 1U << FP4_F32_MANTISSA_BITS;
    hadamard->points = rotation.points;
    for (size_t i = 0; rotation.points && i < FP4_MAX_POINTS; i++) {
        const size_t point = i & (rotation.points - 1);
        const bool flips = rotation.sign_seed != 0 &&
                           fp4_scramble(rotation.sign_seed, point / 64) >> point % 64 & 1;

        hadamard->factors[i] = fp4_from_bits(flips ? norm | FP4_F32_SIGN : norm);
    }
}

fp4_status fp4_source_init(fp4_source *src, const void *values, fp4_dtype dtype, size_t rows,
                           size_t cols, const fp4_quantize_options *options)
{
    src->values = values;
    src->rows = rows;
    src->cols = cols;
    src->parallel_for = options->parallel_for;
    FP4_TRY(fp4_check_reserved(&options->reserved));
    FP4_TRY(fp4_float_layout_init(&src->layout, values, dtype, rows, cols, options->stride));
    FP4_TRY(fp4_check_rotation(options->rotation, cols));
    fp4_fill_hadamard(&src->hadamard, options->rotation);
    return fp4_select_kernels(&src->kernels, options->backend);
}

void fp4_source_read(float *dst, const fp4_source *src, fp4_run run)
{
    const uint8_t *values = fp4_source_at(src, run.row, run.col);

    if (src->hadamard.points)
        src->kernels->rotate(dst, values, src->layout.dtype, run.count, &src->hadamard);
    else
        src->kernels->widen(dst, values, src->layout.dtype, run.count);
}

fp4_values fp4_source_values(const fp4_source *src, fp4_run run, float *room)
{
    if (!src->hadamard.points)
        return (fp4_values){fp4_source_at(src, run.row, run.col), src->layout.dtype};
    fp4_source_read(room, src, run);
    return (fp4_values){(const uint8_t *)room, FP4_F32};
}

uint32_t fp4_source_amax(const fp4_source *src, fp4_run run)
{
    _Alignas(FP4_CACHE_LINE) float values[FP4_CHUNK_VALUES];
    uint32_t amax = 0;

    if (!src->hadamard.points)
        return src->kernels->amax(fp4_source_at(src, run.row, run.col), src->layout.dtype,
                                  run.count);
    for (fp4_run chunk = {0}; fp4_next_chunk(&chunk, run, FP4_CHUNK_VALUES);) {
        fp4_source_read(values, src, chunk);
        amax = fp4_max_u32(amax, src->kernels->amax((const uint8_t *)values, FP4_F32, chunk.count));
    }
    return amax;
}

static uint32_t measure_run(const void *src, fp4_run run)
{
    return fp4_source_amax(src, run);
}

fp4_status fp4_source_measure(float *amax, const fp4_source *src)
{
    const fp4_run_loop loop = {src->rows,   src->cols, src->layout.is_contiguous,
                               measure_run, src,       .band_rows = 1};
    const uint32_t bits = fp4_for_each_run(loop, src->parallel_for);

    FP4_TRY(fp4_finite_or_error(bits));
    *amax = fp4_from_bits(bits);
    return FP4_OK;
}
