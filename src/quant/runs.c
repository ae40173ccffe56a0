#include "quant/runs.h"

#include "base/bits.h"
#include "base/size.h"
#include "base/tasks.h"
#include "format/table.h"

/* Rows are cut only at multiples of this, which leaves whole blocks and whole cache lines. */
#define PIECE_VALUES 4096
/* Some 15 microseconds of the fastest kernels: less is not worth waking a thread for. */
#define MIN_TASK_VALUES 65536
/* Bounded, so that each task's result has a slot on the stack and none needs an atomic. */
#define MAX_TASKS 256

_Static_assert(PIECE_VALUES % FP4_MAX_BLOCK_SIZE == 0, "a piece is whole blocks");

/* A task takes consecutive pieces, counted row by row. */
typedef struct split {
    const fp4_run_loop *loop;
    size_t pieces;
    size_t task_pieces;
    uint32_t *results;
    void (*end_task)(void);
} split;

static void visit_share(void *job, size_t index)
{
    const split *all = job;
    const fp4_run_loop *loop = all->loop;
    const size_t row_pieces = fp4_divide_up(loop->cols, PIECE_VALUES);
    const size_t first = index * all->task_pieces;
    size_t left = fp4_min_size(all->task_pieces, all->pieces - first);
    uint32_t result = 0;

    for (size_t row = first / row_pieces, piece = first % row_pieces; left > 0; row++, piece = 0) {
        const size_t taken = fp4_min_size(left, row_pieces - piece);
        const size_t col = piece * PIECE_VALUES;
        const fp4_run run = {row * loop->band_rows, col,
                             fp4_min_size(taken * PIECE_VALUES, loop->cols - col)};

        result = fp4_max_u32(result, loop->visit(loop->context, run));
        left -= taken;
    }
    if (all->end_task)
        all->end_task();
    all->results[index] = result;
}

uint32_t fp4_for_each_run(fp4_run_loop loop, fp4_parallel_for parallel_for)
{
    return fp4_for_each_run_then(loop, parallel_for, NULL);
}

uint32_t fp4_for_each_run_then(fp4_run_loop loop, fp4_parallel_for parallel_for,
                               void (*end_task)(void))
{
    const size_t values = loop.rows * loop.cols;

    if (values == 0)
        return 0;
    if (loop.is_contiguous) {
        loop.rows = 1;
        loop.cols = values;
    }

    const size_t pieces =
        fp4_divide_up(loop.rows, loop.band_rows) * fp4_divide_up(loop.cols, PIECE_VALUES);
    const size_t task_values = loop.task_values ? loop.task_values : MIN_TASK_VALUES;
    const size_t wanted_tasks = fp4_min_size(values / task_values, MAX_TASKS);
    const bool is_shared = parallel_for.run && wanted_tasks > 1;
    uint32_t results[MAX_TASKS];
    split all = {&loop, pieces, is_shared ? fp4_divide_up(pieces, wanted_tasks) : pieces, results,
                 end_task};
    const size_t tasks = fp4_divide_up(pieces, all.task_pieces);
    uint32_t result = 0;

    fp4_run_tasks(parallel_for, visit_share, &all, tasks);
    for (size_t i = 0; i < tasks; i++)
        result = fp4_max_u32(result, results[i]);
    return result;
}
