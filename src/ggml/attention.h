/* Runs ggml's FLASH_ATTN_EXT in libfp4, for prefill. */
#ifndef GGML_FP4_ATTENTION_H
#define GGML_FP4_ATTENTION_H

#include "scratch.h"
#include "tensors.h"

#include <fp4/execution.h>

typedef struct attention_memory {
    scratch cache;
    scratch workspace;
} attention_memory;

/* Whether libfp4 has all the features that this node asks for. */
bool can_attend(const tensor *node);

/* It writes nothing but the node's result, so ggml can still compute that after a failure. */
fp4_status run_attention(const tensor *node, attention_memory *memory, fp4_parallel_for threads);

#endif
