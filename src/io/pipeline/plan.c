#include "io/pipeline/plan.h"

#include "io/util/names.h"

#include <stdlib.h>

/* This keeps a tensor scale's reciprocal finite. No block is affected unless all are as tiny. */
#define LEAST_AMAX_TO_INVERT 0x1p-100F

static int by_place(const void *first, const void *second)
{
    const fp4_item *a = (*(fp4_job *const *)first)->item;
    const fp4_item *b = (*(fp4_job *const *)second)->item;

    if (fp4_item_file(a) != fp4_item_file(b))
        return FP4_ORDER(fp4_item_file(a)->number, fp4_item_file(b)->number);
    if (a->parts[FP4_CODES]->data != b->parts[FP4_CODES]->data)
        return FP4_ORDER(a->parts[FP4_CODES]->data, b->parts[FP4_CODES]->data);
    return FP4_ORDER(a, b);
}

fp4_status fp4_plan_begin(fp4_plan *plan, const fp4_model *model, const fp4_model_options *options,
                          fp4_io_error *error)
{
    *plan = (fp4_plan){.model = model, .error = error, .count = fp4_model_count(model)};
    fp4_clear_message(error);
    if (!model)
        return FP4_ERROR_NULL_POINTER;
    if (options)
        plan->options = *options;

    FP4_NEED(plan->jobs = fp4_arena_alloc(&plan->arena, plan->count, sizeof(fp4_job)));
    FP4_NEED(plan->in_files = fp4_arena_alloc(&plan->arena, plan->count, sizeof(fp4_job *)));
    for (size_t i = 0; i < plan->count; i++) {
        fp4_job *job = plan->in_files[i] = &plan->jobs[i];
        *job =
            (fp4_job){.item = &model->items[i], .name = model->items[i].entry.name, .fused = job};
    }
    qsort(plan->in_files, plan->count, sizeof(fp4_job *), by_place);
    return FP4_OK;
}

fp4_status fp4_plan_end(fp4_plan *plan, fp4_status status)
{
    fp4_store_free(&plan->imatrix);
    fp4_store_free(&plan->calibration);
    fp4_arena_free(&plan->arena);
    return fp4_explained(status, plan->error);
}

fp4_status fp4_plan_measure(fp4_plan *plan, fp4_job *job)
{
    FP4_NEED(job->measures =
                 fp4_arena_alloc(&plan->arena, job->item->entry.experts, sizeof(float)));
    FP4_NEED(job->typical = fp4_arena_alloc(&plan->arena, job->item->entry.experts, sizeof(float)));
    if (plan->wants_phase[0] || plan->wants_phase[1])
        FP4_NEED(job->phases =
                     fp4_arena_alloc(&plan->arena, job->item->entry.experts, sizeof *job->phases));
    return FP4_OK;
}

fp4_status fp4_plan_expect(fp4_plan *plan, fp4_candidate how)
{
    const fp4_format_info *format = fp4_format_describe(how.format);

    if (!format)
        return FP4_ERROR_UNKNOWN_FORMAT;
    if (!fp4_scale_rule_fits(how.scale_rule, how.format))
        return FP4_ERROR_RULE_MISMATCH;
    plan->has_tiles |= format->block_rows > 1 || how.scale_rule == FP4_SCALE_TILED;
    plan->wants_phase[how.scale_rule == FP4_SCALE_SEARCH] |= how.format == FP4_MXFP4_PHASE;
    return FP4_OK;
}

fp4_quantize_options fp4_job_options(const fp4_plan *plan, const fp4_job *job, fp4_region region)
{
    const fp4_scale_rule rule = plan->options.scale_rule;
    fp4_quantize_options options = {.scale_rule = rule, .rotation = job->rotation};

    if (!fp4_reader_applies_scale(plan, &job->item->entry))
        options.tensor_scale = 1;
    else if (plan->format == FP4_MXFP4_PHASE)
        options.tensor_scale = job->phases[region.expert][rule == FP4_SCALE_SEARCH];
    else if (!fp4_format_describe(plan->format)->has_row_scales ||
             region.cols < job->item->entry.cols)
        options.tensor_amax = fp4_job_measure(job, region.expert);
    if (plan->layout == FP4_LAYOUT_COMPRESSED_TENSORS && options.tensor_amax > 0 &&
        options.tensor_amax < LEAST_AMAX_TO_INVERT)
        options.tensor_amax = LEAST_AMAX_TO_INVERT;
    return options;
}

typedef struct sibling {
    fp4_job *job;
    size_t parent_length;
    int fusion_class;
} sibling;

static int by_family(const void *first, const void *second)
{
    const sibling *a = first;
    const sibling *b = second;

    if (a->fusion_class != b->fusion_class)
        return FP4_ORDER(a->fusion_class, b->fusion_class);
    if (a->job->item->entry.experts != b->job->item->entry.experts)
        return FP4_ORDER(a->job->item->entry.experts, b->job->item->entry.experts);
    if (a->parent_length != b->parent_length)
        return FP4_ORDER(a->parent_length, b->parent_length);
    return memcmp(a->job->name, b->job->name, a->parent_length);
}

fp4_status fp4_plan_fuse(fp4_plan *plan)
{
    sibling *siblings = calloc(plan->count + 1, sizeof *siblings);
    size_t count = 0;

    FP4_NEED(siblings);
    for (fp4_job *job = plan->jobs; job < plan->jobs + plan->count; job++) {
        const int fusion_class = job->measures ? fp4_fusion_class(job->name) : 0;
        if (fusion_class != 0)
            siblings[count++] = (sibling){job, fp4_parent_length(job->name), fusion_class};
    }
    qsort(siblings, count, sizeof *siblings, by_family);
    for (size_t i = 1; i < count; i++) {
        if (by_family(&siblings[i - 1], &siblings[i]) == 0) {
            siblings[i].job->fused = siblings[i - 1].job->fused;
            siblings[i - 1].job->fused = siblings[i].job;
        }
    }
    free(siblings);
    return FP4_OK;
}

float fp4_job_measure(const fp4_job *job, size_t expert)
{
    if (!job->measures)
        return 0;

    float largest = job->measures[expert];
    for (const fp4_job *other = job->fused; other != job; other = other->fused)
        largest = other->measures[expert] > largest ? other->measures[expert] : largest;
    return largest;
}

void fp4_plan_decided(const fp4_plan *plan, const fp4_job *job, const char *skipped)
{
    const fp4_observer *observer = &plan->options.observer;

    if (observer->decided)
        observer->decided(observer->context, &job->item->entry, skipped);
}
