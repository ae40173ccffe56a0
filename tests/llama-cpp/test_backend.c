/* The ggml backend, loaded and scheduled as llama.cpp does it, against ggml's own CPU backend. */
#include "support/harness.h"
#include "support/operands.h"

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpu.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define ROWS   170
#define COLS   192
#define TOKENS 5
#define STACK  4

typedef struct ggml_tensor tensor;

typedef enum graph_kind {
    SCALED,    /* one matrix and its tensor scale */
    BROADCAST, /* each matrix of a stack serves two batches */
    EXPERTS,   /* with strided choices, one of them skipped */
    DOWN,      /* the same, with an input for each choice */
    RESHAPED,  /* a view that the backend leaves to ggml, which must copy the weights out */
    GRAPH_KINDS
} graph_kind;

static ggml_backend_dev_t device;

typedef struct scene {
    struct ggml_context *weights;
    struct ggml_context *nodes;
    ggml_backend_buffer_t buffer;
    ggml_backend_t backends[2];
    ggml_backend_sched_t scheduler;
    tensor *w;
    tensor *y;
} scene;

static void fill(tensor *t, float spoiler)
{
    rng r = {(uint64_t)ggml_nelements(t)};
    float *values = random_floats((size_t)ggml_nelements(t), &r);
    void *bytes = malloc(ggml_nbytes(t));

    /* Inputs that int8 holds exactly, both in ggml's blocks of 32 and in our spans of 128. */
    for (int64_t i = 0; t->type == GGML_TYPE_F32 && i < ggml_nelements(t); i++)
        values[i] = ldexpf(i % 32 ? (float)random_between(&r, -127, 127) : 127,
                           -(int)(i / COLS + i % COLS / 128) % 7);
    values[0] += spoiler;
    ggml_quantize_chunk(t->type, values, bytes, 0, ggml_nrows(t), t->ne[0], NULL);
    ggml_backend_tensor_set(t, bytes, 0, ggml_nbytes(t));
    free(bytes);
    free(values);
}

static scene set_up(enum ggml_type type, int matrices, bool uses_backend)
{
    const struct ggml_init_params room = {1 << 20, NULL, true};
    scene s = {ggml_init(room), ggml_init(room),
               .backends = {ggml_backend_dev_init(device, NULL), ggml_backend_cpu_init()}};

    s.w = ggml_new_tensor_3d(s.weights, type, COLS, ROWS, matrices);
    s.buffer = ggml_backend_alloc_ctx_tensors_from_buft(
        s.weights,
        uses_backend ? ggml_backend_dev_buffer_type(device) : ggml_backend_cpu_buffer_type());
    ggml_backend_buffer_set_usage(s.buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    s.scheduler = ggml_backend_sched_new(s.backends, NULL, 2, 64, false, true);
    fill(s.w, 0);
    return s;
}

static void tear_down(scene s)
{
    ggml_backend_sched_free(s.scheduler);
    ggml_backend_buffer_free(s.buffer);
    ggml_backend_free(s.backends[0]);
    ggml_backend_free(s.backends[1]);
    ggml_free(s.weights);
    ggml_free(s.nodes);
}

static tensor *input(scene *s, enum ggml_type type, int64_t cols, int64_t rows, int64_t batches)
{
    tensor *t = ggml_new_tensor_3d(s->nodes, type, cols, rows, batches);

    ggml_set_input(t);
    return t;
}

static tensor *build(scene *s, graph_kind kind)
{
    struct ggml_context *c = s->nodes;

    if (kind == SCALED)
        return ggml_mul(c, ggml_mul_mat(c, s->w, input(s, GGML_TYPE_F32, COLS, 70, 2)),
                        input(s, GGML_TYPE_F32, 1, 1, 1));
    if (kind == BROADCAST)
        return ggml_mul_mat(c, s->w, input(s, GGML_TYPE_F32, COLS, TOKENS, 2L * STACK));
    if (kind == RESHAPED)
        return ggml_mul_mat(c, ggml_view_2d(c, s->w, COLS, 2L * ROWS, s->w->nb[1], 3 * s->w->nb[1]),
                            input(s, GGML_TYPE_F32, COLS, TOKENS, 1));

    tensor *ranking = input(s, GGML_TYPE_I32, 3, TOKENS, 1);
    return ggml_mul_mat_id(c, s->w, input(s, GGML_TYPE_F32, COLS, kind == DOWN ? 2 : 1, TOKENS),
                           ggml_view_2d(c, ranking, 2, TOKENS, ranking->nb[1], 0));
}

static enum ggml_status run(scene *s, graph_kind kind, float spoiler)
{
    static const int32_t ranking[TOKENS][3] = {
        {0, 1, 9}, {3, -1, 9}, {1, 3, 9}, {1, 0, 9}, {3, 0, 9}};
    struct ggml_cgraph *graph = ggml_new_graph_custom(s->nodes, 64, false);

    s->y = build(s, kind);
    ggml_build_forward_expand(graph, s->y);
    assert_true(ggml_backend_sched_alloc_graph(s->scheduler, graph));
    memset(s->y->data, 0xFF, ggml_nbytes(s->y));
    for (tensor *t = ggml_get_first_tensor(s->nodes); t; t = ggml_get_next_tensor(s->nodes, t)) {
        if (t->op == GGML_OP_NONE && t->type == GGML_TYPE_I32)
            ggml_backend_tensor_set(t, ranking, 0, sizeof ranking);
        else if (t->op == GGML_OP_NONE)
            fill(t, spoiler);
    }
    return ggml_backend_sched_graph_compute(s->scheduler, graph);
}

static const char *backend_of(scene s)
{
    return ggml_backend_name(ggml_backend_sched_get_tensor_backend(s.scheduler, s.y));
}

static void compare(enum ggml_type type, graph_kind kind)
{
    scene ours = set_up(type, kind == SCALED ? 1 : STACK, true);
    scene stock = set_up(type, kind == SCALED ? 1 : STACK, false);
    double noise = 0;
    double signal = 0;

    assert_int_equal(run(&ours, kind, 0), GGML_STATUS_SUCCESS);
    assert_int_equal(run(&stock, kind, 0), GGML_STATUS_SUCCESS);
    assert_string_equal(backend_of(ours), kind == RESHAPED ? "CPU" : "FP4");
    assert_string_equal(backend_of(stock), "CPU");
    assert_true(ggml_backend_buffer_is_host(ours.y->buffer));
    for (int64_t i = 0; i < ggml_nelements(ours.y); i++) {
        const double expected = (double)ggml_get_data_f32(stock.y)[i];
        const double error = (double)ggml_get_data_f32(ours.y)[i] - expected;

        noise += error * error;
        signal += expected * expected;
    }
    assert_true(noise < 1e-10 * signal); /* ggml adds in another order */
    tear_down(ours);
    tear_down(stock);
}

TEST(results_agree_with_ggml)
{
    for (graph_kind kind = 0; kind < GRAPH_KINDS; kind++) {
        compare(GGML_TYPE_MXFP4, kind);
        compare(GGML_TYPE_NVFP4, kind);
    }
}

TEST(nan_among_the_inputs_fails_the_graph)
{
    scene s = set_up(GGML_TYPE_NVFP4, 1, true);

    assert_int_equal(run(&s, SCALED, NAN), GGML_STATUS_FAILED);
    tear_down(s);
}

TEST(an_adapter_beside_the_weights_stays_in_plain_memory)
{
    const scene ours = set_up(GGML_TYPE_NVFP4, 1, true);
    const scene adapter = set_up(GGML_TYPE_F16, 1, true);

    assert_false(ggml_backend_buffer_is_host(ours.buffer));
    assert_true(ggml_backend_buffer_is_host(adapter.buffer));
    tear_down(ours);
    tear_down(adapter);
}

/* Unmapping private pages would lose what was written to them. */
TEST(loading_leaves_its_source_as_it_was)
{
    const scene s = set_up(GGML_TYPE_MXFP4, STACK, true);
    const size_t bytes = ggml_nbytes(s.w);
    void *expected = malloc(bytes);
    FILE *file = tmpfile();

    ggml_backend_tensor_get(s.w, expected, 0, bytes);
    fwrite(expected, 1, bytes, file);
    fflush(file);
    for (int is_private = 0; is_private < 2; is_private++) {
        void *source = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                            is_private ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED,
                            is_private ? -1 : fileno(file), 0);

        memcpy(source, expected, bytes);
        mprotect(source, bytes, PROT_READ);
        ggml_backend_tensor_set(s.w, source, 0, bytes);
        assert_memory_equal(source, expected, bytes);
        munmap(source, bytes);
    }
    fclose(file);
    free(expected);
    tear_down(s);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_agree_with_ggml),
        cmocka_unit_test(nan_among_the_inputs_fails_the_graph),
        cmocka_unit_test(an_adapter_beside_the_weights_stays_in_plain_memory),
        cmocka_unit_test(loading_leaves_its_source_as_it_was),
    };
    ggml_backend_reg_t registry = ggml_backend_load(BACKEND_PATH);

    if (!registry)
        return EXIT_FAILURE;
    device = ggml_backend_reg_dev_get(registry, 0);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
