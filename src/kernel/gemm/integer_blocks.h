/*
 * The micro-kernel of FP4_INTEGER_BLOCKS. It takes weights from fp4_integer_packer and integer
 * activations. Each block's dot product is converted, and goes into an FMA.
 */
#ifndef FP4_KERNEL_GEMM_INTEGER_BLOCKS_H
#define FP4_KERNEL_GEMM_INTEGER_BLOCKS_H

#include "kernel/gemm/integer_tile.h"

/* Once nibbles are decoded, their grids make no difference. */
FP4_SHARED void later_blocks(float *sums, integer_strips *w, size_t cols, fp4_batch x,
                             size_t block_halves, bool are_bytes)
{
    if (are_bytes && block_halves == 2)
        later_tiles(sums, w, cols, x, (tile_form){SUM_FLOATS, 2, CODES_BYTES, false});
    else if (are_bytes)
        later_tiles(sums, w, cols, x, (tile_form){SUM_FLOATS, 1, CODES_BYTES, false});
    else if (block_halves == 2)
        later_tiles(sums, w, cols, x, (tile_form){SUM_FLOATS, 2, CODES_NIBBLES, false});
    else
        later_tiles(sums, w, cols, x, (tile_form){SUM_FLOATS, 1, CODES_NIBBLES, false});
}

FP4_INLINE void multiply_blocks(fp4_sums *sums, const fp4_panel *weights, fp4_batch x,
                                size_t block_halves, code_kind codes)
{
    const scale_decoder decoder = scale_decoder_for(weights->format);
    const nibble_tables tables = dot_tables(weights->format);
    const size_t first_rows = decoding_rows(x.rows);
    integer_strips decoded;

    for (span_walk walk = first_span(weights, x); walk.panel.cols > 0; next_span(&walk)) {
        prefetch_scales(&walk);
        FP4_ROLLED
        for (size_t tile = 0; tile < PANEL_TILES; tile++) {
            const tile_weights w = {&decoded, strips_of(&walk, tile), tables, &walk};
            float *out = *sums + tile * TILE_LANES;

            read_scales(&decoded.scales, w.packed, decoder);
            integer_tile(out, &w, fp4_integers_of(walk.x), first_rows,
                         (tile_form){SUM_FLOATS, block_halves, codes, true});
            if (x.rows > first_rows)
                later_blocks(out, &decoded, w.packed.cols, walk.x, block_halves,
                             codes == CODES_BYTES);
        }
    }
}

fp4_gemm_kernel FP4_ISA_KERNEL(integer_blocks);

void FP4_ISA_KERNEL(integer_blocks)(fp4_sums *sums, const fp4_panel *weights, fp4_batch x)
{
    const code_kind codes = code_kind_of(weights->format);
    const bool has_steps =
        fp4_min_size(weights->format->info.block_size, x.integer_block) == FP4_STEP;

    if (codes == CODES_ON_TWO_GRIDS)
        multiply_blocks(sums, weights, x, 1, CODES_ON_TWO_GRIDS);
    else if (codes == CODES_BYTES && has_steps)
        multiply_blocks(sums, weights, x, 2, CODES_BYTES);
    else if (codes == CODES_BYTES)
        multiply_blocks(sums, weights, x, 1, CODES_BYTES);
    else if (has_steps)
        multiply_blocks(sums, weights, x, 2, CODES_NIBBLES);
    else
        multiply_blocks(sums, weights, x, 1, CODES_NIBBLES);
}

#endif
