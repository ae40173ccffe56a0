/*
 * Fused nodes follow one another in the graph, apart from views. Only the last is written, so each
 * of the others must have no reader outside the fusion.
 *
 * A matcher extends the fusion and returns true, or returns false and leaves it as it was.
 */
#include "fusion.h"

#include "buffer.h"
#include "placement.h"

#define GPT_OSS_SLOPE 1.702F

typedef const struct ggml_cgraph graph;

/* Moves *index past the next node that is no view, and returns that if it computes `op`. */
static tensor *take(graph *g, int *index, enum ggml_op op)
{
    while (*index < g->n_nodes && only_names_memory(g->nodes[*index]))
        ++*index;
    if (*index == g->n_nodes)
        return NULL;

    tensor *node = g->nodes[(*index)++];
    return node->op == op && needs_computing(node) && is_dense_f32(node) ? node : NULL;
}

/* Whether `node` is read just that many times, and not by the caller or under another name. */
static bool has_readers(graph *g, const tensor *node, int64_t count)
{
    const size_t slot = ggml_hash_find(&g->visited_hash_set, node);

    return g->use_counts && slot != GGML_HASHSET_FULL &&
           ggml_bitset_get(g->visited_hash_set.used, slot) && g->use_counts[slot] == count &&
           !(node->flags & GGML_TENSOR_FLAG_OUTPUT) && (!node->view_src || only_names_memory(node));
}

/* Whether `node` takes the result so far as its first source, and nothing else reads that. */
static bool continues(graph *g, const fused_matmul *f, const tensor *node)
{
    return node && node->src[0] == f->result && has_readers(g, f->result, 1);
}

static bool extend(fused_matmul *f, tensor *result, int end)
{
    f->result = result;
    f->end = end;
    return true;
}

static bool is_f32_parameter(const tensor *t, int64_t cols, int64_t rows)
{
    return is_parameter(t) && is_dense_f32(t) && t->ne[0] == cols && t->ne[1] == rows &&
           count_matrices(t) == 1;
}

/* REPEAT and GET_ROWS give each choice its expert's scale. Returns the GET_ROWS, or NULL. */
static const tensor *take_chosen_scales(graph *g, int *index, const tensor *matmul)
{
    const tensor *copies = take(g, index, GGML_OP_REPEAT);
    const tensor *chosen = take(g, index, GGML_OP_GET_ROWS);
    const int64_t experts = matmul->src[WEIGHTS]->ne[2];

    return copies && chosen && is_f32_parameter(copies->src[0], 1, experts) && copies->ne[0] == 1 &&
                   copies->ne[1] == experts && chosen->src[0] == copies &&
                   chosen->src[1] == matmul->src[CHOICES] && has_readers(g, copies, 1) &&
                   has_readers(g, chosen, 1)
               ? chosen
               : NULL;
}

static bool match_scales(graph *g, fused_matmul *f)
{
    const bool has_experts = f->main.matmul->op == GGML_OP_MUL_MAT_ID;
    int end = f->end;
    const tensor *chosen = has_experts ? take_chosen_scales(g, &end, f->main.matmul) : NULL;
    tensor *scaled = take(g, &end, GGML_OP_MUL);

    if (!continues(g, f, scaled) ||
        (has_experts ? scaled->src[1] != chosen : !is_f32_parameter(scaled->src[1], 1, 1)))
        return false;
    f->main.scales = chosen ? chosen->src[0]->src[0] : scaled->src[1];
    return extend(f, scaled, end);
}

static bool match_bias(graph *g, fused_matmul *f)
{
    const tensor *matmul = f->main.matmul;
    const bool has_experts = matmul->op == GGML_OP_MUL_MAT_ID;
    int end = f->end;
    tensor *sum = take(g, &end, has_experts ? GGML_OP_ADD_ID : GGML_OP_ADD);

    if (!continues(g, f, sum) || (has_experts && sum->src[2] != matmul->src[CHOICES]) ||
        !is_f32_parameter(sum->src[1], sum->ne[0], has_experts ? matmul->src[WEIGHTS]->ne[2] : 1))
        return false;
    f->main.bias = sum->src[1];
    return extend(f, sum, end);
}

static fused_matmul matmul_alone(graph *g, int index)
{
    return (fused_matmul){
        .main.matmul = g->nodes[index], .result = g->nodes[index], .end = index + 1};
}

static fused_matmul match_projection(graph *g, int index)
{
    fused_matmul f = matmul_alone(g, index);

    match_scales(g, &f);
    match_bias(g, &f);
    return f;
}

/* Its function is FP4_GLU_NONE if libfp4 has no such GLU. */
static fp4_glu glu_of(const tensor *node)
{
    const float slope = ggml_get_op_params_f32(node, 2);
    const float limit = ggml_get_op_params_f32(node, 3);

    switch (ggml_get_glu_op(node)) {
    case GGML_GLU_OP_SWIGLU:
        return (fp4_glu){.function = FP4_GLU_SWIGLU};
    case GGML_GLU_OP_GEGLU:
        return (fp4_glu){.function = FP4_GLU_GEGLU};
    case GGML_GLU_OP_SWIGLU_CLAMP:
        return (fp4_glu){limit > 0 ? FP4_GLU_SWIGLU : FP4_GLU_NONE, .limit = limit};
    case GGML_GLU_OP_SWIGLU_OAI:
        return (fp4_glu){limit > 0 && slope == GPT_OSS_SLOPE ? FP4_GLU_GPT_OSS : FP4_GLU_NONE,
                         .limit = limit};
    default:
        return (fp4_glu){0};
    }
}

static tensor *take_glu(graph *g, int *index)
{
    tensor *node = take(g, index, GGML_OP_GLU);

    return node && glu_of(node).function ? node : NULL;
}

/* Whether one conversion and one pass can serve both. */
static bool are_alike(const tensor *a, const tensor *b)
{
    return a->src[INPUTS] == b->src[INPUTS] && a->src[CHOICES] == b->src[CHOICES] &&
           ggml_are_same_shape(a->src[WEIGHTS], b->src[WEIGHTS]) && is_packed(b->src[WEIGHTS]) &&
           a->src[WEIGHTS]->type == b->src[WEIGHTS]->type &&
           ggml_prec_get_src(a, INPUTS) == ggml_prec_get_src(b, INPUTS);
}

/* A gate, an up projection of its own, and their GLU. */
static bool match_split_glu(graph *g, fused_matmul *f)
{
    int end = f->end;
    const tensor *second = take(g, &end, f->main.matmul->op);

    if (!second || !is_our_matmul(second) || !are_alike(f->main.matmul, second))
        return false;

    fused_matmul up = match_projection(g, end - 1);
    tensor *glu = take_glu(g, &up.end);
    if (!continues(g, f, glu) || glu->src[1] != up.result || !has_readers(g, up.result, 1))
        return false;
    f->up = up.main;
    f->glu = glu_of(glu);
    return extend(f, glu, up.end);
}

/* Whether `view` is the first or the second half of each row of `whole`, and is read once. */
static bool is_half(graph *g, const tensor *view, const tensor *whole, size_t half)
{
    return view->op == GGML_OP_VIEW && view->src[0] == whole && 2 * view->ne[0] == whole->ne[0] &&
           view->view_offs == half * whole->nb[1] / 2 && view->ne[1] == whole->ne[1] &&
           view->ne[2] == whole->ne[2] && view->ne[3] == whole->ne[3] &&
           ggml_are_same_stride(view, whole) && has_readers(g, view, 1);
}

/* One matrix that holds the gates and then the up projections, and their GLU. */
static bool match_merged_glu(graph *g, fused_matmul *f)
{
    int end = f->end;
    tensor *glu = take_glu(g, &end);

    if (!glu)
        return false;

    const bool is_swapped = ggml_get_op_params_i32(glu, 1);
    const bool matches =
        glu->src[1] ? is_half(g, glu->src[0], f->result, 0) &&
                          is_half(g, glu->src[1], f->result, 1) && has_readers(g, f->result, 2)
                    : continues(g, f, glu) && !is_swapped && f->result->ne[0] % 2 == 0;
    if (!matches)
        return false;
    f->glu = glu_of(glu);
    return extend(f, glu, end);
}

/* Whether `view` is each token's row for one choice, and is read once. */
static bool is_choice(graph *g, const tensor *view, const tensor *rows, int64_t choice)
{
    return view->op == GGML_OP_VIEW && view->src[0] == rows &&
           view->view_offs == (size_t)choice * rows->nb[1] && view->ne[0] == rows->ne[0] &&
           view->ne[1] == rows->ne[2] && count_matrices(view) == 1 && view->nb[1] == rows->nb[2] &&
           has_readers(g, view, 1);
}

/* A MUL by the router's weights, and a chain of ADDs over the choices. */
static bool match_weighted_sum(graph *g, fused_matmul *f)
{
    const int64_t choices = f->result->ne[1];
    int end = f->end;
    const tensor *weighted = take(g, &end, GGML_OP_MUL);
    tensor *sum = NULL;

    if (f->main.matmul->op != GGML_OP_MUL_MAT_ID || choices < 2 || !continues(g, f, weighted) ||
        !has_readers(g, weighted, choices))
        return false;

    tensor *weights = weighted->src[1];
    if (!is_dense_f32(weights) || weights->ne[0] != 1 ||
        ggml_nrows(weights) != ggml_nrows(weighted))
        return false;
    for (int64_t i = 1; i < choices; i++) {
        tensor *next = take(g, &end, GGML_OP_ADD);

        if (!next || !is_choice(g, next->src[1], weighted, i) ||
            !(sum ? next->src[0] == sum && has_readers(g, sum, 1)
                  : is_choice(g, next->src[0], weighted, 0)))
            return false;
        sum = next;
    }
    f->router_weights = weights;
    return extend(f, sum, end);
}

static bool match_residual(graph *g, fused_matmul *f)
{
    int end = f->end;
    tensor *sum = take(g, &end, GGML_OP_ADD);

    /* libfp4 would add nothing to the row of a skipped choice, but we must clear those. */
    if (f->main.matmul->op == GGML_OP_MUL_MAT_ID && !f->router_weights)
        return false;
    if (!sum || (sum->src[0] != f->result && sum->src[1] != f->result) ||
        !has_readers(g, f->result, 1))
        return false;

    const tensor *residual = sum->src[sum->src[0] == f->result];
    if (!is_dense_f32(residual) || !ggml_are_same_shape(residual, f->result))
        return false;
    f->residual = residual;
    return extend(f, sum, end);
}

/* The longest fusion but for a residual. */
static fused_matmul match_layer(graph *g, int first)
{
    fused_matmul f = match_projection(g, first);

    if (!match_split_glu(g, &f))
        match_merged_glu(g, &f);
    match_weighted_sum(g, &f);
    return f;
}

/* Weights that are packed for one call, and stacks of matrices, take several passes. */
static bool can_fuse(const tensor *matmul)
{
    return is_packed(matmul->src[WEIGHTS]) &&
           (matmul->op == GGML_OP_MUL_MAT_ID || is_one_pass(matmul));
}

/* What a fusion still reads after its first write. Some are NULL. */
typedef struct operands {
    tensor *list[3];
} operands;

static operands operands_of(const fused_matmul *f)
{
    return (operands){
        {f->main.matmul->src[INPUTS], f->main.matmul->src[CHOICES], f->router_weights}};
}

int plan_fusion(graph *g, int first, struct ggml_backend_graph_optimize_params *allocator)
{
    if (!can_fuse(g->nodes[first]))
        return first + 1;

    fused_matmul f = match_layer(g, first);
    tensor *addend = f.result;
    const operands inputs = operands_of(&f);

    /* The allocator then puts the sum over the residual instead, which saves copying that. */
    if (match_residual(g, &f))
        allocator->add_alloc_dep(allocator->user_data, addend, f.result);
    for (size_t i = 0; f.end > first + 1 && i < sizeof inputs.list / sizeof(tensor *); i++)
        if (inputs.list[i])
            allocator->add_alloc_dep(allocator->user_data, inputs.list[i], f.result);
    return f.end;
}

fused_matmul fuse_as_allocated(graph *g, int first)
{
    if (!can_fuse(g->nodes[first]))
        return matmul_alone(g, first);

    fused_matmul f = match_layer(g, first);
    const operands inputs = operands_of(&f);

    match_residual(g, &f);
    /* Only ggml's scheduler calls plan_fusion(). */
    for (size_t i = 0; i < sizeof inputs.list / sizeof(tensor *); i++)
        if (inputs.list[i] && share_memory(inputs.list[i], f.result))
            return matmul_alone(g, first);
    return f;
}
