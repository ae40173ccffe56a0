/*
 * Attention for one group of rows. A sequence's rows are its queries for one KV head, token by
 * token. The rows of a group are in the same tile, so they take the same tiles as exact.
 *
 * A row's result is merged from partial results in a fixed order: the sealed segments, which start
 * at multiples of FP4_SEGMENT, then the exact tiles, then the sink. Tokens that a row cannot see
 * change none of its bits, so it does not matter which rows share a group.
 */
#ifndef FP4_ATTENTION_GROUP_H
#define FP4_ATTENTION_GROUP_H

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
typedef struct fp4_sight {
    fp4_range gap;
    size_t end;
} fp4_sight;

/* The tokens that some query sees, of those at these positions. There must be at least one. */
fp4_sight fp4_sight_of(const fp4_attention_options *options, fp4_range positions, size_t length);

typedef struct fp4_query_group {
    const fp4_attention_call *call;
    const fp4_kv_sequence *sequence;
    size_t first_token; /* the sequence's, in the call's arrays */
    fp4_ring exact;
    size_t head; /* of the cache */
    size_t first_row;
    size_t rows;
} fp4_query_group;

/* How many segments hold tiles that a query at this position takes as sealed. */
static inline size_t fp4_sealed_segments(const fp4_kv_cache *cache, size_t position, size_t length)
{
    return fp4_divide_up(fp4_first_exact_tile(cache, fp4_min_size(position, length)),
                         FP4_SEGMENT_TILES);
}

/* Leaves the partial results of some sealed segments in an array of [segment][row]. */
void fp4_attend_segments(fp4_partial *partials, const fp4_query_group *group, fp4_range segments);

/* Writes the group's output. `sealed` is NULL, or has the results of all its sealed segments. */
void fp4_attend_group(const fp4_query_group *group, const fp4_partial *sealed);

#endif
