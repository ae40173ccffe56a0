/*
 * OpenBLAS, on the caller's threads. Matrices are in rows, and strides count floats. Without a
 * parallel_for, each operation is one call, which runs on OpenBLAS's own threads.
 */
#ifndef FP4_CALIBRATE_BLAS_H
#define FP4_CALIBRATE_BLAS_H

#include <fp4/execution.h>
#include <fp4/status.h>

#include <cblas.h>

/* OpenBLAS's buffer is 128 MiB on x86-64. The rest is for its smaller allocations and the stack. */
#define FP4_BLAS_BYTES ((size_t)136 << 20)

/* LAPACK's Cholesky factorization. f77blas.h declares it differently from version to version. */
void spotrf_(char *triangle, blasint *side, float *a, blasint *lda, blasint *failure);

/*
 * OpenBLAS maps a work buffer for the thread that calls it, and if that fails it tries again for
 * ever. This returns FP4_ERROR_OUT_OF_MEMORY if there is no room for one. Call it after the last
 * allocation before the first call to OpenBLAS, which keeps the buffer for its later calls.
 */
fp4_status fp4_check_blas_memory(void);

typedef void fp4_band_task(const void *job, size_t first, size_t count);

/* Cuts `rows` into bands. Their height depends on nothing else, so neither do the sums. */
void fp4_for_each_band(fp4_parallel_for threads, fp4_band_task *task, const void *job, size_t rows);

typedef struct fp4_operand {
    const float *values;
    size_t stride;
    bool is_transposed;
} fp4_operand;

/* sum[rows][cols] += a[rows][depth] * b[depth][cols], after any transposing. */
typedef struct fp4_sgemm {
    float *sum;
    size_t stride;
    size_t rows;
    size_t cols;
    size_t depth;
    bool subtracts;
    fp4_operand a;
    fp4_operand b;
} fp4_sgemm;

void fp4_add_gemm(fp4_sgemm gemm, fp4_parallel_for threads);

/*
 * The same where b is the transpose of a, so `b` and `cols` are not read. It writes only the lower
 * triangle.
 */
void fp4_add_square(fp4_sgemm gemm, fp4_parallel_for threads);

/*
 * Replaces a lower triangle with L, where it was L L'. Returns false unless it is positive
 * definite.
 */
bool fp4_cholesky(float *matrix, size_t side, fp4_parallel_for threads);

/* x[rows][side] is multiplied by the inverse of a lower triangle, or of its transpose. */
typedef struct fp4_strsm {
    float *x;
    size_t stride;
    size_t rows;
    size_t side;
    fp4_operand lower;
    bool has_unit_diagonal;
} fp4_strsm;

void fp4_divide_by_triangle(fp4_strsm quotient, fp4_parallel_for threads);

#endif
