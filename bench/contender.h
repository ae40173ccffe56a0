/* One implementation of y = x W', as the product benchmark drives it. */
#ifndef BENCH_CONTENDER_H
#define BENCH_CONTENDER_H

#include <fp4/fp4.h>

#include <stddef.h>

typedef struct problem {
    size_t rows;
    size_t cols;
    const float *weights; /* rows x cols */
    const float *x;       /* m x cols */
    float *y;
    size_t m;
    int threads;
} problem;

typedef struct contender contender;

typedef struct contender_kind {
    /* Makes copies of the weights that together outgrow any cache, and sets `state` and `copies`.
     */
    void (*load)(contender *c, const problem *p);
    /* Untimed, whenever m or the number of threads changes. May be NULL. */
    void (*plan)(contender *c, const problem *p);
    void (*multiply)(contender *c, const problem *p, size_t copy);
    void (*unload)(contender *c);
} contender_kind;

struct contender {
    const char *name;
    const contender_kind *kind;
    fp4_format format;
    bool in_place; /* rather than packed */
    fp4_activation_kind activations;
    void *state;
    size_t copies;
    size_t next_copy;
};

extern const contender_kind libfp4_kind;
extern const contender_kind openblas_kind;

/* The one export of a module built from peer.c. */
extern const contender_kind peer_kind;

#endif
