/*
 * How a KV cache lies in memory.
 *
 * A full tile is sealed: quantized, and stored in a page. Without paging, each sequence has one
 * long page. For each head, a page has the centres of its keys, then its tiles of keys, then its
 * tiles of values. Each sequence also has a ring with its latest tiles in bf16, which are exact.
 */
#ifndef FP4_ATTENTION_CACHE_H
#define FP4_ATTENTION_CACHE_H

#include "kernel/attention/attention.h"
#include "kernel/kernels.h"

typedef enum fp4_kv_side {
    FP4_KEYS,
    FP4_VALUES,
    FP4_SIDES
} fp4_kv_side;

typedef struct fp4_side_layout {
    fp4_hadamard rotation; /* of quantized tiles */
    fp4_tile_format sealed;
    fp4_tile_format exact;
    size_t channels; /* without padding */
    size_t sealed_bytes;
    size_t page_offset; /* of the first tile, in a head's part of a page */
    size_t ring_offset; /* in a slot of a ring */
} fp4_side_layout;

typedef struct fp4_sequence_state {
    size_t length;
    size_t first_exact; /* the oldest tile that its ring still holds */
    bool is_claimed;    /* only while a call looks for duplicates */
} fp4_sequence_state;

typedef struct fp4_page_state {
    size_t end_tile; /* its sequence's tiles up to this one were sealed in it; 0 if none were */
    bool is_claimed;
} fp4_page_state;

struct fp4_kv_cache {
    fp4_side_layout sides[FP4_SIDES];
    fp4_hadamard butterflies[FP4_SIDES]; /* with factors of 1, to undo a rotation */
    size_t heads;
    size_t sequence_count;
    size_t capacity;
    bool is_paged;
    size_t page_count;
    size_t page_tiles;
    size_t page_head_bytes;
    size_t exact_tiles; /* that a query sees before its own */
    size_t ring_tiles;
    size_t slot_bytes; /* a ring's slot has an exact tile of keys, and one of values */

    fp4_sequence_state *sequences;
    fp4_page_state *pages;
    uint8_t *ring_data;
    uint8_t *page_data;
    void *allocation;
};

/* Exact tiles, by head. The tile with index t is in slot t % tiles. */
typedef struct fp4_ring {
    uint8_t *data;
    size_t tiles;
} fp4_ring;

static inline size_t fp4_ring_bytes(const fp4_kv_cache *cache, size_t tiles)
{
    return cache->heads * tiles * cache->slot_bytes;
}

static inline fp4_ring fp4_sequence_ring(const fp4_kv_cache *cache, size_t index)
{
    return (fp4_ring){cache->ring_data + index * fp4_ring_bytes(cache, cache->ring_tiles),
                      cache->ring_tiles};
}

static inline uint8_t *fp4_ring_slot(const fp4_kv_cache *cache, fp4_ring ring, size_t head,
                                     size_t tile)
{
    return ring.data + (head * ring.tiles + tile % ring.tiles) * cache->slot_bytes;
}

static inline size_t fp4_tiles_of(size_t tokens)
{
    return fp4_divide_up(tokens, FP4_TILE);
}

/* A query at this position takes this tile and all later ones from a ring. */
static inline size_t fp4_first_exact_tile(const fp4_kv_cache *cache, size_t position)
{
    return fp4_subtract_or_zero(position / FP4_TILE, cache->exact_tiles);
}

/* The kernels that a call works with. */
typedef struct fp4_kv_kernels {
    const fp4_kernels *rows;
    fp4_attention_kernels tiles;
} fp4_kv_kernels;

fp4_status fp4_select_kv_kernels(fp4_kv_kernels *kernels, fp4_backend backend);

#endif
