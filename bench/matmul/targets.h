/* The speeds that the library must reach, and aims for, as ratios between cells of the tables. */
#ifndef BENCH_TARGETS_H
#define BENCH_TARGETS_H

#include "table.h"

typedef enum comparison {
    RATES,     /* the fastest of `rows` over the fastest of the baseline's */
    BANDWIDTH, /* the same, counting the bytes of weights that it reads */
    THREADS,   /* two threads over one */
    ORDER      /* the least time of any batch over that of a smaller one */
} comparison;

typedef struct baseline {
    const char *label;    /* NULL if the name of its row says enough */
    char patterns[3][40]; /* for names of rows, as in the shell */
} baseline;

typedef struct target {
    char name[48];
    table *table;
    comparison comparison;
    size_t m;
    char rows[40]; /* a pattern for libfp4's rows */
    baseline against;
    double must; /* 0 for none */
    double aim;  /* likewise */
} target;

/* targets.c. Those for the benchmark's backend, once the tables are built. */
void build_targets(void);
const target *target_at(size_t index); /* NULL after the last */

/* ratios.c */
void want_cells_of(const target *goal);
void print_target_heading(void);
void print_target(const target *goal); /* once its table is measured */

#endif
