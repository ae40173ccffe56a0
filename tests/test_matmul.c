/*
 * However a matmul is called, each output has the bits that its definition gives for that row of
 * activations alone. And the definition is a matrix product, within the rounding it allows.
 */
#include "support/harness.h"
#include "support/host_mode.h"
#include "support/inputs.h"
#include "support/operands.h"
#include "support/oracle.h"
#include "support/pool.h"

#ifdef TEST_WITH_OPENBLAS
#include <cblas.h>
#endif
#include <stdlib.h>
#include <string.h>

typedef struct trial {
    size_t m;
    size_t rows;
    size_t cols;
    random_weights w;
    float *x;      /* dense, and exact in options.dtype */
    float *before; /* what y holds at first */
    float *bias;
    fp4_matmul_options options;
} trial;

static oracle halves[3];

static trial trial_new(fp4_format format, size_t m, size_t rows, size_t cols, rng *r)
{
    trial t = {m, rows, cols, .options = {.dtype = (fp4_dtype)random_below(r, 3)}};
    oracle *half = &halves[t.options.dtype];

    t.w = random_weights_new(format, rows, cols, r);
    t.x = random_floats(m * cols, r);
    t.before = random_floats(m * rows, r);
    t.bias = random_floats(rows, r);
    for (size_t i = 0; t.options.dtype != FP4_F32 && i < m * cols; i++)
        t.x[i] = oracle_decode(half, oracle_encode(half, t.x[i], FP4_ROUND_NEAREST, true));
    choose_activations(&t.options, r);
    t.options.bias = random_below(r, 2) ? t.bias : NULL;
    t.options.accumulate = random_below(r, 2);
    t.options.backend = backend_under_test();
    return t;
}

static void trial_free(trial t)
{
    random_weights_free(t.w);
    free(t.x);
    free(t.before);
    free(t.bias);
}

static fp4_status multiply_in_ranges(float *y, const void *x, const fp4_weights *weights,
                                     const trial *t, const fp4_matmul_options *options, rng *r)
{
    fp4_matmul_options preparing = *options;
    const fp4_activations *activations;

    preparing.backend = random_below(r, 2) ? FP4_BACKEND_SCALAR : FP4_BACKEND_AUTO;
    fp4_status status = fp4_activations_prepare(&activations, x, t->m, t->cols, &preparing);
    size_t first = 0;
    do {
        const size_t count = random_below(r, t->rows - first + 1);
        if (!status)
            status = fp4_matmul_rows(y, activations, weights, first, count, options);
        first += count;
    } while (first < t->rows);
    return status;
}

/* Calls the library in some way at random. Returns dense outputs, which the caller frees. */
static float *multiply(const trial *t, rng *r)
{
    const strided x =
        strided_new(t->m, t->cols * size_of_dtype(t->options.dtype), random_below(r, 9));
    const strided y = strided_new(t->m, t->rows * sizeof(float), 4 * random_below(r, 3));
    const fp4_pack_options packing = {.backend = random_below(r, 3) ? backend_under_test()
                                                                    : FP4_BACKEND_SCALAR};
    float *dense = calloc(t->m * t->rows + 1, sizeof(float));
    fp4_matmul_options options = t->options;
    fp4_weights *weights;

    for (size_t i = 0; i < t->m; i++) {
        store_as(row_of(x, i), options.dtype, t->x + i * t->cols, t->cols);
        if (options.accumulate)
            memcpy(row_of(y, i), t->before + i * t->rows, y.row_bytes);
    }
    guarded_make_read_only(x.buffer);
    assert_ok(random_below(r, 2) ? fp4_weights_pack(&weights, &t->w.tensor, &packing)
                                 : fp4_weights_borrow(&weights, &t->w.tensor));
    assert_ok(fp4_workspace_size(&options.workspace_bytes, t->m, t->cols, &options));
    const guarded workspace = guarded_filled(options.workspace_bytes, 0xFF);
    options.workspace = workspace.data;
    options.x_stride = x.stride;
    options.y_stride = y.stride;

    float *out = (void *)y.buffer.data;
    const bool in_ranges = !options.parallel_for.run && random_below(r, 2);
    enter_host_mode((host_mode)random_below(r, HOST_MODE_COUNT));
    const fp4_status status = in_ranges
                                  ? multiply_in_ranges(out, x.buffer.data, weights, t, &options, r)
                                  : fp4_matmul(out, x.buffer.data, t->m, weights, &options);
    leave_host_mode();
    assert_runs_on(options.backend, status);
    assert_gaps_untouched(y);
    for (size_t i = 0; i < t->m; i++)
        memcpy(dense + i * t->rows, row_of(y, i), y.row_bytes);

    fp4_weights_free(weights);
    guarded_free(workspace);
    guarded_free(y.buffer);
    guarded_free(x.buffer);
    return dense;
}

static void check_bits(trial t, rng *r)
{
    float *y = multiply(&t, r);
    operand *x = calloc(t.m + 1, sizeof *x);

    for (size_t i = 0; i < t.m; i++)
        x[i] = operand_of_activations(t.x + i * t.cols, t.cols, &t.options);
    for (size_t row = 0; row < t.rows; row++) {
        const operand w = operand_of_weights(&t.w.tensor, row);

        for (size_t i = 0; i < t.m; i++) {
            float expected = defined_output(w, x[i]);
            if (t.options.bias)
                expected += t.bias[row];
            if (t.options.accumulate)
                expected += t.before[i * t.rows + row];
            if (bits_of(y[i * t.rows + row]) != (isnan(expected) ? 0x7FC00000 : bits_of(expected)))
                fail_msg("format %d, activations %d, %zu x %zu x %zu: y[%zu][%zu] is %a, not %a",
                         t.w.tensor.format, t.options.activations, t.m, t.rows, t.cols, i, row,
                         (double)y[i * t.rows + row], (double)expected);
        }
        operand_free(w);
    }
    for (size_t i = 0; i < t.m; i++)
        operand_free(x[i]);
    free(x);
    free(y);
    trial_free(t);
}

TEST(every_small_size)
{
    rng r = {1};

    for (size_t size = 0; size <= 70; size++) {
        for (fp4_format format = FP4_MXFP4; format <= FP4_IF4; format++) {
            check_bits(trial_new(format, size % 30, 33, 64, &r), &r);
            check_bits(trial_new(format, 1 + size % 2, size, 96, &r), &r);
            check_bits(trial_new(format, 1 + size % 3, 35, size, &r), &r);
        }
    }
}

TEST(every_format_by_every_kind_of_activation)
{
    rng r = {8};

    for (fp4_format format = fp4_format_next(0); format; format = fp4_format_next(format)) {
        for (size_t i = 0; i < KIND_COUNT; i++) {
            const size_t rows = format == FP4_FP8_128X128 ? 140 : 37;
            trial t =
                trial_new(format, 1 + random_below(&r, 8), rows, 64 + 8 * random_below(&r, 30), &r);

            t.options = activation_kinds[i];
            t.options.backend = backend_under_test();
            check_bits(t, &r);
        }
    }
}

TEST(random_shapes)
{
    rng r = {2};

    for (int i = 0; i < 240; i++) {
        const size_t m = i % 2 ? 1 : 2 + random_below(&r, 14);
        const size_t rows = 1 + random_below(&r, 100);
        const size_t cols = 1 + random_below(&r, 1400);

        check_bits(trial_new(random_format(&r), m, rows, cols, &r), &r);
    }
}

TEST(large_batches)
{
    rng r = {3};

    for (size_t m = 90; m < 400; m += 13)
        check_bits(trial_new(random_format(&r), m, 40, 64, &r), &r);
}

TEST(on_the_callers_threads)
{
    static const size_t shapes[][3] = {{1, 1100, 2000}, {200, 70, 700}, {1, 33, 140001}};
    rng r = {4};

    for (size_t i = 0; i < 3 * COUNT_OF(shapes); i++) {
        const size_t *shape = shapes[i / 3];
        trial t = trial_new(random_format(&r), shape[0], shape[1], shape[2], &r);
        size_t tasks = 0;

        t.options.parallel_for = two_threads(&tasks);
        check_bits(t, &r);
        assert_true(tasks >= 2);
    }
}

/* Activations from the least subnormal up, where a scale has few bits or none. */
TEST(tiny_activations)
{
    rng r = {5};

    for (int exponent = -152; exponent < -110; exponent++) {
        trial t = trial_new(FP4_NVFP4, 2, 32, 128, &r);

        t.options = (fp4_matmul_options){exponent % 2 ? FP4_ACT_INT8 : FP4_ACT_INT8_FAST,
                                         .backend = backend_under_test()};
        for (size_t i = 0; i < t.m * t.cols; i++)
            t.x[i] = ldexpf(random_gaussian(&r), exponent);
        check_bits(t, &r);
    }
}

/* Kernels take shortcuts with E8M0 scales, which must stop short of either end of the range. */
TEST(scales_of_every_size)
{
    static const fp4_format formats[] = {FP4_MXFP4, FP4_MXFP4, FP4_MXFP8_E4M3, FP4_MXFP6_E2M3};
    static const int spreads[] = {3, 4, 12, 13, 60, 254};
    rng r = {7};

    for (size_t i = 0; i < 400; i++) {
        trial t = trial_new(formats[i % 4], random_below(&r, 2) ? 1 : 7, 32, 128, &r);
        const int spread = spreads[random_below(&r, COUNT_OF(spreads))];
        const int code = random_between(&r, 0, 254 - spread);
        uint8_t scales[32 * 4];

        t.options = (fp4_matmul_options){i % 8 ? FP4_ACT_INT8_FAST : FP4_ACT_INT8,
                                         .backend = backend_under_test()};
        t.w.tensor.scales = scales;
        t.w.tensor.scales_stride = 4;
        for (size_t j = 0; j < sizeof scales; j++)
            scales[j] = (uint8_t)(code + random_between(&r, 0, spread));
        for (size_t j = 0, exponent = random_below(&r, 230); j < t.m * t.cols; j++)
            t.x[j] = ldexpf(random_gaussian(&r), (int)exponent - 120);
        check_bits(t, &r);
    }
}

#ifdef TEST_WITH_OPENBLAS
/* The activations that a matmul really uses. For int8 they are within half a step of the input. */
static void dequantize_activations(double *dst, const trial *t)
{
    for (size_t i = 0; i < t->m; i++) {
        const operand x = operand_of_activations(t->x + i * t->cols, t->cols, &t->options);

        for (size_t col = 0; col < t->cols; col++) {
            const double scale = x.scales ? (double)x.scales[col / x.block] : 1;

            *dst = (double)x.numbers[col] * scale;
            if (x.scales && t->options.activations != FP4_ACT_QUANTIZED)
                assert_true(fabs(*dst - (double)t->x[i * t->cols + col]) <= 0.50001 * scale);
            dst++;
        }
        operand_free(x);
    }
}

/*
 * A term is rounded by at most 32 additions in its block, one for each block, and six products of
 * scales (three of them in dequantizing). Each rounding is within 2^-24 of the sum of magnitudes.
 */
TEST(values_agree_with_dgemm)
{
    enum {
        M = 9,
        ROWS = 50,
        COLS = 1000,
        ROUNDINGS = 32 + COLS / 16 + 1 + 6
    };
    static float restored[ROWS * COLS];
    static double w[2][ROWS * COLS];
    static double x[2][M * COLS];
    static double expected[2][M * ROWS];
    rng r = {6};

    for (int n = 0; n < 48; n++) {
        trial t = trial_new(random_format(&r), M, ROWS, COLS, &r);

        t.options.bias = NULL;
        t.options.accumulate = false;
        assert_ok(fp4_dequantize(restored, FP4_F32, &t.w.tensor, NULL));
        dequantize_activations(x[0], &t);
        for (size_t i = 0; i < COUNT_OF(restored); i++) {
            w[0][i] = (double)restored[i];
            w[1][i] = fabs(w[0][i]);
        }
        for (size_t i = 0; i < COUNT_OF(x[0]); i++)
            x[1][i] = fabs(x[0][i]);
        for (size_t i = 0; i < 2; i++)
            cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasTrans, M, ROWS, COLS, 1, x[i], COLS, w[i],
                        COLS, 0, expected[i], ROWS);

        float *y = multiply(&t, &r);
        for (size_t i = 0; i < COUNT_OF(expected[0]); i++)
            assert_true(fabs((double)y[i] - expected[0][i]) <=
                        ROUNDINGS * 0x1p-24 * expected[1][i]);
        free(y);
        trial_free(t);
    }
}
#else
TEST(values_agree_with_dgemm)
{
    skip();
}
#endif

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_small_size),
        cmocka_unit_test(every_format_by_every_kind_of_activation),
        cmocka_unit_test(random_shapes),
        cmocka_unit_test(large_batches),
        cmocka_unit_test(on_the_callers_threads),
        cmocka_unit_test(tiny_activations),
        cmocka_unit_test(scales_of_every_size),
        cmocka_unit_test(values_agree_with_dgemm),
    };

    choose_backend(argc, argv);
    halves[FP4_BF16] = oracle_for_dtype(FP4_BF16);
    halves[FP4_F16] = oracle_for_dtype(FP4_F16);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
