/* What caches and embedding tables do: rows with their own scales, chosen rows, weighted sums. */
#include "support/harness.h"
#include "support/host_mode.h"
#include "support/operands.h"
#include "support/pool.h"

#include <stdlib.h>
#include <string.h>

static void assert_row_is_a_tensor_of_its_own(const fp4_tensor *w, size_t row, const float *x,
                                              fp4_quantize_options options)
{
    fp4_tensor alone;
    fp4_tensor slice;
    fp4_error_stats stats[2];

    options.backend = FP4_BACKEND_SCALAR;
    assert_ok(fp4_tensor_alloc(&alone, w->format, 1, w->cols));
    assert_ok(fp4_quantize(&alone, x, FP4_F32, &options));
    assert_ok(fp4_tensor_slice(&slice, w, row, 1));
    assert_null(slice.allocation);
    assert_same_float(slice.row_scales[0], alone.tensor_scale);
    assert_memory_equal(slice.codes, alone.codes, alone.codes_stride);
    assert_memory_equal(slice.scales, alone.scales, alone.scales_stride);
    assert_ok(fp4_measure_error(&stats[0], &slice, x, FP4_F32, NULL));
    assert_ok(fp4_measure_error(&stats[1], &alone, x, FP4_F32, NULL));
    assert_true(stats[0].error_energy == stats[1].error_energy);
    fp4_tensor_free(&alone);
}

TEST(each_row_gets_its_own_scale)
{
    static const size_t widths[] = {0, 19, 128, 50000};
    rng r = {1};

    for (size_t i = 0; i < 3 * COUNT_OF(widths) * WAY_COUNT; i++) {
        const way *how = &ways[i % WAY_COUNT];
        const size_t cols = widths[i / WAY_COUNT / 3];
        const size_t variation = i / WAY_COUNT % 3;
        size_t tasks = 0;
        const fp4_quantize_options options = {how->rule, variation == 2 ? 3 : 0,
                                              .backend = backend_under_test(),
                                              .parallel_for = two_threads(&tasks)};
        float *x = random_floats(5 * cols, &r);
        float row_scales[5] = {0};
        fp4_tensor w;

        assert_ok(fp4_tensor_alloc(&w, how->format, 5, cols));
        w.row_scales = row_scales;
        for (size_t row = 0; variation == 0 && row < w.rows; row++)
            assert_runs_on(options.backend,
                           fp4_quantize_rows(&w, row, 1, x + row * cols, FP4_F32, &options));
        if (variation > 0)
            assert_runs_on(options.backend, fp4_quantize(&w, x, FP4_F32, &options));
        for (size_t row = 0; row < w.rows; row++)
            assert_row_is_a_tensor_of_its_own(&w, row, x + row * cols, options);
        fp4_tensor_free(&w);
        free(x);
    }
}

TEST(nan_in_a_late_row_leaves_the_early_ones)
{
    const float x[2][16] = {{1}, {NAN}};
    float row_scales[2] = {0};
    fp4_tensor w;

    assert_ok(fp4_tensor_alloc(&w, FP4_NVFP4, 2, 16));
    w.row_scales = row_scales;
    assert_status(
        fp4_quantize(&w, x, FP4_F32, &(fp4_quantize_options){.backend = backend_under_test()}),
        FP4_ERROR_NOT_FINITE);
    assert_true(w.codes[0] == 0 && w.scales[0] == 0 && row_scales[0] == 0);
    fp4_tensor_free(&w);
}

/* From a tensor with no row_scales, so that this does not lean on them. */
static void decode_row(float *dst, const fp4_tensor *w, size_t row)
{
    fp4_tensor plain = *w;

    plain.format = w->format == FP4_FP8_ROW ? FP4_FP8_TENSOR : w->format;
    plain.row_scales = NULL;
    plain.tensor_scale = w->row_scales ? w->row_scales[row] : w->tensor_scale;
    assert_ok(fp4_dequantize_rows(dst, FP4_F32, &plain, row, 1,
                                  &(fp4_dequantize_options){.backend = FP4_BACKEND_SCALAR}));
}

TEST(chosen_rows_decode_as_they_do_alone)
{
    static const int32_t chosen[] = {6, 0, 6, 3};
    const fp4_dequantize_options options = {.backend = backend_under_test()};
    rng r = {2};

    for (size_t cols = 1; cols < 300; cols += 7) {
        const random_weights w = random_weights_new(random_format(&r), 7, cols, &r);
        float actual[COUNT_OF(chosen) * 300];
        float all[7 * 300];
        float expected[300];

        assert_runs_on(options.backend, fp4_dequantize_chosen(actual, FP4_F32, &w.tensor, chosen,
                                                              COUNT_OF(chosen), &options));
        assert_ok(fp4_dequantize(all, FP4_F32, &w.tensor, &options));
        for (size_t i = 0; i < COUNT_OF(chosen); i++) {
            decode_row(expected, &w.tensor, (size_t)chosen[i]);
            assert_memory_equal(actual + i * cols, expected, cols * sizeof(float));
            assert_memory_equal(all + (size_t)chosen[i] * cols, expected, cols * sizeof(float));
        }
        random_weights_free(w);
    }
}

/* The cache claims rows that lie on an unreadable page. */
TEST(scores_read_only_the_filled_rows)
{
    rng r = {3};

    for (size_t filled = 0; filled < 80; filled++) {
        const random_weights w = random_weights_new(random_format(&r), filled, 128, &r);
        uint8_t workspace[2048];
        const fp4_matmul_options options = {.y_stride = 80 * sizeof(float),
                                            .workspace = workspace,
                                            .workspace_bytes = sizeof workspace,
                                            .backend = backend_under_test()};
        float *queries = random_floats(2 * w.tensor.cols, &r);
        const operand second = operand_of_activations(queries + 128, 128, &options);
        const fp4_activations *activations;
        fp4_tensor cache = w.tensor;
        fp4_weights *keys;
        float scores[2][80];

        cache.rows = 1000;
        assert_ok(fp4_weights_borrow(&keys, &cache));
        assert_ok(fp4_activations_prepare(&activations, queries, 2, 128, &options));
        assert_runs_on(options.backend,
                       fp4_matmul_rows(scores[0], activations, keys, 0, filled, &options));
        for (size_t row = 0; row < filled; row++) {
            const operand key = operand_of_weights(&w.tensor, row);
            assert_same_float(scores[1][row], defined_output(key, second));
            operand_free(key);
        }
        operand_free(second);
        fp4_weights_free(keys);
        free(queries);
        random_weights_free(w);
    }
}

/* In two pages of rows, of which either may be empty. */
static void sum_in_pages(strided y, const float *x, const fp4_tensor *w, rng *r)
{
    const size_t band = fp4_format_describe(w->format)->block_rows;
    const size_t split = random_below(r, w->rows + 1) / band * band;
    size_t tasks = 0;
    fp4_weighted_sum_options options = {w->rows * sizeof(float), y.stride, false,
                                        backend_under_test(), .parallel_for = two_threads(&tasks)};

    for (size_t page = 0; page < 2; page++, options.accumulate = true) {
        fp4_tensor rows;

        assert_ok(fp4_tensor_slice(&rows, w, page * split, page ? w->rows - split : split));
        enter_host_mode((host_mode)random_below(r, HOST_MODE_COUNT));
        const fp4_status status =
            fp4_weighted_sum((void *)y.buffer.data, x + page * split, y.rows, &rows, &options);
        leave_host_mode();
        assert_runs_on(options.backend, status);
    }
}

TEST(weighted_sums_go_down_each_column)
{
    rng r = {4};
    fp4_format format = 0;

    for (size_t cols = 1; cols < 600; cols += 1 + random_below(&r, 9)) {
        format = fp4_format_next(format) ? fp4_format_next(format) : FP4_MXFP4;

        const size_t m = 1 + random_below(&r, 11);
        const size_t rows = cols % 100 < 3 ? 3000 : random_below(&r, 40); /* some for threads */
        const random_weights w = random_weights_new(format, rows, cols, &r);
        const strided y = strided_new(m, cols * sizeof(float), 4 * random_below(&r, 3));
        float *x = random_floats(m * rows, &r);
        float expected[11][600] = {{0}};
        float values[600];

        for (size_t row = 0; row < rows; row++) {
            decode_row(values, &w.tensor, row);
            for (size_t i = 0; i < m * cols; i++)
                expected[i / cols][i % cols] =
                    fmaf(x[i / cols * rows + row], values[i % cols], expected[i / cols][i % cols]);
        }
        sum_in_pages(y, x, &w.tensor, &r);
        for (size_t i = 0; i < m; i++)
            assert_memory_equal(row_of(y, i), expected[i], y.row_bytes);
        assert_gaps_untouched(y);
        free(x);
        guarded_free(y.buffer);
        random_weights_free(w);
    }
}

TEST(an_invalid_scale_makes_nan_of_its_columns)
{
    uint8_t codes[2][16] = {{0x22}, {0x22}};
    uint8_t scales[2][2] = {{0x38, 0x7F}, {0x38, 0x38}};
    const fp4_tensor w = {FP4_NVFP4, 2, 32, codes[0], scales[0], .tensor_scale = 1};
    float y[32];

    assert_runs_on(backend_under_test(),
                   fp4_weighted_sum(y, (const float[]){-2, 5}, 1, &w,
                                    &(fp4_weighted_sum_options){.backend = backend_under_test()}));
    assert_same_float(y[0], 3);
    for (size_t col = 16; col < 32; col++)
        assert_int_equal(bits_of(y[col]), 0x7FC00000);
}

/* Each sum lies so near a tie that, rounded to double first, it would become one. */
TEST(multiplying_and_adding_round_once)
{
    const fp4_weighted_sum_options options = {.accumulate = true, .backend = backend_under_test()};
    uint8_t codes[8] = {0xA2};
    uint8_t scale = 0x38;
    const fp4_tensor w = {FP4_NVFP4, 1, 2, codes, &scale, .tensor_scale = 1 - 0x1p-23F};

    for (int sign = -1; sign <= 1; sign += 2) {
        const float odd = (float)sign * (1 + 0x1p-23F);
        const float x = odd * 0x1p-24F;
        float y[2] = {odd, odd};

        assert_runs_on(options.backend, fp4_weighted_sum(y, &x, 1, &w, &options));
        assert_same_float(y[0], odd);
        assert_same_float(y[1], odd);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_row_gets_its_own_scale),
        cmocka_unit_test(nan_in_a_late_row_leaves_the_early_ones),
        cmocka_unit_test(chosen_rows_decode_as_they_do_alone),
        cmocka_unit_test(scores_read_only_the_filled_rows),
        cmocka_unit_test(weighted_sums_go_down_each_column),
        cmocka_unit_test(multiplying_and_adding_round_once),
        cmocka_unit_test(an_invalid_scale_makes_nan_of_its_columns),
    };

    choose_backend(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
