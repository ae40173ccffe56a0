/* Rotation, stochastic rounding, square tiles, and MXFP4 in other formats. */
#include "support/family.h"
#include "support/host_mode.h"
#include "support/inputs.h"
#include "support/operands.h"

#include <stdlib.h>
#include <string.h>

#define ROWS ((size_t)3)
#define COLS ((size_t)2176)

static float x[ROWS * COLS];
static float rotated[ROWS * COLS];
static float restored[ROWS * COLS];

static void rotate(float *dst, const void *src, fp4_dtype dtype, fp4_rotation rotation,
                   bool inverse)
{
    const fp4_rotate_options options = {inverse, .backend = backend_under_test()};

    assert_runs_on(options.backend, fp4_rotate(dst, src, dtype, ROWS, COLS, rotation, &options));
}

/* Sylvester's matrix, with the signs that docs/api.md derives from the seed. */
static double hadamard_entry(size_t row, size_t col, fp4_rotation rotation)
{
    rng r = {rotation.sign_seed};
    uint64_t signs = random_bits(&r);
    bool is_negative = false;

    if (col >= 64)
        signs = random_bits(&r);
    for (size_t shared = row & col; shared; shared &= shared - 1)
        is_negative = !is_negative;
    if (rotation.sign_seed && signs >> col % 64 & 1)
        is_negative = !is_negative;
    return (is_negative ? -1 : 1) / sqrt((double)rotation.points);
}

TEST(rotation_is_a_product_with_the_hadamard_matrix)
{
    generate_row(x, COUNT_OF(x), INPUT_GAUSSIAN, 1, &(rng){1});
    for (size_t i = 0; i < 8; i++) {
        const fp4_rotation rotation = {(size_t)16 << i / 2, i % 2 * 77};

        rotate(rotated, x, FP4_F32, rotation, false);
        for (size_t at = 0; at < COUNT_OF(x); at += 3) {
            const float *block = x + at - at % rotation.points;
            double expected = 0;

            for (size_t col = 0; col < rotation.points; col++)
                expected +=
                    hadamard_entry(at % rotation.points, col, rotation) * (double)block[col];
            assert_true(fabs((double)rotated[at] - expected) < 2e-6);
        }
        rotate(rotated, rotated, FP4_F32, rotation, true);
        for (size_t at = 0; at < COUNT_OF(x); at++)
            assert_true(fabsf(rotated[at] - x[at]) < 2e-6F);
    }
}

TEST(rotation_has_the_same_bits_everywhere)
{
    static uint8_t stored[sizeof x];
    rng r = {2};

    for (size_t i = 0; i < 48; i++) {
        const fp4_rotation rotation = {(size_t)16 << i % 4, random_below(&r, 2) * random_bits(&r)};
        const fp4_dtype dtype = (fp4_dtype)(i % 3);
        fp4_rotate_options options = {i / 24, .backend = FP4_BACKEND_SCALAR};

        generate_row(x, COUNT_OF(x), (input_kind)random_below(&r, INPUT_KIND_COUNT), 1, &r);
        store_as(stored, dtype, x, COUNT_OF(x));
        const fp4_status expected =
            fp4_rotate(restored, stored, dtype, ROWS, COLS, rotation, &options);

        options.backend = backend_under_test();
        enter_host_mode((host_mode)random_below(&r, HOST_MODE_COUNT));
        const fp4_status status =
            fp4_rotate(rotated, stored, dtype, ROWS, COLS, rotation, &options);
        leave_host_mode();
        assert_status(status, expected);
        assert_memory_equal(rotated, restored, sizeof rotated);
    }
}

TEST(bad_rotations_are_refused)
{
    static const fp4_rotation bad[] = {{8, 0}, {48, 0}, {256, 0}, {128, 0}, {0, 1}};
    fp4_tensor w;

    assert_ok(fp4_tensor_alloc(&w, FP4_NVFP4, 1, 192));
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_status(fp4_rotate(rotated, x, FP4_F32, 1, 192, bad[i], NULL),
                      FP4_ERROR_BAD_ROTATION);
        assert_status(fp4_quantize(&w, x, FP4_F32, &(fp4_quantize_options){.rotation = bad[i]}),
                      FP4_ERROR_BAD_ROTATION);
    }
    for (size_t i = 0; i < 16; i++)
        x[i] = 1e38F;
    assert_status(fp4_rotate(rotated, x, FP4_F32, 1, 16, (fp4_rotation){16, 0}, NULL),
                  FP4_ERROR_NOT_FINITE);
    fp4_tensor_free(&w);
}

static void assert_same_outputs(const fp4_tensor *w, fp4_rotation rotation, rng *r)
{
    fp4_matmul_options options = {.backend = backend_under_test()};
    float y[2][ROWS * ROWS];
    fp4_weights *weights;

    choose_activations(&options, r);
    assert_ok(fp4_weights_borrow(&weights, w));
    assert_ok(fp4_matmul(y[0], rotated, ROWS, weights, &options));
    options.rotation = rotation;
    assert_runs_on(options.backend, fp4_matmul(y[1], x, ROWS, weights, &options));
    assert_memory_equal(y[0], y[1], sizeof y[0]);
    fp4_weights_free(weights);
}

TEST(fusing_a_rotation_changes_no_bit)
{
    rng r = {3};

    generate_row(x, COUNT_OF(x), INPUT_GAUSSIAN, 1, &r);
    for (size_t i = 0; i < family_way_count(); i++) {
        const way how = family_way(i);
        const fp4_rotation rotation = {(size_t)16 << random_below(&r, 4), i % 2 * i};
        fp4_quantize_options options = {how.rule, .backend = backend_under_test()};
        fp4_error_stats stats[2];
        fp4_tensor w[2];

        rotate(rotated, x, FP4_F32, rotation, false);
        for (size_t fused = 0; fused < 2; fused++, options.rotation = rotation) {
            const fp4_error_options measuring = {.rotation = options.rotation};

            assert_ok(fp4_tensor_alloc(&w[fused], how.format, ROWS, COLS));
            assert_ok(fp4_quantize(&w[fused], fused ? x : rotated, FP4_F32, &options));
            assert_ok(fp4_measure_error(&stats[fused], &w[fused], fused ? x : rotated, FP4_F32,
                                        &measuring));
        }
        assert_memory_equal(w[0].codes, w[1].codes, ROWS * w[0].codes_stride);
        assert_true(stats[0].error_energy == stats[1].error_energy);
        assert_same_outputs(&w[1], rotation, &r);
        fp4_tensor_free(&w[0]);
        fp4_tensor_free(&w[1]);
    }
}

#define DRAWS ((size_t)2048)
#define WIDTH ((size_t)48)

/* Each column holds one value throughout, so its mean is over independent roundings of that. */
static void assert_unbiased(const float *decoded, const float *row, const char *name)
{
    for (size_t col = 0; col < WIDTH; col++) {
        double sum = 0;
        float least = INFINITY;
        float most = -INFINITY;

        for (size_t i = col; i < DRAWS * WIDTH; i += WIDTH) {
            sum += (double)decoded[i];
            least = fminf(least, decoded[i]);
            most = fmaxf(most, decoded[i]);
        }

        /* Five deviations of a coin between the two neighbours; or a rare one never came up. */
        const double allowed = fmax(2.5 * (double)(most - least) / sqrt(DRAWS), 2e-3);
        if (!isfinite(sum) || fabs(sum / DRAWS - (double)row[col]) > allowed)
            fail_msg("%s: %g has the mean %g", name, (double)row[col], sum / DRAWS);
    }
}

TEST(stochastic_rounding_is_unbiased)
{
    static float values[DRAWS * WIDTH];
    static float decoded[DRAWS * WIDTH];
    rng r = {4};

    for (fp4_format format = fp4_format_next(0); format; format = fp4_format_next(format)) {
        const fp4_quantize_options options = {.tensor_scale = format == FP4_MXFP4_PHASE ? 1.25F : 0,
                                              .backend = backend_under_test(),
                                              .stochastic = true,
                                              .seed = format};
        fp4_tensor w;

        if (has_tables(format))
            continue;
        generate_row(values, WIDTH, INPUT_GAUSSIAN, 1, &r);
        values[0] = 3.9F; /* which the floor rule would clip */
        for (size_t i = WIDTH; i < COUNT_OF(values); i++)
            values[i] = values[i - WIDTH];
        assert_ok(fp4_tensor_alloc(&w, format, DRAWS, WIDTH));
        assert_runs_on(options.backend, fp4_quantize(&w, values, FP4_F32, &options));
        assert_ok(fp4_dequantize(decoded, FP4_F32, &w, NULL));
        assert_unbiased(decoded, values, fp4_format_describe(format)->name);
        fp4_tensor_free(&w);
    }
}

TEST(noise_differs_with_seed_row_and_column)
{
    fp4_quantize_options options = {.backend = backend_under_test(), .stochastic = true};
    fp4_tensor w[2];
    size_t alike[3] = {0};

    for (size_t i = 0; i < COUNT_OF(x); i++)
        x[i] = i % 32 ? 1.25F : 6;
    for (; options.seed < 2; options.seed++) {
        assert_ok(fp4_tensor_alloc(&w[options.seed], FP4_MXFP4, ROWS, COLS));
        assert_ok(fp4_quantize(&w[options.seed], x, FP4_F32, &options));
    }
    for (size_t col = 0; col < 2048; col++) {
        alike[0] += code_at(&w[0], 0, col) == code_at(&w[1], 0, col);
        alike[1] += code_at(&w[0], 0, col) == code_at(&w[0], 1, col);
        alike[2] += code_at(&w[0], 0, col) == code_at(&w[0], 0, col + 32);
    }
    for (size_t i = 0; i < COUNT_OF(alike); i++)
        assert_in_range(alike[i], 1056 - 100, 1056 + 100);

    options.scale_rule = FP4_SCALE_SEARCH;
    assert_status(fp4_quantize(&w[0], x, FP4_F32, &options), FP4_ERROR_CANNOT_BE_STOCHASTIC);
    fp4_tensor_free(&w[0]);
    fp4_tensor_free(&w[1]);
}

TEST(square_tiles_commute_with_transposing)
{
    const fp4_quantize_options options = {FP4_SCALE_TILED, .backend = backend_under_test()};
    const size_t sides[2] = {40, 150};
    fp4_tensor w[2];

    generate_row(x, COUNT_OF(x), INPUT_WIDE, 1, &(rng){5});
    for (size_t i = 0; i < sides[0] * sides[1]; i++)
        rotated[i % sides[1] * sides[0] + i / sides[1]] = x[i];
    for (size_t i = 0; i < 2; i++) {
        assert_ok(fp4_tensor_alloc(&w[i], FP4_NVFP4, sides[i], sides[1 - i]));
        assert_runs_on(options.backend, fp4_quantize(&w[i], i ? rotated : x, FP4_F32, &options));
    }
    for (size_t row = 0; row < sides[0]; row++)
        for (size_t col = 0; col < sides[1]; col++)
            assert_same_float(
                value_at(&w[0], row, col, w[0].tensor_scale),
                /* NOLINTNEXTLINE(readability-suspicious-call-argument): the transpose */
                value_at(&w[1], col, row, w[1].tensor_scale));
    fp4_tensor_free(&w[0]);
    fp4_tensor_free(&w[1]);
}

/* Random codes, under scales from `least` to `least + 14`. */
static fp4_tensor random_mxfp4(size_t rows, size_t cols, int least, rng *r)
{
    fp4_tensor w;

    assert_ok(fp4_tensor_alloc(&w, FP4_MXFP4, rows, cols));
    for (size_t i = 0; i < rows * w.codes_stride; i++)
        w.codes[i] = (uint8_t)random_bits(r);
    for (size_t i = 0; i < rows * w.scales_stride; i++)
        w.scales[i] = (uint8_t)random_between(r, least, least + 14);
    return w;
}

static size_t count_changes(const fp4_tensor *a, const fp4_tensor *b)
{
    size_t changes = 0;

    for (size_t row = 0; row < a->rows; row++)
        for (size_t col = 0; col < a->cols; col++)
            changes += bits_of(value_at(a, row, col, 1)) != bits_of(value_at(b, row, col, 1));
    return changes;
}

TEST(mxfp4_becomes_fp8_without_loss_or_says_where)
{
    rng r = {6};
    uint8_t spans[4];
    fp4_tensor fp8;

    assert_ok(fp4_tensor_alloc(&fp8, FP4_FP8_128X128, 150, 200));
    for (int least = 0; least < 238; least += 79) {
        fp4_tensor w = random_mxfp4(150, 200, least, &r);

        assert_ok(fp4_mxfp4_to_fp8(&fp8, &w, spans));
        assert_memory_equal(spans, ((uint8_t[]){14, 14, 14, 14}), 4);
        assert_int_equal(count_changes(&w, &fp8), 0);

        w.scales[130 * w.scales_stride] = (uint8_t)(least + 15);
        assert_status(fp4_mxfp4_to_fp8(&fp8, &w, spans), FP4_ERROR_INEXACT);
        assert_memory_equal(spans, ((uint8_t[]){14, 14, 15, 14}), 4);
        assert_in_range(count_changes(&w, &fp8), 1, 22 * 128 / 15);

        memset(w.codes + 130 * w.codes_stride, 0x80, 16);
        assert_ok(fp4_mxfp4_to_fp8(&fp8, &w, NULL));
        assert_int_equal(count_changes(&w, &fp8), 0);
        assert_status(fp4_mxfp4_to_fp8(&w, &w, NULL), FP4_ERROR_FORMAT_MISMATCH);
        fp4_tensor_free(&w);
    }
    fp4_tensor_free(&fp8);
}

TEST(mxfp4_becomes_int4_and_reports_the_error)
{
    fp4_tensor w = random_mxfp4(ROWS, COLS - 5, 120, &(rng){7});
    fp4_error_stats stats[2];
    fp4_tensor int4;
    double error = 0;

    assert_ok(fp4_tensor_alloc(&int4, FP4_INT4_G32, w.rows, w.cols));
    assert_ok(fp4_mxfp4_to_int4(&int4, &w, FP4_SCALE_SEARCH, &stats[1]));
    assert_ok(fp4_mxfp4_to_int4(&int4, &w, FP4_SCALE_STANDARD, &stats[0]));
    for (size_t i = 0; i < w.rows * w.cols; i++)
        error += pow((double)(value_at(&w, i / w.cols, i % w.cols, 1) -
                              value_at(&int4, i / w.cols, i % w.cols, 1)),
                     2);
    assert_true(fabs(stats[0].error_energy / error - 1) < 1e-6);
    assert_true(stats[0].sqnr_db > 20 && stats[1].sqnr_db > stats[0].sqnr_db);
    assert_status(fp4_mxfp4_to_int4(&int4, &w, FP4_SCALE_EVEN, stats), FP4_ERROR_RULE_MISMATCH);
    fp4_tensor_free(&int4);
    fp4_tensor_free(&w);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rotation_is_a_product_with_the_hadamard_matrix),
        cmocka_unit_test(rotation_has_the_same_bits_everywhere),
        cmocka_unit_test(bad_rotations_are_refused),
        cmocka_unit_test(fusing_a_rotation_changes_no_bit),
        cmocka_unit_test(stochastic_rounding_is_unbiased),
        cmocka_unit_test(noise_differs_with_seed_row_and_column),
        cmocka_unit_test(square_tiles_commute_with_transposing),
        cmocka_unit_test(mxfp4_becomes_fp8_without_loss_or_says_where),
        cmocka_unit_test(mxfp4_becomes_int4_and_reports_the_error),
    };

    choose_backend(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
