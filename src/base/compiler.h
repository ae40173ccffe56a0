/*
 * What the library demands of the compiler, and the hints it gives. Its pragmas govern only what
 * follows them, so it must come before any function that does float arithmetic.
 */
#ifndef FP4_BASE_COMPILER_H
#define FP4_BASE_COMPILER_H

#include <float.h>

#if defined(__FAST_MATH__) || defined(_M_FP_FAST) ||                                               \
    (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "libfp4 needs IEEE arithmetic: compile it with -fno-fast-math -ffp-contract=off"
#endif

/* 16 and 32 describe _Float16 arithmetic, and leave float alone. */
#if FLT_EVAL_METHOD != 0 && FLT_EVAL_METHOD != 16 && FLT_EVAL_METHOD != 32
#error "libfp4 needs float operations rounded to float: on 32-bit x86, use -msse2 -mfpmath=sse"
#endif

_Static_assert(sizeof 0.1 == sizeof(double), "compile libfp4 without -fsingle-precision-constant");

/* This is recorded here because gcc's pragmas, below, redefine the macros. */
#if !defined(__OPTIMIZE__) || defined(__NO_INLINE__)
#define FP4_INLINING_IS_OFF
#endif

/*
 * A product and a sum must round separately, but most compilers fuse them by default. Flags that
 * outrank these pragmas are caught in strict_math.h.
 */
#if defined(__clang__)
#pragma clang fp contract(off)
#elif defined(__GNUC__)
#pragma GCC optimize("fp-contract=off")
#elif defined(_MSC_VER)
#pragma fp_contract(off)
#else
#pragma STDC FP_CONTRACT OFF
#endif

/* The kernels are tuned at -O3. No macro tells it from -Og, so gcc is always asked for it. */
#if defined(__GNUC__) && !defined(__clang__) && defined(__OPTIMIZE__) && !defined(FP4_NO_OPTIMIZE)
#pragma GCC optimize("O3")
#endif

/*
 * Kernels are specialised by inlining and unrolling them whole. Without the optimiser that would
 * pile their variables into one enormous stack frame, and under ASan take minutes to compile.
 */
#if defined(__OPTIMIZE__) && !defined(__SANITIZE_ADDRESS__)
#define FP4_SPECIALISES
#ifdef __has_feature
#if __has_feature(address_sanitizer)
#undef FP4_SPECIALISES
#endif
#endif
#endif

/* FP4_INLINE is for functions that constant arguments are meant to specialise. */
#if defined(_MSC_VER)
#define FP4_INLINE static __forceinline
#elif defined(FP4_SPECIALISES)
#define FP4_INLINE static inline __attribute__((always_inline))
#else
#define FP4_INLINE static inline
#endif

/* One copy for all callers. gcc's clones for constant arguments would only take room. */
#if defined(_MSC_VER)
#define FP4_NOINLINE static __declspec(noinline)
#elif defined(__clang__)
#define FP4_NOINLINE static __attribute__((noinline))
#else
#define FP4_NOINLINE static __attribute__((noinline, noclone))
#endif

#ifdef __GNUC__
#define FP4_PREFETCH(address)          __builtin_prefetch(address)
#define FP4_PREFETCH_TO_WRITE(address) __builtin_prefetch(address, 1, 2)
#else
#define FP4_PREFETCH(address)          (void)(address)
#define FP4_PREFETCH_TO_WRITE(address) (void)(address)
#endif

/* Unrolls the next loop, whose count is constant, so that arrays of vectors stay in registers. */
#if defined(FP4_SPECIALISES) && defined(__clang__)
#define FP4_UNROLL _Pragma("clang loop unroll(full)")
#elif defined(FP4_SPECIALISES)
#define FP4_UNROLL _Pragma("GCC unroll 32")
#else
#define FP4_UNROLL
#endif

/* Keeps the next loop one loop, where an array's size would tempt the compiler to copy it out. */
#ifdef __GNUC__
#define FP4_ROLLED _Pragma("GCC unroll 1")
#else
#define FP4_ROLLED
#endif

#define FP4_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#endif
