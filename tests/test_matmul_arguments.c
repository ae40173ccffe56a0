/*
 * What weights cost and promise; and that a matmul with a bad argument says so, and writes nothing.
 */
#include "support/harness.h"
#include "support/operands.h"
#include "support/pool.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define M    ((size_t)3)
#define ROWS ((size_t)40)
#define COLS ((size_t)64)

static float x[M][COLS];
static float y[M * ROWS * COLS];
static uint8_t workspace[8192];
static fp4_tensor tensor;
static fp4_weights *weights;

static int set_up(void **state)
{
    (void)state;
    memset(x, 0, sizeof x);
    memset(y, 0x55, sizeof y);
    return fp4_tensor_alloc(&tensor, FP4_NVFP4, ROWS, COLS) ||
           fp4_weights_pack(&weights, &tensor, NULL);
}

/* Fails the test if anything was written. */
static int tear_down(void **state)
{
    (void)state;
    fp4_weights_free(weights);
    fp4_tensor_free(&tensor);
    for (size_t i = 0; i < COUNT_OF(y); i++)
        assert_int_equal(bits_of(y[i]), 0x55555555);
    return 0;
}

static void assert_options_refused(const fp4_matmul_options *options, fp4_status expected)
{
    const fp4_routing routing = {&weights, 1, (const int32_t[M]){0}, 1, false, 0, NULL};

    assert_status(fp4_matmul(y, x, M, weights, options), expected);
    assert_status(fp4_matmul_experts(y, x, M, &routing, options), expected);
}

#define assert_refused(expected, ...)                                                              \
    assert_options_refused(&(fp4_matmul_options){__VA_ARGS__}, expected)

TEST(bad_options)
{
    assert_refused(FP4_ERROR_UNKNOWN_ACTIVATIONS, .activations = 4);
    assert_refused(FP4_ERROR_UNKNOWN_DTYPE, .dtype = 3);
    assert_refused(FP4_ERROR_BACKEND_UNAVAILABLE, .backend = fp4_backend_available(FP4_BACKEND_NEON)
                                                                 ? FP4_BACKEND_AVX2
                                                                 : FP4_BACKEND_NEON);
    assert_refused(FP4_ERROR_SHORT_STRIDE, .x_stride = COLS);
    assert_refused(FP4_ERROR_SHORT_STRIDE, .y_stride = ROWS);
    assert_refused(FP4_ERROR_SIZE_OVERFLOW, .y_stride = SIZE_MAX / 2);
    assert_refused(FP4_ERROR_UNUSED_ACTIVATION_OPTIONS, .activation_format = FP4_NVFP4);
    assert_refused(FP4_ERROR_UNUSED_ACTIVATION_OPTIONS, FP4_ACT_INT8, .activation_scale = 1);
    assert_refused(FP4_ERROR_UNKNOWN_FORMAT, .activations = FP4_ACT_QUANTIZED);
    assert_refused(FP4_ERROR_SPLIT_TILE, FP4_ACT_QUANTIZED, .activation_format = FP4_LUT3);
    assert_refused(FP4_ERROR_SPLIT_TILE, FP4_ACT_QUANTIZED, .activation_format = FP4_NVFP4,
                   .activation_rule = FP4_SCALE_TILED);
    assert_refused(FP4_ERROR_RULE_MISMATCH, FP4_ACT_QUANTIZED, .activation_format = FP4_IF4,
                   .activation_rule = FP4_SCALE_EVEN);
    assert_refused(FP4_ERROR_BAD_TENSOR_SCALE, FP4_ACT_QUANTIZED, .activation_format = FP4_IF4,
                   .activation_scale = -1);
}

TEST(bad_outputs)
{
    const fp4_status bad = FP4_ERROR_BAD_GLU;
    const fp4_glu swiglu = {.function = FP4_GLU_SWIGLU};
    fp4_matmul_options options = {.workspace = workspace, .workspace_bytes = sizeof workspace};
    const fp4_activations *activations;
    fp4_weights *odd;

    assert_refused(FP4_ERROR_UNKNOWN_DTYPE, .y_dtype = 3);
    assert_refused(FP4_ERROR_SHORT_STRIDE, .y_dtype = FP4_F16, .y_stride = 2 * ROWS - 1);
    assert_refused(FP4_ERROR_SHORT_STRIDE, .glu = swiglu, .y_stride = 2 * ROWS - 1);
    assert_refused(bad, .glu = {.function = 4});
    assert_refused(bad, .glu = {.is_interleaved = true});
    assert_refused(bad, .glu = {.limit = 7});
    assert_refused(bad, .glu = {FP4_GLU_SWIGLU, .limit = -1});
    assert_refused(bad, .glu = {FP4_GLU_GPT_OSS, .limit = NAN});
    assert_refused(bad, .up = {.weights = &weights});
    assert_refused(bad, .glu = swiglu, .up = {.bias = *x});
    assert_refused(bad, .glu = swiglu, .up = {.scales = *x});
    assert_refused(bad, .glu = {FP4_GLU_SWIGLU, .is_interleaved = true},
                   .up = {.weights = &weights});
    assert_refused(FP4_ERROR_NULL_POINTER, .glu = swiglu,
                   .up = {.weights = (fp4_weights *[]){NULL}});

    options.glu = swiglu;
    assert_ok(fp4_activations_prepare(&activations, x, M, COLS, &options));
    assert_status(fp4_matmul_rows(y, activations, weights, 1, ROWS / 2, &options),
                  FP4_ERROR_ROW_RANGE);
    assert_ok(fp4_weights_borrow_floats(&odd, &(fp4_float_matrix){x, FP4_F32, 3, COLS, 0}));
    assert_status(fp4_matmul(y, x, M, odd, &options), bad);
    assert_refused(FP4_ERROR_SHAPE_MISMATCH, .glu = swiglu, .up = {.weights = &odd});
    fp4_weights_free(odd);
}

TEST(a_glu_checks_the_row_scales_of_both_its_inputs)
{
    fp4_matmul_options options = {.workspace = workspace, .workspace_bytes = sizeof workspace};
    const fp4_activations *activations;
    fp4_tensor scaled = tensor;
    fp4_weights *borrowed;
    float row_scales[ROWS];

    scaled.row_scales = row_scales;
    assert_ok(fp4_weights_borrow(&borrowed, &scaled));
    assert_ok(fp4_activations_prepare(&activations, x, M, COLS, &options));
    for (size_t i = 0; i < 4; i++) {
        /* The rows of output 3: a gate and an up projection, apart and then interleaved. */
        const size_t bad = (const size_t[]){3, ROWS / 2 + 3, 6, 7}[i];

        for (size_t row = 0; row < ROWS; row++)
            row_scales[row] = row == bad ? 0 : 1;
        options.glu = (fp4_glu){FP4_GLU_SWIGLU, .is_interleaved = i >= 2};
        assert_status(fp4_matmul_rows(y, activations, borrowed, 3, 1, &options),
                      FP4_ERROR_BAD_TENSOR_SCALE);
    }
    fp4_weights_free(borrowed);
}

/* A sum starts by clearing y, which must wait for every check. */
TEST(bad_weighted_sums_of_experts)
{
    fp4_weights *experts[] = {weights, NULL};
    int32_t choices[M] = {0};
    float factors[M] = {0};
    const fp4_routing routing = {experts, 2, choices, 1, .weights = factors};

    assert_status(fp4_matmul_experts(y, x, M, &routing, &(fp4_matmul_options){.y_dtype = FP4_BF16}),
                  FP4_ERROR_SUM_NEEDS_F32);
    assert_status(fp4_matmul_experts(y, x, M, &routing, &(fp4_matmul_options){.y_stride = ROWS}),
                  FP4_ERROR_SHORT_STRIDE);
    assert_status(fp4_matmul_experts(NULL, x, M, &routing, NULL), FP4_ERROR_NULL_POINTER);
    for (size_t i = 0; i < 2; i++) {
        factors[M - 1] = i ? NAN : -INFINITY;
        assert_status(fp4_matmul_experts(y, x, M, &routing, NULL), FP4_ERROR_NOT_FINITE);
    }
    factors[M - 1] = 1;
    choices[M - 1] = 1;
    assert_status(fp4_matmul_experts(y, x, M, &routing, NULL), FP4_ERROR_NULL_POINTER);
    choices[M - 1] = 2;
    assert_status(fp4_matmul_experts(y, x, M, &routing, NULL), FP4_ERROR_EXPERT_INDEX);
    choices[M - 1] = 0;
    x[M - 1][0] = NAN;
    assert_status(fp4_matmul_experts(y, x, M, &routing, NULL), FP4_ERROR_NOT_FINITE);
}

TEST(bad_lookups)
{
    const int32_t rows[] = {0, 1, ROWS, 0, -1};

    assert_status(fp4_weights_lookup(y, FP4_F32, weights, rows, 3, NULL), FP4_ERROR_ROW_RANGE);
    assert_status(fp4_weights_lookup(y, FP4_F32, weights, rows + 3, 2, NULL), FP4_ERROR_ROW_RANGE);
    assert_status(fp4_weights_lookup(y, 3, weights, rows, 2, NULL), FP4_ERROR_UNKNOWN_DTYPE);
    assert_status(
        fp4_weights_lookup(y, FP4_F32, weights, rows, 2, &(fp4_dequantize_options){.stride = COLS}),
        FP4_ERROR_SHORT_STRIDE);
    assert_status(fp4_weights_lookup(NULL, FP4_F32, weights, rows, 2, NULL),
                  FP4_ERROR_NULL_POINTER);
    assert_status(fp4_weights_lookup(y, FP4_F32, NULL, rows, 2, NULL), FP4_ERROR_NULL_POINTER);
    assert_status(fp4_weights_lookup(y, FP4_F32, weights, NULL, 2, NULL), FP4_ERROR_NULL_POINTER);
    assert_ok(fp4_weights_lookup(NULL, FP4_F32, weights, NULL, 0, NULL));
}

TEST(activations_that_are_not_finite)
{
    for (size_t i = 0; i < 2; i++) {
        x[M - 1][COLS - 1] = i ? NAN : -INFINITY;
        assert_refused(FP4_ERROR_NOT_FINITE, .activations = FP4_ACT_FLOAT);
        assert_refused(FP4_ERROR_NOT_FINITE, .activations = FP4_ACT_INT8);
        assert_refused(FP4_ERROR_NOT_FINITE, .activations = FP4_ACT_INT8_FAST);
        assert_refused(FP4_ERROR_NOT_FINITE, FP4_ACT_QUANTIZED, .activation_format = FP4_MXFP4);
        assert_status(fp4_weighted_sum(y, &x[M - 1][COLS - ROWS], 1, &tensor, NULL),
                      FP4_ERROR_NOT_FINITE);
    }
}

TEST(workspaces)
{
    const fp4_activations *activations;
    size_t bytes;

    assert_ok(fp4_workspace_size(&bytes, M, COLS, NULL));
    assert_refused(FP4_ERROR_SHORT_WORKSPACE, .workspace = workspace, .workspace_bytes = bytes - 1);
    assert_status(fp4_activations_prepare(&activations, x, M, COLS, NULL),
                  FP4_ERROR_SHORT_WORKSPACE);
    assert_null(activations);
    assert_status(fp4_workspace_size(&bytes, 1, SIZE_MAX, NULL), FP4_ERROR_SIZE_OVERFLOW);
    assert_status(fp4_matmul(y, x, SIZE_MAX / 8, weights, NULL), FP4_ERROR_SIZE_OVERFLOW);
}

TEST(out_of_memory)
{
    fp4_weights *other;

    if (!refuse_allocations(true))
        skip();
    const fp4_status statuses[] = {fp4_matmul(y, x, M, weights, NULL),
                                   fp4_weights_pack(&other, &tensor, NULL),
                                   fp4_weights_borrow(&other, &tensor)};
    refuse_allocations(false);
    for (size_t i = 0; i < COUNT_OF(statuses); i++)
        assert_status(statuses[i], FP4_ERROR_OUT_OF_MEMORY);
}

TEST(shapes_and_ranges)
{
    const fp4_matmul_options options = {.workspace = workspace,
                                        .workspace_bytes = sizeof workspace};
    const fp4_activations *activations;

    assert_ok(fp4_activations_prepare(&activations, x, M, COLS - 1, &options));
    assert_status(fp4_matmul_rows(y, activations, weights, 0, ROWS, NULL),
                  FP4_ERROR_SHAPE_MISMATCH);
    assert_ok(fp4_activations_prepare(&activations, x, M, COLS, &options));
    assert_status(fp4_matmul_rows(y, activations, weights, 1, ROWS, NULL), FP4_ERROR_ROW_RANGE);
    assert_status(fp4_matmul_rows(y, activations, weights, 1, SIZE_MAX, NULL), FP4_ERROR_ROW_RANGE);
    assert_ok(fp4_matmul_rows(y, activations, weights, ROWS, 0, NULL));
    assert_status(fp4_dequantize_chosen(y, FP4_F32, &tensor, (const int32_t[]){0, ROWS}, 2, NULL),
                  FP4_ERROR_ROW_RANGE);
    assert_status(fp4_dequantize_chosen(y, FP4_F32, &tensor, (const int32_t[]){0, -1}, 2, NULL),
                  FP4_ERROR_ROW_RANGE);
    assert_status(fp4_tensor_slice(&(fp4_tensor){0}, &tensor, ROWS, 1), FP4_ERROR_ROW_RANGE);
}

TEST(activations_end_when_their_workspace_is_reused)
{
    const fp4_matmul_options options = {.workspace = workspace,
                                        .workspace_bytes = sizeof workspace};
    const fp4_routing routing = {&weights, 1, (const int32_t[M]){0}, 1, false, 0, NULL};
    const fp4_activations *activations;
    float other[M * ROWS];

    for (int i = 0; i < 2; i++) {
        assert_ok(fp4_activations_prepare(&activations, x, 1, COLS, &options));
        assert_ok(i ? fp4_matmul(other, x, M, weights, &options)
                    : fp4_matmul_experts(other, x, M, &routing, &options));
        assert_status(fp4_matmul_rows(y, activations, weights, 0, ROWS, NULL),
                      FP4_ERROR_STALE_ACTIVATIONS);
    }
}

static fp4_matmul_options workspace_at(uint8_t *memory, size_t m, size_t cols)
{
    fp4_matmul_options options = {0};

    options.workspace = memory;
    assert_ok(fp4_workspace_size(&options.workspace_bytes, m, cols, NULL));
    return options;
}

static void assert_stale(const fp4_activations *activations)
{
    assert_status(fp4_matmul_rows(y, activations, weights, 0, ROWS, NULL),
                  FP4_ERROR_STALE_ACTIVATIONS);
}

/* The workspace is not initialised, so that memory checkers see the first use of one. */
TEST(preparing_again_ends_every_earlier_handle)
{
    fp4_matmul_options options = workspace_at(NULL, M, COLS);
    const size_t rounds = sizeof(void *) == 8 ? 70000 : 255; /* past 16 bits where there are 24 */
    const fp4_activations *first;
    const fp4_activations *latest;
    float out[M * ROWS];

    options.workspace = malloc(options.workspace_bytes);
    assert_ok(fp4_activations_prepare(&first, x, 1, COLS, &options));
    latest = first;
    for (size_t i = 0; i < rounds; i++) {
        const fp4_activations *previous = latest;

        if (i % 1000 == 7)
            assert_ok(fp4_matmul(out, x, M, weights, &options));
        assert_ok(fp4_activations_prepare(&latest, x, 1 + i % 3 / 2, COLS, &options));
        assert_stale(first);
        assert_stale(previous);
        assert_ok(fp4_matmul_rows(out, latest, weights, 0, 0, NULL));
    }
    free(options.workspace);
}

TEST(clearing_the_workspace_does_not_bring_handles_back)
{
    const fp4_matmul_options options = workspace_at(workspace, 1, COLS);
    const fp4_activations *handles[2];

    for (size_t i = 0; i < 2; i++) {
        memset(workspace, 0, sizeof workspace);
        x[0][COLS - 1] = (float)i;
        assert_ok(fp4_activations_prepare(&handles[i], x, 1, COLS, &options));
    }
    if (sizeof(void *) == 8) /* with 8 bits, one address in 256 would collide */
        assert_stale(handles[0]);
}

TEST(a_failed_call_ends_handles_only_if_it_wrote)
{
    fp4_matmul_options options = workspace_at(workspace, M, COLS);
    const fp4_activations *activations;
    const fp4_activations *failed;
    float out[M * ROWS];

    assert_ok(fp4_activations_prepare(&activations, x, M, COLS, &options));
    assert_status(fp4_activations_prepare(&failed, x, M + 1, COLS, &options),
                  FP4_ERROR_SHORT_WORKSPACE);
    assert_ok(fp4_matmul_rows(out, activations, weights, 0, ROWS, NULL));
    x[M - 1][0] = NAN;
    assert_status(fp4_activations_prepare(&failed, x, M, COLS, &options), FP4_ERROR_NOT_FINITE);
    assert_stale(activations);
}

/*
 * The second call is a short one that fits inside the first one's data, or a tall one that leaves
 * long stretches of its workspace unwritten, or the same with NaN in every other row.
 */
static void use_workspace(uint8_t *memory, size_t kind)
{
    static float twos[120][32];
    const size_t m = kind == 0 ? 1 : COUNT_OF(twos);
    const fp4_matmul_options options = workspace_at(memory, m, 32);
    const fp4_activations *activations;

    for (size_t row = 0; row < m; row++)
        for (size_t col = 0; col < 32; col++)
            twos[row][col] = kind == 2 && row % 2 ? NAN : 2;
    assert_status(fp4_activations_prepare(&activations, twos, m, 32, &options),
                  kind == 2 ? FP4_ERROR_NOT_FINITE : FP4_OK);
}

/* Prepares a row of ones, lets another call use memory at each offset around it, and sums them. */
static void check_overlaps(size_t cols)
{
    static uint8_t arena[1 << 17];
    static float ones[1024];
    const size_t start = 24001;
    const fp4_matmul_options options = workspace_at(arena + start, 1, cols);
    fp4_weights *summing;
    fp4_tensor row;

    for (size_t i = 0; i < cols; i++)
        ones[i] = 1;
    assert_ok(fp4_tensor_alloc(&row, FP4_MXFP4, 1, cols));
    assert_ok(fp4_quantize(&row, ones, FP4_F32, NULL));
    assert_ok(fp4_weights_borrow(&summing, &row));
    for (size_t offset = 0; offset < start + options.workspace_bytes + 100; offset += 61) {
        for (size_t kind = 0; kind < 3; kind++) {
            const size_t end = offset + workspace_at(NULL, kind == 0 ? 1 : 120, 32).workspace_bytes;
            const bool overlaps = end > start && offset < start + options.workspace_bytes;
            const fp4_activations *activations;
            float sum = 0;

            assert_ok(fp4_activations_prepare(&activations, ones, 1, cols, &options));
            use_workspace(arena + offset, kind);

            const fp4_status status = fp4_matmul_rows(&sum, activations, summing, 0, 1, NULL);
            assert_status(status, overlaps && status ? FP4_ERROR_STALE_ACTIVATIONS : FP4_OK);
            assert_same_float(sum, status ? 0 : (float)cols);
        }
    }
    fp4_weights_free(summing);
    fp4_tensor_free(&row);
}

TEST(overlapping_workspaces_give_the_right_result_or_none)
{
    check_overlaps(64);
    check_overlaps(1024);
}

TEST(small_work_stays_on_the_calling_thread)
{
    size_t tasks = 0;
    const fp4_parallel_for pool = two_threads(&tasks);
    fp4_weights *const experts[] = {weights, weights};
    const fp4_routing routing = {experts, 2, (const int32_t[]){0, 1}, 2, false, 0, NULL};
    static const float probabilities[16 * ROWS];
    float out[16 * COLS];

    assert_ok(fp4_matmul_experts(out, x, 1, &routing, &(fp4_matmul_options){.parallel_for = pool}));
    assert_ok(fp4_weighted_sum(out, probabilities, 16, &tensor,
                               &(fp4_weighted_sum_options){.parallel_for = pool}));
    assert_int_equal(tasks, 0);
}

TEST(routes_that_lead_nowhere)
{
    fp4_weights *experts[] = {weights, NULL};
    int32_t choices[] = {0, 1};
    fp4_routing routing = {experts, 1, choices, 2, false, 0, NULL};
    fp4_tensor shorter;

    assert_status(fp4_matmul_experts(y, x, 1, &routing, NULL), FP4_ERROR_EXPERT_INDEX);
    choices[1] = -2;
    assert_status(fp4_matmul_experts(y, x, 1, &routing, NULL), FP4_ERROR_EXPERT_INDEX);
    choices[1] = 1;
    routing.expert_count = 2;
    assert_status(fp4_matmul_experts(y, x, 1, &routing, NULL), FP4_ERROR_NULL_POINTER);
    assert_ok(fp4_tensor_slice(&shorter, &tensor, 0, ROWS - 1));
    assert_ok(fp4_weights_borrow(&experts[1], &shorter));
    assert_status(fp4_matmul_experts(y, x, 1, &routing, NULL), FP4_ERROR_SHAPE_MISMATCH);
    fp4_weights_free(experts[1]);
}

TEST(null_pointers)
{
    const fp4_status null = FP4_ERROR_NULL_POINTER;
    fp4_weights *other = weights;

    assert_status(fp4_weights_pack(NULL, &tensor, NULL), null);
    assert_status(fp4_weights_pack(&other, NULL, NULL), null);
    assert_null(other);
    assert_status(fp4_weights_borrow(NULL, &tensor), null);
    assert_status(fp4_weights_borrow(&other, NULL), null);
    assert_null(fp4_weights_describe(NULL));
    assert_status(fp4_matmul(NULL, x, M, weights, NULL), null);
    assert_status(fp4_matmul(y, NULL, M, weights, NULL), null);
    assert_status(fp4_matmul(y, x, M, NULL, NULL), null);
    assert_status(fp4_matmul_rows(y, NULL, weights, 0, 1, NULL), null);
    assert_status(fp4_workspace_size(NULL, M, COLS, NULL), null);
    assert_status(fp4_activations_prepare(NULL, x, M, COLS, NULL), null);
    assert_status(fp4_matmul_experts(y, x, M, NULL, NULL), null);
    assert_status(
        fp4_matmul_experts(y, x, M, &(fp4_routing){&weights, 1, NULL, 1, false, 0, NULL}, NULL),
        null);
    assert_status(fp4_weighted_sum(NULL, x[0], 1, &tensor, NULL), null);
    assert_status(fp4_weighted_sum(y, NULL, 1, &tensor, NULL), null);
    assert_status(fp4_weighted_sum(y, x[0], 1, NULL, NULL), null);
    assert_status(fp4_dequantize_chosen(y, FP4_F32, &tensor, NULL, 1, NULL), null);
    assert_status(fp4_tensor_slice(NULL, &tensor, 0, 1), null);
    assert_ok(fp4_matmul(NULL, NULL, 0, weights, NULL));
}

TEST(bad_row_scales)
{
    const fp4_status bad = FP4_ERROR_BAD_TENSOR_SCALE;
    float row_scales[ROWS] = {1};
    fp4_weights *other;

    tensor.row_scales = row_scales;
    assert_status(fp4_tensor_validate(&tensor, NULL), bad);
    assert_status(fp4_dequantize(y, FP4_F32, &tensor, NULL), bad);
    assert_status(fp4_dequantize_chosen(y, FP4_F32, &tensor, (const int32_t[]){0, 1}, 2, NULL),
                  bad);
    assert_status(fp4_weighted_sum(y, x[0], 1, &tensor, NULL), bad);
    assert_status(fp4_weights_pack(&other, &tensor, NULL), bad);
    assert_ok(fp4_weights_borrow(&other, &tensor));
    assert_status(fp4_matmul(y, x, M, other, NULL), bad);
    fp4_weights_free(other);
}

TEST(packing_costs_at_most_two_percent)
{
    rng r = {1};

    for (size_t cols = 0; cols < 1100; cols += 1 + random_below(&r, 9)) {
        const random_weights w =
            random_weights_new(random_format(&r), 100 + random_below(&r, 200), cols, &r);
        const size_t rows = w.tensor.rows;
        const size_t stored =
            rows * (w.codes.row_bytes + (w.tensor.row_scales ? sizeof(float) : 0)) +
            w.scales.rows * w.scales.row_bytes;
        const bool is_widened = fp4_format_describe(w.tensor.format)->element_bits == 3;
        fp4_weights *packed;

        assert_ok(fp4_weights_pack(&packed, &w.tensor, NULL));
        const fp4_weights_info *info = fp4_weights_describe(packed);
        assert_true(info->format == w.tensor.format && info->rows == rows && info->cols == cols);
        assert_true(cols < 800 || w.tensor.format > FP4_IF4 ||
                    info->packed_rows == rows - rows % 32);
        assert_in_range(info->bytes, stored, stored + stored / (is_widened ? 3 : 50) + 320);
        fp4_weights_free(packed);
        random_weights_free(w);
    }
}

TEST(packed_weights_outlive_their_tensor)
{
    rng r = {2};
    float *ones = x[0];

    for (size_t i = 0; i < COLS; i++)
        ones[i] = 1;
    for (int i = 0; i < 8; i++) {
        const random_weights w = random_weights_new(FP4_NVFP4, ROWS, COLS, &r);
        float results[2][ROWS];
        fp4_weights *packed;

        assert_ok(fp4_weights_pack(&packed, &w.tensor, NULL));
        assert_ok(fp4_matmul(results[0], ones, 1, packed, NULL));
        if (w.tensor.row_scales)
            memset(w.tensor.row_scales, 0, ROWS * sizeof(float));
        random_weights_free(w);
        assert_ok(fp4_matmul(results[1], ones, 1, packed, NULL));
        assert_memory_equal(results[0], results[1], sizeof results[0]);
        fp4_weights_free(packed);
    }
}

#define WRITES_NOTHING(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WRITES_NOTHING(bad_options),
        WRITES_NOTHING(bad_outputs),
        WRITES_NOTHING(a_glu_checks_the_row_scales_of_both_its_inputs),
        WRITES_NOTHING(bad_weighted_sums_of_experts),
        WRITES_NOTHING(bad_lookups),
        WRITES_NOTHING(activations_that_are_not_finite),
        WRITES_NOTHING(workspaces),
        WRITES_NOTHING(out_of_memory),
        WRITES_NOTHING(shapes_and_ranges),
        WRITES_NOTHING(routes_that_lead_nowhere),
        WRITES_NOTHING(activations_end_when_their_workspace_is_reused),
        WRITES_NOTHING(preparing_again_ends_every_earlier_handle),
        WRITES_NOTHING(clearing_the_workspace_does_not_bring_handles_back),
        WRITES_NOTHING(a_failed_call_ends_handles_only_if_it_wrote),
        WRITES_NOTHING(overlapping_workspaces_give_the_right_result_or_none),
        WRITES_NOTHING(small_work_stays_on_the_calling_thread),
        WRITES_NOTHING(null_pointers),
        WRITES_NOTHING(bad_row_scales),
        cmocka_unit_test(packing_costs_at_most_two_percent),
        cmocka_unit_test(packed_weights_outlive_their_tensor),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
