/* OpenBLAS, with a guard against the way that it handles a lack of memory. */
#ifndef FP4_CALIBRATE_BLAS_H
#define FP4_CALIBRATE_BLAS_H

#include <fp4/status.h>

#include <cblas.h>

/* LAPACK's Cholesky factorization. f77blas.h declares it differently from version to version. */
void spotrf_(char *triangle, blasint *side, float *a, blasint *lda, blasint *failure);

/*
 * OpenBLAS maps a work buffer for the thread that calls it, and if that fails it tries again for
 * ever. This returns FP4_ERROR_OUT_OF_MEMORY if there is no room for one. Call it after the last
 * allocation before the first call to OpenBLAS, which keeps the buffer for its later calls.
 */
fp4_status fp4_check_blas_memory(void);

#endif
