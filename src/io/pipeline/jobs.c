/* Turns the choices into weights and jobs, and puts those in the order of the files. */
#include "io/pipeline/builder.h"

#include "base/compiler.h"

#include <stdlib.h>

/* A KV cache's scales are named in each layout's own way. */
static const char *name_in_output(fp4_name renamed, const fp4_builder *b)
{
    const fp4_checkpoint *checkpoint = &b->plan->checkpoint;
    const char *name = b->tensor->entry.name;

    return checkpoint->has_fp8_cache && !b->plan->keeps_config &&
                   fp4_rename_cache_scale(renamed, name, checkpoint->layout)
               ? renamed
               : name;
}

static fp4_status add_tensor(fp4_builder *b)
{
    fp4_checkpoint *checkpoint = &b->plan->checkpoint;
    const fp4_layout_class *layout = checkpoint->layout;
    const fp4_entry *entry = &b->tensor->entry;
    const fp4_action action = b->choice->action;
    const bool wants_turned = action == FP4_QUANTIZE && layout->blocks_along_outputs &&
                              layout->blocks_along_outputs(checkpoint, entry);
    fp4_expert_name parsed;
    fp4_weight *weight;
    fp4_job *job;
    fp4_name renamed;

    b->swaps_sides = action != FP4_CONVERT && wants_turned != b->tensor->entry.blocks_along_outputs;
    if (fp4_parse_expert_name(&parsed, entry->name, entry->rank)) {
        const fp4_expert_form *form = fp4_wanted_form(b, parsed.form);

        if (form != parsed.form && !checkpoint->first_form)
            checkpoint->first_form = parsed.form;
        if (form != parsed.form)
            return fp4_regroup_experts(b, parsed, form);
    } else if (b->choice->format && entry->rank > 2 && layout->needs_known_experts) {
        return fp4_cannot_regroup(b, "it is not known how to split them");
    }
    FP4_TRY(fp4_add_weight(&weight, b, name_in_output(renamed, b)));
    weight->values = fp4_entry_values(entry);
    return fp4_add_job(&job, b, weight, (fp4_slice){0, entry->experts, 0, fp4_builder_rows(b)});
}

static fp4_status add_tensors(fp4_builder *b)
{
    fp4_plan *plan = b->plan;
    const fp4_model *replacements = plan->options.statistics.replacements;

    FP4_NEED(b->stacks);
    for (size_t i = 0; i < plan->model->tensor_count; i++) {
        b->tensor = &plan->model->tensors[i];
        b->choice = &plan->choices[i];
        if (b->choice->action != FP4_DROP)
            FP4_TRY(add_tensor(b));
    }
    for (size_t i = 0; plan->quantizes && i < fp4_model_count(replacements); i++)
        if (fp4_is_cache_scale(fp4_model_entry(replacements, i)->name))
            FP4_TRY(fp4_add_kv_scale(b, fp4_model_entry(replacements, i)));
    for (const fp4_weight *weight = plan->checkpoint.weights; weight; weight = weight->next)
        if (weight->values != weight->experts * weight->rows * weight->cols)
            return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                            "%s cannot be made, since %s lacks some of its experts", weight->name,
                            plan->model->path);
    return FP4_OK;
}

static fp4_format commonest_format(const fp4_weight *weights)
{
    double values[UINT8_MAX] = {0};
    fp4_format commonest = 0;

    for (const fp4_weight *weight = weights; weight; weight = weight->next) {
        values[weight->format] += weight->format ? (double)weight->values : 0;
        commonest = values[weight->format] > values[commonest] ? weight->format : commonest;
    }
    return commonest;
}

/* Weights lie in the order of their sources' bytes, so that those are read in sequence. */
static int by_place(const void *first, const void *second)
{
    const fp4_job *a = *(fp4_job *const *)first;
    const fp4_job *b = *(fp4_job *const *)second;
    const uint8_t *bytes[] = {fp4_tensor_of(a->weight->source)->parts[FP4_CODES]->data,
                              fp4_tensor_of(b->weight->source)->parts[FP4_CODES]->data};

    if (fp4_job_file(a) != fp4_job_file(b))
        return FP4_ORDER(fp4_job_file(a)->number, fp4_job_file(b)->number);
    return bytes[0] != bytes[1] ? FP4_ORDER(bytes[0], bytes[1]) : FP4_ORDER(a->number, b->number);
}

fp4_status fp4_plan_jobs(fp4_plan *plan)
{
    const fp4_expert_form *first_form =
        fp4_expert_form_named(fp4_model_property(plan->model, FP4_EXPERTS_KEY));
    fp4_builder b = {plan, &plan->checkpoint.weights, &plan->jobs, json_object(),
                     .first_form = first_form};

    plan->checkpoint.first_form = first_form;

    const fp4_status status = add_tensors(&b);
    json_decref(b.stacks);
    FP4_TRY(status);
    FP4_NEED(plan->in_files = fp4_arena_alloc(&plan->arena, plan->count, sizeof(fp4_job *)));
    for (fp4_job *job = plan->jobs; job; job = job->next)
        plan->in_files[job->number] = job;
    qsort(plan->in_files, plan->count, sizeof(fp4_job *), by_place);
    plan->checkpoint.format = commonest_format(plan->checkpoint.weights);
    return fp4_plan_fuse(plan);
}
