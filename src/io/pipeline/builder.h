/* Makes a plan's weights and jobs, one of the model's tensors at a time. */
#ifndef FP4_IO_PIPELINE_BUILDER_H
#define FP4_IO_PIPELINE_BUILDER_H

#include "io/pipeline/plan.h"

typedef struct fp4_builder {
    fp4_plan *plan;
    fp4_weight **next_weight;
    fp4_job **next_job;
    json_t *stacks; /* the address of each weight that several sources fill, by its name */
    const fp4_expert_form *first_form; /* as the model's metadata records it; or NULL */
    const char *counted;               /* a weight of the block that has `expert_count` experts */
    size_t expert_count;
    /* The tensor at hand. */
    const fp4_model_tensor *tensor;
    const fp4_choice *choice;
    bool swaps_sides;
} fp4_builder;

/* Some of the current tensor's experts and rows. */
typedef struct fp4_slice {
    size_t first_expert;
    size_t experts;
    size_t first_row;
    size_t rows;
} fp4_slice;

static inline size_t fp4_builder_rows(const fp4_builder *b)
{
    return b->swaps_sides ? b->tensor->entry.cols : b->tensor->entry.rows;
}

static inline size_t fp4_builder_cols(const fp4_builder *b)
{
    return b->swaps_sides ? b->tensor->entry.rows : b->tensor->entry.cols;
}

/* Adds a weight to the output, with the shape and the format of the tensor at hand. */
fp4_status fp4_add_weight(fp4_weight **made, fp4_builder *b, const char *name);

/* Adds the job that writes a part of that tensor into the weight. */
fp4_status fp4_add_job(fp4_job **made, fp4_builder *b, fp4_weight *weight, fp4_slice part);

/* In regroup.c. */

/* Returns the form, split or stacked, that experts of this form must have in the output. */
const fp4_expert_form *fp4_wanted_form(const fp4_builder *b, const fp4_expert_form *form);

/* Adds the weights and jobs that bring the tensor at hand, named `from`, into that form. */
fp4_status fp4_regroup_experts(fp4_builder *b, fp4_expert_name from, const fp4_expert_form *form);

fp4_status fp4_cannot_regroup(const fp4_builder *b, const char *why);

/* In kv_scales.c. */

/* Adds one of the replacements that the model lacks: a scale of the KV cache. */
fp4_status fp4_add_kv_scale(fp4_builder *b, const fp4_entry *scale);

#endif
