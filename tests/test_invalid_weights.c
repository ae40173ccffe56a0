/*
 * An invalid scale, or a code for NaN or Inf, spoils the outputs of the rows that fp4_dequantize()
 * shows it in. Every other output keeps its bits.
 */
#include "support/family.h"
#include "support/operands.h"

#include <stdlib.h>
#include <string.h>

#define M ((size_t)7)

/* A writable copy, with the same strides. The caller frees its codes and scales. */
static fp4_tensor copy_of(const random_weights *w)
{
    fp4_tensor copy = w->tensor;

    copy.codes = malloc(w->codes.buffer.size + 1);
    copy.scales = malloc(w->scales.buffer.size + 1);
    memcpy(copy.codes, w->tensor.codes, w->codes.buffer.size);
    memcpy(copy.scales, w->tensor.scales, w->scales.buffer.size);
    return copy;
}

/* NaN, or where the type has them Inf or a negative number. In a table, an entry or a scale. */
static void spoil_scale(const fp4_tensor *w, size_t row, size_t col, rng *r)
{
    const fp4_format_info *info = fp4_format_describe(w->format);
    uint8_t *bytes = w->scales + row / info->block_rows * w->scales_stride +
                     col / info->block_size * info->scale_bytes;
    uint32_t scale;

    if (has_tables(w->format)) {
        bytes[random_below(r, 2) ? 0 : random_below(r, info->scale_bytes)] = 0xFF;
        return;
    }
    do
        scale = random_below(r, 2) ? largest_scale(w->format) + 1
                                   : (uint32_t)(random_bits(r) >> (64 - 8 * info->scale_bytes));
    while (!isnan(scale_value(w->format, scale)));
    for (size_t i = 0; i < info->scale_bytes; i++)
        bytes[i] = (uint8_t)(scale >> 8 * i);
}

static void spoil_code(const fp4_tensor *w, size_t row, size_t col, rng *r)
{
    const int least = w->format == FP4_MXFP8_E5M2 ? 0x7C : 0x7F;

    w->codes[row * w->codes_stride + col] =
        (uint8_t)(random_between(r, least, 0x7F) | random_between(r, 0, 1) << 7);
}

static void check_outputs(const fp4_tensor *w, const float *x, const float *expected,
                          const fp4_matmul_options *options)
{
    float *y = calloc(M * w->rows, sizeof *y);

    for (size_t way_of_calling = 0; way_of_calling < 4; way_of_calling++) {
        const size_t m = way_of_calling / 2 ? M : 1;
        fp4_weights *weights;

        assert_ok(way_of_calling % 2 ? fp4_weights_pack(&weights, w, NULL)
                                     : fp4_weights_borrow(&weights, w));
        assert_int_equal(fp4_weights_describe(weights)->packed_rows, 0);
        assert_runs_on(options->backend, fp4_matmul(y, x, m, weights, options));
        for (size_t i = 0; i < m * w->rows; i++)
            if (bits_of(y[i]) != output_bits(expected[i], FP4_F32))
                fail_msg("%s, activations %d, %zu x %zu: y[%zu][%zu] is %a, not %a",
                         fp4_format_describe(w->format)->name, options->activations, m, w->cols,
                         i / w->rows, i % w->rows, (double)y[i], (double)expected[i]);
        fp4_weights_free(weights);
    }
    free(y);
}

typedef void spoiler(const fp4_tensor *w, size_t row, size_t col, rng *r);

static void check_format(fp4_format format, size_t kind, spoiler *spoil, rng *r)
{
    /* Some rows end inside a block, and some are too long to be packed on the stack at once. */
    static const size_t widths[] = {5, 64, 129, 176, 545, 33};
    const size_t rows = format == FP4_FP8_128X128 ? 130 : 35;
    const size_t cols = widths[(format + kind) % COUNT_OF(widths)];
    const random_weights w = random_weights_new(format, rows, cols, r);
    const fp4_tensor bad = copy_of(&w);
    float *x = random_floats(M * cols, r);
    float *values = calloc(rows * cols, sizeof *values);
    fp4_matmul_options options = activation_kinds[kind];

    memset(x + cols, 0, cols * sizeof *x); /* zeros must not hide it */
    spoil(&bad, rows - 1, cols - 1, r);
    if (format != FP4_FP8_128X128 || random_below(r, 2))
        spoil(&bad, random_below(r, 32), random_below(r, cols), r);
    assert_true(fp4_tensor_validate(&bad, NULL) != FP4_OK);

    float *expected = defined_matmul(x, M, spoil == spoil_code ? &bad : &w.tensor, &options);
    assert_ok(fp4_dequantize(values, FP4_F32, &bad, NULL));
    for (size_t i = 0; i < rows * cols; i++)
        for (size_t token = 0; isnan(values[i]) && token < M; token++)
            expected[token * rows + i / cols] = NAN;
    options.backend = backend_under_test();
    check_outputs(&bad, x, expected, &options);

    free(expected);
    free(values);
    free(x);
    free(bad.codes);
    free(bad.scales);
    random_weights_free(w);
}

TEST(invalid_scales)
{
    rng r = {1};

    for (fp4_format format = fp4_format_next(0); format; format = fp4_format_next(format))
        for (size_t kind = 0; fp4_format_describe(format)->scale_bytes && kind < KIND_COUNT; kind++)
            check_format(format, kind, spoil_scale, &r);
}

TEST(codes_for_nan_and_inf)
{
    rng r = {2};

    for (fp4_format format = fp4_format_next(0); format; format = fp4_format_next(format))
        if (fp4_format_describe(format)->element_bits == 8 && format != FP4_INT8_G32)
            for (size_t i = 0; i < 2 * KIND_COUNT; i++)
                check_format(format, i / 2, spoil_code, &r);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(invalid_scales),
        cmocka_unit_test(codes_for_nan_and_inf),
    };

    choose_backend(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
