/*
 * What attention does between its GEMMs and after them, on rows of floats. Lanes hold tokens or
 * channels. reference.c gives the order of operations.
 *
 *     Input        float scores [row][token]
 *     Output       each row's maximum and sum, and its softmax weights: floats for bf16 values, and
 *                  otherwise 7-bit codes with a scale for each KV tile
 *     Parameters   none; the values' type is read at run time
 *     Built on     FMA, in the polynomial of vec/exp.h
 */
#ifndef FP4_KERNEL_ATTENTION_SOFTMAX_H
#define FP4_KERNEL_ATTENTION_SOFTMAX_H

#include "kernel/attention/attention.h"
#include "kernel/isa.h"
#include "kernel/vec/dtype.h"
#include "kernel/vec/exp.h"

#define PART_VECTORS (FP4_SUM_PARTS / LANES)
#define TILE_VECTORS (FP4_TILE / LANES)

/* Memory would idle during the softmax, so each of four rows fetches this much of the next keys. */
#define PREFETCH_LINES ((size_t)4)

FP4_INLINE float first_lane(vfloat a)
{
    float lanes[LANES];

    vf_store(lanes, a);
    return lanes[0];
}

FP4_INLINE float add_parts(vfloat parts[PART_VECTORS])
{
    FP4_UNROLL
    for (size_t half = PART_VECTORS / 2; half > 0; half /= 2) {
        FP4_UNROLL
        for (size_t i = 0; i < half; i++)
            parts[i] = vf_add(parts[i], parts[i + half]);
    }
    FP4_UNROLL
    for (size_t half = LANES / 2; half > 0; half /= 2)
        parts[0] = vf_add(parts[0], vf_swap(parts[0], half));
    return first_lane(parts[0]);
}

/* For a constant number of rows, which share the widening of each centre. */
FP4_INLINE void offset_rows(float *offsets, const fp4_queries *queries, size_t first_row,
                            size_t rows, const int8_t *centre, size_t size)
{
    vfloat parts[FP4_GROUP_ROWS][PART_VECTORS];

    FP4_UNROLL
    for (size_t j = 0; j < rows * PART_VECTORS; j++)
        parts[j / PART_VECTORS][j % PART_VECTORS] = vf_splat(0);
    for (size_t c = 0; c < size; c += FP4_SUM_PARTS) {
        FP4_UNROLL
        for (size_t i = 0; i < PART_VECTORS; i++) {
            const vfloat values = vf_from_int(vi_load_signed_bytes(centre + c + i * LANES));

            FP4_UNROLL
            for (size_t row = 0; row < rows; row++)
                parts[row][i] = vf_fma(vf_load(&queries->values[first_row + row][c + i * LANES]),
                                       values, parts[row][i]);
        }
    }
    FP4_UNROLL
    for (size_t row = 0; row < rows; row++)
        offsets[first_row + row] = add_parts(parts[row]) * fp4_centre_scale(centre, size);
}

static void simd_offsets(fp4_scores *scores, const fp4_queries *queries,
                         const int8_t *const *centres, size_t count, size_t size)
{
    for (size_t row = 0; row < queries->rows; row += 4) {
        for (size_t i = 0; i < count; i++) {
            if (queries->rows - row > 2)
                offset_rows(scores->offsets[i], queries, row, 4, centres[i], size);
            else if (queries->rows - row == 2)
                offset_rows(scores->offsets[i], queries, row, 2, centres[i], size);
            else
                offset_rows(scores->offsets[i], queries, row, 1, centres[i], size);
        }
    }
}

static void simd_soft_cap(float *scores, size_t count, float cap)
{
    for (size_t i = 0; i < count; i += LANES) {
        const vfloat power = vf_exp(vf_mul(vf_load(scores + i), vf_splat(2 / cap)));

        vf_store(scores + i,
                 vf_sub(vf_splat(cap), vf_div(vf_splat(2 * cap), vf_add(power, vf_splat(1)))));
    }
}

FP4_INLINE vfloat weight_of(vfloat score, vfloat max)
{
    const vfloat x = vf_sub(score, max);

    return vf_from_bits(
        vi_and_not(vi_bits(vf_exp_in_range(x)), vf_less(x, vf_splat(FP4_LEAST_SCORE))));
}

/* In every lane. */
FP4_INLINE vfloat largest_score(const float *scores, size_t tiles)
{
    vfloat max[TILE_VECTORS];

    FP4_UNROLL
    for (size_t i = 0; i < TILE_VECTORS; i++)
        max[i] = vf_splat(FP4_NO_SCORE);
    for (size_t tile = 0; tile < tiles; tile++) {
        FP4_UNROLL
        for (size_t i = 0; i < TILE_VECTORS; i++)
            max[i] = vf_max(max[i], vf_load(scores + tile * FP4_TILE + i * LANES));
    }
    FP4_UNROLL
    for (size_t i = 1; i < TILE_VECTORS; i++)
        max[0] = vf_max(max[0], max[i]);
    FP4_UNROLL
    for (size_t half = LANES / 2; half > 0; half /= 2)
        max[0] = vf_max(max[0], vf_swap(max[0], half));
    return max[0];
}

/*
 * Turns a row's scores into weights, and returns their sum. With `value_scales`, the weights are
 * left times those, and each tile's largest is in some lane of its vector in `maxima`.
 */
FP4_INLINE float exponentiate(float *scores, size_t tiles, vfloat max, const float *value_scales,
                              vint *maxima, const uint8_t *const *ahead, size_t offset)
{
    vfloat parts[PART_VECTORS];

    FP4_UNROLL
    for (size_t i = 0; i < PART_VECTORS; i++)
        parts[i] = vf_splat(0);
    for (size_t tile = 0; tile < tiles; tile++) {
        vfloat largest = vf_splat(FP4_TINY_WEIGHT);

        FP4_UNROLL
        for (size_t line = 0; line < PREFETCH_LINES; line++)
            prefetch((uintptr_t)ahead[tile] + offset + line * FP4_CACHE_LINE);
        FP4_UNROLL
        for (size_t i = 0; i < TILE_VECTORS; i++) {
            const size_t token = tile * FP4_TILE + i * LANES;
            vfloat weight = weight_of(vf_load(scores + token), max);

            parts[i % PART_VECTORS] = vf_add(parts[i % PART_VECTORS], weight);
            if (value_scales) {
                weight = vf_mul(weight, vf_load(value_scales + token));
                largest = vf_max_positive(largest, weight);
            }
            vf_store(scores + token, weight);
        }
        if (value_scales)
            maxima[tile] = vi_bits(largest);
    }
    return add_parts(parts);
}

FP4_INLINE void quantize_weights(fp4_scores *weights, size_t row, size_t tiles, const vint *maxima)
{
    _Alignas(FP4_CACHE_LINE) float inverses[FP4_SEGMENT_TILES];
    const size_t tokens = tiles * FP4_TILE;

    for (size_t tile = 0; tile < tiles; tile += LANES) {
        const vfloat max = vf_from_bits(vi_fold_each(maxima + tile, FOLD_MAX));

        vf_store(inverses + tile, vf_div(vf_splat(FP4_TOP_WEIGHT), max));
        vf_store(weights->scales[row] + tile, vf_mul(max, vf_splat(1 / FP4_TOP_WEIGHT)));
    }

    /* Wide vectors pack two tiles at a time, so an odd last one gets zeros beside it. */
    for (size_t token = 0; token < tokens; token += 4 * LANES) {
        vint codes[4];

        FP4_UNROLL
        for (size_t i = 0; i < 4; i++) {
            const size_t at = token + i * LANES;

            codes[i] = i * LANES >= FP4_TILE && at >= tokens
                           ? vi_splat(0)
                           : vi_from_float(vf_mul(vf_load(weights->values[row] + at),
                                                  vf_splat(inverses[at / FP4_TILE])));
        }
        vi_store(weights->codes[row] + token, vb_to_memory_order(vb_from_ints(codes)));
    }
}

static void simd_softmax(fp4_partial *partials, fp4_scores *scores, size_t rows,
                         const fp4_tiles *values)
{
    const bool is_quantized = values->format.type != FP4_KV_BF16;
    const size_t tiles = values->count;
    _Alignas(FP4_CACHE_LINE) float value_scales[FP4_SEGMENT];
    vint maxima[FP4_SEGMENT_TILES];
    vfloat max[FP4_GROUP_ROWS];

    for (size_t tile = 0; is_quantized && tile < FP4_SEGMENT_TILES; tile++) {
        maxima[tile] = vi_bits(vf_splat(FP4_TINY_WEIGHT));
        for (size_t i = 0; tile < tiles && i < FP4_TILE; i += LANES)
            vf_store(value_scales + tile * FP4_TILE + i,
                     vf_load_as(values->data[tile], i, FP4_BF16));
    }
    for (size_t row = 0; row < rows; row++) /* apart, so that the rows' latencies overlap */
        max[row] = largest_score(scores->values[row], tiles);
    for (size_t row = 0; row < rows; row++) {
        float *weights = scores->values[row];
        const size_t offset = row % 4 * PREFETCH_LINES * FP4_CACHE_LINE;

        partials[row].max = first_lane(max[row]);
        if (is_quantized) {
            partials[row].sum =
                exponentiate(weights, tiles, max[row], value_scales, maxima, values->ahead, offset);
            quantize_weights(scores, row, tiles, maxima);
        } else {
            partials[row].sum =
                exponentiate(weights, tiles, max[row], NULL, NULL, values->ahead, offset);
        }
    }
}

static void simd_merge(fp4_partial *total, const fp4_partial *part, size_t size)
{
    const vfloat max = vf_max(vf_splat(total->max), vf_splat(part->max));
    const vfloat of_total = weight_of(vf_splat(total->max), max);
    const vfloat of_part = weight_of(vf_splat(part->max), max);

    for (size_t c = 0; c < size; c += LANES)
        vf_store(total->values + c, vf_add(vf_mul(vf_load(total->values + c), of_total),
                                           vf_mul(vf_load(part->values + c), of_part)));
    total->sum = total->sum * first_lane(of_total) + part->sum * first_lane(of_part);
    total->max = first_lane(max);
}

static void simd_narrow(uint8_t *dst, fp4_dtype dtype, const float *src, size_t size)
{
    for (size_t c = 0; c < size; c += 2 * LANES)
        vf_store_two_as(dst, c, dtype, vf_load(src + c), vf_load(src + c + LANES));
}

const fp4_softmax_kernels FP4_ISA_KERNEL(softmax_kernels) = {simd_offsets, simd_soft_cap,
                                                             simd_softmax, simd_merge, simd_narrow};

#endif
