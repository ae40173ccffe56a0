/*
 * Decoding in any format but int8_g32.
 *
 *     Input        a stream of codes of 3, 4, 6 or 8 bits, and a scale for each block
 *     Output       consecutive values in f32, bf16 or f16
 *     Parameters   the format's row, which is read at run time
 *     Built on     the conversion from float16, such as vcvtph2ps
 *
 * A code with at most 5 exponent bits becomes a float16 once its mantissa is shifted into place.
 * That float16 is too small by a power of two, which is multiplied into the block's scale. This
 * holds for subnormal codes as well, and the conversion takes no longer for those.
 */
#ifndef FP4_KERNEL_QUANT_GENERAL_DEQUANTIZE_H
#define FP4_KERNEL_QUANT_GENERAL_DEQUANTIZE_H

#include "kernel/quant/general/packing.h"
#include "kernel/quant/scale_values.h"

/* Integers in two's complement are looked up first, and so become the bytes of E5M2. */
static const uint8_t int4_as_e5m2[16] = {0x00, 0x3C, 0x40, 0x42, 0x44, 0x45, 0x46, 0x47,
                                         0xC8, 0xC7, 0xC6, 0xC5, 0xC4, 0xC2, 0xC0, 0xBC};

/* How a grid's codes become float16, once their sign is the top bit of a half. */
typedef struct half_form {
    uint32_t shift; /* of the magnitude, to the right */
    float factor;   /* from the float16 to the code's value */
} half_form;

FP4_INLINE half_form half_form_of(fp4_grid grid)
{
    const fp4_minifloat *type = fp4_grids[grid == FP4_GRID_INT4 ? FP4_GRID_E5M2 : grid].type;
    const uint32_t exponent_bits = fp4_log2(type->sign_bit) - type->mantissa_bits;
    const uint32_t exponent = FP4_F32_BIAS + fp4_binary16.bias - type->bias;

    return (half_form){5 - exponent_bits, fp4_from_bits(exponent << FP4_F32_MANTISSA_BITS)};
}

/* It lasts for a whole run. `shifts` and `steps` are only for a format with two grids. */
typedef struct dequantizer {
    _Alignas(vint) float scales[OCTETS(CHUNK_VALUES)];
    uint32_t shifts[OCTETS(CHUNK_VALUES)];
    float steps[OCTETS(CHUNK_VALUES)]; /* which take the factor, in place of the scales */
    half_form forms[2];
    const fp4_decoding *decoding;
    uint32_t flag;
    uint32_t block_shift; /* the logarithm of the block size */
    uint32_t max_code;    /* above which a magnitude is no number */
    uintptr_t lookahead;  /* from a span's codes to the stored ones to prefetch */
    bool has_finite_scales;
} dequantizer;

FP4_INLINE bool has_int4(const fp4_format_row *format)
{
    return format->grid == FP4_GRID_INT4 || format->second_grid == FP4_GRID_INT4;
}

FP4_INLINE void begin_decoding(dequantizer *d, const fp4_decoding *decoding)
{
    const fp4_format_row *format = decoding->format;
    const bool is_fp8 = format->method == FP4_METHOD_TABLE || format->info.element_bits == 8;

    d->decoding = decoding;
    d->lookahead = CODE_PREFETCH_BYTES;
    d->has_finite_scales = false;
    d->flag = fp4_second_grid_flag(format);
    d->block_shift = fp4_log2(format->info.block_size);
    d->max_code = is_fp8 ? fp4_grids[format->grid].type->max_code : 0x7F;
    d->forms[0] = half_form_of(format->grid);
    if (d->flag) {
        d->forms[1] = half_form_of(format->second_grid);
        d->forms[1].factor *= fp4_second_grid_step(format);
    }
}

/* This and the next return whether every scale is finite, with its factor. */
FP4_NOINLINE bool decode_scales(dequantizer *restrict d, const uint8_t *stored, size_t count)
{
    const fp4_format_row *format = d->decoding->format;
    const size_t bytes = format->info.scale_bytes;
    const size_t blocks = ((count - 1) >> d->block_shift) + 1;
    const vfloat tensor_scale = vf_splat(d->decoding->tensor_scale);
    const vfloat factor = vf_splat(d->flag ? 1 : d->forms[0].factor);
    vint largest = vi_splat(0);

    for (size_t i = 0; i < blocks; i += LANES) {
        uint8_t padded[sizeof(vint)];
        vint words = vi_splat(0);

        if (bytes > 0 && i + LANES <= blocks) {
            words = load_scales(stored + i * bytes, bytes);
        } else if (bytes > 0) {
            vi_store(padded, words);
            words = load_scales(memcpy(padded, stored + i * bytes, (blocks - i) * bytes), bytes);
        }

        const vfloat scales = vf_mul(vf_mul(scale_values(format, words), tensor_scale), factor);
        repeat_by_octet(d->scales, i, vi_bits(scales), d->block_shift);
        largest = vi_max(largest, vi_magnitude(scales));
        if (d->flag) {
            const vint is_second = vi_greater(words, vi_splat(d->flag - 1));
            const vint shifts =
                vi_select(is_second, vi_splat(d->forms[1].shift), vi_splat(d->forms[0].shift));
            const vfloat steps =
                vf_select(is_second, vf_splat(d->forms[1].factor), vf_splat(d->forms[0].factor));

            repeat_by_octet(d->shifts, i, shifts, d->block_shift);
            repeat_by_octet(d->steps, i, vi_bits(steps), d->block_shift);
        }
    }
    return !vi_any(vi_greater(largest, vi_splat(FP4_F32_INF - 1)));
}

/* Also replaces each code with its entry in the 2-D block's table, which is in E4M3. */
FP4_INLINE bool decode_tables(dequantizer *restrict d, uint8_t *restrict codes,
                              const uint8_t *table, size_t count)
{
    const fp4_format_row *format = d->decoding->format;
    const size_t size = format->info.block_size;
    uint32_t largest = 0;

    for (size_t start = 0; start < count; start += size, table += format->info.scale_bytes) {
        const vint first_four = vi_load_splat(table);
        const vint entries = vi_select(vi_equal(vi_and(lane_numbers(), vi_splat(1)), vi_splat(0)),
                                       first_four, vi_load_splat(table + 4));

        FP4_ROLLED
        for (size_t i = start; i < start + size; i += SPAN_VALUES)
            vi_store(codes + i, vb_look_up(entries, vi_load(codes + i)));
        FP4_ROLLED
        for (size_t col = 0; col < size; col += FP4_TABLE_SPAN) {
            const float scale = fp4_table_scale(format, table, d->decoding->row_in_block, col) *
                                d->decoding->tensor_scale * d->forms[0].factor;

            for (size_t i = 0; i < FP4_TABLE_SPAN / OCTET; i++)
                d->scales[(start + col) / OCTET + i] = scale;
            largest = fp4_max_u32(largest, fp4_magnitude_bits(scale));
        }
    }
    return largest < FP4_F32_INF;
}

/* Where INT4 is the second grid, the first grid's codes are shifted to the top here too. */
FP4_INLINE void look_up_int4(uint8_t *restrict codes, size_t count, const dequantizer *d)
{
    for (size_t i = 0; i < count; i += SPAN_VALUES) {
        const vint nibbles = vi_load(codes + i);
        vint bytes = vb_look_up(vb_repeat(int4_as_e5m2), nibbles);

        if (d->flag)
            bytes = vi_select(
                vi_equal(entries_of_lanes(d->shifts, i, 0, 4), vi_splat(d->forms[1].shift)), bytes,
                vi_left(nibbles, 4));
        vi_store(codes + i, bytes);
    }
}

/* Interleaving stays within sets of 16 bytes. After this, it gives a span's codes in order. */
FP4_INLINE vint before_interleaving(vint bytes)
{
    uint32_t lanes[LANES];

    FP4_UNROLL
    for (uint32_t i = 0; i < LANES; i++)
        lanes[i] = i / 4 * 2 + i % 2 + i / 2 % 2 * (uint32_t)(LANES / 2);
    return LANES == 4 ? bytes : vi_permute(bytes, vi_load(lanes));
}

/* The loop is compiled once for each of these. */
typedef enum decoding_rule {
    DECODE_PLAINLY,
    DECODE_STRADDLING,
    DECODE_TWO_GRIDS /* which may straddle too */
} decoding_rule;

/* The first or the second half of a span's codes, as float16. Their signs are in the top bits. */
FP4_INLINE vint to_float16(vint bytes, size_t half, size_t first, const dequantizer *d,
                           decoding_rule rule)
{
    const vint signs = vi_splat(0x80008000U);

    if (rule == DECODE_TWO_GRIDS) {
        const vint zero = vi_splat(0);
        const vint wide = half ? vb_interleave_high(zero, bytes) : vb_interleave_low(zero, bytes);
        const vint shifts = entries_of_lanes(d->shifts, first, half * 2 * LANES, 2);

        return vi_or(vi_and(wide, signs), vi_right_each(vi_and_not(wide, signs), shifts));
    }

    /* A code with its sign extended has that sign in the top bit after any shift. */
    const vint negative = vb_greater(vi_splat(0), bytes);
    const vint wide =
        half ? vb_interleave_high(bytes, negative) : vb_interleave_low(bytes, negative);
    return vi_and(vi_left(wide, 8 - d->forms[0].shift),
                  vi_or(signs, vi_splat(0x7F007F00U >> d->forms[0].shift)));
}

/* Returns the largest magnitude of each byte's place. */
FP4_INLINE vint decode_spans_of(uint8_t *restrict dst, bool stream, const uint8_t *codes,
                                size_t first, size_t end, const dequantizer *d, fp4_dtype dtype,
                                decoding_rule rule)
{
    vint largest = vi_splat(0);

    for (; first < end; first += SPAN_VALUES, codes += SPAN_VALUES) {
        const vint bytes = before_interleaving(vi_load(codes));

        prefetch((uintptr_t)codes + d->lookahead);
        largest = vb_max(largest, vi_and(bytes, vb_splat(0x7F)));
        FP4_UNROLL
        for (size_t half = 0; half < 2; half++, dst += 2 * LANES * fp4_dtype_size(dtype)) {
            uint16_t halves[2 * LANES];
            vfloat values[2];

            vi_store(halves, to_float16(bytes, half, first, d, rule));
            FP4_UNROLL
            for (size_t i = 0; i < 2; i++) {
                vfloat element = vf_load_f16(halves + i * LANES);

                if (rule == DECODE_TWO_GRIDS)
                    element =
                        vf_mul(element, factors_of_lanes(d->steps, first, 2 * half + i, true));
                values[i] = vf_mul(element, factors_of_lanes(d->scales, first, 2 * half + i,
                                                             rule != DECODE_PLAINLY));
            }
            write_two_vectors(dst, stream, values, (variant){.dtype = dtype});
        }
    }
    return largest;
}

FP4_INLINE vint decode_spans_in(uint8_t *restrict dst, bool stream, const uint8_t *codes,
                                size_t first, size_t end, const dequantizer *d, fp4_dtype dtype)
{
    if (d->flag)
        return decode_spans_of(dst, stream, codes, first, end, d, dtype, DECODE_TWO_GRIDS);
    if (straddles_blocks(d->decoding->format))
        return decode_spans_of(dst, stream, codes, first, end, d, dtype, DECODE_STRADDLING);
    return decode_spans_of(dst, stream, codes, first, end, d, dtype, DECODE_PLAINLY);
}

/*
 * Decodes whole spans, from `first` to `end`. Both pointers are to the first. Returns whether every
 * code was a number.
 */
FP4_NOINLINE bool decode_spans(uint8_t *restrict dst, bool stream, const uint8_t *codes,
                               size_t first, size_t end, const dequantizer *d, fp4_dtype dtype)
{
    const vint largest =
        dtype == FP4_F32    ? decode_spans_in(dst, stream, codes, first, end, d, FP4_F32)
        : dtype == FP4_BF16 ? decode_spans_in(dst, stream, codes, first, end, d, FP4_BF16)
                            : decode_spans_in(dst, stream, codes, first, end, d, FP4_F16);

    return !vi_any(vb_greater(largest, vb_splat((int8_t)d->max_code)));
}

/*
 * Decodes the first `count` of `left` values. It gives up, and returns false, if the result might
 * hold NaN or a scale is too large for its factor. No quantizer writes the first, and no model has
 * the second.
 */
FP4_INLINE bool decode_part(uint8_t *dst, fp4_dtype dtype, bool stream, fp4_blocks src,
                            size_t count, size_t left, dequantizer *d)
{
    const fp4_format_row *format = d->decoding->format;
    const size_t bits = format->info.element_bits;
    const size_t whole = count / SPAN_VALUES * SPAN_VALUES;
    _Alignas(vint) uint8_t room[CHUNK_VALUES];
    const uint8_t *codes = src.codes;

    if (bits < 8) {
        const bool is_looked_up = format->method == FP4_METHOD_TABLE || has_int4(format);
        uint8_t padded[CHUNK_VALUES + sizeof(vint)];
        const size_t bytes = fp4_code_bytes(format, count);

        if ((left - count) / 8 * bits < sizeof(vint)) {
            memset(padded + bytes, 0, sizeof(vint));
            codes = memcpy(padded, codes, bytes);
        }
        unpack_codes(room, codes, bytes * 8 / bits, bits, is_looked_up ? 0 : 8 - (uint32_t)bits);
        codes = room;
        d->lookahead = (uintptr_t)src.codes + CODE_PREFETCH_BYTES - (uintptr_t)room;
    }
    if (format->method == FP4_METHOD_TABLE)
        d->has_finite_scales = decode_tables(d, room, src.scales, count);
    else if (format->scale_type || !d->has_finite_scales) /* Without any, all chunks are alike. */
        d->has_finite_scales = decode_scales(d, src.scales, count);
    if (!d->has_finite_scales)
        return false;
    if (has_int4(format))
        look_up_int4(room, count, d);
    if (!decode_spans(dst, stream, codes, 0, whole, d, dtype))
        return false;
    if (whole == count)
        return true;

    uint8_t last[SPAN_VALUES] = {0};
    uint8_t values[SPAN_VALUES * sizeof(float)];

    memcpy(last, codes + whole, count - whole);
    const bool is_finite = decode_spans(values, false, last, whole, count, d, dtype);
    memcpy(dst + whole * fp4_dtype_size(dtype), values, (count - whole) * fp4_dtype_size(dtype));
    return is_finite;
}

FP4_NOINLINE void dequantize_generally(uint8_t *dst, fp4_dtype dtype, fp4_blocks src, size_t count,
                                       const fp4_decoding *decoding)
{
    const fp4_format_row *format = decoding->format;
    const size_t blocks = CHUNK_VALUES >> fp4_log2(format->info.block_size);
    const bool stream = should_stream(dst, count * fp4_dtype_size(dtype), decoding);
    dequantizer d;

    begin_decoding(&d, decoding);
    for (size_t start = 0, block = 0; start < count; start += CHUNK_VALUES, block += blocks) {
        const size_t size = fp4_min_size(CHUNK_VALUES, count - start);
        const fp4_blocks part = fp4_blocks_after(src, block, format);
        uint8_t *out = dst + start * fp4_dtype_size(dtype);

        if (!decode_part(out, dtype, stream, part, size, count - start, &d))
            fp4_scalar_dequantize(out, dtype, part, size, decoding);
    }
}

#endif
