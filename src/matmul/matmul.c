/* Products with one matrix. */
#include <fp4/matmul.h>

#include "base/try.h"
#include "matmul/product.h"

#include <stdlib.h>

fp4_status fp4_matmul_rows(float *y, const fp4_activations *activations, const fp4_weights *weights,
                           size_t first_row, size_t row_count, const fp4_matmul_options *options)
{
    if (!activations || !weights)
        return FP4_ERROR_NULL_POINTER;

    const fp4_packed_activations *x = (const void *)fp4_open_handle(activations);
    if (!x)
        return FP4_ERROR_STALE_ACTIVATIONS;
    return fp4_multiply((fp4_product){y, x, &weights, &weights->info, first_row, row_count},
                        options ? options : &(fp4_matmul_options){0});
}

fp4_status fp4_matmul(float *y, const void *x, size_t m, const fp4_weights *weights,
                      const fp4_matmul_options *options)
{
    fp4_packed_activations *activations;
    fp4_matmul_options settings;
    void *allocation;

    if (!weights)
        return FP4_ERROR_NULL_POINTER;
    FP4_TRY(fp4_ensure_workspace(&settings, &allocation, m, weights->info.cols, options));

    fp4_status status = fp4_activations_fill(&activations, x, m, weights->info.cols, &settings);
    if (status == FP4_OK)
        status = fp4_multiply(
            (fp4_product){y, activations, &weights, &weights->info, 0, weights->info.rows},
            &settings);
    free(allocation);
    return status;
}
