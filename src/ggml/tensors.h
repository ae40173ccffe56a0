/* Questions about ggml's tensors. */
#ifndef GGML_FP4_TENSORS_H
#define GGML_FP4_TENSORS_H

#include <ggml-backend-impl.h>

typedef struct ggml_tensor tensor;

/* The sources of MUL_MAT and MUL_MAT_ID. */
enum {
    WEIGHTS,
    INPUTS,
    CHOICES
};

/* The sources of FLASH_ATTN_EXT. The last three may be NULL. */
enum {
    QUERIES,
    KEYS,
    VALUES,
    MASK,
    SINKS,
    CELLS /* for each column of the mask, a token of the keys and values */
};

static inline bool is_matmul(const tensor *node)
{
    return node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID;
}

static inline bool only_names_memory(const tensor *node)
{
    return node->op == GGML_OP_NONE || node->op == GGML_OP_RESHAPE || node->op == GGML_OP_VIEW ||
           node->op == GGML_OP_PERMUTE || node->op == GGML_OP_TRANSPOSE;
}

static inline bool needs_computing(const tensor *node)
{
    return !only_names_memory(node) && !ggml_is_empty(node) &&
           (node->flags & GGML_TENSOR_FLAG_COMPUTE);
}

/* The tensor that owns the memory: itself, unless it is a view. */
static inline const tensor *owner_of(const tensor *t)
{
    return t->view_src ? t->view_src : t;
}

/* Whether it is a parameter of the model or of an adapter, which no graph overwrites. */
static inline bool is_parameter(const tensor *t)
{
    const struct ggml_backend_buffer *buffer = owner_of(t)->buffer;

    return buffer && buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

static inline bool is_dense_f32(const tensor *t)
{
    return t->type == GGML_TYPE_F32 && ggml_is_contiguous(t);
}

/* How many rows x cols matrices a tensor stacks. */
static inline size_t count_matrices(const tensor *t)
{
    return (size_t)(t->ne[2] * t->ne[3]);
}

/* Whether a MUL_MAT is one matrix times dense rows, however many sequences those belong to. */
static inline bool is_one_pass(const tensor *matmul)
{
    const tensor *x = matmul->src[INPUTS];

    return count_matrices(matmul->src[WEIGHTS]) == 1 && ggml_is_contiguous(x);
}

static inline const float *floats_or_null(const tensor *t)
{
    return t ? t->data : NULL;
}

static inline void *row_at(const tensor *t, int64_t i1, int64_t i2, int64_t i3)
{
    return (char *)t->data + (size_t)i1 * t->nb[1] + (size_t)i2 * t->nb[2] + (size_t)i3 * t->nb[3];
}

static inline bool share_memory(const tensor *a, const tensor *b)
{
    return (uintptr_t)a->data < (uintptr_t)b->data + ggml_nbytes(b) &&
           (uintptr_t)b->data < (uintptr_t)a->data + ggml_nbytes(a);
}

#endif
