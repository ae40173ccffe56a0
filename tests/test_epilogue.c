/* What follows a matmul's sums: the bias, a GLU, accumulating, and rounding to y's type. */
#include "support/harness.h"
#include "support/host_mode.h"
#include "support/inputs.h"
#include "support/operands.h"
#include "support/pool.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

#define EXPERTS ((size_t)3)

static double limit_of(fp4_glu glu)
{
    if (glu.limit != 0)
        return (double)glu.limit;
    return glu.function == FP4_GLU_GPT_OSS ? 7 : (double)INFINITY;
}

/* The sigmoid's argument. GELU's (1 + tanh(z)) / 2 is sigmoid(2 z), which does not cancel. */
static double logit_of(double g, fp4_glu_function function)
{
    if (function == FP4_GLU_GEGLU)
        return 2 * sqrt(2 / acos(-1)) * (g + 0.044715 * g * g * g);
    return function == FP4_GLU_GPT_OSS ? 1.702 * g : g;
}

/* Whether a result is the formula's in float64, within the bound of docs/matmul.md. */
static bool is_near_formula(float actual, float gate, float up, fp4_glu glu)
{
    if (isnan(gate) || isnan(up) || gate == -INFINITY)
        return bits_of(actual) == output_bits(NAN, FP4_F32);

    const double limit = limit_of(glu);
    const double g = fmin((double)gate, limit);
    const double u = fmax(fmin((double)up, limit), -limit) + (glu.function == FP4_GLU_GPT_OSS);
    const double z = logit_of(g, glu.function);
    const double expected = g / (1 + exp(-z)) * u;
    const double roundings = glu.function == FP4_GLU_SWIGLU ? 5 : 7 + 4 * fmin(fmax(-z, 0), 88);

    if (isinf(gate) || isinf(up))
        return !isfinite(actual);
    if (z < -87.999 && actual == 0) /* the exponential has overflowed */
        return true;
    if (isinf(actual))
        return expected / copysign((double)FLT_MAX, (double)actual) > 1 - roundings * 0x1p-24;
    return fabs((double)actual - expected) <=
           roundings * 0x1p-24 * fabs(expected) + 0x1p-149 * (1 + fabs(u));
}

/* The GLU alone, of pairs of a gate and an up projection: they are the bias of an empty product. */
static void gate_pairs(float *y, const float *pairs, size_t count, fp4_glu glu, fp4_backend backend)
{
    fp4_weights *empty;

    glu.is_interleaved = true;
    assert_ok(fp4_weights_borrow_floats(&empty, &(fp4_float_matrix){.rows = 2 * count}));
    assert_runs_on(
        backend, fp4_matmul(y, NULL, 1, empty,
                            &(fp4_matmul_options){.bias = pairs, .backend = backend, .glu = glu}));
    fp4_weights_free(empty);
}

static void check_pairs(const float *pairs, size_t count, fp4_glu glu)
{
    float *y = calloc(2 * count, sizeof *y);

    gate_pairs(y, pairs, count, glu, backend_under_test());
    gate_pairs(y + count, pairs, count, glu, FP4_BACKEND_SCALAR);
    for (size_t i = 0; i < count; i++) {
        if (!is_near_formula(y[i], pairs[2 * i], pairs[2 * i + 1], glu))
            fail_msg("function %d, limit %g: (%a, %a) gives %a", glu.function, (double)glu.limit,
                     (double)pairs[2 * i], (double)pairs[2 * i + 1], (double)y[i]);
        assert_same_float(y[i], y[count + i]);
    }
    free(y);
}

TEST(each_glu_is_its_formula)
{
    static const float limits[] = {0, 2.5F, INFINITY};
    static const float edges[] = {0,     0x1p-149F, 1e-30F, 1,       2.5F,  7,       7.0000005F,
                                  10,    87,        87.5F,  88,      88.5F, 1e13F,   1e20F,
                                  1e30F, 104,       52,     FLT_MAX, NAN,   INFINITY};
    enum {
        EDGES = 2 * COUNT_OF(edges),
        COUNT = EDGES * EDGES + 20000
    };
    static float pairs[2 * COUNT];
    rng r = {1};

    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        const size_t edge = i % 2 ? i / 2 % EDGES : i / 2 / EDGES;

        if (i / 2 / EDGES < EDGES)
            pairs[i] = edge % 2 ? -edges[edge / 2] : edges[edge / 2];
        else
            pairs[i] = ldexpf(random_gaussian(&r), random_between(&r, -3, 6));
    }
    for (fp4_glu_function function = FP4_GLU_SWIGLU; function <= FP4_GLU_GEGLU; function++)
        for (size_t i = 0; i < COUNT_OF(limits); i++)
            check_pairs(pairs, COUNT, (fp4_glu){function, .limit = limits[i]});
}

/* The formula above is written with a sigmoid, so this ties it to the form that Gemma gives. */
TEST(geglu_is_the_tanh_form)
{
    for (int i = -8; i <= 16; i++) {
        const double g = i / 4.0;
        const double gelu = g / 2 * (1 + tanh(0.7978845608028654 * (g + 0.044715 * g * g * g)));
        float y;

        gate_pairs(&y, (const float[]){(float)g, 3}, 1, (fp4_glu){.function = FP4_GLU_GEGLU},
                   backend_under_test());
        assert_close((double)y, 3 * gelu, 2e-6);
    }
}

typedef enum calling {
    WHOLE,
    IN_RANGES,
    AS_EXPERTS,
    SUMMING_EXPERTS,
    CALLING_COUNT
} calling;

typedef struct trial {
    calling call;
    size_t m;
    size_t outputs;
    size_t rows;
    size_t cols;
    random_weights w[EXPERTS];
    fp4_weights *weights[EXPERTS];
    int32_t *choices; /* one for each token */
    float *factors;
    float *x;
    float *bias;
    fp4_matmul_options options;
} trial;

static fp4_status multiply_in_ranges(void *y, const trial *t, rng *r)
{
    const fp4_activations *activations;
    fp4_status status = fp4_activations_prepare(&activations, t->x, t->m, t->cols, &t->options);

    /* From the last, since a range that wrote past its end would otherwise be covered up. */
    for (size_t end = t->outputs, count; !status && end > 0; end -= count) {
        count = 1 + random_below(r, end);
        status = fp4_matmul_rows(y, activations, t->weights[0], end - count, count, &t->options);
    }
    return status;
}

/* Given a workspace, none of these may allocate. */
static void multiply(void *y, const trial *t, rng *r)
{
    const fp4_routing routing = {t->weights, EXPERTS, t->choices, 1,
                                 .weights = t->call == SUMMING_EXPERTS ? t->factors : NULL};

    enter_host_mode((host_mode)random_below(r, HOST_MODE_COUNT));
    const fp4_status status =
        t->call == WHOLE       ? fp4_matmul(y, t->x, t->m, t->weights[0], &t->options)
        : t->call == IN_RANGES ? multiply_in_ranges(y, t, r)
                               : fp4_matmul_experts(y, t->x, t->m, &routing, &t->options);
    leave_host_mode();
    assert_runs_on(t->options.backend, status);
}

/* Turns one token's matmuls into its outputs, up to the GLU. */
static void add_bias_and_gate(float *values, const trial *t, size_t expert)
{
    const fp4_glu glu = t->options.glu;
    float *pairs = calloc(t->rows + 1, sizeof *pairs);

    for (size_t row = 0; t->options.bias && row < t->rows; row++)
        values[row] += t->bias[expert * t->rows + row];
    for (size_t i = 0; glu.function && i < t->rows; i++)
        pairs[i] = values[glu.is_interleaved ? i : i / 2 + i % 2 * t->outputs];
    if (glu.function)
        gate_pairs(values, pairs, t->outputs, glu, FP4_BACKEND_SCALAR);
    free(pairs);
}

static void check_token(const uint8_t *y, const uint8_t *before, float *products, const trial *t,
                        size_t token)
{
    const fp4_matmul_options *options = &t->options;

    add_bias_and_gate(products, t, (size_t)t->choices[token]);
    for (size_t i = 0; i < t->outputs; i++) {
        const float held = options->accumulate ? float_at(before, options->y_dtype, i) : 0;
        float expected = options->accumulate ? products[i] + held : products[i];

        if (t->call == SUMMING_EXPERTS)
            expected = fmaf(products[i], t->factors[token], held);
        if (bits_at(y, options->y_dtype, i) != output_bits(expected, options->y_dtype))
            fail_msg("call %d, GLU %d, dtype %d, %zu x %zu x %zu: y[%zu][%zu] is %a, not %a",
                     t->call, options->glu.function, options->y_dtype, t->m, t->rows, t->cols,
                     token, i, (double)float_at(y, options->y_dtype, i), (double)expected);
    }
}

static void check_outputs(trial *t, rng *r)
{
    const fp4_dtype dtype = t->options.y_dtype;
    const strided y = strided_new(t->m, t->outputs * size_of_dtype(dtype), random_below(r, 8));
    float *held = random_floats(t->m * t->outputs, r);
    uint8_t *before = malloc(t->m * y.row_bytes);

    store_as(before, dtype, held, t->m * t->outputs);
    for (size_t i = 0; t->options.accumulate && i < t->m; i++)
        memcpy(row_of(y, i), before + i * y.row_bytes, y.row_bytes);
    t->options.y_stride = y.stride == y.row_bytes ? 0 : y.stride;
    multiply(y.buffer.data, t, r);
    assert_gaps_untouched(y);
    for (size_t expert = 0; expert < (t->call >= AS_EXPERTS ? EXPERTS : 1); expert++) {
        float *products = defined_matmul(t->x, t->m, &t->w[expert].tensor, &t->options);

        for (size_t i = 0; i < t->m; i++)
            if ((size_t)t->choices[i] == expert)
                check_token(row_of(y, i), before + i * y.row_bytes, products + i * t->rows, t, i);
        free(products);
    }
    free(before);
    free(held);
    guarded_free(y.buffer);
}

/* Scales the activations, so that most gates lie where the function bends. */
static void normalize(const trial *t)
{
    float *y = defined_matmul(t->x, 1, &t->w[0].tensor, &(fp4_matmul_options){0});
    const float typical = fabsf(y[0]) + fabsf(y[t->rows - 1]);

    for (size_t i = 0; typical > 1e-20F && i < t->m * t->cols; i++)
        t->x[i] *= 4 / typical;
    free(y);
}

static void check_epilogue(size_t m, size_t outputs, size_t cols, fp4_glu glu,
                           fp4_parallel_for pool, rng *r)
{
    const fp4_format format = random_format(r);
    trial t = {(calling)random_below(r, CALLING_COUNT), m, outputs,
               glu.function ? 2 * outputs : outputs, .cols = cols};

    t.choices = calloc(m, sizeof *t.choices);
    for (size_t i = 0; t.call >= AS_EXPERTS && i < m; i++)
        t.choices[i] = (int32_t)random_below(r, EXPERTS);
    for (size_t i = 0; i < EXPERTS; i++) {
        t.w[i] = random_weights_new(format, t.rows, cols, r);
        assert_ok(random_below(r, 2) ? fp4_weights_pack(&t.weights[i], &t.w[i].tensor, NULL)
                                     : fp4_weights_borrow(&t.weights[i], &t.w[i].tensor));
    }
    t.factors = random_floats(m, r);
    t.x = random_floats(m * cols, r);
    t.bias = random_floats(EXPERTS * t.rows, r);
    normalize(&t);

    t.options = activation_kinds[random_below(r, KIND_COUNT)];
    t.options.bias = random_below(r, 3) ? t.bias : NULL;
    t.options.accumulate = random_below(r, 2);
    t.options.backend = backend_under_test();
    t.options.parallel_for = pool;
    t.options.y_dtype = t.call == SUMMING_EXPERTS ? FP4_F32 : (fp4_dtype)random_below(r, 3);
    t.options.glu = glu;
    assert_ok(fp4_workspace_size(&t.options.workspace_bytes, m, cols, &t.options));
    const guarded workspace = guarded_filled(t.options.workspace_bytes, 0xFF);
    t.options.workspace = workspace.data;
    check_outputs(&t, r);

    guarded_free(workspace);
    for (size_t i = 0; i < EXPERTS; i++) {
        fp4_weights_free(t.weights[i]);
        random_weights_free(t.w[i]);
    }
    free(t.bias);
    free(t.x);
    free(t.factors);
    free(t.choices);
}

static fp4_glu random_glu(rng *r)
{
    const fp4_glu_function function = (fp4_glu_function)random_between(r, 1, FP4_GLU_GEGLU);
    const bool is_interleaved = random_below(r, 2);

    return (fp4_glu){function, is_interleaved, random_below(r, 2) ? 1.5F : 0};
}

TEST(outputs_are_rounded_last)
{
    rng r = {2};

    for (size_t outputs = 1; outputs <= 100; outputs++)
        check_epilogue(1 + outputs % 5, outputs, 64, (fp4_glu){0}, (fp4_parallel_for){0}, &r);
}

TEST(a_glu_comes_between_the_bias_and_accumulating)
{
    rng r = {3};

    for (size_t i = 2; i < 200; i++)
        check_epilogue(i % 50 ? 1 + i % 4 : 70, i / 2, i % 3 ? 64 : 41, random_glu(&r),
                       (fp4_parallel_for){0}, &r);
}

TEST(on_the_callers_threads)
{
    rng r = {4};
    size_t tasks = 0;

    for (size_t i = 0; i < 8; i++)
        check_epilogue(8, 171 + i, 544, random_glu(&r), two_threads(&tasks), &r);
    assert_true(tasks >= 8);
}

static fp4_weights *borrow_unscaled(fp4_tensor tensor)
{
    fp4_weights *weights;

    tensor.tensor_scale = 1;
    assert_ok(fp4_weights_borrow(&weights, &tensor));
    return weights;
}

TEST(up_projections_and_tensor_scales_may_come_apart)
{
    enum {
        M = 5,
        OUTPUTS = 45,
        COLS = 96
    };
    static const int32_t choices[M] = {2, 0, 1, 2, 0};
    rng r = {5};
    float *x = random_floats((size_t)M * COLS, &r);
    float *biases = random_floats(2 * EXPERTS * OUTPUTS, &r);
    float joined_biases[EXPERTS][2][OUTPUTS];
    float scales[2][EXPERTS];
    random_weights w[EXPERTS];
    fp4_weights *joined[EXPERTS];
    fp4_weights *apart[2][EXPERTS];
    float y[2][M * OUTPUTS];

    for (size_t i = 0; i < EXPERTS; i++) {
        fp4_tensor halves[2];

        w[i] = random_weights_new(FP4_NVFP4, 2 * (size_t)OUTPUTS, COLS, &r);
        free(w[i].tensor.row_scales);
        w[i].tensor.row_scales = NULL;
        for (size_t half = 0; half < 2; half++) {
            w[i].tensor.tensor_scale = scales[half][i] = 1 / (float)(301 + 7 * i + 50 * half);
            assert_ok(fp4_tensor_slice(&halves[half], &w[i].tensor, half * OUTPUTS, OUTPUTS));
            apart[half][i] = borrow_unscaled(halves[half]);
            memcpy(joined_biases[i][half], biases + (half * EXPERTS + i) * OUTPUTS,
                   sizeof **joined_biases);
        }
        assert_ok(fp4_weights_pack_concat(&joined[i], halves, 2, NULL));
    }

    fp4_matmul_options options = {.bias = **joined_biases,
                                  .backend = backend_under_test(),
                                  .glu = {.function = FP4_GLU_SWIGLU}};
    assert_ok(fp4_matmul_experts(
        y[0], x, M, &(fp4_routing){joined, EXPERTS, choices, .choices_per_token = 1}, &options));
    options.bias = biases;
    options.scales = scales[0];
    options.up = (fp4_up_projection){apart[1], biases + EXPERTS * OUTPUTS, scales[1]};
    assert_ok(fp4_matmul_experts(
        y[1], x, M, &(fp4_routing){apart[0], EXPERTS, choices, .choices_per_token = 1}, &options));
    assert_memory_equal(y[0], y[1], sizeof *y);

    for (size_t i = 0; i < EXPERTS; i++) {
        fp4_weights_free(joined[i]);
        fp4_weights_free(apart[0][i]);
        fp4_weights_free(apart[1][i]);
        random_weights_free(w[i]);
    }
    free(biases);
    free(x);
}

/*
 * Ties, the ends of each type's range, and NaN with a payload, in a whole panel and in part of one.
 */
TEST(outputs_round_to_even_and_overflow)
{
    static const uint32_t patterns[] = {0x3F808000, 0x3F818000, 0x3F808001, 0x3F801000, 0x3F803000,
                                        0x3F801001, 0x477FEFFF, 0x477FF000, 0x7F7F7FFF, 0x7F7F8000,
                                        0x33000000, 0x33000001, 0x387FE000, 0x00008000, 0x00018000,
                                        0x7F800000, 0x7F800001, 0x7FFFFFFF};
    enum {
        ROWS = 64 + 31
    };
    float bias[ROWS];
    uint32_t y[ROWS];
    fp4_weights *empty;

    for (size_t i = 0; i < ROWS; i++)
        bias[i] = float_of(patterns[i / 2 % COUNT_OF(patterns)] | (uint32_t)(i % 2) << 31);
    assert_ok(fp4_weights_borrow_floats(&empty, &(fp4_float_matrix){.rows = ROWS}));
    for (fp4_dtype dtype = FP4_F32; dtype <= FP4_F16; dtype++) {
        const fp4_matmul_options options = {
            .bias = bias, .backend = backend_under_test(), .y_dtype = dtype};

        assert_runs_on(options.backend, fp4_matmul(y, NULL, 1, empty, &options));
        for (size_t i = 0; i < ROWS; i++)
            assert_int_equal(bits_at(y, dtype, i), output_bits(bias[i], dtype));
    }
    fp4_weights_free(empty);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_glu_is_its_formula),
        cmocka_unit_test(geglu_is_the_tanh_form),
        cmocka_unit_test(outputs_are_rounded_last),
        cmocka_unit_test(a_glu_comes_between_the_bias_and_accumulating),
        cmocka_unit_test(on_the_callers_threads),
        cmocka_unit_test(up_projections_and_tensor_scales_may_come_apart),
        cmocka_unit_test(outputs_round_to_even_and_overflow),
    };

    choose_backend(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
