/* Small cases, worked out from the definitions, that other FP4 software has got wrong. */
#include "support/buffers.h"
#include "support/harness.h"
#include "support/host_mode.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define ROW 32

/* One row of ROW values: an MXFP4 block, or two of the others. Unlisted values are zero. */
typedef struct row {
    fp4_format format;
    uint8_t codes[ROW / 2];
    uint8_t scales[2];
    float g;
    float restored[ROW];
} row;

#define VALUES(...) ((const float[ROW]){__VA_ARGS__})
#define RULE(name)  ((fp4_quantize_options){.scale_rule = FP4_SCALE_##name})

static const fp4_quantize_options defaults = {0};
static const fp4_quantize_options unit_scale = {.tensor_scale = 1};

static fp4_tensor tensor_of(row *r)
{
    return (fp4_tensor){r->format, 1, ROW, r->codes, r->scales, .tensor_scale = r->g};
}

static row decoded(row r)
{
    const fp4_dequantize_options options = {.backend = backend_under_test()};
    const fp4_tensor w = tensor_of(&r);

    assert_runs_on(options.backend, fp4_dequantize(r.restored, FP4_F32, &w, &options));
    return r;
}

static row quantized(fp4_format format, const float x[ROW], fp4_quantize_options options)
{
    row r = {.format = format};
    fp4_tensor w = tensor_of(&r);

    options.backend = backend_under_test();
    assert_runs_on(options.backend, fp4_quantize(&w, x, FP4_F32, &options));
    r.g = w.tensor_scale;
    return decoded(r);
}

/* `nibbles` lists the first codes in hex, in the order of the elements. */
#define assert_block(r, scale, nibbles)                                                            \
    do {                                                                                           \
        const row actual = (r);                                                                    \
        char text[] = nibbles;                                                                     \
        for (size_t n = 0; text[n]; n++)                                                           \
            text[n] = "0123456789ABCDEF"[actual.codes[n / 2] >> n % 2 * 4 & 0xF];                  \
        assert_int_equal(actual.scales[0], scale);                                                 \
        assert_string_equal(text, nibbles);                                                        \
    } while (0)

/* Through the array function, and long enough to fill a vector. */
static unsigned encoded(fp4_codec codec, float value)
{
    const fp4_encode_options options = {.backend = backend_under_test()};
    uint8_t codes[ROW];

    assert_runs_on(options.backend, fp4_encode(codes, codec, VALUES(value), ROW, &options));
    return codes[0];
}

static float value_of(fp4_codec codec, uint8_t code)
{
    const fp4_decode_options options = {.backend = backend_under_test()};
    float values[ROW];

    assert_runs_on(options.backend, fp4_decode(values, (uint8_t[ROW]){code}, codec, ROW, &options));
    return values[0];
}

TEST(e2m1_values_keep_the_sign_of_zero)
{
    static const float magnitudes[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    const row all =
        decoded((row){FP4_MXFP4, {0x10, 0x32, 0x54, 0x76, 0x98, 0xBA, 0xDC, 0xFE}, {127}, .g = 1});

    for (uint8_t code = 0; code < 16; code++) {
        const float expected = code < 8 ? magnitudes[code] : -magnitudes[code - 8];
        assert_same_float(value_of(FP4_E2M1, code), expected);
        assert_same_float(all.restored[code], expected);
    }
}

TEST(e2m1_ties_go_to_even)
{
    static const float midpoints[] = {0.25F, 0.75F, 1.25F, 1.75F, 2.5F, 3.5F, 5};
    static const unsigned codes[] = {0, 2, 2, 4, 4, 6, 6};

    for (size_t i = 0; i < COUNT_OF(codes); i++) {
        assert_int_equal(encoded(FP4_E2M1, midpoints[i]), codes[i]);
        assert_int_equal(encoded(FP4_E2M1, -midpoints[i]), codes[i] + 8);
    }
    assert_int_equal(encoded(FP4_E2M1, float_of(0x40200001)), 5); /* 4 by way of bfloat16 */
}

TEST(e2m1_saturates_and_copies_the_sign)
{
    assert_int_equal(encoded(FP4_E2M1, 7), 7);
    assert_int_equal(encoded(FP4_E2M1, 1e30F), 7);
    assert_int_equal(encoded(FP4_E2M1, -0.1F), 8);
    assert_int_equal(encoded(FP4_E2M1, -0.0F), 8);
    assert_block(quantized(FP4_MXFP4, VALUES(4, -0.1F, -0.0F), defaults), 127, "688");
    assert_block(quantized(FP4_NVFP4, VALUES(6, -0.1F, -0.0F), unit_scale), 0x38, "780");
}

TEST(e4m3_ends_of_the_range)
{
    assert_same_float(value_of(FP4_E4M3, 0x01), 0x1p-9F);
    assert_same_float(value_of(FP4_E4M3, 0x07), 0x7p-9F);
    assert_same_float(value_of(FP4_E4M3, 0x08), 0x1p-6F);
    assert_same_float(value_of(FP4_E4M3, 0x78), 256);
    assert_same_float(value_of(FP4_E4M3, 0x7E), 448);
    assert_true(isnan(value_of(FP4_E4M3, 0x7F)));

    assert_int_equal(encoded(FP4_E4M3, 248), 0x78);
    assert_int_equal(encoded(FP4_E4M3, 256), 0x78);
    assert_int_equal(encoded(FP4_E4M3, 288), 0x79);
    assert_int_equal(encoded(FP4_E4M3, 1.0625F), 0x38);
    assert_int_equal(encoded(FP4_E4M3, 0.0152F), 0x08);
    assert_int_equal(encoded(FP4_E4M3, 0x1p-10F), 0x00);
    assert_int_equal(encoded(FP4_E4M3, 465), 0x7E);
    assert_int_equal(encoded(FP4_E4M3, 1e9F), 0x7E);
    assert_block(quantized(FP4_NVFP4, VALUES(6 * 465), unit_scale), 0x7E, "7");
    assert_block(quantized(FP4_NVFP4, VALUES(6e9F), unit_scale), 0x7E, "7");
    for (uint8_t code = 0; code <= 0x7E; code++)
        assert_int_equal(encoded(FP4_E4M3, value_of(FP4_E4M3, code)), code);
}

TEST(ue5m3_is_finite_where_binary16_is_not)
{
    assert_same_float(value_of(FP4_UE5M3, 0x01), 0x1p-17F);
    assert_same_float(value_of(FP4_UE5M3, 0x78), 1);
    assert_same_float(value_of(FP4_UE5M3, 0x80), 2);
    assert_same_float(value_of(FP4_UE5M3, 0xF8), 65536);
    assert_same_float(value_of(FP4_UE5M3, 0xFE), 114688);
    for (unsigned code = 0; code < 256; code++)
        assert_int_equal(isnan(value_of(FP4_UE5M3, (uint8_t)code)) != 0, code == 0xFF);
    assert_int_equal(encoded(FP4_UE5M3, 1e6F), 0xFE);
}

TEST(mx_scale_byte_zero_is_not_zero_in_any_host_mode)
{
    for (host_mode mode = 0; mode < HOST_MODE_COUNT; mode++) {
        enter_host_mode(mode);
        const row r = decoded((row){FP4_MXFP4, {0x17}, {0}, .g = 1});
        leave_host_mode();
        assert_int_equal(bits_of(r.restored[0]), 0x01400000);
        assert_int_equal(bits_of(r.restored[1]), 0x00200000);
    }
}

TEST(invalid_scales_decode_to_nan)
{
    const row mx = decoded((row){FP4_MXFP4, {0x97}, {255}, .g = 1});
    const row nv = decoded((row){FP4_NVFP4, {0x97}, {0x7F, 0xB8}, .g = 1});

    for (size_t i = 0; i < ROW; i++)
        assert_true(isnan(mx.restored[i]) && isnan(nv.restored[i]));
}

TEST(mx_exponent_is_clamped_and_exact)
{
    const row tiny = quantized(FP4_MXFP4, VALUES(0x1p-126F), defaults);
    const row just_under = quantized(FP4_MXFP4, VALUES(float_of(0x447FFFFF)), defaults);

    assert_block(tiny, 0, "40");
    assert_same_float(tiny.restored[0], 0x1p-126F);
    assert_block(just_under, 134, "70");
    assert_same_float(just_under.restored[0], 768);
}

TEST(mx_rules_differ)
{
    static const float maxima[] = {4, 6.5F, 7};
    static const uint8_t bytes[][3] = {
        [FP4_SCALE_STANDARD] = {127, 127, 127},
        [FP4_SCALE_ROUND_UP] = {127, 128, 128},
        [FP4_SCALE_EVEN] = {127, 127, 128},
        [FP4_SCALE_CEIL] = {127, 128, 128},
    };

    for (fp4_scale_rule rule = 0; rule <= FP4_SCALE_CEIL; rule++) {
        const fp4_quantize_options options = {.scale_rule = rule};
        for (size_t i = 0; i < 3; i++)
            assert_int_equal(quantized(FP4_MXFP4, VALUES(maxima[i]), options).scales[0],
                             bytes[rule][i]);
    }
    assert_block(quantized(FP4_MXFP4, VALUES(5), RULE(ROUND_UP)), 127, "6");
    assert_block(quantized(FP4_MXFP4, VALUES(5), RULE(CEIL)), 128, "4");
    assert_block(quantized(FP4_MXFP4, VALUES(float_of(0x01400001)), RULE(ROUND_UP)), 0, "7");
    assert_block(quantized(FP4_MXFP4, VALUES(float_of(0x01400002)), RULE(ROUND_UP)), 1, "5");
}

TEST(the_top_of_the_range_stays_finite)
{
    for (const way *how = ways; how < ways + WAY_COUNT; how++) {
        const fp4_quantize_options options = {.scale_rule = how->rule};
        const row top = quantized(how->format, VALUES(FLT_MAX), options);

        if (how->format == FP4_MXFP4) {
            assert_block(top, 252, "70");
            assert_int_equal(bits_of(top.restored[0]), 0x7F400000);
        } else {
            assert_true(isfinite(top.restored[0]) && top.restored[0] > 0.999F * FLT_MAX);
        }
        for (uint32_t bits = 0x7F000000; bits < 0x7F800000; bits += 0x10000)
            assert_true(
                isfinite(quantized(how->format, VALUES(float_of(bits)), options).restored[0]));
    }
}

TEST(zeros_decode_to_zeros)
{
    const row beside = quantized(FP4_NVFP4, VALUES([16] = 2688), defaults);

    assert_block(beside, 0x38, "0000000000000000");
    assert_same_float(beside.restored[16], 2688);
    for (const way *how = ways; how < ways + WAY_COUNT; how++) {
        const row r =
            quantized(how->format, VALUES(0), (fp4_quantize_options){.scale_rule = how->rule});
        assert_same_float(r.g, 1);
        assert_memory_equal(r.restored, VALUES(0), sizeof r.restored);
    }
}

TEST(nvfp4_scale_underflow)
{
    const row r = quantized(FP4_NVFP4, VALUES(0.005F), unit_scale);

    assert_block(r, 0x01, "50");
    assert_same_float(r.restored[0], 0.005859375F);
    /* Other writers have other floors. */
    assert_same_float(decoded((row){FP4_NVFP4, {1}, {0x08}, .g = 1}).restored[0], 0x1p-7F);
    assert_same_float(decoded((row){FP4_NVFP4, {0}, {0x00}, .g = 1}).restored[0], 0);
}

TEST(nvfp4_scale_overflow_is_reported)
{
    const float *x = VALUES(12000, 1000);
    row rows[] = {quantized(FP4_NVFP4, x, unit_scale), quantized(FP4_NVFP4, x, defaults)};

    assert_block(rows[0], 0x7E, "74");
    assert_same_float(rows[0].restored[0], 2688);
    assert_same_float(rows[0].restored[1], 896);
    assert_block(rows[1], 0x7E, "71");
    assert_true(fabsf(rows[1].restored[0] / 12000 - 1) < 1e-6F);
    assert_true(fabsf(rows[1].restored[1] / 1000 - 1) < 1e-6F);
    for (size_t i = 0; i < 2; i++) {
        const fp4_tensor w = tensor_of(&rows[i]);
        fp4_error_stats stats;
        assert_ok(fp4_measure_error(&stats, &w, x, FP4_F32, NULL));
        assert_int_equal(stats.overflowed_blocks, i == 0);
    }
}

TEST(tiny_tensors_stay_finite)
{
    const row exact = quantized(FP4_NVFP4, VALUES(21 * 0x1p-126F), defaults);

    assert_block(exact, 0x7E, "70");
    assert_same_float(exact.g, 0x1p-133F);
    assert_same_float(exact.restored[0], 21 * 0x1p-126F);

    for (const way *how = ways; how < ways + WAY_COUNT; how++) {
        for (int exponent = -149; exponent < -90; exponent++) {
            const float x = ldexpf(1, exponent);
            const row r = quantized(how->format, VALUES(x, -x / 3, [16] = x / 4096),
                                    (fp4_quantize_options){.scale_rule = how->rule});
            for (size_t i = 0; i < ROW; i++)
                assert_true(fabsf(r.restored[i]) <= 2 * x);
            assert_true(exponent < -120 || fabsf(r.restored[0] - x) < x / 8);
        }
    }
}

TEST(nvfp4_divides_by_the_stored_scale)
{
    assert_block(quantized(FP4_NVFP4, VALUES(6.3F, 5.1F, 2.55F), unit_scale), 0x38, "775");
    /* Multiplying by a reciprocal gives 7357. */
    assert_block(quantized(FP4_NVFP4, VALUES(11.25F, 2.34375F, 4.6875F, 9.375F), unit_scale), 0x3F,
                 "7246");
}

TEST(four_over_six_takes_four_only_if_better)
{
    const fp4_quantize_options fixed = {FP4_SCALE_FOUR_OVER_SIX, .tensor_scale = 1};
    const row top = quantized(FP4_NVFP4, VALUES(1536, 1152), RULE(FOUR_OVER_SIX));

    assert_block(quantized(FP4_NVFP4, VALUES(24, 18, 12, 6), fixed), 0x4C, "6542");
    assert_block(quantized(FP4_NVFP4, VALUES(6, 3), fixed), 0x38, "75");
    assert_block(top, 0x7C, "65");
    assert_same_float(top.g, 1);
    assert_memory_equal(top.restored, VALUES(1536, 1152), sizeof top.restored);
}

TEST(integer_grids)
{
    const row flagged = quantized(FP4_IF4, VALUES(42, 30, -18, 6), unit_scale);

    assert_block(flagged, 0xCE, "75D1");
    assert_true(fabsf(flagged.restored[2] + 18) < 1e-5F);
    assert_block(quantized(FP4_IF4, VALUES(42, 28, -21, 7), unit_scale), 0x4E, "76D2");
    assert_block(quantized(FP4_NVINT4, VALUES(7, -7, 2.5F, -3.5F, 0.5F), unit_scale), 0x38,
                 "792C0");
    assert_block(quantized(FP4_NVINT4, VALUES(-1e30F, 1e30F), unit_scale), 0x7E, "97");
    assert_same_float(decoded((row){FP4_NVINT4, {8}, {0x38}, .g = 1}).restored[0], -8);
}

TEST(ragged_rows_are_padded_with_zeros)
{
    const fp4_quantize_options options = {.tensor_scale = 1, .backend = backend_under_test()};
    const float x[2][19] = {{[16] = 12, -6, 3}, {100, [16] = 12, -6, 3}};
    const guarded src = guarded_new(sizeof x);
    fp4_tensor w;

    memcpy(src.data, x, sizeof x);
    assert_ok(fp4_tensor_alloc(&w, FP4_NVFP4, 2, 19));
    memset(w.codes, 0xEE, 2 * w.codes_stride);
    assert_runs_on(options.backend, fp4_quantize(&w, src.data, FP4_F32, &options));
    for (size_t r = 0; r < 2; r++) {
        assert_int_equal(w.scales[2 * r + 1], 0x40);
        assert_memory_equal(w.codes + 16 * r + 8, ((uint8_t[8]){0xD7, 0x03}), 8);
    }
    fp4_tensor_free(&w);
    guarded_free(src);
}

TEST(rows_beyond_two_billion_values)
{
    if (SIZE_MAX <= UINT32_MAX)
        skip();

    const fp4_quantize_options to = {.tensor_scale = 1, .backend = backend_under_test()};
    const fp4_dequantize_options from = {.backend = to.backend};
    static const float x[8960] = {6, -3, [8959] = 12};
    static float restored[8960];
    fp4_sizes sizes;

    assert_ok(fp4_tensor_sizes(&sizes, FP4_NVFP4, 262144, 8960));
    assert_int_equal(sizes.code_bytes, 1174405120);
    assert_int_equal(sizes.scale_bytes, 146800640);

    const guarded codes = guarded_new(sizes.code_bytes);
    const guarded scales = guarded_new(sizes.scale_bytes);
    const fp4_tensor w = {FP4_NVFP4, 262144, 8960, codes.data, scales.data, .tensor_scale = 1};

    assert_runs_on(to.backend, fp4_quantize_rows(&w, 239675, 1, x, FP4_F32, &to));
    assert_int_equal(w.codes[1073744000], 0xD7);
    assert_int_equal(w.scales[134218000], 0x38);
    assert_runs_on(to.backend, fp4_dequantize_rows(restored, FP4_F32, &w, 239675, 1, &from));
    assert_memory_equal(restored, x, sizeof x);
    guarded_free(scales);
    guarded_free(codes);
}

static uint16_t first_as(fp4_dtype dtype, row r)
{
    const fp4_dequantize_options options = {.backend = backend_under_test()};
    const fp4_tensor w = tensor_of(&r);
    uint16_t halves[ROW];

    assert_runs_on(options.backend, fp4_dequantize(halves, dtype, &w, &options));
    return halves[0];
}

TEST(half_precision_outputs_are_rounded_once)
{
    /* The scale, 65536, is itself Inf in f16. */
    assert_int_equal(first_as(FP4_F16, (row){FP4_MXFP4, {1}, {143}, .g = 1}), 0x7800);
    assert_int_equal(first_as(FP4_F16, (row){FP4_MXFP4, {0}, {143}, .g = 1}), 0);
    assert_int_equal(first_as(FP4_F16, (row){FP4_MXFP4, {7}, {143}, .g = 1}), 0x7C00);
    assert_int_equal(first_as(FP4_BF16, (row){FP4_NVFP4, {7}, {0x38}, .g = float_of(0x3A83126F)}),
                     0x3BC5);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(e2m1_values_keep_the_sign_of_zero),
        cmocka_unit_test(e2m1_ties_go_to_even),
        cmocka_unit_test(e2m1_saturates_and_copies_the_sign),
        cmocka_unit_test(e4m3_ends_of_the_range),
        cmocka_unit_test(ue5m3_is_finite_where_binary16_is_not),
        cmocka_unit_test(mx_scale_byte_zero_is_not_zero_in_any_host_mode),
        cmocka_unit_test(invalid_scales_decode_to_nan),
        cmocka_unit_test(mx_exponent_is_clamped_and_exact),
        cmocka_unit_test(mx_rules_differ),
        cmocka_unit_test(the_top_of_the_range_stays_finite),
        cmocka_unit_test(zeros_decode_to_zeros),
        cmocka_unit_test(half_precision_outputs_are_rounded_once),
        cmocka_unit_test(nvfp4_scale_underflow),
        cmocka_unit_test(nvfp4_scale_overflow_is_reported),
        cmocka_unit_test(tiny_tensors_stay_finite),
        cmocka_unit_test(nvfp4_divides_by_the_stored_scale),
        cmocka_unit_test(four_over_six_takes_four_only_if_better),
        cmocka_unit_test(integer_grids),
        cmocka_unit_test(ragged_rows_are_padded_with_zeros),
        cmocka_unit_test(rows_beyond_two_billion_values),
    };

    choose_backend(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
