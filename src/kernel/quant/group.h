/*
 * A group is LANES consecutive blocks. What belongs to a block (its maximum, its scale) has one
 * lane of a vector, and that lane does just what the scalar code does. Elements stay in memory
 * order, so a vector of them lies within one block.
 */
#ifndef FP4_KERNEL_QUANT_GROUP_H
#define FP4_KERNEL_QUANT_GROUP_H

#include "kernel/quant/maxima.h"

/* What a kernel is specialised by. Every field is a constant, so every test of one folds away. */
typedef struct variant {
    const fp4_format_row *format;
    fp4_method method;
    fp4_dtype dtype;
} variant;

/*
 * A scale for each block of a group. Arrays rather than vectors, because the elements need one
 * block's factor in every lane, and a broadcast from memory takes no arithmetic port.
 */
typedef struct candidate {
    uint32_t bytes[LANES]; /* to store */
    float factors[LANES];  /* -y is x times this */
    /* Under FP4_METHOD_DIVISION it only nearly is: -y is x over a divisor. */
    float divisors[LANES];
    float corrections[LANES]; /* what the factor lacks of 1 / divisor */
} candidate;

/* `factors` are those of y itself. */
FP4_INLINE void set_candidate(candidate *out, vint bytes, vfloat factors)
{
    vi_store(out->bytes, bytes);
    vf_store(out->factors, vf_negate(factors));
}

/*
 * A mask of the blocks whose every y rounds to the grid without a clamp. Rounding a scale to three
 * mantissa bits raises y by 1/16 at most, so only tiny and saturated scales fail this.
 */
FP4_INLINE vint stays_on_grid(const candidate *scales, vfloat amax, variant v)
{
    return vf_less(vf_splat(-1.065F * fp4_grid_max(v.format->grid)),
                   vf_mul(amax, vf_load(scales->factors)));
}

FP4_INLINE size_t block_size_of(variant v)
{
    return v.format->info.block_size;
}

FP4_INLINE size_t unquantized_block_bytes(variant v)
{
    return block_size_of(v) * fp4_dtype_size(v.dtype);
}

FP4_INLINE bool has_second_grid(variant v)
{
    return v.format->second_grid != FP4_GRID_NONE;
}

/* LANES values, from `index` on. */
FP4_INLINE vfloat load_values(const uint8_t *src, size_t index, variant v)
{
    return vf_load_as(src, index, v.dtype);
}

/* Stores keep the memory bus busy, so codes must be prefetched well before they are decoded. */
#define CODE_PREFETCH_BYTES 4096

/* A short run cannot repay the partly written lines that streaming starts and ends with. */
#define MIN_STREAM_BYTES 2048

FP4_INLINE bool should_stream(const uint8_t *dst, size_t bytes, const fp4_decoding *decoding)
{
    return decoding->bypass_cache && can_stream_to(dst) && bytes >= MIN_STREAM_BYTES;
}

FP4_INLINE void write_vector(uint8_t *dst, vint bits, bool stream)
{
    if (stream)
        vi_stream(dst, bits);
    else
        vi_store(dst, bits);
}

FP4_INLINE void write_two_vectors(uint8_t *dst, bool stream, const vfloat values[2], variant v)
{
    if (v.dtype == FP4_F32) {
        write_vector(dst, vi_bits(values[0]), stream);
        write_vector(dst + sizeof(vint), vi_bits(values[1]), stream);
    } else {
        write_vector(dst, vf_narrow(values[0], values[1], v.dtype), stream);
    }
}

FP4_INLINE vfloat block_maxima(const uint8_t *src, variant v)
{
    return group_maxima(src, block_size_of(v), v.dtype);
}

#endif
