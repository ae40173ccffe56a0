/* Runs jobs in pieces, on the caller's threads and in bounded memory. */
#ifndef FP4_IO_PIPELINE_SWEEP_H
#define FP4_IO_PIPELINE_SWEEP_H

#include "io/pipeline/plan.h"

/* How many pieces are under way at once. */
#define FP4_BATCH_PIECES 512

typedef struct fp4_piece {
    fp4_job *job;
    fp4_region region; /* for a copy, its columns are bytes */
    size_t slot;       /* below FP4_BATCH_PIECES, and unique among those under way */
    bool is_last;      /* of its job */
    bool ends_matrix;
    fp4_status status;
    float measure;
    fp4_error_stats errors; /* if its matrix is at risk */
    double phase_errors[FP4_PHASE_RULES][FP4_PHASES];
} fp4_piece;

typedef struct fp4_pass {
    /* On any thread. If it fails it is run once more, to get the message. */
    fp4_status (*work)(void *context, fp4_piece *piece, fp4_io_error *error);
    /* Afterwards, in order and on the calling thread. May be NULL. */
    fp4_status (*gather)(void *context, const fp4_piece *piece);
    void *context;
} fp4_pass;

/* Adds the jobs to the total that progress is a fraction of. */
void fp4_expect_jobs(fp4_plan *plan, fp4_job *const *jobs, size_t count);

/* Runs the pass over each job, after measuring those that need it. */
fp4_status fp4_sweep(fp4_plan *plan, fp4_job *const *jobs, size_t count, fp4_pass pass);

#endif
