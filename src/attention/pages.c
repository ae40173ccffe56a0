#include "attention/pages.h"

fp4_status fp4_check_sequence(const fp4_kv_cache *cache, const fp4_kv_sequence *sequence)
{
    if (!cache || !sequence)
        return FP4_ERROR_NULL_POINTER;
    if (sequence->index >= cache->sequence_count)
        return FP4_ERROR_KV_SEQUENCE;
    if (!cache->is_paged && sequence->block_count > 0)
        return FP4_ERROR_KV_BLOCK_TABLE;
    return sequence->block_count > 0 && !sequence->block_table ? FP4_ERROR_NULL_POINTER : FP4_OK;
}

fp4_status fp4_check_room(const fp4_kv_cache *cache, const fp4_kv_sequence *sequence, size_t length)
{
    const bool fits = cache->is_paged ? fp4_divide_up(fp4_tiles_of(length), cache->page_tiles) <=
                                            sequence->block_count
                                      : length <= cache->capacity;

    if (!fits && cache->is_paged && sequence->block_count == 0)
        return FP4_ERROR_KV_BLOCK_TABLE;
    return fits ? FP4_OK : FP4_ERROR_KV_FULL;
}

/* Where some tiles end within one of their blocks. */
static size_t end_in_block(const fp4_kv_cache *cache, fp4_range tiles, size_t block)
{
    return fp4_min_size(tiles.end, (block + 1) * cache->page_tiles);
}

fp4_status fp4_check_sealed(const fp4_kv_cache *cache, const fp4_kv_sequence *sequence,
                            fp4_range tiles)
{
    const fp4_range blocks = fp4_blocks_of(cache, tiles);

    if (cache->is_paged && blocks.end > sequence->block_count)
        return FP4_ERROR_KV_PAGE_CONTENTS;
    for (size_t block = blocks.first; block < blocks.end; block++) {
        const size_t page = fp4_page_of(cache, sequence, block);

        if (fp4_is_given_up(cache, sequence, block))
            return FP4_ERROR_KV_PAGE_CONTENTS;
        if (page >= cache->page_count)
            return FP4_ERROR_KV_BLOCK_TABLE;

        const size_t end_tile = cache->pages[page].end_tile;
        if (end_tile < end_in_block(cache, tiles, block) ||
            end_tile > (block + 1) * cache->page_tiles)
            return FP4_ERROR_KV_PAGE_CONTENTS;
    }
    return FP4_OK;
}

void fp4_mark_sealed(fp4_kv_cache *cache, const fp4_kv_sequence *sequence, fp4_range tiles)
{
    const fp4_range blocks = fp4_blocks_of(cache, tiles);

    for (size_t block = blocks.first; block < blocks.end; block++)
        cache->pages[fp4_page_of(cache, sequence, block)].end_tile =
            end_in_block(cache, tiles, block);
}

fp4_status fp4_claim_page(fp4_kv_cache *cache, const fp4_kv_sequence *sequence, size_t block)
{
    const size_t page = fp4_page_of(cache, sequence, block);

    if (page >= cache->page_count || cache->pages[page].is_claimed)
        return FP4_ERROR_KV_BLOCK_TABLE;
    cache->pages[page].is_claimed = true;
    return FP4_OK;
}

fp4_status fp4_check_unclaimed(const fp4_kv_cache *cache, const fp4_kv_sequence *sequence,
                               fp4_range blocks)
{
    for (size_t block = blocks.first; block < blocks.end; block++) {
        const size_t page = fp4_page_of(cache, sequence, block);

        if (!fp4_is_given_up(cache, sequence, block) &&
            (page >= cache->page_count || cache->pages[page].is_claimed))
            return FP4_ERROR_KV_BLOCK_TABLE;
    }
    return FP4_OK;
}

void fp4_release_pages(fp4_kv_cache *cache, const fp4_kv_sequence *sequence, fp4_range blocks)
{
    for (size_t block = blocks.first; block < blocks.end; block++) {
        const size_t page = fp4_page_of(cache, sequence, block);

        if (page < cache->page_count)
            cache->pages[page].is_claimed = false;
    }
}
