/*
 * The micro-kernel of FP4_FLOAT_BLOCKS, on FMAs. It takes weights from fp4_integer_packer and float
 * activations, and decodes each span of the weights to floats ahead of the batch's rows.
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
    [FP4_GRID_E2M0] = {0, 0x3F, 0x40, 0x40, 0,    0xBF, 0xC0, 0xC0, 0,    0x3F, 0x40, 0x40, 0,    0xBF, 0xC0, 0xC0},
    [FP4_GRID_INT3] = {0, 0x3F, 0x40, 0x40, 0,    0xBF, 0xC0, 0xC0, 0,    0x3F, 0x40, 0x40, 0,    0xBF, 0xC0, 0xC0},
};
static const uint8_t next_bytes[][16] = {
    [FP4_GRID_E2M1] = {0, 0x80, 0,    0x40, 0x80, 0xC0, 0,    0x40, 0,    0x80, 0,    0x40, 0x80, 0xC0, 0,    0x40},
    [FP4_GRID_INT4] = {0, 0x80, 0,    0x40, 0x80, 0xA0, 0xC0, 0xE0, 0,    0xE0, 0xC0, 0xA0, 0x80, 0x40, 0,    0x80},
    [FP4_GRID_E2M0] = {0, 0x80, 0,    0x80, 0,    0x80, 0,    0x80, 0,    0x80, 0,    0x80, 0,    0x80, 0,    0x80},
    [FP4_GRID_INT3] = {0, 0x80, 0,    0x40, 0,    0x80, 0,    0x40, 0,    0x80, 0,    0x40, 0,    0x80, 0,    0x40},
};
/* clang-format on */

typedef struct float_tables {
    nibble_tables top;
    nibble_tables next;
} float_tables;

/* Eight nibbles of each row. */
FP4_INLINE void nibbles_to_floats(vfloat values[8], vint word, float_tables tables, vint on_second,
                                  code_kind kind)
{
    /* Interleaving spreads eight bytes over four lanes, so rows first give two to either half. */
    static const uint8_t by_pairs[16] = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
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

/* Eight bytes of each row, from two words. */
FP4_INLINE void bytes_to_floats(vfloat values[8], vint evens, vint odds)
{
    FP4_UNROLL
    for (uint32_t i = 0; i < 8; i++)
        values[i] = vf_from_int(vi_right_signed(vi_left(i % 2 ? odds : evens, 24 - i / 2 * 8), 24));
}

FP4_INLINE void decode_to_floats(float_strips *out, const span_walk *walk, strips s,
                                 const span_scales *scales, float_tables tables, code_kind kind)
{
    FP4_ROLLED
    for (size_t first = 0; first < s.cols; first += FP4_HALF_STEP) {
        prefetch_codes(walk, s, first, FP4_HALF_STEP, packed_bits(kind));
        FP4_UNROLL
        for (size_t i = 0; i < 2 * TILE_STRIPS; i++) {
            const size_t col = first + i / TILE_STRIPS * 8;
            const size_t strip = i % TILE_STRIPS;
            vfloat values[8];

            if (kind == CODES_BYTES)
                bytes_to_floats(values, load_word(s, col / 4, strip),
                                load_word(s, col / 4 + 1, strip));
            else
                nibbles_to_floats(values, load_word(s, col / 8, strip), tables,
                                  on_second_grid(scales, first / FP4_HALF_STEP, strip, kind), kind);
            FP4_UNROLL
            for (size_t j = 0; j < 8; j++)
                out->values[col + j][strip] = values[j];
        }
        memcpy(out->scales[first / FP4_HALF_STEP], scales->values[first / FP4_HALF_STEP],
               sizeof out->scales[0]);
    }
    pad_float_strips(out, s.cols);
}

fp4_gemm_kernel FP4_ISA_KERNEL(float_blocks);

void FP4_ISA_KERNEL(float_blocks)(fp4_sums *sums, const fp4_panel *weights, fp4_batch x)
{
    const fp4_format_row *format = weights->format;
    const scale_decoder decoder = scale_decoder_for(format);
    const float_tables tables = {tables_for(format, top_bytes), tables_for(format, next_bytes)};
    const code_kind kind = code_kind_of(format);
    float_strips decoded[PANEL_TILES];
    span_scales scales;

    for (span_walk walk = first_span(weights, x); walk.panel.cols > 0; next_span(&walk)) {
        prefetch_scales(&walk);
        FP4_ROLLED
        for (size_t tile = 0; tile < PANEL_TILES; tile++) {
            const strips s = strips_of(&walk, tile);

            read_scales(&scales, s, decoder);
            if (kind == CODES_NIBBLES)
                decode_to_floats(&decoded[tile], &walk, s, &scales, tables, CODES_NIBBLES);
            else if (kind == CODES_BYTES)
                decode_to_floats(&decoded[tile], &walk, s, &scales, tables, CODES_BYTES);
            else
                decode_to_floats(&decoded[tile], &walk, s, &scales, tables, CODES_ON_TWO_GRIDS);
        }
        multiply_floats(sums, decoded, walk.x, strips_of(&walk, 0).cols, format->info.block_size);
    }
}

#endif
