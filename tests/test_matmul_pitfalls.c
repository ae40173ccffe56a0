/* Products with known answers: those that other FP4 software has got wrong, and the extremes. */
#include "support/harness.h"

#include <math.h>
#include <string.h>

#define ROWS ((size_t)33) /* a whole panel, and one more */
#define COLS ((size_t)96)
#define M    ((size_t)7) /* enough for spans to shift their weights */

static uint8_t codes[ROWS][COLS / 2];
static uint8_t scales[ROWS][COLS / 16];
static float x[M][COLS];
static float y[M][ROWS];

/* Zeros. */
static fp4_tensor start(fp4_format format, size_t cols)
{
    memset(codes, 0, sizeof codes);
    memset(scales, 0, sizeof scales);
    memset(x, 0, sizeof x);
    return (fp4_tensor){format,
                        ROWS,
                        cols,
                        codes[0],
                        scales[0],
                        1,
                        .codes_stride = sizeof codes[0],
                        .scales_stride = sizeof scales[0]};
}

/* In every row. */
static void set_block(const fp4_tensor *w, size_t block, uint8_t code, uint8_t scale)
{
    const size_t bytes = fp4_format_describe(w->format)->block_size / 2;

    for (size_t row = 0; row < ROWS; row++) {
        memset(codes[row] + block * bytes, code * 0x11, bytes);
        scales[row][block] = scale;
    }
}

static void set_activations(float value)
{
    for (size_t i = 0; i < M * COLS; i++)
        x[i / COLS][i % COLS] = value;
}

/* Leaves the results in y, having checked that no way of calling changes them. */
static void multiply(const fp4_tensor *w, fp4_matmul_options options)
{
    fp4_weights *weights[2];
    float other[M][ROWS];

    options.x_stride = sizeof x[0];
    options.backend = backend_under_test();
    assert_ok(fp4_weights_pack(&weights[0], w, NULL));
    assert_ok(fp4_weights_borrow(&weights[1], w));
    assert_runs_on(options.backend, fp4_matmul(y[0], x, M, weights[0], &options));
    for (size_t i = 0; i < 2; i++) {
        assert_ok(fp4_matmul(other[0], x, M, weights[i], &options));
        assert_memory_equal(other, y, sizeof y);
        for (size_t row = 0; row < M; row++)
            assert_ok(fp4_matmul(other[row], x[row], 1, weights[i], &options));
        assert_memory_equal(other, y, sizeof y);
        fp4_weights_free(weights[i]);
    }
}

static void assert_matmul(const fp4_tensor *w, fp4_activation_kind kind, float expected)
{
    multiply(w, (fp4_matmul_options){.activations = kind});
    for (size_t row = 0; row < ROWS; row++)
        assert_same_float(y[0][row], expected);
}

TEST(an_invalid_scale_makes_nan_of_its_row_alone)
{
    static const struct {
        fp4_format format;
        uint8_t one;
        uint8_t invalid;
    } cases[] = {{FP4_MXFP4, 127, 255},
                 {FP4_NVFP4, 0x38, 0x7F},
                 {FP4_NVFP4, 0x38, 0xB8},
                 {FP4_NVINT4, 0x30, 0x7F},
                 {FP4_IF4, 0x38, 0xFF}};

    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        const fp4_tensor w = start(cases[i / 2].format, COLS);

        set_block(&w, 0, 2, cases[i / 2].one);
        x[0][0] = 127;
        scales[7][2] = scales[32][1] = cases[i / 2].invalid; /* zeros, which meet zeros */
        multiply(&w, (fp4_matmul_options){.activations = (fp4_activation_kind)(i % 2)});
        for (size_t row = 0; row < ROWS; row++)
            assert_same_float(y[0][row], row == 7 || row == 32 ? float_of(0x7FC00000) : 127);
    }
}

TEST(an_odd_last_block_counts)
{
    const fp4_tensor w = start(FP4_NVFP4, 48);

    set_block(&w, 0, 7, 0x38);
    set_block(&w, 1, 2, 0x48);
    set_block(&w, 2, 0xA, 0x30);
    set_block(&w, 3, 7, 0x7F);
    for (size_t i = 0; i < COLS; i++)
        x[0][i] = i < 48 ? (float)i + 1 : NAN;
    assert_matmul(&w, FP4_ACT_FLOAT, 2060);
}

TEST(fused_layers_keep_their_own_scales)
{
    fp4_tensor w = start(FP4_NVFP4, 32);
    float row_scales[ROWS];

    for (size_t row = 0; row < ROWS; row++)
        row_scales[row] = row % 2 ? 0.125F : 0.5F;
    w.row_scales = row_scales;
    set_block(&w, 0, 2, 0x38);
    set_activations(1);
    multiply(&w, (fp4_matmul_options){0});
    for (size_t row = 0; row < ROWS; row++)
        assert_same_float(y[0][row], row % 2 ? 2 : 8);
}

TEST(sums_are_not_limited_to_half_precision)
{
    fp4_tensor w = start(FP4_NVFP4, 32);

    set_block(&w, 0, 7, 0x7E);
    w.tensor_scale = 0x1p-10F;
    set_activations(2);
    assert_matmul(&w, FP4_ACT_FLOAT, 84);

    w = start(FP4_MXFP4, 32);
    set_block(&w, 0, 2, 127);
    set_activations(16646144);
    assert_matmul(&w, FP4_ACT_INT8, 532676608.0F);
}

TEST(scales_are_not_rounded_on_the_way)
{
    fp4_tensor w = start(FP4_NVFP4, 32);

    set_block(&w, 0, 7, 0x38);
    w.tensor_scale = float_of(0x3A83126F);
    x[0][0] = 1;
    assert_matmul(&w, FP4_ACT_FLOAT, 6 * w.tensor_scale);
}

TEST(a_huge_row_does_not_flush_its_neighbour)
{
    const fp4_tensor w = start(FP4_NVFP4, 32);

    set_block(&w, 0, 2, 0x38);
    x[0][0] = 1;
    x[0][1] = 0.5F;
    x[1][0] = 1e6F;
    multiply(&w, (fp4_matmul_options){FP4_ACT_QUANTIZED, .activation_format = FP4_NVFP4});
    assert_close((double)y[0][0], 1.5, 5e-7);
    assert_close((double)y[1][0], 1e6, 1e-6);
}

/* AVX2 sums pairs of bytes in 16 bits. Each pattern of signs puts the extremes in other places. */
TEST(the_largest_integers_do_not_wrap)
{
    static const struct {
        fp4_format format;
        uint8_t code;
        uint8_t scale;
        int value;
    } cases[] = {{FP4_MXFP4, 7, 127, 6},    {FP4_MXFP4, 15, 127, -6}, {FP4_NVFP4, 7, 0x38, 6},
                 {FP4_NVFP4, 15, 0x38, -6}, {FP4_NVINT4, 7, 0x38, 7}, {FP4_NVINT4, 8, 0x38, -8}};

    for (size_t i = 0; i < 256 * COUNT_OF(cases); i++) {
        const fp4_tensor w = start(cases[i / 256].format, 32);
        int sum = 0;

        set_block(&w, 0, cases[i / 256].code, cases[i / 256].scale);
        set_block(&w, 1, cases[i / 256].code, cases[i / 256].scale);
        for (size_t col = 0; col < 32; col++) {
            const int activation = i >> col % 8 & 1 ? -127 : 127;
            x[0][col] = (float)activation;
            sum += activation * cases[i / 256].value;
        }
        assert_matmul(&w, FP4_ACT_INT8, (float)sum);
    }
}

TEST(subnormal_scales_are_exact)
{
    for (fp4_activation_kind kind = FP4_ACT_FLOAT; kind <= FP4_ACT_INT8; kind++) {
        fp4_tensor w = start(FP4_MXFP4, 32);

        set_block(&w, 0, 1, 0);
        x[0][0] = 127;
        assert_matmul(&w, kind, 127 * 0x1p-128F);
        x[0][0] = 127 * 0x1p100F;
        assert_matmul(&w, kind, 127 * 0x1p-28F);
        set_block(&w, 0, 1, 254);
        x[0][0] = 127 * 0x1p-126F;
        assert_matmul(&w, kind, 127);

        w = start(FP4_NVFP4, 32);
        x[0][0] = 127;
        for (uint8_t scale = 0; scale <= 8; scale++) {
            set_block(&w, 0, 2, scale);
            assert_matmul(&w, kind, 127 * (float)scale * 0x1p-9F);
        }
    }
}

/* Quantizers give a block of zeros the least scale, and a file may give it any. */
TEST(blocks_of_zeros_may_lie_under_any_scale)
{
    static const uint8_t far[] = {0, 1, 100, 114, 115, 123, 124, 131, 139, 140, 200, 254};

    for (size_t i = 0; i < 6 * COUNT_OF(far); i++) {
        const fp4_tensor w = start(FP4_MXFP4, COLS);

        set_block(&w, i % 3, i % 2 ? 8 : 0, far[i / 6]); /* of either sign */
        set_block(&w, (i + 1) % 3, 7, 127);
        set_block(&w, (i + 2) % 3, 9, 128);
        set_activations(127);
        assert_matmul(&w, FP4_ACT_INT8_FAST, 32 * 127 * (6 - 1));
    }
}

/* Block by block, the small one would be lost in the first and not come back. */
TEST(a_span_is_rounded_only_once)
{
    for (int binades = 0; binades <= 100; binades++) {
        const fp4_tensor w = start(FP4_MXFP4, COLS);

        set_block(&w, 0, 7, (uint8_t)(127 + binades));
        set_block(&w, 1, 1, 127);
        set_block(&w, 2, 15, (uint8_t)(127 + binades));
        set_activations(127);
        assert_matmul(&w, FP4_ACT_INT8_FAST, 16 * 127);
    }
}

TEST(overflow_gives_one_kind_of_nan)
{
    const fp4_tensor w = start(FP4_MXFP4, 64);

    set_block(&w, 0, 7, 254);
    set_block(&w, 1, 15, 254);
    set_activations(127 * 0x1p10F);
    assert_matmul(&w, FP4_ACT_INT8, float_of(0x7FC00000));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_invalid_scale_makes_nan_of_its_row_alone),
        cmocka_unit_test(an_odd_last_block_counts),
        cmocka_unit_test(fused_layers_keep_their_own_scales),
        cmocka_unit_test(sums_are_not_limited_to_half_precision),
        cmocka_unit_test(scales_are_not_rounded_on_the_way),
        cmocka_unit_test(a_huge_row_does_not_flush_its_neighbour),
        cmocka_unit_test(the_largest_integers_do_not_wrap),
        cmocka_unit_test(subnormal_scales_are_exact),
        cmocka_unit_test(blocks_of_zeros_may_lie_under_any_scale),
        cmocka_unit_test(a_span_is_rounded_only_once),
        cmocka_unit_test(overflow_gives_one_kind_of_nan),
    };

    choose_backend(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
