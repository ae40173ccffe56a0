/*
 * ggml, or with PEER_IS_IK ik_llama.cpp's fork of it, as a contender. The two have the same
 * symbols, so each is built into a module of its own.
 */
#include "contender.h"
#include "support.h"

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml.h>
#ifndef PEER_IS_IK
#include <ggml-cpu.h>
#endif

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_COPIES    64
#define DISTINCT_ROWS ((size_t)16) /* the benchmark's weights repeat, and peers quantize slowly */

typedef struct peer {
    struct ggml_context *weights_context;
    ggml_backend_buffer_t buffer;
    struct ggml_tensor *weights[MAX_COPIES];
    struct ggml_context *graphs_context;
    struct ggml_cgraph *graphs[MAX_COPIES];
    struct ggml_cplan plan;
} peer;

#ifdef PEER_IS_IK
static enum ggml_type type_of(const contender *c)
{
    return c->in_place ? GGML_TYPE_MXFP4 : GGML_TYPE_MXFP4_R8;
}

static ggml_backend_buffer_type_t buffer_type_of(const contender *c)
{
    (void)c;
    return ggml_backend_cpu_buffer_type();
}

static struct ggml_cplan plan_graph(struct ggml_cgraph *graph, int threads)
{
    return ggml_graph_plan(graph, threads);
}
#else
static enum ggml_type type_of(const contender *c)
{
    return c->format == FP4_MXFP4 ? GGML_TYPE_MXFP4 : GGML_TYPE_NVFP4;
}

static void log_errors(enum ggml_log_level level, const char *text, void *stream)
{
    if (level == GGML_LOG_LEVEL_ERROR)
        fputs(text, stream);
}

static ggml_backend_buffer_type_t buffer_type_of(const contender *c)
{
    ggml_backend_reg_t cpu = ggml_backend_cpu_reg();
    void *address = ggml_backend_reg_get_proc_address(cpu, "ggml_backend_dev_get_extra_bufts");
    ggml_backend_dev_get_extra_bufts_t get_extras;

    ggml_log_set(log_errors, stderr); /* it would announce each tensor that it repacks */
    memcpy(&get_extras, &address, sizeof address);
    ggml_backend_buffer_type_t *extra = get_extras(ggml_backend_reg_dev_get(cpu, 0));
    for (; !c->in_place && *extra; extra++)
        if (strcmp(ggml_backend_buft_name(*extra), "CPU_REPACK") == 0)
            return *extra;
    if (!c->in_place)
        fail("this ggml was built without repacking");
    return ggml_backend_cpu_buffer_type();
}

static struct ggml_cplan plan_graph(struct ggml_cgraph *graph, int threads)
{
    return ggml_graph_plan(graph, threads, NULL);
}
#endif

static void load(contender *c, const problem *p)
{
    const size_t row_bytes = ggml_row_size(type_of(c), (int64_t)p->cols);
    peer *own = c->state = allocate(sizeof *own);
    char *blocks = allocate(p->rows * row_bytes);

    *own = (peer){.weights_context = ggml_init((struct ggml_init_params){1 << 20, NULL, true})};
    c->copies = copies_beyond_cache(p->rows * p->cols / 2);
    for (size_t i = 0; i < c->copies; i++)
        own->weights[i] = ggml_new_tensor_2d(own->weights_context, type_of(c), (int64_t)p->cols,
                                             (int64_t)p->rows);
    own->buffer = ggml_backend_alloc_ctx_tensors_from_buft(own->weights_context, buffer_type_of(c));

#ifdef PEER_IS_IK
    ggml_quantize_chunk(type_of(c), p->weights, blocks, 0, DISTINCT_ROWS, (int64_t)p->cols, NULL,
                        NULL);
#else
    ggml_quantize_chunk(type_of(c), p->weights, blocks, 0, DISTINCT_ROWS, (int64_t)p->cols, NULL);
#endif
    for (size_t row = DISTINCT_ROWS; row < p->rows; row++)
        memcpy(blocks + row * row_bytes, blocks + row % DISTINCT_ROWS * row_bytes, row_bytes);
    for (size_t i = 0; i < c->copies; i++)
        ggml_backend_tensor_set(own->weights[i], blocks, 0, p->rows * row_bytes);
    free(blocks);
}

static void forget_plan(peer *own)
{
    ggml_free(own->graphs_context);
    free(own->plan.work_data);
}

static void plan(contender *c, const problem *p)
{
    peer *own = c->state;

    forget_plan(own);
    struct ggml_context *context = ggml_init((struct ggml_init_params){1 << 20, NULL, true});
    struct ggml_tensor *x =
        ggml_new_tensor_2d(context, GGML_TYPE_F32, (int64_t)p->cols, (int64_t)p->m);

    memcpy(&x->data, &p->x, sizeof x->data);
    for (size_t i = 0; i < c->copies; i++) {
        struct ggml_tensor *y = ggml_mul_mat(context, own->weights[i], x);

        y->data = p->y;
        own->graphs[i] = ggml_new_graph_custom(context, 8, false);
        ggml_build_forward_expand(own->graphs[i], y);
    }
    own->graphs_context = context;
    own->plan = plan_graph(own->graphs[0], p->threads);
    own->plan.work_data = allocate(own->plan.work_size + 1);
}

static void multiply(contender *c, const problem *p, size_t copy)
{
    peer *own = c->state;

    (void)p;
    if (ggml_graph_compute(own->graphs[copy], &own->plan) != GGML_STATUS_SUCCESS)
        fail("a peer could not multiply");
}

static void unload(contender *c)
{
    peer *own = c->state;

    forget_plan(own);
    ggml_backend_buffer_free(own->buffer);
    ggml_free(own->weights_context);
    free(own);
}

const contender_kind peer_kind = {load, plan, multiply, unload};
