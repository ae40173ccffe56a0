/* libfp4's matmul as a contender. */
#include "contender.h"

#include <stdint.h>
#include <stdlib.h>

#define MAX_TOKENS ((size_t)256) /* for a mixture of experts */

/* Contenders that are loaded in a row, and differ only in how they multiply, share these. */
typedef struct weight_copies {
    fp4_format format;
    bool in_place;
    const float *source;
    size_t users;
    size_t calls;
    size_t count;
    fp4_weights **weights;
    fp4_tensor *tensors; /* that the weights borrow, if they are in place */
} weight_copies;

static weight_copies *last_loaded;

size_t stored_bytes(fp4_format format, const layer *shape)
{
    fp4_sizes sizes;

    if (format == BF16_WEIGHTS)
        return shape->rows * shape->cols * sizeof(uint16_t);
    check(fp4_tensor_sizes(&sizes, format, shape->rows, shape->cols));
    return sizes.code_bytes + sizes.scale_bytes;
}

static void pack_bf16(weight_copies *copies, const problem *p)
{
    const size_t count = p->layer.rows * p->layer.cols;
    uint16_t *values = allocate(count * sizeof *values);
    const fp4_float_matrix matrix = {values, FP4_BF16, p->layer.rows, p->layer.cols, 0};

    for (size_t i = 0; i < count; i++)
        values[i] = to_half(p->weights[i], FP4_BF16);
    for (size_t i = 0; i < copies->count; i++)
        check(fp4_weights_pack_floats(&copies->weights[i], &matrix, NULL));
    free(values);
}

static fp4_tensor quantized(fp4_format format, const problem *p)
{
    fp4_tensor tensor;

    check(fp4_tensor_alloc(&tensor, format, p->layer.rows, p->layer.cols));
    check(fp4_quantize(&tensor, p->weights, FP4_F32, NULL));
    return tensor;
}

static void pack(weight_copies *copies, const problem *p)
{
    fp4_tensor tensor = quantized(copies->format, p);

    for (size_t i = 0; i < copies->count; i++)
        check(fp4_weights_pack(&copies->weights[i], &tensor, NULL));
    fp4_tensor_free(&tensor);
}

static void borrow(weight_copies *copies, const problem *p)
{
    copies->tensors = allocate(copies->count * sizeof *copies->tensors);
    for (size_t i = 0; i < copies->count; i++) {
        copies->tensors[i] = quantized(copies->format, p);
        check(fp4_weights_borrow(&copies->weights[i], &copies->tensors[i]));
    }
}

static weight_copies *make_copies(const contender *c, const problem *p)
{
    const size_t matrices = p->layer.is_mixture ? EXPERTS : 1;
    weight_copies *copies = allocate(sizeof *copies);

    *copies = (weight_copies){.format = c->format, .in_place = c->in_place, .source = p->weights};
    copies->count = matrices * copies_of(&p->layer, matrices * stored_bytes(c->format, &p->layer));
    copies->weights = allocate(copies->count * sizeof(fp4_weights *));
    if (c->format == BF16_WEIGHTS)
        pack_bf16(copies, p);
    else if (c->in_place)
        borrow(copies, p);
    else
        pack(copies, p);
    return copies;
}

static bool load(contender *c, const problem *p)
{
    if (!last_loaded || last_loaded->format != c->format || last_loaded->in_place != c->in_place ||
        last_loaded->source != p->weights)
        last_loaded = make_copies(c, p);
    last_loaded->users++;
    c->state = last_loaded;
    return true;
}

/*
 * Each token takes a pseudo-random arithmetic progression of experts, whose odd step keeps them
 * distinct. The first token's moves on with each pass, so that it alone reads all of them in turn.
 */
static void route(int32_t *choices, size_t tokens, size_t pass)
{
    for (size_t token = 0; token < tokens; token++) {
        const uint32_t hash = (uint32_t)token * 0x9E3779B1U;
        const size_t first = pass * EXPERTS_PER_TOKEN + (hash >> 26);
        const size_t step = hash >> 16 | 1;

        for (size_t i = 0; i < EXPERTS_PER_TOKEN; i++)
            *choices++ = (int32_t)((first + i * step) % EXPERTS);
    }
}

static void multiply_experts(const weight_copies *copies, const problem *p,
                             const fp4_matmul_options *options)
{
    const size_t layers = copies->count / EXPERTS;
    int32_t choices[MAX_TOKENS * EXPERTS_PER_TOKEN];
    const fp4_routing routing = {.experts = copies->weights + copies->calls % layers * EXPERTS,
                                 .expert_count = EXPERTS,
                                 .choices = choices,
                                 .choices_per_token = EXPERTS_PER_TOKEN};

    if (p->m > MAX_TOKENS)
        fail("too many tokens for the experts");
    route(choices, p->m, copies->calls / layers);
    check(fp4_matmul_experts(p->y, p->x, p->m, &routing, options));
}

static double run(contender *c, const problem *p)
{
    weight_copies *copies = c->state;
    int threads = p->threads;
    fp4_matmul_options options = matmul_options(c->activations, c->format);

    options.parallel_for = thread_pool(&threads);
    if (c->backend != FP4_BACKEND_AUTO)
        options.backend = c->backend;
    if (p->layer.is_mixture)
        multiply_experts(copies, p, &options);
    else
        check(
            fp4_matmul(p->y, p->x, p->m, copies->weights[copies->calls % copies->count], &options));
    copies->calls++;
    return operations_in(p);
}

static void unload(contender *c)
{
    weight_copies *copies = c->state;

    last_loaded = NULL;
    if (--copies->users > 0)
        return;
    for (size_t i = 0; i < copies->count; i++) {
        fp4_weights_free(copies->weights[i]);
        if (copies->tensors)
            fp4_tensor_free(&copies->tensors[i]);
    }
    free(copies->tensors);
    free(copies->weights);
    free(copies);
}

/* The tolerance admits the 3-bit formats. */
const contender_kind libfp4_kind = {.load = load, .run = run, .unload = unload, .tolerance = 0.3};
