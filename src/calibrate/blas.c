#include "calibrate/blas.h"

#include "base/size.h"
#include "base/try.h"

#include <stdlib.h>

/* Each band packs the other operand anew, which a lower band would not repay. */
#define LEAST_BAND_ROWS ((size_t)144)
#define WANTED_BANDS    ((size_t)32)
#define CHOLESKY_STEP   ((size_t)256)

fp4_status fp4_check_blas_memory(void)
{
    /* No page is touched. Without `volatile`, a compiler may assume that the call succeeds. */
    void *volatile room = malloc(FP4_BLAS_BYTES);

    FP4_NEED(room);
    free(room);
    return FP4_OK;
}

typedef struct bands {
    fp4_band_task *task;
    const void *job;
    size_t rows;
    size_t height;
    size_t count;
} bands;

/* The last bands of a triangle are the longest, so they start first. */
static void run_band(void *argument, size_t index)
{
    const bands *b = argument;
    const size_t first = (b->count - 1 - index) * b->height;

    b->task(b->job, first, fp4_min_size(b->height, b->rows - first));
}

void fp4_for_each_band(fp4_parallel_for threads, fp4_band_task *task, const void *job, size_t rows)
{
    const size_t height = fp4_divide_up(rows, WANTED_BANDS * LEAST_BAND_ROWS) * LEAST_BAND_ROWS;

    if (threads.run && rows > height) {
        bands b = {task, job, rows, height, fp4_divide_up(rows, height)};
        threads.run(threads.pool, run_band, &b, b.count);
    } else if (rows > 0) {
        task(job, 0, rows);
    }
}

static enum CBLAS_TRANSPOSE form_of(fp4_operand operand)
{
    return operand.is_transposed ? CblasTrans : CblasNoTrans;
}

static const float *row_of(fp4_operand a, size_t row)
{
    return a.values + (a.is_transposed ? row : row * a.stride);
}

static void multiply_band(const void *job, size_t first, size_t count)
{
    const fp4_sgemm *p = job;

    cblas_sgemm(CblasRowMajor, form_of(p->a), form_of(p->b), (blasint)count, (blasint)p->cols,
                (blasint)p->depth, p->subtracts ? -1 : 1, row_of(p->a, first), (blasint)p->a.stride,
                p->b.values, (blasint)p->b.stride, 1, p->sum + first * p->stride,
                (blasint)p->stride);
}

static void multiply_columns(const void *job, size_t first, size_t count)
{
    fp4_sgemm p = *(const fp4_sgemm *)job;

    p.sum += first;
    p.cols = count;
    p.b.values += p.b.is_transposed ? first * p.b.stride : first;
    multiply_band(&p, 0, p.rows);
}

/* Each band packs all of the other operand, so the longer side is the one to cut. */
void fp4_add_gemm(fp4_sgemm gemm, fp4_parallel_for threads)
{
    if (gemm.rows == 0 || gemm.cols == 0 || gemm.depth == 0)
        return;
    if (gemm.rows >= gemm.cols)
        fp4_for_each_band(threads, multiply_band, &gemm, gemm.rows);
    else
        fp4_for_each_band(threads, multiply_columns, &gemm, gemm.cols);
}

static void square_band(const void *job, size_t first, size_t count)
{
    fp4_sgemm p = *(const fp4_sgemm *)job;

    p.cols = first;
    if (first > 0)
        multiply_band(&p, first, count);
    cblas_ssyrk(CblasRowMajor, CblasLower, form_of(p.a), (blasint)count, (blasint)p.depth,
                p.subtracts ? -1 : 1, row_of(p.a, first), (blasint)p.a.stride, 1,
                p.sum + first * p.stride + first, (blasint)p.stride);
}

void fp4_add_square(fp4_sgemm gemm, fp4_parallel_for threads)
{
    gemm.b = (fp4_operand){gemm.a.values, gemm.a.stride, !gemm.a.is_transposed};
    fp4_for_each_band(threads, square_band, &gemm, gemm.rows);
}

static void divide_band(const void *job, size_t first, size_t count)
{
    const fp4_strsm *q = job;

    cblas_strsm(CblasRowMajor, CblasRight, CblasLower, form_of(q->lower),
                q->has_unit_diagonal ? CblasUnit : CblasNonUnit, (blasint)count, (blasint)q->side,
                1, q->lower.values, (blasint)q->lower.stride, q->x + first * q->stride,
                (blasint)q->stride);
}

void fp4_divide_by_triangle(fp4_strsm quotient, fp4_parallel_for threads)
{
    fp4_for_each_band(threads, divide_band, &quotient, quotient.rows);
}

bool fp4_cholesky(float *matrix, size_t side, fp4_parallel_for threads)
{
    const size_t step = threads.run ? CHOLESKY_STEP : side;

    for (size_t first = 0; first < side; first += step) {
        const size_t width = fp4_min_size(step, side - first);
        const size_t rest = side - first - width;
        float *corner = matrix + first * side + first;
        blasint failure;

        /* LAPACK goes by columns, so its upper triangle is our lower one. */
        spotrf_((char[]){"U"}, &(blasint){(blasint)width}, corner, &(blasint){(blasint)side},
                &failure);
        if (failure != 0 || rest == 0)
            return failure == 0;

        float *below = corner + width * side;
        fp4_divide_by_triangle((fp4_strsm){.x = below,
                                           .stride = side,
                                           .rows = rest,
                                           .side = width,
                                           .lower = {corner, side, .is_transposed = true}},
                               threads);
        fp4_add_square((fp4_sgemm){.sum = below + width,
                                   .stride = side,
                                   .rows = rest,
                                   .depth = width,
                                   .subtracts = true,
                                   .a = {below, .stride = side}},
                       threads);
    }
    return true;
}
