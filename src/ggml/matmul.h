/* Runs ggml's MUL_MAT and MUL_MAT_ID, with what is fused to them, in libfp4. */
#ifndef GGML_FP4_MATMUL_H
#define GGML_FP4_MATMUL_H

#include "fusion.h"
#include "scratch.h"

/* The workspace keeps the latest activations, so that Q, K and V share one conversion. */
typedef struct matmul_memory {
    scratch workspace;
    const tensor *converted; /* NULL, or what `activations` came from; clear it for a new graph */
    fp4_activation_kind kind;
    const fp4_activations *activations;
} matmul_memory;

fp4_status run_matmul(const fused_matmul *f, matmul_memory *memory, fp4_parallel_for threads);

/* Call this for every node that has been computed. */
void note_overwritten(matmul_memory *memory, const tensor *node);

#endif
