/* What is done to a whole sequence: truncating, copying, adopting and reading it. */
#include "attention/tiles.h"
#include "base/fpmode.h"
#include "base/try.h"

/* A sequence, in the cache that has its pages. */
typedef struct stored {
    const fp4_kv_cache *cache;
    const fp4_kv_sequence *sequence;
} stored;

static fp4_kv_kernels default_kernels(void)
{
    fp4_kv_kernels kernels;

    (void)fp4_select_kv_kernels(&kernels, FP4_BACKEND_AUTO); /* which is always available */
    return kernels;
}

static size_t last_query_first_exact(const fp4_kv_cache *cache, size_t length)
{
    return fp4_first_exact_tile(cache, fp4_subtract_or_zero(length, 1));
}

/* The tiles that a sequence needs in its ring at this length, and that the ring has dropped. */
static fp4_range dropped_tiles(const fp4_kv_cache *cache, fp4_sequence_state state, size_t length)
{
    return (fp4_range){last_query_first_exact(cache, length),
                       fp4_min_size(state.first_exact, fp4_tiles_of(length))};
}

typedef struct restoring {
    fp4_ring ring;
    stored src;
    fp4_range tiles;
} restoring;

static void restore_tiles(void *argument)
{
    const restoring *job = argument;
    const fp4_kv_cache *cache = job->src.cache;
    const fp4_kv_kernels kernels = default_kernels();
    _Alignas(FP4_CACHE_LINE) float rows[FP4_TILE_VALUES];

    for (size_t tile = job->tiles.first; tile < job->tiles.end; tile++) {
        for (size_t i = 0; i < cache->heads * FP4_SIDES; i++) {
            const size_t head = i / FP4_SIDES;
            const fp4_kv_side side = (fp4_kv_side)(i % FP4_SIDES);
            const fp4_side_layout *layout = &cache->sides[side];

            fp4_unseal_tile(rows, fp4_find_tile(cache, job->src.sequence, head, tile), tile, side,
                            cache, &kernels);
            for (size_t token = 0; token < FP4_TILE; token++)
                fp4_store_exact(fp4_ring_slot(cache, job->ring, head, tile), token,
                                rows + token * layout->exact.size, layout, &kernels);
        }
    }
}

/*
 * Gives the sequence with this index a shorter length than `state` has, which describes its ring.
 * Tiles that the ring has dropped are decoded from the pages of `src`, which have been checked.
 */
static void shorten(fp4_kv_cache *cache, size_t index, fp4_sequence_state state, size_t length,
                    stored src)
{
    restoring job = {fp4_sequence_ring(cache, index), src, dropped_tiles(cache, state, length)};

    fp4_with_default_fpmode(restore_tiles, &job);
    cache->sequences[index] = (fp4_sequence_state){
        .length = length, .first_exact = fp4_min_size(state.first_exact, job.tiles.first)};
}

static fp4_status check_shortening(stored src, size_t length)
{
    FP4_TRY(fp4_check_sequence(src.cache, src.sequence));

    const fp4_sequence_state state = src.cache->sequences[src.sequence->index];
    if (length > state.length)
        return FP4_ERROR_KV_POSITION;
    return fp4_check_sealed(src.cache, src.sequence, dropped_tiles(src.cache, state, length));
}

fp4_status fp4_kv_truncate(fp4_kv_cache *cache, const fp4_kv_sequence *sequence, size_t length)
{
    const stored own = {cache, sequence};

    FP4_TRY(check_shortening(own, length));
    shorten(cache, sequence->index, cache->sequences[sequence->index], length, own);
    return FP4_OK;
}

static bool has_tile(stored in, size_t tile)
{
    return !fp4_is_given_up(in.cache, in.sequence, tile / in.cache->page_tiles);
}

/* Checks the sealed tiles among the first `length` tokens, except in pages that were given up. */
static fp4_status check_kept_tiles(stored in, size_t length)
{
    FP4_TRY(fp4_check_room(in.cache, in.sequence, length));
    for (size_t tile = 0; tile < length / FP4_TILE; tile++)
        if (has_tile(in, tile))
            FP4_TRY(fp4_check_sealed(in.cache, in.sequence, (fp4_range){tile, tile + 1}));
    return FP4_OK;
}

fp4_status fp4_kv_adopt(fp4_kv_cache *cache, const fp4_kv_sequence *sequence, size_t length)
{
    const stored own = {cache, sequence};
    const fp4_sequence_state empty_ring = {.length = length, .first_exact = length / FP4_TILE};

    FP4_TRY(fp4_check_sequence(cache, sequence));
    if (length % (cache->is_paged ? cache->page_tiles * FP4_TILE : FP4_TILE) != 0)
        return FP4_ERROR_KV_POSITION;
    FP4_TRY(check_kept_tiles(own, length));
    FP4_TRY(fp4_check_sealed(cache, sequence, dropped_tiles(cache, empty_ring, length)));
    shorten(cache, sequence->index, empty_ring, length, own);
    return FP4_OK;
}

static bool store_alike(const fp4_kv_cache *a, const fp4_kv_cache *b)
{
    for (size_t side = 0; side < FP4_SIDES; side++)
        if (a->sides[side].channels != b->sides[side].channels ||
            a->sides[side].sealed.type != b->sides[side].sealed.type)
            return false;
    return a->heads == b->heads && a->exact_tiles == b->exact_tiles &&
           a->ring_tiles == b->ring_tiles;
}

static bool share_page(stored a, stored b, size_t block)
{
    return a.cache == b.cache &&
           fp4_page_of(a.cache, a.sequence, block) == fp4_page_of(b.cache, b.sequence, block);
}

static fp4_range blocks_of_length(const fp4_kv_cache *cache, size_t length)
{
    return fp4_blocks_of(cache, (fp4_range){0, fp4_tiles_of(length)});
}

/* The pages of `dst` that are not shared must differ, and be none of those that `src` has. */
static fp4_status claim_copy(fp4_kv_cache *cache, stored dst, stored src, size_t length)
{
    const size_t full_blocks = length / FP4_TILE / cache->page_tiles;

    for (size_t block = 0; block < blocks_of_length(cache, length).end; block++) {
        if (fp4_is_given_up(cache, dst.sequence, block))
            continue;
        if (!share_page(dst, src, block))
            FP4_TRY(fp4_claim_page(cache, dst.sequence, block));
        else if (block >= full_blocks && dst.sequence->index != src.sequence->index)
            return FP4_ERROR_KV_BLOCK_TABLE; /* Both would go on to write it. */
    }
    if (cache != src.cache || !cache->is_paged)
        return FP4_OK;

    const size_t src_blocks =
        blocks_of_length(cache, cache->sequences[src.sequence->index].length).end;
    return fp4_check_unclaimed(cache, src.sequence,
                               (fp4_range){0, fp4_min_size(src_blocks, src.sequence->block_count)});
}

static fp4_status check_copy(fp4_kv_cache *cache, stored dst, stored src, size_t length)
{
    FP4_TRY(fp4_check_sequence(cache, dst.sequence));
    FP4_TRY(check_shortening(src, length));
    if (!store_alike(cache, src.cache))
        return FP4_ERROR_KV_MISMATCH;
    FP4_TRY(check_kept_tiles(src, length));
    FP4_TRY(fp4_check_room(cache, dst.sequence, length));
    for (size_t tile = 0; tile < length / FP4_TILE; tile++)
        if (has_tile(dst, tile) && !has_tile(src, tile))
            return FP4_ERROR_KV_PAGE_CONTENTS;

    const fp4_status status = claim_copy(cache, dst, src, length);
    fp4_release_pages(cache, dst.sequence, blocks_of_length(cache, length));
    return status;
}

static void copy_tile(stored dst, stored src, size_t tile)
{
    const fp4_side_layout *sides = src.cache->sides;
    const size_t centre_bytes = fp4_centre_bytes(sides[FP4_KEYS].sealed.size);

    for (size_t head = 0; head < src.cache->heads; head++) {
        const fp4_sealed_tile to = fp4_find_tile(dst.cache, dst.sequence, head, tile);
        const fp4_sealed_tile from = fp4_find_tile(src.cache, src.sequence, head, tile);

        for (size_t side = 0; side < FP4_SIDES; side++)
            memcpy(to.data[side], from.data[side], sides[side].sealed_bytes);
        if (sides[FP4_KEYS].sealed.type == FP4_KV_BF16)
            continue;
        memcpy(to.centre, from.centre, centre_bytes);
        if (tile == 0)
            memcpy(to.first_centre, from.first_centre, centre_bytes);
    }
}

fp4_status fp4_kv_copy(fp4_kv_cache *dst_cache, const fp4_kv_sequence *dst,
                       const fp4_kv_cache *src_cache, const fp4_kv_sequence *src, size_t length)
{
    const stored to = {dst_cache, dst};
    const stored from = {src_cache, src};

    FP4_TRY(check_copy(dst_cache, to, from, length));
    for (size_t tile = 0; tile < length / FP4_TILE; tile++) {
        if (has_tile(to, tile) && !share_page(to, from, tile / dst_cache->page_tiles)) {
            copy_tile(to, from, tile);
            fp4_mark_sealed(dst_cache, dst, (fp4_range){tile, tile + 1});
        }
    }
    memmove(fp4_sequence_ring(dst_cache, dst->index).data,
            fp4_sequence_ring(src_cache, src->index).data,
            fp4_ring_bytes(src_cache, src_cache->ring_tiles));
    shorten(dst_cache, dst->index, src_cache->sequences[src->index], length, from);
    return FP4_OK;
}

typedef struct reading {
    float *dst[FP4_SIDES];
    stored src;
    size_t first_exact;
} reading;

static void read_tile(const reading *job, fp4_kv_side side, size_t head, size_t tile)
{
    const fp4_kv_cache *cache = job->src.cache;
    const fp4_kv_sequence *sequence = job->src.sequence;
    const fp4_side_layout *layout = &cache->sides[side];
    const fp4_ring ring = fp4_sequence_ring(cache, sequence->index);
    const fp4_kv_kernels kernels = default_kernels();
    _Alignas(FP4_CACHE_LINE) float rows[FP4_TILE_VALUES];

    if (tile < job->first_exact)
        fp4_unseal_tile(rows, fp4_find_tile(cache, sequence, head, tile), tile, side, cache,
                        &kernels);
    else
        kernels.tiles.plain->widen_tile(
            rows, fp4_ring_slot(cache, ring, head, tile) + layout->ring_offset, layout->exact);
    for (size_t i = 0; i < FP4_TILE; i++) {
        const size_t token = tile * FP4_TILE + i - sequence->position; /* huge, if before it */

        if (token < sequence->count)
            memcpy(job->dst[side] + (token * cache->heads + head) * layout->channels,
                   rows + i * layout->exact.size, layout->channels * sizeof(float));
    }
}

static fp4_range tiles_to_read(const fp4_kv_sequence *sequence)
{
    return (fp4_range){sequence->position / FP4_TILE,
                       sequence->count ? fp4_tiles_of(sequence->position + sequence->count) : 0};
}

static void read_tiles(void *argument)
{
    const reading *job = argument;
    const fp4_range tiles = tiles_to_read(job->src.sequence);

    for (fp4_kv_side side = FP4_KEYS; side < FP4_SIDES; side++)
        for (size_t tile = tiles.first; job->dst[side] && tile < tiles.end; tile++)
            for (size_t head = 0; head < job->src.cache->heads; head++)
                read_tile(job, side, head, tile);
}

fp4_status fp4_kv_read(float *keys, float *values, const fp4_kv_cache *cache,
                       const fp4_kv_sequence *sequence)
{
    FP4_TRY(fp4_check_sequence(cache, sequence));

    const size_t length = cache->sequences[sequence->index].length;
    if (sequence->position > length || sequence->count > length - sequence->position)
        return FP4_ERROR_KV_POSITION;

    reading job = {.src = {cache, sequence}, .first_exact = last_query_first_exact(cache, length)};
    fp4_range sealed = tiles_to_read(sequence);

    job.dst[FP4_KEYS] = keys;
    job.dst[FP4_VALUES] = values;
    sealed.end = fp4_min_size(sealed.end, job.first_exact);
    FP4_TRY(fp4_check_sealed(cache, sequence, sealed));
    fp4_with_default_fpmode(read_tiles, &job);
    return FP4_OK;
}
