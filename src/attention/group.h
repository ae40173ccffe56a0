/*
 * Attention for one group of rows.
 *
 * A row's result is merged from partial results in a fixed order: the sealed segments, which start
 * at multiples of FP4_SEGMENT, then the exact tiles, then the sink. Tokens that a row cannot see
 * change none of its bits, so it does not matter which rows share a group.
 */
#ifndef FP4_ATTENTION_GROUP_H
#define FP4_ATTENTION_GROUP_H

#include "attention/call.h"

/* How many segments hold tiles that a query at this position takes as sealed. */
static inline size_t fp4_sealed_segments(const fp4_kv_cache *cache, size_t position, size_t length)
{
    return fp4_divide_up(fp4_first_exact_tile(cache, fp4_min_size(position, length)),
                         FP4_SEGMENT_TILES);
}

/* Leaves the partial results of some sealed segments in an array of [segment][row]. */
void fp4_attend_sealed(fp4_partial *partials, const fp4_query_group *group, fp4_range segments);

/* Writes the group's output. `sealed` is NULL, or has the results of all its sealed segments. */
void fp4_attend_group(const fp4_query_group *group, const fp4_partial *sealed);

#endif
