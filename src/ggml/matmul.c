#include "matmul.h"

#include "base/try.h"
#include "buffer.h"
#include "placement.h"
#include "settings.h"

#include <string.h>

#define MIN_FAST_COLS 1024

/* A fused matmul on its way to libfp4. */
typedef struct call {
    const fused_matmul *fused;
    const tensor *x;
    fp4_weights *const *matrices;
    fp4_matmul_options options;
    matmul_memory *memory;
} call;

/*
 * An outlier among the activations coarsens all 128 values that share its scale. That costs most
 * where those are a large part of the row, and where the error goes into attention's scores and
 * cache.
 */
static bool is_sensitive(const tensor *weights)
{
    const char *name = owner_of(weights)->name;

    return weights->ne[0] < MIN_FAST_COLS || strstr(name, "attn_q") || strstr(name, "attn_k") ||
           strstr(name, "attn_v");
}

static fp4_activation_kind choose_activations(const tensor *matmul)
{
    const tensor *w = matmul->src[WEIGHTS];
    const enum ggml_prec least = ggml_prec_get_src(matmul, INPUTS);

    if (w->type == GGML_TYPE_BF16 || (least != GGML_PREC_UNDEFINED && least < GGML_PREC_Q8))
        return FP4_ACT_FLOAT;
    /* Q8_0's kernel is no faster with coarser activations. */
    if (w->type == GGML_TYPE_Q8_0 || settings.precision == PRECISION_GGML)
        return FP4_ACT_INT8;
    return settings.precision == PRECISION_DEFAULT && is_sensitive(w) ? FP4_ACT_INT8
                                                                      : FP4_ACT_INT8_FAST;
}

static fp4_matmul_options options_for(const fused_matmul *f, fp4_parallel_for threads)
{
    const tensor *up = f->up.matmul;

    return (fp4_matmul_options){.activations = choose_activations(f->main.matmul),
                                .bias = floats_or_null(f->main.bias),
                                .accumulate = f->residual != NULL,
                                .backend = settings.isa,
                                .parallel_for = threads,
                                .glu = f->glu,
                                .up = {up ? packed_matrices(owner_of(up->src[WEIGHTS])) : NULL,
                                       floats_or_null(f->up.bias), floats_or_null(f->up.scales)},
                                .scales = floats_or_null(f->main.scales)};
}

/* Gives the call a workspace for that many rows, whose earlier activations are then gone. */
static fp4_status claim_workspace(call *c, int64_t rows)
{
    c->memory->converted = NULL;
    FP4_TRY(fp4_workspace_size(&c->options.workspace_bytes, (size_t)rows, (size_t)c->x->ne[0],
                               &c->options));
    FP4_TRY(reserve(&c->memory->workspace, c->options.workspace_bytes));
    c->options.workspace = c->memory->workspace.data;
    return FP4_OK;
}

static fp4_status multiply_once(call *c)
{
    const tensor *y = c->fused->result;
    matmul_memory *memory = c->memory;

    if (memory->converted != c->x || memory->kind != c->options.activations) {
        FP4_TRY(claim_workspace(c, ggml_nrows(c->x)));
        FP4_TRY(fp4_activations_prepare(&memory->activations, c->x->data, (size_t)ggml_nrows(c->x),
                                        (size_t)c->x->ne[0], &c->options));
        memory->converted = c->x;
        memory->kind = c->options.activations;
    }
    return fp4_matmul_rows(y->data, memory->activations, c->matrices[0], 0, (size_t)y->ne[0],
                           &c->options);
}

/* Each matrix of x is a batch, and several batches in a row may share a matrix of the weights. */
static fp4_status multiply_batches(call *c)
{
    const tensor *w = c->fused->main.matmul->src[WEIGHTS];
    const tensor *x = c->x;

    FP4_TRY(claim_workspace(c, x->ne[1]));
    c->options.x_stride = x->nb[1];
    for (int64_t i3 = 0; i3 < x->ne[3]; i3++) {
        for (int64_t i2 = 0; i2 < x->ne[2]; i2++) {
            const int64_t matrix =
                i3 / (x->ne[3] / w->ne[3]) * w->ne[2] + i2 / (x->ne[2] / w->ne[2]);

            FP4_TRY(fp4_matmul(row_at(c->fused->result, 0, i2, i3), row_at(x, 0, i2, i3),
                               (size_t)x->ne[1], c->matrices[matrix], &c->options));
        }
    }
    return FP4_OK;
}

/* libfp4 leaves such a row as it is, where ggml wants zeros. */
static void clear_skipped_choices(const tensor *y, const tensor *choices)
{
    for (int64_t token = 0; token < choices->ne[1]; token++)
        for (int64_t i = 0; i < choices->ne[0]; i++)
            if (((const int32_t *)row_at(choices, token, 0, 0))[i] == FP4_NO_EXPERT)
                memset(row_at(y, i, token, 0), 0, y->nb[1]);
}

static fp4_status multiply_experts(call *c)
{
    const tensor *matmul = c->fused->main.matmul;
    const tensor *choices = matmul->src[CHOICES];
    const tensor *y = c->fused->result;
    const fp4_routing routing = {.experts = c->matrices,
                                 .expert_count = count_matrices(matmul->src[WEIGHTS]),
                                 .choices = choices->data,
                                 .choices_per_token = (size_t)choices->ne[0],
                                 .input_per_choice = c->x->ne[1] > 1,
                                 .choices_stride = choices->nb[1],
                                 .weights = floats_or_null(c->fused->router_weights)};

    FP4_TRY(claim_workspace(c, ggml_nrows(matmul)));
    if (!routing.weights)
        clear_skipped_choices(y, choices);
    c->options.x_stride = c->x->nb[routing.input_per_choice ? 1 : 2];
    return fp4_matmul_experts(y->data, c->x->data, (size_t)choices->ne[1], &routing, &c->options);
}

static fp4_status multiply(call *c, fp4_weights *const *matrices)
{
    const tensor *matmul = c->fused->main.matmul;

    c->matrices = matrices;
    if (matmul->op == GGML_OP_MUL_MAT_ID)
        return multiply_experts(c);
    return is_one_pass(matmul) ? multiply_once(c) : multiply_batches(c);
}

/* For weights that were not loaded into our buffer, as in ggml's own tests. */
static fp4_status pack_and_multiply(call *c, const tensor *w)
{
    fp4_weights **matrices = calloc(count_matrices(w), sizeof(fp4_weights *));
    fp4_status status = matrices ? FP4_OK : FP4_ERROR_OUT_OF_MEMORY;

    for (int64_t i = 0; i < w->ne[2] * w->ne[3] && status == FP4_OK; i++)
        status = pack_matrix(&matrices[i], w, row_at(w, 0, i % w->ne[2], i / w->ne[2]), NULL);
    if (status == FP4_OK)
        status = multiply(c, matrices);
    for (size_t i = 0; matrices && i < count_matrices(w); i++)
        fp4_weights_free(matrices[i]);
    free(matrices);
    return status;
}

fp4_status run_matmul(const fused_matmul *f, matmul_memory *memory, fp4_parallel_for threads)
{
    const tensor *w = f->main.matmul->src[WEIGHTS];
    call c = {f, f->main.matmul->src[INPUTS], .options = options_for(f, threads), .memory = memory};

    if (f->residual && f->residual->data != f->result->data)
        memmove(f->result->data, f->residual->data, ggml_nbytes(f->result));
    return is_packed(w) ? multiply(&c, packed_matrices(owner_of(w))) : pack_and_multiply(&c, w);
}

void note_overwritten(matmul_memory *memory, const tensor *node)
{
    if (memory->converted && share_memory(memory->converted, node))
        memory->converted = NULL;
}
