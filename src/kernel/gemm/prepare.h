/*
 * Packs a GEMM's operands. Rows of float32 activations become int8 in the layout of mc_block.h, and
 * rows of codes are interleaved as panel.h describes. It is built on byte shuffles, and on a load
 * that transposes words.
 */
#ifndef FP4_KERNEL_GEMM_PREPARE_H
#define FP4_KERNEL_GEMM_PREPARE_H

#include "kernel/gemm/tile.h"
#include "kernel/vec/dot.h"
#include "kernel/vec/dtype.h"

FP4_INLINE uint32_t to_int8(int8_t *values, float *scales, const uint8_t *src, size_t count,
                            size_t block)
{
    uint32_t largest = 0;

    /* All scales come first, since each is the end of a long chain of instructions. */
    for (size_t first = 0; first < count; first += block) {
        vint max = vi_splat(0);

        FP4_UNROLL
        for (size_t i = 0; i < block; i += LANES)
            max = vi_max(max, vi_magnitude(vf_load_as(src, first + i, FP4_F32)));

        const uint32_t amax = vi_reduce_max(max);
        const float scale = fp4_from_bits(amax) / FP4_INT8_LIMIT;
        largest = fp4_max_u32(largest, amax);
        FP4_UNROLL
        for (size_t i = 0; i < block; i += FP4_HALF_KR)
            scales[(first + i) / FP4_HALF_KR] = scale;
    }
    for (size_t first = 0; largest < FP4_F32_INF && first < count; first += sizeof(vint)) {
        vint integers[4];

        FP4_UNROLL
        for (size_t i = 0; i < 4; i++) {
            const float scale = scales[(first + i * LANES / block * block) / FP4_HALF_KR];

            /* Values under a zero scale are so small that they round to zero as they are. */
            integers[i] = vi_from_float(vf_div(vf_load_as(src, first + i * LANES, FP4_F32),
                                               vf_splat(scale == 0 ? 1 : scale)));
        }
        vi_store(values + first,
                 vb_max(vb_to_memory_order(vb_from_ints(integers)), vb_splat(-INT8_MAX)));
    }
    return largest;
}

static uint32_t simd_to_int8(int8_t *values, float *scales, const uint8_t *src, size_t spans,
                             size_t block)
{
    if (block == FP4_KR)
        return to_int8(values, scales, src, spans * FP4_SPAN, FP4_KR);
    return to_int8(values, scales, src, spans * FP4_SPAN, FP4_SPAN);
}

static void simd_arrange(fp4_mc_block dst, size_t row, const int8_t *values, const float *scales,
                         size_t spans)
{
    static const uint8_t evens_first[16] = {0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15};
    static const uint8_t swap_eights[16] = {8, 9, 10, 11, 12, 13, 14, 15, 0, 1, 2, 3, 4, 5, 6, 7};

    for (size_t span = 0; span < spans; span++, values += FP4_SPAN, scales += FP4_SPAN_HALVES) {
        const fp4_integer_span x =
            fp4_rows_after(fp4_integers_of(fp4_mc_block_after(dst, span)), row);
        int32_t compensations[FP4_SPAN_HALVES][4];

        FP4_UNROLL
        for (size_t i = 0; i < FP4_SPAN; i += sizeof(vint)) {
            const vint natural = vi_load(values + i);
            /* In their own order, lanes alternate between the two parts of a split start. */
            const vint fours =
                dot_total(dot_add(dot_start(vi_splat(0)), vb_splat(FP4_WEIGHT_OFFSET), natural));

            vi_store(*x.values + i, vb_look_up(natural, vb_repeat(evens_first)));
            vi_store(compensations[i / FP4_HALF_KR],
                     vi_sub(vi_sub(vi_splat(0), fours), vb_look_up(fours, vb_repeat(swap_eights))));
        }
        memcpy(x.scales, scales, sizeof *x.scales);
        for (size_t i = 0; i < 2 * FP4_SPAN_HALVES; i++)
            x.split_compensations[0][i / 2][i % 2] = (int16_t)compensations[i / 2][i % 2];
        fp4_finish_integers(x);
    }
}

#define COLUMNS_BYTES ((size_t)16) /* that vi_load_columns() takes of each row */

/* From eight bytes in their own order to that of fp4_integer_position(). */
FP4_INLINE void put_evens_first(vint words[2])
{
    static const uint8_t orders[2][16] = {{0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15},
                                          {1, 3, 0, 2, 5, 7, 4, 6, 9, 11, 8, 10, 13, 15, 12, 14}};
    const vint low = vb_look_up(words[0], vb_repeat(orders[0]));
    const vint high = vb_look_up(words[1], vb_repeat(orders[1]));

    words[0] = vi_select(vi_splat(UINT16_MAX), low, high);
    words[1] = vi_or(vi_right(low, 16), vi_left(high, 16));
}

/* For the rows of one vector. More at a time would crowd the cache's sets, at the usual strides. */
FP4_INLINE void interleave_columns(uint8_t *dst, const uint8_t *src, size_t stride, fp4_unit unit)
{
    vint words[4];

    vi_load_columns(words, src, stride);
    if (unit == FP4_UNIT_INT8_WORD) {
        put_evens_first(words);
        put_evens_first(words + 2);
    }
    FP4_UNROLL
    for (size_t i = 0; i < 4; i++, dst += FP4_UNIT_WORD * FP4_NR) {
        if (unit == FP4_UNIT_BYTE) {
            FP4_UNROLL
            for (uint32_t byte = 0; byte < 4; byte++)
                vi_store_bytes(dst + byte * FP4_NR,
                               vi_and(vi_right(words[i], 8 * byte), vi_splat(UINT8_MAX)));
        } else if (unit == FP4_UNIT_HALF) {
            uint16_t halves[2][LANES];

            vi_store(halves,
                     vi_narrow(vi_and(words[i], vi_splat(UINT16_MAX)), vi_right(words[i], 16)));
            memcpy(dst, halves[0], sizeof halves[0]);
            memcpy(dst + FP4_UNIT_HALF * FP4_NR, halves[1], sizeof halves[1]);
        } else {
            vi_store(dst, words[i]);
        }
    }
}

FP4_INLINE void interleave(uint8_t *dst, fp4_byte_rows src, fp4_unit unit)
{
    const size_t size = fp4_unit_bytes(unit);
    const size_t rows = src.rows - src.rows % LANES;
    const size_t bytes = src.bytes - src.bytes % COLUMNS_BYTES;

    for (size_t row = 0; row < rows; row += LANES) {
        for (size_t at = 0; at < bytes; at += COLUMNS_BYTES) {
            FP4_UNROLL
            for (size_t i = 0; i < LANES * COLUMNS_BYTES / 2; i += FP4_CACHE_LINE)
                prefetch(src.next + (row * src.bytes + at * LANES) / 2 + i);
            interleave_columns(dst + at * FP4_NR + row * size, src.data + row * src.stride + at,
                               src.stride, unit);
        }
    }
    if (bytes < src.bytes)
        fp4_scalar_interleave(
            dst + bytes * FP4_NR,
            (fp4_byte_rows){src.data + bytes, src.stride, rows, src.bytes - bytes, 0}, unit);
    if (rows < src.rows)
        fp4_scalar_interleave(dst + rows * size,
                              (fp4_byte_rows){src.data + rows * src.stride, src.stride,
                                              src.rows - rows, src.bytes, 0},
                              unit);
}

static void simd_interleave(uint8_t *dst, fp4_byte_rows src, fp4_unit unit)
{
    FP4_SWITCH_ON_UNIT(unit, interleave, dst, src)
}

#endif
