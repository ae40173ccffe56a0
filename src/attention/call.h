/* An attention call, the tokens that its queries see, and the groups that they are run in. */
#ifndef FP4_ATTENTION_CALL_H
#define FP4_ATTENTION_CALL_H

#include <fp4/attention.h>

#include "attention/inputs.h"
#include "attention/pages.h"

/* A call's arguments, once they have been checked. */
typedef struct fp4_attention_call {
    const fp4_kv_cache *cache;
    const fp4_attention_options *options;
    const fp4_kv_sequence *sequences;
    size_t count;
    bool appends;
    size_t queries_per_head; /* of the cache's heads */
    fp4_heads queries;
    fp4_heads output_layout;
    uint8_t *output;
    fp4_kv_kernels kernels;
} fp4_attention_call;

/* How many tokens the sequence holds, after any append. */
static inline size_t fp4_attended_length(const fp4_attention_call *call,
                                         const fp4_kv_sequence *sequence)
{
    return call->appends ? sequence->position + sequence->count
                         : call->cache->sequences[sequence->index].length;
}

/* A sequence's mask, with the tokens as the channels of one head. */
static inline fp4_heads fp4_mask_of(const fp4_attention_call *call, const fp4_kv_sequence *sequence)
{
    return (fp4_heads){sequence->mask,
                       {call->options->mask_dtype, sequence->mask_stride, 0},
                       sequence->count,
                       1,
                       fp4_attended_length(call, sequence)};
}

/* The tokens that queries see by their positions: those before `end`, less a gap. */
typedef struct fp4_visible_tokens {
    fp4_range gap;
    size_t end;
} fp4_visible_tokens;

/* The tokens that some query sees, of those at these positions. There must be at least one. */
static inline fp4_visible_tokens fp4_visible_tokens_of(const fp4_attention_options *options,
                                                       fp4_range positions, size_t length)
{
    const size_t window = options->window;
    const size_t start = window ? fp4_subtract_or_zero(positions.first + 1, window) : 0;
    size_t end = positions.end;

    if (options->is_bidirectional)
        end = window && window < length
                  ? fp4_max_size(positions.end - 1 + window, options->sink_tokens)
                  : length;
    return (fp4_visible_tokens){{fp4_min_size(options->sink_tokens, start), start},
                                fp4_min_size(end, length)};
}

/*
 * Up to FP4_GROUP_ROWS rows. A sequence's rows are its queries for one KV head, token by token. A
 * group's rows are in one tile, so they take the same tiles as exact.
 */
typedef struct fp4_query_group {
    const fp4_attention_call *call;
    const fp4_kv_sequence *sequence;
    size_t first_token; /* the sequence's, in the call's arrays */
    fp4_ring exact;
    size_t head; /* of the cache */
    size_t first_row;
    size_t rows;
} fp4_query_group;

#endif
