/* The ways in which checkpoints name and group the weights of a layer's routed experts. */
#ifndef FP4_IO_ARCH_EXPERTS_H
#define FP4_IO_ARCH_EXPERTS_H

#include "io/util/names.h"

#include <fp4/io/model.h>

#define FP4_PROJECTION_COUNT (FP4_PROJECTION_GATE_UP + 1)

typedef struct fp4_expert_form {
    const char *name;
    /*
     * Each projection's name within its block, or NULL. A '#' stands for the expert's number, so a
     * form that has none keeps a stack. With both FP4_PROJECTION_GATE_UP and FP4_PROJECTION_UP, the
     * second is for experts that have no gate.
     */
    const char *endings[FP4_PROJECTION_COUNT];
} fp4_expert_form;

extern const fp4_expert_form fp4_split_form;   /* what vLLM takes, whatever the original was */
extern const fp4_expert_form fp4_stacked_form; /* what transformers holds in memory */
extern const fp4_expert_form fp4_switch_form;  /* what MLX takes, as a rule */

/* NULL if `name` is NULL or unknown. */
const fp4_expert_form *fp4_expert_form_named(const char *name);

bool fp4_form_is_split(const fp4_expert_form *form);

/* What a tensor's name says of it. */
typedef struct fp4_expert_name {
    const fp4_expert_form *form;
    fp4_projection projection;
    size_t block_length; /* of the start of the name, such as "model.layers.3.mlp." */
    size_t expert;       /* 0 for a stack */
} fp4_expert_name;

/* Returns false unless a tensor of this name and rank holds routed experts in a known form. */
bool fp4_parse_expert_name(fp4_expert_name *parsed, const char *name, size_t rank);

/* Writes the name that `parsed` describes, in the block of `name`. False if it is too long. */
bool fp4_make_expert_name(fp4_name made, const fp4_expert_name *parsed, const char *name);

/* Whether a tensor is a stack of experts' weights, in any form, known or not. */
bool fp4_is_expert_stack(const char *name, size_t rank);

/* Whether it holds them all in one matrix, as DBRX does. No reader takes that packed. */
bool fp4_is_flat_expert_stack(const char *name, size_t rank);

/* Whether a weight is one routed expert's, which may have seen no token. */
bool fp4_is_one_expert(const char *name);

/*
 * If the shapes show that an array is a stack of [experts, inputs, outputs], this returns the names
 * of all such stacks, for fp4_matches_any(). Otherwise it returns NULL.
 */
struct fp4_store;
const char *fp4_transposed_stacks(const struct fp4_store *store, const char *name);

#define FP4_STACK_NAMES "*experts.gate_up_proj *experts.down_proj"

#endif
