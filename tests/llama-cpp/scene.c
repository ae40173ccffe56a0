#include "scene.h"

#include "support/random.h"

#include <ggml-alloc.h>
#include <ggml-cpu.h>

#include <stdlib.h>
#include <string.h>

#define MAX_NODES 256
#define SKIPPING  "ranking with a gap"

static ggml_backend_reg_t registry;

ggml_backend_reg_t load_backend(const char *precision)
{
    setenv("GGML_FP4_PRECISION", precision, 1);
    registry = ggml_backend_load(BACKEND_PATH);
    if (!registry)
        exit(EXIT_FAILURE);
    return registry;
}

tensor *weights(scene *s, int64_t rows, int64_t matrices)
{
    return ggml_set_name(ggml_new_tensor_3d(s->weights, s->type, COLS, rows, matrices),
                         "output.weight");
}

tensor *parameter(scene *s, int64_t cols, int64_t rows)
{
    return ggml_new_tensor_2d(s->parameters, GGML_TYPE_F32, cols, rows);
}

tensor *input(scene *s, int64_t cols, int64_t rows, int64_t batches)
{
    tensor *t = ggml_new_tensor_3d(s->nodes, GGML_TYPE_F32, cols, rows, batches);

    ggml_set_input(t);
    return t;
}

tensor *choices(scene *s, bool skips_one)
{
    tensor *ranking = ggml_new_tensor_2d(s->nodes, GGML_TYPE_I32, EXPERTS, s->tokens);

    ggml_set_input(ggml_set_name(ranking, skips_one ? SKIPPING : ""));
    return ggml_view_2d(s->nodes, ranking, CHOSEN, s->tokens, ranking->nb[1], 0);
}

static void fill_ranking(tensor *t, bool skips_one)
{
    int32_t *experts = t->data;

    for (int32_t i = 0; i < ggml_nelements(t); i++)
        experts[i] = skips_one && i == EXPERTS + 1 ? -1 : (i + i / EXPERTS + 1) % EXPERTS;
}

static void fill_values(tensor *t, rng *r)
{
    const bool is_input = t->flags & GGML_TENSOR_FLAG_INPUT;
    float *values = calloc((size_t)ggml_nelements(t), sizeof *values);
    void *bytes = malloc(ggml_nbytes(t));

    /* Inputs are exact both in ggml's blocks of 32 and in our spans of 128. */
    for (int64_t i = 0; i < ggml_nelements(t); i++)
        values[i] = is_input ? ldexpf(i % 32 ? (float)random_between(r, -127, 127) : 127,
                                      -6 - (int)(i / t->ne[0] + i % t->ne[0] / 128) % 3)
                             : (float)(2 * random_uniform(r) - 1);
    ggml_quantize_chunk(t->type, values, bytes, 0, ggml_nrows(t), t->ne[0], NULL);
    ggml_backend_tensor_set(t, bytes, 0, ggml_nbytes(t));
    free(bytes);
    free(values);
}

static void fill_leaves(struct ggml_context *context, rng *r)
{
    for (tensor *t = ggml_get_first_tensor(context); t; t = ggml_get_next_tensor(context, t)) {
        if (t->op == GGML_OP_NONE && t->type == GGML_TYPE_I32)
            fill_ranking(t, strcmp(t->name, SKIPPING) == 0);
        else if (t->op == GGML_OP_NONE)
            fill_values(t, r);
    }
}

static ggml_backend_buffer_t load(struct ggml_context *context, ggml_backend_buffer_type_t type,
                                  rng *r)
{
    if (!ggml_get_first_tensor(context))
        return NULL;

    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors_from_buft(context, type);
    ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    fill_leaves(context, r);
    return buffer;
}

static bool count_step(void *argument)
{
    scene *s = argument;

    return ++s->steps == s->last_step;
}

static uintptr_t find_call(const char *name)
{
    void *call = ggml_backend_reg_get_proc_address(registry, name);

    assert_non_null(call);
    return (uintptr_t)call;
}

void set_threads(const scene *s, int threads)
{
    ((ggml_backend_set_n_threads_t)find_call("ggml_backend_set_n_threads"))(s->backends[0],
                                                                            threads);
    ggml_backend_cpu_set_n_threads(s->backends[1], threads);
}

void set_up(scene *s)
{
    const struct ggml_init_params room = {1 << 20, NULL, true};
    ggml_backend_dev_t device = ggml_backend_reg_dev_get(registry, 0);
    ggml_backend_buffer_type_t plain = ggml_backend_cpu_buffer_type();
    rng r = {1};

    s->weights = ggml_init(room);
    s->parameters = ggml_init(room);
    s->nodes = ggml_init(room);
    s->graph = ggml_new_graph_custom(s->nodes, MAX_NODES, false);
    s->y = s->build(s);
    ggml_set_output(s->y);
    ggml_build_forward_expand(s->graph, s->y);

    s->buffers[0] =
        load(s->weights, s->is_stock ? plain : ggml_backend_dev_buffer_type(device), &r);
    s->buffers[1] = load(s->parameters, plain, &r);
    s->backends[0] = ggml_backend_dev_init(device, NULL);
    s->backends[1] = ggml_backend_cpu_init();
    set_threads(s, 2);
    ((ggml_backend_set_abort_callback_t)find_call("ggml_backend_set_abort_callback"))(
        s->backends[0], count_step, s);
    s->scheduler = ggml_backend_sched_new(s->backends + s->is_stock, NULL, 2 - s->is_stock,
                                          MAX_NODES, false, true);
    assert_true(ggml_backend_sched_alloc_graph(s->scheduler, s->graph));
    ggml_backend_buffer_clear(s->y->buffer, 0xFF);
    fill_leaves(s->nodes, &r);
    if (s->adjust)
        s->adjust(s);
}

enum ggml_status run(scene *s)
{
    return ggml_backend_sched_graph_compute(s->scheduler, s->graph);
}

void tear_down(scene *s)
{
    ggml_backend_sched_free(s->scheduler);
    for (size_t i = 0; i < 2; i++) {
        ggml_backend_buffer_free(s->buffers[i]);
        ggml_backend_free(s->backends[i]);
    }
    ggml_free(s->weights);
    ggml_free(s->parameters);
    ggml_free(s->nodes);
}

const char *backend_of(const scene *s, tensor *node)
{
    return ggml_backend_name(ggml_backend_sched_get_tensor_backend(s->scheduler, node));
}

double noise_against_stock(const scene *ours)
{
    scene stock = {ours->build,   ours->type,   ours->tokens,
                   ours->variant, ours->adjust, .is_stock = true};
    double noise = 0;
    double signal = 0;

    set_up(&stock);
    assert_int_equal(run(&stock), GGML_STATUS_SUCCESS);
    for (int64_t i = 0; i < ggml_nelements(stock.y); i++) {
        const double expected = (double)ggml_get_data_f32(stock.y)[i];
        const double error = (double)ggml_get_data_f32(ours->y)[i] - expected;

        noise += error * error;
        signal += expected * expected;
    }
    tear_down(&stock);
    return noise / signal;
}

double assert_as_stock(scene s, int steps, double noise)
{
    set_up(&s);
    assert_int_equal(run(&s), GGML_STATUS_SUCCESS);

    const double actual = noise_against_stock(&s);
    if (!(actual <= noise) || s.steps != steps)
        fail_msg("%s, %d tokens, variant %d: %d steps for %d, and noise of %g",
                 ggml_type_name(s.type), (int)s.tokens, s.variant, s.steps, steps, actual);
    tear_down(&s);
    return actual;
}
