/*
 * Quantizing in any format: each chunk gets its scales, then codes of a byte each, which are then
 * packed. It follows kernel/quant/reference/quantize.c.
 *
 *     Input        consecutive values in f32, bf16 or f16, taken a chunk at a time
 *     Output       a stream of codes of 3, 4, 6 or 8 bits, and a scale for each block
 *     Parameters   the format's row, which is read at run time
 *     Built on     scales.h for the scales, elements.h for rounding, and packing.h
 */
#ifndef FP4_KERNEL_QUANT_GENERAL_QUANTIZE_H
#define FP4_KERNEL_QUANT_GENERAL_QUANTIZE_H

#include "kernel/quant/general/elements.h"
#include "kernel/quant/general/packing.h"

/* This many values are whole spans, and whole blocks of any format whose codes are packed. */
#define PADDED_VALUES (SPAN_VALUES > FP4_MAX_TUNED_BLOCK ? SPAN_VALUES : FP4_MAX_TUNED_BLOCK)

FP4_INLINE chunk chunk_at(const uint8_t *src, fp4_dtype dtype, size_t start, size_t end,
                          const recipe_lanes *r)
{
    const size_t count = fp4_min_size(CHUNK_VALUES, end - start);

    return (chunk){src + start * fp4_dtype_size(dtype), dtype, start, count,
                   ((count - 1) >> r->block_shift) + 1};
}

FP4_INLINE void write_codes(uint8_t *dst, const chunk *c, const rounder *job)
{
    const fp4_format_row *format = job->r->format;
    const size_t size = fp4_dtype_size(c->dtype);
    const size_t whole = c->count / PADDED_VALUES * PADDED_VALUES;
    const size_t padded = whole < c->count ? whole + PADDED_VALUES : whole;
    _Alignas(vint) uint8_t room[CHUNK_VALUES];
    uint8_t *codes = format->info.element_bits == 8 && padded == whole ? dst : room;

    if (whole > 0)
        round_spans(codes, c->src, 0, whole, job, c->dtype);
    if (padded > whole) {
        uint8_t last[PADDED_VALUES * sizeof(float)] = {0};

        memcpy(last, c->src + whole * size, (c->count - whole) * size);
        round_spans(codes + whole, last, whole, padded, job, c->dtype);
    }
    if (needs_sign_fix(job))
        fix_integer_signs(codes, padded, job);
    if (codes == room)
        pack_codes(dst, fp4_code_bytes(format, c->count), room, format->info.element_bits);
}

FP4_NOINLINE uint32_t quantize_generally(fp4_blocks dst, const uint8_t *src, fp4_dtype dtype,
                                         size_t count, const fp4_recipe *recipe)
{
    uint32_t amax = 0;
    recipe_lanes r;
    chunk_scales scales;
    rounder job;

    fill_recipe(&r, recipe);
    begin_rounding(&job, &r, count);
    for (job.start = 0; job.start < count; job.start += CHUNK_VALUES) {
        const chunk c = chunk_at(src, dtype, job.start, count, &r);
        const fp4_blocks out = fp4_blocks_after(dst, c.start >> r.block_shift, r.format);

        if (r.format->scale_type) {
            amax = fp4_max_u32(amax, choose_chunk_scales(&scales, &c, &r));
            store_scales(out.scales, scales.words, c.blocks, r.format->info.scale_bytes);
            set_factors(&job, &scales, c.blocks);
        } else {
            amax = fp4_max_u32(amax, simd_amax(c.src, dtype, c.count));
        }
        write_codes(out.codes, &c, &job);
    }
    return amax;
}

/* The first stage alone, for at most a chunk. */
FP4_NOINLINE void store_general_scales(uint8_t *dst, const uint8_t *src, fp4_dtype dtype,
                                       size_t count, const fp4_recipe *recipe)
{
    recipe_lanes r;
    chunk_scales scales;

    fill_recipe(&r, recipe);

    const chunk c = chunk_at(src, dtype, 0, count, &r);
    choose_chunk_scales(&scales, &c, &r);
    store_scales(dst, scales.words, c.blocks, r.format->info.scale_bytes);
}

#endif
