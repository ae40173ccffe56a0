/* Packing into the caller's memory, unpacking, and writing to tensors that are borrowed. */
#include "support/family.h"
#include "support/operands.h"

#include <math.h>
#include <stdlib.h>

static void assert_unpacks_to(const fp4_weights *weights, const fp4_tensor *original)
{
    float *row_scales = calloc(original->rows, sizeof *row_scales);
    fp4_tensor copy;

    assert_ok(fp4_tensor_alloc(&copy, original->format, original->rows, original->cols));
    copy.row_scales = original->row_scales ? NULL : row_scales;
    assert_true(fp4_weights_unpack(&copy, weights) != FP4_OK);
    copy.row_scales = original->row_scales ? row_scales : NULL;
    assert_ok(fp4_weights_unpack(&copy, weights));
    for (size_t row = 0; row < copy.rows; row++) {
        assert_same_float(copy.row_scales ? row_scales[row] : copy.tensor_scale,
                          original->row_scales ? original->row_scales[row]
                                               : original->tensor_scale);
        for (size_t col = 0; col < copy.cols; col++)
            assert_same_float(value_at(&copy, row, col, 1), value_at(original, row, col, 1));
    }
    fp4_tensor_free(&copy);
    free(row_scales);
}

static void check_shape(fp4_format format, size_t rows, size_t cols, rng *r)
{
    const random_weights w = random_weights_new(format, rows, cols, r);
    const fp4_tensor shape = {format, rows, cols, .row_scales = w.tensor.row_scales};
    fp4_pack_options options = {.backend = backend_under_test()};
    fp4_weights *weights;

    assert_ok(fp4_weights_size(&options.memory_bytes, &shape));
    const guarded memory = guarded_filled(options.memory_bytes + random_below(r, 64), 0xFF);
    options.memory = memory.data;
    options.memory_bytes--;
    assert_status(fp4_weights_pack(&weights, &w.tensor, &options), FP4_ERROR_SHORT_WORKSPACE);

    options.memory_bytes++;
    refuse_allocations(true);
    const fp4_status status = fp4_weights_pack(&weights, &w.tensor, &options);
    refuse_allocations(false);
    assert_ok(status);
    assert_unpacks_to(weights, &w.tensor);
    for (size_t i = options.memory_bytes; i < memory.size; i++)
        assert_int_equal(memory.data[i], 0xFF);
    fp4_weights_free(weights);
    guarded_free(memory);

    assert_ok(fp4_weights_borrow(&weights, &w.tensor));
    assert_unpacks_to(weights, &w.tensor);
    fp4_weights_free(weights);
    random_weights_free(w);
}

TEST(every_format_comes_back_from_the_callers_memory)
{
    rng r = {11};

    for (fp4_format format = fp4_format_next(0); format; format = fp4_format_next(format)) {
        check_shape(format, 1 + random_below(&r, 140), 1 + random_below(&r, 100), &r);
        check_shape(format, 67, 128, &r);
        check_shape(format, 32, 810, &r);
    }
}

TEST(sizes_that_overflow_are_refused)
{
    size_t bytes;

    assert_status(fp4_weights_size(&bytes, &(fp4_tensor){FP4_NVFP4, SIZE_MAX / 4, .cols = 64}),
                  FP4_ERROR_SIZE_OVERFLOW);
    assert_status(fp4_weights_size(&bytes, &(fp4_tensor){0}), FP4_ERROR_UNKNOWN_FORMAT);
    assert_status(fp4_weights_size(&bytes, NULL), FP4_ERROR_NULL_POINTER);
}

#define ROWS  ((size_t)4)
#define COLS  ((size_t)64)
#define STALE FP4_ERROR_STALE_TENSOR_SCALE

/* Valid until the next call. A constant survives quantizing, so a row adds up to COLS times it. */
static const float *constant(float value)
{
    static float values[ROWS * COLS];

    for (size_t i = 0; i < COUNT_OF(values); i++)
        values[i] = value;
    return values;
}

static void fill(fp4_tensor *tensor, float value)
{
    assert_ok(fp4_quantize(tensor, constant(value), FP4_F32, NULL));
}

static fp4_tensor filled(fp4_format format, float value)
{
    fp4_tensor tensor;

    assert_ok(fp4_tensor_alloc(&tensor, format, ROWS, COLS));
    fill(&tensor, value);
    return tensor;
}

static fp4_tensor slice_of(const fp4_tensor *tensor, size_t first_row, size_t row_count)
{
    fp4_tensor slice;

    assert_ok(fp4_tensor_slice(&slice, tensor, first_row, row_count));
    return slice;
}

/* The struct that is borrowed is a copy, and is wiped before the weights are used. */
static fp4_weights *borrowed(fp4_tensor copy)
{
    fp4_weights *weights;

    assert_ok(fp4_weights_borrow(&weights, &copy));
    *(volatile fp4_tensor *)&copy = (fp4_tensor){0};
    return weights;
}

/* These two free the weights. */
static void expect_constant(fp4_weights *weights, float value)
{
    float y[ROWS];

    assert_ok(fp4_matmul(y, constant(1), 1, weights, NULL));
    for (size_t row = 0; row < fp4_weights_describe(weights)->rows; row++)
        assert_true(fabsf(y[row] / COLS - value) <= 1e-5F * value);
    fp4_weights_free(weights);
}

static void expect_stale(fp4_weights *weights)
{
    const fp4_weights_info *info = fp4_weights_describe(weights);
    const fp4_routing routing = {&weights, 1, (const int32_t[]){0}, 1, false, 0, NULL};
    float y[ROWS] = {0};
    fp4_tensor copy;

    assert_status(fp4_matmul(y, constant(1), 1, weights, NULL), STALE);
    assert_status(fp4_matmul_experts(y, constant(1), 1, &routing, NULL), STALE);
    assert_same_float(y[0], 0);
    assert_ok(fp4_tensor_alloc(&copy, info->format, info->rows, info->cols));
    assert_status(fp4_weights_unpack(&copy, weights), STALE);
    fp4_tensor_free(&copy);
    fp4_weights_free(weights);
}

TEST(quantizing_after_borrowing_is_refused_in_every_format_that_it_would_spoil)
{
    for (fp4_format format = fp4_format_next(0); format; format = fp4_format_next(format)) {
        const fp4_format_info *info = fp4_format_describe(format);
        fp4_tensor w;

        assert_ok(fp4_tensor_alloc(&w, format, ROWS, COLS));
        fp4_weights *early = borrowed(w);
        fill(&w, 2.5F);
        if (info->has_tensor_scale && !info->has_row_scales)
            expect_stale(early);
        else
            expect_constant(early, value_at(&w, 0, 0, w.row_scales ? w.row_scales[0] : 1));
        fp4_tensor_free(&w);
    }
}

/* Doubling the values changes no byte of the codes or the block scales. */
TEST(quantizing_again_reaches_every_borrower_of_those_rows)
{
    fp4_tensor w = filled(FP4_NVFP4, 3);
    fp4_weights *whole = borrowed(w);
    fp4_weights *part = borrowed(slice_of(&w, 1, 2));

    fill(&w, 6);
    expect_stale(whole);
    expect_stale(part);

    fp4_tensor last = slice_of(&w, ROWS - 1, 1);
    whole = borrowed(w);
    part = borrowed(slice_of(&w, 1, 2));
    fill(&last, 12);
    expect_stale(whole);
    expect_constant(part, 6);
    expect_constant(borrowed(last), 12);
    fp4_tensor_free(&w);
}

TEST(every_call_that_sets_a_scale_reaches_borrowers)
{
    fp4_tensor w = filled(FP4_NVFP4, 3);
    fp4_tensor mx = filled(FP4_MXFP4, 6);
    fp4_tensor other = filled(FP4_NVFP4, 5);
    float row_scales[ROWS];
    fp4_weights *source = borrowed(other);
    fp4_weights *weights = borrowed(w);

    assert_ok(fp4_mxfp4_to_nvfp4(&w, &mx, 0));
    expect_stale(weights);

    weights = borrowed(w);
    assert_ok(fp4_weights_unpack(&w, source));
    expect_stale(weights);
    expect_constant(borrowed(w), 5);

    weights = borrowed(w);
    assert_ok(fp4_quantize_prepare(&w, &(fp4_quantize_options){.tensor_amax = 7}));
    expect_stale(weights);

    weights = borrowed(w);
    w.tensor_scale = 2;
    assert_ok(fp4_quantize_rows(&w, 1, 1, constant(1), FP4_F32,
                                &(fp4_quantize_options){.tensor_scale = 2}));
    expect_stale(weights);

    weights = borrowed(w);
    w.row_scales = row_scales;
    fill(&w, 9);
    expect_stale(weights);

    fp4_weights_free(source);
    fp4_tensor_free(&other);
    fp4_tensor_free(&mx);
    fp4_tensor_free(&w);
}

TEST(imports_reach_borrowers_unless_the_scale_was_prepared)
{
    fp4_tensor source = filled(FP4_NVFP4, 5);
    fp4_tensor w = filled(FP4_NVFP4, 3);
    uint8_t blocks[ROWS * COLS];

    assert_ok(fp4_export(blocks, FP4_PACKING_GGML, &source));
    assert_ok(fp4_quantize_prepare(&w, &(fp4_quantize_options){.tensor_amax = 5}));
    fp4_weights *weights = borrowed(w);
    assert_ok(fp4_import(&w, blocks, FP4_PACKING_GGML));
    expect_constant(weights, 5);

    fill(&w, 3);
    for (int round = 1; round <= 2; round++) {
        weights = borrowed(w);
        assert_ok(fp4_import(&w, blocks, FP4_PACKING_GGML));
        w.tensor_scale = source.tensor_scale * (float)round;
        expect_stale(weights);
        expect_constant(borrowed(w), 5 * (float)round);
    }
    fp4_tensor_free(&source);
    fp4_tensor_free(&w);
}

TEST(rows_may_be_filled_later_under_a_scale_that_stays_right)
{
    const fp4_quantize_options options = {.tensor_amax = 6};
    fp4_tensor w = filled(FP4_NVFP4, 1);
    float row_scales[ROWS];

    assert_ok(fp4_quantize_prepare(&w, &options));
    fp4_weights *weights = borrowed(w);
    assert_ok(fp4_quantize_rows(&w, 0, ROWS, constant(3), FP4_F32, &options));
    expect_constant(weights, 3);

    weights = borrowed(w);
    assert_ok(fp4_quantize(&w, constant(6), FP4_F32, &options));
    expect_constant(weights, 6);

    w.row_scales = row_scales;
    weights = borrowed(w);
    fill(&w, 7);
    expect_constant(weights, 7);
    fp4_tensor_free(&w);

    assert_ok(fp4_tensor_alloc(&w, FP4_NVFP4, ROWS, COLS));
    weights = borrowed(w);
    assert_ok(fp4_quantize(&w, constant(6), FP4_F32, &(fp4_quantize_options){.tensor_scale = 1}));
    expect_constant(weights, 6);
    fp4_tensor_free(&w);
}

TEST(a_slice_that_has_fallen_behind_is_refused)
{
    fp4_tensor w = filled(FP4_NVFP4, 3);
    fp4_tensor slice = slice_of(&w, 1, 2);
    float y[ROWS * COLS];
    fp4_weights *weights;
    fp4_error_stats stats;

    fill(&w, 6);
    assert_status(fp4_measure_error(&stats, &slice, constant(6), FP4_F32, NULL), STALE);
    assert_status(fp4_weights_borrow(&weights, &slice), STALE);
    assert_status(fp4_weights_pack(&weights, &slice, NULL), STALE);
    assert_status(fp4_dequantize(y, FP4_F32, &slice, NULL), STALE);
    assert_status(fp4_dequantize_chosen(y, FP4_F32, &slice, (const int32_t[]){1}, 1, NULL), STALE);
    assert_status(fp4_weighted_sum(y, constant(1), 1, &slice, NULL), STALE);

    fill(&slice, 12);
    assert_ok(fp4_dequantize_rows(y, FP4_F32, &w, 3, 1, NULL));
    assert_status(fp4_dequantize_rows(y, FP4_F32, &w, 2, 1, NULL), STALE);
    fp4_tensor_free(&w);
}

TEST(a_scale_that_the_caller_assigns_is_used)
{
    fp4_tensor w = filled(FP4_NVFP4, 3);

    w.tensor_scale *= 2;
    expect_constant(borrowed(w), 6);

    fp4_weights *weights = borrowed(w);
    fill(&w, 5);
    expect_stale(weights);
    fp4_tensor_free(&w);
}

TEST(the_callers_memory_is_safe_with_no_scale_yet_or_with_row_scales)
{
    uint8_t codes[ROWS * COLS / 2];
    uint8_t scales[ROWS * COLS / 16];
    float row_scales[ROWS];
    fp4_tensor w = {FP4_NVFP4, ROWS, COLS, codes, .scales = scales};
    fp4_weights *weights;

    assert_status(fp4_weights_borrow(&weights, &w), FP4_ERROR_BAD_TENSOR_SCALE);
    assert_status(fp4_weights_pack(&weights, &w, NULL), FP4_ERROR_BAD_TENSOR_SCALE);
    w.row_scales = row_scales;
    weights = borrowed(w);
    fill(&w, 3);
    fill(&w, 6);
    expect_constant(weights, 6);
}

TEST(a_copy_that_points_at_other_memory_leaves_the_original_alone)
{
    uint8_t codes[ROWS * COLS / 2];
    uint8_t scales[ROWS * COLS / 16];
    fp4_tensor w = filled(FP4_NVFP4, 3);
    fp4_tensor copy = w;

    copy.codes = codes;
    copy.scales = scales;
    fill(&copy, 6);
    expect_constant(borrowed(w), 3);
    fp4_tensor_free(&w);
    expect_constant(borrowed(copy), 6);
}

TEST(packing_before_quantizing_keeps_the_zeros)
{
    fp4_tensor w;
    fp4_weights *weights;

    assert_ok(fp4_tensor_alloc(&w, FP4_NVFP4, ROWS, COLS));
    assert_ok(fp4_weights_pack(&weights, &w, NULL));
    fill(&w, 3);
    expect_constant(weights, 0);
    fp4_tensor_free(&w);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_format_comes_back_from_the_callers_memory),
        cmocka_unit_test(sizes_that_overflow_are_refused),
        cmocka_unit_test(quantizing_after_borrowing_is_refused_in_every_format_that_it_would_spoil),
        cmocka_unit_test(quantizing_again_reaches_every_borrower_of_those_rows),
        cmocka_unit_test(every_call_that_sets_a_scale_reaches_borrowers),
        cmocka_unit_test(imports_reach_borrowers_unless_the_scale_was_prepared),
        cmocka_unit_test(rows_may_be_filled_later_under_a_scale_that_stays_right),
        cmocka_unit_test(a_slice_that_has_fallen_behind_is_refused),
        cmocka_unit_test(a_scale_that_the_caller_assigns_is_used),
        cmocka_unit_test(the_callers_memory_is_safe_with_no_scale_yet_or_with_row_scales),
        cmocka_unit_test(a_copy_that_points_at_other_memory_leaves_the_original_alone),
        cmocka_unit_test(packing_before_quantizing_keeps_the_zeros),
    };

    choose_backend(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
