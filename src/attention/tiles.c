#include "attention/tiles.h"

void fp4_store_exact(uint8_t *slot, size_t token, const float *row, const fp4_side_layout *layout,
                     const fp4_kv_kernels *kernels)
{
    const size_t size = layout->exact.size;
    uint8_t *tile = slot + layout->ring_offset;
    uint16_t halves[FP4_MAX_HEAD];

    kernels->tiles.softmax->narrow((uint8_t *)halves, FP4_BF16, row, size);
    if (!layout->exact.holds_keys) {
        memcpy(tile + token * size * sizeof *halves, halves, size * sizeof *halves);
        return;
    }
    for (size_t c = 0; c < size; c++)
        memcpy(tile + (c * FP4_TILE + token) * sizeof *halves, &halves[c], sizeof *halves);
}

/*
 * Neighbouring keys have much in common, which their mean takes out. A sequence's first key is
 * unlike the rest and draws much of the attention, so it is its own centre and is nearly exact.
 */
static void centre_keys(fp4_sealed_tile dst, float *rows, size_t tile, size_t size,
                        const fp4_plain_kernels *kernels)
{
    const size_t apart = tile == 0;

    if (apart)
        kernels->centre(dst.first_centre, rows, 1, size);
    kernels->centre(dst.centre, rows + apart * size, FP4_TILE - apart, size);
}

void fp4_seal_tile(fp4_sealed_tile dst, const uint8_t *slot, size_t tile, const fp4_kv_cache *cache,
                   const fp4_kv_kernels *kernels)
{
    _Alignas(FP4_CACHE_LINE) float rows[FP4_TILE_VALUES];

    for (size_t side = 0; side < FP4_SIDES; side++) {
        const fp4_side_layout *layout = &cache->sides[side];
        const size_t size = layout->sealed.size;

        if (layout->sealed.type == FP4_KV_BF16) {
            memcpy(dst.data[side], slot + layout->ring_offset, layout->sealed_bytes);
            continue;
        }
        kernels->tiles.plain->widen_tile(rows, slot + layout->ring_offset, layout->exact);
        kernels->rows->rotate(rows, (const uint8_t *)rows, FP4_F32, FP4_TILE * size,
                              &layout->rotation);
        if (side == FP4_KEYS)
            centre_keys(dst, rows, tile, size, kernels->tiles.plain);
        kernels->tiles.plain->quantize_tile(dst.data[side], layout->sealed, rows);
    }
}

void fp4_rotate_back(float *row, fp4_kv_side side, const fp4_kv_cache *cache,
                     const fp4_kv_kernels *kernels)
{
    const fp4_side_layout *layout = &cache->sides[side];
    const size_t size = layout->sealed.size;

    kernels->rows->rotate(row, (const uint8_t *)row, FP4_F32, size, &cache->butterflies[side]);
    for (size_t first = 0; first < size; first += FP4_MAX_POINTS)
        kernels->tiles.plain->scale_each(row + first, layout->rotation.factors,
                                         fp4_min_size(size - first, FP4_MAX_POINTS));
}

void fp4_unseal_tile(float rows[FP4_TILE_VALUES], fp4_sealed_tile src, size_t tile,
                     fp4_kv_side side, const fp4_kv_cache *cache, const fp4_kv_kernels *kernels)
{
    const fp4_tile_format format = cache->sides[side].sealed;

    for (size_t token = 0; token < FP4_TILE; token++) {
        const int8_t *centre = tile == 0 && token == 0 ? src.first_centre : src.centre;
        float *row = rows + token * format.size;

        for (size_t c = 0; c < format.size; c++)
            row[c] = fp4_tile_value(src.data[side], format, token, c);
        if (format.type == FP4_KV_BF16)
            continue;
        for (size_t c = 0; format.holds_keys && c < format.size; c++)
            row[c] += (float)centre[c] * fp4_centre_scale(centre, format.size);
        fp4_rotate_back(row, side, cache, kernels);
    }
}
