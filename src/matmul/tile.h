/* One batch of activations by up to one panel of weights, from the micro-kernel to the outputs. */
#ifndef FP4_MATMUL_TILE_H
#define FP4_MATMUL_TILE_H

#include "matmul/weights.h"

/* What all tiles of a batch share. */
typedef struct fp4_tiling {
    fp4_batch x;
    const fp4_weights *weights;
    const float *bias; /* NULL, or that of the weights' first row */
    fp4_glu glu;
    fp4_gemm_kernel *multiply;
    const fp4_gemm_stages *stages;
    fp4_outputs out; /* for the first column of y; each tile fills in its own lanes */
} fp4_tiling;

/* Writes the columns of y from `first` to `end`. */
void fp4_multiply_tiles(const fp4_tiling *tiling, size_t first, size_t end);

#endif
