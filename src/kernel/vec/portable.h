/*
 * The vector primitives for any little-endian CPU, in the vector extensions of gcc and clang.
 * kernel/vec/primitives.h gives their contracts.
 */
#ifndef FP4_KERNEL_VEC_PORTABLE_H
#define FP4_KERNEL_VEC_PORTABLE_H

#include "kernel/vec/portable_target.h"

#define LANES     ((size_t)4)
#define REGISTERS ((size_t)16)

/* The declarations need the names above. */
#include "kernel/vec/primitives.h"

/* clang-format off */
FP4_INLINE vint   vi_bits(vfloat a)                   { return (vint)a; }
FP4_INLINE vfloat vf_from_bits(vint a)                { return (vfloat)a; }
FP4_INLINE vfloat vf_from_int(vint a)                 { return __builtin_convertvector(a, vfloat); }

FP4_INLINE vfloat vf_splat(float a)                   { return (vfloat){a, a, a, a}; }
FP4_INLINE vfloat vf_add(vfloat a, vfloat b)          { return a + b; }
FP4_INLINE vfloat vf_sub(vfloat a, vfloat b)          { return a - b; }
FP4_INLINE vfloat vf_mul(vfloat a, vfloat b)          { return a * b; }
FP4_INLINE vfloat vf_div(vfloat a, vfloat b)          { return a / b; }
FP4_INLINE vfloat vf_fnma(vfloat a, vfloat b, vfloat c){ return vf_fma(-a, b, c); }
FP4_INLINE vfloat vf_min(vfloat a, vfloat b)          { return vf_select(a < b, a, b); }
FP4_INLINE vfloat vf_max(vfloat a, vfloat b)          { return vf_select(a > b, a, b); }
FP4_INLINE vint   vf_less(vfloat a, vfloat b)         { return a < b; }

FP4_INLINE vint   vi_splat(uint32_t a)                { return (vint)(vuint){a, a, a, a}; }
FP4_INLINE vint   vi_add(vint a, vint b)              { return (vint)((vuint)a + (vuint)b); }
FP4_INLINE vint   vi_sub(vint a, vint b)              { return (vint)((vuint)a - (vuint)b); }
FP4_INLINE vint   vi_mul(vint a, vint b)              { return (vint)((vuint)a * (vuint)b); }
FP4_INLINE vint   vi_and(vint a, vint b)              { return a & b; }
FP4_INLINE vint   vi_and_not(vint a, vint b)          { return a & ~b; }
FP4_INLINE vint   vi_or(vint a, vint b)               { return a | b; }
FP4_INLINE vint   vi_xor(vint a, vint b)              { return a ^ b; }
FP4_INLINE vint   vi_min(vint a, vint b)              { return vi_select(a > b, b, a); }
FP4_INLINE vint   vi_max(vint a, vint b)              { return vi_select(a > b, a, b); }
FP4_INLINE vint   vi_equal(vint a, vint b)            { return a == b; }
FP4_INLINE vint   vi_greater(vint a, vint b)          { return a > b; }
FP4_INLINE vint   vi_select(vint mask, vint a, vint b){ return (mask & a) | (~mask & b); }
FP4_INLINE vint   vi_left(vint a, uint32_t n)         { return (vint)((vuint)a << n); }
FP4_INLINE vint   vi_right(vint a, uint32_t n)        { return (vint)((vuint)a >> n); }
FP4_INLINE vint   vi_right_each(vint a, vint n)       { return (vint)((vuint)a >> (vuint)(n & 31)) & ((n & ~31) == 0); }
FP4_INLINE vint   vi_right_signed(vint a, uint32_t n) { return a >> (int32_t)n; }
FP4_INLINE vint   vh_left(vint a, uint32_t n)         { return (vint)((vuhalf)a << (uint16_t)n); }
FP4_INLINE vint   vh_right(vint a, uint32_t n)        { return (vint)((vuhalf)a >> (uint16_t)n); }
FP4_INLINE vint   vh_right_signed(vint a, uint32_t n) { return (vint)((vhalf)a >> (int16_t)n); }
FP4_INLINE bool   vi_any(vint mask)                   { return any_lane(mask); }
FP4_INLINE bool   vi_all(vint mask)                   { return !any_lane(~mask); }

FP4_INLINE vint   vb_splat(int8_t a)                  { return vi_splat((uint8_t)a * 0x01010101U); }
FP4_INLINE vint   vb_sub(vint a, vint b)              { return (vint)((vubyte)a - (vubyte)b); }
FP4_INLINE vint   vb_max(vint a, vint b)              { return vi_select(vb_greater(a, b), a, b); }
FP4_INLINE vint   vb_greater(vint a, vint b)          { return (vint)((vbyte)a > (vbyte)b); }
FP4_INLINE vint   vb_high_nibbles(vint a)             { return vh_right(a, 4) & vb_splat(0xF); }
FP4_INLINE vint   vb_repeat(const uint8_t bytes[16])  { return vi_load(bytes); }
FP4_INLINE vint   vb_look_up(vint table, vint index)  { return shuffle_bytes(table, index); }
FP4_INLINE vint   vb_interleave_low(vint a, vint b)   { return SHUFFLE(vbyte, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23); }
FP4_INLINE vint   vb_interleave_high(vint a, vint b)  { return SHUFFLE(vbyte, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31); }
FP4_INLINE vint   vb_to_memory_order(vint a)          { return a; }
FP4_INLINE vint   interleave_halves(vint a, vint b)   { return SHUFFLE(vhalf, a, b, 0, 8, 1, 9, 2, 10, 3, 11); }

FP4_INLINE void   vi_store(void *dst, vint a)         { memcpy(dst, &a, sizeof a); }
FP4_INLINE void   prefetch(uintptr_t address)         { __builtin_prefetch((const void *)address); }

FP4_INLINE bool   can_stream_to(const void *dst)      { (void)dst; return false; }
FP4_INLINE void   vi_stream(void *dst, vint a)        { vi_store(dst, a); }
FP4_INLINE void   finish_streaming(void)              {}
/* clang-format on */

FP4_INLINE vint vi_in_order(vint a)
{
#ifdef __SSE2__
    __asm__ volatile("" : "+x"(a));
#endif
    return a;
}

FP4_INLINE vint vi_max_halves(vint a, vint b)
{
    return vi_select((vint)((vhalf)a > (vhalf)b), a, b);
}

FP4_INLINE vint vi_from_float(vfloat a)
{
#ifdef __SSE2__
    return (vint)_mm_cvtps_epi32(a);
#else
    /*
     * A cast would truncate, and QEMU 7 aborts on the RISC-V instruction for it. So the adder
     * rounds, first to a multiple of 2^16 and then the rest, and leaves each in a sum's low bits.
     */
    const vfloat high = a + 0x1.8p39F;
    const vfloat low = a - (high - 0x1.8p39F) + 0x1.8p23F;
    const vint whole =
        vi_add(vi_left((vint)high, 16), vi_sub((vint)low, (vint)vf_splat(0x1.8p23F)));

    return vi_select(vf_abs(a) < 0x1p31F, whole, vi_splat(FP4_F32_SIGN));
#endif
}

#if SLOW_FMA

FP4_NOINLINE __attribute__((const, cold)) vfloat fma_by_lanes(vfloat a, vfloat b, vfloat c)
{
    for (size_t i = 0; i < LANES; i++)
        c[i] = fp4_fma(a[i], b[i], c[i]);
    return c;
}

/*
 * In doubles the product is exact. Rounding the sum to double and then to float goes wrong only if
 * the first rounding changes it, and lands halfway between two floats. The low 28 bits of such a
 * double are zeros, whether those floats are normal or not. Neither condition is rare alone, but
 * both together are.
 */
FP4_INLINE vfloat vf_fma_in_loop(vfloat a, vfloat b, vfloat c, bool fits_double)
{
    vdouble sums[2];
    vint changed[2];

    FP4_UNROLL
    for (size_t i = 0; i < 2; i++) {
        const vdouble product = to_doubles(a, i) * to_doubles(b, i);
        const vdouble addend = to_doubles(c, i);

        sums[i] = product + addend;
        /* Taking away the larger term is exact. */
        changed[i] = (vint)(sums[i] - addend != product) | (vint)(sums[i] - product != addend);
    }

    const vint may_tie = vi_left(SHUFFLE(vint, sums[0], sums[1], 0, 2, 4, 6), 4) == 0;
    if (!fits_double && vi_any(may_tie & SHUFFLE(vint, changed[0], changed[1], 0, 2, 4, 6)))
        return fma_by_lanes(a, b, c);
    return from_doubles(sums[0], sums[1]);
}

/* Inlined everywhere, it would more than double the size of the kernels. */
FP4_NOINLINE __attribute__((const)) vfloat fma_in_doubles(vfloat a, vfloat b, vfloat c)
{
    return vf_fma_in_loop(a, b, c, false);
}

FP4_INLINE vfloat vf_fma(vfloat a, vfloat b, vfloat c)
{
    return fma_in_doubles(a, b, c);
}

#else

FP4_INLINE vfloat vf_fma(vfloat a, vfloat b, vfloat c)
{
#ifdef __has_builtin
#if __has_builtin(__builtin_elementwise_fma)
    return __builtin_elementwise_fma(a, b, c);
#endif
#endif
    return (vfloat){fp4_fma(a[0], b[0], c[0]), fp4_fma(a[1], b[1], c[1]), fp4_fma(a[2], b[2], c[2]),
                    fp4_fma(a[3], b[3], c[3])};
}

#endif

FP4_INLINE vint combine_pairs(fold how, vint a, vint b)
{
    return vi_combine(how, SHUFFLE(vint, a, b, 0, 2, 4, 6), SHUFFLE(vint, a, b, 1, 3, 5, 7));
}

FP4_INLINE vint vi_fold_each(const vint v[LANES], fold how)
{
    return combine_pairs(how, combine_pairs(how, v[0], v[1]), combine_pairs(how, v[2], v[3]));
}

FP4_INLINE vfloat vf_swap(vfloat a, size_t apart)
{
    return (vfloat)(apart == 2 ? SHUFFLE(vint, a, a, 2, 3, 0, 1) : SHUFFLE(vint, a, a, 1, 0, 3, 2));
}

FP4_INLINE uint32_t vi_reduce_max(vint a)
{
    a = vi_max(a, (vint)vf_swap((vfloat)a, 2));
    return (uint32_t)vi_max(a, (vint)vf_swap((vfloat)a, 1))[0];
}

FP4_INLINE vint vi_permute(vint a, vint index)
{
    index &= 3;
    return (vint){a[index[0]], a[index[1]], a[index[2]], a[index[3]]};
}

FP4_INLINE vfloat vf_look_up_4(const float table[4], vint index)
{
    const vint is_odd = vi_left(index, 31) >> 31;

    return vf_select(vi_left(index, 30) >> 31,
                     vf_select(is_odd, vf_splat(table[3]), vf_splat(table[2])),
                     vf_select(is_odd, vf_splat(table[1]), vf_splat(table[0])));
}

FP4_INLINE vfloat vf_look_up_nibbles(const float table[16], const uint8_t *nibbles,
                                     bool is_symmetric)
{
    (void)is_symmetric;
    return (vfloat){table[nibbles[0] & 0xF], table[nibbles[0] >> 4], table[nibbles[1] & 0xF],
                    table[nibbles[1] >> 4]};
}

FP4_INLINE vint vb_join_bits(vint a, uint32_t bits)
{
    const vint even = a & 0x00FF00FF;

    return multiply_pairs(even | vi_right(a ^ even, 8 - bits), vi_splat(1 | 0x10000U << 2 * bits));
}

FP4_INLINE vint vi_load(const void *src)
{
    vint a;

    memcpy(&a, src, sizeof a);
    return a;
}

FP4_INLINE vint vi_load_bytes(const void *src)
{
    int32_t word;

    memcpy(&word, src, sizeof word);
    return interleave_halves(vb_interleave_low((vint){word}, vi_splat(0)), vi_splat(0));
}

FP4_INLINE vint vi_load_signed_bytes(const void *src)
{
    return vi_left(vi_load_bytes(src), 24) >> 24;
}

FP4_INLINE vint load_four_halves(const void *src)
{
    uint64_t halves;

    memcpy(&halves, src, sizeof halves);
    return (vint)(vulong){halves};
}

FP4_INLINE vfloat vf_load_bf16(const void *src)
{
    return (vfloat)interleave_halves(vi_splat(0), load_four_halves(src));
}

FP4_INLINE vfloat vf_load_f16(const void *src)
{
    return vf_from_f16(load_four_halves(src), 0);
}

/* Between f16 and float32: the bits that the mantissa moves by, and the change of exponent. */
#define F16_SHIFT  13
#define F16_REBIAS ((FP4_F32_BIAS - 15) << FP4_F32_MANTISSA_BITS)

/* It does no arithmetic on subnormal floats, which is slow on many CPUs. */
FP4_INLINE vfloat vf_from_f16(vint a, size_t which)
{
    const vint top = interleave_halves(vi_splat(0), which ? (vint)vf_swap((vfloat)a, 2) : a);
    const vint size = top & INT32_MAX;
    const vfloat normal = (vfloat)((size >> (16 - F16_SHIFT)) + F16_REBIAS);
    /* A subnormal code has a leading 1 too many, and doubling and subtracting takes that away. */
    const vint finite = (vint)vf_min(normal, normal + normal - 0x1p-14F);

    return (vfloat)(finite | ((size > 0x7BFFFFFF) & vi_splat(FP4_F32_INF)) | (top ^ size));
}

FP4_INLINE vint round_to_f16(vfloat a)
{
    const vint size = vi_magnitude(a);
    const vint finite = (vint)vf_min((vfloat)size, vf_splat(0x1p16F)); /* which becomes Inf */
    const vint normal = (finite - F16_REBIAS + 0xFFF + (finite >> F16_SHIFT & 1)) >> F16_SHIFT;
    /* The last place of 0.5 is the step of subnormal codes. */
    const vint subnormal = (vint)((vfloat)finite + 0.5F) - (vint)vf_splat(0.5F);
    const vint nan = (size > vi_splat(FP4_F32_INF)) & (0x200 | (size >> F16_SHIFT & 0x3FF));

    return vi_select((vfloat)finite < 0x1p-14F, subnormal, normal) | nan | ((vint)a ^ size) >> 16;
}

FP4_NOINLINE __attribute__((const, unused)) vint narrow_to_f16(vfloat first, vfloat second)
{
    return saturate_words(round_to_f16(first), round_to_f16(second));
}

FP4_INLINE vint vf_narrow_to_f16(vfloat first, vfloat second)
{
    return narrow_to_f16(first, second);
}

FP4_INLINE void vi_load_columns(vint words[4], const uint8_t *src, size_t stride)
{
    vint low[2];
    vint high[2];

    FP4_UNROLL
    for (size_t i = 0; i < 2; i++) {
        const vint upper = vi_load(src + 2 * i * stride);
        const vint lower = vi_load(src + (2 * i + 1) * stride);

        low[i] = SHUFFLE(vint, upper, lower, 0, 4, 1, 5);
        high[i] = SHUFFLE(vint, upper, lower, 2, 6, 3, 7);
    }
    words[0] = SHUFFLE(vint, low[0], low[1], 0, 1, 4, 5);
    words[1] = SHUFFLE(vint, low[0], low[1], 2, 3, 6, 7);
    words[2] = SHUFFLE(vint, high[0], high[1], 0, 1, 4, 5);
    words[3] = SHUFFLE(vint, high[0], high[1], 2, 3, 6, 7);
}

FP4_INLINE void vi_store_bytes(void *dst, vint a)
{
    const vint halves = pack_halves(a, a);
    const int32_t bytes = pack_halves(halves, halves)[0];

    memcpy(dst, &bytes, sizeof bytes);
}

FP4_INLINE vint vi_narrow(vint first, vint second)
{
    return even_halves(first, second);
}

FP4_INLINE vint vb_from_ints(const vint v[4])
{
    return saturate_halves(saturate_words(v[0], v[1]), saturate_words(v[2], v[3]));
}

FP4_INLINE vint vb_from_low_bytes(const vint v[4])
{
    return pack_halves(pack_halves(v[0], v[1]), pack_halves(v[2], v[3]));
}

FP4_INLINE vint vb_to_nibbles(vint first, vint second)
{
    return pack_halves((first | vh_right(first, 4)) & 0x00FF00FF,
                       (second | vh_right(second, 4)) & 0x00FF00FF);
}

#endif
