#include "kernel/quant/reference/reference.h"

const fp4_kernels fp4_scalar_kernels = {
    .backend = FP4_BACKEND_SCALAR,
    .amax = fp4_scalar_amax,
    .block_amax = fp4_scalar_block_amax,
    .quantize = fp4_scalar_quantize,
    .phase_errors = fp4_scalar_phase_errors,
    .dequantize = fp4_scalar_dequantize,
    .fence = fp4_scalar_fence,
    .compare = fp4_scalar_compare,
    .encode = fp4_scalar_encode,
    .decode = fp4_scalar_decode,
    .widen = fp4_scalar_widen,
    .rotate = fp4_scalar_rotate,
    .gemm = &fp4_scalar_stages,
    .sum_rows = fp4_scalar_sum_rows,
};
