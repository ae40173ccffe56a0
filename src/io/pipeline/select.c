/* Chooses the tensors to quantize, and a format for each. */
#include "io/pipeline/plan.h"

#include "io/arch/roles.h"

#include <fnmatch.h>

/* With `at_end`, the pattern must reach the end of the module's name. */
static bool matches(const char *pattern, const char *name, bool at_end)
{
    char glob[sizeof(fp4_name) + sizeof "*..weight."];
    char dotted[sizeof(fp4_name) + sizeof ".."];

    if (strcmp(pattern, name) == 0)
        return true;
    snprintf(dotted, sizeof dotted, ".%s.", name);
    snprintf(glob, sizeof glob, "*.%s.%s", pattern, at_end ? "" : "*");
    if (fnmatch(glob, dotted, 0) == 0)
        return true;
    snprintf(glob, sizeof glob, "*.%s.weight.", pattern);
    return at_end && fnmatch(glob, dotted, 0) == 0;
}

static bool is_listed(const char *const *patterns, const char *name)
{
    for (; patterns && *patterns; patterns++)
        if (matches(*patterns, name, false))
            return true;
    return false;
}

bool fp4_is_excluded(const fp4_plan *plan, const fp4_entry *entry)
{
    return is_listed(plan->options.selection.exclude, entry->name);
}

/* Naming a tower asks for its linear layers, and not for the embeddings or norms within it. */
static bool is_asked_for(const char *pattern, const fp4_entry *entry)
{
    const bool needs_own_name =
        entry->role == FP4_ROLE_EMBEDDING || (entry->role == FP4_ROLE_OTHER && entry->rank == 3);

    return (entry->rank == 2 || entry->rank == 3) && matches(pattern, entry->name, needs_own_name);
}

/* A misspelt pattern would otherwise cost a whole run. */
static fp4_status check_pattern(bool *matches_linear, const fp4_plan *plan, const char *pattern,
                                bool excludes)
{
    const fp4_model *model = plan->model;
    const bool is_head = matches(pattern, FP4_USUAL_HEAD ".weight", false) ||
                         matches(pattern, FP4_GGUF_HEAD ".weight", false);
    bool matches_any = false;

    *matches_linear = false;
    for (size_t i = 0; i < model->tensor_count && !*matches_linear; i++) {
        const bool is_match = matches(pattern, model->tensors[i].entry.name, false);

        matches_any |= is_match;
        *matches_linear = is_match && model->tensors[i].entry.role == FP4_ROLE_LINEAR;
    }
    if (matches_any || (is_head && excludes))
        return FP4_OK;
    return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                    "the pattern '%s' matches no tensor of %s%s", pattern, model->path,
                    is_head ? " (a head that is tied to the embeddings is not stored)" : "");
}

static const char *reason_for_role(const fp4_entry *entry)
{
    static const char *const reasons[] = {
        [FP4_ROLE_OTHER] = "not known to be a linear weight",
        [FP4_ROLE_LINEAR] = "a linear weight",
        [FP4_ROLE_EMBEDDING] = "an embedding",
        [FP4_ROLE_ROUTER] = "a router",
        [FP4_ROLE_HEAD] = "the output head",
        [FP4_ROLE_TOWER] = "part of a tower or projector",
        [FP4_ROLE_DRAFT] = "for multi-token prediction",
        [FP4_ROLE_INDEXER] = "part of an indexer",
    };

    return entry->rank < 2 ? "a norm, bias or other vector" : reasons[entry->role];
}

static void choose_by_default(fp4_plan *plan)
{
    const fp4_layout_class *layout = plan->checkpoint.layout;
    const char *const *include = plan->options.selection.include;

    for (size_t i = 0; i < plan->model->tensor_count; i++) {
        const fp4_entry *entry = &plan->model->tensors[i].entry;
        const bool is_table = fp4_is_token_table(entry);
        fp4_choice *choice = &plan->choices[i];

        choice->reason = reason_for_role(entry);
        choice->format = entry->role == FP4_ROLE_LINEAR ? plan->format
                         : is_table                     ? layout->table_format
                                                        : 0;
        if (choice->format && include && *include && !is_listed(include, entry->name))
            *choice = (fp4_choice){.reason = "not included"};
    }
}

typedef enum reach {
    SELECTED_ONES,     /* the pattern changes the format of what is already selected */
    LANGUAGE_LAYERS,   /* it selects linear layers that `include` left out */
    UNSELECTED_LAYERS, /* it selects linear layers outside the language model */
    ANY_MATRIX
} reach;

static bool is_reached(const fp4_plan *plan, size_t index, const char *pattern, reach how_far)
{
    const fp4_entry *entry = &plan->model->tensors[index].entry;

    if (how_far == ANY_MATRIX)
        return is_asked_for(pattern, entry);
    return (how_far == SELECTED_ONES     ? plan->choices[index].format != 0
            : how_far == LANGUAGE_LAYERS ? entry->role == FP4_ROLE_LINEAR
                                         : fp4_role_is_linear(entry->role)) &&
           matches(pattern, entry->name, false);
}

/* Returns whether the pattern reached anything. */
static bool apply(fp4_plan *plan, const char *pattern, fp4_format format, reach how_far,
                  const char *reason)
{
    bool has_reached = false;

    for (size_t i = 0; i < plan->model->tensor_count; i++) {
        fp4_choice *choice = &plan->choices[i];

        if (!is_reached(plan, i, pattern, how_far))
            continue;
        has_reached = true;
        *choice = (fp4_choice){.format = format,
                               .reason = reason,
                               .pattern = choice->format == format ? choice->pattern : pattern};
    }
    return has_reached;
}

static fp4_status apply_patterns(fp4_plan *plan)
{
    const fp4_selection *selection = &plan->options.selection;
    const char *const mixed = "given a format of its own";
    bool matches_linear;

    /* A pattern that matches nothing of the language model can only mean some other part. */
    for (const char *const *pattern = selection->include; pattern && *pattern; pattern++) {
        FP4_TRY(check_pattern(&matches_linear, plan, *pattern, false));
        if (!matches_linear)
            apply(plan, *pattern, plan->format, UNSELECTED_LAYERS, "asked for");
    }
    for (const char *const *pattern = selection->also; pattern && *pattern; pattern++) {
        FP4_TRY(check_pattern(&matches_linear, plan, *pattern, false));
        apply(plan, *pattern, plan->format, ANY_MATRIX, "asked for");
    }
    for (const fp4_mix *mix = plan->options.mix; mix && mix->pattern; mix++) {
        FP4_TRY(check_pattern(&matches_linear, plan, mix->pattern, false));
        if (!apply(plan, mix->pattern, mix->format, matches_linear ? SELECTED_ONES : ANY_MATRIX,
                   mixed))
            apply(plan, mix->pattern, mix->format, LANGUAGE_LAYERS, mixed);
    }
    for (const char *const *pattern = selection->exclude; pattern && *pattern; pattern++) {
        FP4_TRY(check_pattern(&matches_linear, plan, *pattern, true));
        apply(plan, *pattern, 0, SELECTED_ONES, "excluded");
    }
    return FP4_OK;
}

fp4_status fp4_plan_select(fp4_plan *plan)
{
    choose_by_default(plan);
    FP4_TRY(apply_patterns(plan));
    for (size_t i = 0; i < plan->model->tensor_count; i++) {
        const fp4_model_tensor *tensor = &plan->model->tensors[i];

        if (!plan->choices[i].format)
            continue;
        if (!tensor->naming && !fp4_type_is_float(tensor->parts[FP4_CODES]->type))
            plan->choices[i] = (fp4_choice){.reason = "not of a floating-point type"};
        else if (fp4_entry_values(&tensor->entry) == 0)
            plan->choices[i] = (fp4_choice){.reason = "empty"};
    }
    return FP4_OK;
}

static void note_if_idle(const fp4_plan *plan, const char *option, const char *pattern)
{
    const fp4_entry *example = NULL;

    for (size_t i = 0; i < plan->model->tensor_count; i++) {
        const fp4_entry *entry = &plan->model->tensors[i].entry;
        const fp4_choice *choice = &plan->choices[i];

        if (!matches(pattern, entry->name, false))
            continue;
        /* What --also selects, --mix may then give another format. */
        if (choice->pattern == pattern ||
            (choice->format && choice->pattern && entry->role != FP4_ROLE_LINEAR &&
             strcmp(option, "--also") == 0))
            return;
        if (!example || (example->rank < 2 && entry->rank >= 2))
            example = entry;
    }
    if (!example)
        return;

    const fp4_choice *choice = fp4_choice_of(plan, example);
    fp4_plan_note(plan, "%s %s changes nothing: %s is in %s (%s)", option, pattern, example->name,
                  choice->format ? fp4_format_describe(choice->format)->name : "floats",
                  choice->reason);
}

void fp4_note_idle_patterns(const fp4_plan *plan)
{
    for (const char *const *pattern = plan->options.selection.also; pattern && *pattern; pattern++)
        note_if_idle(plan, "--also", *pattern);
    for (const fp4_mix *mix = plan->options.mix; mix && mix->pattern; mix++)
        note_if_idle(plan, "--mix", mix->pattern);
}

/* Of the tensors that the user may have meant, the one whose reason says the most. */
static int likelihood(const fp4_plan *plan, const fp4_entry *entry)
{
    if (entry->rank < 2)
        return 0;
    if (is_listed(plan->options.selection.include, entry->name))
        return 4;
    return entry->role == FP4_ROLE_LINEAR ? 3 : entry->role == FP4_ROLE_OTHER ? 2 : 1;
}

fp4_status fp4_plan_check_selected(const fp4_plan *plan)
{
    const fp4_model *model = plan->model;
    const fp4_entry *example = NULL;

    for (size_t i = 0; i < model->tensor_count; i++) {
        const fp4_entry *entry = &model->tensors[i].entry;

        if (plan->choices[i].action == FP4_QUANTIZE)
            return FP4_OK;
        if (!example || likelihood(plan, entry) > likelihood(plan, example))
            example = entry;
    }
    if (!example)
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST, "%s holds no tensors", model->path);
    return FP4_FAIL(
        plan->error, FP4_ERROR_BAD_REQUEST, "nothing in %s is left to quantize (%s: %s%s)",
        model->path, example->name, fp4_choice_of(plan, example)->reason,
        example->role != FP4_ROLE_LINEAR && example->rank > 1 ? ", which only --also selects" : "");
}
