/*
 * Each change of backend within a graph costs a round of the threads, and prevents fusion. So
 * beside its matmuls, the backend takes the light nodes that follow from them. A model that has
 * none of our weights keeps all its nodes in ggml.
 */
#include "placement.h"

#include "attention.h"
#include "buffer.h"
#include "settings.h"

#include <string.h>

/* Far enough back to lead from a router's normalized weights to the attention's output. */
#define MAX_DISTANCE 16

/* The most values in a router or an adapter. */
#define MAX_LIGHT_MATRIX (1 << 20)

/* The fewest queries to a KV head that repay quantizing its keys and values. */
#define MIN_QUERIES_PER_KV_HEAD 32

/* The most sequences in a llama.cpp context. */
#define MAX_SEQUENCES 256

/* The most values that one thread takes alone, and how many multiply-adds count as one. */
#define MAX_QUICK_VALUES        32768
#define MULTIPLY_ADDS_PER_VALUE 4

/* The output head may be the token embeddings. */
static bool is_head(const tensor *weights)
{
    const char *name = owner_of(weights)->name;

    return strcmp(name, "output.weight") == 0 || strcmp(name, "token_embd.weight") == 0;
}

/* ggml multiplies bf16 faster in large batches, which the head rarely sees. */
static bool is_worth_packing(const tensor *weights)
{
    return weights->type != GGML_TYPE_BF16 || is_head(weights);
}

/* A bf16 matrix in plain memory is a router or an adapter, which ggml reads in place. */
static bool can_take_weights(const tensor *w)
{
    const tensor *owner = owner_of(w);

    if (!can_pack(w) || !is_worth_packing(w) || w->nb[1] != ggml_row_size(w->type, w->ne[0]))
        return false;
    if (!is_packed(w))
        return ggml_is_quantized(w->type) || !owner->buffer;
    return w->view_offs == 0 && ggml_is_contiguous(w) && w->ne[0] == owner->ne[0] &&
           w->ne[1] == owner->ne[1];
}

static bool can_route(const tensor *x, const tensor *choices)
{
    return choices->nb[0] == sizeof(int32_t) &&
           choices->nb[1] >= choices->nb[0] * (size_t)choices->ne[0] &&
           (x->ne[1] == 1 ? x->nb[2] > 0
                          : x->ne[1] == choices->ne[0] && x->nb[2] == (size_t)x->ne[1] * x->nb[1]);
}

bool is_our_matmul(const tensor *node)
{
    const tensor *x = node->src[INPUTS];

    return is_matmul(node) && can_take_weights(node->src[WEIGHTS]) && node->type == GGML_TYPE_F32 &&
           x->type == GGML_TYPE_F32 && x->nb[0] == sizeof(float) &&
           x->nb[1] >= ggml_row_size(x->type, x->ne[0]) &&
           (node->op == GGML_OP_MUL_MAT || can_route(x, node->src[CHOICES]));
}

/*
 * llama.cpp tries out a graph with one token for each sequence over its whole cache, and turns
 * flash attention off if that node leaves the CPU's device.
 */
static bool may_be_probe(const tensor *attention)
{
    const tensor *keys = attention->src[KEYS];
    const int64_t queries = attention->src[QUERIES]->ne[1];

    return queries == 1 || (queries <= MAX_SEQUENCES && !attention->src[CELLS] &&
                            ggml_nelements(keys) == ggml_nelements(owner_of(keys)));
}

bool is_our_attention(const tensor *node)
{
    if (settings.precision == PRECISION_GGML || !can_attend(node) || may_be_probe(node))
        return false;

    const tensor *queries = node->src[QUERIES];
    return queries->ne[1] * queries->ne[2] >= MIN_QUERIES_PER_KV_HEAD * node->src[KEYS]->ne[2];
}

/* llama.cpp turns some operations off if they leave the CPU's device, so these are listed. */
static bool is_light(const tensor *node)
{
    switch (node->op) {
    case GGML_OP_ADD:
    case GGML_OP_ADD_ID:
    case GGML_OP_ARGSORT:
    case GGML_OP_CLAMP:
    case GGML_OP_DIV:
    case GGML_OP_GET_ROWS:
    case GGML_OP_GLU:
    case GGML_OP_MUL:
    case GGML_OP_NORM:
    case GGML_OP_RMS_NORM:
    case GGML_OP_ROPE:
    case GGML_OP_SCALE:
    case GGML_OP_SET_ROWS:
    case GGML_OP_SOFT_MAX:
    case GGML_OP_SUM_ROWS:
    case GGML_OP_UNARY:
        return true;
    case GGML_OP_MUL_MAT:
        return is_parameter(node->src[WEIGHTS]) && !ggml_is_quantized(node->src[WEIGHTS]->type) &&
               ggml_nelements(node->src[WEIGHTS]) <= MAX_LIGHT_MATRIX;
    default:
        return false;
    }
}

/* Whether light nodes lead here from a matmul with packed weights, in `distance` steps or fewer. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static bool follows_our_matmul(const tensor *node, int distance)
{
    while (only_names_memory(node) && node->src[0])
        node = node->src[0];
    if (is_matmul(node) && is_packed(node->src[WEIGHTS]))
        return true;
    if (distance == 0 || !is_light(node))
        return false;
    for (int i = 0; i < GGML_MAX_SRC && node->src[i]; i++)
        if (follows_our_matmul(node->src[i], distance - 1))
            return true;
    return false;
}

/* These two nodes find the chosen experts' tensor scales, between a matmul and its scaling. */
static bool picks_scales(const tensor *node)
{
    if (node->op == GGML_OP_GET_ROWS)
        node = node->src[0];
    return node->op == GGML_OP_REPEAT && node->ne[0] == 1 && is_parameter(node->src[0]);
}

static bool ggml_can_compute_here(const tensor *node)
{
    ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);

    for (int i = 0; i < GGML_MAX_SRC; i++) {
        ggml_backend_buffer_t buffer = node->src[i] ? owner_of(node->src[i])->buffer : NULL;

        if (buffer && !ggml_backend_buffer_is_host(buffer))
            return false;
    }
    return cpu && ggml_backend_dev_supports_op(cpu, node);
}

/* Weights that already lie in some other buffer are better left to its backend. */
static bool is_packed_or_unplaced(const tensor *weights)
{
    const tensor *owner = owner_of(weights);

    return is_packed(weights) || (!owner->buffer && owner->op == GGML_OP_NONE);
}

bool takes(const tensor *node)
{
    if (is_our_matmul(node))
        return is_packed_or_unplaced(node->src[WEIGHTS]);
    if (is_our_attention(node))
        return follows_our_matmul(node->src[QUERIES], MAX_DISTANCE) && ggml_can_compute_here(node);
    return (picks_scales(node) || (is_light(node) && follows_our_matmul(node, MAX_DISTANCE))) &&
           ggml_can_compute_here(node);
}

bool is_quick(const tensor *node)
{
    /* SET_ROWS has the shape of the whole cache that it writes to. */
    const int64_t values = ggml_nelements(node->op == GGML_OP_SET_ROWS ? node->src[0] : node);

    if (is_matmul(node))
        return values * node->src[WEIGHTS]->ne[0] / MULTIPLY_ADDS_PER_VALUE <= MAX_QUICK_VALUES;
    return values <= MAX_QUICK_VALUES;
}
