/*
 * llama.cpp owns the KV cache, and moves and rewrites its cells at will. So each call quantizes the
 * keys and values anew into a scratch cache of 8 bits, which pays once there are enough queries.
 * Cells need not be in the order of their positions: ggml's mask alone says what a query sees.
 */
#include "attention.h"

#include "base/try.h"
#include "settings.h"

#include <ggml-impl.h>

#define F16_MINUS_INFINITY 0xFC00

/* The parameters of FLASH_ATTN_EXT. */
enum {
    SCALE,
    ALIBI_BIAS,
    SOFT_CAP
};

static bool has_float_heads(const tensor *t)
{
    return (t->type == GGML_TYPE_F32 || t->type == GGML_TYPE_F16 || t->type == GGML_TYPE_BF16) &&
           t->nb[0] == ggml_type_size(t->type) && t->ne[0] <= FP4_KV_MAX_HEAD_SIZE;
}

bool can_attend(const tensor *node)
{
    const tensor *mask = node->src[MASK];

    return node->op == GGML_OP_FLASH_ATTN_EXT && has_float_heads(node->src[QUERIES]) &&
           has_float_heads(node->src[KEYS]) && has_float_heads(node->src[VALUES]) &&
           node->src[KEYS]->ne[2] == node->src[VALUES]->ne[2] &&
           (mask ? mask->type == GGML_TYPE_F16 && mask->ne[2] == 1 : !node->src[CELLS]) &&
           ggml_get_op_params_f32(node, SCALE) > 0 && ggml_get_op_params_f32(node, ALIBI_BIAS) == 0;
}

/* For a source, whose shape is [channels, tokens, heads, streams]. */
static fp4_head_layout layout_of(const tensor *t)
{
    const fp4_dtype dtype = t->type == GGML_TYPE_F32   ? FP4_F32
                            : t->type == GGML_TYPE_F16 ? FP4_F16
                                                       : FP4_BF16;

    return (fp4_head_layout){dtype, t->nb[1], t->nb[2]};
}

/* Several streams of queries in a row may share one of keys and values. */
static const void *token_at(const tensor *node, int source, int64_t token, int64_t stream)
{
    const tensor *t = node->src[source];

    return row_at(t, token, 0, stream / (node->ne[3] / t->ne[3]));
}

static const ggml_fp16_t *mask_row(const tensor *node, int64_t query, int64_t stream)
{
    const tensor *mask = node->src[MASK];

    return mask ? row_at(mask, query, 0, stream % mask->ne[3]) : NULL;
}

/* The tokens up to the last that any query sees. llama.cpp pads them to a multiple of 256. */
static size_t count_tokens(const tensor *node, int64_t stream)
{
    const int64_t padded = node->src[CELLS] ? node->src[CELLS]->ne[0] : node->src[KEYS]->ne[1];
    int64_t count = node->src[MASK] ? 1 : padded;

    for (int64_t query = node->src[QUERIES]->ne[1] - 1; query >= 0 && count < padded; query--) {
        const ggml_fp16_t *mask = mask_row(node, query, stream);
        int64_t end = padded;

        while (end > count && mask[end - 1] == F16_MINUS_INFINITY)
            end--;
        count = end;
    }
    return (size_t)count;
}

static fp4_status create_cache(fp4_kv_cache **cache, const tensor *node, size_t tokens,
                               scratch *memory)
{
    fp4_kv_config config = {.kv_heads = (size_t)node->src[KEYS]->ne[2],
                            .head_size = (size_t)node->src[KEYS]->ne[0],
                            .value_size = (size_t)node->src[VALUES]->ne[0],
                            .key_type = FP4_KV_8_BITS,
                            .value_type = FP4_KV_8_BITS,
                            .capacity = tokens};

    FP4_TRY(fp4_kv_size(&config.memory_bytes, &config));
    FP4_TRY(reserve(memory, config.memory_bytes));
    config.memory = memory->data;
    return fp4_kv_create(cache, &config);
}

/* A negative cell is padding. The mask hides that, so any cell can stand in for it. */
static int64_t cell_of(const tensor *node, size_t token, int64_t stream)
{
    if (!node->src[CELLS])
        return (int64_t)token;

    const int32_t cell = ((const int32_t *)row_at(node->src[CELLS], stream, 0, 0))[token];
    return cell < 0 ? 0 : cell;
}

/* Appends each run of consecutive cells at once. */
static fp4_status fill_cache(fp4_kv_cache *cache, const tensor *node, size_t tokens, int64_t stream,
                             fp4_parallel_for threads)
{
    const fp4_kv_options options = {layout_of(node->src[KEYS]), layout_of(node->src[VALUES]),
                                    settings.isa, .parallel_for = threads};

    for (fp4_kv_sequence run = {0}; run.position < tokens; run.position += run.count) {
        const int64_t first = cell_of(node, run.position, stream);

        run.count = 1;
        while (run.position + run.count < tokens &&
               cell_of(node, run.position + run.count, stream) == first + (int64_t)run.count)
            run.count++;
        FP4_TRY(fp4_kv_append(cache, &run, 1, token_at(node, KEYS, first, stream),
                              token_at(node, VALUES, first, stream), &options));
    }
    return FP4_OK;
}

static fp4_status attend_stream(const tensor *node, int64_t stream, attention_memory *memory,
                                fp4_parallel_for threads)
{
    const tensor *queries = node->src[QUERIES];
    const size_t heads = (size_t)queries->ne[2];
    const size_t tokens = count_tokens(node, stream);
    const fp4_kv_sequence sequence = {.position = tokens,
                                      .count = (size_t)queries->ne[1],
                                      .mask = mask_row(node, 0, stream),
                                      .mask_stride = node->src[MASK] ? node->src[MASK]->nb[1] : 0};
    fp4_attention_options options = {.scale = ggml_get_op_params_f32(node, SCALE),
                                     .soft_cap = ggml_get_op_params_f32(node, SOFT_CAP),
                                     .sinks = floats_or_null(node->src[SINKS]),
                                     .is_bidirectional = true,
                                     .mask_dtype = FP4_F16,
                                     .queries = layout_of(queries),
                                     .backend = settings.isa,
                                     .parallel_for = threads};
    fp4_kv_cache *cache;

    FP4_TRY(create_cache(&cache, node, tokens, &memory->cache));
    FP4_TRY(fill_cache(cache, node, tokens, stream, threads));
    FP4_TRY(fp4_attention_workspace_size(&options.workspace_bytes, sequence.count, heads, cache));
    FP4_TRY(reserve(&memory->workspace, options.workspace_bytes));
    options.workspace = memory->workspace.data;
    return fp4_attend(row_at(node, 0, 0, stream), token_at(node, QUERIES, 0, stream), heads, cache,
                      &sequence, 1, &options);
}

fp4_status run_attention(const tensor *node, attention_memory *memory, fp4_parallel_for threads)
{
    for (int64_t stream = 0; stream < node->ne[3]; stream++)
        FP4_TRY(attend_stream(node, stream, memory, threads));
    return FP4_OK;
}
