/*
 * What an instruction set must define for the kernels in this folder. Before including this, its
 * header defines LANES; two types of that many 32-bit lanes, vfloat and vint; and how many
 * REGISTERS there are for them. It may name NARROWER_KERNELS, which then take the short ends of
 * runs.
 *
 * Prefixes say how lanes are read: vf_ as floats, vi_ as 32-bit integers, vh_ as 16-bit ones, vb_
 * as bytes. Integer comparisons, minima and maxima are signed. A mask is a vint whose lanes are all
 * ones or all zeros. Float operations round as the scalar ones do. Pointers need no alignment.
 */
#ifndef FP4_KERNEL_VEC_PRIMITIVES_H
#define FP4_KERNEL_VEC_PRIMITIVES_H

#include "base/bits.h"

#include <stdbool.h>

/*
 * A header sets these to true if it has to emulate vf_fma() or vb_look_up(). Hot loops then avoid
 * them where another way gives the same bits.
 */
#ifndef SLOW_FMA
#define SLOW_FMA false
#endif
#ifndef SLOW_LOOK_UP
#define SLOW_LOOK_UP false
#endif

FP4_INLINE vint vi_bits(vfloat a);
FP4_INLINE vfloat vf_from_bits(vint a);
FP4_INLINE vfloat vf_from_int(vint a);
FP4_INLINE vint vi_from_float(vfloat a); /* to nearest; INT32_MIN if below it */

FP4_INLINE vfloat vf_splat(float a);
FP4_INLINE vfloat vf_add(vfloat a, vfloat b);
FP4_INLINE vfloat vf_sub(vfloat a, vfloat b);
FP4_INLINE vfloat vf_mul(vfloat a, vfloat b);
FP4_INLINE vfloat vf_div(vfloat a, vfloat b);
FP4_INLINE vfloat vf_fma(vfloat a, vfloat b, vfloat c);  /* c + a * b, rounded once */
FP4_INLINE vfloat vf_fnma(vfloat a, vfloat b, vfloat c); /* c - a * b, rounded once */
FP4_INLINE vfloat vf_min(vfloat a, vfloat b);            /* anything, given NaN */
FP4_INLINE vfloat vf_max(vfloat a, vfloat b);            /* likewise; either of two zeros */
FP4_INLINE vint vf_less(vfloat a, vfloat b);             /* false, given NaN */

FP4_INLINE vint vi_splat(uint32_t a);
FP4_INLINE vint vi_add(vint a, vint b);
FP4_INLINE vint vi_sub(vint a, vint b);
FP4_INLINE vint vi_mul(vint a, vint b); /* the low 32 bits */
FP4_INLINE vint vi_and(vint a, vint b);
FP4_INLINE vint vi_and_not(vint a, vint b); /* a & ~b */
FP4_INLINE vint vi_or(vint a, vint b);
FP4_INLINE vint vi_xor(vint a, vint b);
FP4_INLINE vint vi_min(vint a, vint b);
FP4_INLINE vint vi_max(vint a, vint b);
FP4_INLINE vint vi_max_halves(vint a, vint b); /* of each 16-bit half */
FP4_INLINE vint vi_equal(vint a, vint b);
FP4_INLINE vint vi_greater(vint a, vint b);
FP4_INLINE vint vi_select(vint mask, vint a, vint b); /* mask ? a : b */
FP4_INLINE vint vi_left(vint a, uint32_t n);
FP4_INLINE vint vi_right(vint a, uint32_t n); /* zeros come in */
FP4_INLINE vint vi_right_each(vint a, vint n);
FP4_INLINE vint vi_right_signed(vint a, uint32_t n);

FP4_INLINE vint vh_left(vint a, uint32_t n);
FP4_INLINE vint vh_right(vint a, uint32_t n);
FP4_INLINE vint vh_right_signed(vint a, uint32_t n);
FP4_INLINE vfloat vf_from_f16(vint a, size_t which); /* the first LANES of them, or the second */

/* Returns `a`. Compilers keep the computations of such values in the order of these calls. */
FP4_INLINE vint vi_in_order(vint a);

/* Across lanes. */
typedef enum fold {
    FOLD_MAX,
    FOLD_MAX_HALVES,
    FOLD_ADD_FLOATS
} fold;

FP4_INLINE vint vi_fold_each(const vint v[LANES], fold how); /* lane i: all of v[i], in any order */
#ifdef WIDE_VECTORS /* which hold two blocks of 16-bit values */
FP4_INLINE vint vi_fold_each_half(const vint v[LANES / 2], fold how); /* of v[i / 2] */
#endif
FP4_INLINE uint32_t vi_reduce_max(vint a);
FP4_INLINE bool vi_any(vint mask);
FP4_INLINE bool vi_all(vint mask);
FP4_INLINE vint vi_permute(vint a, vint index); /* lane i: a[index[i]], for indexes below LANES */
FP4_INLINE vfloat vf_swap(vfloat a,
                          size_t apart); /* lane i: a[i ^ apart], for a constant power of 2 */

/* Tables. */
FP4_INLINE vfloat vf_look_up_4(const float table[4], vint index); /* by the low two bits */
/* By LANES packed nibbles. In a symmetric table, the second half is the first negated. */
FP4_INLINE vfloat vf_look_up_nibbles(const float table[16], const uint8_t *nibbles,
                                     bool is_symmetric);

/* Bytes, in sets of 16 that do not mix. */
FP4_INLINE vint vb_high_nibbles(vint a);
FP4_INLINE vint vb_repeat(const uint8_t bytes[16]);
FP4_INLINE vint vb_look_up(vint table, vint index); /* indexes of 0 to 15 */
FP4_INLINE vint vb_interleave_low(vint a, vint b);  /* a[0], b[0], ... a[7], b[7] */
FP4_INLINE vint vb_interleave_high(vint a, vint b);
/* Each lane's bytes, which are below 2^bits, as one field of 4 * bits. `bits` is at most 6. */
FP4_INLINE vint vb_join_bits(vint a, uint32_t bits);

/* Memory. Each load reads just LANES values. */
FP4_INLINE vint vi_load(const void *src);
FP4_INLINE vint vi_load_bytes(const void *src); /* unsigned */
FP4_INLINE vint vi_load_signed_bytes(const void *src);
FP4_INLINE vfloat vf_load_bf16(const void *src);
FP4_INLINE vfloat vf_load_f16(const void *src);
/* Lane i of words[j] becomes the j-th four bytes at src + i * stride. */
FP4_INLINE void vi_load_columns(vint words[4], const uint8_t *src, size_t stride);
FP4_INLINE void vi_store(void *dst, vint a);
FP4_INLINE void vi_store_bytes(void *dst, vint a); /* lanes of 0 to 255 */
FP4_INLINE void prefetch(uintptr_t address);       /* any address, valid or not */

/* Stores that go around the cache. Other threads may not see them until finish_streaming(). */
FP4_INLINE bool can_stream_to(const void *dst);
FP4_INLINE void vi_stream(void *dst, vint a);
FP4_INLINE void finish_streaming(void);

/* Two vectors into one of 16-bit values, in memory order. */
FP4_INLINE vint vi_narrow(vint first, vint second); /* lanes of 0 to 65535 */
FP4_INLINE vint vf_narrow_to_f16(vfloat first, vfloat second);

/*
 * Four vectors into one of bytes. The order of the bytes is the instruction set's own affair: the
 * same for both functions, and undone by vb_to_nibbles() and by vb_to_memory_order().
 */
FP4_INLINE vint vb_from_ints(const vint v[4]);      /* saturating */
FP4_INLINE vint vb_from_low_bytes(const vint v[4]); /* of negative lanes with a zero second byte */
FP4_INLINE vint vb_splat(int8_t a);
FP4_INLINE vint vb_sub(vint a, vint b);
FP4_INLINE vint vb_max(vint a, vint b);
FP4_INLINE vint vb_greater(vint a, vint b);
FP4_INLINE vint vb_to_nibbles(vint first, vint second); /* bytes of 0 to 15, low nibble first */
FP4_INLINE vint vb_to_memory_order(vint a);

/* The rest follow from those. */

FP4_INLINE vfloat vf_load(const void *src)
{
    return vf_from_bits(vi_load(src));
}

/* The bytes of a wider vector beyond those are anything. */
#ifdef WIDE_VECTORS
FP4_INLINE vint vb_load_at_most_32(const void *src);
#else
FP4_INLINE vint vb_load_at_most_32(const void *src)
{
    return vi_load(src);
}
#endif

/* c + a * b in the fastest way, rounded once or twice. It is for exact products and estimates. */
FP4_INLINE vfloat vf_mul_add(vfloat a, vfloat b, vfloat c)
{
    return SLOW_FMA ? vf_add(vf_mul(a, b), c) : vf_fma(a, b, c);
}

/* The same for c - a * b. */
FP4_INLINE vfloat vf_mul_sub(vfloat a, vfloat b, vfloat c)
{
    return SLOW_FMA ? vf_sub(c, vf_mul(a, b)) : vf_fnma(a, b, c);
}

/* vf_fma() for a hot loop, which may know that the unrounded result fits a double. */
FP4_INLINE vfloat vf_fma_in_loop(vfloat a, vfloat b, vfloat c, bool fits_double);
#if !SLOW_FMA
FP4_INLINE vfloat vf_fma_in_loop(vfloat a, vfloat b, vfloat c, bool fits_double)
{
    (void)fits_double;
    return vf_fma(a, b, c);
}
#endif

FP4_INLINE vint lane_numbers(void)
{
    static const uint32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

    return vi_load(numbers);
}

FP4_INLINE vint vi_load_splat(const void *src)
{
    float word; /* compilers broadcast a float straight from memory, and an integer not always */

    memcpy(&word, src, sizeof word);
    return vi_bits(vf_splat(word));
}

FP4_INLINE void vf_store(void *dst, vfloat a)
{
    vi_store(dst, vi_bits(a));
}

FP4_INLINE vint vi_magnitude(vfloat a)
{
    return vi_and(vi_bits(a), vi_splat(FP4_F32_MAGNITUDE));
}

FP4_INLINE vfloat vf_abs(vfloat a)
{
    return vf_from_bits(vi_magnitude(a));
}

FP4_INLINE vint vi_combine(fold how, vint a, vint b)
{
    if (how == FOLD_ADD_FLOATS)
        return vi_bits(vf_add(vf_from_bits(a), vf_from_bits(b)));
    return how == FOLD_MAX ? vi_max(a, b) : vi_max_halves(a, b);
}

FP4_INLINE vfloat vf_negate(vfloat a)
{
    return vf_from_bits(vi_xor(vi_bits(a), vi_splat(FP4_F32_SIGN)));
}

FP4_INLINE vfloat vf_select(vint mask, vfloat a, vfloat b)
{
    return vf_from_bits(vi_select(mask, vi_bits(a), vi_bits(b)));
}

FP4_INLINE vfloat vf_with_standard_nan(vfloat a)
{
    return vf_from_bits(vi_select(vi_greater(vi_magnitude(a), vi_splat(FP4_F32_INF)),
                                  vi_splat(FP4_F32_NAN), vi_bits(a)));
}

/* For floats with a clear sign bit. As integers, they leave the multipliers' ports free. */
FP4_INLINE vfloat vf_min_positive(vfloat a, vfloat b)
{
    return vf_from_bits(vi_min(vi_bits(a), vi_bits(b)));
}

FP4_INLINE vfloat vf_max_positive(vfloat a, vfloat b)
{
    return vf_from_bits(vi_max(vi_bits(a), vi_bits(b)));
}

#endif
