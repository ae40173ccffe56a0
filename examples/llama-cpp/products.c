#include "products.h"

#include <stdlib.h>
#include <string.h>

#define SLICE_ROWS ((size_t)128)

/* A product's operands: a stack of matrices, the activations, and for experts the choices. */
enum {
    WEIGHTS,
    INPUTS,
    CHOICES
};

/* Shrinking shares keep each thread reading long stretches, and still let all end together. */
static void run_on_threads(void *pool, fp4_task *task, void *job, size_t count)
{
    const worker *w = pool;

#pragma omp parallel for schedule(guided) num_threads(w->threads)
    for (size_t index = 0; index < count; index++)
        task(job, index);
}

static char *place(const struct ggml_tensor *tensor, int64_t i1, int64_t i2, int64_t i3)
{
    return (char *)tensor->data + (size_t)i1 * tensor->nb[1] + (size_t)i2 * tensor->nb[2] +
           (size_t)i3 * tensor->nb[3];
}

static fp4_status make_options(fp4_matmul_options *options, const struct ggml_tensor *node,
                               size_t rows, worker *w)
{
    const struct ggml_tensor *x = node->src[INPUTS];
    const enum ggml_prec least = ggml_prec_get_src(node, INPUTS);
    const bool wants_floats = least != GGML_PREC_UNDEFINED && least < GGML_PREC_Q8;

    *options = (fp4_matmul_options){.activations = wants_floats ? FP4_ACT_FLOAT : FP4_ACT_INT8_FAST,
                                    .x_stride = x->nb[1],
                                    .y_stride = node->nb[1],
                                    .parallel_for = {run_on_threads, w}};

    const fp4_status status =
        fp4_workspace_size(&options->workspace_bytes, rows, (size_t)x->ne[0], options);
    if (status == FP4_OK && options->workspace_bytes > w->workspace_bytes) {
        free(w->workspace);
        w->workspace = malloc(options->workspace_bytes);
        w->workspace_bytes = w->workspace ? options->workspace_bytes : 0;
    }
    options->workspace = w->workspace;
    return status == FP4_OK && !w->workspace ? FP4_ERROR_OUT_OF_MEMORY : status;
}

/* In slices, which keeps the workspace as small as ggml's own. */
static fp4_status multiply_rows(struct ggml_tensor *y, char *outputs, const char *inputs,
                                size_t rows, const fp4_weights *matrix, worker *w)
{
    fp4_matmul_options options;
    fp4_status status = make_options(&options, y, rows < SLICE_ROWS ? rows : SLICE_ROWS, w);

    for (size_t row = 0; row < rows && status == FP4_OK; row += SLICE_ROWS)
        status =
            fp4_matmul((void *)(outputs + row * options.y_stride), inputs + row * options.x_stride,
                       rows - row < SLICE_ROWS ? rows - row : SLICE_ROWS, matrix, &options);
    return status;
}

static fp4_status multiply(struct ggml_tensor *y, fp4_weights *const *matrices, worker *w)
{
    const struct ggml_tensor *a = y->src[WEIGHTS];
    const struct ggml_tensor *x = y->src[INPUTS];
    fp4_status status = FP4_OK;

    /* Under one matrix, a batch of sequences is one product, and reads the weights once. */
    if (count_matrices(a) == 1 && ggml_is_contiguous(x) &&
        x->nb[1] == ggml_row_size(x->type, x->ne[0]))
        return multiply_rows(y, y->data, x->data, (size_t)ggml_nrows(x), matrices[0], w);
    for (int64_t i = 0; i < x->ne[2] * x->ne[3] && status == FP4_OK; i++) {
        const int64_t i2 = i % x->ne[2];
        const int64_t i3 = i / x->ne[2];
        const int64_t matrix = i3 / (x->ne[3] / a->ne[3]) * a->ne[2] + i2 / (x->ne[2] / a->ne[2]);

        status = multiply_rows(y, place(y, 0, i2, i3), place(x, 0, i2, i3), (size_t)x->ne[1],
                               matrices[matrix], w);
    }
    return status;
}

static fp4_status multiply_experts(struct ggml_tensor *y, fp4_weights *const *experts, worker *w)
{
    const struct ggml_tensor *x = y->src[INPUTS];
    const struct ggml_tensor *choices = y->src[CHOICES];
    const fp4_routing routing = {.experts = experts,
                                 .expert_count = count_matrices(y->src[WEIGHTS]),
                                 .choices = choices->data,
                                 .choices_per_token = (size_t)choices->ne[0],
                                 .input_per_choice = x->ne[1] > 1,
                                 .choices_stride = choices->nb[1]};
    fp4_matmul_options options;
    const fp4_status status = make_options(&options, y, (size_t)ggml_nrows(y), w);

    /* libfp4 leaves such a row as it is, where ggml wants zeros. */
    for (int64_t token = 0; token < choices->ne[1]; token++)
        for (int64_t i = 0; i < choices->ne[0]; i++)
            if (((const int32_t *)(void *)place(choices, token, 0, 0))[i] == FP4_NO_EXPERT)
                memset(place(y, i, token, 0), 0, y->nb[1]);

    options.x_stride = x->nb[routing.input_per_choice ? 1 : 2];
    return status != FP4_OK
               ? status
               : fp4_matmul_experts(y->data, x->data, (size_t)choices->ne[1], &routing, &options);
}

static fp4_status multiply_by(struct ggml_tensor *y, fp4_weights *const *matrices, worker *w)
{
    return y->op == GGML_OP_MUL_MAT ? multiply(y, matrices, w) : multiply_experts(y, matrices, w);
}

/* For weights that were not loaded into our buffer, as in ggml's own tests. */
static fp4_status pack_and_multiply(struct ggml_tensor *y, worker *w)
{
    const struct ggml_tensor *a = y->src[WEIGHTS];
    fp4_weights **matrices = calloc(count_matrices(a), sizeof(fp4_weights *));
    fp4_status status = matrices ? FP4_OK : FP4_ERROR_OUT_OF_MEMORY;

    for (int64_t i = 0; i < a->ne[2] * a->ne[3] && status == FP4_OK; i++)
        status = pack_matrix(&matrices[i], a, place(a, 0, i % a->ne[2], i / a->ne[2]), NULL);
    if (status == FP4_OK)
        status = multiply_by(y, matrices, w);
    for (size_t i = 0; matrices && i < count_matrices(a); i++)
        fp4_weights_free(matrices[i]);
    free(matrices);
    return status;
}

static void scale(struct ggml_tensor *y, const worker *w)
{
    const float *x = y->src[0]->data;
    const float factor = *(const float *)y->src[1]->data;
    const int64_t count = ggml_nelements(y);
    float *scaled = y->data;

#pragma omp parallel for num_threads(w->threads) if (count > 1 << 16)
    for (int64_t i = 0; i < count; i++)
        scaled[i] = x[i] * factor;
}

fp4_status compute(struct ggml_tensor *node, worker *w)
{
    if (node->op == GGML_OP_MUL) {
        scale(node, w);
        return FP4_OK;
    }
    if (is_packed(node->src[WEIGHTS]))
        return multiply_by(node, packed_matrices(owner_of(node->src[WEIGHTS])), w);
    return pack_and_multiply(node, w);
}

/* Weights that already lie in some other buffer are better left to its backend. */
static bool can_take_weights(const struct ggml_tensor *a)
{
    const struct ggml_tensor *owner = owner_of(a);

    if (!format_of(a) || ggml_is_empty(a) || a->nb[1] != ggml_row_size(a->type, a->ne[0]))
        return false;
    if (!is_packed(a))
        return !owner->buffer;
    return a->view_offs == 0 && ggml_is_contiguous(a) && a->ne[0] == owner->ne[0] &&
           a->ne[1] == owner->ne[1];
}

static bool can_multiply(const struct ggml_tensor *node)
{
    const struct ggml_tensor *x = node->src[INPUTS];
    const bool has_rows = x->type == GGML_TYPE_F32 && x->nb[0] == sizeof(float) &&
                          x->nb[1] >= ggml_row_size(x->type, x->ne[0]);

    if (!can_take_weights(node->src[WEIGHTS]) || !has_rows || node->type != GGML_TYPE_F32)
        return false;
    if (node->op == GGML_OP_MUL_MAT)
        return true;

    const struct ggml_tensor *choices = node->src[CHOICES];
    return choices->nb[0] == sizeof(int32_t) &&
           choices->nb[1] >= choices->nb[0] * (size_t)choices->ne[0] &&
           (x->ne[1] == 1 ? x->nb[2] > 0
                          : x->ne[1] == choices->ne[0] && x->nb[2] == (size_t)x->ne[1] * x->nb[1]);
}

/* Taking the tensor scale too saves handing the graph to ggml and back between products. */
bool can_compute(const struct ggml_tensor *node)
{
    if (node->op == GGML_OP_MUL)
        return node->src[0]->op == GGML_OP_MUL_MAT && is_packed(node->src[0]->src[WEIGHTS]) &&
               ggml_is_scalar(node->src[1]) && node->src[1]->type == GGML_TYPE_F32;
    return (node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID) && can_multiply(node);
}
