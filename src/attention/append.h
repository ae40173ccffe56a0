/* Appending, in two steps, so that a fused call can check all else between them. */
#ifndef FP4_ATTENTION_APPEND_H
#define FP4_ATTENTION_APPEND_H

#include "attention/inputs.h"

typedef struct fp4_append {
    fp4_kv_cache *cache;
    const fp4_kv_sequence *sequences;
    size_t count;
    fp4_heads inputs[FP4_SIDES];
    fp4_kv_kernels kernels;
    fp4_parallel_for parallel_for;
    /*
     * NULL, or room for a ring for each sequence, one after another, of fp4_staged_tiles(). They
     * are filled with the exact tiles that the new tokens' queries need.
     */
    uint8_t *staging;
} fp4_append;

/* Fills in `append`, and checks everything. It leaves the cache as it was. */
fp4_status fp4_prepare_append(fp4_append *append, fp4_kv_cache *cache,
                              const fp4_kv_sequence *sequences, size_t count, const void *keys,
                              const void *values, const fp4_kv_options *options);

void fp4_run_append(fp4_append *append);

/* How many exact tiles the new tokens' queries need, or 0 if the sequence's ring keeps them all. */
static inline size_t fp4_staged_tiles(const fp4_kv_cache *cache, const fp4_kv_sequence *sequence)
{
    const size_t tiles = fp4_tiles_of(sequence->position + sequence->count) -
                         fp4_first_exact_tile(cache, sequence->position);

    return tiles > cache->ring_tiles ? tiles : 0;
}

#endif
