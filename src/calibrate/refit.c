#include "base/try.h"
#include "base/version.h"
#include "calibrate/blas.h"
#include "calibrate/factor.h"

#include <stdlib.h>
#include <string.h>

static fp4_status check_finite(const float *matrix, size_t rows, size_t cols)
{
    float amax;

    return fp4_measure_amax(&amax, matrix, FP4_F32, rows, cols, NULL);
}

/* Solves `change` * (the damped Hessian) = `change` as it was, in place. */
static fp4_status solve(float *change, size_t rows, size_t cols, const float *hessian,
                        const fp4_refit_options *options)
{
    const fp4_gptq_options factoring = {options->damping, .parallel_for = options->parallel_for};
    fp4_factors f;
    const fp4_status status = fp4_factor(&f, hessian, cols, FP4_KEEP_ORDER, &factoring);

    if (status == FP4_OK) {
        fp4_strsm quotient = {.x = change,
                              .stride = cols,
                              .rows = rows,
                              .side = cols,
                              .lower = {f.lower, cols, .is_transposed = true},
                              .has_unit_diagonal = true};

        fp4_divide_by_triangle(quotient, options->parallel_for);
        for (size_t i = 0; i < rows * cols; i += cols)
            for (size_t col = 0; col < cols; col++)
                change[i + col] =
                    (float)((double)change[i + col] * f.normalizer / (double)f.weights[col]);
        quotient.lower.is_transposed = false;
        fp4_divide_by_triangle(quotient, options->parallel_for);
    }
    fp4_factors_free(&f);
    return status;
}

static fp4_status refit(float *weights, float *change, size_t rows, size_t cols,
                        const float *hessian, const fp4_refit_options *options)
{
    const fp4_sgemm drift = {
        .sum = change,
        .stride = cols,
        .rows = rows,
        .cols = cols,
        .depth = cols,
        .a = {weights, .stride = cols},
        .b = {options->input_drift, .stride = cols},
    };

    FP4_TRY(fp4_check_blas_memory());
    if (options->output_drift)
        memcpy(change, options->output_drift, rows * cols * sizeof *change);
    if (options->input_drift)
        fp4_add_gemm(drift, options->parallel_for);
    FP4_TRY(solve(change, rows, cols, hessian, options));
    for (size_t i = 0; i < rows * cols; i++)
        change[i] += weights[i];
    FP4_TRY(check_finite(change, rows, cols));
    memcpy(weights, change, rows * cols * sizeof *change);
    return FP4_OK;
}

fp4_status fp4_refit(float *weights, size_t rows, size_t cols, const float *hessian,
                     const fp4_refit_options *options)
{
    const fp4_refit_options settings = options ? *options : (fp4_refit_options){0};

    FP4_TRY(fp4_check_reserved(&settings.reserved));
    FP4_TRY(fp4_check_side(rows));
    FP4_TRY(fp4_check_side(cols));
    FP4_TRY(check_finite(weights, rows, cols));
    if (rows == 0 || cols == 0)
        return FP4_OK;

    float *change = calloc(rows, cols * sizeof *change);
    FP4_NEED(change);

    const fp4_status status = refit(weights, change, rows, cols, hessian, &settings);
    free(change);
    return status;
}
