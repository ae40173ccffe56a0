/* Matmul with one matrix. */
#include <fp4/matmul.h>

#include "base/try.h"
#include "matmul/convert.h"
#include "matmul/gemm.h"

#include <stdlib.h>

static fp4_status fill(fp4_packed_activations **activations, const void *x, size_t m, size_t cols,
                       const fp4_matmul_options *options)
{
    FP4_TRY(fp4_activations_place(activations, m, cols, options));
    for (size_t row = 0; row < m; row++)
        (*activations)->row_of_sorted[row] = (*activations)->sorted_of_row[row] = row;
    fp4_activations_add_ranges(*activations, m, 0);
    return fp4_convert(*activations, x, 1, options);
}

fp4_status fp4_activations_prepare(const fp4_activations **activations, const void *x, size_t m,
                                   size_t cols, const fp4_matmul_options *options)
{
    fp4_packed_activations *filled;

    if (!activations)
        return FP4_ERROR_NULL_POINTER;
    *activations = NULL;
    FP4_TRY(fill(&filled, x, m, cols, options ? options : &(fp4_matmul_options){0}));
    *activations = fp4_issue_handle(&filled->seal, filled->data);
    return FP4_OK;
}

fp4_status fp4_matmul_rows(void *y, const fp4_activations *activations, const fp4_weights *weights,
                           size_t first_row, size_t row_count, const fp4_matmul_options *options)
{
    if (!activations || !weights)
        return FP4_ERROR_NULL_POINTER;

    const fp4_packed_activations *x = (const void *)fp4_open_handle(activations);
    if (!x)
        return FP4_ERROR_STALE_ACTIVATIONS;
    return fp4_multiply((fp4_gemm_problem){y, x, &weights, &weights->info, first_row, row_count,
                                           .router_weights = NULL},
                        options ? options : &(fp4_matmul_options){0});
}

fp4_status fp4_matmul(void *y, const void *x, size_t m, const fp4_weights *weights,
                      const fp4_matmul_options *options)
{
    fp4_packed_activations *activations;
    fp4_matmul_options settings;
    void *allocation;

    if (!weights)
        return FP4_ERROR_NULL_POINTER;
    FP4_TRY(fp4_ensure_workspace(&settings, &allocation, m, weights->info.cols, options));

    fp4_status status = fill(&activations, x, m, weights->info.cols, &settings);
    if (status == FP4_OK)
        status = fp4_multiply((fp4_gemm_problem){y, activations, &weights, &weights->info, 0,
                                                 fp4_output_count(&weights->info, &settings),
                                                 .router_weights = NULL},
                              &settings);
    free(allocation);
    return status;
}
