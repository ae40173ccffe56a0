/* Every micro-kernel of the backend that this CPU can run gives the bits of the scalar one. */
#include "support/harness.h"
#include "support/inputs.h"
#include "support/operands.h"

#include "matmul/activations.h"
#include "matmul/weights.h"

#include <stdlib.h>
#include <string.h>

/* Every batch up to here is tried, which is more than any register tile holds; and the tallest. */
#define EVERY_HEIGHT ((size_t)30)

typedef struct trial {
    fp4_panel panel;
    const fp4_packer *packer;
    float *x;
    fp4_matmul_options options;
    const float *start; /* of the sums */
} trial;

/* The batch lives in the workspace. */
static fp4_mc_block prepare(const trial *t, size_t rows)
{
    const fp4_activations *handle;

    assert_ok(fp4_activations_prepare(&handle, t->x, rows, t->panel.cols, &t->options));
    const fp4_packed_activations *x = (const void *)fp4_open_handle(handle);
    assert_int_equal(x->range_count, 1);
    return fp4_activations_block(x, x->ranges, 0);
}

/* The sums end where their memory does. The caller frees them. */
static guarded run(const fp4_microkernel *kernel, const trial *t, fp4_mc_block x)
{
    const guarded sums = guarded_new(x.rows * sizeof(fp4_accumulators));

    memcpy(sums.data, t->start, sums.size);
    kernel->multiply((void *)sums.data, &t->panel, x);
    return sums;
}

static void compare(const fp4_microkernel *kernel, const trial *t, fp4_mc_block x, guarded expected)
{
    const guarded sums = run(kernel, t, x);

    for (size_t i = 0; i < x.rows * FP4_NR; i++) {
        const float actual = float_at(sums.data, FP4_F32, i);
        const float wanted = float_at(expected.data, FP4_F32, i);

        if (output_bits(actual, FP4_F32) != output_bits(wanted, FP4_F32))
            fail_msg("%s, %s by blocks of %zu, %zu x %zu: sums[%zu][%zu] is %a, not %a",
                     kernel->name, t->panel.format->info.name, x.integer_block, x.rows,
                     t->panel.cols, i / FP4_NR, i % FP4_NR, (double)actual, (double)wanted);
    }
    guarded_free(sums);
}

static bool runs_here(const fp4_microkernel *kernel)
{
    return fp4_microkernel_runs(kernel, backend_under_test());
}

/* Counts into `runs`, for each row of the table. */
static void check_heights(size_t *runs, const trial *t)
{
    const size_t most_rows = fp4_mc_for(prepare(t, 1).integer_block);
    const fp4_mc_block tallest = prepare(t, most_rows);
    const fp4_arithmetic arithmetic = fp4_arithmetic_for(t->panel.format, tallest.integer_block);
    const fp4_microkernel *scalar = fp4_find_microkernel(t->packer, arithmetic, FP4_BACKEND_SCALAR);
    const guarded expected = run(scalar, t, tallest);

    assert_int_equal(scalar->backend, FP4_BACKEND_SCALAR);
    runs[scalar - fp4_microkernels]++;
    for (size_t rows = 1; rows <= EVERY_HEIGHT + 1; rows++) {
        const fp4_mc_block x = prepare(t, rows <= EVERY_HEIGHT ? rows : most_rows);

        for (const fp4_microkernel *kernel = fp4_microkernels; kernel->name; kernel++) {
            if (kernel == scalar || kernel->packer != t->packer ||
                kernel->arithmetic != arithmetic || !runs_here(kernel))
                continue;
            compare(kernel, t, x, expected);
            runs[kernel - fp4_microkernels]++;
        }
    }
    guarded_free(expected);
}

/* This frees x, which has rows for the tallest batch. */
static void check_panel(size_t *runs, fp4_view rows, float *x, size_t kind, rng *r)
{
    const fp4_packer *packer = fp4_find_packer(rows.format);
    const size_t kr_bytes = packer->kr_bytes(rows.format);
    const size_t row_bytes = fp4_row_code_bytes(rows.format, rows.cols);
    const size_t steps = fp4_divide_up(8 * row_bytes, FP4_KR * rows.format->info.element_bits);
    const guarded codes = guarded_new(steps * kr_bytes);
    const guarded scales = guarded_new(fp4_panel_scale_bytes(rows.format, rows.cols));
    float *start = random_floats(FP4_MAX_MC * FP4_NR, r);
    trial t = {{rows.format, codes.data, scales.data, rows.cols, .kr_bytes = kr_bytes},
               packer,
               x,
               activation_kinds[kind],
               start};

    fp4_pack_rows(&t.panel, 0, &rows, 0, packer, &fp4_scalar_stages);
    t.panel.is_valid =
        random_below(r, 3) != 0; /* which they all are, though kernels may not know */
    guarded_make_read_only(codes);
    guarded_make_read_only(scales);
    assert_ok(fp4_workspace_size(&t.options.workspace_bytes, FP4_MAX_MC, rows.cols, &t.options));
    t.options.workspace = malloc(t.options.workspace_bytes);
    check_heights(runs, &t);
    free(t.options.workspace);
    free(x);
    free(start);
    guarded_free(scales);
    guarded_free(codes);
}

/* A whole span, and any part of a second. */
static size_t random_cols(rng *r)
{
    return FP4_SPAN + 1 + random_below(r, FP4_SPAN);
}

static void check_format(size_t *runs, fp4_format format, size_t kind, rng *r)
{
    const random_weights w = random_weights_new(format, FP4_NR, random_cols(r), r);
    fp4_view view;

    assert_ok(fp4_view_tensor(&view, &w.tensor));
    check_panel(runs, view, random_floats(FP4_MAX_MC * view.cols, r), kind, r);
    random_weights_free(w);
}

/*
 * Kernels keep sums in 16 or 32 bits. So each row of weights repeats one extreme code, under equal
 * scales with every mantissa bit set, and the activations are all of the largest magnitude.
 */
static void check_extremes(size_t *runs, fp4_format format, size_t kind, rng *r)
{
    static const uint8_t extremes[] = {0x77, 0xFF, 0x88, 0x80, 0x7F};
    float *x = calloc(FP4_MAX_MC * FP4_SPAN, sizeof *x);
    fp4_tensor w;
    fp4_view view;

    assert_ok(fp4_tensor_alloc(&w, format, FP4_NR, FP4_SPAN));
    for (size_t row = 0; row < w.rows; row++)
        memset(w.codes + row * w.codes_stride, extremes[row % COUNT_OF(extremes)], w.codes_stride);
    memset(w.scales, 0x3F, w.rows * w.scales_stride);
    for (size_t row = 0; row < FP4_MAX_MC; row++) {
        const uint64_t signs = row % 3 == 2 ? random_bits(r) : 0 - (uint64_t)(row % 3);

        for (size_t col = 0; col < FP4_SPAN; col++)
            x[row * FP4_SPAN + col] = signs >> col % 8 & 1 ? -127 : 127;
    }
    assert_ok(fp4_view_tensor(&view, &w));
    check_panel(runs, view, x, kind, r);
    fp4_tensor_free(&w);
}

static void check_floats(size_t *runs, fp4_dtype dtype, size_t kind, rng *r)
{
    const size_t cols = random_cols(r);
    float *values = random_floats(FP4_NR * cols, r);
    uint8_t *stored = malloc(FP4_NR * cols * size_of_dtype(dtype));
    fp4_view view;

    store_as(stored, dtype, values, FP4_NR * cols);
    assert_ok(fp4_view_floats(&view, &(fp4_float_matrix){stored, dtype, FP4_NR, cols, 0}));
    check_panel(runs, view, random_floats(FP4_MAX_MC * view.cols, r), kind, r);
    free(stored);
    free(values);
}

TEST(every_kernel_matches_its_reference)
{
    size_t count = 0;
    rng r = {1};

    while (fp4_microkernels[count].name)
        count++;
    size_t *runs = calloc(count + 1, sizeof *runs);

    for (fp4_format format = fp4_format_next(0); format; format = fp4_format_next(format)) {
        for (size_t kind = 0; kind < KIND_COUNT; kind++) {
            /* A span's way depends on the spread of its scales, which each tensor draws anew. */
            const bool has_spans =
                activation_kinds[kind].activations == FP4_ACT_INT8_FAST &&
                fp4_arithmetic_for(fp4_format_find(format), FP4_SPAN) == FP4_INTEGER_SPANS;

            for (size_t i = 0; i < (has_spans ? 12 : 1); i++)
                check_format(runs, format, kind, &r);
            if (fp4_fits_integers(fp4_format_find(format)))
                check_extremes(runs, format, kind, &r);
        }
    }
    for (size_t i = 0; i < 3 * KIND_COUNT; i++)
        check_floats(runs, (fp4_dtype)(i % 3), i / 3, &r);
    for (size_t i = 0; i < count; i++) {
        print_message("%-28s %zu runs\n", fp4_microkernels[i].name, runs[i]);
        assert_int_equal(runs[i] > 0, runs_here(&fp4_microkernels[i]));
    }
    free(runs);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_kernel_matches_its_reference)};

    choose_backend(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
