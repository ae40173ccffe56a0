/* The ggml backend's weights, threads and settings, against ggml's own CPU backend. */
#include "scene.h"

#include <ggml-alloc.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const enum ggml_type types[] = {GGML_TYPE_MXFP4, GGML_TYPE_NVFP4, GGML_TYPE_Q8_0,
                                       GGML_TYPE_BF16};

static ggml_backend_buffer_type_t buffer_type;

typedef enum matmul_kind {
    SEQUENCES, /* one matrix for two batches */
    BROADCAST, /* each matrix of a stack serves two batches */
    UP,        /* experts */
    DOWN,      /* the same, with an input for each choice */
    RESHAPED,  /* a view that the backend leaves to ggml, which must copy the weights out */
    MATMUL_KINDS
} matmul_kind;

static tensor *matmul(scene *s)
{
    tensor *w = weights(s, ROWS, s->variant == SEQUENCES ? 1 : EXPERTS);

    if (s->variant == UP || s->variant == DOWN) {
        tensor *x = input(s, COLS, s->variant == DOWN ? CHOSEN : 1, s->tokens);
        return ggml_mul_mat_id(s->nodes, w, x, choices(s, true));
    }
    if (s->variant == RESHAPED)
        w = ggml_view_2d(s->nodes, w, COLS, 2L * ROWS, w->nb[1], 3 * w->nb[1]);
    return ggml_mul_mat(s->nodes, w, input(s, COLS, s->tokens, 2 * w->ne[2]));
}

TEST(matmuls_agree_with_ggml)
{
    for (size_t i = 0; i < COUNT_OF(types); i++)
        for (int kind = 0; kind < MATMUL_KINDS; kind++)
            assert_as_stock((scene){matmul, types[i], 70, .variant = kind}, kind != RESHAPED,
                            ROUNDING_NOISE);
}

/* ggml's quantizer writes neither a negative scale nor -128, but its kernels read both. */
TEST(q8_0_may_hold_any_block)
{
    scene s = {matmul, GGML_TYPE_Q8_0, .tokens = 1};
    struct {
        ggml_fp16_t scale;
        int8_t codes[32];
    } blocks[ROWS][COLS / 32] = {0};

    for (size_t row = 0; row < ROWS; row++) {
        blocks[row][0].scale = ggml_fp32_to_fp16(row % 2 ? -0.5F : 0x1p-20F);
        blocks[row][0].codes[0] = INT8_MIN;
    }
    blocks[0][1].scale = ggml_fp32_to_fp16(NAN);
    set_up(&s);
    ggml_backend_tensor_set(s.y->src[0], blocks, 0, sizeof blocks);
    assert_int_equal(run(&s), GGML_STATUS_SUCCESS);
    assert_true(isnan(ggml_get_data_f32(s.y)[0]));
    for (size_t row = 1; row < ROWS; row++)
        assert_same_float(ggml_get_data_f32(s.y)[row],
                          ggml_fp16_to_fp32(blocks[row][0].scale) * INT8_MIN * 127 / 64);
    tear_down(&s);
}

static const struct {
    const char *precision;
    const char *name;
    int64_t cols;
    bool is_coarse;
} roundings[] = {
    {"fast", "blk.0.attn_q.weight", 512, true},
    {"ggml", "blk.0.ffn_up.weight", 1024, false},
    {"default", "blk.0.ffn_up.weight", 1024, true},
    {"default", "blk.0.attn_output.weight", 1024, true},
    {"default", "blk.0.ffn_up.weight", 896, false},
    {"default", "blk.0.attn_qkv.weight", 1024, false},
    {"default", "blk.0.attn_k.weight", 1024, false},
    {"default", "blk.0.attn_v.weight", 1024, false},
};

static tensor *named_matmul(scene *s)
{
    const int64_t cols = roundings[s->variant].cols;
    tensor *w = ggml_new_tensor_2d(s->weights, s->type, cols, 32);

    return ggml_mul_mat(s->nodes, ggml_set_name(w, roundings[s->variant].name),
                        input(s, cols, 1, 1));
}

/* The input stays exact in blocks of 32, but not in spans of 128. */
static void shrink_one_block(scene *s)
{
    for (size_t i = 0; i < 32; i++)
        ggml_get_data_f32(s->y->src[1])[i] /= 16;
}

TEST(the_precision_decides_which_activations_are_coarse)
{
    for (int i = 0; i < (int)COUNT_OF(roundings); i++) {
        const scene s = {named_matmul, GGML_TYPE_MXFP4, 1, i, .adjust = shrink_one_block};

        load_backend(roundings[i].precision);
        assert_int_equal(assert_as_stock(s, 1, 1e-4) > ROUNDING_NOISE, roundings[i].is_coarse);
    }
}

/* ggml's own tests call a backend so. Were the node passed on to ggml, they would test nothing. */
TEST(without_a_scheduler_plain_weights_are_packed_for_the_call)
{
    scene s = {matmul, GGML_TYPE_NVFP4, 5, UP, .is_stock = true};

    set_up(&s);
    assert_int_equal(ggml_backend_graph_compute(s.backends[0], s.graph), GGML_STATUS_SUCCESS);
    assert_true(noise_against_stock(&s) < ROUNDING_NOISE);
    ggml_get_data_f32(s.y->src[1])[0] = NAN; /* which only libfp4 refuses */
    assert_int_equal(ggml_backend_graph_compute(s.backends[0], s.graph), GGML_STATUS_FAILED);
    tear_down(&s);
}

/* Two layers with light nodes around them. */
static tensor *layers(scene *s)
{
    struct ggml_context *c = s->nodes;
    tensor *x = input(s, COLS, s->tokens, 1);
    tensor *first = ggml_rms_norm(c, ggml_mul_mat(c, weights(s, COLS, 1), x), 0);

    return ggml_mul(c, first, ggml_mul_mat(c, weights(s, COLS, 1), x));
}

TEST(light_nodes_stay_with_the_matmuls_on_any_number_of_threads)
{
    static const int counts[] = {-1, 0, 1, 2, 3};

    /* The longer batch is worth ggml's threads. */
    for (int64_t tokens = 1; tokens <= 301; tokens += 300) {
        for (size_t i = 0; i < COUNT_OF(counts); i++) {
            scene s = {layers, GGML_TYPE_NVFP4, .tokens = tokens};

            set_up(&s);
            set_threads(&s, counts[i]);
            assert_int_equal(run(&s), GGML_STATUS_SUCCESS);
            assert_int_equal(ggml_backend_sched_get_n_splits(s.scheduler), 1);
            assert_true(noise_against_stock(&s) < ROUNDING_NOISE);
            tear_down(&s);
        }
    }
}

TEST(a_model_of_other_types_stays_in_ggml)
{
    assert_as_stock((scene){layers, GGML_TYPE_Q4_0, .tokens = 5}, 0, 0);
}

TEST(the_abort_callback_stops_a_graph_after_any_step)
{
    for (int step = 1; step <= 4; step++) {
        scene s = {layers, GGML_TYPE_NVFP4, 5, .last_step = step};

        set_up(&s);
        assert_int_equal(run(&s), GGML_STATUS_ABORTED);
        assert_int_equal(s.steps, step);
        tear_down(&s);
    }
}

TEST(nan_among_the_inputs_fails_the_graph)
{
    scene s = {matmul, GGML_TYPE_NVFP4, .tokens = 5};

    set_up(&s);
    ggml_get_data_f32(s.y->src[1])[COLS] = NAN;
    assert_int_equal(run(&s), GGML_STATUS_FAILED);
    tear_down(&s);
}

/* What loading one tensor of that name and type comes to. */
typedef struct loading {
    bool is_plain;
    char message[200];
} loading;

static loading load_tensor(const char *name, enum ggml_type type)
{
    struct ggml_context *context = ggml_init((struct ggml_init_params){1 << 12, NULL, true});
    const int terminal = dup(STDERR_FILENO);
    FILE *log = tmpfile();
    loading result = {0};

    ggml_set_name(ggml_new_tensor_2d(context, type, COLS, ROWS), name);
    dup2(fileno(log), STDERR_FILENO);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors_from_buft(context, buffer_type);
    dup2(terminal, STDERR_FILENO);
    assert_true(pread(fileno(log), result.message, sizeof result.message - 1, 0) >= 0);
    result.is_plain = ggml_backend_buffer_is_host(buffer);
    ggml_backend_buffer_free(buffer);
    ggml_free(context);
    fclose(log);
    close(terminal);
    return result;
}

TEST(loading_weights_tells_the_user)
{
    const loading weight = load_tensor("blk.0.ffn_up.weight", GGML_TYPE_Q8_0);

    assert_false(weight.is_plain);
    assert_non_null(strstr(weight.message, "libfp4: in use for 1 tensors"));
}

TEST(an_adapter_beside_the_weights_stays_in_plain_memory)
{
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        const loading adapter = load_tensor("blk.0.ffn_up.weight.lora_a", types[i]);

        assert_true(adapter.is_plain);
        assert_string_equal(adapter.message, "");
    }
}

TEST(settings_that_cannot_be_used_are_refused)
{
    const char *const settings[][2] = {
        {"GGML_FP4_PRECISION", "best"},
        {"GGML_FP4_ISA", "avx"},
        {"GGML_FP4_ISA", fp4_backend_available(FP4_BACKEND_NEON) ? "avx2" : "neon"}};

    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        setenv(settings[i][0], settings[i][1], 1);
        assert_null(ggml_backend_load(BACKEND_PATH));
        unsetenv(settings[i][0]);
    }
}

/* Unmapping private pages would lose what was written to them. */
TEST(loading_leaves_its_source_as_it_was)
{
    scene s = {matmul, GGML_TYPE_MXFP4, 1, .variant = UP};

    set_up(&s);
    tensor *w = s.y->src[0];
    const size_t bytes = ggml_nbytes(w);
    void *expected = malloc(bytes);
    FILE *file = tmpfile();

    ggml_backend_tensor_get(w, expected, 0, bytes);
    fwrite(expected, 1, bytes, file);
    fflush(file);
    for (int is_private = 0; is_private < 2; is_private++) {
        void *source = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                            is_private ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED,
                            is_private ? -1 : fileno(file), 0);

        memcpy(source, expected, bytes);
        mprotect(source, bytes, PROT_READ);
        ggml_backend_tensor_set(w, source, 0, bytes);
        assert_memory_equal(source, expected, bytes);
        munmap(source, bytes);
    }
    fclose(file);
    free(expected);
    tear_down(&s);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matmuls_agree_with_ggml),
        cmocka_unit_test(q8_0_may_hold_any_block),
        cmocka_unit_test(the_precision_decides_which_activations_are_coarse),
        cmocka_unit_test(without_a_scheduler_plain_weights_are_packed_for_the_call),
        cmocka_unit_test(light_nodes_stay_with_the_matmuls_on_any_number_of_threads),
        cmocka_unit_test(a_model_of_other_types_stays_in_ggml),
        cmocka_unit_test(the_abort_callback_stops_a_graph_after_any_step),
        cmocka_unit_test(nan_among_the_inputs_fails_the_graph),
        cmocka_unit_test(loading_weights_tells_the_user),
        cmocka_unit_test(an_adapter_beside_the_weights_stays_in_plain_memory),
        cmocka_unit_test(settings_that_cannot_be_used_are_refused),
        cmocka_unit_test(loading_leaves_its_source_as_it_was),
    };

    buffer_type =
        ggml_backend_dev_buffer_type(ggml_backend_reg_dev_get(load_backend("default"), 0));
    return cmocka_run_group_tests(tests, NULL, NULL);
}
