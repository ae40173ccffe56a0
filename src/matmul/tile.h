/* One batch of activations by some weights, a panel at a time, from the micro-kernel to y. */
#ifndef FP4_MATMUL_TILE_H
#define FP4_MATMUL_TILE_H

#include "matmul/weights.h"

/* One matrix, and what its sums go through. */
typedef struct fp4_projection {
    const fp4_weights *weights;
    fp4_gemm_kernel *multiply;
    float scale;       /* a factor on the tensor scales */
    const float *bias; /* NULL, or that of the weights' first row */
} fp4_projection;

/* What all tiles of a batch share. */
typedef struct fp4_batch_job {
    fp4_batch x;
    fp4_projection main;
    fp4_projection up; /* its weights are NULL unless a GLU has them apart from its gates */
    fp4_glu glu;
    const fp4_gemm_stages *stages;
    fp4_outputs out; /* for the first column of y; each tile fills in its own lanes */
} fp4_batch_job;

/* Writes the columns of y from `first` to `end`. */
void fp4_multiply_tiles(const fp4_batch_job *work, size_t first, size_t end);

#endif
