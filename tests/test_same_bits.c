/*
 * One property: however a call is made, it gives the bits of the plainest call, which is scalar,
 * dense, whole, on float32 and in the default floating-point mode.
 */
#include "support/buffers.h"
#include "support/family.h"
#include "support/host_mode.h"
#include "support/inputs.h"
#include "support/oracle.h"
#include "support/pool.h"

#include <stdlib.h>
#include <string.h>

typedef struct trial {
    way how;
    size_t rows;
    size_t cols;
    fp4_dtype dtype;
    input_kind kind;
    float tensor_amax;
    float tensor_scale;
    bool is_stochastic;
    bool is_weighted;
    bool has_gaps;
    bool in_ranges;
    host_mode mode;
    fp4_parallel_for parallel_for;
} trial;

static oracle halves[3];

static strided rows_for(const trial *t, size_t rows, size_t row_bytes, rng *r)
{
    return strided_new(rows, row_bytes, t->has_gaps ? random_below(r, 3) * random_below(r, 20) : 0);
}

static void assert_rows_equal(strided m, const uint8_t *dense, const trial *t, const char *what)
{
    for (size_t row = 0; row < m.rows; row++) {
        if (memcmp(row_of(m, row), dense + row * m.row_bytes, m.row_bytes) != 0)
            fail_msg(
                "%s, rule %d, %zu x %zu, dtype %d, input %d, host mode %d: %s differ in row %zu",
                t->how.name, t->how.rule, t->rows, t->cols, t->dtype, t->kind, t->mode, what, row);
    }
    assert_gaps_untouched(m);
}

/* Fills `src`, and returns the same values as dense float32. */
static float *generate(strided src, const trial *t, rng *r)
{
    float *values = calloc(t->rows * t->cols, sizeof(float));

    for (size_t row = 0; row < t->rows; row++) {
        float *x = values + row * t->cols;
        generate_row(x, t->cols, t->kind, t->tensor_scale != 0 ? t->tensor_scale : 1, r);
        store_as(row_of(src, row), t->dtype, x, t->cols);
        for (size_t i = 0; t->dtype != FP4_F32 && i < t->cols; i++) {
            uint16_t half;
            memcpy(&half, row_of(src, row) + i * sizeof half, sizeof half);
            x[i] = oracle_decode(&halves[t->dtype], half);
        }
    }
    guarded_make_read_only(src.buffer);
    return values;
}

static size_t next_range(size_t row, const trial *t, rng *r)
{
    return random_below(r, t->rows - row + 1); /* may be empty */
}

/* Runs in the host's mode, so it does no float arithmetic of its own. */
static fp4_status quantize_in_ranges(fp4_tensor *w, strided src, const trial *t,
                                     fp4_quantize_options options, rng *r)
{
    const bool measures =
        bits_of(options.tensor_amax) == 0 && bits_of(options.tensor_scale) == 0 && !w->row_scales;
    const size_t band = band_of(t->how);
    fp4_status status = FP4_OK;

    for (size_t first = 0, count = 0; measures && !status && first < t->rows; first += count) {
        float amax = 0;
        count = next_range(first, t, r);
        status = fp4_measure_amax(&amax, row_of(src, first), t->dtype, count, t->cols, &options);
        if (bits_of(amax) > bits_of(options.tensor_amax))
            options.tensor_amax = amax;
    }
    if (!status)
        status = fp4_quantize_prepare(w, &options);
    for (size_t first = 0, count = 0; !status && first < t->rows; first += count) {
        count = (next_range(first, t, r) + band - 1) / band * band;
        count = count < t->rows - first ? count : t->rows - first;
        status = fp4_quantize_rows(w, first, count, row_of(src, first), t->dtype, &options);
    }
    return status;
}

static fp4_status dequantize_in_ranges(strided dst, const fp4_tensor *w, const trial *t,
                                       const fp4_dequantize_options *options, rng *r)
{
    fp4_status status = FP4_OK;

    for (size_t first = 0, count = 0; !status && first < t->rows; first += count) {
        count = next_range(first, t, r);
        status = fp4_dequantize_rows(row_of(dst, first), t->dtype, w, first, count, options);
    }
    return status;
}

static void check_dequantize(const fp4_tensor *w, const fp4_tensor *plain, const trial *t, rng *r)
{
    const size_t count = t->rows * t->cols;
    const strided dst = rows_for(t, t->rows, t->cols * size_of_dtype(t->dtype), r);
    const fp4_dequantize_options scalar = {.backend = FP4_BACKEND_SCALAR};
    const fp4_dequantize_options options = {dst.stride, backend_under_test(),
                                            .parallel_for = t->parallel_for};
    float *values = calloc(count, sizeof(float));
    uint16_t *narrowed = calloc(count, sizeof(uint16_t));

    assert_runs_on(FP4_BACKEND_SCALAR, fp4_dequantize(values, FP4_F32, plain, &scalar));
    for (size_t i = 0; t->dtype != FP4_F32 && i < count; i++) {
        const unsigned nan = t->dtype == FP4_BF16 ? 0x7FC0 : 0x7E00;
        narrowed[i] = (uint16_t)(isnan(values[i]) ? nan
                                                  : oracle_encode(&halves[t->dtype], values[i],
                                                                  FP4_ROUND_NEAREST, false));
    }

    enter_host_mode(t->mode);
    const fp4_status status = t->in_ranges ? dequantize_in_ranges(dst, w, t, &options, r)
                                           : fp4_dequantize(dst.buffer.data, t->dtype, w, &options);
    leave_host_mode();
    assert_runs_on(options.backend, status);
    assert_rows_equal(dst, t->dtype == FP4_F32 ? (uint8_t *)values : (uint8_t *)narrowed, t,
                      "values");

    free(narrowed);
    free(values);
    guarded_free(dst.buffer);
}

static void check_trial(const trial *t, rng *r)
{
    const strided src = rows_for(t, t->rows, t->cols * size_of_dtype(t->dtype), r);
    float *values = generate(src, t, r);
    float *importance = calloc(t->cols, sizeof(float));
    fp4_quantize_options options = {.scale_rule = t->how.rule,
                                    .tensor_amax = t->tensor_amax,
                                    .tensor_scale = t->tensor_scale,
                                    .backend = FP4_BACKEND_SCALAR,
                                    .importance = t->is_weighted ? importance : NULL,
                                    .stochastic = t->is_stochastic,
                                    .seed = random_bits(r)};
    float *row_scales = calloc(t->rows, sizeof(float));
    fp4_sizes sizes;
    fp4_tensor plain;

    for (size_t i = 0; t->is_weighted && i < t->cols; i++)
        importance[i] = random_below(r, 9) || i == 0 ? expf(3 * random_gaussian(r)) : 0;
    assert_ok(fp4_tensor_sizes(&sizes, t->how.format, t->rows, t->cols));
    assert_ok(fp4_tensor_alloc(&plain, t->how.format, t->rows, t->cols));
    assert_runs_on(FP4_BACKEND_SCALAR, fp4_quantize(&plain, values, FP4_F32, &options));
    assert_ok(fp4_tensor_validate(&plain, NULL));

    const strided codes = rows_for(t, t->rows, plain.codes_stride, r);
    const strided scales = rows_for(t, sizes.scale_rows, plain.scales_stride, r);
    fp4_tensor w = {plain.format,
                    t->rows,
                    t->cols,
                    codes.buffer.data,
                    scales.buffer.data,
                    .row_scales = plain.row_scales ? row_scales : NULL,
                    .codes_stride = codes.stride,
                    .scales_stride = scales.stride};

    options.stride = src.stride;
    options.backend = backend_under_test();
    options.parallel_for = t->parallel_for;
    enter_host_mode(t->mode);
    const fp4_status status = t->in_ranges ? quantize_in_ranges(&w, src, t, options, r)
                                           : fp4_quantize(&w, src.buffer.data, t->dtype, &options);
    leave_host_mode();
    assert_runs_on(options.backend, status);
    if (!w.row_scales)
        assert_same_float(w.tensor_scale, plain.tensor_scale);
    assert_rows_equal(scales, plain.scales, t, "scales");
    assert_rows_equal(codes, plain.codes, t, "codes");

    guarded_make_read_only(codes.buffer);
    guarded_make_read_only(scales.buffer);
    check_dequantize(&w, &plain, t, r);

    guarded_free(scales.buffer);
    guarded_free(codes.buffer);
    guarded_free(src.buffer);
    fp4_tensor_free(&plain);
    free(row_scales);
    free(importance);
    free(values);
}

static trial random_trial(size_t rows, size_t cols, rng *r)
{
    trial t = {.rows = rows, .cols = cols};

    t.how = random_way(r);
    t.rows += band_of(t.how) > 1 && cols < 300 ? random_below(r, 2 * band_of(t.how)) : 0;
    t.is_weighted = t.how.rule == FP4_SCALE_SEARCH && random_below(r, 2);
    t.is_stochastic =
        t.how.rule != FP4_SCALE_SEARCH && !has_tables(t.how.format) && !random_below(r, 5);
    t.dtype = (fp4_dtype)random_below(r, 3);
    t.kind = (input_kind)random_below(r, INPUT_KIND_COUNT);
    t.has_gaps = random_below(r, 2);
    t.in_ranges = random_below(r, 2);
    t.mode = (host_mode)random_below(r, HOST_MODE_COUNT);

    const int exponent =
        random_below(r, 3) ? random_between(r, -8, 4) : random_between(r, -117, 118);
    const float size = ldexpf(random_below(r, 2) ? 1 : 1 + (float)random_uniform(r), exponent);
    const size_t source = random_below(r, 3);
    if (source == 1)
        t.tensor_amax = size;
    if (source == 2 && fp4_format_describe(t.how.format)->has_tensor_scale)
        t.tensor_scale = size;
    if (t.how.format == FP4_MXFP4_PHASE) /* whose parts are measured in another way */
        t.tensor_scale = t.in_ranges ? 1 + (float)random_uniform(r) / 2 : 0, t.tensor_amax = 0;
    return t;
}

TEST(every_short_width)
{
    rng r = {1};

    for (size_t cols = 1; cols <= 300; cols++) {
        for (int i = 0; i < 6; i++) {
            const trial t = random_trial(1 + random_below(&r, 4), cols, &r);
            check_trial(&t, &r);
        }
    }
}

TEST(random_shapes)
{
    rng r = {2};

    for (int i = 0; i < 600; i++) {
        const size_t cols = i % 2 ? 32 * (1 + random_below(&r, 80)) : 1 + random_below(&r, 2600);
        const trial t = random_trial(1 + random_below(&r, 6), cols, &r);
        check_trial(&t, &r);
    }
}

TEST(every_way_on_every_kind_of_input)
{
    rng r = {3};

    for (size_t i = 0; i < (size_t)WAY_COUNT * INPUT_KIND_COUNT * 3; i++) {
        trial t = {.how = ways[i % WAY_COUNT], .rows = 4, .cols = 4096};
        t.kind = (input_kind)(i / WAY_COUNT % INPUT_KIND_COUNT);
        t.dtype = (fp4_dtype)(i / WAY_COUNT / INPUT_KIND_COUNT);
        t.tensor_scale = t.kind == INPUT_TIES ? 1 : 0;
        check_trial(&t, &r);
    }
}

TEST(the_whole_family_on_every_kind_of_input)
{
    rng r = {7};

    for (size_t i = 0; i < family_way_count() * INPUT_KIND_COUNT; i++) {
        trial t = {.how = family_way(i / INPUT_KIND_COUNT), .rows = 2, .cols = 1100};
        t.kind = (input_kind)(i % INPUT_KIND_COUNT);
        t.dtype = (fp4_dtype)(random_below(&r, 2) * random_below(&r, 3));
        t.tensor_scale = t.kind == INPUT_TIES ? 1 : 0;
        check_trial(&t, &r);
    }
}

TEST(on_the_callers_threads)
{
    static const size_t shapes[][2] = {{1, 200003}, {3, 70000}, {64, 4096}, {4001, 50}, {41, 4100}};
    rng r = {4};

    for (size_t i = 0; i < 3 * COUNT_OF(shapes); i++) {
        trial t = random_trial(shapes[i / 3][0], shapes[i / 3][1], &r);
        size_t tasks = 0;

        t.in_ranges = false;
        t.parallel_for = two_threads(&tasks);
        check_trial(&t, &r);
        assert_true(tasks >= 4 || band_of(t.how) > 1);
    }
}

/* Files hold bytes that no quantizer writes: -8, NaN scales, scales with a sign. */
static void check_arbitrary_bytes(const trial *t, rng *r)
{
    const size_t band = fp4_format_describe(t->how.format)->block_rows;
    fp4_tensor w;

    assert_ok(fp4_tensor_alloc(&w, t->how.format, t->rows, t->cols));
    for (size_t i = 0; i < t->rows * w.codes_stride; i++)
        w.codes[i] = (uint8_t)random_bits(r);
    for (size_t i = 0; i < (t->rows + band - 1) / band * w.scales_stride; i++)
        w.scales[i] = (uint8_t)random_bits(r);
    if (t->tensor_scale != 0)
        w.tensor_scale = t->tensor_scale;
    check_dequantize(&w, &w, t, r);
    fp4_tensor_free(&w);
}

TEST(decoding_arbitrary_bytes)
{
    rng r = {5};

    for (int i = 0; i < 300; i++) {
        const trial t = random_trial(2, 1 + random_below(&r, 3000), &r);
        check_arbitrary_bytes(&t, &r);
    }
}

/* Arbitrary bytes hold so many NaNs that SIMD backends leave them to the scalar code. */
TEST(decoding_each_code_alone)
{
    const size_t cols = 70;
    rng r = {8};

    for (fp4_format format = fp4_format_next(0); format; format = fp4_format_next(format)) {
        const trial t = {{.name = fp4_format_describe(format)->name, format},
                         256,
                         cols,
                         .dtype = (fp4_dtype)(format % 3)};
        float *ones = malloc(t.rows * cols * sizeof *ones);
        fp4_tensor w;

        for (size_t i = 0; i < t.rows * cols; i++)
            ones[i] = 1;
        assert_ok(fp4_tensor_alloc(&w, format, t.rows, cols));
        assert_ok(fp4_quantize(&w, ones, FP4_F32, NULL));
        for (size_t row = 0; row < t.rows; row++)
            w.codes[row * w.codes_stride + random_below(&r, w.codes_stride)] = (uint8_t)row;
        check_dequantize(&w, &w, &t, &r);
        fp4_tensor_free(&w);
        free(ones);
    }
}

/* Outputs this large are written around the cache, where the alignment allows. */
TEST(decoding_large_outputs)
{
    rng r = {6};

    check_arbitrary_bytes(&(trial){.how = ways[4], .rows = 1024, .cols = 4100}, &r);
    check_arbitrary_bytes(&(trial){.how = ways[7], .rows = 1024, .cols = 4099}, &r);
    check_arbitrary_bytes(&(trial){.how = ways[0], .rows = 2048, .cols = 4096, .dtype = FP4_BF16},
                          &r);
    check_trial(&(trial){.how = {"fp8_row", .format = FP4_FP8_ROW}, .rows = 1024, .cols = 4100},
                &r);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_short_width),
        cmocka_unit_test(random_shapes),
        cmocka_unit_test(every_way_on_every_kind_of_input),
        cmocka_unit_test(the_whole_family_on_every_kind_of_input),
        cmocka_unit_test(on_the_callers_threads),
        cmocka_unit_test(decoding_arbitrary_bytes),
        cmocka_unit_test(decoding_each_code_alone),
        cmocka_unit_test(decoding_large_outputs),
    };

    choose_backend(argc, argv);
    halves[FP4_BF16] = oracle_for_dtype(FP4_BF16);
    halves[FP4_F16] = oracle_for_dtype(FP4_F16);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
