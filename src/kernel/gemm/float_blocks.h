/*
 * The micro-kernel of FP4_FLOAT_BLOCKS, on FMAs. It takes weights from fp4_integer_packer, and
 * float activations. A batch decodes each span once, ahead of its rows. For a few rows that costs
 * too much, and weights are used as they are decoded.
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
FP4_INLINE void decode_eight(vfloat values[8], strips s, size_t index, size_t strip,
                             float_tables tables, scale_kind kind)
{
    if (packed_bits(kind) == 8)
        bytes_to_floats(values, load_word(s, 2 * index, strip), load_word(s, 2 * index + 1, strip));
    else
        nibbles_to_floats(values, load_word(s, index, strip), tables,
                          on_second_grid(s, index / 2, strip, kind), kind);
}

FP4_INLINE void decode_to_floats(float_strips *out, strips s, float_tables tables, scale_decoder d,
                                 scale_kind kind)
{
    FP4_ROLLED
    for (size_t half = 0; half < s.halves; half++) {
        prefetch_codes(s, half, 1, packed_bits(kind));
        FOR_EACH_OUTPUT (word, strip, 2) {
            vfloat values[8];

            decode_eight(values, s, 2 * half + word, strip, tables, kind);
            FP4_UNROLL
            for (size_t i = 0; i < 8; i++)
                out->values[half * FP4_HALF_STEP + 8 * word + i][strip] = values[i];
            out->scales[half][strip] = read_scale(s, half / block_halves(kind), strip, d, kind);
        }
    }
}

#define FEW_FLOAT_ROWS (REGISTERS / 8)

/* Strips and rows take turns, since each one's dot product is a single chain of FMAs. */
FP4_INLINE void multiply_few_rows(float *sums, strips s, fp4_float_span *x, size_t rows,
                                  float_tables tables, scale_decoder d, scale_kind kind)
{
    const size_t words = 2 * block_halves(kind);

    FP4_ROLLED
    for (size_t block = 0; block * block_halves(kind) < s.halves; block++) {
        vfloat dots[FEW_FLOAT_ROWS][TILE_STRIPS];

        prefetch_codes(s, block * block_halves(kind), block_halves(kind), packed_bits(kind));
        FOR_EACH_OUTPUT (row, strip, rows)
            dots[row][strip] = NO_PRODUCTS;
        FP4_ROLLED
        for (size_t word = block * words; word < (block + 1) * words; word++) {
            vfloat values[TILE_STRIPS][8];

            decode_eight(values[0], s, word, 0, tables, kind);
            decode_eight(values[1], s, word, 1, tables, kind);
            FP4_UNROLL
            for (size_t i = 0; i < 8; i++) {
                FOR_EACH_OUTPUT (row, strip, rows)
                    dots[row][strip] = vf_in_order(
                        vf_fma(values[strip][i], vf_splat(x[row][8 * word + i]), dots[row][strip]));
            }
        }
        FOR_EACH_OUTPUT (row, strip, rows) {
            float *sum = sums + row * FP4_PANEL_ROWS + strip * LANES;

            vf_store(sum,
                     vf_fma(dots[row][strip], read_scale(s, block, strip, d, kind), vf_load(sum)));
        }
    }
}

FP4_INLINE void multiply_float_blocks(fp4_sums *sums, const fp4_panel *weights, fp4_batch x,
                                      float_strips decoded[PANEL_TILES], scale_decoder d,
                                      scale_kind kind)
{
    const fp4_format_row *format = weights->format;
    const float_tables tables = {
        tables_for(format, SLOW_LOOK_UP ? (const void *)fp4_grid_integers : top_bytes),
        tables_for(format, next_bytes)};

    for (span_walk walk = first_span(weights, x); walk.panel.cols > 0; next_span(&walk)) {
        const size_t cols = strips_of(&walk, 0).halves * FP4_HALF_STEP;

        prefetch_scales(&walk);
        FP4_ROLLED
        for (size_t tile = 0; tile < PANEL_TILES; tile++) {
            const strips s = strips_of(&walk, tile);

            if (SLOW_FMA || x.rows > FEW_FLOAT_ROWS) {
                decode_to_floats(&decoded[tile], s, tables, d, kind);
                continue;
            }
#define TILE_OF_HEIGHT(height)                                                                     \
    multiply_few_rows(*sums + s.lane, s, fp4_floats_of(walk.x), height, tables, d, kind)
            SWITCH_ON_HEIGHT(x.rows, FEW_FLOAT_ROWS, TILE_OF_HEIGHT)
#undef TILE_OF_HEIGHT
        }
        if (SLOW_FMA || x.rows > FEW_FLOAT_ROWS)
            multiply_floats(sums, decoded, walk.x, cols, block_halves(kind) * FP4_HALF_STEP, true);
    }
}

fp4_gemm_kernel FP4_ISA_KERNEL(float_blocks);

void FP4_ISA_KERNEL(float_blocks)(fp4_sums *sums, const fp4_panel *weights, fp4_batch x)
{
    const scale_decoder decoder = scale_decoder_for(weights->format);
    float_strips decoded[PANEL_TILES];

    SWITCH_ON_SCALES(decoder, multiply_float_blocks, sums, weights, x, decoded, decoder)
}

#endif
