/* Splits or stacks the experts of an MoE, as the output needs. */
#include "io/pipeline/builder.h"

#include "io/arch/roles.h"

fp4_status fp4_cannot_regroup(const fp4_builder *b, const char *why)
{
    return FP4_FAIL(b->plan->error, FP4_ERROR_BAD_REQUEST,
                    "the %s layout cannot hold the experts %s, since %s",
                    b->plan->checkpoint.layout->name, b->tensor->entry.name, why);
}

static const fp4_entry *find_expert(const fp4_builder *b, fp4_expert_name parsed)
{
    fp4_name name;

    return parsed.form->endings[parsed.projection] &&
                   fp4_make_expert_name(name, &parsed, b->tensor->entry.name)
               ? fp4_model_find(b->plan->model, name)
               : NULL;
}

/* How many experts the source has, counting from 0 until one is missing. */
static size_t count_experts(const fp4_builder *b, fp4_expert_name parsed)
{
    if (!fp4_form_is_split(parsed.form))
        return b->tensor->entry.experts;
    for (parsed.expert = 0; find_expert(b, parsed);)
        parsed.expert++;
    return parsed.expert;
}

/* Makes the weight that `to` names, with the given shape, or finds it if another source has. */
static fp4_status find_or_add(fp4_weight **weight, fp4_builder *b, const fp4_expert_name *to,
                              size_t experts, size_t rows)
{
    const fp4_model *model = b->plan->model;
    const bool is_split = fp4_form_is_split(to->form);
    fp4_name name;

    if (!fp4_make_expert_name(name, to, b->tensor->entry.name))
        return fp4_cannot_regroup(b, "their names would be too long");
    *weight = (fp4_weight *)(intptr_t)json_integer_value(json_object_get(b->stacks, name));
    if (*weight) {
        const bool fits = (*weight)->experts == experts && (*weight)->rows == rows &&
                          (*weight)->cols == fp4_builder_cols(b) &&
                          (*weight)->format == b->choice->format;
        return fits ? FP4_OK : fp4_cannot_regroup(b, "they differ in shape or format");
    }

    FP4_TRY(fp4_add_weight(weight, b, name));
    (*weight)->rank = is_split ? 2 : 3;
    (*weight)->experts = experts;
    (*weight)->rows = rows;
    (*weight)->is_copy = false;
    (*weight)->is_regrouped = true;
    (*weight)->is_transposed = !b->choice->format && fp4_matches_any(name, model->transposed);
    if (!b->plan->quantizes)
        (*weight)->type = (fp4_type)b->plan->dtype;
    if (!is_split && json_object_set_new(b->stacks, name, json_integer((intptr_t)*weight)) != 0)
        return FP4_ERROR_OUT_OF_MEMORY;
    return FP4_OK;
}

/* Moves one projection: all of the tensor's rows, or the half of them that `part` gives. */
static fp4_status move_projection(fp4_builder *b, fp4_expert_name from, fp4_expert_name to,
                                  fp4_slice part)
{
    fp4_expert_name partner = from;

    partner.projection =
        from.projection == FP4_PROJECTION_GATE ? FP4_PROJECTION_UP : FP4_PROJECTION_GATE;

    const bool joins = to.form->endings[FP4_PROJECTION_GATE_UP] &&
                       from.projection <= FP4_PROJECTION_UP && find_expert(b, partner);
    const bool splits = fp4_form_is_split(to.form);
    const size_t experts = splits ? 1 : b->expert_count;

    if (joins)
        to.projection = FP4_PROJECTION_GATE_UP;
    if (!to.form->endings[to.projection] || (joins && b->swaps_sides && b->choice->format) ||
        from.expert >= b->expert_count)
        return fp4_cannot_regroup(b, "some of their weights have no place in it");

    part.experts = splits ? 1 : b->tensor->entry.experts;
    for (; part.first_expert < b->tensor->entry.experts; part.first_expert += part.experts) {
        fp4_weight *weight;
        fp4_job *job;

        to.expert = from.expert + part.first_expert;
        FP4_TRY(find_or_add(&weight, b, &to, experts, joins ? 2 * part.rows : part.rows));
        FP4_TRY(fp4_add_job(&job, b, weight, part));
        job->first_expert = splits ? 0 : from.expert;
        job->first_row = joins && from.projection == FP4_PROJECTION_UP ? part.rows : 0;
        weight->values += part.experts * part.rows * fp4_builder_cols(b);
    }
    return FP4_OK;
}

fp4_status fp4_regroup_experts(fp4_builder *b, fp4_expert_name from, const fp4_expert_form *form)
{
    const fp4_model *model = b->plan->model;
    const fp4_model_tensor *tensor = b->tensor;
    const char *name = tensor->entry.name;
    const size_t half = fp4_builder_rows(b) / 2;
    fp4_expert_name to = from;

    if (fp4_has_quirk(model->family, FP4_INTERLEAVES_GATES))
        return fp4_cannot_regroup(
            b, "their gates' rows are interleaved, and no reader would find them split");
    if (fp4_has_bias(model, name))
        return fp4_cannot_regroup(b, "they have biases");
    if (fp4_entry_values(&tensor->entry) == 0 || (!tensor->naming && !tensor->entry.has_dtype))
        return fp4_cannot_regroup(b, "they are empty, or not of a floating-point type");

    /* Counting takes a search for each expert, so the count is kept for the rest of the block. */
    if (!b->counted || !fp4_form_is_split(from.form) ||
        strncmp(b->counted, name, from.block_length + 1) != 0) {
        b->expert_count = count_experts(b, from);
        b->counted = name;
    }
    to.form = form;
    if (from.projection != FP4_PROJECTION_GATE_UP || form->endings[FP4_PROJECTION_GATE_UP])
        return move_projection(b, from, to, (fp4_slice){.rows = fp4_builder_rows(b)});

    if (fp4_builder_rows(b) % 2 != 0 ||
        (b->choice->action == FP4_CONVERT &&
         half % fp4_format_describe(tensor->entry.format)->block_rows != 0))
        return fp4_cannot_regroup(b, "they cannot be cut into gate and up");
    to.projection = FP4_PROJECTION_GATE;
    FP4_TRY(move_projection(b, from, to, (fp4_slice){.rows = half}));
    to.projection = FP4_PROJECTION_UP;
    return move_projection(b, from, to, (fp4_slice){.first_row = half, .rows = half});
}

/* Floats get back the form that the experts had at first, or else one that transformers loads. */
static const fp4_expert_form *form_for_floats(const fp4_builder *b, const fp4_expert_form *form)
{
    const fp4_family *family = b->plan->model->family;

    if (b->first_form)
        return b->first_form;
    return fp4_form_is_split(form) && family->is_known && family->facts.has_expert_stacks &&
                   family->facts.split_experts != FP4_EXPERTS_MERGED
               ? &fp4_stacked_form
               : form;
}

const fp4_expert_form *fp4_wanted_form(const fp4_builder *b, const fp4_expert_form *form)
{
    const fp4_checkpoint *checkpoint = &b->plan->checkpoint;
    const bool is_packed = b->choice->format != 0;

    if (b->plan->keeps_config || (!is_packed && b->tensor->entry.role != FP4_ROLE_LINEAR))
        return form;
    if (!b->plan->packs)
        return form_for_floats(b, form);
    if (checkpoint->layout->expert_form)
        return checkpoint->layout->expert_form(checkpoint, form, is_packed);
    return b->choice->action == FP4_CONVERT && fp4_has_unequal_halves(b->tensor) ? &fp4_split_form
                                                                                 : form;
}
