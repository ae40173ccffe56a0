#include "quant/runs.h"

#include "base/bits.h"
#include "base/fpmode.h"
#include "base/size.h"
#include "format/table.h"

/* Rows are cut only at multiples of this, which leaves whole blocks and whole cache lines. */
#define PIECE_VALUES 4096
/* Some 15 microseconds of the fastest kernels: less is not worth waking a thread for. */
#define MIN_TASK_VALUES 65536
/* Bounded, so that each task's result has a slot on the stack and none needs an atomic. */
#define MAX_TASKS 256

_Static_assert(PIECE_VALUES % FP4_MAX_BLOCK_SIZE == 0, "a piece is whole blocks");

/* Consecutive pieces, counted row by row. */
typedef struct share {
    const fp4_run_loop *loop;
    size_t first_piece;
    size_t end_piece;
    uint32_t result;
} share;

typedef struct split {
    const fp4_run_loop *loop;
    size_t pieces;
    size_t task_pieces;
    uint32_t results[MAX_TASKS];
} split;

static void visit_share(void *argument)
{
    share *own = argument;
    const fp4_run_loop *loop = own->loop;
    const size_t row_pieces = fp4_divide_up(loop->cols, PIECE_VALUES);
    size_t left = own->end_piece - own->first_piece;
    size_t row = own->first_piece / row_pieces;
    size_t piece = own->first_piece % row_pieces;

    for (; left > 0; row++, piece = 0) {
        const size_t taken = fp4_min_size(left, row_pieces - piece);
        const size_t col = piece * PIECE_VALUES;
        const fp4_run run = {row, col, fp4_min_size(taken * PIECE_VALUES, loop->cols - col)};

        own->result = fp4_max_u32(own->result, loop->visit(loop->context, run));
        left -= taken;
    }
}

static uint32_t visit_pieces(const fp4_run_loop *loop, size_t first_piece, size_t end_piece)
{
    share own = {.loop = loop, .first_piece = first_piece, .end_piece = end_piece};

    fp4_with_default_fpmode(visit_share, &own);
    return own.result;
}

static void run_task(void *job, size_t index)
{
    split *all = job;
    const size_t first = index * all->task_pieces;

    all->results[index] =
        visit_pieces(all->loop, first, fp4_min_size(first + all->task_pieces, all->pieces));
}

uint32_t fp4_for_each_run(fp4_run_loop loop, fp4_parallel_for parallel_for)
{
    const size_t values = loop.rows * loop.cols;

    if (values == 0)
        return 0;
    if (loop.is_contiguous) {
        loop.rows = 1;
        loop.cols = values;
    }

    const size_t pieces = loop.rows * fp4_divide_up(loop.cols, PIECE_VALUES);
    const size_t wanted_tasks = fp4_min_size(values / MIN_TASK_VALUES, MAX_TASKS);
    if (!parallel_for.run || wanted_tasks < 2)
        return visit_pieces(&loop, 0, pieces);

    split all = {&loop, pieces, fp4_divide_up(pieces, wanted_tasks), {0}};
    const size_t tasks = fp4_divide_up(pieces, all.task_pieces);
    uint32_t result = 0;

    parallel_for.run(parallel_for.pool, run_task, &all, tasks);
    for (size_t i = 0; i < tasks; i++)
        result = fp4_max_u32(result, all.results[i]);
    return result;
}
