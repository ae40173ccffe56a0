/* Several tensors packed as one, weights that are not quantized, and rows looked up in either. */
#include "support/family.h"
#include "support/host_mode.h"
#include "support/inputs.h"
#include "support/operands.h"
#include "support/pool.h"

#include <stdlib.h>
#include <string.h>

#define M         ((size_t)3)
#define MAX_PARTS ((size_t)4)
#define LOOKUPS   ((size_t)9)

/* Memory of the caller's, at any alignment, with bytes after it that must stay as they are. */
static guarded give_memory(fp4_pack_options *options, size_t bytes, rng *r)
{
    const guarded memory = guarded_filled(bytes + random_below(r, 64), 0xFF);

    *options = (fp4_pack_options){backend_under_test(), memory.data, .memory_bytes = bytes};
    return memory;
}

static void take_back_memory(guarded memory, size_t bytes)
{
    for (size_t i = bytes; i < memory.size; i++)
        assert_int_equal(memory.data[i], 0xFF);
    guarded_free(memory);
}

/* The caller frees y[M][rows]. */
static float *multiply(const fp4_weights *weights, const float *x, fp4_matmul_options options)
{
    float *y = calloc(M * fp4_weights_describe(weights)->rows + 1, sizeof *y);

    options.backend = backend_under_test();
    assert_runs_on(options.backend, fp4_matmul(y, x, M, weights, &options));
    return y;
}

/* It may not allocate, nor depend on the host's mode. The caller frees the buffer. */
static strided look_up(const fp4_weights *weights, fp4_dtype dtype, const int32_t rows[LOOKUPS],
                       fp4_parallel_for pool, rng *r)
{
    const size_t cols = fp4_weights_describe(weights)->cols;
    const strided dst = strided_new(LOOKUPS, cols * size_of_dtype(dtype), random_below(r, 4));
    const fp4_dequantize_options options = {dst.stride, backend_under_test(), .parallel_for = pool};

    enter_host_mode((host_mode)random_below(r, HOST_MODE_COUNT));
    const fp4_status status =
        fp4_weights_lookup(dst.buffer.data, dtype, weights, rows, LOOKUPS, &options);
    leave_host_mode();
    assert_runs_on(options.backend, status);
    assert_gaps_untouched(dst);
    return dst;
}

/* The tensor is the weights' rows from `first` on. */
static void check_lookup(const fp4_weights *weights, size_t first, const fp4_tensor *w,
                         fp4_parallel_for pool, rng *r)
{
    const fp4_dtype dtype = (fp4_dtype)random_below(r, 3);
    uint8_t *expected = malloc(LOOKUPS * w->cols * sizeof(float) + 1);
    int32_t own[LOOKUPS];
    int32_t rows[LOOKUPS];

    for (size_t i = 0; i < LOOKUPS; i++) {
        own[i] = (int32_t)(i == 0 ? w->rows - 1 : random_below(r, w->rows));
        rows[i] = own[i] + (int32_t)first;
    }
    assert_ok(fp4_dequantize_chosen(expected, dtype, w, own, LOOKUPS,
                                    &(fp4_dequantize_options){.backend = FP4_BACKEND_SCALAR}));
    const strided dst = look_up(weights, dtype, rows, pool, r);
    for (size_t i = 0; i < LOOKUPS; i++)
        assert_memory_equal(row_of(dst, i), expected + i * dst.row_bytes, dst.row_bytes);
    guarded_free(dst.buffer);
    free(expected);
}

static float tensor_scale_of(const fp4_tensor *w, size_t row)
{
    return w->row_scales ? w->row_scales[row] : w->tensor_scale;
}

static void check_unpacking(const fp4_weights *weights, const fp4_tensor *parts, size_t count)
{
    const fp4_weights_info *info = fp4_weights_describe(weights);
    bool has_row_scales = count > 1 && fp4_format_describe(info->format)->has_tensor_scale;
    float *row_scales = calloc(info->rows + 1, sizeof *row_scales);
    fp4_tensor whole;

    for (size_t i = 0; i < count; i++)
        has_row_scales |= parts[i].row_scales != NULL;
    assert_ok(fp4_tensor_alloc(&whole, info->format, info->rows, info->cols));
    whole.row_scales = has_row_scales ? row_scales : NULL;
    assert_ok(fp4_weights_unpack(&whole, weights));
    assert_ok(fp4_tensor_validate(&whole, NULL));
    for (size_t i = 0, at = 0; i < count; i++) {
        for (size_t row = 0; row < parts[i].rows; row++, at++) {
            assert_same_float(tensor_scale_of(&whole, at), tensor_scale_of(&parts[i], row));
            for (size_t col = 0; col < whole.cols; col++)
                assert_same_float(value_at(&whole, at, col, 1), value_at(&parts[i], row, col, 1));
        }
    }
    fp4_tensor_free(&whole);
    free(row_scales);
}

static void check_parts(const fp4_weights *weights, const fp4_tensor *parts, size_t count, rng *r)
{
    const fp4_weights_info *info = fp4_weights_describe(weights);
    const fp4_matmul_options options = activation_kinds[random_below(r, KIND_COUNT)];
    float *x = random_floats(M * info->cols, r);
    float *y = multiply(weights, x, options);
    size_t first = 0;

    for (const fp4_tensor *part = parts; part < parts + count; first += part++->rows) {
        float *expected = defined_matmul(x, M, part, &options);

        for (size_t i = 0; i < M * part->rows; i++)
            assert_int_equal(bits_of(y[i / part->rows * info->rows + first + i % part->rows]),
                             output_bits(expected[i], FP4_F32));
        if (part->rows > 0)
            check_lookup(weights, first, part, (fp4_parallel_for){0}, r);
        free(expected);
    }
    assert_int_equal(info->rows, first);
    check_unpacking(weights, parts, count);
    free(y);
    free(x);
}

static void check_concat(fp4_format format, size_t count, size_t cols, rng *r)
{
    const size_t tile = fp4_format_describe(format)->block_rows;
    random_weights w[MAX_PARTS];
    fp4_tensor parts[MAX_PARTS];
    fp4_tensor shapes[MAX_PARTS];
    fp4_pack_options options;
    fp4_weights *weights;
    size_t bytes;

    for (size_t i = 0; i < count; i++) {
        const size_t rows = random_below(r, 8) ? random_below(r, 50) : 0;
        const size_t whole_tiles = (rows + tile - 1) / tile * tile;

        w[i] = random_weights_new(format, i + 1 < count ? whole_tiles : rows, cols, r);
        parts[i] = w[i].tensor;
        shapes[i] = (fp4_tensor){format, parts[i].rows, cols, .row_scales = parts[i].row_scales};
    }
    assert_ok(fp4_weights_concat_size(&bytes, shapes, count));
    const guarded memory = give_memory(&options, bytes - 1, r);
    assert_status(fp4_weights_pack_concat(&weights, parts, count, &options),
                  FP4_ERROR_SHORT_WORKSPACE);
    assert_null(weights);
    take_back_memory(memory, 0);

    const guarded enough = give_memory(&options, bytes, r);
    options.memory = random_below(r, 4) ? options.memory : NULL;
    refuse_allocations(options.memory != NULL);
    const fp4_status status = fp4_weights_pack_concat(&weights, parts, count, &options);
    refuse_allocations(false);
    assert_runs_on(options.backend, status);

    const fp4_weights_info *info = fp4_weights_describe(weights);
    assert_int_equal(info->bytes, bytes);
    if (cols > 0 && cols % 32 == 0)
        assert_int_equal(info->packed_rows, info->rows - info->rows % (tile > 32 ? tile : 32));
    check_parts(weights, parts, count, r);
    fp4_weights_free(weights);
    take_back_memory(enough, bytes);
    for (size_t i = 0; i < count; i++)
        random_weights_free(w[i]);
}

TEST(tensors_packed_as_one_keep_their_bits)
{
    rng r = {1};

    for (fp4_format format = fp4_format_next(0); format; format = fp4_format_next(format)) {
        check_concat(format, 1, 32, &r);
        check_concat(format, 2, random_below(&r, 100), &r);
        check_concat(format, 3, 160, &r);
        check_concat(format, MAX_PARTS, 96, &r);
        check_concat(format, 2, 441 + random_below(&r, 7), &r); /* padded, and still packed */
    }
    check_concat(FP4_NVFP4, 3, 0, &r);
}

static void assert_concat_refused(const fp4_tensor *parts, size_t count, fp4_status expected)
{
    fp4_weights *weights = (void *)&weights;
    size_t bytes = 7;

    assert_status(fp4_weights_concat_size(&bytes, parts, count), expected);
    assert_int_equal(bytes, 7);
    assert_status(fp4_weights_pack_concat(&weights, parts, count, NULL), expected);
    assert_null(weights);
}

TEST(a_glu_needs_its_gates_to_end_with_a_tensor)
{
    static uint8_t zeros[64 * 16];
    const fp4_tensor tall = {FP4_MXFP4, 64, 32, zeros, zeros, .tensor_scale = 1};
    const fp4_tensor low = {FP4_MXFP4, 32, 32, zeros, zeros, .tensor_scale = 1};
    const fp4_tensor parts[] = {tall, low, low};
    const float x[32] = {0};
    float y[64];

    for (size_t i = 0; i < 4; i++) {
        const fp4_matmul_options options = {.glu = {FP4_GLU_SWIGLU, .is_interleaved = i % 2}};
        fp4_weights *weights;

        assert_ok(fp4_weights_pack_concat(&weights, parts, 2 + i / 2, NULL));
        assert_status(fp4_matmul(y, x, 1, weights, &options), i == 2 ? FP4_OK : FP4_ERROR_GLU_SEAM);
        fp4_weights_free(weights);
    }
}

TEST(tensors_that_do_not_go_together)
{
    static uint8_t zeros[1024];
    const fp4_tensor one = {FP4_LUT3, 8, 64, zeros, zeros, .tensor_scale = 1};
    fp4_tensor parts[] = {one, one};
    fp4_weights *weights;

    assert_concat_refused(NULL, 1, FP4_ERROR_NULL_POINTER);
    assert_concat_refused(parts, 0, FP4_ERROR_NO_TENSORS);
    assert_status(fp4_weights_concat_size(NULL, parts, 2), FP4_ERROR_NULL_POINTER);
    assert_status(fp4_weights_pack_concat(NULL, parts, 2, NULL), FP4_ERROR_NULL_POINTER);
    parts[1].format = FP4_NVFP4;
    assert_concat_refused(parts, 2, FP4_ERROR_FORMAT_MISMATCH);
    parts[0].format = 0;
    assert_concat_refused(parts, 2, FP4_ERROR_UNKNOWN_FORMAT);

    parts[0] = parts[1] = one;
    parts[1].cols--;
    assert_concat_refused(parts, 2, FP4_ERROR_SHAPE_MISMATCH);
    parts[1] = one;
    parts[0].rows--;
    assert_concat_refused(parts, 2, FP4_ERROR_SPLIT_TILE);
    parts[0] = one;
    parts[1].rows = SIZE_MAX - 7;
    assert_concat_refused(parts, 2, FP4_ERROR_SIZE_OVERFLOW);
    parts[1].rows = SIZE_MAX / 2;
    assert_concat_refused(parts, 2, FP4_ERROR_SIZE_OVERFLOW);

    parts[1] = one;
    parts[1].tensor_scale = 0;
    assert_status(fp4_weights_pack_concat(&weights, parts, 2, NULL), FP4_ERROR_BAD_TENSOR_SCALE);
    parts[1] = one;
    parts[1].codes = NULL;
    assert_status(fp4_weights_pack_concat(&weights, parts, 2, NULL), FP4_ERROR_NULL_POINTER);
}

TEST(lookups_give_what_dequantizing_does)
{
    rng r = {2};
    size_t tasks = 0;

    for (fp4_format format = fp4_format_next(0); format; format = fp4_format_next(format)) {
        /* Rows of many chunks; and in one format, of several tasks. */
        const size_t cols = (format == FP4_MXFP4 ? 70000 : 2200) + random_below(&r, 100);
        const size_t rows = format == FP4_FP8_128X128 ? 130 : 35;
        const random_weights w = random_weights_new(format, rows, cols, &r);

        for (size_t i = 0; i < 2; i++) {
            fp4_weights *weights;

            assert_ok(i ? fp4_weights_pack(&weights, &w.tensor, NULL)
                        : fp4_weights_borrow(&weights, &w.tensor));
            check_lookup(weights, 0, &w.tensor, two_threads(&tasks), &r);
            fp4_weights_free(weights);
        }
        random_weights_free(w);
    }
    assert_true(tasks >= 2);
}

TEST(a_lookup_refuses_borrowed_rows_under_a_stale_scale)
{
    const float values[16] = {1};
    fp4_weights *weights;
    fp4_tensor w;
    float row[16];

    assert_ok(fp4_tensor_alloc(&w, FP4_NVFP4, 1, 16));
    assert_ok(fp4_weights_borrow(&weights, &w));
    assert_ok(fp4_quantize(&w, values, FP4_F32, NULL));
    assert_status(fp4_weights_lookup(row, FP4_F32, weights, &(int32_t){0}, 1, NULL),
                  FP4_ERROR_STALE_TENSOR_SCALE);
    fp4_weights_free(weights);
    fp4_tensor_free(&w);
}

/* With NaN, Inf of both signs and a subnormal in rows of their own, if there are enough. */
static strided random_float_rows(fp4_dtype dtype, size_t rows, size_t cols, rng *r)
{
    const float specials[] = {NAN, INFINITY, -INFINITY, dtype == FP4_F16 ? 0x1p-24F : 0x1p-133F};
    const size_t size = size_of_dtype(dtype);
    const strided w = strided_new(rows, cols * size, random_below(r, 2) * random_below(r, 9));
    float *values = random_floats(rows * cols, r);

    for (size_t row = 0; row < rows; row++) {
        store_as(row_of(w, row), dtype, values + row * cols, cols);
        if (cols > 0 && row % 4 == 1) {
            const uint32_t word = output_bits(specials[row / 4 % COUNT_OF(specials)], dtype);
            const uint16_t half = (uint16_t)word;

            memcpy(row_of(w, row) + random_below(r, cols) * size,
                   dtype == FP4_F32 ? (const void *)&word : &half, size);
        }
    }
    guarded_make_read_only(w.buffer);
    free(values);
    return w;
}

static void check_float_matmuls(const fp4_weights *weights, strided w, fp4_dtype dtype, rng *r)
{
    const size_t cols = fp4_weights_describe(weights)->cols;
    const fp4_matmul_options options = activation_kinds[random_below(r, KIND_COUNT)];
    const operand widened = {cols, 32, calloc(cols + 32, sizeof(float)), .tensor_scale = 1};
    float *x = random_floats(M * cols, r);
    float *y = multiply(weights, x, options);

    for (size_t i = 0; i < M; i++) {
        const operand token = operand_of_activations(x + i * cols, cols, &options);

        for (size_t row = 0; row < w.rows; row++) {
            for (size_t col = 0; col < cols; col++)
                widened.numbers[col] = float_at(row_of(w, row), dtype, col);
            assert_int_equal(bits_of(y[i * w.rows + row]),
                             output_bits(defined_output(widened, token), FP4_F32));
        }
        operand_free(token);
    }
    operand_free(widened);
    free(y);
    free(x);
}

static void check_float_lookup(const fp4_weights *weights, strided w, fp4_dtype dtype, rng *r)
{
    int32_t rows[LOOKUPS];

    for (fp4_dtype wanted = FP4_F32; w.rows > 0 && wanted <= FP4_F16; wanted++) {
        for (size_t i = 0; i < LOOKUPS; i++)
            rows[i] = (int32_t)random_below(r, w.rows);

        const strided dst = look_up(weights, wanted, rows, (fp4_parallel_for){0}, r);
        for (size_t i = 0; i < LOOKUPS; i++)
            for (size_t col = 0; col < fp4_weights_describe(weights)->cols; col++)
                assert_int_equal(
                    bits_at(row_of(dst, i), wanted, col),
                    output_bits(float_at(row_of(w, (size_t)rows[i]), dtype, col), wanted));
        guarded_free(dst.buffer);
    }
}

static void check_floats(fp4_dtype dtype, size_t rows, size_t cols, rng *r)
{
    const strided w = random_float_rows(dtype, rows, cols, r);
    const fp4_float_matrix matrix = {w.buffer.data, dtype, rows, cols, w.stride};
    fp4_pack_options options;
    fp4_weights *weights[2];
    size_t bytes;

    assert_ok(fp4_weights_floats_size(&bytes, &(fp4_float_matrix){NULL, dtype, rows, cols, 0}));
    assert_true(bytes <= rows * w.row_bytes + rows * w.row_bytes / 50 + 320);
    const guarded memory = give_memory(&options, bytes, r);
    refuse_allocations(true);
    const fp4_status status = fp4_weights_pack_floats(&weights[0], &matrix, &options);
    refuse_allocations(false);
    assert_runs_on(options.backend, status);
    assert_ok(fp4_weights_borrow_floats(&weights[1], &matrix));
    if (cols > 0 && cols % 32 == 0)
        assert_int_equal(fp4_weights_describe(weights[0])->packed_rows, rows - rows % 32);

    for (size_t i = 0; i < 2; i++) {
        assert_int_equal(fp4_weights_describe(weights[i])->format, 0);
        check_float_matmuls(weights[i], w, dtype, r);
        check_float_lookup(weights[i], w, dtype, r);
        fp4_weights_free(weights[i]);
    }
    take_back_memory(memory, bytes);
    guarded_free(w.buffer);
}

TEST(weights_that_are_not_quantized)
{
    static const size_t shapes[][2] = {{0, 32},  {33, 0},   {1, 1},    {32, 32},  {70, 96},
                                       {35, 67}, {40, 447}, {33, 641}, {34, 2203}};
    rng r = {3};

    for (size_t i = 0; i < 6 * COUNT_OF(shapes); i++)
        check_floats((fp4_dtype)(i % 3), shapes[i / 6][0], shapes[i / 6][1], &r);
}

static void assert_floats_refused(const fp4_float_matrix *matrix, fp4_status expected)
{
    fp4_weights *weights[] = {(void *)weights, (void *)weights};

    assert_status(fp4_weights_pack_floats(&weights[0], matrix, NULL), expected);
    assert_status(fp4_weights_borrow_floats(&weights[1], matrix), expected);
    assert_true(!weights[0] && !weights[1]);
}

TEST(bad_float_matrices)
{
    static float values[2][32];
    const fp4_float_matrix good = {values, FP4_F32, 2, 32, 0};
    const fp4_float_matrix huge = {values, FP4_F32, SIZE_MAX / 64, 32, 0};
    fp4_weights *weights;
    fp4_tensor tensor;
    size_t bytes;

    assert_floats_refused(NULL, FP4_ERROR_NULL_POINTER);
    assert_floats_refused(&(fp4_float_matrix){NULL, FP4_F32, 2, 32, 0}, FP4_ERROR_NULL_POINTER);
    assert_floats_refused(&(fp4_float_matrix){values, 3, 2, 32, 0}, FP4_ERROR_UNKNOWN_DTYPE);
    assert_floats_refused(&(fp4_float_matrix){values, FP4_F16, 2, 32, 63}, FP4_ERROR_SHORT_STRIDE);
    assert_floats_refused(&huge, FP4_ERROR_SIZE_OVERFLOW);
    assert_status(fp4_weights_floats_size(&bytes, &huge), FP4_ERROR_SIZE_OVERFLOW);
    assert_status(fp4_weights_floats_size(&bytes, NULL), FP4_ERROR_NULL_POINTER);
    assert_status(fp4_weights_floats_size(NULL, &good), FP4_ERROR_NULL_POINTER);
    assert_status(fp4_weights_pack_floats(NULL, &good, NULL), FP4_ERROR_NULL_POINTER);
    assert_status(fp4_weights_borrow_floats(NULL, &good), FP4_ERROR_NULL_POINTER);
    assert_status(fp4_weights_pack_floats(
                      &weights, &good, &(fp4_pack_options){.memory = values, .memory_bytes = 256}),
                  FP4_ERROR_SHORT_WORKSPACE);

    assert_ok(fp4_weights_pack_floats(&weights, &good, NULL));
    assert_ok(fp4_tensor_alloc(&tensor, FP4_MXFP4, 2, 32));
    assert_status(fp4_weights_unpack(&tensor, weights), FP4_ERROR_FORMAT_MISMATCH);
    fp4_tensor_free(&tensor);
    fp4_weights_free(weights);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tensors_packed_as_one_keep_their_bits),
        cmocka_unit_test(a_glu_needs_its_gates_to_end_with_a_tensor),
        cmocka_unit_test(tensors_that_do_not_go_together),
        cmocka_unit_test(lookups_give_what_dequantizing_does),
        cmocka_unit_test(a_lookup_refuses_borrowed_rows_under_a_stale_scale),
        cmocka_unit_test(weights_that_are_not_quantized),
        cmocka_unit_test(bad_float_matrices),
    };

    choose_backend(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
