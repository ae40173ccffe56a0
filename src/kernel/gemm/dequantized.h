/*
 * The micro-kernel of FP4_DEQUANTIZED, on FMAs. It takes weights from fp4_float_packer, and
 * activations of either kind. A batch decodes each span once, ahead of its rows; a GEMV decodes as
 * it goes, unless a SLOW_FMA makes that pointless.
 */
#ifndef FP4_KERNEL_GEMM_DEQUANTIZED_H
#define FP4_KERNEL_GEMM_DEQUANTIZED_H

#include "kernel/gemm/float_scales.h"
#include "kernel/gemm/float_tile.h"

/* A dot product is one chain of FMAs, so a GEMV takes this many steps at a time. */
#define STEPS_AT_ONCE ((size_t)2)

FP4_INLINE void dequantize_strips(float_strips *out, strips s, const float_decoder *d,
                                  code_form form)
{
    const f16_recipe grids[2] = {d->grids[0], d->grids[1]};

    FP4_ROLLED
    for (size_t first = 0; first < s.halves * FP4_HALF_STEP; first += GROUP_COLS) {
        prefetch_codes(s, first / FP4_HALF_STEP, 1, form.bits);
        FP4_UNROLL
        for (uint32_t i = 0; i < GROUP_COLS; i++)
            decode_column(out->values[first + i], s, d, grids, first, i, form);
    }
}

/* For a whole span. Its loop is over pairs of groups, one in each of two steps. */
FP4_INLINE void multiply_dequantizing(float *sums, strips s, const float_decoder *d,
                                      const fp4_float_span x, code_form form)
{
    const f16_recipe grids[2] = {d->grids[0], d->grids[1]};
    vfloat dots[STEPS_AT_ONCE][TILE_STRIPS] = {{NO_PRODUCTS, NO_PRODUCTS},
                                               {NO_PRODUCTS, NO_PRODUCTS}};

    FP4_ROLLED
    for (size_t done = 0; done < s.halves; done += STEPS_AT_ONCE) {
        const bool ends_steps = done % (2 * STEPS_AT_ONCE) != 0;
        const size_t start = (done - ends_steps) * FP4_HALF_STEP;

        FP4_UNROLL
        for (uint32_t i = 0; i < GROUP_COLS * STEPS_AT_ONCE; i++) {
            const size_t step = i % STEPS_AT_ONCE;
            const size_t first = start + step * FP4_STEP;
            const vfloat activation = vf_splat(x[first + i / STEPS_AT_ONCE]);
            vfloat values[TILE_STRIPS];

            if (i % GROUP_COLS == 0)
                prefetch_codes(s, done + i / GROUP_COLS, 1, form.bits);
            decode_column(values, s, d, grids, first, i / STEPS_AT_ONCE, form);
            dots[step][0] = vf_in_order(vf_fma(values[0], activation, dots[step][0]));
            dots[step][1] = vf_in_order(vf_fma(values[1], activation, dots[step][1]));
        }
        if (!ends_steps)
            continue;
        FOR_EACH_OUTPUT (step, strip, STEPS_AT_ONCE) {
            const size_t block = (start + step * FP4_STEP) >> d->block_shift;
            const vfloat scale =
                form.scaling == SCALE_SUMS ? d->blocks.joint_scales[block][strip] : vf_splat(1);

            vf_store(sums + strip * LANES,
                     vf_fma(dots[step][strip], scale, vf_load(sums + strip * LANES)));
            dots[step][strip] = NO_PRODUCTS;
        }
    }
}

/* What is to be done with a tile's span: multiply it by `x` if there is one, or else decode it. */
typedef struct span_work {
    strips packed;
    const float_decoder *decoder;
    const float *x;
    float *sums;
    float_strips *decoded;
} span_work;

/* A batch has no use for SCALE_SUMS, since it scales each weight just once. */
FP4_INLINE void take_span_as(span_work work, code_form form)
{
    if (SLOW_FMA && form.scaling == SCALE_SUMS)
        return;
    if (!SLOW_FMA && (work.x || form.scaling == SCALE_SUMS))
        multiply_dequantizing(work.sums, work.packed, work.decoder, work.x, form);
    else
        dequantize_strips(work.decoded, work.packed, work.decoder, form);
}

/* clang-format off */
#define CODE_FORMS(X)                                                                              \
    X(f32,            32, SCALE_IN_TURN, FP4_F32,  false)                                          \
    X(bf16,           16, SCALE_IN_TURN, FP4_BF16, false)                                          \
    X(f16,            16, SCALE_IN_TURN, FP4_F16,  false)                                          \
    X(fp8_in_turn,    8,  SCALE_IN_TURN, FP4_F32,  false)                                          \
    X(fp8_at_once,    8,  SCALE_AT_ONCE, FP4_F32,  false)                                          \
    X(fp8_sums,       8,  SCALE_SUMS,    FP4_F32,  false)                                          \
    X(six_in_turn,    6,  SCALE_IN_TURN, FP4_F32,  false)                                          \
    X(six_at_once,    6,  SCALE_AT_ONCE, FP4_F32,  false)                                          \
    X(six_sums,       6,  SCALE_SUMS,    FP4_F32,  false)                                          \
    X(four_in_turn,   4,  SCALE_IN_TURN, FP4_F32,  false)                                          \
    X(three_in_turn,  3,  SCALE_IN_TURN, FP4_F32,  false)                                          \
    X(tables_in_turn, 3,  SCALE_IN_TURN, FP4_F32,  true)                                           \
    X(tables_at_once, 3,  SCALE_AT_ONCE, FP4_F32,  true)                                           \
    X(tables_sums,    3,  SCALE_SUMS,    FP4_F32,  true)

#define DEFINE_TAKER(name, ...)                                                                    \
    FP4_SHARED void take_##name(const span_work *work)                                             \
    {                                                                                              \
        take_span_as(*work, (code_form){__VA_ARGS__});                                             \
    }
/* clang-format on */

CODE_FORMS(DEFINE_TAKER)

typedef void span_taker(const span_work *work);

/* A format's takers, indexed by the scalings that read_float_scales() can give it. */
FP4_INLINE span_taker *const *takers_for(const fp4_format_row *format)
{
    static span_taker *const floats[] = {take_f32, take_bf16, take_f16};
    static span_taker *const fp8[] = {take_fp8_in_turn, take_fp8_at_once, take_fp8_sums};
    static span_taker *const six[] = {take_six_in_turn, take_six_at_once, take_six_sums};
    static span_taker *const tables[] = {take_tables_in_turn, take_tables_at_once,
                                         take_tables_sums};
    static span_taker *const narrow[] = {take_three_in_turn, take_four_in_turn};
    const size_t bits = format->info.element_bits;

    if (fp4_is_float_format(format))
        return floats + fp4_dtype_of_format(format);
    if (format->method == FP4_METHOD_TABLE)
        return tables;
    return bits == 8 ? fp8 : bits == 6 ? six : narrow + (bits - 3);
}

/* Whether one row's integers have scales that are 0, or within MODERATE_BINADES of 1. */
FP4_INLINE bool has_moderate_values(fp4_batch x)
{
    const float *scales = *fp4_integers_of(x).scales;
    bool are_moderate = x.integer_block > 0;

    for (size_t half = 0; are_moderate && half < FP4_SPAN_HALVES;
         half += x.integer_block / FP4_HALF_STEP) {
        const uint32_t size = fp4_magnitude_bits(scales[half]);

        are_moderate = size == 0 || size - FLOAT_EXPONENT(FP4_F32_BIAS - MODERATE_BINADES) <=
                                        FLOAT_EXPONENT(2 * MODERATE_BINADES);
    }
    return are_moderate;
}

fp4_gemm_kernel FP4_ISA_KERNEL(dequantized);

void FP4_ISA_KERNEL(dequantized)(fp4_sums *sums, const fp4_panel *weights, fp4_batch x)
{
    span_taker *const *takers = takers_for(weights->format);
    _Alignas(FP4_CACHE_LINE) fp4_float_span converted;
    float_strips decoded[PANEL_TILES];
    float_decoder decoder;

    start_decoder(&decoder, weights->format);
    for (size_t tile = 0; tile < PANEL_TILES; tile++)
        for (size_t half = 0; half < FP4_SPAN_HALVES; half += 2)
            decoded[tile].scales[half][0] = decoded[tile].scales[half][1] = vf_splat(1);
    for (span_walk walk = first_span(weights, x); walk.panel.cols > 0; next_span(&walk)) {
        const size_t cols = fp4_min_size(walk.panel.cols, FP4_SPAN);
        const bool is_gemv = !SLOW_FMA && x.rows == 1 && cols == FP4_SPAN;
        /* NOLINTNEXTLINE(clang-analyzer-deadcode.DeadStores): only a GEMV needs it */
        const float *row = x.integer_block ? converted : *fp4_floats_of(walk.x);

        prefetch_scales(&walk);
        if (is_gemv && x.integer_block)
            integers_to_floats(converted, fp4_integers_of(walk.x));

        const bool may_scale_sums = is_gemv && has_moderate_values(walk.x);
        FP4_ROLLED
        for (size_t tile = 0; tile < PANEL_TILES; tile++) {
            const strips s = strips_of(&walk, tile);
            const scaling how = read_float_scales(&decoder, s, weights->is_valid);

            takers[how == SCALE_SUMS && !may_scale_sums ? SCALE_AT_ONCE : how](
                &(span_work){s, &decoder, is_gemv ? row : NULL, *sums + s.lane, &decoded[tile]});
        }
        if (!is_gemv)
            multiply_floats(sums, decoded, walk.x, cols, FP4_STEP, false);
    }
}

#endif
