#include "kernel/scalar/scalar.h"

const fp4_kernels fp4_scalar_kernels = {
    .backend = FP4_BACKEND_SCALAR,
    .amax = fp4_scalar_amax,
    .quantize = fp4_scalar_quantize,
    .dequantize = fp4_scalar_dequantize,
    .encode = fp4_scalar_encode,
    .decode = fp4_scalar_decode,
};
