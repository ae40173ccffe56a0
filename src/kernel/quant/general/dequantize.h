/*
 * Decoding in any format but int8_g32, in memory order. A vector must lie within a block, so wider
 * ones leave this to their NARROWER_KERNELS.
 */
#ifndef FP4_KERNEL_QUANT_GENERAL_DEQUANTIZE_H
#define FP4_KERNEL_QUANT_GENERAL_DEQUANTIZE_H

#include "kernel/quant/arrays.h"
#include "kernel/quant/scale_values.h"

#ifdef NARROWER_KERNELS
#define dequantize_generally NARROWER_KERNELS.dequantize
#else

/* NOLINTNEXTLINE(misc-redundant-expression): they are equal only for some backends */
_Static_assert(LANES <= FP4_MIN_BLOCK_SIZE, "a vector has one scale");

#define CHUNK_VALUES   ((size_t)512)
#define OVERREAD_BYTES FP4_MAX_BLOCK_SIZE /* at most, past the last code */
#define OCTET_VECTORS  (8 / LANES)        /* eight codes are a whole number of bytes */

/* Brings each of eight codes to the low bits of a lane. */
typedef struct unpacker {
    vint bytes[OCTET_VECTORS];
    vint shifts[OCTET_VECTORS];
    vint mask;
    size_t bits;
} unpacker;

FP4_INLINE unpacker unpacker_for(size_t bits)
{
    unpacker u = {.mask = vi_splat((1U << bits) - 1), .bits = bits};

    for (size_t i = 0; i < OCTET_VECTORS; i++) {
        const vint first_bits = vi_mul(vi_add(lane_numbers(), vi_splat((uint32_t)(i * LANES))),
                                       vi_splat((uint32_t)bits));

        u.bytes[i] = vi_add(vi_mul(vi_right(first_bits, 3), vi_splat(0x0101)), vi_splat(0x0100));
        u.shifts[i] = vi_and(first_bits, vi_splat(7));
    }
    return u;
}

/* From `index` on. */
FP4_INLINE vint unpack(const uint8_t *codes, size_t index, const unpacker *u)
{
    const size_t part = index / LANES % OCTET_VECTORS;
    const vint pairs = vb_look_up(vb_repeat(codes + index / 8 * u->bits), u->bytes[part]);

    return vi_and(vi_right_each(pairs, u->shifts[part]), u->mask);
}

FP4_INLINE void store_product(uint8_t *dst, size_t index, vint element, vfloat step, vfloat scale)
{
    vf_store(dst + index * sizeof(float),
             vf_with_standard_nan(vf_mul(vf_mul(vf_from_bits(element), step), scale)));
}

FP4_INLINE void decode_tiles(uint8_t *dst, fp4_blocks src, size_t count, const unpacker *u,
                             const fp4_decoding *decoding)
{
    const fp4_format_row *format = decoding->format;

    for (size_t start = 0; start < count; start += FP4_TABLE_SPAN) {
        const uint8_t *tile =
            src.scales + start / format->info.block_size * format->info.scale_bytes;
        const float scale =
            fp4_table_scale(format, tile, decoding->tile_row, start % format->info.block_size) *
            decoding->tensor_scale;
        uint8_t entry_codes[16] = {0};

        memcpy(entry_codes, tile, FP4_TABLE_ENTRIES);
        FP4_ROLLED
        for (size_t i = start; i < start + FP4_TABLE_SPAN; i += LANES) {
            const vint entries = vb_look_up(vb_repeat(entry_codes), unpack(src.codes, i, u));
            store_product(dst, i, minifloat_decode(&fp4_minifloats[FP4_E4M3], entries), vf_splat(1),
                          vf_splat(scale));
        }
    }
}

/* Each block's scale, times the tensor scale. */
FP4_INLINE void decode_scales(float *dst, const uint8_t *scales, size_t blocks,
                              const fp4_decoding *decoding)
{
    const fp4_format_row *format = decoding->format;

    FP4_ROLLED
    for (size_t first = 0; first < blocks; first += LANES) {
        uint32_t words[LANES] = {0};

        if (format->info.scale_bytes == 1 && first + LANES <= blocks) {
            vi_store(words, vi_load_bytes(scales + first));
        } else {
            FP4_ROLLED
            for (size_t i = first; i < fp4_min_size(first + LANES, blocks); i++)
                words[i - first] = fp4_load_scale(format, scales, i);
        }
        vf_store(dst + first,
                 vf_mul(scale_values(format, vi_load(words)), vf_splat(decoding->tensor_scale)));
    }
}

/* The value of each code of a grid of 6 bits or fewer. It has no NaN, and needs no test for one. */
typedef struct small_grid {
    vint magnitude_mask;
    vint first_normal; /* code */
    vint rebias;
    vfloat least;
    vfloat step;
    uint32_t mantissa_shift;
    uint32_t sign_shift;
    bool is_twos_complement;
} small_grid;

FP4_INLINE small_grid small_grid_of(fp4_grid grid, size_t bits, float step)
{
    const fp4_minifloat *type = fp4_grids[grid].type;

    return (small_grid){vi_splat(type->sign_bit - 1),
                        vi_splat(1U << type->mantissa_bits),
                        vi_splat((FP4_F32_BIAS - type->bias) << FP4_F32_MANTISSA_BITS),
                        vf_splat(fp4_minifloat_least(type)),
                        vf_splat(step),
                        FP4_F32_MANTISSA_BITS - type->mantissa_bits,
                        32 - (uint32_t)bits,
                        grid == FP4_GRID_INT4};
}

FP4_INLINE vint decode_small(vint codes, const small_grid *grid)
{
    if (grid->is_twos_complement)
        return vi_bits(vf_from_int(vi_sub(vi_xor(codes, vi_splat(8)), vi_splat(8))));

    const vint magnitude = vi_and(codes, grid->magnitude_mask);
    const vint size = vi_select(vi_greater(grid->first_normal, magnitude),
                                vi_bits(vf_mul(vf_from_int(magnitude), grid->least)),
                                vi_add(vi_left(magnitude, grid->mantissa_shift), grid->rebias));
    return vi_or(size, vi_left(vi_xor(codes, magnitude), grid->sign_shift));
}

FP4_INLINE void decode_blocks(uint8_t *dst, fp4_blocks src, size_t count, const unpacker *u,
                              const fp4_decoding *decoding)
{
    const fp4_format_row *format = decoding->format;
    const size_t size = format->info.block_size;
    const size_t blocks = fp4_divide_up(count, size);
    const uint32_t flag = fp4_second_grid_flag(format);
    float scales[CHUNK_VALUES / FP4_MIN_BLOCK_SIZE];
    const fp4_minifloat type = *fp4_grids[format->grid].type; /* which no store can change */
    small_grid grids[2];

    decode_scales(scales, src.scales, blocks, decoding);
    for (size_t block = 0, i = 0; u->bits == 8 && block < blocks; block++)
        for (; i < (block + 1) * size; i += LANES)
            store_product(dst, i, minifloat_decode(&type, vi_load_bytes(src.codes + i)),
                          vf_splat(1), vf_splat(scales[block]));
    if (u->bits == 8)
        return;

    grids[0] = small_grid_of(format->grid, u->bits, 1);
    if (flag)
        grids[1] = small_grid_of(format->second_grid, u->bits, fp4_second_grid_step(format));
    for (size_t block = 0, i = 0; block < blocks; block++) {
        const small_grid *grid = &grids[flag && src.scales[block] & flag];

        for (; i < (block + 1) * size; i += LANES)
            store_product(dst, i, decode_small(unpack(src.codes, i, u), grid), grid->step,
                          vf_splat(scales[block]));
    }
}

FP4_SHARED void dequantize_generally(uint8_t *dst, fp4_dtype dtype, fp4_blocks src, size_t count,
                                     const fp4_decoding *decoding)
{
    const fp4_format_row *format = decoding->format;
    const unpacker u = unpacker_for(format->info.element_bits);
    uint8_t codes[CHUNK_VALUES + OVERREAD_BYTES];
    float values[CHUNK_VALUES];

    for (size_t start = 0; start < count; start += CHUNK_VALUES) {
        const size_t size = fp4_min_size(CHUNK_VALUES, count - start);
        const size_t bytes = fp4_code_bytes(format, size);
        const bool is_direct = dtype == FP4_F32 && size % FP4_MAX_BLOCK_SIZE == 0;
        uint8_t *out = is_direct ? dst + start * sizeof(float) : (uint8_t *)values;
        fp4_blocks chunk = fp4_blocks_after(src, start / format->info.block_size, format);

        if (count - start < CHUNK_VALUES + FP4_MAX_BLOCK_SIZE && !(is_direct && u.bits == 8)) {
            memset(codes + bytes, 0, OVERREAD_BYTES);
            chunk.codes = memcpy(codes, chunk.codes, bytes);
        }
        if (format->method == FP4_METHOD_TABLE)
            decode_tiles(out, chunk, size, &u, decoding);
        else
            decode_blocks(out, chunk, size, &u, decoding);
        if (!is_direct)
            narrow(dst + start * fp4_dtype_size(dtype), dtype, values, size);
    }
}

#endif
#endif
