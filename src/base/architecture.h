/*
 * Which SIMD backends the library holds. The compiler's own macros decide, so that no build can
 * lose the backends by leaving out a flag. Defining FP4_NO_SIMD asks for the scalar core alone,
 * and FP4_NO_PORTABLE leaves out the portable backend.
 */
#ifndef FP4_BASE_ARCHITECTURE_H
#define FP4_BASE_ARCHITECTURE_H

#if defined(FP4_NO_SIMD)
/* The scalar core needs nothing here. */
#elif defined(__x86_64__) && defined(__GNUC__)
#define FP4_X86_64
#elif defined(__AARCH64EL__) && defined(__ARM_NEON) &&                                             \
    ((defined(__GNUC__) && __GNUC__ >= 10) || (defined(__clang__) && __clang_major__ >= 12))
#define FP4_AARCH64
#elif defined(__x86_64__) || defined(_M_X64) || defined(__AARCH64EL__) || defined(_M_ARM64)
#error "libfp4's SIMD needs gcc 10 or clang 12: define FP4_NO_SIMD for the far slower scalar core"
#endif

/*
 * The portable backend needs the vector extensions of gcc 10 or clang 12, and a vector unit:
 * without one it takes minutes to compile. That of 32-bit Arm will not do, as it flushes
 * subnormals. The kernels read a lane's bytes in little-endian order.
 */
#if !defined(FP4_NO_SIMD) && !defined(FP4_NO_PORTABLE) && defined(__GNUC__) &&                     \
    (__GNUC__ >= 10 || (defined(__clang__) && __clang_major__ >= 12)) &&                           \
    __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ &&                                                   \
    (defined(__SSE2__) || defined(FP4_AARCH64) || defined(__riscv_v) ||                            \
     defined(__wasm_simd128__) || defined(__VSX__) || defined(__loongarch_sx))
#define FP4_PORTABLE
#endif

/* Older compilers, and Apple's, cannot ask the CPU whether it has AVX-VNNI. */
#if defined(FP4_X86_64) && !defined(__apple_build_version__) &&                                    \
    (__GNUC__ >= 11 || (defined(__clang__) && __clang_major__ >= 19))
#define FP4_AVX_VNNI
#endif

#endif
