/* Where work runs: which instructions, and on whose threads. Neither changes a result. */
#ifndef FP4_EXECUTION_H
#define FP4_EXECUTION_H

#include <fp4/linkage.h>

#include <stdbool.h>
#include <stddef.h>

FP4_BEGIN_DECLS

typedef enum fp4_backend {
    FP4_BACKEND_AUTO = 0,   /* the fastest that is available */
    FP4_BACKEND_SCALAR = 1, /* standard C: the reference */
    /* These use the CPU's extensions for dot products, if it has any. */
    FP4_BACKEND_AVX2 = 2,   /* x86-64 with AVX2, FMA and F16C; AVX-VNNI */
    FP4_BACKEND_AVX512 = 3, /* with AVX-512 F, BW and VL too; VNNI */
    FP4_BACKEND_NEON = 4,   /* AArch64; dotprod and i8mm */
    /* The same without their dot-product extensions, to test what older CPUs run. */
    FP4_BACKEND_AVX2_BASE = 5,
    FP4_BACKEND_AVX512_BASE = 6,
    FP4_BACKEND_NEON_BASE = 7,
    /* Vectors that gcc or clang map to other CPUs: SSE2, RISC-V with V, WebAssembly SIMD. */
    FP4_BACKEND_PORTABLE = 8
} fp4_backend;

/* Returns the backend that FP4_BACKEND_AUTO stands for on this machine. */
FP4_API fp4_backend fp4_backend_default(void);

/*
 * Tells whether this build has the backend and this machine can run it. A call that asks for any
 * other returns FP4_ERROR_BACKEND_UNAVAILABLE; it never falls back.
 */
FP4_API bool fp4_backend_available(fp4_backend backend);

/*
 * Returns a backend's name in lower case, such as "avx2" or "avx2-base"; NULL for a number that is
 * no backend.
 */
FP4_API const char *fp4_backend_name(fp4_backend backend);

/*
 * Returns the dot-product extension that the backend's GEMM uses here: "vnni", "dotprod", "i8mm",
 * or "" for none.
 */
FP4_API const char *fp4_backend_extension(fp4_backend backend);

/* One piece of a call's work. */
typedef void fp4_task(void *job, size_t index);

/*
 * The caller's threads. `run` must do the equivalent of
 *
 *     for (size_t index = 0; index < count; index++)
 *         task(job, index);
 *
 * in any order and on any threads, and return once all have finished. Tasks never wait for each
 * other. One call may invoke `run` a few times, or not at all if the work is small. With `run`
 * NULL, everything happens on the calling thread.
 */
typedef struct fp4_parallel_for {
    void (*run)(void *pool, fp4_task *task, void *job, size_t count);
    void *pool; /* handed to `run` */
} fp4_parallel_for;

FP4_END_DECLS

#endif
