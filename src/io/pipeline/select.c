/* Chooses the tensors to quantize. */
#include "io/pipeline/plan.h"

#include <fnmatch.h>

static bool matches(const char *pattern, const char *name)
{
    char glob[sizeof(fp4_name) + sizeof "*..*"];
    char dotted[sizeof(fp4_name) + sizeof ".."];

    snprintf(glob, sizeof glob, "*.%s.*", pattern);
    snprintf(dotted, sizeof dotted, ".%s.", name);
    return strcmp(pattern, name) == 0 || fnmatch(glob, dotted, 0) == 0;
}

static bool is_listed(const char *const *patterns, const char *name)
{
    for (; patterns && *patterns; patterns++)
        if (matches(*patterns, name))
            return true;
    return false;
}

/* A misspelt pattern would otherwise cost a whole run. */
static fp4_status check_patterns(const fp4_plan *plan, const char *const *patterns)
{
    const bool patterns_exclude = patterns == plan->options.selection.exclude;

    for (; patterns && *patterns; patterns++) {
        size_t i = 0;
        while (i < plan->count && !matches(*patterns, plan->jobs[i].name))
            i++;

        const bool is_head = matches(*patterns, "lm_head.weight");
        if (i == plan->count && !(is_head && patterns_exclude))
            return FP4_FAIL(
                plan->error, FP4_ERROR_BAD_REQUEST, "the pattern '%s' matches no tensor of %s%s",
                *patterns, plan->model->path,
                is_head ? " (a head that is tied to the embeddings is not stored)" : "");
    }
    return FP4_OK;
}

bool fp4_is_selected_by_name(const fp4_plan *plan, const fp4_entry *entry)
{
    return (entry->rank == 2 || entry->rank == 3) &&
           is_listed(plan->options.selection.also, entry->name);
}

static const char *reason_to_skip(const fp4_plan *plan, const fp4_job *job, fp4_obstacle *obstacle)
{
    static const char *const roles[] = {
        [FP4_ROLE_OTHER] = "not a linear weight",
        [FP4_ROLE_EMBEDDING] = "an embedding",
        [FP4_ROLE_ROUTER] = "a router",
        [FP4_ROLE_HEAD] = "the output head",
    };
    const fp4_selection *selection = &plan->options.selection;
    const fp4_entry *entry = &job->item->entry;
    const bool by_name = fp4_is_selected_by_name(plan, entry);

    if (!by_name && entry->role != FP4_ROLE_LINEAR)
        return entry->rank < 2 ? "a norm, bias or other vector" : roles[entry->role];
    if (is_listed(selection->exclude, entry->name))
        return "excluded";
    if (!by_name && selection->include && *selection->include &&
        !is_listed(selection->include, entry->name))
        return "not included";
    if (entry->format || !fp4_type_is_float(job->item->parts[FP4_CODES]->type))
        return "not of a floating-point type";
    if (fp4_entry_values(entry) == 0)
        return "empty";
    return obstacle ? obstacle(plan, job, by_name) : NULL;
}

/* A tensor that shows the model to be quantized; NULL if none does. */
static const fp4_entry *find_quantized(const fp4_model *model)
{
    for (const fp4_item *item = model->items; item < model->items + model->item_count; item++)
        if (item->entry.format || (item->entry.role == FP4_ROLE_LINEAR &&
                                   fp4_type_is_quantized(item->parts[FP4_CODES]->type)))
            return &item->entry;
    return model->foreign ? &model->foreign->entry : NULL;
}

static fp4_status check_unquantized(const fp4_plan *plan)
{
    const fp4_entry *quantized = find_quantized(plan->model);

    if (quantized)
        return FP4_FAIL(
            plan->error, FP4_ERROR_BAD_REQUEST,
            "%s is already quantized (it has %s, in %s); start from the original model%s",
            quantized->file, quantized->name, quantized->type,
            quantized->format ? ", or convert this one, which loses nothing" : "");
    if (plan->model->config.is_quantized)
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                        "%s is already quantized, its config says; start from the original model",
                        plan->model->path);
    return FP4_OK;
}

fp4_status fp4_plan_select(fp4_plan *plan, fp4_obstacle *obstacle)
{
    const fp4_selection *selection = &plan->options.selection;
    const fp4_job *example = NULL;
    bool found = false;

    FP4_TRY(check_unquantized(plan));
    FP4_TRY(check_patterns(plan, selection->include));
    FP4_TRY(check_patterns(plan, selection->also));
    FP4_TRY(check_patterns(plan, selection->exclude));

    for (fp4_job *job = plan->jobs; job < plan->jobs + plan->count; job++) {
        const char *skipped = reason_to_skip(plan, job, obstacle);

        fp4_plan_decided(plan, job, skipped);
        job->action = skipped ? FP4_COPY : FP4_QUANTIZE;
        found |= !skipped;
        if (!example || (is_listed(selection->include, job->name) && job->item->entry.rank > 1) ||
            (!selection->include && job->item->entry.role == FP4_ROLE_LINEAR))
            example = job;
    }
    if (found)
        return FP4_OK;
    if (!example)
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST, "%s holds no tensors",
                        plan->model->path);
    return FP4_FAIL(
        plan->error, FP4_ERROR_BAD_REQUEST, "nothing in %s is left to quantize (%s: %s%s)",
        plan->model->path, example->name, reason_to_skip(plan, example, obstacle),
        example->item->entry.role > FP4_ROLE_LINEAR ? ", which only 'also' selects" : "");
}
