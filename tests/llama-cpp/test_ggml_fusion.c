/* Layers as llama.cpp builds them take one step each, and what only resembles them is not fused. */
#include "scene.h"

#include <stdlib.h>

/* ggml looks GELU up in a table of f16. */
#define GELU_NOISE 1e-6

static void check(builder *build, int variant, int steps, double noise)
{
    assert_as_stock((scene){build, GGML_TYPE_NVFP4, 1, .variant = variant}, steps, noise);
    assert_as_stock((scene){build, GGML_TYPE_MXFP4, 37, .variant = variant}, steps, noise);
}

static tensor *tokens(scene *s, int64_t cols)
{
    return input(s, cols, s->tokens, 1);
}

static tensor *linear(scene *s, tensor *x, int64_t rows)
{
    tensor *product = ggml_mul_mat(s->nodes, weights(s, rows, 1), x);
    tensor *scaled = ggml_mul(s->nodes, product, parameter(s, 1, 1));

    return ggml_add(s->nodes, scaled, parameter(s, rows, 1));
}

static tensor *experts(scene *s, tensor *x, tensor *chosen, int64_t rows)
{
    struct ggml_context *c = s->nodes;
    tensor *product = ggml_mul_mat_id(c, weights(s, rows, EXPERTS), x, chosen);
    tensor *scales = ggml_reshape_3d(c, parameter(s, EXPERTS, 1), 1, EXPERTS, 1);

    scales = ggml_get_rows(c, ggml_repeat_4d(c, scales, 1, EXPERTS, s->tokens, 1), chosen);
    return ggml_add_id(c, ggml_mul(c, product, scales), parameter(s, rows, EXPERTS), chosen);
}

typedef enum residual_kind {
    SECOND_SOURCE,
    FIRST_SOURCE,
    STILL_NEEDED, /* so the sum cannot take its place */
    SAME_AS_INPUT,
    RESIDUAL_KINDS
} residual_kind;

static tensor *with_residual(scene *s)
{
    tensor *x = tokens(s, COLS);
    tensor *y = linear(s, x, COLS);
    tensor *residual = s->variant == SAME_AS_INPUT ? x : tokens(s, COLS);

    if (s->variant == FIRST_SOURCE)
        return ggml_add(s->nodes, residual, y);
    y = ggml_add(s->nodes, y, residual);
    return s->variant == STILL_NEEDED ? ggml_sub(s->nodes, y, residual) : y;
}

TEST(a_scale_a_bias_and_a_residual)
{
    for (int kind = 0; kind < RESIDUAL_KINDS; kind++)
        check(with_residual, kind, 1, ROUNDING_NOISE);
}

typedef enum glu_kind {
    SWIGLU,
    GEGLU,
    CLAMPED,
    GPT_OSS,
    /* These are not fused. */
    OTHER_SLOPE,
    REGLU,
    GLU_KINDS
} glu_kind;

static tensor *glu(const scene *s, tensor *gate, tensor *up)
{
    switch (s->variant) {
    case GEGLU:
        return ggml_geglu_split(s->nodes, gate, up);
    case CLAMPED:
        return ggml_swiglu_clamp(s->nodes, gate, up, 0.5F);
    case GPT_OSS:
        return ggml_swiglu_oai(s->nodes, gate, up, 1.702F, 1);
    case OTHER_SLOPE:
        return ggml_swiglu_oai(s->nodes, gate, up, 1, 1);
    case REGLU:
        return ggml_reglu_split(s->nodes, gate, up);
    default:
        return ggml_swiglu_split(s->nodes, gate, up);
    }
}

static tensor *gated(scene *s)
{
    tensor *x = tokens(s, COLS);
    tensor *gate = linear(s, x, ROWS);

    return glu(s, gate, linear(s, x, ROWS));
}

static tensor *gated_experts(scene *s)
{
    tensor *x = input(s, COLS, 1, s->tokens);
    tensor *chosen = choices(s, false);
    tensor *gate = experts(s, x, chosen, ROWS);

    return glu(s, gate, experts(s, x, chosen, ROWS));
}

TEST(a_gate_and_its_up_projection)
{
    for (int kind = 0; kind < GLU_KINDS; kind++) {
        const int steps = kind < OTHER_SLOPE ? 1 : 3;

        check(gated, kind, steps, kind == GEGLU ? GELU_NOISE : ROUNDING_NOISE);
        check(gated_experts, kind, steps, kind == GEGLU ? GELU_NOISE : ROUNDING_NOISE);
    }
}

/* Variant 1 of these two has the up projections first, which is not fused. */
static tensor *merged(scene *s)
{
    return ggml_glu(s->nodes, linear(s, tokens(s, COLS), 2L * ROWS), GGML_GLU_OP_SWIGLU,
                    s->variant);
}

static tensor *merged_experts(scene *s)
{
    tensor *x = input(s, COLS, 1, s->tokens);
    tensor *both = experts(s, x, choices(s, false), 2L * ROWS);
    tensor *halves[2];

    for (size_t i = 0; i < 2; i++)
        halves[i] = ggml_view_3d(s->nodes, both, ROWS, CHOSEN, s->tokens, both->nb[1], both->nb[2],
                                 i * ROWS * sizeof(float));
    return ggml_swiglu_split(s->nodes, halves[s->variant], halves[!s->variant]);
}

TEST(gates_and_up_projections_in_one_matrix)
{
    for (int is_swapped = 0; is_swapped < 2; is_swapped++) {
        check(merged, is_swapped, 1 + is_swapped, ROUNDING_NOISE);
        check(merged_experts, is_swapped, 1 + is_swapped, ROUNDING_NOISE);
    }
}

/* Variant 1 adds one choice twice and leaves another out. */
static tensor *summed_experts(scene *s)
{
    tensor *x = input(s, COLS, CHOSEN, s->tokens);
    tensor *outputs = experts(s, x, choices(s, false), ROWS);
    tensor *weighted = ggml_mul(s->nodes, outputs, input(s, 1, CHOSEN, s->tokens));
    tensor *sum = NULL;

    for (size_t i = 0; i < CHOSEN; i++) {
        tensor *rows = ggml_view_2d(s->nodes, weighted, ROWS, s->tokens, weighted->nb[2],
                                    (s->variant ? i % 2 : i) * weighted->nb[1]);

        sum = sum ? ggml_add(s->nodes, sum, rows) : rows;
    }
    return ggml_add(s->nodes, sum, tokens(s, ROWS));
}

TEST(the_weighted_sum_of_experts)
{
    check(summed_experts, 0, 1, ROUNDING_NOISE);
    check(summed_experts, 1, 2, ROUNDING_NOISE);
}

typedef enum lookalike {
    READ_TWICE,
    READ_BY_THE_CALLER,
    SCALE_FOR_EACH_ROW,
    BIAS_OF_ONE_VALUE,
    LOOKALIKES
} lookalike;

static tensor *unfusable(scene *s)
{
    tensor *product = ggml_mul_mat(s->nodes, weights(s, ROWS, 1), tokens(s, COLS));

    if (s->variant == BIAS_OF_ONE_VALUE)
        return ggml_add(s->nodes, product, parameter(s, 1, 1));

    tensor *scaled =
        ggml_mul(s->nodes, product, parameter(s, s->variant == SCALE_FOR_EACH_ROW ? ROWS : 1, 1));
    if (s->variant != READ_BY_THE_CALLER)
        return s->variant == READ_TWICE ? ggml_add(s->nodes, scaled, product) : scaled;
    ggml_build_forward_expand(s->graph, scaled);
    return product;
}

static tensor *glu_of_two_inputs(scene *s)
{
    tensor *gate = linear(s, tokens(s, COLS), ROWS);

    return glu(s, gate, linear(s, tokens(s, COLS), ROWS));
}

TEST(lookalikes_are_left_to_ggml)
{
    for (int kind = 0; kind < LOOKALIKES; kind++)
        check(unfusable, kind, 2, ROUNDING_NOISE);
    check(glu_of_two_inputs, SWIGLU, 3, ROUNDING_NOISE);
}

/* As an importance matrix does it: the scheduler then cuts the graph after each matmul. */
static bool watch_matmuls(tensor *node, bool is_asking, void *seen)
{
    if (is_asking)
        return node->op == GGML_OP_MUL_MAT;
    *(int *)seen += isfinite(ggml_get_data_f32(node)[ROWS - 1]) != 0;
    return true;
}

TEST(a_watched_node_is_written)
{
    scene s = {gated, GGML_TYPE_NVFP4, .tokens = 5};
    int seen = 0;

    set_up(&s);
    ggml_backend_sched_set_eval_callback(s.scheduler, watch_matmuls, &seen);
    assert_int_equal(run(&s), GGML_STATUS_SUCCESS);
    assert_int_equal(seen, 2);
    assert_true(noise_against_stock(&s) < ROUNDING_NOISE);
    tear_down(&s);
}

/* Two matmuls of one input. Variant 1 doubles that input in place between them. */
static tensor *shared_input(scene *s)
{
    struct ggml_context *c = s->nodes;
    tensor *x = tokens(s, COLS);
    tensor *first = ggml_mul_mat(c, weights(s, COLS, 1), x);

    ggml_build_forward_expand(s->graph, first);
    if (s->variant) {
        tensor *twos = ggml_clamp(c, ggml_relu(c, first), 2, 2);
        ggml_build_forward_expand(s->graph, ggml_mul_inplace(c, x, twos));
    }
    return ggml_mul_mat(c, weights(s, ROWS, 1), x);
}

TEST(activations_are_reused_only_while_they_are_current)
{
    scene s = {shared_input, GGML_TYPE_NVFP4, .tokens = 5};

    check(shared_input, 0, 2, ROUNDING_NOISE);
    check(shared_input, 1, 3, ROUNDING_NOISE);

    set_up(&s);
    assert_int_equal(run(&s), GGML_STATUS_SUCCESS);
    ggml_get_data_f32(s.y->src[1])[0] = NAN;
    assert_int_equal(run(&s), GGML_STATUS_FAILED);
    tear_down(&s);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_scale_a_bias_and_a_residual),
        cmocka_unit_test(a_gate_and_its_up_projection),
        cmocka_unit_test(gates_and_up_projections_in_one_matrix),
        cmocka_unit_test(the_weighted_sum_of_experts),
        cmocka_unit_test(lookalikes_are_left_to_ggml),
        cmocka_unit_test(a_watched_node_is_written),
        cmocka_unit_test(activations_are_reused_only_while_they_are_current),
    };

    load_backend("fast");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
