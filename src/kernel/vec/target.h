/*
 * Lets a backend's source file choose its own instruction set, so that it needs no flags. The file
 * puts all of its functions, those from our headers included, between FP4_BEGIN_TARGET and
 * FP4_END_TARGET. None of them may run before the CPU has been checked.
 */
#ifndef FP4_KERNEL_VEC_TARGET_H
#define FP4_KERNEL_VEC_TARGET_H

#include "base/architecture.h"
#include "base/compiler.h"

/* Without inlining, memcpy's included, the kernels are up to a hundred times slower. */
#if (defined(FP4_X86_64) || defined(FP4_AARCH64) || defined(FP4_PORTABLE)) &&                      \
    !defined(FP4_NO_OPTIMIZE)
#ifdef FP4_INLINING_IS_OFF
#error "libfp4 needs the optimiser: use -O2 without -fno-inline, or define FP4_NO_OPTIMIZE"
#endif
#ifdef __has_builtin
#if !__has_builtin(memcpy)
#error "libfp4 needs a built-in memcpy: use neither -fno-builtin nor -ffreestanding"
#endif
#endif
#endif

/* On Windows, gcc spills vectors to a stack that it cannot align (its bug 54412). */
#if defined(FP4_X86_64) && (defined(_WIN32) || defined(__CYGWIN__)) && !defined(__clang__) &&      \
    !defined(FP4_UNALIGNED_MOVES)
#error "on Windows, gcc needs -Wa,-muse-unaligned-vector-move -DFP4_UNALIGNED_MOVES for libfp4"
#endif

#define FP4_PRAGMA(text) _Pragma(#text)

#ifdef __clang__
#define FP4_BEGIN_TARGET(features)                                                                 \
    FP4_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define FP4_END_TARGET FP4_PRAGMA(clang attribute pop)
#else
#define FP4_BEGIN_TARGET(features) FP4_PRAGMA(GCC push_options) FP4_PRAGMA(GCC target(features))
#define FP4_END_TARGET             FP4_PRAGMA(GCC pop_options)
#endif

#endif
