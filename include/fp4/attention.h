/*
 * Fused attention over a KV cache, for prefill and decode alike.
 *
 * A query's output depends on that query and on its own sequence alone. Under a causal mask its
 * bits are the same whether tokens come one at a time or in batches, and for any page size.
 */
#ifndef FP4_ATTENTION_H
#define FP4_ATTENTION_H

#include <fp4/kv_cache.h>
#include <fp4/version.h>

#include <stdbool.h>

FP4_BEGIN_DECLS

typedef struct fp4_attention_options {
    /* A score is scale * (query . key), then soft-capped, and then a mask's value is added. */
    float scale;    /* below 2^16; 0 means 1 / sqrt(head_size) */
    float soft_cap; /* 0, or a score s becomes soft_cap * tanh(s / soft_cap) */
    /* NULL, or for each query head a score that takes part in the softmax and has no value. */
    const float *sinks;

    /* Which tokens a query sees. By default they are its own and all before that. */
    size_t window;      /* unless 0, only those less than this many positions from it */
    size_t sink_tokens; /* the first so many are never outside the window */
    /* Later tokens too. For cross-attention, give the queries the sequence's length as position. */
    bool is_bidirectional;
    fp4_dtype mask_dtype; /* of the sequences' masks */

    fp4_head_layout output;
    fp4_head_layout queries;
    fp4_head_layout keys; /* these two only for fp4_append_and_attend() */
    fp4_head_layout values;

    /* Memory for this call alone, of fp4_attention_workspace_size(). With NULL, it allocates. */
    void *workspace;
    size_t workspace_bytes;

    fp4_backend backend;
    fp4_parallel_for parallel_for;
    fp4_reserved reserved;
} fp4_attention_options;

/*
 * Computes the workspace for calls on this cache, or one like it, with up to `tokens` queries in
 * all.
 */
FP4_API fp4_status fp4_attention_workspace_size(size_t *bytes, size_t tokens, size_t heads,
                                                const fp4_kv_cache *cache);

/*
 * Appends each sequence's new tokens as fp4_kv_append() does, and attends to the sequence with
 * their queries. This is the one call that a decoder's layer needs, at any batch size.
 *
 * `queries` is [tokens][heads][head_size] and `output` is [tokens][heads][value_size]. `heads` is a
 * multiple of the cache's kv_heads, and consecutive heads share one (grouped-query attention). A
 * query that sees no token gives zeros.
 */
FP4_API fp4_status fp4_append_and_attend(void *output, const void *queries, const void *keys,
                                         const void *values, size_t heads, fp4_kv_cache *cache,
                                         const fp4_kv_sequence *sequences, size_t count,
                                         const fp4_attention_options *options);

/*
 * Attends to tokens that the cache already holds, with the bits of fp4_append_and_attend(). A
 * sequence's queries must start at its last token, or within the cache's rewind_tokens of the
 * longest that it has been; if not, this may give FP4_ERROR_KV_REWIND.
 */
FP4_API fp4_status fp4_attend(void *output, const void *queries, size_t heads,
                              const fp4_kv_cache *cache, const fp4_kv_sequence *sequences,
                              size_t count, const fp4_attention_options *options);

FP4_END_DECLS

#endif
