/* Cuts an attention call into tasks, and lays out its workspace. */
#ifndef FP4_ATTENTION_PLAN_H
#define FP4_ATTENTION_PLAN_H

#include "attention/group.h"

typedef struct fp4_planned_sequence fp4_planned_sequence;

/* What a workspace holds. */
typedef struct fp4_workspace_needs {
    size_t sequences;
    size_t partials;
    size_t staged_tiles;
} fp4_workspace_needs;

typedef struct fp4_attention_plan {
    const fp4_attention_call *call;
    fp4_workspace_needs needs;
    fp4_parallel_for parallel_for;
    bool splits_segments; /* whether long sequences' sealed segments get tasks of their own */
    size_t split_tasks;
    size_t group_tasks;
    fp4_planned_sequence *sequences;
    fp4_partial *partials;
    uint8_t *staging; /* for fp4_append */
} fp4_attention_plan;

fp4_status fp4_workspace_bytes(size_t *bytes, fp4_workspace_needs needs, const fp4_kv_cache *cache);

/* The most that any call with so many queries needs. */
fp4_status fp4_largest_needs(fp4_workspace_needs *needs, size_t tokens, size_t heads,
                             const fp4_kv_cache *cache);

/* In this order: the first sets the plan's needs, and the second takes a workspace for those. */
void fp4_start_plan(fp4_attention_plan *plan, const fp4_attention_call *call);
void fp4_place_plan(fp4_attention_plan *plan, void *workspace);
void fp4_run_plan(fp4_attention_plan *plan);

#endif
