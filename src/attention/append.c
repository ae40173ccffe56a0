#include "attention/append.h"

#include "attention/tiles.h"
#include "base/tasks.h"
#include "base/try.h"
#include "base/version.h"

/* Fewer values than this, some 20 microseconds of work, are not worth waking a thread for. */
#define MIN_SHARED_VALUES ((size_t)1 << 15)

static size_t end_of(const fp4_kv_sequence *sequence)
{
    return sequence->position + sequence->count;
}

static fp4_range written_blocks(const fp4_kv_cache *cache, const fp4_kv_sequence *sequence)
{
    const size_t end = sequence->count ? fp4_tiles_of(end_of(sequence)) : 0;

    return fp4_blocks_of(cache, (fp4_range){sequence->position / FP4_TILE, end});
}

static fp4_status check_position(const fp4_kv_cache *cache, const fp4_kv_sequence *sequence)
{
    FP4_TRY(fp4_check_sequence(cache, sequence));
    if (sequence->position != cache->sequences[sequence->index].length)
        return FP4_ERROR_KV_POSITION;
    if (sequence->count > SIZE_MAX - sequence->position)
        return FP4_ERROR_KV_FULL;
    FP4_TRY(fp4_check_room(cache, sequence, end_of(sequence)));

    /* A page that was begun earlier must still have its first tiles. */
    const size_t tile = sequence->position / FP4_TILE;
    return fp4_check_sealed(cache, sequence, (fp4_range){tile - tile % cache->page_tiles, tile});
}

static fp4_status claim(const fp4_append *append)
{
    fp4_kv_cache *cache = append->cache;

    for (size_t i = 0; i < append->count; i++) {
        const fp4_kv_sequence *sequence = &append->sequences[i];
        const fp4_range blocks = written_blocks(cache, sequence);

        if (cache->sequences[sequence->index].is_claimed)
            return FP4_ERROR_KV_SEQUENCE;
        cache->sequences[sequence->index].is_claimed = true;
        for (size_t block = blocks.first; block < blocks.end; block++)
            FP4_TRY(fp4_claim_page(cache, sequence, block));
    }
    for (size_t i = 0; i < append->count; i++) {
        const fp4_kv_sequence *sequence = &append->sequences[i];

        FP4_TRY(fp4_check_unclaimed(cache, sequence,
                                    (fp4_range){0, written_blocks(cache, sequence).first}));
    }
    return FP4_OK;
}

static fp4_status check_duplicates(const fp4_append *append)
{
    const fp4_status status = claim(append);

    for (size_t i = 0; i < append->count; i++) {
        const fp4_kv_sequence *sequence = &append->sequences[i];

        append->cache->sequences[sequence->index].is_claimed = false;
        fp4_release_pages(append->cache, sequence, written_blocks(append->cache, sequence));
    }
    return status;
}

fp4_status fp4_prepare_append(fp4_append *append, fp4_kv_cache *cache,
                              const fp4_kv_sequence *sequences, size_t count, const void *keys,
                              const void *values, const fp4_kv_options *options)
{
    size_t tokens = 0;

    FP4_TRY(fp4_check_reserved(&options->reserved));
    if (!cache || (count > 0 && !sequences))
        return FP4_ERROR_NULL_POINTER;
    *append = (fp4_append){
        .cache = cache,
        .sequences = sequences,
        .count = count,
        .inputs = {{.data = keys, .layout = options->keys},
                   {.data = values, .layout = options->values}},
        .parallel_for = options->parallel_for,
    };
    FP4_TRY(fp4_select_kv_kernels(&append->kernels, options->backend));
    for (size_t i = 0; i < count; i++) {
        FP4_TRY(check_position(cache, &sequences[i]));
        FP4_TRY(fp4_add_sizes(&tokens, tokens, sequences[i].count));
    }
    FP4_TRY(check_duplicates(append));
    for (size_t side = 0; side < FP4_SIDES; side++) {
        fp4_heads *input = &append->inputs[side];

        input->tokens = tokens;
        input->heads = cache->heads;
        input->channels = cache->sides[side].channels;
        FP4_TRY(fp4_resolve_heads(input));
        FP4_TRY(fp4_check_inputs(input, append->kernels.rows, append->parallel_for));
    }
    return FP4_OK;
}

/* One head of one sequence. */
typedef struct head_append {
    const fp4_kv_sequence *sequence;
    size_t head;
    size_t first_token; /* in the inputs */
    fp4_ring staged;
} head_append;

static void fill_tile(uint8_t *slot, size_t tile, const fp4_append *append, const head_append *part)
{
    const fp4_kv_cache *cache = append->cache;
    const fp4_kv_sequence *sequence = part->sequence;
    const size_t first = fp4_max_size(sequence->position, tile * FP4_TILE);
    const size_t end = fp4_min_size(end_of(sequence), (tile + 1) * FP4_TILE);
    _Alignas(FP4_CACHE_LINE) float row[FP4_MAX_HEAD];

    /* Kernels multiply the tokens still to come by zero, so those must be finite. */
    if (first % FP4_TILE == 0 && end - first < FP4_TILE)
        memset(slot, 0, cache->slot_bytes);
    for (size_t side = 0; side < FP4_SIDES; side++) {
        for (size_t position = first; position < end; position++) {
            fp4_read_head(row, cache->sides[side].exact.size, &append->inputs[side],
                          part->first_token + position - sequence->position, part->head,
                          append->kernels.rows);
            fp4_store_exact(slot, position % FP4_TILE, row, &cache->sides[side], &append->kernels);
        }
    }
    if (end % FP4_TILE == 0)
        fp4_seal_tile(fp4_find_tile(cache, sequence, part->head, tile), slot, tile, cache,
                      &append->kernels);
}

static void append_head(const fp4_append *append, const head_append *part)
{
    const fp4_kv_cache *cache = append->cache;
    const fp4_kv_sequence *sequence = part->sequence;
    const fp4_ring ring = fp4_sequence_ring(cache, sequence->index);

    for (size_t tile = fp4_first_exact_tile(cache, sequence->position);
         tile < fp4_tiles_of(end_of(sequence)); tile++) {
        uint8_t *slot = fp4_ring_slot(cache, ring, part->head, tile);

        if (tile >= sequence->position / FP4_TILE)
            fill_tile(slot, tile, append, part);
        if (part->staged.tiles > 0)
            memcpy(fp4_ring_slot(cache, part->staged, part->head, tile), slot, cache->slot_bytes);
    }
}

/* A task takes one head of every sequence. */
static void append_task(void *job, size_t head)
{
    const fp4_append *append = job;
    head_append part = {.head = head, .staged.data = append->staging};

    for (size_t i = 0; i < append->count; i++) {
        part.sequence = &append->sequences[i];
        if (part.sequence->count == 0)
            continue;
        part.staged.tiles = append->staging ? fp4_staged_tiles(append->cache, part.sequence) : 0;
        append_head(append, &part);
        part.first_token += part.sequence->count;
        if (append->staging)
            part.staged.data += fp4_ring_bytes(append->cache, part.staged.tiles);
    }
}

void fp4_run_append(fp4_append *append)
{
    fp4_kv_cache *cache = append->cache;
    const fp4_heads *keys = &append->inputs[FP4_KEYS];
    const bool is_shared = keys->tokens * keys->heads * keys->channels >= MIN_SHARED_VALUES;

    fp4_run_tasks(is_shared ? append->parallel_for : (fp4_parallel_for){0}, append_task, append,
                  cache->heads);
    for (size_t i = 0; i < append->count; i++) {
        const fp4_kv_sequence *sequence = &append->sequences[i];
        fp4_sequence_state *state = &cache->sequences[sequence->index];

        state->length = end_of(sequence);
        state->first_exact =
            fp4_max_size(state->first_exact,
                         fp4_subtract_or_zero(fp4_tiles_of(state->length), cache->ring_tiles));
        fp4_mark_sealed(cache, sequence,
                        (fp4_range){sequence->position / FP4_TILE, state->length / FP4_TILE});
    }
}

fp4_status fp4_kv_append(fp4_kv_cache *cache, const fp4_kv_sequence *sequences, size_t count,
                         const void *keys, const void *values, const fp4_kv_options *options)
{
    fp4_append append;

    FP4_TRY(fp4_prepare_append(&append, cache, sequences, count, keys, values,
                               options ? options : &(fp4_kv_options){0}));
    fp4_run_append(&append);
    return FP4_OK;
}
