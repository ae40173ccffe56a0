/*
 * The micro-kernel of FP4_FLOAT_BLOCKS.
 *
 *     Weights       one panel from fp4_integer_packer, decoded to floats by byte lookups
 *     Activations   an MC block of float32
 *     Output        float accumulators [MC][NR], which take one FMA for each block's dot product
 *     Tile          FLOAT_MR rows by TILE_VECTORS vectors
 *     Parameters    the kind of scale
 *     Built on      FMA, with each activation broadcast
 *
 * Each span is decoded once, for all rows of activations. For up to FEW_FLOAT_ROWS rows that costs
 * too much, and the weights are used as they are decoded.
 */
#ifndef FP4_KERNEL_GEMM_FLOAT_BLOCKS_H
#define FP4_KERNEL_GEMM_FLOAT_BLOCKS_H

#include "kernel/gemm/float_tile.h"
#include "kernel/gemm/integer_codes.h"

/* clang-format off */
/* As floats, fp4_grid_integers have so few bits that their top two bytes hold them. */
static const uint8_t top_bytes[][16] = {
    [FP4_GRID_E2M1] = {0, 0x3F, 0x40, 0x40, 0x40, 0x40, 0x41, 0x41, 0,    0xBF, 0xC0, 0xC0, 0xC0, 0xC0, 0xC1, 0xC1},
    [FP4_GRID_INT4] = {0, 0x3F, 0x40, 0x40, 0x40, 0x40, 0x40, 0x40, 0xC1, 0xC0, 0xC0, 0xC0, 0xC0, 0xC0, 0xC0, 0xBF},
    [FP4_GRID_E2M0] = {0, 0x3F, 0x40, 0x40, 0,    0xBF, 0xC0, 0xC0},
    [FP4_GRID_INT3] = {0, 0x3F, 0x40, 0x40, 0,    0xBF, 0xC0, 0xC0},
};
static const uint8_t next_bytes[][16] = {
    [FP4_GRID_E2M1] = {0, 0x80, 0,    0x40, 0x80, 0xC0, 0,    0x40, 0,    0x80, 0,    0x40, 0x80, 0xC0, 0,    0x40},
    [FP4_GRID_INT4] = {0, 0x80, 0,    0x40, 0x80, 0xA0, 0xC0, 0xE0, 0,    0xE0, 0xC0, 0xA0, 0x80, 0x40, 0,    0x80},
    [FP4_GRID_E2M0] = {0, 0x80, 0,    0x80, 0,    0x80, 0,    0x80},
    [FP4_GRID_INT3] = {0, 0x80, 0,    0x40, 0,    0x80, 0,    0x40},
};
/* clang-format on */

typedef struct float_tables {
    nibble_tables top;
    nibble_tables next;
} float_tables;

/* Eight bytes of each row, from two words. */
FP4_INLINE void bytes_to_floats(vfloat values[8], vint evens, vint odds)
{
    FP4_UNROLL
    for (uint32_t i = 0; i < 8; i++)
        values[i] = vf_from_int(vi_right_signed(vi_left(i % 2 ? odds : evens, 24 - i / 2 * 8), 24));
}

/* Eight nibbles of each row. */
FP4_INLINE void nibbles_to_floats(vfloat values[8], vint word, float_tables tables, vint on_second,
                                  scale_kind kind)
{
    /* Interleaving spreads eight bytes over four lanes, so rows first give two to either half. */
    static const uint8_t by_pairs[16] = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};

    if (SLOW_LOOK_UP) { /* the top table holds integers instead */
        bytes_to_floats(values, look_up_nibbles(word, 0, tables.top, on_second, kind),
                        look_up_nibbles(word, 1, tables.top, on_second, kind));
        return;
    }

    const vint codes = vb_look_up(word, vb_repeat(by_pairs));
    const vint second = vb_look_up(on_second, vb_repeat(by_pairs));

    FP4_UNROLL
    for (size_t nibble = 0; nibble < 2; nibble++) {
        const vint top = look_up_nibbles(codes, nibble, tables.top, second, kind);
        const vint next = look_up_nibbles(codes, nibble, tables.next, second, kind);
        const vint pairs[2] = {vb_interleave_low(next, top), vb_interleave_high(next, top)};

        FP4_UNROLL
        for (size_t i = 0; i < 2; i++) {
            values[4 * i + nibble] = vf_from_bits(vi_left(pairs[i], 16));
            values[4 * i + 2 + nibble] = vf_from_bits(vi_and(pairs[i], vi_splat(0xFFFF0000)));
        }
    }
}

/* The eight weights of each row that are the `index`-th of a span. */
FP4_INLINE void decode_eight(vfloat values[8], panel_slice s, size_t index, size_t vec,
                             float_tables tables, scale_kind kind)
{
    if (packed_bits(kind) == 8)
        bytes_to_floats(values, load_word(s, 2 * index, vec), load_word(s, 2 * index + 1, vec));
    else
        nibbles_to_floats(values, load_word(s, index, vec), tables,
                          on_second_grid(s, index / 2, vec, kind), kind);
}

FP4_INLINE void decode_to_floats(float_weights *out, panel_slice s, float_tables tables,
                                 scale_decoder d, scale_kind kind)
{
    FP4_ROLLED
    for (size_t half = 0; half < s.halves; half++) {
        prefetch_codes(s, half, 1, packed_bits(kind));
        FOR_EACH_OUTPUT (word, vec, 2) {
            vfloat values[8];

            decode_eight(values, s, 2 * half + word, vec, tables, kind);
            FP4_UNROLL
            for (size_t i = 0; i < 8; i++)
                out->values[half * FP4_HALF_KR + 8 * word + i][vec] = values[i];
            out->scales[half][vec] = read_scale(s, half / block_halves(kind), vec, d, kind);
        }
    }
}

#define FEW_FLOAT_ROWS (REGISTERS / 8)

/* Vectors and rows take turns, since each one's dot product is a single chain of FMAs. */
FP4_INLINE void multiply_few_rows(float *acc, panel_slice s, fp4_float_span *x, size_t rows,
                                  float_tables tables, scale_decoder d, scale_kind kind)
{
    const size_t words = 2 * block_halves(kind);

    FP4_ROLLED
    for (size_t block = 0; block * block_halves(kind) < s.halves; block++) {
        vfloat dots[FEW_FLOAT_ROWS][TILE_VECTORS];

        prefetch_codes(s, block * block_halves(kind), block_halves(kind), packed_bits(kind));
        FOR_EACH_OUTPUT (row, vec, rows)
            dots[row][vec] = NO_PRODUCTS;
        FP4_ROLLED
        for (size_t word = block * words; word < (block + 1) * words; word++) {
            vfloat values[TILE_VECTORS][8];

            decode_eight(values[0], s, word, 0, tables, kind);
            decode_eight(values[1], s, word, 1, tables, kind);
            FP4_UNROLL
            for (size_t i = 0; i < 8; i++) {
                FOR_EACH_OUTPUT (row, vec, rows)
                    dots[row][vec] = vf_in_order(
                        vf_fma(values[vec][i], vf_splat(x[row][8 * word + i]), dots[row][vec]));
            }
        }
        FOR_EACH_OUTPUT (row, vec, rows) {
            float *sum = acc + row * FP4_NR + vec * LANES;

            vf_store(sum, vf_fma(dots[row][vec], read_scale(s, block, vec, d, kind), vf_load(sum)));
        }
    }
}

FP4_INLINE void multiply_float_blocks(fp4_accumulators *acc, const fp4_panel *weights,
                                      fp4_mc_block x, float_weights decoded[PANEL_TILES],
                                      scale_decoder d, scale_kind kind)
{
    const fp4_format_row *format = weights->format;
    const float_tables tables = {
        tables_for(format, SLOW_LOOK_UP ? (const void *)fp4_grid_integers : top_bytes),
        tables_for(format, next_bytes)};

    for (span_walk walk = first_span(weights, x); walk.panel.cols > 0; next_span(&walk)) {
        const size_t cols = slice_of(&walk, 0).halves * FP4_HALF_KR;

        prefetch_scales(&walk);
        FP4_ROLLED
        for (size_t tile = 0; tile < PANEL_TILES; tile++) {
            const panel_slice s = slice_of(&walk, tile);

            if (SLOW_FMA || x.rows > FEW_FLOAT_ROWS) {
                decode_to_floats(&decoded[tile], s, tables, d, kind);
                continue;
            }
#define TILE_OF_MR(mr)                                                                             \
    multiply_few_rows(*acc + s.lane, s, fp4_floats_of(walk.x), mr, tables, d, kind)
            SWITCH_ON_MR(x.rows, FEW_FLOAT_ROWS, TILE_OF_MR)
#undef TILE_OF_MR
        }
        if (SLOW_FMA || x.rows > FEW_FLOAT_ROWS)
            multiply_floats(acc, decoded, walk.x, cols, block_halves(kind) * FP4_HALF_KR, true);
    }
}

fp4_gemm_kernel FP4_ISA_KERNEL(float_blocks);

void FP4_ISA_KERNEL(float_blocks)(fp4_accumulators *acc, const fp4_panel *weights, fp4_mc_block x)
{
    const scale_decoder decoder = scale_decoder_for(weights->format);
    float_weights decoded[PANEL_TILES];

    SWITCH_ON_SCALES(decoder, multiply_float_blocks, acc, weights, x, decoded, decoder)
}

#endif
