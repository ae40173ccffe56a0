/* ggml, or with PEER_IS_IK ik_llama.cpp's fork of it, as a contender. */
#include "contender.h"

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml.h>
#ifndef PEER_IS_IK
#include <ggml-cpu.h>
#endif

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MAX_COPIES 64

typedef struct peer {
    size_t copies;
    size_t calls;
    struct ggml_context *weights_context;
    ggml_backend_buffer_t buffer;
    struct ggml_tensor *weights[MAX_COPIES];
    struct ggml_context *graphs_context;
    struct ggml_cgraph *graphs[MAX_COPIES];
    struct ggml_cplan plan;
} peer;

static const char *instructions(void)
{
    if (ggml_cpu_has_avx512())
        return ggml_cpu_has_avx512_vnni() ? "AVX-512 with VNNI" : "AVX-512";
    if (ggml_cpu_has_avx2())
        return ggml_cpu_has_avx_vnni() ? "AVX2 with VNNI" : "AVX2";
    return ggml_cpu_has_neon() ? "NEON" : "neither AVX2 nor NEON";
}

#ifdef PEER_IS_IK
static const char *describe(void)
{
    return instructions();
}

/* Its repacked formats are types of their own. */
static ggml_backend_buffer_type_t buffer_type_of(const contender *c)
{
    (void)c;
    return ggml_backend_cpu_buffer_type();
}

static bool has_kernel(const contender *c, const struct ggml_tensor *weights)
{
    (void)c;
    (void)weights;
    return true;
}

static void quantize(enum ggml_type type, const problem *p, void *blocks)
{
    ggml_quantize_chunk(type, p->weights, blocks, 0, DISTINCT_ROWS, (int64_t)p->layer.cols, NULL,
                        NULL);
}

static struct ggml_cplan plan_graph(struct ggml_cgraph *graph, int threads)
{
    return ggml_graph_plan(graph, threads);
}
#else
static const char *describe(void)
{
    static char text[128];

    snprintf(text, sizeof text, "%s, %s, %s llamafile's kernels", ggml_version(), instructions(),
             ggml_cpu_has_llamafile() ? "with" : "WITHOUT");
    return text;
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

/* The repacking buffer gives `extra` to the tensors that it has a kernel for. */
static bool has_kernel(const contender *c, const struct ggml_tensor *weights)
{
    return c->in_place || weights->extra;
}

static void quantize(enum ggml_type type, const problem *p, void *blocks)
{
    ggml_quantize_chunk(type, p->weights, blocks, 0, DISTINCT_ROWS, (int64_t)p->layer.cols, NULL);
}

static struct ggml_cplan plan_graph(struct ggml_cgraph *graph, int threads)
{
    return ggml_graph_plan(graph, threads, NULL);
}
#endif

/* GGML_TYPE_COUNT if this version has no such type. */
static enum ggml_type type_named(const char *name)
{
    enum ggml_type type = 0;

    while (type < GGML_TYPE_COUNT &&
           (!ggml_type_name(type) || strcasecmp(ggml_type_name(type), name) != 0))
        type++;
    return type;
}

static struct ggml_context *new_context(void)
{
    return ggml_init((struct ggml_init_params){.mem_size = 1 << 20, .no_alloc = true});
}

static void fill_weights(const peer *own, const problem *p)
{
    struct ggml_tensor *first = own->weights[0];
    const size_t period = DISTINCT_ROWS * ggml_row_size(first->type, first->ne[0]);
    const size_t bytes = p->layer.rows / DISTINCT_ROWS * period;
    char *blocks = allocate(bytes);

    quantize(first->type, p, blocks);
    for (size_t at = period; at < bytes; at += period)
        memcpy(blocks + at, blocks, period);
    ggml_backend_tensor_set(first, blocks, 0, bytes); /* which repacks */
    for (size_t i = 1; i < own->copies; i++)
        memcpy(own->weights[i]->data, first->data, bytes);
    free(blocks);
}

static void forget_plan(peer *own)
{
    if (own->graphs_context)
        ggml_free(own->graphs_context);
    free(own->plan.work_data);
}

static void unload(contender *c)
{
    peer *own = c->state;

    forget_plan(own);
    ggml_backend_buffer_free(own->buffer);
    ggml_free(own->weights_context);
    free(own);
}

static bool load(contender *c, const problem *p)
{
    const enum ggml_type type = type_named(c->type);
    const int64_t rows = (int64_t)p->layer.rows;
    const int64_t cols = (int64_t)p->layer.cols;

    if (type == GGML_TYPE_COUNT || cols % ggml_blck_size(type) != 0 ||
        p->layer.rows % DISTINCT_ROWS != 0)
        return false;

    peer *own = c->state = allocate(sizeof *own);

    *own = (peer){.copies = copies_of(&p->layer, p->layer.rows * ggml_row_size(type, cols)),
                  .weights_context = new_context()};
    if (own->copies == 0 || own->copies > MAX_COPIES)
        fail("the weights are too small for ggml to cycle through");
    for (size_t i = 0; i < own->copies; i++)
        own->weights[i] = ggml_new_tensor_2d(own->weights_context, type, cols, rows);
    own->buffer = ggml_backend_alloc_ctx_tensors_from_buft(own->weights_context, buffer_type_of(c));
    if (!own->buffer)
        fail("out of memory");
    if (!has_kernel(c, own->weights[0])) {
        unload(c);
        return false;
    }
    fill_weights(own, p);
    return true;
}

static void plan(contender *c, const problem *p)
{
    peer *own = c->state;

    forget_plan(own);
    struct ggml_context *context = new_context();
    struct ggml_tensor *x =
        ggml_new_tensor_2d(context, GGML_TYPE_F32, (int64_t)p->layer.cols, (int64_t)p->m);

    memcpy(&x->data, &p->x, sizeof x->data);
    for (size_t i = 0; i < own->copies; i++) {
        struct ggml_tensor *y = ggml_mul_mat(context, own->weights[i], x);

        y->data = p->y;
        own->graphs[i] = ggml_new_graph_custom(context, 8, false);
        ggml_build_forward_expand(own->graphs[i], y);
    }
    own->graphs_context = context;
    own->plan = plan_graph(own->graphs[0], p->threads);
    own->plan.work_data = allocate_aligned(own->plan.work_size);
}

static double run(contender *c, const problem *p)
{
    peer *own = c->state;

    if (ggml_graph_compute(own->graphs[own->calls++ % own->copies], &own->plan) !=
        GGML_STATUS_SUCCESS)
        fail("a peer could not multiply");
    return operations_in(p);
}

const contender_kind peer_kind = {load, plan, run, unload, FOUR_BIT_TOLERANCE, describe};
