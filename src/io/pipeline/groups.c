/* Tensors that readers take together: fused layers, and all the routed experts of a layer. */
#include "io/pipeline/plan.h"

#include "io/arch/fusion.h"

#include <stdlib.h>

#define EXPERTS_CLASS (-1)

const char fp4_fused_with_floats[] = "readers join it with a weight that stays in floats";

/* Members with the same kind, start of name and sizes make a group. */
typedef struct member {
    const char *name;
    size_t length;
    int kind;
    size_t cols;
    size_t experts;
    void *owner;
} member;

static int by_group(const void *first, const void *second)
{
    const member *a = first;
    const member *b = second;

    if (a->kind != b->kind)
        return FP4_ORDER(a->kind, b->kind);
    if (a->cols != b->cols)
        return FP4_ORDER(a->cols, b->cols);
    if (a->experts != b->experts)
        return FP4_ORDER(a->experts, b->experts);
    if (a->length != b->length)
        return FP4_ORDER(a->length, b->length);
    return memcmp(a->name, b->name, a->length);
}

typedef void group_visit(fp4_plan *plan, const member *group, size_t count);

static void visit_groups(fp4_plan *plan, member *members, size_t count, group_visit *visit)
{
    qsort(members, count, sizeof *members, by_group);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && by_group(&members[first], &members[end]) == 0)
            end++;
        visit(plan, members + first, end - first);
    }
}

static bool is_wider(fp4_format a, fp4_format b)
{
    if (!a || !b)
        return !a;

    const double bits[] = {fp4_format_describe(a)->bits_per_value,
                           fp4_format_describe(b)->bits_per_value};
    return bits[0] != bits[1] ? bits[0] > bits[1] : a > b;
}

/* The group takes the widest format among its members, where floats are the widest of all. */
static void unify(fp4_plan *plan, const member *group, size_t count)
{
    fp4_format widest = ((const fp4_choice *)group->owner)->format;

    for (size_t i = 1; i < count; i++)
        if (is_wider(((const fp4_choice *)group[i].owner)->format, widest))
            widest = ((const fp4_choice *)group[i].owner)->format;
    for (size_t i = 0; i < count && widest; i++)
        if (fp4_plan_skip_reason(
                plan, &plan->model->tensors[(fp4_choice *)group[i].owner - plan->choices].entry,
                widest))
            widest = 0;
    for (size_t i = 0; i < count; i++) {
        fp4_choice *choice = group[i].owner;

        if (choice->format != widest)
            *choice = (fp4_choice){.format = widest,
                                   .reason = widest ? "readers join it with a weight in this format"
                                                    : fp4_fused_with_floats};
    }
}

fp4_status fp4_plan_unify(fp4_plan *plan)
{
    const fp4_layout_class *layout = plan->checkpoint.layout;
    member *members = calloc(plan->model->tensor_count + 1, sizeof *members);
    size_t count = 0;

    FP4_NEED(members);
    for (size_t i = 0; i < plan->model->tensor_count; i++) {
        const fp4_entry *entry = &plan->model->tensors[i].entry;
        const int kind = layout->readers_fuse ? fp4_fusion_class(entry, entry->name) : 0;
        fp4_expert_name parsed;

        if (layout->expert_form && fp4_parse_expert_name(&parsed, entry->name, entry->rank))
            members[count++] = (member){entry->name, parsed.block_length, EXPERTS_CLASS,
                                        .owner = &plan->choices[i]};
        else if (kind != 0 && fp4_ends_with(entry->name, ".weight"))
            members[count++] = (member){entry->name,    fp4_parent_length(entry->name),
                                        kind,           entry->cols,
                                        entry->experts, &plan->choices[i]};
    }
    visit_groups(plan, members, count, unify);
    free(members);
    return FP4_OK;
}

static float tensor_scale_of(const fp4_job *job)
{
    float scale = 1;

    /* Loading the weight will report one that is not valid. */
    if (job->action == FP4_CONVERT && job->weight->format == FP4_NVFP4)
        (void)fp4_load_number(&scale, FP4_MEANS_MULTIPLIER, job->tensor, FP4_TENSOR_SCALE,
                              (fp4_region){0}, NULL);
    return scale;
}

/* Weights that are converted keep their scales, which other programs may not have made equal. */
static void join_in_ring(fp4_plan *plan, const member *group, size_t count)
{
    fp4_job *first = group->owner;
    bool is_known = false;
    bool is_uneven = false;

    for (size_t i = 0; i < count; i++) {
        fp4_job *job = group[i].owner;

        is_known |= fp4_fused_name(job->weight->name) != NULL;
        is_uneven |= job->weight->format != first->weight->format ||
                     tensor_scale_of(job) != tensor_scale_of(first);
        fp4_choice_of(plan, &job->tensor->entry)->fused_with =
            &fp4_whole_tensor(first->tensor)->entry;
        if (i > 0 && job->action == first->action) {
            job->fused = first->fused;
            first->fused = job;
        }
    }
    plan->checkpoint.has_uneven_fusion |= is_known && is_uneven;
}

fp4_status fp4_plan_fuse(fp4_plan *plan)
{
    member *members = calloc(plan->count + 1, sizeof *members);
    size_t count = 0;

    FP4_NEED(members);
    for (fp4_job *job = plan->jobs; job; job = job->next) {
        const fp4_weight *weight = job->weight;
        /* Split experts that are stacked have each their own siblings still. */
        const char *name =
            weight->experts > job->tensor->entry.experts ? job->tensor->entry.name : weight->name;
        const int kind = weight->format ? fp4_fusion_class(weight->source, name) : 0;

        if (kind != 0)
            members[count++] = (member){name,         fp4_parent_length(name),    kind,
                                        weight->cols, job->tensor->entry.experts, job};
    }
    visit_groups(plan, members, count, join_in_ring);
    free(members);
    return FP4_OK;
}
