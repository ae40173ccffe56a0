/*
 * What all SIMD micro-kernels share. A strip is LANES rows of a panel. A tile, the work that is
 * held in registers, is TILE_STRIPS strips (NR) by a few rows of activations (MR).
 */
#ifndef FP4_KERNEL_GEMM_STRIP_H
#define FP4_KERNEL_GEMM_STRIP_H

#include "kernel/gemm/reference.h"
#include "kernel/vec/primitives.h"

#define TILE_STRIPS  ((size_t)2)
#define TILE_LANES   (TILE_STRIPS * LANES)
#define PANEL_STRIPS (FP4_PANEL_ROWS / LANES)
#define PANEL_TILES  (FP4_PANEL_ROWS / TILE_LANES)

/* clang-format off */
/* Runs TILE(rows) with `rows` as a constant, which is at most `most`. */
#define SWITCH_ON_HEIGHT(rows, most, TILE)                                                         \
    switch (rows) {                                                                                \
    default: /* NOLINT(bugprone-branch-clone): heights above `most` are left empty */              \
    HEIGHT_CASE(1, most, TILE)  HEIGHT_CASE(2, most, TILE)  HEIGHT_CASE(3, most, TILE)             \
    HEIGHT_CASE(4, most, TILE)  HEIGHT_CASE(5, most, TILE)  HEIGHT_CASE(6, most, TILE)             \
    HEIGHT_CASE(7, most, TILE)  HEIGHT_CASE(8, most, TILE)                                         \
    }
#define HEIGHT_CASE(height, most, TILE)                                                            \
    case height: if ((height) <= (most)) TILE((height) <= (most) ? (height) : 1); break;
/* clang-format on */

/* One span of a panel, from the first lane of a tile on. */
typedef struct strips {
    const fp4_format_row *format;
    const uint8_t *codes;  /* of the panel's first row */
    const uint8_t *scales; /* likewise */
    size_t lane;
    size_t halves;  /* of its steps */
    uintptr_t next; /* the tile's share of the memory that is wanted soon */
    size_t next_half_bytes;
} strips;

/* Cuts rows into tiles of at most a height. They differ by one row at most, since low ones are
 * slow. */
typedef struct tiling {
    size_t tiles;
    size_t height;
    size_t taller; /* how many of the first tiles have one row more */
} tiling;

FP4_INLINE tiling tiling_for(size_t rows, size_t most)
{
    const size_t tiles = fp4_divide_up(rows, most);

    return (tiling){tiles, rows / tiles, rows % tiles};
}

/* Walks along a panel and a batch. */
typedef struct span_walk {
    fp4_panel panel; /* from the current span on */
    fp4_batch x;
    size_t scale_bytes; /* of a span */
} span_walk;

FP4_INLINE span_walk first_span(const fp4_panel *weights, fp4_batch x)
{
    return (span_walk){*weights, x, fp4_panel_scale_bytes(weights->format, FP4_SPAN)};
}

FP4_INLINE void next_span(span_walk *walk)
{
    fp4_panel *panel = &walk->panel;

    if (panel->cols <= FP4_SPAN) {
        panel->cols = 0;
        return;
    }
    panel->cols -= FP4_SPAN;
    panel->codes += FP4_SPAN / FP4_STEP * panel->step_bytes;
    panel->scales += walk->scale_bytes;
    panel->next_codes += FP4_SPAN / FP4_STEP * panel->next_step_bytes;
    panel->next_scales += walk->scale_bytes;
    walk->x = fp4_batch_after(walk->x, 1);
}

FP4_INLINE strips strips_of(const span_walk *walk, size_t tile)
{
    const fp4_panel *panel = &walk->panel;
    const size_t next_half_bytes = panel->next_step_bytes / (2 * PANEL_TILES);

    return (strips){panel->format,
                    panel->codes,
                    panel->scales,
                    tile * TILE_LANES,
                    2 * fp4_divide_up(fp4_min_size(panel->cols, FP4_SPAN), FP4_STEP),
                    panel->next_codes + tile * FP4_SPAN_HALVES * next_half_bytes,
                    next_half_bytes};
}

FP4_INLINE void prefetch_scales(const span_walk *walk)
{
    for (size_t at = 0; at < walk->scale_bytes; at += FP4_CACHE_LINE)
        prefetch(walk->panel.next_scales + at);
}

/*
 * Asks for as many codes as a tile reads in `count` half steps from `half` on, so that requests are
 * spread evenly over the work. `bits` is that of a packed code.
 */
FP4_INLINE void prefetch_codes(strips s, size_t half, size_t count, size_t bits)
{
    FP4_UNROLL
    for (size_t at = 0; at < count * FP4_HALF_STEP * TILE_LANES * bits / 8; at += FP4_CACHE_LINE)
        prefetch(s.next + half * s.next_half_bytes + at);
}

/* The same for a GEMV, which takes all of a panel's tiles at once, from the first. */
FP4_INLINE void prefetch_panel_codes(strips s, size_t half, size_t count, size_t bits)
{
    prefetch_codes(s, half * PANEL_TILES, count * PANEL_TILES, bits);
}

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): it declares them */
#define FOR_EACH_OUTPUT(row, strip, rows)                                                          \
    FP4_UNROLL for (size_t row = 0; row < (rows); row++)                                           \
    FP4_UNROLL for (size_t strip = 0; strip < TILE_STRIPS; strip++)
/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */

#endif
