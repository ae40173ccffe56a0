/*
 * The register tile of float_blocks.h and dequantized.h. It multiplies one span of weights, decoded
 * to floats as [column][row], by FLOAT_MR rows of float activations. It is built on FMA.
 */
#ifndef FP4_KERNEL_GEMM_FLOAT_TILE_H
#define FP4_KERNEL_GEMM_FLOAT_TILE_H

#include "kernel/gemm/tile.h"

#define FLOAT_MR ((size_t)(SLOW_FMA ? 4 : REGISTERS < 32 ? 6 : 8))

/* A dot product is one chain of FMAs, so a tile of small MR takes several blocks at a time. */
#define MOST_BLOCKS_AT_ONCE ((size_t)4)

typedef struct float_weights {
    vfloat values[FP4_SPAN][TILE_VECTORS];
    vfloat scales[FP4_SPAN_HALVES][TILE_VECTORS]; /* of the block that starts at each half K step */
} float_weights;

/*
 * What a dot product starts from. Adding a product to -0 leaves it as it is, even if it is a zero.
 */
#define NO_PRODUCTS vf_splat(-0.0F)

FP4_INLINE vfloat vf_in_order(vfloat a)
{
    return vf_from_bits(vi_in_order(vi_bits(a)));
}

/* Fills a short span from `cols` on with zeros, and its absent K steps with blocks that add -0. */
FP4_INLINE void pad_float_weights(float_weights *w, size_t cols)
{
    memset(w->values[cols], 0, (FP4_SPAN - cols) * sizeof w->values[0]);
    for (size_t half = fp4_divide_up(cols, FP4_KR) * 2; half < FP4_SPAN_HALVES; half++)
        w->scales[half][0] = w->scales[half][1] = vf_splat(-0.0F);
}

FP4_INLINE size_t blocks_at_once(size_t rows)
{
    return rows == 1 ? MOST_BLOCKS_AT_ONCE : rows <= FLOAT_MR / 2 ? 2 : 1;
}

/*
 * Takes column `col` of each block into the dot products, which go block by block, then row by row.
 */
FP4_INLINE void add_column(vfloat dots[][TILE_VECTORS], const float_weights *w, fp4_float_span *x,
                           size_t rows, size_t col, size_t block, bool fits_double)
{
    FP4_UNROLL
    for (size_t i = 0; i < blocks_at_once(rows) * rows; i++) {
        const size_t at = col + i / rows * block;
        const vfloat activation = vf_splat(x[i % rows][at]);

        FP4_UNROLL
        for (size_t vec = 0; vec < TILE_VECTORS; vec++)
            dots[i][vec] =
                vf_fma_in_loop(w->values[at][vec], activation, dots[i][vec], fits_double);
    }
}

FP4_INLINE void float_tile(float *acc, const float_weights *w, fp4_float_span *x, size_t rows,
                           size_t cols, size_t block, bool fits_double)
{
    const size_t at_once = blocks_at_once(rows);

    for (size_t first = 0; first < cols; first += at_once * block) {
        vfloat dots[FLOAT_MR][TILE_VECTORS];

        /* At a large K, an MC block of floats outgrows the L2 cache. */
        for (size_t at = 0; rows > 1 && at < rows * at_once * block * sizeof(float);
             at += FP4_CACHE_LINE)
            prefetch((uintptr_t)(x + rows) + first * rows * sizeof(float) + at);
        FOR_EACH_OUTPUT (dot, vec, at_once * rows)
            dots[dot][vec] = NO_PRODUCTS;
        FP4_ROLLED
        for (size_t col = first; col < first + block; col += 2) {
            add_column(dots, w, x, rows, col, block, fits_double);
            add_column(dots, w, x, rows, col + 1, block, fits_double);
        }
        FP4_UNROLL
        for (size_t i = 0; i < at_once * rows * TILE_VECTORS; i++) {
            const size_t dot = i / TILE_VECTORS;
            const size_t vec = i % TILE_VECTORS;
            const vfloat scale = w->scales[(first + dot / rows * block) / FP4_HALF_KR][vec];
            float *sum = acc + dot % rows * FP4_NR + vec * LANES;

            vf_store(sum, vf_fma(dots[dot][vec], scale, vf_load(sum)));
        }
    }
}

/*
 * Whether every sum of these activations times integers fits a double, which makes a SLOW_FMA
 * cheap. A K step's sums are multiples of the last place of its least activation, and under 2^13
 * times its largest. That leaves 53 - 24 - 13 binades between the two.
 */
FP4_INLINE bool sums_fit_doubles(const float *x, size_t count)
{
    vint is_far = vi_splat(0);

    for (const float *k_step = x; k_step < x + count; k_step += FP4_KR) {
        vint top = vi_splat(0);

        for (size_t i = 0; i < FP4_KR; i += LANES)
            top = vi_max(top, vi_magnitude(vf_load(k_step + i)));

        const vint least = vi_splat(vi_reduce_max(top) - (16U << FP4_F32_MANTISSA_BITS));
        for (size_t i = 0; i < FP4_KR; i += LANES) {
            const vint size = vi_magnitude(vf_load(k_step + i));

            is_far = vi_or(is_far, vi_and(vi_greater(least, size), vi_greater(size, vi_splat(0))));
        }
    }
    return !vi_any(is_far);
}

/* For up to FLOAT_MR rows, and all vectors of a panel. */
FP4_NOINLINE void float_tiles(fp4_accumulators *acc, const float_weights w[PANEL_TILES],
                              fp4_float_span *x, size_t rows, size_t cols, size_t block,
                              bool has_integer_weights)
{
    const bool fits_double =
        SLOW_FMA && has_integer_weights && sums_fit_doubles(*x, rows * FP4_SPAN);

    FP4_ROLLED
    for (size_t tile = 0; tile < PANEL_TILES; tile++) {
#define TILE_OF_MR(mr)                                                                             \
    (fits_double ? float_tile(*acc + tile * TILE_LANES, &w[tile], x, mr, cols, block, true)        \
                 : float_tile(*acc + tile * TILE_LANES, &w[tile], x, mr, cols, block, false))
        SWITCH_ON_MR(rows, FLOAT_MR, TILE_OF_MR)
#undef TILE_OF_MR
    }
}

/* One row's span of integers, times their scales, in their own order. */
FP4_INLINE void integers_to_floats(fp4_float_span dst, fp4_integer_span x)
{
    static const uint8_t own_order[16] = {0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15};
    int8_t values[FP4_SPAN];

    FP4_UNROLL
    for (size_t i = 0; i < FP4_SPAN; i += sizeof(vint))
        vi_store(values + i, vb_look_up(vi_load(*x.values + i), vb_repeat(own_order)));
    FP4_UNROLL
    for (size_t i = 0; i < FP4_SPAN; i += LANES)
        vf_store(dst + i, vf_mul(vf_from_int(vi_load_signed_bytes(values + i)),
                                 vf_splat(x.scales[0][i / FP4_HALF_KR])));
}

/* For all rows of an MC block, of either kind. The weights from `cols` on count as zeros. */
FP4_NOINLINE void multiply_floats(fp4_accumulators *acc, float_weights w[PANEL_TILES],
                                  fp4_mc_block x, size_t cols, size_t block,
                                  bool has_integer_weights)
{
    const tiling t = tiling_for(x.rows, FLOAT_MR);
    _Alignas(FP4_CACHE_LINE) fp4_float_span converted[FLOAT_MR];

    for (size_t tile = 0; cols < FP4_SPAN && tile < PANEL_TILES; tile++)
        pad_float_weights(&w[tile], cols);
    for (size_t tile = 0, row = 0; tile < t.tiles; tile++) {
        const size_t rows = t.mr + (tile < t.taller);

        for (size_t i = 0; x.integer_block && i < rows; i++)
            integers_to_floats(converted[i], fp4_rows_after(fp4_integers_of(x), row + i));
        float_tiles(acc + row, w, x.integer_block ? converted : fp4_floats_of(x) + row, rows, cols,
                    block, has_integer_weights);
        row += rows;
    }
}

#endif
