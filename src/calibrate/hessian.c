#include "calibrate/hessian.h"

#include "base/size.h"
#include "base/try.h"
#include "base/version.h"
#include "calibrate/blas.h"
#include "codec/dtype.h"

#include <float.h>
#include <stdlib.h>

#define MAX_SIDE    (SIZE_MAX > UINT32_MAX ? (size_t)1 << 24 : (size_t)1 << 14)
#define BATCH_ROWS  ((size_t)1024)
#define CACHE_BLOCK ((size_t)8) /* rows a power of two apart share a set of the cache */

fp4_status fp4_check_side(size_t side)
{
    return side <= MAX_SIDE ? FP4_OK : FP4_ERROR_SIZE_OVERFLOW;
}

/* Copies the lower triangle over the upper; or with `swaps`, transposes. */
static void reflect(float *matrix, size_t side, bool swaps)
{
    for (size_t top = 0; top < side; top += CACHE_BLOCK) {
        for (size_t col = 0; col < fp4_min_size(top + CACHE_BLOCK, side); col++) {
            for (size_t row = top; row < fp4_min_size(top + CACHE_BLOCK, side); row++) {
                const float lower = matrix[row * side + col];

                if (row > col && swaps)
                    matrix[row * side + col] = matrix[col * side + row];
                if (row > col)
                    matrix[col * side + row] = lower;
            }
        }
    }
}

fp4_status fp4_hessian_add(float *hessian, const void *x, fp4_dtype dtype, size_t rows, size_t cols,
                           const fp4_hessian_options *options)
{
    const fp4_hessian_options settings = options ? *options : (fp4_hessian_options){0};
    fp4_rotate_options reading = {.src_stride = settings.x_stride,
                                  .parallel_for = settings.parallel_for};
    float amax;

    FP4_TRY(fp4_check_reserved(&settings.reserved));
    FP4_TRY(fp4_check_side(cols));
    FP4_TRY(fp4_measure_amax(&amax, x, dtype, rows, cols,
                             &(fp4_quantize_options){.stride = reading.src_stride,
                                                     .parallel_for = settings.parallel_for}));
    if (rows == 0 || cols == 0)
        return FP4_OK;
    if (!hessian)
        return FP4_ERROR_NULL_POINTER;
    for (size_t col = 0; col < cols; col++) /* no entry outgrows the diagonal */
        if ((double)hessian[col * cols + col] + (double)rows * (double)amax * (double)amax >
            (double)FLT_MAX)
            return FP4_ERROR_NOT_FINITE;

    const size_t stride = reading.src_stride ? reading.src_stride : cols * fp4_dtype_size(dtype);
    float *batch = calloc(fp4_min_size(rows, BATCH_ROWS), cols * sizeof *batch);
    if (!batch || fp4_check_blas_memory() != FP4_OK) {
        free(batch);
        return FP4_ERROR_OUT_OF_MEMORY;
    }
    for (size_t first = 0; first < rows; first += BATCH_ROWS) {
        const size_t count = fp4_min_size(BATCH_ROWS, rows - first);

        /* This only widens, and cannot fail on values that were just measured. */
        fp4_rotate(batch, (const uint8_t *)x + first * stride, dtype, count, cols,
                   (fp4_rotation){0}, &reading);
        fp4_add_square((fp4_sgemm){.sum = hessian,
                                   .stride = cols,
                                   .rows = cols,
                                   .depth = count,
                                   .a = {batch, cols, .is_transposed = true}},
                       settings.parallel_for);
    }
    free(batch);
    reflect(hessian, cols, false);
    return FP4_OK;
}

fp4_status fp4_drift_add(float *drift, const float *errors, size_t error_cols, const float *x,
                         size_t rows, size_t cols, const fp4_hessian_options *options)
{
    const fp4_hessian_options settings = options ? *options : (fp4_hessian_options){0};
    const fp4_quantize_options reading = {.parallel_for = settings.parallel_for};
    float amax;

    FP4_TRY(fp4_check_reserved(&settings.reserved));
    if (settings.x_stride != 0 && settings.x_stride != cols * sizeof *x)
        return FP4_ERROR_SHAPE_MISMATCH;
    FP4_TRY(fp4_check_side(rows));
    FP4_TRY(fp4_check_side(cols));
    FP4_TRY(fp4_check_side(error_cols));
    FP4_TRY(fp4_measure_amax(&amax, errors, FP4_F32, rows, error_cols, &reading));
    FP4_TRY(fp4_measure_amax(&amax, x, FP4_F32, rows, cols, &reading));
    if (!drift && error_cols > 0 && cols > 0)
        return FP4_ERROR_NULL_POINTER;
    FP4_TRY(fp4_check_blas_memory());
    fp4_add_gemm((fp4_sgemm){.sum = drift,
                             .stride = cols,
                             .rows = error_cols,
                             .cols = cols,
                             .depth = rows,
                             .a = {errors, error_cols, .is_transposed = true},
                             .b = {x, .stride = cols}},
                 settings.parallel_for);
    return FP4_OK;
}

fp4_status fp4_rotate_hessian(float *hessian, size_t side, const fp4_gptq_options *options)
{
    const fp4_rotate_options how = {.backend = options->backend};

    FP4_TRY(fp4_rotate(hessian, hessian, FP4_F32, side, side, options->rotation, &how));
    reflect(hessian, side, true);
    return fp4_rotate(hessian, hessian, FP4_F32, side, side, options->rotation, &how);
}
