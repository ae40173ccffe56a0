/*
 * The micro-kernel of FP4_DEQUANTIZED, on FMAs. It takes weights from fp4_float_packer, and
 * activations of either kind. A batch decodes each span once, ahead of its rows; a GEMV decodes as
 * it goes.
 */
#ifndef FP4_KERNEL_GEMM_DEQUANTIZED_H
#define FP4_KERNEL_GEMM_DEQUANTIZED_H

#include "kernel/gemm/float_codes.h"
#include "kernel/gemm/float_tile.h"

/* A dot product is one chain of FMAs, so a GEMV takes this many steps at a time. */
#define STEPS_AT_ONCE ((size_t)2)

FP4_INLINE void dequantize_strips(float_strips *out, const span_walk *walk, strips s,
                                  const float_decoder *d, code_form form)
{
    const f16_recipe grids[2] = {d->grids[0], d->grids[1]};

    FP4_ROLLED
    for (size_t first = 0; first < s.cols; first += GROUP_COLS) {
        prefetch_codes(walk, s, first, GROUP_COLS, form.bits);
        FP4_UNROLL
        for (uint32_t i = 0; i < GROUP_COLS; i++)
            decode_column(out->values[first + i], s, d, grids, first, i, form);
    }
}

/* For a whole span. Starting from 0 can change only the sign of a zero, which the sum ignores. */
FP4_INLINE void multiply_row(float *sums, const span_walk *walk, strips s, const float_decoder *d,
                             const fp4_float_span x, code_form form)
{
    const f16_recipe grids[2] = {d->grids[0], d->grids[1]};

    FP4_ROLLED
    for (size_t start = 0; start < FP4_SPAN; start += STEPS_AT_ONCE * FP4_STEP) {
        vfloat dots[STEPS_AT_ONCE * TILE_STRIPS];

        FP4_UNROLL
        for (size_t i = 0; i < STEPS_AT_ONCE * TILE_STRIPS; i++)
            dots[i] = vf_splat(0);
        FP4_ROLLED
        for (size_t group = 0; group < FP4_STEP; group += GROUP_COLS) {
            FP4_UNROLL
            for (uint32_t i = 0; i < GROUP_COLS * STEPS_AT_ONCE; i++) {
                const size_t step = i % STEPS_AT_ONCE;
                const size_t first = start + step * FP4_STEP + group;
                vfloat values[TILE_STRIPS];

                if (i % 8 == 0)
                    prefetch_codes(walk, s, start + group * STEPS_AT_ONCE + i, 8, form.bits);
                decode_column(values, s, d, grids, first, i / STEPS_AT_ONCE, form);
                FP4_UNROLL
                for (size_t strip = 0; strip < TILE_STRIPS; strip++) {
                    vfloat *dot = &dots[step * TILE_STRIPS + strip];

                    *dot = vf_fma(values[strip], vf_splat(x[first + i / STEPS_AT_ONCE]), *dot);
                    *dot = vf_from_bits(vi_in_order(vi_bits(*dot)));
                }
            }
        }
        FP4_UNROLL
        for (size_t i = 0; i < STEPS_AT_ONCE * TILE_STRIPS; i++) {
            float *sum = sums + i % TILE_STRIPS * LANES;

            vf_store(sum, vf_add(vf_load(sum), dots[i]));
        }
    }
}

/* What is to be done with a tile's span: multiply it by `x` if there is one, or else decode it. */
typedef struct span_work {
    const span_walk *walk;
    strips packed;
    const float_decoder *decoder;
    const float *x;
    float *sums;
    float_strips *decoded;
} span_work;

FP4_INLINE void take_span_as(span_work work, code_form form)
{
    const span_walk walk = *work.walk; /* which no store can change */

    if (work.x)
        multiply_row(work.sums, &walk, work.packed, work.decoder, work.x, form);
    else
        dequantize_strips(work.decoded, &walk, work.packed, work.decoder, form);
}

/* clang-format off */
#define CODE_FORMS(X)                                                                              \
    X(f32,            32, FP4_F32,  false, false)                                                  \
    X(bf16,           16, FP4_BF16, false, false)                                                  \
    X(f16,            16, FP4_F16,  false, false)                                                  \
    X(fp8,            8,  FP4_F32,  false, false)                                                  \
    X(general_fp8,    8,  FP4_F32,  false, true)                                                   \
    X(six_bits,       6,  FP4_F32,  false, false)                                                  \
    X(general_six,    6,  FP4_F32,  false, true)                                                   \
    X(general_four,   4,  FP4_F32,  false, true)                                                   \
    X(general_three,  3,  FP4_F32,  false, true)                                                   \
    X(tables,         3,  FP4_F32,  true,  false)                                                  \
    X(general_tables, 3,  FP4_F32,  true,  true)

#define DEFINE_TAKER(name, ...)                                                                    \
    FP4_SHARED void take_##name(const span_work *work)                                             \
    {                                                                                              \
        take_span_as(*work, (code_form){__VA_ARGS__});                                             \
    }
/* clang-format on */

CODE_FORMS(DEFINE_TAKER)

FP4_INLINE void take_span(const span_work *work, bool has_products)
{
    const fp4_format_row *format = work->packed.format;
    const size_t bits = format->info.element_bits;

    if (bits == 32)
        take_f32(work);
    else if (bits == 16)
        (fp4_dtype_of_format(format) == FP4_BF16 ? take_bf16 : take_f16)(work);
    else if (bits == 8)
        (has_products ? take_fp8 : take_general_fp8)(work);
    else if (bits == 6)
        (has_products ? take_six_bits : take_general_six)(work);
    else if (format->method == FP4_METHOD_TABLE)
        (has_products ? take_tables : take_general_tables)(work);
    else
        (bits == 4 ? take_general_four : take_general_three)(work);
}

fp4_gemm_kernel FP4_ISA_KERNEL(dequantized);

void FP4_ISA_KERNEL(dequantized)(fp4_sums *sums, const fp4_panel *weights, fp4_batch x)
{
    const bool is_scaled = !fp4_is_float_format(weights->format);
    _Alignas(FP4_CACHE_LINE) fp4_float_span converted;
    float_strips decoded[PANEL_TILES];
    float_decoder decoder;

    start_decoder(&decoder, weights->format);
    for (span_walk walk = first_span(weights, x); walk.panel.cols > 0; next_span(&walk)) {
        const size_t cols = fp4_min_size(walk.panel.cols, FP4_SPAN);
        const bool is_gemv = x.rows == 1 && cols == FP4_SPAN;
        const float *row = x.integer_block ? converted : *fp4_floats_of(walk.x);

        prefetch_scales(&walk);
        if (is_gemv && x.integer_block)
            integers_to_floats(converted, fp4_integers_of(walk.x));
        FP4_ROLLED
        for (size_t tile = 0; tile < PANEL_TILES; tile++) {
            const strips s = strips_of(&walk, tile);

            take_span(&(span_work){&walk, s, &decoder, is_gemv ? row : NULL,
                                   *sums + tile * TILE_LANES, &decoded[tile]},
                      is_scaled && read_block_factors(&decoder, s));
            if (is_gemv)
                continue;
            for (size_t half = 0; half < FP4_SPAN_HALVES; half += 2)
                decoded[tile].scales[half][0] = decoded[tile].scales[half][1] = vf_splat(1);
            /* The codes that pad a row's last block may be anything, even NaN. */
            pad_float_strips(&decoded[tile], cols);
        }
        if (!is_gemv)
            multiply_floats(sums, decoded, walk.x, cols, FP4_STEP);
    }
}

#endif
