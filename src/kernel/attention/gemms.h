/*
 * Attention's two GEMMs: queries by keys, and softmax weights by values.
 *
 *     Left operand    a group's rows in int8 or float32, broadcast one word at a time
 *     Right operand   the panels of KV tiles, which tile.h describes
 *     Output          scores [row][token], or partial outputs [row][channel]
 *     Registers       accumulators for MR rows by COLUMN_LANES lanes
 *     Parameters      a variant: the KV type, keys or values, and the number of rows
 *     Built on        the dot product of four bytes, such as vpdpbusd or sdot; for bf16, FMA
 */
#ifndef FP4_KERNEL_ATTENTION_GEMMS_H
#define FP4_KERNEL_ATTENTION_GEMMS_H

#include "kernel/attention/attention.h"
#include "kernel/isa.h"
#include "kernel/vec/dot.h"

#define MR             (REGISTERS / 4)
#define COLUMN_VECTORS ((size_t)2)
#define COLUMN_LANES   (COLUMN_VECTORS * LANES)

_Static_assert(MR <= FP4_GROUP_ROWS && FP4_TILE % COLUMN_LANES == 0,
               "register tiles must fit a group and a KV tile");

/* What a micro-kernel is specialised for. */
typedef struct variant {
    fp4_kv_type type;
    bool holds_keys;
    size_t rows;
} variant;

/* Rows of the left operand, and COLUMN_LANES columns of the right one. */
typedef struct gemm_operands {
    const void *rows;
    size_t row_stride; /* in elements */
    const uint8_t *columns;
    uintptr_t ahead; /* what to prefetch, as an offset from what is read */
    size_t depth;
} gemm_operands;

/*
 * x86 needs one operand to be unsigned. Weights are that already. Keys are raised by this, and
 * their sums start lower to make up for it.
 */
FP4_INLINE int key_offset(fp4_kv_type type)
{
    if (type == FP4_KV_4_BITS)
        return FP4_TOP_LEVEL;
    if (type == FP4_KV_5_BITS)
        return FP4_5_BIT_OFFSET;
    return form_of_dots() == DOT_OFFSET ? 128 : 0;
}

/*
 * One line of a panel, as a vector of bytes for each of its one or two steps. 5-bit codes take the
 * low two bits of each byte of `top_bits`.
 */
FP4_INLINE void load_line(vint fours[2], const uint8_t *line, vint top_bits, variant v)
{
    const int offset = v.holds_keys ? key_offset(v.type) : 0;
    const vint bytes = vi_load(line);

    if (v.type == FP4_KV_4_BITS) {
        const vint levels =
            vb_sub(vb_repeat((const uint8_t *)fp4_kv_levels), vb_splat((int8_t)-offset));

        fours[0] = vb_look_up(levels, vi_and(bytes, vb_splat(0xF)));
        fours[1] = vb_look_up(levels, vb_high_nibbles(bytes));
    } else if (v.type == FP4_KV_5_BITS) {
        const vint excess = vb_splat((int8_t)(FP4_5_BIT_OFFSET - offset));

        fours[0] = vi_or(vi_and(bytes, vb_splat(0xF)), vi_and(vi_left(top_bits, 4), vb_splat(16)));
        fours[1] = vi_or(vb_high_nibbles(bytes), vi_and(vi_left(top_bits, 3), vb_splat(16)));
        fours[0] = vb_sub(fours[0], excess);
        fours[1] = vb_sub(fours[1], excess);
    } else {
        fours[0] = offset ? vi_xor(bytes, vb_splat(INT8_MIN)) : bytes;
    }
}

/* A line's products are few enough for 16-bit sums, where the CPU has no wider ones. */
FP4_INLINE vint add_line(vint acc, const vint fours[2], const int8_t *row, variant v)
{
    vdot dot = dot_start(DOT_HAS_WIDE_SUMS ? acc : vi_splat(0));

    FP4_UNROLL
    for (size_t i = 0; i < fp4_line_depth(v.type) / 4; i++) {
        const vint four = vi_load_splat(row + 4 * i);

        if (!v.holds_keys)
            dot = dot_add(dot, four, fours[i]);
        else if (key_offset(v.type) != 0)
            dot = dot_add(dot, fours[i], four);
        else
            dot = dot_add_signed(dot, fours[i], four);
    }
    return DOT_HAS_WIDE_SUMS ? dot_total(dot) : vi_add(acc, dot_total(dot));
}

FP4_INLINE void prefetch_columns(const uint8_t *line, uintptr_t ahead)
{
    FP4_UNROLL
    for (size_t byte = 0; byte < COLUMN_VECTORS * sizeof(vint); byte += FP4_CACHE_LINE)
        prefetch((uintptr_t)line + byte + ahead);
}

/* For one panel. */
FP4_INLINE void multiply_integers(vint acc[][COLUMN_VECTORS], gemm_operands in, variant v)
{
    const int8_t *rows = in.rows;
    const uint8_t *line = in.columns;
    vint top_bits[COLUMN_VECTORS];

    FP4_UNROLL
    for (size_t i = 0; i < COLUMN_VECTORS; i++)
        top_bits[i] = vi_load(line + i * sizeof(vint)); /* unused but for 5 bits */
    if (v.type == FP4_KV_5_BITS) {
        prefetch_columns(line, in.ahead);
        line += FP4_TILE_LINE;
    }
    FP4_ROLLED
    for (size_t k = 0; k < FP4_TILE; k += fp4_line_depth(v.type), line += FP4_TILE_LINE) {
        vint fours[COLUMN_VECTORS][2];

        prefetch_columns(line, in.ahead);
        FP4_UNROLL
        for (size_t i = 0; i < COLUMN_VECTORS; i++) {
            load_line(fours[i], line + i * sizeof(vint), top_bits[i], v);
            top_bits[i] = vi_right(top_bits[i], 2);
        }
        FP4_UNROLL
        for (size_t row = 0; row < v.rows; row++) {
            FP4_UNROLL
            for (size_t i = 0; i < COLUMN_VECTORS; i++)
                acc[row][i] = add_line(acc[row][i], fours[i], rows + row * in.row_stride + k, v);
        }
    }
}

/* The right operand has bf16 values, in lines that are `line_bytes` apart. */
FP4_INLINE void multiply_floats(vfloat acc[][COLUMN_VECTORS], gemm_operands in, size_t line_bytes,
                                variant v)
{
    const float *rows = in.rows;
    const uint8_t *line = in.columns;

    FP4_ROLLED
    for (size_t k = 0; k < in.depth; k++, line += line_bytes) {
        vfloat values[COLUMN_VECTORS];

        prefetch((uintptr_t)line + in.ahead);
        FP4_UNROLL
        for (size_t i = 0; i < COLUMN_VECTORS; i++)
            values[i] = vf_load_bf16(line + i * LANES * sizeof(uint16_t));
        FP4_UNROLL
        for (size_t row = 0; row < v.rows; row++) {
            FP4_UNROLL
            for (size_t i = 0; i < COLUMN_VECTORS; i++)
                acc[row][i] =
                    vf_fma(vf_splat(rows[row * in.row_stride + k]), values[i], acc[row][i]);
        }
    }
}

/* Sums that go on from rows of floats, `stride` apart, or that start from zero. */
FP4_INLINE void add_float_products(float *dst, size_t stride, bool goes_on, gemm_operands in,
                                   size_t line_bytes, variant v)
{
    vfloat acc[MR][COLUMN_VECTORS];

    FP4_UNROLL
    for (size_t j = 0; j < v.rows * COLUMN_VECTORS; j++) {
        const float *sum = dst + j / COLUMN_VECTORS * stride + j % COLUMN_VECTORS * LANES;

        acc[j / COLUMN_VECTORS][j % COLUMN_VECTORS] = goes_on ? vf_load(sum) : vf_splat(0);
    }
    multiply_floats(acc, in, line_bytes, v);
    FP4_UNROLL
    for (size_t j = 0; j < v.rows * COLUMN_VECTORS; j++)
        vf_store(dst + j / COLUMN_VECTORS * stride + j % COLUMN_VECTORS * LANES,
                 acc[j / COLUMN_VECTORS][j % COLUMN_VECTORS]);
}

/* One call's operands, of which `first_row` on are still to do. */
typedef struct gemm_job {
    const fp4_tiles *tiles;
    size_t first_row;
    const fp4_queries *queries; /* these two for keys */
    fp4_scores *scores;
    const fp4_scores *weights; /* and these two for values */
    fp4_partial *partials;
} gemm_job;

FP4_INLINE uintptr_t distance_ahead(const fp4_tiles *tiles, size_t tile)
{
    return (uintptr_t)tiles->ahead[tile] - (uintptr_t)tiles->data[tile];
}

FP4_INLINE void score_columns(gemm_job p, size_t tile, size_t lane, variant v)
{
    const uint8_t *keys = p.tiles->data[tile];
    const size_t first = p.first_row;
    float *scores = &p.scores->values[first][tile * FP4_TILE + lane];
    gemm_operands in = {p.queries->values[first], FP4_MAX_HEAD, keys + lane * sizeof(uint16_t),
                        distance_ahead(p.tiles, tile), p.tiles->format.size};
    vint acc[MR][COLUMN_VECTORS];

    if (v.type == FP4_KV_BF16) {
        add_float_products(scores, FP4_SEGMENT, false, in, FP4_TILE * sizeof(uint16_t), v);
        return;
    }
    FP4_UNROLL
    for (size_t row = 0; row < v.rows; row++) {
        FP4_UNROLL
        for (size_t i = 0; i < COLUMN_VECTORS; i++)
            acc[row][i] =
                vi_splat((uint32_t)(-key_offset(v.type) * p.queries->code_sums[first + row]));
    }
    FP4_ROLLED
    for (size_t channel = 0; channel < in.depth; channel += FP4_TILE) {
        in.rows = p.queries->codes[first] + channel;
        in.columns = keys + fp4_panel_offset(v.type, channel) + 4 * lane;
        multiply_integers(acc, in, v);
    }
    FP4_UNROLL
    for (size_t i = 0; i < COLUMN_VECTORS; i++) {
        const vfloat scales = vf_load_bf16(keys + (lane + i * LANES) * sizeof(uint16_t));

        FP4_UNROLL
        for (size_t row = 0; row < v.rows; row++)
            vf_store(scores + row * FP4_SEGMENT + i * LANES,
                     vf_fma(vf_from_int(acc[row][i]),
                            vf_mul(vf_splat(p.queries->scales[first + row]), scales),
                            vf_splat(p.scores->offsets[tile][first + row])));
    }
}

FP4_INLINE void weigh_columns(gemm_job p, size_t tile, size_t channel, variant v)
{
    const uint8_t *values = p.tiles->data[tile];
    const size_t first = p.first_row;
    gemm_operands in = {&p.weights->values[first][tile * FP4_TILE], FP4_SEGMENT,
                        values + channel * sizeof(uint16_t), distance_ahead(p.tiles, tile),
                        FP4_TILE};
    vint acc[MR][COLUMN_VECTORS];

    if (v.type == FP4_KV_BF16) {
        add_float_products(p.partials[first].values + channel, sizeof(fp4_partial) / sizeof(float),
                           true, in, p.tiles->format.size * sizeof(uint16_t), v);
        return;
    }
    FP4_UNROLL
    for (size_t j = 0; j < v.rows * COLUMN_VECTORS; j++)
        acc[j / COLUMN_VECTORS][j % COLUMN_VECTORS] = vi_splat(0);
    in.rows = &p.weights->codes[first][tile * FP4_TILE];
    in.columns = values + fp4_panel_offset(v.type, channel) + channel % FP4_TILE * 4;
    multiply_integers(acc, in, v);
    FP4_UNROLL
    for (size_t row = 0; row < v.rows; row++) {
        const vfloat scale = vf_splat(p.weights->scales[first + row][tile]);

        FP4_UNROLL
        for (size_t i = 0; i < COLUMN_VECTORS; i++) {
            float *sum = p.partials[first + row].values + channel + i * LANES;

            vf_store(sum, vf_fma(vf_from_int(acc[row][i]), scale, vf_load(sum)));
        }
    }
}

FP4_INLINE void multiply_tiles(gemm_job p, variant v)
{
    const size_t lanes = v.holds_keys ? FP4_TILE : p.tiles->format.size;

    for (size_t row = 0; !v.holds_keys && row < v.rows; row++)
        memset(p.partials[p.first_row + row].values, 0, lanes * sizeof(float));
    for (size_t tile = 0; tile < p.tiles->count; tile++) {
        prefetch((uintptr_t)p.tiles->ahead[tile]); /* its scales */
        FP4_ROLLED
        for (size_t lane = 0; lane < lanes; lane += COLUMN_LANES) {
            if (v.holds_keys)
                score_columns(p, tile, lane, v);
            else
                weigh_columns(p, tile, lane, v);
        }
    }
}

FP4_INLINE void multiply_group(gemm_job p, size_t rows, fp4_kv_type type, bool holds_keys)
{
    for (p.first_row = 0; p.first_row < rows; p.first_row += MR) {
        const size_t left = rows - p.first_row;

        if (MR > 4 && left > 4)
            multiply_tiles(p, (variant){type, holds_keys, MR});
        else if (left > 2)
            multiply_tiles(p, (variant){type, holds_keys, 4});
        else if (left == 2)
            multiply_tiles(p, (variant){type, holds_keys, 2});
        else
            multiply_tiles(p, (variant){type, holds_keys, 1});
    }
}

FP4_INLINE void multiply_by_type(gemm_job p, size_t rows, bool holds_keys)
{
    if (p.tiles->format.type == FP4_KV_4_BITS)
        multiply_group(p, rows, FP4_KV_4_BITS, holds_keys);
    else if (p.tiles->format.type == FP4_KV_5_BITS)
        multiply_group(p, rows, FP4_KV_5_BITS, holds_keys);
    else if (p.tiles->format.type == FP4_KV_8_BITS)
        multiply_group(p, rows, FP4_KV_8_BITS, holds_keys);
    else
        multiply_group(p, rows, FP4_KV_BF16, holds_keys);
}

static void simd_scores(fp4_scores *scores, const fp4_queries *queries, const fp4_tiles *keys)
{
    multiply_by_type((gemm_job){.tiles = keys, .queries = queries, .scores = scores}, queries->rows,
                     true);
}

static void simd_weigh_values(fp4_partial *partials, const fp4_scores *weights, size_t rows,
                              const fp4_tiles *values)
{
    multiply_by_type((gemm_job){.tiles = values, .weights = weights, .partials = partials}, rows,
                     false);
}

const fp4_attention_gemms FP4_ISA_KERNEL(attention_gemms) = {simd_scores, simd_weigh_values};

#endif
