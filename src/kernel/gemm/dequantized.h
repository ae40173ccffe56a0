/*
 * The micro-kernel of FP4_DEQUANTIZED, for blocks of 8 and for FP8, 6-bit, table and float weights.
 *
 *     Weights       one panel from fp4_float_packer: 16 bits of each of NR rows at a time
 *     Activations   an MC block of float32, or of int8 that is widened to float32
 *     Output        float accumulators [MC][NR], to which each K step's dot product is added
 *     Tile          FLOAT_MR rows by TILE_VECTORS vectors
 *     Parameters    a code_form; CODE_FORMS lists them
 *     Built on      the conversion from f16, and FMA
 *
 * A GEMM decodes each span once, for all rows of activations. A GEMV decodes as it goes, unless a
 * SLOW_FMA makes that pointless.
 */
#ifndef FP4_KERNEL_GEMM_DEQUANTIZED_H
#define FP4_KERNEL_GEMM_DEQUANTIZED_H

#include "kernel/gemm/float_scales.h"
#include "kernel/gemm/float_tile.h"

/* A dot product is one chain of FMAs, so a GEMV takes this many K steps at a time. */
#define K_UNROLL ((size_t)2)

FP4_INLINE void dequantize_slice(float_weights *out, panel_slice s, const float_decoder *d,
                                 code_form form)
{
    const f16_recipe grids[2] = {d->grids[0], d->grids[1]};

    FP4_ROLLED
    for (size_t first = 0; first < s.halves * FP4_HALF_KR; first += GROUP_COLS) {
        prefetch_codes(s, first / FP4_HALF_KR, 1, form.bits);
        FP4_UNROLL
        for (uint32_t i = 0; i < GROUP_COLS; i++)
            decode_column(out->values[first + i], s, d, grids, first, i, form);
    }
}

/* For a whole span. Its loop is over pairs of groups, one in each of two K steps. */
FP4_INLINE void multiply_dequantizing(float *acc, panel_slice s, const float_decoder *d,
                                      const fp4_float_span x, code_form form)
{
    const f16_recipe grids[2] = {d->grids[0], d->grids[1]};
    vfloat dots[K_UNROLL][TILE_VECTORS] = {{NO_PRODUCTS, NO_PRODUCTS}, {NO_PRODUCTS, NO_PRODUCTS}};

    FP4_ROLLED
    for (size_t done = 0; done < s.halves; done += K_UNROLL) {
        const bool ends_k_steps = done % (2 * K_UNROLL) != 0;
        const size_t start = (done - ends_k_steps) * FP4_HALF_KR;

        FP4_UNROLL
        for (uint32_t i = 0; i < GROUP_COLS * K_UNROLL; i++) {
            const size_t k_step = i % K_UNROLL;
            const size_t first = start + k_step * FP4_KR;
            const vfloat activation = vf_splat(x[first + i / K_UNROLL]);
            vfloat values[TILE_VECTORS];

            if (i % GROUP_COLS == 0)
                prefetch_codes(s, done + i / GROUP_COLS, 1, form.bits);
            decode_column(values, s, d, grids, first, i / K_UNROLL, form);
            dots[k_step][0] = vf_in_order(vf_fma(values[0], activation, dots[k_step][0]));
            dots[k_step][1] = vf_in_order(vf_fma(values[1], activation, dots[k_step][1]));
        }
        if (!ends_k_steps)
            continue;
        FOR_EACH_OUTPUT (k_step, vec, K_UNROLL) {
            const size_t block = (start + k_step * FP4_KR) >> d->block_shift;
            const vfloat scale =
                form.scaling == SCALE_DOTS ? d->blocks.joint_scales[block][vec] : vf_splat(1);

            vf_store(acc + vec * LANES,
                     vf_fma(dots[k_step][vec], scale, vf_load(acc + vec * LANES)));
            dots[k_step][vec] = NO_PRODUCTS;
        }
    }
}

/* What is to be done with a tile's span: multiply it by `x` if there is one, or else decode it. */
typedef struct span_work {
    panel_slice packed;
    const float_decoder *decoder;
    const float *x;
    float *acc;
    float_weights *decoded;
} span_work;

/* Only a GEMV uses SCALE_DOTS. A GEMM scales each weight just once, as it decodes it. */
FP4_INLINE void process_span(span_work work, code_form form)
{
    if (SLOW_FMA && form.scaling == SCALE_DOTS)
        return;
    if (!SLOW_FMA && (work.x || form.scaling == SCALE_DOTS))
        multiply_dequantizing(work.acc, work.packed, work.decoder, work.x, form);
    else
        dequantize_slice(work.decoded, work.packed, work.decoder, form);
}

/* clang-format off */
#define CODE_FORMS(X)                                                                              \
    X(f32,            32, SCALE_IN_TURN, FP4_F32,  false)                                          \
    X(bf16,           16, SCALE_IN_TURN, FP4_BF16, false)                                          \
    X(f16,            16, SCALE_IN_TURN, FP4_F16,  false)                                          \
    X(fp8_in_turn,    8,  SCALE_IN_TURN, FP4_F32,  false)                                          \
    X(fp8_at_once,    8,  SCALE_AT_ONCE, FP4_F32,  false)                                          \
    X(fp8_dots,       8,  SCALE_DOTS,    FP4_F32,  false)                                          \
    X(six_in_turn,    6,  SCALE_IN_TURN, FP4_F32,  false)                                          \
    X(six_at_once,    6,  SCALE_AT_ONCE, FP4_F32,  false)                                          \
    X(six_dots,       6,  SCALE_DOTS,    FP4_F32,  false)                                          \
    X(four_in_turn,   4,  SCALE_IN_TURN, FP4_F32,  false)                                          \
    X(three_in_turn,  3,  SCALE_IN_TURN, FP4_F32,  false)                                          \
    X(tables_in_turn, 3,  SCALE_IN_TURN, FP4_F32,  true)                                           \
    X(tables_at_once, 3,  SCALE_AT_ONCE, FP4_F32,  true)                                           \
    X(tables_dots,    3,  SCALE_DOTS,    FP4_F32,  true)

#define SPAN_KERNEL(name) FP4_ISA_KERNEL(span_##name)
#define DEFINE_SPAN_KERNEL(name, ...)                                                              \
    FP4_NOINLINE void SPAN_KERNEL(name)(const span_work *work)                                     \
    {                                                                                              \
        process_span(*work, (code_form){__VA_ARGS__});                                             \
    }
/* clang-format on */

CODE_FORMS(DEFINE_SPAN_KERNEL)

typedef void span_kernel(const span_work *work);

/* A format's span kernels, indexed by the scalings that read_float_scales() can give it. */
FP4_INLINE span_kernel *const *span_kernels_for(const fp4_format_row *format)
{
    static span_kernel *const floats[] = {SPAN_KERNEL(f32), SPAN_KERNEL(bf16), SPAN_KERNEL(f16)};
    static span_kernel *const fp8[] = {SPAN_KERNEL(fp8_in_turn), SPAN_KERNEL(fp8_at_once),
                                       SPAN_KERNEL(fp8_dots)};
    static span_kernel *const six[] = {SPAN_KERNEL(six_in_turn), SPAN_KERNEL(six_at_once),
                                       SPAN_KERNEL(six_dots)};
    static span_kernel *const tables[] = {SPAN_KERNEL(tables_in_turn), SPAN_KERNEL(tables_at_once),
                                          SPAN_KERNEL(tables_dots)};
    static span_kernel *const narrow[] = {SPAN_KERNEL(three_in_turn), SPAN_KERNEL(four_in_turn)};
    const size_t bits = format->info.element_bits;

    if (fp4_is_float_format(format))
        return floats + fp4_dtype_of_format(format);
    if (format->method == FP4_METHOD_TABLE)
        return tables;
    return bits == 8 ? fp8 : bits == 6 ? six : narrow + (bits - 3);
}

/* Whether one row's integers have scales that are 0, or within MODERATE_BINADES of 1. */
FP4_INLINE bool has_moderate_values(fp4_mc_block x)
{
    const float *scales = *fp4_integers_of(x).scales;
    bool are_moderate = x.integer_block > 0;

    for (size_t half = 0; are_moderate && half < FP4_SPAN_HALVES;
         half += x.integer_block / FP4_HALF_KR) {
        const uint32_t size = fp4_magnitude_bits(scales[half]);

        are_moderate = size == 0 || size - FLOAT_EXPONENT(FP4_F32_BIAS - MODERATE_BINADES) <=
                                        FLOAT_EXPONENT(2 * MODERATE_BINADES);
    }
    return are_moderate;
}

fp4_gemm_kernel FP4_ISA_KERNEL(dequantized);

void FP4_ISA_KERNEL(dequantized)(fp4_accumulators *acc, const fp4_panel *weights, fp4_mc_block x)
{
    span_kernel *const *kernels = span_kernels_for(weights->format);
    _Alignas(FP4_CACHE_LINE) fp4_float_span converted;
    float_weights decoded[PANEL_TILES];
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

        const bool may_scale_dots = is_gemv && has_moderate_values(walk.x);
        FP4_ROLLED
        for (size_t tile = 0; tile < PANEL_TILES; tile++) {
            const panel_slice s = slice_of(&walk, tile);
            const scaling how = read_float_scales(&decoder, s, weights->is_valid);

            kernels[how == SCALE_DOTS && !may_scale_dots ? SCALE_AT_ONCE : how](
                &(span_work){s, &decoder, is_gemv ? row : NULL, *acc + s.lane, &decoded[tile]});
        }
        if (!is_gemv)
            multiply_floats(acc, decoded, walk.x, cols, FP4_KR, false);
    }
}

#endif
