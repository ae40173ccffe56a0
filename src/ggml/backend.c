/*
 * A graph runs in steps. A step is either libfp4's, or a stretch of nodes that we took only to keep
 * the graph in one piece. Those go to a CPU backend of our own, so ggml still computes them.
 */
#include "backend.h"

#include "attention.h"
#include "matmul.h"
#include "placement.h"
#include "team.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct backend {
    struct ggml_backend base;
    int threads;
    ggml_abort_callback should_abort;
    void *abort_data;
    team *team;
    matmul_memory matmul;
    attention_memory attention;
    ggml_backend_t cpu;
    ggml_backend_set_n_threads_t set_cpu_threads;
} backend;

/* A graph on its way. */
typedef struct progress {
    backend *backend;
    struct ggml_cgraph *graph;
    int next;
    enum ggml_status status;
} progress;

static bool is_running(const progress *p)
{
    return p->status == GGML_STATUS_SUCCESS && p->next < p->graph->n_nodes;
}

static bool is_our_step(const tensor *node)
{
    return needs_computing(node) && (is_our_matmul(node) || is_our_attention(node));
}

static void skip_views(progress *p)
{
    while (is_running(p) && !needs_computing(p->graph->nodes[p->next]))
        p->next++;
}

static void finish_step(progress *p, int end)
{
    backend *b = p->backend;

    for (; p->next < end; p->next++)
        if (needs_computing(p->graph->nodes[p->next]))
            note_overwritten(&b->matmul, p->graph->nodes[p->next]);
    if (p->status == GGML_STATUS_SUCCESS && b->should_abort && b->should_abort(b->abort_data))
        p->status = GGML_STATUS_ABORTED;
    skip_views(p);
}

static void step_matmul(progress *p)
{
    backend *b = p->backend;
    const tensor *node = p->graph->nodes[p->next];
    const fused_matmul fused = fuse_as_allocated(p->graph, p->next);
    const fp4_status status = run_matmul(&fused, &b->matmul, team_loops(b->team));

    if (status != FP4_OK) {
        fprintf(stderr, "libfp4: %s, from %s: %s\n", node->name, node->src[0]->name,
                fp4_status_message(status));
        p->status =
            status == FP4_ERROR_OUT_OF_MEMORY ? GGML_STATUS_ALLOC_FAILED : GGML_STATUS_FAILED;
    }
    finish_step(p, fused.end);
}

/* The nodes from the next one up to our next step. */
typedef struct stretch {
    int end;
    bool needs_threads;
} stretch;

static stretch next_stretch(const progress *p)
{
    stretch s = {.end = p->next};

    for (; s.end < p->graph->n_nodes && !is_our_step(p->graph->nodes[s.end]); s.end++) {
        const tensor *node = p->graph->nodes[s.end];

        s.needs_threads |= needs_computing(node) && !is_quick(node);
    }
    return s;
}

static void run_in_ggml(progress *p, stretch s)
{
    backend *b = p->backend;
    struct ggml_cgraph part = *p->graph;

    part.nodes += p->next;
    part.n_nodes = s.end - p->next;
    part.uid = 0; /* it is not the same graph */
    b->set_cpu_threads(b->cpu, s.needs_threads ? b->threads : 1);
    p->status = ggml_backend_graph_compute(b->cpu, &part);
    finish_step(p, s.end);
}

/* libfp4 refuses NaN and Inf even in a cell that the mask hides, where ggml does not look. */
static void step_attention(progress *p)
{
    backend *b = p->backend;

    if (run_attention(p->graph->nodes[p->next], &b->attention, team_loops(b->team)) == FP4_OK)
        finish_step(p, p->next + 1);
    else
        run_in_ggml(p, (stretch){.end = p->next + 1});
}

/* Takes steps until ggml needs the threads that the team holds. */
static void lead_team(void *argument)
{
    progress *p = argument;

    while (is_running(p)) {
        const stretch s = next_stretch(p);

        if (s.needs_threads)
            return;
        if (s.end > p->next)
            run_in_ggml(p, s);
        else if (is_matmul(p->graph->nodes[p->next]))
            step_matmul(p);
        else
            step_attention(p);
    }
}

static enum ggml_status graph_compute(ggml_backend_t base, struct ggml_cgraph *graph)
{
    backend *b = base->context;
    progress p = {b, graph, 0, GGML_STATUS_SUCCESS};

    b->matmul.converted = NULL;
    skip_views(&p);
    while (is_running(&p)) {
        const stretch s = next_stretch(&p);

        if (s.end > p.next)
            run_in_ggml(&p, s);
        else
            team_gather(b->team, b->threads, lead_team, &p);
    }
    return p.status;
}

static void graph_optimize(ggml_backend_t base, struct ggml_cgraph *graph,
                           struct ggml_backend_graph_optimize_params *allocator)
{
    (void)base;
    for (int i = 0; i < graph->n_nodes;) {
        const tensor *node = graph->nodes[i];

        i = needs_computing(node) && is_our_matmul(node) ? plan_fusion(graph, i, allocator) : i + 1;
    }
}

static const char *get_name(ggml_backend_t base)
{
    (void)base;
    return NAME;
}

static void free_backend(ggml_backend_t base)
{
    backend *b = base->context;

    ggml_backend_free(b->cpu);
    free(b->matmul.workspace.data);
    free(b->attention.cache.data);
    free(b->attention.workspace.data);
    free(b->team);
    free(b);
}

ggml_backend_t backend_new(ggml_backend_dev_t device)
{
    static ggml_guid guid = {0x6c, 0x69, 0x62, 0x66, 0x70, 0x34, 0x9e, 0x21,
                             0xd7, 0x53, 0x08, 0xba, 0x4c, 0xe1, 0x7f, 0x35};
    const struct ggml_backend_i calls = {.get_name = get_name,
                                         .free = free_backend,
                                         .graph_compute = graph_compute,
                                         .graph_optimize = graph_optimize};
    backend *b = malloc(sizeof *b);

    if (!b)
        return NULL;
    *b = (backend){{&guid, calls, device, b},
                   GGML_DEFAULT_N_THREADS,
                   .team = team_new(),
                   .cpu = ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, NULL)};
    if (!b->team || !b->cpu) {
        free_backend(&b->base);
        return NULL;
    }
    b->set_cpu_threads = (ggml_backend_set_n_threads_t)(uintptr_t)ggml_backend_reg_get_proc_address(
        b->cpu->device->reg, SET_THREADS);
    return &b->base;
}

void backend_set_threads(ggml_backend_t base, int threads)
{
    backend *b = base->context;

    b->threads = threads > 0 ? threads : GGML_DEFAULT_N_THREADS;
}

void backend_set_abort_callback(ggml_backend_t base, ggml_abort_callback callback, void *data)
{
    backend *b = base->context;

    b->should_abort = callback;
    b->abort_data = data;
}
