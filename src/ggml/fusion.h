/* Finds the nodes after a matmul that libfp4's epilogue can do in the same pass. */
#ifndef GGML_FP4_FUSION_H
#define GGML_FP4_FUSION_H

#include "tensors.h"

#include <fp4/matmul.h>

#include <ggml-impl.h>

/* A matmul node. The other two are NULL, or hold one value or one row for each matrix. */
typedef struct projection {
    const tensor *matmul;
    const tensor *scales;
    const tensor *bias;
} projection;

/*
 * result = residual + the sum over experts of router_weights * glu(main, up). All but main are
 * optional.
 */
typedef struct fused_matmul {
    projection main;
    projection up; /* a GLU without this finds both its halves in `main` */
    fp4_glu glu;
    tensor *router_weights;
    const tensor *residual;
    tensor *result;
    int end; /* the index of the first node that is not covered */
} fused_matmul;

/*
 * For the matmul at `first`, before the graph has memory. A fused result is written earlier than
 * ggml expects, so this has the allocator keep the inputs until then. Returns the fusion's end.
 */
int plan_fusion(const struct ggml_cgraph *graph, int first,
                struct ggml_backend_graph_optimize_params *allocator);

/* For the matmul at `first`, once the graph has memory. It may be the matmul alone. */
fused_matmul fuse_as_allocated(const struct ggml_cgraph *graph, int first);

#endif
