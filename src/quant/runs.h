/* Cuts a matrix into runs of consecutive values, and spreads them over the caller's threads. */
#ifndef FP4_QUANT_RUNS_H
#define FP4_QUANT_RUNS_H

#include <fp4/execution.h>

#include <stdint.h>

/* A run starts at a block boundary. In a contiguous matrix, row 0 stands for all rows together. */
typedef struct fp4_run {
    size_t row;
    size_t col;
    size_t count;
} fp4_run;

typedef struct fp4_run_loop {
    size_t rows;
    size_t cols;
    bool is_contiguous;
    uint32_t (*visit)(const void *context, fp4_run run);
    const void *context;
} fp4_run_loop;

/*
 * Visits every value once, in the default floating-point mode. Returns the largest result of any
 * visit, or 0 if the matrix is empty.
 */
uint32_t fp4_for_each_run(fp4_run_loop loop, fp4_parallel_for parallel_for);

#endif
