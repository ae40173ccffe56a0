/* One group of rows against one segment of tiles: the scores, the softmax, and the values' sum. */
#ifndef FP4_ATTENTION_SEGMENT_H
#define FP4_ATTENTION_SEGMENT_H

#include "attention/call.h"

/* A group, and what is worked out for it once. */
typedef struct fp4_group_state {
    fp4_queries queries;
    fp4_scores scores;
    fp4_partial partials[FP4_GROUP_ROWS];
    const fp4_query_group *group;
    const fp4_kv_cache *cache;
    const fp4_kv_kernels *kernels;
    fp4_heads mask;
    size_t length;
    size_t first_exact;
    fp4_visible_tokens visible;
    size_t tokens[FP4_GROUP_ROWS]; /* of each row, counted from the sequence's first query */
    size_t heads[FP4_GROUP_ROWS];
} fp4_group_state;

/* The tiles of a segment in which some row sees a token. */
typedef struct fp4_segment {
    fp4_range tiles; /* seen or not */
    size_t count;
    size_t indexes[FP4_SEGMENT_TILES];
    fp4_tiles sides[FP4_SIDES];
    const int8_t *centres[FP4_SEGMENT_TILES + 1];
} fp4_segment;

/* These two take the sealed segment with an index, or the exact tiles from `first` on. */
void fp4_find_sealed(fp4_segment *part, const fp4_group_state *state, size_t index);
void fp4_find_exact(fp4_segment *part, const fp4_group_state *state, size_t first);

/* Leaves the result in the state's partials. `next` is the segment to prefetch, or NULL. */
void fp4_attend_segment(fp4_group_state *state, fp4_segment *part, const fp4_segment *next);

#endif
