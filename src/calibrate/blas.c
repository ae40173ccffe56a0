#include "calibrate/blas.h"

#include "base/try.h"

#include <stdlib.h>

/* OpenBLAS's buffer is 128 MiB on x86-64. The rest is for its smaller allocations and the stack. */
#define BLAS_BYTES ((size_t)136 << 20)

fp4_status fp4_check_blas_memory(void)
{
    /* No page is touched. Without `volatile`, a compiler may assume that the call succeeds. */
    void *volatile room = malloc(BLAS_BYTES);

    FP4_NEED(room);
    free(room);
    return FP4_OK;
}
