/*
 * Finds a sequence's sealed tiles through its block table, and checks that table. The sequence's
 * "blocks" are its runs of page_tiles tiles, and the table names the page of each.
 */
#ifndef FP4_ATTENTION_PAGES_H
#define FP4_ATTENTION_PAGES_H

#include "attention/cache.h"

/* Indexes from `first` up to `end`, which is not included. */
typedef struct fp4_range {
    size_t first;
    size_t end;
} fp4_range;

/* The blocks that hold some tiles. */
static inline fp4_range fp4_blocks_of(const fp4_kv_cache *cache, fp4_range tiles)
{
    if (tiles.first >= tiles.end)
        return (fp4_range){0, 0};
    return (fp4_range){tiles.first / cache->page_tiles, (tiles.end - 1) / cache->page_tiles + 1};
}

static inline bool fp4_is_given_up(const fp4_kv_cache *cache, const fp4_kv_sequence *sequence,
                                   size_t block)
{
    return cache->is_paged && sequence->block_table[block] == FP4_NO_PAGE;
}

/* A bad entry gives a number that is not below the cache's page_count. */
static inline size_t fp4_page_of(const fp4_kv_cache *cache, const fp4_kv_sequence *sequence,
                                 size_t block)
{
    return cache->is_paged ? (size_t)sequence->block_table[block] : sequence->index;
}

/* One head's keys and values of a sealed tile. */
typedef struct fp4_sealed_tile {
    uint8_t *data[FP4_SIDES];
    int8_t *centre;       /* of the keys, if they are quantized */
    int8_t *first_centre; /* in a sequence's first tile, its first key has this one instead */
} fp4_sealed_tile;

static inline fp4_sealed_tile
fp4_find_tile(const fp4_kv_cache *cache, const fp4_kv_sequence *sequence, size_t head, size_t tile)
{
    const size_t page =
        cache->is_paged ? fp4_page_of(cache, sequence, tile / cache->page_tiles) : sequence->index;
    const size_t index = cache->is_paged ? tile % cache->page_tiles : tile;
    const fp4_side_layout *keys = &cache->sides[FP4_KEYS];
    const fp4_side_layout *values = &cache->sides[FP4_VALUES];
    uint8_t *start = cache->page_data + (page * cache->heads + head) * cache->page_head_bytes;

    return (fp4_sealed_tile){{start + keys->page_offset + index * keys->sealed_bytes,
                              start + values->page_offset + index * values->sealed_bytes},
                             (int8_t *)start + (index + 1) * fp4_centre_bytes(keys->sealed.size),
                             (int8_t *)start};
}

/* Checks the sequence's index, and that it has a block table just if the cache has pages. */
fp4_status fp4_check_sequence(const fp4_kv_cache *cache, const fp4_kv_sequence *sequence);

/* Checks that the capacity, or the block table, reaches this length. */
fp4_status fp4_check_room(const fp4_kv_cache *cache, const fp4_kv_sequence *sequence,
                          size_t length);

/* Checks that these tiles were sealed in the pages where the block table has them. */
fp4_status fp4_check_sealed(const fp4_kv_cache *cache, const fp4_kv_sequence *sequence,
                            fp4_range tiles);

/* Records that these tiles have been sealed, and that any later ones in their pages are gone. */
void fp4_mark_sealed(fp4_kv_cache *cache, const fp4_kv_sequence *sequence, fp4_range tiles);

/*
 * A call claims each page that it is going to write, to find those that are named twice. Whether
 * or not it succeeds, it releases them all before it returns.
 */
fp4_status fp4_claim_page(fp4_kv_cache *cache, const fp4_kv_sequence *sequence, size_t block);
fp4_status fp4_check_unclaimed(const fp4_kv_cache *cache, const fp4_kv_sequence *sequence,
                               fp4_range blocks);
void fp4_release_pages(fp4_kv_cache *cache, const fp4_kv_sequence *sequence, fp4_range blocks);

#endif
