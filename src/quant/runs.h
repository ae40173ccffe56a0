/* Cuts a matrix into runs of consecutive values, and spreads them over the caller's threads. */
#ifndef FP4_QUANT_RUNS_H
#define FP4_QUANT_RUNS_H

#include <fp4/execution.h>

#include "base/size.h"

/* A run starts at a block boundary. In a contiguous matrix, row 0 stands for all rows together. */
typedef struct fp4_run {
    size_t row;
    size_t col;
    size_t count;
} fp4_run;

/* Steps through a run, from a zeroed chunk, in chunks of at most `limit`. False after the last. */
static inline bool fp4_next_chunk(fp4_run *chunk, fp4_run run, size_t limit)
{
    const size_t col = chunk->count ? chunk->col + chunk->count : run.col;

    *chunk = (fp4_run){run.row, col, fp4_min_size(limit, run.col + run.count - col)};
    return chunk->count > 0;
}

typedef struct fp4_run_loop {
    size_t rows;
    size_t cols;
    bool is_contiguous;
    uint32_t (*visit)(const void *context, fp4_run run);
    const void *context;
    size_t band_rows;   /* a run stands for this many rows, and its own is a multiple of that */
    size_t task_values; /* the fewest that are worth a task; 0 for the usual number */
} fp4_run_loop;

/*
 * Visits every value once, in the default floating-point mode. Returns the largest result of any
 * visit, or 0 if the matrix is empty.
 */
uint32_t fp4_for_each_run(fp4_run_loop loop, fp4_parallel_for parallel_for);

/* The same, where each task calls `end_task` after its last run. That may be NULL. */
uint32_t fp4_for_each_run_then(fp4_run_loop loop, fp4_parallel_for parallel_for,
                               void (*end_task)(void));

#endif
