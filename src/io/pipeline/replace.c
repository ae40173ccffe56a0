/* Tensors that a calibration has solved, and that take the place of the model's own. */
#include "io/pipeline/plan.h"

static fp4_status refuse(const fp4_plan *plan, const fp4_entry *entry, const char *why)
{
    return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                    "%s: %s cannot replace the model's tensor: %s", entry->file, entry->name, why);
}

/* Why the replacement does not suit the job; NULL if it does. */
static const char *mismatch(const fp4_job *job, const fp4_entry *entry)
{
    const fp4_model_tensor *source = fp4_whole_tensor(job->tensor);
    const fp4_weight *weight = job->weight;

    if (entry->experts != source->entry.experts || entry->rows != source->entry.rows ||
        entry->cols != source->entry.cols)
        return "their shapes differ";
    if (job->action == FP4_COPY)
        return strcmp(entry->type, source->entry.type) == 0 ? NULL : "their types differ";
    if (job->action != FP4_QUANTIZE || entry->format != weight->format)
        return "the output has it in another format";
    if (weight->blocks_along_outputs || entry->blocks_along_outputs || entry->has_input_multipliers)
        return "one of them is transformed";
    if (entry->rotation.points != weight->rotation.points ||
        entry->rotation.sign_seed != weight->rotation.sign_seed)
        return "the output has another rotation";
    return NULL;
}

static fp4_status attach(fp4_plan *plan, fp4_job *job)
{
    const fp4_entry *entry = fp4_model_find(plan->options.statistics.replacements,
                                            fp4_whole_tensor(job->tensor)->entry.name);

    if (!entry || entry == &job->tensor->entry) /* The second is a scale of the KV cache. */
        return FP4_OK;
    if (mismatch(job, entry))
        return refuse(plan, entry, mismatch(job, entry));

    /* It is the same view, of another whole. */
    fp4_model_tensor *view = fp4_arena_alloc(&plan->arena, 1, sizeof *view);
    FP4_NEED(job->replacement = view);
    *view = *fp4_tensor_of(entry);
    view->whole = fp4_tensor_of(entry);
    view->first_expert = job->tensor->first_expert;
    view->first_row = job->tensor->first_row;
    return FP4_OK;
}

static fp4_status load_scale(float *scale, const fp4_plan *plan, const fp4_job *job, size_t expert)
{
    return fp4_load_number(scale, FP4_MEANS_MULTIPLIER, job->replacement, FP4_TENSOR_SCALE,
                           (fp4_region){.expert = expert}, plan->error);
}

/* A reader that fuses weights, or applies no tensor scale, would misread any others. */
static fp4_status check_scales(const fp4_plan *plan, const fp4_job *job)
{
    const fp4_entry *entry = &job->replacement->whole->entry;
    const fp4_format_info *info = fp4_format_describe(entry->format);
    const fp4_job *next = job->fused->weight->format == entry->format ? job->fused : job;

    if (!info->has_tensor_scale || info->has_row_scales)
        return FP4_OK;
    if (!next->replacement)
        return refuse(plan, entry, "it shares its tensor scale with a weight that is not replaced");
    for (size_t expert = 0; expert < job->tensor->entry.experts; expert++) {
        float own;
        float shared = 1;

        FP4_TRY(load_scale(&own, plan, job, expert));
        if (job->weight->has_tensor_scale)
            FP4_TRY(load_scale(&shared, plan, next, expert));
        if (own != shared)
            return refuse(plan, entry,
                          job->weight->has_tensor_scale
                              ? "its tensor scale must be that of the weights fused with it"
                              : "its tensor scale must be 1, as readers apply no other");
    }
    return FP4_OK;
}

fp4_status fp4_plan_replacements(fp4_plan *plan)
{
    const fp4_model *replacements = plan->options.statistics.replacements;

    for (size_t i = 0; i < fp4_model_count(replacements); i++) {
        const fp4_entry *entry = fp4_model_entry(replacements, i);

        if (!fp4_model_find(plan->model, entry->name) && !fp4_is_cache_scale(entry->name))
            return refuse(plan, entry, "it has none of that name");
    }
    for (fp4_job *job = plan->jobs; replacements && job; job = job->next)
        FP4_TRY(attach(plan, job));
    for (const fp4_job *job = plan->jobs; job; job = job->next)
        if (job->replacement && job->action == FP4_QUANTIZE)
            FP4_TRY(check_scales(plan, job));
    return FP4_OK;
}
