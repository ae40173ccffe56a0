/* Something to time: an implementation of y = x W', a quantizer, or a limit of the machine. */
#ifndef BENCH_CONTENDER_H
#define BENCH_CONTENDER_H

#include "support.h"

#include <fp4/fp4.h>

#include <stdbool.h>
#include <stddef.h>

/* The weights repeat after this many rows, since some peers quantize very slowly. */
#define DISTINCT_ROWS ((size_t)32)

/* A mixture of experts has this many, and each token chooses some of them. */
#define EXPERTS           ((size_t)64)
#define EXPERTS_PER_TOKEN ((size_t)8)

typedef struct layer {
    size_t rows;
    size_t cols;
    bool is_cached;  /* one copy of the weights, rather than enough to outgrow any cache */
    bool is_mixture; /* of experts that each have this shape; for libfp4 only */
} layer;

typedef struct problem {
    layer layer;
    const float *weights; /* rows x cols */
    const float *x;       /* m x cols */
    float *y;             /* m x rows, or m x EXPERTS_PER_TOKEN x rows */
    size_t m;
    int threads;
} problem;

typedef struct contender contender;

typedef struct contender_kind {
    /* Makes the copies of the weights. Returns false if it cannot do this problem. */
    bool (*load)(contender *c, const problem *p);
    /* Untimed, whenever m or the number of threads changes. May be NULL. */
    void (*plan)(contender *c, const problem *p);
    /* Runs once, on the next copy. Returns its work: operations, or else values or bytes. */
    double (*run)(contender *c, const problem *p);
    void (*unload)(contender *c); /* may be NULL */
    /* The RMS error that quantizing may cause in y, relative to y's RMS; 0 if it writes no y. */
    double tolerance;
    const char *(*describe)(void); /* a peer's version and instructions */
} contender_kind;

struct contender {
    char name[40];
    const contender_kind *kind;
    size_t only_m;     /* the one batch size at which to time it; 0 for all */
    bool in_place;     /* rather than packed or repacked */
    bool must_qualify; /* it matters only if it is its library's fastest */

    /* For libfp4. */
    fp4_format format; /* or BF16_WEIGHTS */
    fp4_activation_kind activations;
    fp4_backend backend; /* FP4_BACKEND_AUTO for the benchmark's own */

    const char *type;  /* for ggml and its fork: their name for the format */
    size_t block_size; /* for ONNX Runtime */
    size_t streams;    /* for reading */

    void *state;
};

#define BF16_WEIGHTS ((fp4_format)0)

/* Quantizing Gaussian weights to 4 bits causes errors of 0.07 to 0.12. */
#define FOUR_BIT_TOLERANCE 0.17

extern const contender_kind libfp4_kind;
extern const contender_kind quantizer_kind;
extern const contender_kind read_kind;
extern const contender_kind peak_kind;

/* The one export of each module built from a peer_*.c. */
extern const contender_kind peer_kind;

/* The bytes of codes and scales in a matrix, whatever packing adds to them. */
size_t stored_bytes(fp4_format format, const layer *shape);

static inline size_t copies_of(const layer *shape, size_t bytes_each)
{
    return shape->is_cached ? 1 : copies_beyond_cache(bytes_each);
}

static inline double operations_in(const problem *p)
{
    const size_t matmuls = p->layer.is_mixture ? EXPERTS_PER_TOKEN : 1;

    return 2 * (double)(matmuls * p->m * p->layer.rows * p->layer.cols);
}

#endif
