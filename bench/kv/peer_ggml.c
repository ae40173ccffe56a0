#include "shape.h"

#include <ggml-cpu.h>
#include <ggml.h>

#include <math.h>
#include <stdlib.h>

struct ggml_attention {
    void *memory;
    struct ggml_context *context;
    struct ggml_threadpool *pool;
    struct ggml_cplan plan;
    size_t calls;
    size_t layers;
    struct ggml_cgraph *graphs[];
};

/* As [head][token][channel], whichever way it lies in memory. */
static struct ggml_tensor *new_heads(struct ggml_context *context, fp4_dtype dtype, size_t size,
                                     size_t tokens, size_t heads, bool is_by_heads)
{
    struct ggml_tensor *tensor = ggml_new_tensor_3d(
        context, dtype == FP4_F16 ? GGML_TYPE_F16 : GGML_TYPE_F32, (int64_t)size,
        (int64_t)(is_by_heads ? tokens : heads), (int64_t)(is_by_heads ? heads : tokens));

    fill_gaussian(tensor->data, dtype, size * tokens * heads);
    return is_by_heads ? tensor : ggml_permute(context, tensor, 0, 2, 1, 3);
}

static struct ggml_tensor *new_causal_mask(struct ggml_context *context, const shape *s)
{
    struct ggml_tensor *mask =
        ggml_new_tensor_2d(context, GGML_TYPE_F16, (int64_t)s->length, (int64_t)s->queries);
    ggml_fp16_t *values = mask->data;

    for (size_t query = 0; query < s->queries; query++)
        for (size_t token = 0; token < s->length; token++)
            *values++ = ggml_fp32_to_fp16(token > s->length - s->queries + query ? -INFINITY : 0);
    return mask;
}

ggml_attention *ggml_attention_new(const shape *s, bool is_by_heads, int threads)
{
    const size_t cache_bytes = 2 * s->length * s->kv_heads * s->head_size * sizeof(ggml_fp16_t);
    const size_t query_bytes = s->queries * s->heads * s->head_size * sizeof(float);
    const size_t layers = copies_beyond_cache(cache_bytes + query_bytes);
    const size_t bytes = (layers + 1) * (cache_bytes + query_bytes + ((size_t)1 << 13)) +
                         s->queries * s->length * sizeof(ggml_fp16_t);
    ggml_attention *peer = allocate(sizeof *peer + layers * sizeof(struct ggml_cgraph *));
    struct ggml_threadpool_params pool = ggml_threadpool_params_default(threads);

    ggml_cpu_init();
    *peer = (ggml_attention){.memory = allocate_aligned(bytes), .layers = layers};
    peer->context = ggml_init((struct ggml_init_params){bytes, peer->memory, false});
    peer->pool = ggml_threadpool_new(&pool);

    struct ggml_context *context = peer->context;
    struct ggml_tensor *queries =
        new_heads(context, FP4_F32, s->head_size, s->queries, s->heads, false);
    struct ggml_tensor *mask = new_causal_mask(context, s);

    for (size_t i = 0; i < layers; i++) {
        struct ggml_tensor *sides[2];

        for (size_t side = 0; side < 2; side++)
            sides[side] =
                new_heads(context, FP4_F16, s->head_size, s->length, s->kv_heads, is_by_heads);
        peer->graphs[i] = ggml_new_graph_custom(context, 16, false);
        ggml_build_forward_expand(peer->graphs[i],
                                  ggml_flash_attn_ext(context, queries, sides[0], sides[1], mask,
                                                      1 / sqrtf((float)s->head_size), 0, 0));
    }
    peer->plan = ggml_graph_plan(peer->graphs[0], threads, peer->pool);
    peer->plan.work_data = allocate_aligned(peer->plan.work_size + 1);
    return peer;
}

void ggml_attention_free(ggml_attention *peer)
{
    free(peer->plan.work_data);
    ggml_threadpool_free(peer->pool);
    ggml_free(peer->context);
    free(peer->memory);
    free(peer);
}

void ggml_attention_run(ggml_attention *peer)
{
    if (ggml_graph_compute(peer->graphs[peer->calls++ % peer->layers], &peer->plan) !=
        GGML_STATUS_SUCCESS)
        fail("ggml's flash attention failed");
}
