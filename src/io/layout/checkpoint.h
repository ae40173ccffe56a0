/* An output as a layout sees it: what tensors it will hold, before any of them is computed. */
#ifndef FP4_IO_LAYOUT_CHECKPOINT_H
#define FP4_IO_LAYOUT_CHECKPOINT_H

#include <fp4/io/rewrite.h>

#include "io/arch/experts.h"
#include "io/arch/family.h"
#include "io/container/header.h"

/* A tensor of the output. */
typedef struct fp4_weight {
    struct fp4_weight *next;
    const char *name;
    const fp4_entry *source; /* the first of those that it is made from */
    fp4_format format;       /* 0 unless it is quantized */
    fp4_type type;           /* otherwise */
    fp4_rotation rotation;
    size_t rank;
    size_t experts;
    size_t rows;
    size_t cols;
    size_t values;             /* that its sources give it, which must be all */
    bool is_copy;              /* of the source's bytes and shape */
    bool is_transposed;        /* its floats are stored as [cols, rows] */
    bool is_regrouped;         /* its experts are split or stacked otherwise than the source's */
    bool blocks_along_outputs; /* its blocks run along the layer's outputs */
    bool has_tensor_scale;
    bool has_input_scale;
    uint64_t offsets[FP4_WRITTEN_PARTS];
} fp4_weight;

typedef struct fp4_checkpoint {
    const fp4_model *model;
    const struct fp4_layout_class *layout;
    fp4_reader conventions; /* the reader whose needs come first, where readers differ */
    fp4_weight *weights;    /* in the order of their sources' names */
    fp4_format format;      /* of most of the quantized values; 0 if there are none */
    bool has_fp8_cache;
    bool has_uneven_fusion;            /* layers that vLLM fuses differ in format or tensor scale */
    const fp4_expert_form *first_form; /* of experts that have been regrouped; or NULL */
} fp4_checkpoint;

/* Whether a weight belongs to routed experts, and if so its name's parts. */
static inline bool fp4_is_routed(fp4_expert_name *parsed, const fp4_weight *weight)
{
    return fp4_parse_expert_name(parsed ? parsed : &(fp4_expert_name){0}, weight->name,
                                 weight->rank);
}

static inline bool fp4_is_fp4(fp4_format format)
{
    return format == FP4_MXFP4 || format == FP4_NVFP4;
}

#endif
