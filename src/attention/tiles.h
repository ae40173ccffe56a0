/* Moves tokens between rows of floats, a ring's exact tiles, and sealed tiles. */
#ifndef FP4_ATTENTION_TILES_H
#define FP4_ATTENTION_TILES_H

#include "attention/pages.h"

/* A tile's tokens as dense rows of floats, with their padding. */
#define FP4_TILE_VALUES (FP4_TILE * FP4_MAX_HEAD)

/* Rounds a padded row to bf16, as the token with this index in a ring's slot. */
void fp4_store_exact(uint8_t *slot, size_t token, const float *row, const fp4_side_layout *layout,
                     const fp4_kv_kernels *kernels);

/* Quantizes the keys and values in a ring's slot, which holds the tile with this index. */
void fp4_seal_tile(fp4_sealed_tile dst, const uint8_t *slot, size_t tile, const fp4_kv_cache *cache,
                   const fp4_kv_kernels *kernels);

/* Decodes the keys, or the values, of a sealed tile. */
void fp4_unseal_tile(float rows[FP4_TILE_VALUES], fp4_sealed_tile src, size_t tile,
                     fp4_kv_side side, const fp4_kv_cache *cache, const fp4_kv_kernels *kernels);

/* Takes one padded row from the basis of quantized tiles back to the model's own. */
void fp4_rotate_back(float *row, fp4_kv_side side, const fp4_kv_cache *cache,
                     const fp4_kv_kernels *kernels);

#endif
