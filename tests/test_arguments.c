/* Names, sizes and validation; and that each bad argument gets its own status. */
#include "support/harness.h"

#include <math.h>
#include <string.h>

#define ROWS 3
#define COLS 40

static const float ones[ROWS][COLS] = {{1}, {1}, {1}};
static float restored[ROWS][COLS];
static uint8_t codes[ROWS * 32];
static uint8_t scales[ROWS * 8];

static fp4_tensor fresh(fp4_format format)
{
    memset(codes, 0x11, sizeof codes);
    memset(scales, 0x22, sizeof scales);
    return (fp4_tensor){format, ROWS, COLS, codes, scales, .tensor_scale = 1};
}

static void assert_untouched(const fp4_tensor *w)
{
    for (size_t i = 0; i < sizeof codes; i++)
        assert_true(codes[i] == 0x11 && scales[i % sizeof scales] == 0x22);
    assert_same_float(w->tensor_scale, 1);
}

#define assert_refused(format, expected, ...)                                                      \
    do {                                                                                           \
        fp4_tensor target = fresh(format);                                                         \
        const fp4_quantize_options bad = {__VA_ARGS__};                                            \
        assert_status(fp4_quantize(&target, ones, FP4_F32, &bad), expected);                       \
        assert_status(fp4_quantize_rows(&target, 0, 2, ones, FP4_F32, &bad), expected);            \
        assert_untouched(&target);                                                                 \
    } while (0)

/* Every call that takes a tensor checks it alike. */
static void assert_tensor_refused(fp4_tensor *w, fp4_status expected)
{
    fp4_error_stats stats;

    assert_status(fp4_tensor_validate(w, NULL), expected);
    assert_status(fp4_quantize(w, ones, FP4_F32, NULL), expected);
    assert_status(fp4_quantize_prepare(w, NULL), expected);
    assert_status(fp4_quantize_rows(w, 0, 1, ones, FP4_F32, NULL), expected);
    assert_status(fp4_dequantize(restored, FP4_F32, w, NULL), expected);
    assert_status(fp4_dequantize_rows(restored, FP4_F32, w, 0, 1, NULL), expected);
    assert_status(fp4_measure_error(&stats, w, ones, FP4_F32, NULL), expected);
}

#define assert_field_refused(field, value, expected)                                               \
    do {                                                                                           \
        fp4_tensor target = fresh(FP4_NVFP4);                                                      \
        target.field = (value);                                                                    \
        assert_tensor_refused(&target, expected);                                                  \
        assert_untouched(&target);                                                                 \
    } while (0)

TEST(every_status_has_its_own_message)
{
    const fp4_status beyond = FP4_ERROR_UNKNOWN_OPTION + 1;

    for (fp4_status a = FP4_OK; a <= beyond; a++)
        for (fp4_status b = FP4_OK; b < a; b++)
            assert_string_not_equal(fp4_status_message(a), fp4_status_message(b));
    assert_string_equal(fp4_status_message(beyond), "unknown status");
}

TEST(formats_have_names_and_sizes)
{
    static const fp4_format_info expected[] = {
        [FP4_MXFP4] = {"mxfp4", 32, 4, 4.25, false, false, 1, 1},
        [FP4_NVFP4] = {"nvfp4", 16, 4, 4.5, true, false, 1, 1},
        [FP4_NVINT4] = {"nvint4", 16, 4, 4.5, true, false, 1, 1},
        [FP4_IF4] = {"if4", 16, 4, 4.5, true, false, 1, 1},
    };
    fp4_format found;

    for (fp4_format format = FP4_MXFP4; format <= FP4_IF4; format++) {
        const fp4_format_info *info = fp4_format_describe(format);
        assert_ok(fp4_format_from_name(&found, expected[format].name));
        assert_int_equal(found, format);
        assert_string_equal(info->name, expected[format].name);
        assert_int_equal(info->block_size, expected[format].block_size);
        assert_int_equal(info->element_bits, expected[format].element_bits);
        assert_true(info->bits_per_value == expected[format].bits_per_value);
        assert_int_equal(info->has_tensor_scale, expected[format].has_tensor_scale);
    }
    assert_null(fp4_format_describe(0));
    assert_null(fp4_format_describe(FP4_INT8_G32 + 1));
    assert_status(fp4_format_from_name(&found, "nvfp"), FP4_ERROR_UNKNOWN_FORMAT);
}

TEST(a_missing_backend_is_refused)
{
    const fp4_backend missing =
        fp4_backend_available(FP4_BACKEND_AVX512) ? FP4_BACKEND_NEON : FP4_BACKEND_AVX512;
    const fp4_status refusal = FP4_ERROR_BACKEND_UNAVAILABLE;
    fp4_tensor w = fresh(FP4_NVFP4);
    fp4_error_stats stats;

    assert_refused(FP4_NVFP4, refusal, .backend = missing);
    assert_status(fp4_quantize_prepare(&w, &(fp4_quantize_options){.backend = missing}), refusal);
    assert_status(
        fp4_dequantize(restored, FP4_F32, &w, &(fp4_dequantize_options){.backend = missing}),
        refusal);
    assert_status(
        fp4_measure_error(&stats, &w, ones, FP4_F32, &(fp4_error_options){.backend = missing}),
        refusal);
    assert_status(
        fp4_encode(codes, FP4_E2M1, ones[0], 1, &(fp4_encode_options){.backend = missing}),
        refusal);
    assert_status(
        fp4_decode(restored[0], codes, FP4_E2M1, 1, &(fp4_decode_options){.backend = missing}),
        refusal);
}

TEST(null_pointers)
{
    const fp4_status null = FP4_ERROR_NULL_POINTER;
    fp4_tensor w = fresh(FP4_NVFP4);
    fp4_error_stats stats;
    fp4_format format;
    float amax;

    assert_tensor_refused(NULL, null);
    assert_field_refused(codes, NULL, null);
    assert_field_refused(scales, NULL, null);
    assert_status(fp4_quantize(&w, NULL, FP4_F32, NULL), null);
    assert_status(fp4_dequantize(NULL, FP4_F32, &w, NULL), null);
    assert_status(fp4_measure_amax(NULL, ones, FP4_F32, 1, 1, NULL), null);
    assert_status(fp4_measure_amax(&amax, NULL, FP4_F32, 1, 1, NULL), null);
    assert_status(fp4_measure_error(NULL, &w, ones, FP4_F32, NULL), null);
    assert_status(fp4_measure_error(&stats, &w, NULL, FP4_F32, NULL), null);
    assert_status(fp4_encode(NULL, FP4_E2M1, ones[0], 1, NULL), null);
    assert_status(fp4_decode(NULL, codes, FP4_E2M1, 1, NULL), null);
    assert_status(fp4_tensor_alloc(NULL, FP4_NVFP4, 1, 1), null);
    assert_status(fp4_tensor_sizes(NULL, FP4_NVFP4, 1, 1), null);
    assert_status(fp4_format_from_name(NULL, "nvfp4"), null);
    assert_status(fp4_format_from_name(&format, NULL), null);
    fp4_tensor_free(NULL);
}

TEST(unknown_enumerators)
{
    fp4_tensor w = fresh(FP4_NVFP4);

    assert_field_refused(format, 0, FP4_ERROR_UNKNOWN_FORMAT);
    assert_field_refused(format, (fp4_format)-1, FP4_ERROR_UNKNOWN_FORMAT);
    assert_status(fp4_quantize(&w, ones, (fp4_dtype)3, NULL), FP4_ERROR_UNKNOWN_DTYPE);
    assert_status(fp4_dequantize(restored, (fp4_dtype)-1, &w, NULL), FP4_ERROR_UNKNOWN_DTYPE);
    assert_status(fp4_encode(codes, 0, ones[0], 1, NULL), FP4_ERROR_UNKNOWN_CODEC);
    assert_status(fp4_decode(restored[0], codes, FP4_E8M0 + 1, 1, NULL), FP4_ERROR_UNKNOWN_CODEC);
    assert_status(fp4_encode(codes, FP4_E2M1, ones[0], 1, &(fp4_encode_options){.rounding = 3}),
                  FP4_ERROR_UNKNOWN_ROUNDING);

    assert_field_refused(format, (fp4_format)FP4_E2M1, FP4_ERROR_UNKNOWN_FORMAT);
    assert_status(fp4_quantize(&w, ones, (fp4_dtype)FP4_NVFP4, NULL), FP4_ERROR_UNKNOWN_DTYPE);
    assert_status(fp4_encode(codes, (fp4_codec)FP4_NVFP4, ones[0], 1, NULL),
                  FP4_ERROR_UNKNOWN_CODEC);
}

TEST(sizes_that_overflow)
{
    const fp4_status overflow = FP4_ERROR_SIZE_OVERFLOW;
    fp4_tensor w = fresh(FP4_NVFP4);
    fp4_sizes sizes;
    float amax;

    assert_status(fp4_tensor_sizes(&sizes, FP4_MXFP4, 1, SIZE_MAX), overflow);
    assert_status(fp4_tensor_sizes(&sizes, FP4_MXFP4, SIZE_MAX / 32 + 1, 1), overflow);
    assert_status(fp4_tensor_alloc(&w, FP4_NVFP4, SIZE_MAX / 2, SIZE_MAX / 2), overflow);
    assert_null(w.codes);
    assert_field_refused(rows, SIZE_MAX / 2, overflow);
    assert_field_refused(codes_stride, SIZE_MAX / 2, overflow);
    assert_field_refused(scales_stride, (size_t)-8, overflow);
    assert_refused(FP4_NVFP4, overflow, .stride = SIZE_MAX - 3);
    assert_status(fp4_measure_amax(&amax, ones, FP4_F32, 1, SIZE_MAX / 4 + 1, NULL), overflow);
    assert_status(fp4_encode(codes, FP4_E2M1, ones[0], SIZE_MAX / 4, NULL), overflow);
    assert_status(fp4_tensor_alloc(&w, FP4_NVFP4, 1, SIZE_MAX / 16 * 15), FP4_ERROR_OUT_OF_MEMORY);
}

TEST(strides_and_ranges)
{
    const fp4_tensor w = fresh(FP4_MXFP4);

    assert_status(fp4_dequantize(restored, FP4_F32, &w, &(fp4_dequantize_options){.stride = COLS}),
                  FP4_ERROR_SHORT_STRIDE);
    assert_status(fp4_quantize_rows(&w, 2, 2, ones, FP4_F32, NULL), FP4_ERROR_ROW_RANGE);
    assert_status(fp4_quantize_rows(&w, 4, 0, ones, FP4_F32, NULL), FP4_ERROR_ROW_RANGE);
    assert_status(fp4_dequantize_rows(restored, FP4_F32, &w, 1, SIZE_MAX, NULL),
                  FP4_ERROR_ROW_RANGE);
    assert_refused(FP4_NVFP4, FP4_ERROR_SHORT_STRIDE, .stride = sizeof ones[0] - 1);
    assert_field_refused(codes_stride, COLS / 2,
                         FP4_ERROR_SHORT_STRIDE); /* rows are whole blocks */
    assert_field_refused(scales_stride, 2, FP4_ERROR_SHORT_STRIDE);
}

TEST(empty_tensors_need_no_memory)
{
    static const size_t shapes[][2] = {{0, 0}, {0, 33}, {SIZE_MAX, 0}};

    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        fp4_tensor w = {.format = FP4_NVFP4, .rows = shapes[i][0], .cols = shapes[i][1]};
        fp4_error_stats stats;

        assert_ok(fp4_quantize(&w, NULL, FP4_F32, NULL));
        assert_same_float(w.tensor_scale, 1);
        assert_ok(fp4_dequantize(NULL, FP4_F32, &w, NULL));
        assert_ok(fp4_measure_error(&stats, &w, NULL, FP4_F32, NULL));
        assert_true(stats.values == 0 && stats.mse == 0);
    }
    assert_ok(fp4_encode(NULL, FP4_E2M1, NULL, 0, NULL));
    assert_ok(fp4_decode(NULL, NULL, FP4_E2M1, 0, NULL));
}

TEST(rules_fit_only_their_formats)
{
    for (fp4_format format = FP4_MXFP4; format <= FP4_IF4; format++) {
        for (fp4_scale_rule rule = 0; rule < 8; rule++) {
            bool fits =
                rule == FP4_SCALE_SEARCH || (rule == FP4_SCALE_TILED && format == FP4_NVFP4);
            for (size_t i = 0; i < WAY_COUNT; i++)
                fits |= ways[i].format == format && ways[i].rule == rule;
            if (!fits)
                assert_refused(format, FP4_ERROR_RULE_MISMATCH, .scale_rule = rule);
        }
    }
}

TEST(bad_maxima_and_scales)
{
    static const float bad_numbers[] = {-1, -0x1p-149F, NAN, INFINITY};

    for (size_t i = 0; i < COUNT_OF(bad_numbers); i++) {
        assert_refused(FP4_NVFP4, FP4_ERROR_BAD_TENSOR_AMAX, .tensor_amax = bad_numbers[i]);
        assert_refused(FP4_NVFP4, FP4_ERROR_BAD_TENSOR_SCALE, .tensor_scale = bad_numbers[i]);
    }
    assert_refused(FP4_NVFP4, FP4_ERROR_BAD_TENSOR_SCALE, .tensor_scale = 0x1p120F);
    assert_refused(FP4_NVFP4, FP4_ERROR_BAD_TENSOR_SCALE, .tensor_scale = 0x1p-141F);
    assert_refused(FP4_IF4, FP4_ERROR_BAD_TENSOR_SCALE, .tensor_scale = 0x1p-119F);
    assert_refused(FP4_MXFP4, FP4_ERROR_NO_TENSOR_SCALE_IN_FORMAT, .tensor_scale = 2);
    assert_refused(FP4_NVFP4, FP4_ERROR_AMAX_AND_SCALE, .tensor_amax = 1, .tensor_scale = 1);
}

TEST(importance_that_cannot_guide_a_search)
{
    static const float bad_numbers[] = {0, -0.0F, -1, NAN, INFINITY};
    float importance[COLS] = {0};
    const fp4_quantize_options options = {FP4_SCALE_SEARCH, .importance = importance};

    for (size_t i = 0; i < COUNT_OF(bad_numbers); i++) {
        importance[COLS - 1] = bad_numbers[i];
        assert_refused(FP4_NVFP4, FP4_ERROR_BAD_IMPORTANCE, .scale_rule = FP4_SCALE_SEARCH,
                       .importance = importance);
    }

    fp4_tensor w = fresh(FP4_NVFP4);
    importance[COLS - 1] = 1;
    assert_ok(fp4_quantize(&w, ones, FP4_F32, &options));
}

TEST(row_ranges_cannot_disagree_on_the_tensor_scale)
{
    static const float zeros[COLS];
    const fp4_quantize_options known = {.tensor_amax = 5376};
    fp4_tensor w = fresh(FP4_NVFP4);

    assert_status(fp4_quantize_rows(&w, 0, 1, ones, FP4_F32, NULL), FP4_ERROR_AMAX_REQUIRED);
    assert_status(fp4_quantize_rows(&w, 0, 1, ones, FP4_F32, &known), FP4_ERROR_NOT_PREPARED);
    assert_untouched(&w);
    assert_ok(fp4_quantize_rows(&w, 0, 1, zeros, FP4_F32, NULL));
    assert_ok(fp4_quantize_prepare(&w, &known));
    assert_same_float(w.tensor_scale, 2);
    assert_ok(fp4_quantize_rows(&w, 0, 1, ones, FP4_F32, &known));
}

TEST(validation_checks_the_tensor_scale)
{
    static const float bad_numbers[] = {0, -1, NAN, INFINITY, 0x1p120F};
    fp4_tensor w = fresh(FP4_NVFP4);

    for (size_t i = 0; i < COUNT_OF(bad_numbers); i++) {
        w.tensor_scale = bad_numbers[i];
        assert_status(fp4_tensor_validate(&w, NULL), FP4_ERROR_BAD_TENSOR_SCALE);
        assert_status(fp4_dequantize(restored, FP4_F32, &w, NULL), FP4_ERROR_BAD_TENSOR_SCALE);
    }
    w.format = FP4_MXFP4;
    w.tensor_scale = 0.5F;
    assert_status(fp4_tensor_validate(&w, NULL), FP4_ERROR_NO_TENSOR_SCALE_IN_FORMAT);
}

static fp4_status verdict_on_scale(fp4_format format, unsigned byte)
{
    if (format != FP4_MXFP4 && format != FP4_IF4 && byte >= 0x80)
        return FP4_ERROR_NEGATIVE_BLOCK_SCALE;
    return byte == 0xFF || (format != FP4_MXFP4 && byte == 0x7F) ? FP4_ERROR_NAN_BLOCK_SCALE
                                                                 : FP4_OK;
}

TEST(validation_finds_the_first_bad_block_scale)
{
    for (fp4_format format = FP4_MXFP4; format <= FP4_IF4; format++) {
        for (unsigned byte = 0; byte < 256; byte++) {
            const fp4_status expected = verdict_on_scale(format, byte);
            fp4_tensor w = fresh(format);
            fp4_block_position where = {9, 9};

            w.scales_stride = 8;
            scales[7] = 0xFF; /* between rows */
            scales[2 * 8 + 0] = scales[1 * 8 + 1] = (uint8_t)byte;
            assert_status(fp4_tensor_validate(&w, &where), expected);
            assert_int_equal(where.row, expected == FP4_OK ? 9 : 1);
            assert_int_equal(where.block, expected == FP4_OK ? 9 : 1);
        }
    }
}

TEST(a_new_tensor_is_zeros_and_only_it_is_freed)
{
    fp4_tensor own = fresh(FP4_NVFP4);
    fp4_tensor w;

    assert_ok(fp4_tensor_alloc(&w, FP4_MXFP4, ROWS, COLS));
    assert_true(w.codes_stride == 32 && w.scales_stride == 2);
    memset(restored, 1, sizeof restored);
    assert_ok(fp4_dequantize(restored, FP4_F32, &w, NULL));
    assert_memory_equal(restored, (float[ROWS][COLS]){{0}}, sizeof restored);
    fp4_tensor_free(&w);
    assert_null(w.codes);
    fp4_tensor_free(&w);
    fp4_tensor_free(&own);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_status_has_its_own_message),
        cmocka_unit_test(formats_have_names_and_sizes),
        cmocka_unit_test(a_missing_backend_is_refused),
        cmocka_unit_test(null_pointers),
        cmocka_unit_test(unknown_enumerators),
        cmocka_unit_test(sizes_that_overflow),
        cmocka_unit_test(strides_and_ranges),
        cmocka_unit_test(empty_tensors_need_no_memory),
        cmocka_unit_test(rules_fit_only_their_formats),
        cmocka_unit_test(bad_maxima_and_scales),
        cmocka_unit_test(importance_that_cannot_guide_a_search),
        cmocka_unit_test(row_ranges_cannot_disagree_on_the_tensor_scale),
        cmocka_unit_test(validation_checks_the_tensor_scale),
        cmocka_unit_test(validation_finds_the_first_bad_block_scale),
        cmocka_unit_test(a_new_tensor_is_zeros_and_only_it_is_freed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
