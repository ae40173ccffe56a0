/* Other software's packings, the meanings of a tensor scale, and MXFP4 as NVFP4. */
#include "support/buffers.h"
#include "support/harness.h"
#include "support/host_mode.h"
#include "support/random.h"

#include <stdlib.h>
#include <string.h>

static fp4_tensor new_tensor(fp4_format format, size_t rows, size_t cols)
{
    fp4_tensor tensor;

    assert_ok(fp4_tensor_alloc(&tensor, format, rows, cols));
    return tensor;
}

/* Codes 0 up to F, then F down to 0. */
static const uint8_t up_and_down[16] = {0x10, 0x32, 0x54, 0x76, 0x98, 0xBA, 0xDC, 0xFE,
                                        0xEF, 0xCD, 0xAB, 0x89, 0x67, 0x45, 0x23, 0x01};

TEST(nibble_orders)
{
    fp4_tensor mx = new_tensor(FP4_MXFP4, 1, 32);
    fp4_tensor nv = new_tensor(FP4_NVFP4, 1, 64);
    uint8_t packed[36];

    memcpy(mx.codes, up_and_down, 16);
    mx.scales[0] = 130;
    assert_ok(fp4_export(packed, FP4_PACKING_HIGH_FIRST, &mx));
    assert_memory_equal(packed, "\x01\x23\x45\x67\x89\xAB\xCD\xEF\xFE\xDC\xBA\x98\x76\x54\x32\x10",
                        16);
    assert_ok(fp4_export(packed, FP4_PACKING_GGML, &mx));
    assert_memory_equal(packed,
                        "\x82\xF0\xE1\xD2\xC3\xB4\xA5\x96\x87\x78\x69\x5A\x4B\x3C\x2D\x1E\x0F", 17);

    memcpy(nv.codes, up_and_down, 16);
    memcpy(nv.scales, (uint8_t[]){1, 2, 3, 4}, 4);
    assert_ok(fp4_export(packed, FP4_PACKING_GGML, &nv));
    assert_memory_equal(packed, "\x01\x02\x03\x04\x80\x91\xA2\xB3\xC4\xD5\xE6\xF7", 12);
    fp4_tensor_free(&mx);
    fp4_tensor_free(&nv);
}

static void check_ggml_blocks(const char *name, fp4_format format)
{
    size_t sizes[3];
    uint8_t *blocks = read_data(&sizes[0], "packings", name, ".blocks");
    uint8_t *codes = read_data(&sizes[1], "packings", name, ".codes");
    uint8_t *scales = read_data(&sizes[2], "packings", name, ".scales");
    fp4_tensor tensor = new_tensor(format, 32, 256);
    const guarded exported = guarded_new(sizes[0]);

    assert_ok(fp4_import(&tensor, blocks, FP4_PACKING_GGML));
    assert_memory_equal(tensor.codes, codes, sizes[1]);
    assert_memory_equal(tensor.scales, scales, sizes[2]);
    assert_ok(fp4_export(exported.data, FP4_PACKING_GGML, &tensor));
    assert_memory_equal(exported.data, blocks, sizes[0]);
    guarded_free(exported);
    fp4_tensor_free(&tensor);
    free(blocks);
    free(codes);
    free(scales);
}

TEST(blocks_are_those_that_ggml_writes)
{
    check_ggml_blocks("bf16.ggml.mxfp4_floor", FP4_MXFP4);
    check_ggml_blocks("bf16.ggml.nvfp4", FP4_NVFP4);
}

TEST(tiles_are_those_that_torchao_writes)
{
    size_t size;
    uint8_t *scales = read_data(&size, "packings", "swizzle_130x6", ".in.u8");
    fp4_tensor tensor = new_tensor(FP4_NVFP4, 130, 96);
    uint8_t tiles[2048];

    memcpy(tensor.scales, scales, size);
    uint8_t *expected = read_data(&size, "packings", "swizzle_130x6", ".out.u8");
    assert_int_equal(size, sizeof tiles);
    assert_ok(fp4_export(tiles, FP4_PACKING_TILED_SCALES, &tensor));
    assert_memory_equal(tiles, expected, size);
    fp4_tensor_free(&tensor);
    free(scales);
    free(expected);
}

TEST(tile_padding_is_zeroed_and_ignored)
{
    static const size_t places[][3] = {
        {1, 0, 16}, {32, 0, 4}, {33, 2, 22}, {0, 4, 512}, {129, 4, 1552}};
    fp4_tensor tensor = new_tensor(FP4_NVFP4, 130, 80);
    fp4_tensor back = new_tensor(FP4_NVFP4, 130, 80);
    uint8_t tiles[2048];
    size_t size;
    size_t padding = 0;

    assert_ok(fp4_export_size(&size, FP4_PACKING_TILED_SCALES, FP4_NVFP4, 130, 80));
    assert_int_equal(size, sizeof tiles);
    memset(tensor.scales, 0x38, 650);
    for (size_t i = 0; i < COUNT_OF(places); i++)
        tensor.scales[places[i][0] * 5 + places[i][1]] = (uint8_t)(i + 1);
    memset(tiles, 0xAA, sizeof tiles);
    assert_ok(fp4_export(tiles, FP4_PACKING_TILED_SCALES, &tensor));
    for (size_t i = 0; i < COUNT_OF(places); i++)
        assert_int_equal(tiles[places[i][2]], i + 1);

    for (size_t i = 0; i < sizeof tiles; i++) {
        padding += tiles[i] == 0;
        tiles[i] = tiles[i] ? tiles[i] : 0x7F;
    }
    assert_int_equal(padding, 1398);
    assert_ok(fp4_import(&back, tiles, FP4_PACKING_TILED_SCALES));
    assert_ok(fp4_tensor_validate(&back, NULL));
    assert_memory_equal(back.scales, tensor.scales, 650);
    fp4_tensor_free(&tensor);
    fp4_tensor_free(&back);
}

static void randomize(uint8_t *bytes, size_t count, rng *r)
{
    for (size_t i = 0; i < count; i++)
        bytes[i] = (uint8_t)random_bits(r);
}

static void there_and_back(const fp4_tensor *dst, fp4_packing packing, const fp4_tensor *src)
{
    size_t size;

    assert_ok(fp4_export_size(&size, packing, src->format, src->rows, src->cols));
    const guarded packed = guarded_new(size);
    assert_ok(fp4_export(packed.data, packing, src));
    guarded_make_read_only(packed);
    assert_ok(fp4_import(dst, packed.data, packing));
    guarded_free(packed);
}

/* Random bytes are seldom what a quantizer would write, so requantizing could not restore them. */
TEST(every_byte_comes_back)
{
    static const fp4_format formats[] = {FP4_MXFP4, FP4_IF4, FP4_MXFP4, FP4_NVFP4, FP4_INT8_G32};
    rng r = {1};

    for (size_t trial = 0; trial < 250; trial++) {
        const bool by_ggml = trial % COUNT_OF(formats) >= 2;
        const fp4_format format = formats[trial % COUNT_OF(formats)];
        const size_t cols = by_ggml ? 64 * (1 + random_below(&r, 4)) : 1 + random_below(&r, 200);
        fp4_tensor src = new_tensor(format, 1 + random_below(&r, 300), cols);
        const strided codes = strided_new(src.rows, src.codes_stride, random_below(&r, 3));
        const strided scales = strided_new(src.rows, src.scales_stride, random_below(&r, 3));
        const fp4_tensor dst = {format,
                                src.rows,
                                cols,
                                codes.buffer.data,
                                scales.buffer.data,
                                .codes_stride = codes.stride,
                                .scales_stride = scales.stride};

        randomize(src.codes, src.rows * src.codes_stride, &r);
        randomize(src.scales, src.rows * src.scales_stride, &r);
        there_and_back(&dst, by_ggml ? FP4_PACKING_GGML : FP4_PACKING_HIGH_FIRST, &src);
        if (!by_ggml)
            there_and_back(&dst, FP4_PACKING_TILED_SCALES, &src);
        for (size_t row = 0; row < src.rows; row++) {
            assert_memory_equal(row_of(codes, row), src.codes + row * src.codes_stride,
                                codes.row_bytes);
            assert_memory_equal(row_of(scales, row), src.scales + row * src.scales_stride,
                                scales.row_bytes);
        }
        assert_gaps_untouched(codes);
        assert_gaps_untouched(scales);
        guarded_free(codes.buffer);
        guarded_free(scales.buffer);
        fp4_tensor_free(&src);
    }
}

TEST(packings_refuse_what_they_cannot_hold)
{
    fp4_tensor tensor = new_tensor(FP4_NVFP4, 1, 48);
    uint8_t packed[512];
    size_t size;

    assert_status(fp4_export(packed, FP4_PACKING_GGML, &tensor), FP4_ERROR_PACKING_MISMATCH);
    assert_status(fp4_export(packed, (fp4_packing)0, &tensor), FP4_ERROR_UNKNOWN_PACKING);
    assert_status(fp4_import(&tensor, NULL, FP4_PACKING_HIGH_FIRST), FP4_ERROR_NULL_POINTER);
    assert_status(fp4_export_size(&size, FP4_PACKING_GGML, FP4_IF4, 1, 64),
                  FP4_ERROR_PACKING_MISMATCH);
    assert_status(fp4_export_size(&size, FP4_PACKING_GGML, FP4_MXFP4, 1, 33),
                  FP4_ERROR_PACKING_MISMATCH);
    fp4_tensor_free(&tensor);
}

static float restated(fp4_scale_meaning to, float number, fp4_scale_meaning from)
{
    float result = 0;

    enter_host_mode(HOST_UPWARD);
    const fp4_status status = fp4_restate_scale(&result, to, number, from);
    leave_host_mode();
    assert_ok(status);
    return result;
}

TEST(a_tensor_scale_has_three_meanings)
{
    const float multiplier = float_of(0x39924925); /* 1/3584 */
    float result;

    assert_same_float(restated(FP4_MEANS_MULTIPLIER, 3584, FP4_MEANS_DIVISOR), multiplier);
    assert_same_float(restated(FP4_MEANS_MULTIPLIER, 0.75F, FP4_MEANS_AMAX), multiplier);
    assert_same_float(restated(FP4_MEANS_DIVISOR, 0.25F, FP4_MEANS_MULTIPLIER), 4);
    assert_same_float(restated(FP4_MEANS_AMAX, 0.25F, FP4_MEANS_MULTIPLIER), 672);
    /* By way of the multiplier, this would come back one ulp off. */
    assert_same_float(restated(FP4_MEANS_DIVISOR, 3584, FP4_MEANS_DIVISOR), 3584);

    const float bad[] = {0, -0.0F, -1, INFINITY, NAN};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        for (fp4_scale_meaning from = FP4_MEANS_MULTIPLIER; from <= FP4_MEANS_AMAX; from++)
            assert_status(fp4_restate_scale(&result, from, bad[i], from),
                          FP4_ERROR_BAD_TENSOR_SCALE);
    assert_status(fp4_restate_scale(&result, FP4_MEANS_DIVISOR, 0x1p-130F, FP4_MEANS_MULTIPLIER),
                  FP4_ERROR_BAD_TENSOR_SCALE);
    assert_status(fp4_restate_scale(&result, (fp4_scale_meaning)0, 1, FP4_MEANS_AMAX),
                  FP4_ERROR_UNKNOWN_MEANING);
}

TEST(mxfp4_converts_while_its_scales_fit)
{
    fp4_tensor mx = new_tensor(FP4_MXFP4, 1, 96);
    fp4_tensor nv = new_tensor(FP4_NVFP4, 1, 96);
    float least;

    memcpy(mx.codes, up_and_down, 16);
    memcpy(mx.codes + 16, up_and_down, 16);
    mx.codes[40] = 0x88; /* the last block is zeros, so its scale is of no account */
    memcpy(mx.scales, (uint8_t[]){127, 110, 0}, 3);
    assert_ok(fp4_mxfp4_to_nvfp4(&nv, &mx, 0));
    assert_same_float(nv.tensor_scale, 0x1p-8F);
    assert_memory_equal(nv.scales, "\x78\x78\x01\x01\x38\x38", 6);
    assert_memory_equal(nv.codes, mx.codes, 48);
    assert_ok(fp4_mxfp4_tensor_scale(&least, &mx));
    assert_same_float(least, 0x1p-8F);

    assert_status(fp4_mxfp4_to_nvfp4(&nv, &mx, 0x1p-7F), FP4_ERROR_INEXACT);
    assert_status(fp4_mxfp4_to_nvfp4(&nv, &mx, 0x1p-9F), FP4_ERROR_INEXACT);
    assert_status(fp4_mxfp4_to_nvfp4(&nv, &mx, 0x1.8p-9F), FP4_ERROR_INEXACT);
    assert_status(fp4_mxfp4_to_nvfp4(&mx, &nv, 0), FP4_ERROR_FORMAT_MISMATCH);
    mx.scales[1] = 109;
    assert_status(fp4_mxfp4_to_nvfp4(&nv, &mx, 0), FP4_ERROR_INEXACT);
    mx.scales[1] = 255;
    assert_status(fp4_mxfp4_to_nvfp4(&nv, &mx, 0), FP4_ERROR_NAN_BLOCK_SCALE);
    fp4_tensor_free(&mx);
    fp4_tensor_free(&nv);
}

TEST(converted_values_are_the_same_at_every_exponent)
{
    rng r = {2};

    for (int top = 0; top <= 254; top++) {
        const size_t cols = 1 + random_below(&r, 200);
        fp4_tensor mx = new_tensor(FP4_MXFP4, 3, cols);
        fp4_tensor nv = new_tensor(FP4_NVFP4, 3, cols);
        float before[600];
        float after[600];

        randomize(mx.codes, 3 * mx.codes_stride, &r);
        for (size_t i = 0; i < 3 * mx.scales_stride; i++)
            mx.scales[i] = (uint8_t)random_between(&r, top < 17 ? 0 : top - 17, top);
        enter_host_mode(HOST_FLUSH_TO_ZERO);
        const fp4_status status = fp4_mxfp4_to_nvfp4(&nv, &mx, 0);
        leave_host_mode();
        assert_ok(status);
        assert_ok(fp4_dequantize(before, FP4_F32, &mx, NULL));
        assert_ok(fp4_dequantize(after, FP4_F32, &nv, NULL));
        assert_memory_equal(before, after, 3 * cols * sizeof(float));
        fp4_tensor_free(&mx);
        fp4_tensor_free(&nv);
    }
}

TEST(formats_and_rules_can_be_listed)
{
    size_t count = 0;
    fp4_scale_rule named;

    for (fp4_format format = fp4_format_next(0); format; format = fp4_format_next(format))
        for (fp4_scale_rule rule = 0; fp4_scale_rule_name(rule); rule++)
            count += fp4_scale_rule_fits(rule, format);
    /* 36 standard; 3 for each of 8 MX formats; 3 Four Over Six; 32 searched; 1 tiled. */
    assert_int_equal(count, 36 + 3 * 8 + 3 + 32 + 1);
    assert_ok(fp4_scale_rule_from_name(&named, "four-over-six"));
    assert_int_equal(named, FP4_SCALE_FOUR_OVER_SIX);
    assert_status(fp4_scale_rule_from_name(&named, "best"), FP4_ERROR_UNKNOWN_RULE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nibble_orders),
        cmocka_unit_test(blocks_are_those_that_ggml_writes),
        cmocka_unit_test(tiles_are_those_that_torchao_writes),
        cmocka_unit_test(tile_padding_is_zeroed_and_ignored),
        cmocka_unit_test(every_byte_comes_back),
        cmocka_unit_test(packings_refuse_what_they_cannot_hold),
        cmocka_unit_test(a_tensor_scale_has_three_meanings),
        cmocka_unit_test(mxfp4_converts_while_its_scales_fit),
        cmocka_unit_test(converted_values_are_the_same_at_every_exponent),
        cmocka_unit_test(formats_and_rules_can_be_listed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
