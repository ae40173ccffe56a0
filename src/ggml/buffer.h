/* Memory in which weights lie packed. Tensors of other types lie there as ggml has them. */
#ifndef GGML_FP4_BUFFER_H
#define GGML_FP4_BUFFER_H

#include "tensors.h"

#include <fp4/fp4.h>

extern struct ggml_backend_buffer_type packed_buffer_type;

/* MXFP4, NVFP4, Q8_0 and bf16 can be packed. */
bool can_pack(const tensor *t);
bool is_packed(const tensor *t);

/* The matrices of a packed tensor that is no view. */
fp4_weights *const *packed_matrices(const tensor *t);

/* Packs one matrix of the tensor's type and shape from ggml's dense rows. */
fp4_status pack_matrix(fp4_weights **weights, const tensor *t, const void *rows,
                       const fp4_pack_options *options);

#endif
