/* A mixture of experts gives, for each choice, what the matmul is defined to be. */
#include "support/harness.h"
#include "support/host_mode.h"
#include "support/operands.h"
#include "support/pool.h"

#include <stdlib.h>
#include <string.h>

typedef struct mixture {
    size_t experts;
    size_t tokens;
    size_t per_token;
    size_t rows;
    size_t cols;
} mixture;

static void check_outputs(const float *y, const float *x, mixture shape, const random_weights *w,
                          const fp4_routing *routing, const fp4_matmul_options *options)
{
    for (size_t i = 0; i < shape.tokens * shape.per_token; i++) {
        const size_t expert = (size_t)routing->choices[i];
        const size_t input = routing->input_per_choice ? i : i / shape.per_token;
        const operand token = operand_of_activations(x + input * shape.cols, shape.cols, options);

        for (size_t row = 0; row < shape.rows; row++) {
            if (routing->choices[i] == FP4_NO_EXPERT) {
                assert_int_equal(bits_of(y[i * shape.rows + row]), UINT32_MAX);
                continue;
            }

            const operand weights = operand_of_weights(&w[expert].tensor, row);

            assert_same_float(y[i * shape.rows + row],
                              defined_output(weights, token) +
                                  options->bias[expert * shape.rows + row]);
            operand_free(weights);
        }
        operand_free(token);
    }
}

/* Each token adds its experts in the order of their indexes, and equal ones as it chose them. */
static void sum_choices(float *sums, const float *outputs, mixture shape,
                        const fp4_routing *routing)
{
    for (size_t expert = 0; expert < shape.experts; expert++) {
        for (size_t i = 0; i < shape.tokens * shape.per_token; i++) {
            float *sum = sums + i / shape.per_token * shape.rows;

            for (size_t row = 0; routing->choices[i] == (int32_t)expert && row < shape.rows; row++)
                sum[row] = fmaf(outputs[i * shape.rows + row], routing->weights[i], sum[row]);
        }
    }
}

/* `outputs` are those of each choice, which have been checked. */
static void check_weighted_sum(const float *outputs, const float *x, mixture shape,
                               fp4_routing routing, fp4_matmul_options options, rng *r)
{
    const size_t count = shape.tokens * shape.per_token;
    const strided y = strided_new(shape.tokens, shape.rows * sizeof(float), random_below(r, 6));
    float *expected = random_floats(shape.tokens * shape.rows, r);
    float *factors = random_floats(count, r);

    for (size_t i = 0; i < count; i++)
        factors[i] = routing.choices[i] == FP4_NO_EXPERT ? NAN : factors[i];
    routing.weights = factors;
    options.y_stride = y.stride;
    options.accumulate = random_below(r, 2);
    for (size_t i = 0; options.accumulate && i < shape.tokens; i++)
        memcpy(row_of(y, i), expected + i * shape.rows, y.row_bytes);
    if (!options.accumulate)
        memset(expected, 0, shape.tokens * y.row_bytes);
    sum_choices(expected, outputs, shape, &routing);

    enter_host_mode((host_mode)random_below(r, HOST_MODE_COUNT));
    refuse_allocations(options.workspace != NULL);
    const fp4_status status =
        fp4_matmul_experts(y.buffer.data, x, shape.tokens, &routing, &options);
    leave_host_mode();
    assert_runs_on(options.backend, status);
    assert_gaps_untouched(y);
    for (size_t i = 0; i < shape.tokens * shape.rows; i++)
        assert_int_equal(bits_at(row_of(y, i / shape.rows), FP4_F32, i % shape.rows),
                         output_bits(expected[i], FP4_F32));
    free(factors);
    free(expected);
    guarded_free(y.buffer);
}

/* No token chooses every third expert. */
static void check_mixture(mixture shape, rng *r)
{
    const size_t count = shape.tokens * shape.per_token;
    random_weights *w = calloc(shape.experts, sizeof *w);
    fp4_weights **experts = calloc(shape.experts, sizeof(fp4_weights *));
    int32_t *choices = calloc(count + 1, sizeof *choices);
    float *bias = random_floats(shape.experts * shape.rows, r);
    const fp4_routing routing = {
        experts, shape.experts, choices, shape.per_token, random_below(r, 2), 0, NULL};
    float *x = random_floats((routing.input_per_choice ? count : shape.tokens) * shape.cols, r);
    const guarded y = guarded_filled(count * shape.rows * sizeof(float), 0xFF);
    fp4_matmul_options options = {.bias = bias, .backend = backend_under_test()};
    size_t tasks = 0;

    for (size_t i = 0; i < shape.experts; i++) {
        w[i] = random_weights_new(random_format(r), shape.rows, shape.cols, r);
        assert_ok(random_below(r, 2) ? fp4_weights_pack(&experts[i], &w[i].tensor, NULL)
                                     : fp4_weights_borrow(&experts[i], &w[i].tensor));
    }
    for (size_t i = 0; i < count; i++) {
        const size_t expert = random_below(r, shape.experts);
        choices[i] =
            random_below(r, 8) == 0 ? FP4_NO_EXPERT : (int32_t)(expert - (expert % 3 == 2));
    }
    choose_activations(&options, r);
    if (random_below(r, 2))
        options.parallel_for = two_threads(&tasks);
    assert_ok(fp4_workspace_size(&options.workspace_bytes, count, shape.cols, &options));
    const guarded workspace = guarded_filled(options.workspace_bytes, 0xFF);
    options.workspace = random_below(r, 2) ? workspace.data : NULL;

    enter_host_mode((host_mode)random_below(r, HOST_MODE_COUNT));
    refuse_allocations(options.workspace != NULL);
    const fp4_status status =
        fp4_matmul_experts((void *)y.data, x, shape.tokens, &routing, &options);
    leave_host_mode();
    assert_runs_on(options.backend, status);
    check_outputs((void *)y.data, x, shape, w, &routing, &options);
    check_weighted_sum((void *)y.data, x, shape, routing, options, r);

    for (size_t i = 0; i < shape.experts; i++) {
        fp4_weights_free(experts[i]);
        random_weights_free(w[i]);
    }
    guarded_free(workspace);
    guarded_free(y);
    free(x);
    free(bias);
    free(choices);
    free(experts);
    free(w);
}

TEST(each_choice_is_a_matmul_and_each_token_their_weighted_sum)
{
    static const mixture shapes[] = {
        {8, 1, 4, 70, 200},  {8, 4, 2, 33, 96},    {1, 5, 3, 32, 64}, {3, 150, 2, 34, 40},
        {600, 50, 8, 3, 32}, {4, 8, 2, 200, 1000}, {4, 0, 2, 8, 32},  {4, 3, 0, 8, 32},
    };
    rng r = {1};

    for (size_t i = 0; i < 6 * COUNT_OF(shapes); i++)
        check_mixture(shapes[i / 6], &r);
}

/* Rounding shows the order: 2^24 + 1 - 2^24 is 0, and any order that adds the 1 last gives 1. */
TEST(a_weighted_sum_goes_by_the_experts_indexes)
{
    const float one = 1;
    const fp4_float_matrix identity = {&one, FP4_F32, 1, 1, 0};
    const int32_t choices[][3] = {{2, 0, 1}, {1, 1, 1}, {0, 2, FP4_NO_EXPERT}, {-1, -1, -1}};
    const float factors[][3] = {{-0x1p24F, 0x1p24F, 1}, {0x1p24F, -0x1p24F, 1}, {2, 3, 4}, {5}};
    const float x[] = {1, 1, 1, NAN};
    fp4_weights *expert;
    float y[] = {9, 9, 9, 9};

    assert_ok(fp4_weights_borrow_floats(&expert, &identity));
    const fp4_routing routing = {(fp4_weights *[]){expert, expert, expert}, 3,
                                 (const void *)choices, 3, .weights = (const void *)factors};
    assert_ok(fp4_matmul_experts(y, x, 4, &routing,
                                 &(fp4_matmul_options){.backend = backend_under_test()}));
    assert_memory_equal(y, ((const float[]){0, 1, 5, 0}), sizeof y);
    fp4_weights_free(expert);
}

TEST(a_weighted_sum_shares_its_columns_among_threads)
{
    const mixture shape = {2, 12, 2, 200, 640};
    rng r = {4};
    const random_weights w[] = {random_weights_new(FP4_MXFP4, shape.rows, shape.cols, &r),
                                random_weights_new(FP4_NVFP4, shape.rows, shape.cols, &r)};
    fp4_matmul_options options = {FP4_ACT_INT8_FAST, .backend = backend_under_test()};
    fp4_weights *experts[2];
    int32_t choices[24];
    const fp4_routing routing = {experts, 2, choices, 2, false, 0, NULL};
    float *x = random_floats(shape.tokens * shape.cols, &r);
    float *outputs = calloc(COUNT_OF(choices) * shape.rows, sizeof(float));
    size_t tasks = 0;

    for (size_t i = 0; i < 2; i++)
        assert_ok(fp4_weights_pack(&experts[i], &w[i].tensor, NULL));
    for (size_t i = 0; i < COUNT_OF(choices); i++)
        choices[i] = random_between(&r, 0, 1);
    assert_ok(fp4_matmul_experts(outputs, x, shape.tokens, &routing, &options));
    options.parallel_for = two_threads(&tasks);
    for (size_t i = 0; i < 4; i++)
        check_weighted_sum(outputs, x, shape, routing, options, &r);
    assert_true(tasks >= 8);
    for (size_t i = 0; i < 2; i++) {
        fp4_weights_free(experts[i]);
        random_weights_free(w[i]);
    }
    free(outputs);
    free(x);
}

TEST(choices_may_lie_apart)
{
    rng r = {3};
    const random_weights w[] = {random_weights_new(FP4_NVFP4, 1, 32, &r),
                                random_weights_new(FP4_NVFP4, 1, 32, &r)};
    const fp4_matmul_options options = {.bias = (float[2]){0}, .backend = backend_under_test()};
    fp4_weights *experts[2];
    const fp4_routing dense = {experts, 2, (const int32_t[]){1, 0, 0, 1}, 2, false, 0, NULL};
    fp4_routing apart = {experts, 2, (const int32_t[]){1, 0, 9, 0, 1}, 2, false, 12, NULL};
    float *x = random_floats(64, &r);
    float y[4];

    for (size_t i = 0; i < 2; i++)
        assert_ok(fp4_weights_borrow(&experts[i], &w[i].tensor));
    assert_ok(fp4_matmul_experts(y, x, 2, &apart, &options));
    check_outputs(y, x, (mixture){2, 2, 2, 1, 32}, w, &dense, &options);
    apart.choices_stride = 7;
    assert_status(fp4_matmul_experts(y, x, 2, &apart, &options), FP4_ERROR_SHORT_STRIDE);
    for (size_t i = 0; i < 2; i++) {
        fp4_weights_free(experts[i]);
        random_weights_free(w[i]);
    }
    free(x);
}

TEST(an_expert_without_tokens_is_never_read)
{
    const guarded page = guarded_new(0); /* whose data is the unreadable page */
    uint8_t codes[8] = {0x22};
    uint8_t scale = 0x38;
    const fp4_tensor tensors[] = {
        {FP4_NVFP4, 1, 16, page.data, page.data, .row_scales = (void *)page.data},
        {FP4_NVFP4, 1, 16, codes, &scale, .tensor_scale = 0.5F},
    };
    fp4_weights *experts[3] = {NULL};
    const fp4_routing routing = {experts, 3, (const int32_t[]){2}, 1, false, 0, NULL};
    const float x[16] = {3, 4};
    float y;

    for (size_t i = 0; i < 2; i++)
        assert_ok(fp4_weights_borrow(&experts[i + 1], &tensors[i]));
    assert_runs_on(backend_under_test(),
                   fp4_matmul_experts(&y, x, 1, &routing,
                                      &(fp4_matmul_options){.backend = backend_under_test()}));
    assert_same_float(y, 3.5F);
    for (size_t i = 0; i < 3; i++)
        fp4_weights_free(experts[i]);
    guarded_free(page);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_choice_is_a_matmul_and_each_token_their_weighted_sum),
        cmocka_unit_test(a_weighted_sum_goes_by_the_experts_indexes),
        cmocka_unit_test(a_weighted_sum_shares_its_columns_among_threads),
        cmocka_unit_test(choices_may_lie_apart),
        cmocka_unit_test(an_expert_without_tokens_is_never_read),
    };

    choose_backend(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
