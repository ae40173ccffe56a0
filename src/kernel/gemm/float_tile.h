/* Multiplies one span of weights, decoded to floats, by floats. It is the same for any format. */
#ifndef FP4_KERNEL_GEMM_FLOAT_TILE_H
#define FP4_KERNEL_GEMM_FLOAT_TILE_H

#include "kernel/gemm/strip.h"

#define FLOAT_TILE_ROWS ((size_t)(SLOW_FMA ? 4 : REGISTERS < 32 ? 6 : 8))

/* A dot product is one chain of FMAs, so a low tile takes several blocks at a time. */
#define MOST_BLOCKS_AT_ONCE ((size_t)4)

typedef struct float_strips {
    vfloat values[FP4_SPAN][TILE_STRIPS];
    vfloat scales[FP4_SPAN_HALVES][TILE_STRIPS]; /* of the block that starts at each half step */
} float_strips;

/* What a dot product starts from. Adding a product to -0 leaves it as it is, even if it is a zero.
 */
#define NO_PRODUCTS vf_splat(-0.0F)

FP4_INLINE vfloat vf_in_order(vfloat a)
{
    return vf_from_bits(vi_in_order(vi_bits(a)));
}

/* Fills a short span from `cols` on with zeros, and its absent steps with blocks that add -0. */
FP4_INLINE void pad_float_strips(float_strips *w, size_t cols)
{
    memset(w->values[cols], 0, (FP4_SPAN - cols) * sizeof w->values[0]);
    for (size_t half = fp4_divide_up(cols, FP4_STEP) * 2; half < FP4_SPAN_HALVES; half++)
        w->scales[half][0] = w->scales[half][1] = vf_splat(-0.0F);
}

FP4_INLINE size_t blocks_at_once(size_t rows)
{
    return rows == 1 ? MOST_BLOCKS_AT_ONCE : rows <= FLOAT_TILE_ROWS / 2 ? 2 : 1;
}

/* Takes column `col` of each block into the dot products, which go block by block, then row by row.
 */
FP4_INLINE void add_column(vfloat dots[][TILE_STRIPS], const float_strips *w, fp4_float_span *x,
                           size_t rows, size_t col, size_t block, bool fits_double)
{
    FP4_UNROLL
    for (size_t i = 0; i < blocks_at_once(rows) * rows; i++) {
        const size_t at = col + i / rows * block;
        const vfloat activation = vf_splat(x[i % rows][at]);

        FP4_UNROLL
        for (size_t strip = 0; strip < TILE_STRIPS; strip++)
            dots[i][strip] =
                vf_fma_in_loop(w->values[at][strip], activation, dots[i][strip], fits_double);
    }
}

FP4_INLINE void float_tile(float *sums, const float_strips *w, fp4_float_span *x, size_t rows,
                           size_t cols, size_t block, bool fits_double)
{
    const size_t at_once = blocks_at_once(rows);

    for (size_t first = 0; first < cols; first += at_once * block) {
        vfloat dots[FLOAT_TILE_ROWS][TILE_STRIPS];

        /* A batch outgrows the second-level cache. */
        for (size_t at = 0; rows > 1 && at < rows * at_once * block * sizeof(float);
             at += FP4_CACHE_LINE)
            prefetch((uintptr_t)(x + rows) + first * rows * sizeof(float) + at);
        FOR_EACH_OUTPUT (dot, strip, at_once * rows)
            dots[dot][strip] = NO_PRODUCTS;
        FP4_ROLLED
        for (size_t col = first; col < first + block; col += 2) {
            add_column(dots, w, x, rows, col, block, fits_double);
            add_column(dots, w, x, rows, col + 1, block, fits_double);
        }
        FP4_UNROLL
        for (size_t i = 0; i < at_once * rows * TILE_STRIPS; i++) {
            const size_t dot = i / TILE_STRIPS;
            const size_t strip = i % TILE_STRIPS;
            const vfloat scale = w->scales[(first + dot / rows * block) / FP4_HALF_STEP][strip];
            float *sum = sums + dot % rows * FP4_PANEL_ROWS + strip * LANES;

            vf_store(sum, vf_fma(dots[dot][strip], scale, vf_load(sum)));
        }
    }
}

/*
 * Whether every sum of these activations times integers fits a double, which makes a SLOW_FMA
 * cheap. A step's sums are multiples of the last place of its least activation, and under 2^13
 * times its largest. That leaves 53 - 24 - 13 binades between the two.
 */
FP4_INLINE bool sums_fit_doubles(const float *x, size_t count)
{
    vint is_far = vi_splat(0);

    for (const float *step = x; step < x + count; step += FP4_STEP) {
        vint top = vi_splat(0);

        for (size_t i = 0; i < FP4_STEP; i += LANES)
            top = vi_max(top, vi_magnitude(vf_load(step + i)));

        const vint least = vi_splat(vi_reduce_max(top) - (16U << FP4_F32_MANTISSA_BITS));
        for (size_t i = 0; i < FP4_STEP; i += LANES) {
            const vint size = vi_magnitude(vf_load(step + i));

            is_far = vi_or(is_far, vi_and(vi_greater(least, size), vi_greater(size, vi_splat(0))));
        }
    }
    return !vi_any(is_far);
}

/* For up to FLOAT_TILE_ROWS rows, and all strips of a panel. */
FP4_SHARED void float_tiles(fp4_sums *sums, const float_strips w[PANEL_TILES], fp4_float_span *x,
                            size_t rows, size_t cols, size_t block, bool has_integer_weights)
{
    const bool fits_double =
        SLOW_FMA && has_integer_weights && sums_fit_doubles(*x, rows * FP4_SPAN);

    FP4_ROLLED
    for (size_t tile = 0; tile < PANEL_TILES; tile++) {
#define TILE_OF_HEIGHT(height)                                                                     \
    (fits_double ? float_tile(*sums + tile * TILE_LANES, &w[tile], x, height, cols, block, true)   \
                 : float_tile(*sums + tile * TILE_LANES, &w[tile], x, height, cols, block, false))
        SWITCH_ON_HEIGHT(rows, FLOAT_TILE_ROWS, TILE_OF_HEIGHT)
#undef TILE_OF_HEIGHT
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
                                 vf_splat(x.scales[0][i / FP4_HALF_STEP])));
}

/* For all rows of a batch, of either kind. The weights from `cols` on count as zeros. */
FP4_SHARED void multiply_floats(fp4_sums *sums, float_strips w[PANEL_TILES], fp4_batch x,
                                size_t cols, size_t block, bool has_integer_weights)
{
    const tiling t = tiling_for(x.rows, FLOAT_TILE_ROWS);
    _Alignas(FP4_CACHE_LINE) fp4_float_span converted[FLOAT_TILE_ROWS];

    for (size_t tile = 0; cols < FP4_SPAN && tile < PANEL_TILES; tile++)
        pad_float_strips(&w[tile], cols);
    for (size_t tile = 0, row = 0; tile < t.tiles; tile++) {
        const size_t rows = t.height + (tile < t.taller);

        for (size_t i = 0; x.integer_block && i < rows; i++)
            integers_to_floats(converted[i], fp4_rows_after(fp4_integers_of(x), row + i));
        float_tiles(sums + row, w, x.integer_block ? converted : fp4_floats_of(x) + row, rows, cols,
                    block, has_integer_weights);
        row += rows;
    }
}

#endif
