/* Refitting, feedback between rows, and both on the caller's threads. */
#include <fp4/calibrate.h>

#include "support/harness.h"
#include "support/inputs.h"
#include "support/pool.h"

#include <cblas.h>
#include <math.h>
#include <string.h>

/* Each takes several bands and steps, and ends in part of one. */
#define ROWS   ((size_t)150)
#define COLS   ((size_t)304)
#define TOKENS ((size_t)400)

static float weights[ROWS * COLS];
static float inputs[TOKENS * COLS];
static float gradients[TOKENS * ROWS];
static float hessian[COLS * COLS];
static float output_hessian[ROWS * ROWS];

static void fill_gaussian(float *values, size_t count, uint64_t seed)
{
    rng r = {seed};

    for (size_t i = 0; i < count; i++)
        values[i] = random_gaussian(&r);
}

/* Gives the columns a few large factors in common. */
static void correlate(float *values, size_t cols)
{
    for (float *row = values; row < values + TOKENS * cols; row += cols)
        for (size_t col = cols; col-- > 0;)
            row[col] += row[col % 4] * (float)(1 + col * 7 % 5);
}

static int make_layer(void **state)
{
    size_t tasks = 0;
    const fp4_hessian_options threaded = {.parallel_for = two_threads(&tasks)};

    (void)state;
    openblas_set_num_threads(1);
    fill_gaussian(weights, COUNT_OF(weights), 1);
    fill_gaussian(inputs, COUNT_OF(inputs), 2);
    fill_gaussian(gradients, COUNT_OF(gradients), 3);
    correlate(inputs, COLS);
    correlate(gradients, ROWS);
    return fp4_hessian_add(hessian, inputs, FP4_F32, TOKENS, COLS, &threaded) ||
           fp4_hessian_add(output_hessian, gradients, FP4_F32, TOKENS, ROWS, NULL);
}

static double dot(const float *a, const float *b, size_t count)
{
    double sum = 0;

    for (size_t i = 0; i < count; i++)
        sum += (double)a[i] * (double)b[i];
    return sum;
}

/* At the optimum of ridge regression, the gradient of its loss is zero. */
static void assert_optimal(const float *refitted, size_t row, const float *input_misses,
                           double damping)
{
    const float *before = weights + row * COLS;
    const float *after = refitted + row * COLS;
    double slopes[COLS] = {0};
    double energies[COLS] = {0};
    double mean = 0;

    for (size_t token = 0; token < TOKENS; token++) {
        const float *x = inputs + token * COLS;
        const double wanted = dot(before, x, COLS) +
                              dot(before, input_misses + token * COLS, COLS) +
                              (double)gradients[token * ROWS + row];
        const double excess = dot(after, x, COLS) - wanted;

        for (size_t col = 0; col < COLS; col++) {
            slopes[col] += excess * (double)x[col];
            energies[col] += (double)x[col] * (double)x[col];
            mean += (double)x[col] * (double)x[col] / COLS;
        }
    }
    for (size_t col = 0; col < COLS; col++)
        assert_true(fabs(slopes[col] + damping * (energies[col] + mean / 1000) *
                                           (double)(after[col] - before[col])) < 1e-4 * mean);
}

TEST(refitting_is_ridge_regression)
{
    static float input_misses[TOKENS * COLS];
    static float input_drift[COLS * COLS];
    static float output_drift[ROWS * COLS];
    static float refitted[ROWS * COLS];
    size_t tasks = 0;
    fp4_refit_options options = {input_drift, output_drift, .damping = 0.25F};

    fill_gaussian(input_misses, COUNT_OF(input_misses), 4);
    assert_ok(fp4_drift_add(input_drift, input_misses, COLS, inputs, TOKENS, COLS,
                            &(fp4_hessian_options){.parallel_for = two_threads(&tasks)}));
    assert_ok(fp4_drift_add(output_drift, gradients, ROWS, inputs, TOKENS, COLS, NULL));
    for (int is_threaded = 0; is_threaded < 2; is_threaded++) {
        memcpy(refitted, weights, sizeof weights);
        assert_ok(fp4_refit(refitted, ROWS, COLS, hessian, &options));
        for (size_t row = 0; row < ROWS; row += ROWS / 4)
            assert_optimal(refitted, row, input_misses, 0.25);
        options.parallel_for = two_threads(&tasks);
    }

    memcpy(refitted, weights, sizeof weights);
    assert_status(fp4_refit(refitted, ROWS, COLS, NULL, &options), FP4_ERROR_NULL_POINTER);
    output_drift[5] = NAN;
    assert_status(fp4_refit(refitted, ROWS, COLS, hessian, &options), FP4_ERROR_NOT_FINITE);
    assert_status(fp4_drift_add(input_drift, output_drift, COLS, inputs, 1, COLS, NULL),
                  FP4_ERROR_NOT_FINITE);
    assert_memory_equal(refitted, weights, sizeof weights);
}

static void quantize_and_decode(float *values, fp4_format format, const fp4_gptq_options *options)
{
    fp4_tensor w;

    assert_ok(fp4_tensor_alloc(&w, format, ROWS, COLS));
    assert_ok(fp4_gptq(&w, weights, FP4_F32, hessian, options));
    assert_ok(fp4_dequantize(values, FP4_F32, &w, NULL));
    fp4_tensor_free(&w);
}

/* The squared change of the loss, over pairs of an input and a gradient. */
static double loss_of(fp4_format format, const fp4_gptq_options *options)
{
    static float errors[ROWS * COLS];
    double sum = 0;

    quantize_and_decode(errors, format, options);
    for (size_t i = 0; i < ROWS * COLS; i++)
        errors[i] -= weights[i];
    for (size_t token = 0; token < TOKENS; token += 8) {
        float outputs[ROWS];

        for (size_t row = 0; row < ROWS; row++)
            outputs[row] = (float)dot(errors + row * COLS, inputs + token * COLS, COLS);
        for (size_t other = 0; other < TOKENS; other += 8)
            sum += pow(dot(outputs, gradients + other * ROWS, ROWS), 2);
    }
    return sum;
}

/* Nine tenths of the gradients' energy lie in four directions, in which errors can cancel. */
TEST(rows_make_up_for_each_other)
{
    const fp4_gptq_options both = {.output_hessian = output_hessian};

    for (fp4_format format = FP4_MXFP4; format <= FP4_IF4; format++)
        assert_true(loss_of(format, &both) < 0.25 * loss_of(format, NULL));
}

static void run_backwards(void *pool, fp4_task *task, void *job, size_t count)
{
    (void)pool;
    while (count > 0)
        task(job, --count);
}

TEST(threads_change_nothing)
{
    static float expected[ROWS * COLS];
    static float found[ROWS * COLS];

    for (int sides = 1; sides <= 2; sides++) {
        size_t tasks = 0;
        fp4_gptq_options options = {.output_hessian = sides == 2 ? output_hessian : NULL};
        const double alone = loss_of(FP4_NVFP4, &options);

        options.parallel_for.run = run_backwards;
        quantize_and_decode(expected, FP4_NVFP4, &options);
        options.parallel_for = two_threads(&tasks);
        quantize_and_decode(found, FP4_NVFP4, &options);
        assert_memory_equal(found, expected, sizeof found);
        assert_true(tasks > 0 && loss_of(FP4_NVFP4, &options) < 1.2 * alone);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(refitting_is_ridge_regression),
        cmocka_unit_test(rows_make_up_for_each_other),
        cmocka_unit_test(threads_change_nothing),
    };

    return cmocka_run_group_tests(tests, make_layer, NULL);
}
