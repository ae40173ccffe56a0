/* int8_g32 against ggml's Q8_0: its bytes, its values, and the cases where it has none. */
#include "support/buffers.h"
#include "support/family.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

#define BLOCK        ((size_t)32)
#define PACKED_BLOCK ((size_t)34)
#define LARGEST_F16  0x7BFFU

static fp4_tensor quantized(const void *values, fp4_dtype dtype, size_t rows, size_t cols,
                            fp4_quantize_options options)
{
    fp4_tensor w;

    options.backend = backend_under_test();
    assert_ok(fp4_tensor_alloc(&w, FP4_INT8_G32, rows, cols));
    assert_runs_on(options.backend, fp4_quantize(&w, values, dtype, &options));
    return w;
}

static void dequantize(void *dst, fp4_dtype dtype, const fp4_tensor *w)
{
    const fp4_dequantize_options options = {.backend = backend_under_test()};

    assert_runs_on(options.backend, fp4_dequantize(dst, dtype, w, &options));
}

static int integer_of(uint32_t code)
{
    return (int)code - (code < 128 ? 0 : 256);
}

TEST(blocks_are_those_that_gguf_writes)
{
    static uint16_t halves[32 * 256];
    size_t size;
    float *values = read_data(&size, "blocks", "bf16", ".f32");
    uint8_t *expected = read_data(&size, "packings", "bf16.gguf.q8_0", ".blocks");
    const guarded blocks = guarded_new(size);

    for (size_t i = 0; i < COUNT_OF(halves); i++)
        halves[i] = (uint16_t)(bits_of(values[i]) >> 16);
    for (fp4_dtype dtype = FP4_F32; dtype <= FP4_BF16; dtype++) {
        fp4_tensor w = quantized(dtype == FP4_F32 ? (void *)values : halves, dtype, 32, 256,
                                 (fp4_quantize_options){0});

        assert_ok(fp4_export_size(&size, FP4_PACKING_GGML, w.format, w.rows, w.cols));
        assert_int_equal(size, blocks.size);
        assert_ok(fp4_export(blocks.data, FP4_PACKING_GGML, &w));
        assert_memory_equal(blocks.data, expected, size);
        fp4_tensor_free(&w);
    }
    assert_status(fp4_export_size(&size, FP4_PACKING_GGML, FP4_INT8_G32, 1, 48),
                  FP4_ERROR_PACKING_MISMATCH);
    guarded_free(blocks);
    free(values);
    free(expected);
}

/* Each block's maximum comes first. A power of two for a scale makes the ties exact. */
TEST(values_around_ties_round_as_in_ggml)
{
    static float x[4099 * BLOCK];
    rng r = {1};

    for (size_t first = 0; first < COUNT_OF(x); first += BLOCK) {
        const float significand = random_below(&r, 2) ? 1 : 1 + (float)random_uniform(&r);
        const float unit = ldexpf(significand, random_between(&r, -127, 8));

        x[first] = 127 * unit;
        for (size_t i = 1; i < BLOCK; i++) {
            const float tie = ((float)random_between(&r, -127, 126) + 0.5F) * unit;

            x[first + i] = float_of(bits_of(tie) + (uint32_t)random_between(&r, -2, 2));
        }
    }

    fp4_tensor w = quantized(x, FP4_F32, 1, COUNT_OF(x), (fp4_quantize_options){0});
    for (size_t i = 0; i < COUNT_OF(x); i++) {
        const float inverse = 1 / (x[i - i % BLOCK] / 127);

        assert_int_equal(integer_of(w.codes[i]), (int)roundf(x[i] * inverse));
    }
    fp4_tensor_free(&w);
}

TEST(scales_beyond_float16_saturate_or_flush_and_are_counted)
{
    static const struct {
        float amax;
        uint32_t scale;
        int codes[2]; /* of amax and of -amax / 4 */
        size_t overflowed;
        size_t flushed;
    } cases[] = {
        {0, 0, {0, 0}, 0, 0},
        {FLT_TRUE_MIN, 0, {0, 0}, 0, 1},
        {127 * 0x1p-128F, 0, {0, 0}, 0, 1},     /* the reciprocal overflows */
        {127 * 0x1p-127F, 0, {127, -32}, 0, 1}, /* ggml keeps these codes */
        {127 * 0x1p-25F, 0, {127, -32}, 0, 1},
        {127 * 0x1.1p-25F, 1, {127, -32}, 0, 0},
        {127 * 65519.0F, LARGEST_F16, {127, -32}, 0, 0},
        {127 * 65520.0F, LARGEST_F16, {127, -32}, 1, 0}, /* ggml's scale is Inf from here */
        {256 * 65504.0F, LARGEST_F16, {127, -64}, 1, 0},
        {FLT_MAX, LARGEST_F16, {127, -127}, 1, 0},
    };

    for (size_t i = 0; i < COUNT_OF(cases) * 19; i++) {
        const size_t which = i / 19;
        const size_t at = i % 19 * BLOCK;
        float x[19 * BLOCK] = {0};
        fp4_error_stats stats;

        x[at] = cases[which].amax;
        x[at + 1] = -cases[which].amax / 4;

        fp4_tensor w = quantized(x, FP4_F32, 1, COUNT_OF(x), (fp4_quantize_options){0});
        assert_int_equal(scale_at(&w, 0, at), cases[which].scale);
        assert_int_equal(integer_of(w.codes[at]), cases[which].codes[0]);
        assert_int_equal(integer_of(w.codes[at + 1]), cases[which].codes[1]);
        assert_int_equal(w.codes[at + 2], 0);
        assert_ok(fp4_measure_error(&stats, &w, x, FP4_F32, NULL));
        assert_int_equal(stats.overflowed_blocks, cases[which].overflowed);
        assert_int_equal(stats.flushed_blocks, cases[which].flushed);
        fp4_tensor_free(&w);

        for (int searches = 0; searches < 2; searches++) {
            w = quantized(x, FP4_F32, 1, COUNT_OF(x),
                          (fp4_quantize_options){searches ? FP4_SCALE_SEARCH : FP4_SCALE_STANDARD,
                                                 .stochastic = !searches});
            assert_ok(fp4_measure_error(&stats, &w, x, FP4_F32, NULL));
            assert_true(isfinite(stats.error_energy));
            assert_int_equal(stats.overflowed_blocks, cases[which].overflowed);
            fp4_tensor_free(&w);
        }
    }
}

TEST(only_a_block_that_is_not_finite_decodes_as_nan)
{
    const fp4_quantize_options options = {.backend = backend_under_test()};
    fp4_tensor w;

    assert_ok(fp4_tensor_alloc(&w, FP4_INT8_G32, 1, 19 * BLOCK));
    for (size_t block = 0; block < 19; block++) {
        float x[19 * BLOCK] = {0};

        x[block * (BLOCK + 1)] = block % 2 ? NAN : -INFINITY;
        assert_status(fp4_quantize(&w, x, FP4_F32, &options), FP4_ERROR_NOT_FINITE);
        dequantize(x, FP4_F32, &w);
        for (size_t i = 0; i < COUNT_OF(x); i++)
            assert_int_equal(isnan(x[i]) != 0, i / BLOCK == block);
    }
    fp4_tensor_free(&w);
}

/* A row for each scale that has this upper byte, with every code. */
static void check_imported(uint32_t upper)
{
    static uint8_t blocks[256][8][PACKED_BLOCK];
    static uint8_t again[sizeof blocks];
    static float values[256][256];
    static uint16_t halves[2][256][256];
    const bool is_finite = (upper & 0x7C) != 0x7C;
    fp4_error_stats stats;
    fp4_tensor w;

    for (size_t i = 0; i < (size_t)256 * 256; i++) {
        uint8_t *block = blocks[i / 256][i % 256 / BLOCK];

        block[0] = (uint8_t)(i / 256);
        block[1] = (uint8_t)upper;
        block[2 + i % BLOCK] = (uint8_t)i;
    }
    assert_ok(fp4_tensor_alloc(&w, FP4_INT8_G32, 256, 256));
    assert_ok(fp4_import(&w, blocks, FP4_PACKING_GGML));
    assert_status(fp4_tensor_validate(&w, NULL), is_finite ? FP4_OK : FP4_ERROR_NAN_BLOCK_SCALE);
    assert_ok(fp4_export(again, FP4_PACKING_GGML, &w));
    assert_memory_equal(again, blocks, sizeof blocks);

    dequantize(values, FP4_F32, &w);
    for (uint32_t row = 0; row < 256; row++) {
        const float scale = scale_value(FP4_INT8_G32, upper << 8 | row);

        for (uint32_t code = 0; code < 256; code++)
            if (bits_of(values[row][code]) !=
                bits_of(is_finite ? (float)integer_of(code) * scale : NAN))
                fail_msg("scale 0x%02X%02X, code 0x%02X", upper, row, code);
    }
    for (fp4_dtype dtype = FP4_BF16; dtype <= FP4_F16; dtype++) {
        dequantize(halves[0], dtype, &w);
        assert_ok(fp4_dequantize(halves[1], dtype, &w,
                                 &(fp4_dequantize_options){.backend = FP4_BACKEND_SCALAR}));
        assert_true(memcmp(halves[0], halves[1], sizeof halves[0]) == 0);
    }
    if (is_finite) { /* only the blocks with -128 reach past 127 times their scale */
        assert_ok(fp4_measure_error(&stats, &w, values, FP4_F32, NULL));
        assert_true(stats.error_energy == 0 && stats.clipped_blocks <= 256);
    }
    fp4_tensor_free(&w);
}

TEST(every_block_of_a_file_decodes_as_in_ggml)
{
    for (uint32_t upper = 0; upper < 256; upper++)
        check_imported(upper);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_are_those_that_gguf_writes),
        cmocka_unit_test(values_around_ties_round_as_in_ggml),
        cmocka_unit_test(scales_beyond_float16_saturate_or_flush_and_are_counted),
        cmocka_unit_test(only_a_block_that_is_not_finite_decodes_as_nan),
        cmocka_unit_test(every_block_of_a_file_decodes_as_in_ggml),
    };

    choose_backend(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
