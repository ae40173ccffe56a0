#include "attention/cache.h"

#include "base/try.h"
#include "base/version.h"
#include "quant/source.h"

#include <stdlib.h>

/* Random signs keep a vector that resembles a row of the Hadamard matrix from becoming a spike. */
#define ROTATION_SEED 1

fp4_status fp4_select_kv_kernels(fp4_kv_kernels *kernels, fp4_backend backend)
{
    FP4_TRY(fp4_select_kernels(&kernels->rows, backend));
    kernels->tiles = fp4_attention_kernels_for(backend);
    return FP4_OK;
}

static bool is_known(fp4_kv_type type)
{
    return type == FP4_KV_DEFAULT || type == FP4_KV_4_BITS || type == FP4_KV_5_BITS ||
           type == FP4_KV_8_BITS || type == FP4_KV_BF16;
}

static bool is_valid(const fp4_kv_config *config)
{
    return config->kv_heads > 0 && config->capacity > 0 && config->head_size > 0 &&
           config->head_size <= FP4_MAX_HEAD && config->value_size <= FP4_MAX_HEAD &&
           is_known(config->key_type) && is_known(config->value_type) &&
           config->page_tokens % FP4_TILE == 0 && config->page_tokens <= config->capacity;
}

static void describe_side(fp4_kv_cache *cache, fp4_kv_side side, fp4_kv_type type, size_t channels)
{
    fp4_side_layout *layout = &cache->sides[side];
    const size_t size = fp4_tiles_of(channels) * FP4_TILE;
    const size_t points = fp4_min_size(size & (0 - size), FP4_MAX_POINTS);

    layout->sealed = (fp4_tile_format){type, size, side == FP4_KEYS};
    layout->exact = (fp4_tile_format){FP4_KV_BF16, size, side == FP4_KEYS};
    layout->channels = channels;
    layout->sealed_bytes = fp4_tile_bytes(layout->sealed);
    layout->ring_offset = cache->slot_bytes;
    cache->slot_bytes += fp4_tile_bytes(layout->exact);

    fp4_fill_hadamard(&layout->rotation, (fp4_rotation){(uint32_t)points, ROTATION_SEED});
    cache->butterflies[side].points = points;
    for (size_t i = 0; i < FP4_MAX_POINTS; i++)
        cache->butterflies[side].factors[i] = 1;
}

static fp4_status lay_out_page(fp4_kv_cache *cache)
{
    const fp4_tile_format keys = cache->sides[FP4_KEYS].sealed;
    size_t *bytes = &cache->page_head_bytes;

    if (keys.type != FP4_KV_BF16) /* One more centre is for a sequence's first key. */
        FP4_TRY(fp4_reserve_lines(bytes, cache->page_tiles + 1, fp4_centre_bytes(keys.size)));
    for (size_t side = 0; side < FP4_SIDES; side++) {
        cache->sides[side].page_offset = *bytes;
        FP4_TRY(fp4_reserve_lines(bytes, cache->page_tiles, cache->sides[side].sealed_bytes));
    }
    return FP4_OK;
}

static size_t whole_tiles(size_t tokens)
{
    return tokens ? fp4_tiles_of(tokens) : 1;
}

static fp4_status describe(fp4_kv_cache *cache, const fp4_kv_config *config)
{
    if (!config)
        return FP4_ERROR_NULL_POINTER;
    FP4_TRY(fp4_check_reserved(&config->reserved));
    if (!is_valid(config))
        return FP4_ERROR_BAD_KV_CONFIG;

    *cache = (fp4_kv_cache){
        .heads = config->kv_heads,
        .sequence_count = config->sequences ? config->sequences : 1,
        .capacity = config->capacity,
        .is_paged = config->page_tokens != 0,
        .exact_tiles = whole_tiles(config->exact_tokens),
    };
    cache->page_count =
        cache->is_paged ? config->capacity / config->page_tokens : cache->sequence_count;
    cache->page_tiles = fp4_tiles_of(cache->is_paged ? config->page_tokens : config->capacity);
    cache->ring_tiles = cache->exact_tiles + 1 + whole_tiles(config->rewind_tokens);
    describe_side(cache, FP4_KEYS, config->key_type ? config->key_type : FP4_KV_5_BITS,
                  config->head_size);
    describe_side(cache, FP4_VALUES, config->value_type ? config->value_type : FP4_KV_4_BITS,
                  config->value_size ? config->value_size : config->head_size);
    return lay_out_page(cache);
}

/* Offsets from the cache's own struct, which starts a cache line. */
typedef struct regions {
    size_t sequences;
    size_t pages;
    size_t ring_data;
    size_t page_data;
    size_t bytes; /* with room to align the struct */
} regions;

static fp4_status lay_out(regions *at, const fp4_kv_cache *cache)
{
    size_t end = sizeof *cache;
    size_t ring_bytes;
    size_t page_bytes;

    FP4_TRY(fp4_multiply_sizes(&ring_bytes, cache->ring_tiles, cache->slot_bytes));
    FP4_TRY(fp4_multiply_sizes(&ring_bytes, ring_bytes, cache->heads));
    FP4_TRY(fp4_multiply_sizes(&page_bytes, cache->page_head_bytes, cache->heads));

    at->sequences = end;
    FP4_TRY(fp4_reserve_lines(&end, cache->sequence_count, sizeof(fp4_sequence_state)));
    at->pages = end;
    FP4_TRY(fp4_reserve_lines(&end, cache->page_count, sizeof(fp4_page_state)));
    at->ring_data = end;
    FP4_TRY(fp4_reserve_lines(&end, cache->sequence_count, ring_bytes));
    at->page_data = end;
    FP4_TRY(fp4_reserve_lines(&end, cache->page_count, page_bytes));
    return fp4_add_sizes(&at->bytes, end, FP4_CACHE_LINE);
}

fp4_status fp4_kv_size(size_t *bytes, const fp4_kv_config *config)
{
    fp4_kv_cache cache;
    regions at;

    if (!bytes)
        return FP4_ERROR_NULL_POINTER;
    FP4_TRY(describe(&cache, config));
    FP4_TRY(lay_out(&at, &cache));
    *bytes = at.bytes;
    return FP4_OK;
}

fp4_status fp4_kv_create(fp4_kv_cache **cache, const fp4_kv_config *config)
{
    fp4_kv_cache made;
    regions at;

    if (!cache)
        return FP4_ERROR_NULL_POINTER;
    *cache = NULL;
    FP4_TRY(describe(&made, config));
    FP4_TRY(lay_out(&at, &made));
    if (!config->memory)
        FP4_NEED(made.allocation = malloc(at.bytes));
    else if (config->memory_bytes < at.bytes)
        return FP4_ERROR_SHORT_WORKSPACE;

    uint8_t *start = fp4_align(config->memory ? config->memory : made.allocation);
    memset(start + at.sequences, 0, at.ring_data - at.sequences);
    made.sequences = (void *)(start + at.sequences);
    made.pages = (void *)(start + at.pages);
    made.ring_data = start + at.ring_data;
    made.page_data = start + at.page_data;
    *cache = (void *)start;
    **cache = made;
    return FP4_OK;
}

void fp4_kv_free(fp4_kv_cache *cache)
{
    if (cache)
        free(cache->allocation);
}

size_t fp4_kv_length(const fp4_kv_cache *cache, size_t index)
{
    return cache && index < cache->sequence_count ? cache->sequences[index].length : 0;
}
