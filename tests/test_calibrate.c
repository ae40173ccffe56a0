/* Hessians and GPTQ, against the algorithm as its paper states it. */
#include <fp4/calibrate.h>

#include "support/family.h"

#include <stdlib.h>
#include <string.h>

#define ROWS    ((size_t)70)
#define COLS    ((size_t)160)
#define TOKENS  ((size_t)1100)
#define DAMPING 0.1

static float weights[ROWS * COLS];
static float inputs[TOKENS * COLS];
static float hessian[COLS * COLS];

/*
 * Neighbouring inputs are alike and sizes differ, as in a network. Rows of inputs stay COLS apart.
 */
static void make_layer(size_t tokens, size_t cols)
{
    rng r = {7};

    for (size_t i = 0; i < ROWS * COLS; i++)
        weights[i] = 0.02F * random_gaussian(&r);
    for (size_t token = 0; token < tokens; token++) {
        float walk = 0;

        for (size_t col = 0; col < COLS; col++) {
            walk = 0.9F * walk + random_gaussian(&r);
            inputs[token * COLS + col] = walk * (1 + (float)(col * 37 % 101) / 50);
        }
    }
    memset(hessian, 0, sizeof hessian);
    assert_ok(fp4_hessian_add(hessian, inputs, FP4_F32, tokens, cols,
                              &(fp4_hessian_options){.x_stride = COLS * sizeof(float)}));
}

static fp4_tensor new_tensor(fp4_format format, size_t cols)
{
    fp4_tensor w;

    assert_ok(fp4_tensor_alloc(&w, format, ROWS, cols));
    return w;
}

static void decode(float *values, const fp4_tensor *w, fp4_rotation rotation)
{
    assert_ok(fp4_tensor_validate(w, NULL));
    assert_ok(fp4_dequantize(values, FP4_F32, w, NULL));
    assert_ok(fp4_rotate(values, values, FP4_F32, ROWS, w->cols, rotation,
                         &(fp4_rotate_options){.inverse = true}));
}

/* The squared error of the layer's outputs. It frees the tensor. */
static double output_error(fp4_tensor w, fp4_rotation rotation)
{
    static float decoded[ROWS * COLS];
    const size_t cols = w.cols;
    double sum = 0;

    decode(decoded, &w, rotation);
    for (size_t at = 0; at < ROWS * cols; at += cols)
        for (size_t i = 0; i < cols; i++)
            for (size_t j = 0; j < cols; j++)
                sum += (double)(decoded[at + i] - weights[at + i]) * (double)hessian[i * cols + j] *
                       (double)(decoded[at + j] - weights[at + j]);
    fp4_tensor_free(&w);
    return sum;
}

/* GPTQ's share of the error that search alone leaves. */
static double error_left(fp4_format format, size_t cols, fp4_rotation rotation)
{
    fp4_tensor searched = new_tensor(format, cols);
    fp4_tensor fed = new_tensor(format, cols);

    assert_ok(fp4_quantize(&searched, weights, FP4_F32,
                           &(fp4_quantize_options){FP4_SCALE_SEARCH, .rotation = rotation}));
    assert_ok(fp4_gptq(&fed, weights, FP4_F32, hessian, &(fp4_gptq_options){.rotation = rotation}));
    return output_error(fed, rotation) / output_error(searched, rotation);
}

TEST(a_hessian_sums_the_products_of_inputs)
{
    const size_t cols = 37;

    make_layer(TOKENS, cols);
    assert_ok(fp4_hessian_add(hessian, inputs, FP4_F32, 1, cols, NULL));
    for (size_t i = 0; i < cols * cols; i++) {
        double sum = (double)inputs[i / cols] * (double)inputs[i % cols];

        for (size_t at = 0; at < TOKENS * COLS; at += COLS)
            sum += (double)inputs[at + i / cols] * (double)inputs[at + i % cols];
        assert_true(fabs((double)hessian[i] - sum) < 0.05 + 1e-5 * fabs(sum));
    }

    const float before = hessian[0];
    inputs[2 * cols] = 1e20F;
    assert_status(fp4_hessian_add(hessian, inputs, FP4_F32, 3, cols, NULL), FP4_ERROR_NOT_FINITE);
    inputs[2 * cols] = NAN;
    assert_status(fp4_hessian_add(hessian, inputs, FP4_F32, 3, cols, NULL), FP4_ERROR_NOT_FINITE);
    assert_same_float(hessian[0], before);
}

static double energy(size_t first, size_t end)
{
    double sum = 0;

    for (size_t col = first; col < end && col < COLS; col++)
        sum += (double)hessian[col * COLS + col];
    return sum;
}

/* The most active column of the most active block, of those that are left. */
static size_t next_column(const bool *is_done, size_t block)
{
    size_t best = COLS;

    for (size_t col = 0; col < COLS; col++) {
        const size_t own = col / block * block;
        const size_t rival = best / block * block;

        if (!is_done[col] &&
            (best == COLS ||
             (own == rival ? energy(col, col + 1) > energy(best, best + 1)
                           : energy(own, own + block) > energy(rival, rival + block))))
            best = col;
    }
    return best;
}

/* One step of Gauss-Jordan inversion in place. On an inverse, it also removes that column. */
static void eliminate(double m[COLS][COLS], size_t k)
{
    const double pivot = m[k][k];

    m[k][k] = 1;
    for (size_t j = 0; j < COLS; j++)
        m[k][j] /= pivot;
    for (size_t i = 0; i < COLS; i++) {
        const double factor = m[i][k];

        m[i][k] = i == k ? factor : 0;
        for (size_t j = 0; i != k && j < COLS; j++)
            m[i][j] -= factor * m[k][j];
    }
}

/* How much further `chosen` is from `target` than the nearest value under its scale, in units. */
static double excess(const fp4_tensor *w, size_t row, size_t col, double target, double chosen)
{
    const uint32_t scale = scale_at(w, row, col);
    const grid g = grid_of(w->format, scale);
    const double unit =
        (double)(scale_value(w->format, scale) * step_of(w->format, scale) * w->tensor_scale);
    double least = HUGE_VAL;

    for (uint32_t code = 0; code < 1U << fp4_format_describe(w->format)->element_bits; code++)
        if (fabsf(element_value(g, code)) <= g.max)
            least = fmin(least, fabs(target - (double)element_value(g, code) * unit));
    return (fabs(target - chosen) - least) / (unit * (double)g.max);
}

/*
 * Frantar et al., equations 2 and 3, in double. Each code must be the nearest to its updated
 * weight.
 */
static void assert_follows_the_paper(const fp4_tensor *w)
{
    static double inverse[COLS][COLS];
    static double updated[ROWS][COLS];
    bool is_done[COLS] = {false};

    for (size_t i = 0; i < COLS * COLS; i++)
        inverse[i / COLS][i % COLS] =
            (double)hessian[i] +
            (i / COLS == i % COLS ? DAMPING * ((double)hessian[i] + energy(0, COLS) / COLS / 1000)
                                  : 0);
    for (size_t k = 0; k < COLS; k++)
        eliminate(inverse, k);
    for (size_t i = 0; i < ROWS * COLS; i++)
        updated[i / COLS][i % COLS] = (double)weights[i];

    for (size_t step = 0; step < COLS; step++) {
        const size_t col = next_column(is_done, fp4_format_describe(w->format)->block_size);

        for (size_t row = 0; row < ROWS; row++) {
            const double chosen = (double)value_at(w, row, col, w->tensor_scale);
            const double error = (updated[row][col] - chosen) / inverse[col][col];

            assert_true(excess(w, row, col, updated[row][col], chosen) < 1e-4);
            for (size_t j = 0; j < COLS; j++)
                updated[row][j] -= error * inverse[col][j];
        }
        eliminate(inverse, col);
        is_done[col] = true;
    }
}

TEST(every_format_follows_the_paper_or_is_refused)
{
    make_layer(TOKENS, COLS);
    for (fp4_format format = fp4_format_next(0); format; format = fp4_format_next(format)) {
        fp4_tensor w = new_tensor(format, COLS);
        const bool fits = fp4_format_describe(format)->block_rows == 1 && !w.row_scales;

        assert_status(fp4_gptq(&w, weights, FP4_F32, hessian, NULL),
                      fits ? FP4_OK : FP4_ERROR_CANNOT_FEED_BACK);
        if (fits)
            assert_follows_the_paper(&w);
        fp4_tensor_free(&w);
    }
}

TEST(it_more_than_halves_the_error_of_outputs)
{
    make_layer(TOKENS, COLS);
    for (fp4_format format = FP4_MXFP4; format <= FP4_IF4; format++) {
        assert_true(error_left(format, COLS, (fp4_rotation){0}) < 0.5);
        assert_true(error_left(format, COLS, (fp4_rotation){32, 5}) < 0.5);
    }
    for (size_t cols = 41; cols < 100; cols += 29) {
        make_layer(TOKENS, cols);
        assert_true(error_left(FP4_NVFP4, cols, (fp4_rotation){0}) < 0.5);
    }
}

/* Its energy must not become damping for the others, nor for those that it is rotated with. */
TEST(a_huge_column_does_not_drown_the_others)
{
    float *huge = &hessian[40 * COLS + 40];

    make_layer(TOKENS, COLS);
    for (size_t i = 0; i < COLS; i++)
        hessian[40 * COLS + i] = hessian[i * COLS + 40] = 0;
    for (size_t points = 0; points <= 32; points += 32) {
        const fp4_gptq_options options = {.rotation = {.points = points}};
        fp4_tensor fed = new_tensor(FP4_NVFP4, COLS);
        fp4_tensor searched = new_tensor(FP4_NVFP4, COLS);

        *huge = 1e5F * hessian[0];
        assert_ok(fp4_gptq(&fed, weights, FP4_F32, hessian, &options));
        assert_ok(fp4_quantize(&searched, weights, FP4_F32,
                               &(fp4_quantize_options){.scale_rule = FP4_SCALE_SEARCH}));
        *huge = 0;
        const double ratio =
            output_error(fed, options.rotation) / output_error(searched, (fp4_rotation){0});
        assert_true(ratio < 0.3);
    }
}

/* More rows than are taken at once, with strides and from bf16. */
TEST(with_nothing_to_feed_back_it_is_search)
{
    const size_t rows = 1100;
    const size_t cols = 48;
    const size_t stride = (cols + 3) * sizeof(uint16_t);
    uint16_t *src = malloc(rows * stride);
    rng r = {1};

    for (size_t i = 0; i < rows * stride / sizeof *src; i++)
        src[i] = (uint16_t)(bits_of(random_gaussian(&r)) >> 16);
    for (int diagonal = 0; diagonal < 2; diagonal++) {
        const fp4_gptq_options options = {.damping = 1, .tensor_amax = 5, .stride = stride};
        fp4_tensor searched;
        fp4_tensor fed;

        for (size_t i = 0; i < cols * cols; i++)
            hessian[i] = i / cols == i % cols ? 3 * (float)diagonal : 0;
        assert_ok(fp4_tensor_alloc(&searched, FP4_NVFP4, rows, cols));
        assert_ok(fp4_tensor_alloc(&fed, FP4_NVFP4, rows, cols));
        assert_ok(fp4_quantize(&searched, src, FP4_BF16,
                               &(fp4_quantize_options){FP4_SCALE_SEARCH, 5, .stride = stride}));
        assert_ok(fp4_gptq(&fed, src, FP4_BF16, hessian, &options));
        for (size_t i = 0; i < rows * cols; i++)
            assert_true(value_at(&fed, i / cols, i % cols, fed.tensor_scale) ==
                        value_at(&searched, i / cols, i % cols, searched.tensor_scale));
        fp4_tensor_free(&searched);
        fp4_tensor_free(&fed);
    }
    free(src);
}

/* The other values hold the scale at 1, and E2M0 takes the ties toward zero. */
TEST(ties_round_as_in_quantizing)
{
    static const float ties[] = {0.5F, -1.5F, 3, 1.5F};
    static const float nearest[] = {0, -1, 2, 1};
    const size_t cols = 32;
    fp4_tensor w = new_tensor(FP4_MXFP3, cols);

    for (size_t i = 0; i < cols * cols; i++)
        hessian[i] = i / cols == i % cols ? 1 : 0;
    for (size_t i = 0; i < ROWS * cols; i++)
        weights[i] = i % cols < COUNT_OF(ties) ? ties[i % cols] : (float)(1 << i % 3);
    assert_ok(fp4_gptq(&w, weights, FP4_F32, hessian, NULL));
    for (size_t i = 0; i < ROWS * COUNT_OF(ties); i++)
        assert_true(value_at(&w, i % ROWS, i / ROWS, 1) == nearest[i / ROWS]);
    fp4_tensor_free(&w);
}

TEST(every_backend_writes_the_same_bytes_or_is_refused)
{
    static const fp4_format formats[] = {FP4_IF3, FP4_IF4, FP4_MXFP8_E4M3, FP4_INT8_G32};

    make_layer(TOKENS, COLS);
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        fp4_tensor expected = new_tensor(formats[i], COLS);
        fp4_tensor w = new_tensor(formats[i], COLS);

        assert_ok(fp4_gptq(&expected, weights, FP4_F32, hessian, NULL));
        for (fp4_backend backend = FP4_BACKEND_SCALAR; fp4_backend_name(backend); backend++) {
            assert_status(
                fp4_gptq(&w, weights, FP4_F32, hessian, &(fp4_gptq_options){.backend = backend}),
                fp4_backend_available(backend) ? FP4_OK : FP4_ERROR_BACKEND_UNAVAILABLE);
            assert_memory_equal(w.codes, expected.codes, ROWS * w.codes_stride);
            assert_memory_equal(w.scales, expected.scales, ROWS * w.scales_stride);
        }
        fp4_tensor_free(&expected);
        fp4_tensor_free(&w);
    }
}

TEST(a_singular_hessian_and_dead_columns_still_help)
{
    static float decoded[ROWS * COLS];
    fp4_tensor w = new_tensor(FP4_NVFP4, COLS);

    make_layer(5, COLS);
    for (size_t i = 0; i < COLS * COLS; i++)
        hessian[i] *= i / COLS < 20 || i % COLS < 20 ? 0 : 1e-38F;
    assert_true(error_left(FP4_NVFP4, COLS, (fp4_rotation){0}) < 0.2);

    /* Other text may wake those columns, so their weights must be kept. */
    assert_ok(fp4_gptq(&w, weights, FP4_F32, hessian, &(fp4_gptq_options){.damping = 1e-12F}));
    decode(decoded, &w, (fp4_rotation){0});
    for (size_t i = 0; i < ROWS * COLS; i += COLS)
        for (size_t col = 0; col < 16; col++)
            assert_true(fabsf(decoded[i + col] - weights[i + col]) < 0.02F);
    fp4_tensor_free(&w);
}

TEST(bad_input_is_refused)
{
    fp4_tensor w = new_tensor(FP4_MXFP4, COLS);

    make_layer(TOKENS, COLS);
    assert_status(fp4_gptq(NULL, weights, FP4_F32, hessian, NULL), FP4_ERROR_NULL_POINTER);
    assert_status(fp4_gptq(&w, weights, FP4_F32, NULL, NULL), FP4_ERROR_NULL_POINTER);
    assert_status(fp4_gptq(&w, weights, FP4_F32, hessian, &(fp4_gptq_options){.damping = -1}),
                  FP4_ERROR_BAD_HESSIAN);
    for (size_t i = 0; i < COLS * COLS; i++)
        hessian[i] *= i / COLS == i % COLS ? 100 : (float)(i / COLS < i % COLS);
    assert_status(fp4_gptq(&w, weights, FP4_F32, hessian, NULL), FP4_ERROR_BAD_HESSIAN);
    make_layer(TOKENS, COLS);
    hessian[0] = -hessian[0];
    assert_status(fp4_gptq(&w, weights, FP4_F32, hessian, NULL), FP4_ERROR_BAD_HESSIAN);
    hessian[0] = NAN;
    assert_status(fp4_gptq(&w, weights, FP4_F32, hessian, NULL), FP4_ERROR_BAD_HESSIAN);
    weights[99] = INFINITY;
    assert_status(fp4_gptq(&w, weights, FP4_F32, hessian, NULL), FP4_ERROR_NOT_FINITE);
    fp4_tensor_free(&w);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hessian_sums_the_products_of_inputs),
        cmocka_unit_test(every_format_follows_the_paper_or_is_refused),
        cmocka_unit_test(it_more_than_halves_the_error_of_outputs),
        cmocka_unit_test(a_huge_column_does_not_drown_the_others),
        cmocka_unit_test(with_nothing_to_feed_back_it_is_search),
        cmocka_unit_test(ties_round_as_in_quantizing),
        cmocka_unit_test(every_backend_writes_the_same_bytes_or_is_refused),
        cmocka_unit_test(a_singular_hessian_and_dead_columns_still_help),
        cmocka_unit_test(bad_input_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
