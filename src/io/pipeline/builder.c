#include "io/pipeline/builder.h"

fp4_status fp4_add_weight(fp4_weight **made, fp4_builder *b, const char *name)
{
    const fp4_plan *plan = b->plan;
    const fp4_model_tensor *tensor = b->tensor;
    const fp4_entry *entry = &tensor->entry;
    const fp4_choice *choice = b->choice;
    const bool converts = choice->action == FP4_CONVERT;
    fp4_weight *weight = *made = fp4_arena_alloc(&b->plan->arena, 1, sizeof *weight);

    FP4_NEED(weight);
    *weight = (fp4_weight){
        .name = name == entry->name ? name : fp4_arena_text(&b->plan->arena, name, strlen(name)),
        .source = entry,
        .format = choice->format,
        .type = choice->action == FP4_COPY ? tensor->parts[FP4_CODES]->type : (fp4_type)plan->dtype,
        .rank = entry->rank,
        .experts = entry->experts,
        .rows = fp4_builder_rows(b),
        .cols = fp4_builder_cols(b),
        .is_copy = choice->action == FP4_COPY,
        .is_transposed = !choice->format && entry->is_transposed,
        .blocks_along_outputs =
            choice->format && b->swaps_sides != tensor->entry.blocks_along_outputs};
    FP4_NEED(weight->name);
    if (choice->format) {
        weight->rotation = converts ? entry->rotation : plan->options.rotation;
        weight->has_input_scale = converts && !plan->quantizes && fp4_has_input_scale(tensor);
        /* A weight that stays in its layout keeps any tensor scale that it has there. */
        weight->has_tensor_scale = fp4_plan_applies_scale(plan, entry, choice->format) ||
                                   (converts && entry->layout == plan->checkpoint.layout->layout &&
                                    tensor->parts[FP4_TENSOR_SCALE]);
    }
    *b->next_weight = weight;
    b->next_weight = &weight->next;
    return FP4_OK;
}

static fp4_status make_view(const fp4_model_tensor **made, fp4_builder *b, fp4_slice part)
{
    const fp4_entry *entry = &b->tensor->entry;

    *made = b->tensor;
    if (part.experts == entry->experts && part.rows == entry->rows && !b->swaps_sides)
        return FP4_OK;

    fp4_model_tensor *view = fp4_arena_alloc(&b->plan->arena, 1, sizeof *view);
    FP4_NEED(*made = view);
    *view = *b->tensor;
    view->whole = b->tensor;
    view->first_expert = part.first_expert;
    view->first_row = part.first_row;
    view->swaps_sides = b->swaps_sides;
    view->entry.experts = part.experts;
    view->entry.rows = part.rows;
    view->entry.cols = fp4_builder_cols(b);
    view->entry.bytes =
        entry->bytes / entry->experts * part.experts / (fp4_builder_rows(b) / part.rows);
    return FP4_OK;
}

fp4_status fp4_add_job(fp4_job **made, fp4_builder *b, fp4_weight *weight, fp4_slice part)
{
    fp4_plan *plan = b->plan;
    fp4_job *job = *made = fp4_arena_alloc(&plan->arena, 1, sizeof *job);
    const fp4_action action = b->choice->action;

    FP4_NEED(job);
    if (plan->count == FP4_MAX_STORED_ARRAYS)
        return FP4_FAIL(plan->error, FP4_ERROR_LIMIT,
                        "the output would exceed the limit of %d tensors", FP4_MAX_STORED_ARRAYS);
    *job = (fp4_job){.number = plan->count++,
                     .weight = weight,
                     .action = action == FP4_COPY && !weight->is_copy ? FP4_DEQUANTIZE : action,
                     .fused = job};
    *b->next_job = job;
    b->next_job = &job->next;
    return make_view(&job->tensor, b, part);
}
