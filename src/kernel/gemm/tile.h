/*
 * What all SIMD micro-kernels share. A vector has a lane for each of LANES rows of a panel. A
 * register tile is MR rows of activations by TILE_VECTORS vectors, so the NR rows of a panel take
 * PANEL_TILES tiles. A GEMV has only one row of activations, and may take all NR_VECTORS vectors at
 * once.
 */
#ifndef FP4_KERNEL_GEMM_TILE_H
#define FP4_KERNEL_GEMM_TILE_H

#include "kernel/gemm/reference.h"
#include "kernel/vec/primitives.h"

#define TILE_VECTORS ((size_t)2)
#define TILE_LANES   (TILE_VECTORS * LANES)
#define NR_VECTORS   (FP4_NR / LANES)
#define PANEL_TILES  (FP4_NR / TILE_LANES)

/* clang-format off */
/* Runs TILE(rows) with `rows` as a constant, which is at most `most`. */
#define SWITCH_ON_MR(rows, most, TILE)                                                             \
    switch (rows) {                                                                                \
    default: /* NOLINT(bugprone-branch-clone): sizes above `most` are left empty */                \
    MR_CASE(1, most, TILE)  MR_CASE(2, most, TILE)  MR_CASE(3, most, TILE)                         \
    MR_CASE(4, most, TILE)  MR_CASE(5, most, TILE)  MR_CASE(6, most, TILE)                         \
    MR_CASE(7, most, TILE)  MR_CASE(8, most, TILE)                                                 \
    }
#define MR_CASE(mr, most, TILE)                                                                    \
    case mr: if ((mr) <= (most)) TILE((mr) <= (most) ? (mr) : 1); break;
/* clang-format on */

/* One span of a panel, from the first lane of a tile on. */
typedef struct panel_slice {
    const fp4_format_row *format;
    const uint8_t *codes;  /* of the panel's first row */
    const uint8_t *scales; /* likewise */
    size_t lane;
    size_t halves;  /* of its K steps */
    uintptr_t next; /* where the tile's share of the prefetching starts */
    size_t next_half_bytes;
} panel_slice;

/*
 * How rows are cut into register tiles. Their MRs differ by one at most, since a small MR is slow.
 */
typedef struct tiling {
    size_t tiles;
    size_t mr;
    size_t taller; /* how many of the first tiles have one row more */
} tiling;

FP4_INLINE tiling tiling_for(size_t rows, size_t most)
{
    const size_t tiles = fp4_divide_up(rows, most);

    return (tiling){tiles, rows / tiles, rows % tiles};
}

/* Walks along a panel and an MC block. */
typedef struct span_walk {
    fp4_panel panel; /* from the current span on */
    fp4_mc_block x;
    size_t scale_bytes; /* of a span */
} span_walk;

FP4_INLINE span_walk first_span(const fp4_panel *weights, fp4_mc_block x)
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
    panel->codes += FP4_SPAN / FP4_KR * panel->kr_bytes;
    panel->scales += walk->scale_bytes;
    panel->next_codes += FP4_SPAN / FP4_KR * panel->next_kr_bytes;
    panel->next_scales += walk->scale_bytes;
    walk->x = fp4_mc_block_after(walk->x, 1);
}

FP4_INLINE panel_slice slice_of(const span_walk *walk, size_t tile)
{
    const fp4_panel *panel = &walk->panel;
    const size_t next_half_bytes = panel->next_kr_bytes / (2 * PANEL_TILES);

    return (panel_slice){panel->format,
                         panel->codes,
                         panel->scales,
                         tile * TILE_LANES,
                         2 * fp4_divide_up(fp4_min_size(panel->cols, FP4_SPAN), FP4_KR),
                         panel->next_codes + tile * FP4_SPAN_HALVES * next_half_bytes,
                         next_half_bytes};
}

FP4_INLINE void prefetch_scales(const span_walk *walk)
{
    for (size_t at = 0; at < walk->scale_bytes; at += FP4_CACHE_LINE)
        prefetch(walk->panel.next_scales + at);
}

/*
 * Prefetches as many codes as a tile reads in `count` half K steps from `half` on, so that requests
 * are spread evenly over the work. `bits` is that of a packed code.
 */
FP4_INLINE void prefetch_codes(panel_slice s, size_t half, size_t count, size_t bits)
{
    FP4_UNROLL
    for (size_t at = 0; at < count * FP4_HALF_KR * TILE_LANES * bits / 8; at += FP4_CACHE_LINE)
        prefetch(s.next + half * s.next_half_bytes + at);
}

/* The same for a GEMV, which takes all of a panel's tiles at once, from the first. */
FP4_INLINE void prefetch_panel_codes(panel_slice s, size_t half, size_t count, size_t bits)
{
    prefetch_codes(s, half * PANEL_TILES, count * PANEL_TILES, bits);
}

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): it declares them */
#define FOR_EACH_OUTPUT(row, vec, rows)                                                            \
    FP4_UNROLL for (size_t row = 0; row < (rows); row++)                                           \
    FP4_UNROLL for (size_t vec = 0; vec < TILE_VECTORS; vec++)
/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */

#endif
