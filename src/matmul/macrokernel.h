/*
 * The macro-kernel: it takes one MC block of activations through a range of panels, calling the
 * micro-kernel and then the epilogue for each.
 */
#ifndef FP4_MATMUL_MACROKERNEL_H
#define FP4_MATMUL_MACROKERNEL_H

#include "matmul/weights.h"

/* One matrix, and what its accumulators go through. */
typedef struct fp4_weight_operand {
    const fp4_weights *weights;
    fp4_gemm_kernel *multiply;
    float scale;       /* a factor on the tensor scales */
    const float *bias; /* NULL, or that of the weights' first row */
} fp4_weight_operand;

/* What all panels of an MC block share. */
typedef struct fp4_macrokernel_job {
    fp4_mc_block x;
    fp4_weight_operand main;
    fp4_weight_operand up; /* its weights are NULL unless a GLU has them apart from its gates */
    fp4_glu glu;
    const fp4_gemm_stages *stages;
    fp4_outputs out; /* for the first column of y; each panel fills in its own lanes */
} fp4_macrokernel_job;

/* Writes the columns of y from `first` to `end`. */
void fp4_run_macrokernel(const fp4_macrokernel_job *work, size_t first, size_t end);

#endif
