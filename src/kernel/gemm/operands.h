/*
 * How the operands of a product lie in memory. This is the same for every backend, so any of them
 * can use what another has packed or prepared.
 *
 * A product walks along its rows in steps of 32 values. Weights come in panels of 32 rows,
 * interleaved so that a vector lane is a row, and so an output:
 *
 *     codes    for each 8 values    [row 0: 4 bytes] [row 1: 4 bytes] ... [row 31: 4 bytes]
 *     scales   for each scale byte  [row 0] [row 1] ... [row 31]
 *
 * A 3-bit code gets a nibble there, whose top bit says that its block is on the second grid.
 *
 * Activations come in batches of m rows: the first step of each row, then the second, and so on.
 */
#ifndef FP4_KERNEL_GEMM_OPERANDS_H
#define FP4_KERNEL_GEMM_OPERANDS_H

#include "format/table.h"

#define FP4_STEP       ((size_t)32)
#define FP4_HALF_STEP  (FP4_STEP / 2)
#define FP4_PANEL_ROWS ((size_t)32)

#define FP4_CODE_WORD       ((size_t)4) /* bytes of a row that stay together */
#define FP4_CODE_LINE       (FP4_PANEL_ROWS * FP4_CODE_WORD)
#define FP4_STEP_CODE_BYTES (FP4_PANEL_ROWS * FP4_STEP / 2)

#define FP4_MAX_STEP_SCALE_BYTES (FP4_PANEL_ROWS * 2 * sizeof(float))

/* Whether products can take the format as small integers, with a scale for each half step. */
FP4_INLINE bool fp4_fits_integers(const fp4_format_row *format)
{
    return fp4_grids[format->grid].unit != 0 && format->info.block_size >= FP4_HALF_STEP;
}

FP4_INLINE size_t fp4_step_scale_bytes(const fp4_format_row *format)
{
    return (format->info.block_size == FP4_STEP ? 1 : 2) * format->info.scale_bytes *
           FP4_PANEL_ROWS;
}

/* Some steps of a panel. */
typedef struct fp4_panel {
    const fp4_format_row *format;
    const uint8_t *codes;
    const uint8_t *scales;
    size_t steps;
    /* Hints: memory wanted soon, to ask for a step at a time. It may lie outside any object. */
    uintptr_t next_codes;
    size_t next_codes_stride;
    uintptr_t next_scales;
} fp4_panel;

/* Some steps of a panel's rows as floats, before their tensor scales. */
#define FP4_DECODED_STEPS ((size_t)4)

typedef struct fp4_decoded {
    float values[FP4_PANEL_ROWS][FP4_DECODED_STEPS * FP4_STEP];
    size_t steps;
} fp4_decoded;

/* Each code in its grid's unit: E2M1 is doubled, and its scales halved. */
static const int8_t fp4_grid_integers[][16] = {
    [FP4_GRID_E2M1] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12},
    [FP4_GRID_INT4] = {0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1},
    [FP4_GRID_E2M0] = {0, 1, 2, 4, 0, -1, -2, -4, 0, 1, 2, 4, 0, -1, -2, -4},
    [FP4_GRID_INT3] = {0, 1, 2, 3, 0, -1, -2, -3, 0, 1, 2, 3, 0, -1, -2, -3},
};

/* What the integer 1 is worth under a scale of 1. */
FP4_INLINE float fp4_integer_unit(const fp4_format_row *format, bool second)
{
    return second ? fp4_grids[format->second_grid].unit * fp4_second_grid_step(format)
                  : fp4_grids[format->grid].unit;
}

/* The same under a block's scale. */
FP4_INLINE float fp4_integer_scale(const fp4_format_row *format, uint32_t scale)
{
    return fp4_scale_value(format, scale) *
           fp4_integer_unit(format, scale & fp4_second_grid_flag(format));
}

/* x86 multiplies signed bytes by unsigned ones, so SIMD kernels add this to every weight. */
#define FP4_WEIGHT_OFFSET 12

/* Half a step of integer activations. */
typedef struct fp4_integers {
    int8_t values[FP4_HALF_STEP]; /* in the order of fp4_integer_position() */
    float scale;
    /* What a dot product starts from to cancel the offset: -FP4_WEIGHT_OFFSET times the values. */
    int32_t start;
    int16_t start_halves[2]; /* the same, for the first two of every four values and for the rest */
} fp4_integers;

FP4_INLINE void fp4_finish_integers(fp4_integers *out, float scale, int32_t low, int32_t high)
{
    out->scale = scale;
    out->start = low + high;
    out->start_halves[0] = (int16_t)low;
    out->start_halves[1] = (int16_t)high;
}

/* Of each eight, the even values come first, to meet the low nibbles of a word of codes. */
FP4_INLINE size_t fp4_integer_position(size_t index)
{
    return index / 8 * 8 + index % 2 * 4 + index % 8 / 2;
}

/* Enough to repay decoding the weights; few enough to stay in the second-level cache. */
#define FP4_MAX_BATCH_ROWS ((size_t)64)

/* Some steps of a batch of activations. */
typedef struct fp4_batch {
    const void *steps; /* FP4_STEP floats each, or two fp4_integers */
    size_t rows;
    size_t integer_block; /* how many integers share a scale; 0 for floats */
} fp4_batch;

/* One row's step of integers, as floats in their own order. */
FP4_INLINE void fp4_integers_to_floats(float *restrict dst, const fp4_integers *restrict step)
{
    FP4_UNROLL
    for (size_t i = 0; i < FP4_STEP; i++) {
        const fp4_integers *half = &step[i / FP4_HALF_STEP];
        dst[i] = (float)half->values[fp4_integer_position(i % FP4_HALF_STEP)] * half->scale;
    }
}

/* A row's outputs for one panel, before the tensor scale. */
typedef float fp4_sums[FP4_PANEL_ROWS];

#endif
