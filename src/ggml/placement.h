/* Which nodes of a graph come to this backend, and so which weights llama.cpp gives it. */
#ifndef GGML_FP4_PLACEMENT_H
#define GGML_FP4_PLACEMENT_H

#include "tensors.h"

/* Whether libfp4 computes this MUL_MAT or MUL_MAT_ID, once the backend has it. */
bool is_our_matmul(const tensor *node);

/* Whether libfp4 computes this FLASH_ATTN_EXT. */
bool is_our_attention(const tensor *node);

/* Whether the backend takes a node, for libfp4 or to pass it on to ggml. */
bool takes(const tensor *node);

/* Whether ggml computes a node sooner on one thread than it could share it out. */
bool is_quick(const tensor *node);

#endif
