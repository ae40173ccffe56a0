/* Turns the choices into weights and jobs. Experts are split or stacked here, as the output needs.
 */
#include "io/pipeline/plan.h"

#include "base/compiler.h"
#include "io/arch/roles.h"

#include <stdlib.h>

typedef struct builder {
    fp4_plan *plan;
    fp4_weight **next_weight;
    fp4_job **next_job;
    json_t *stacks; /* the address of each weight that several sources fill, by its name */
    const fp4_expert_form *first_form; /* as the model's metadata records it; or NULL */
    const char *counted;               /* a weight of the block that has `expert_count` experts */
    size_t expert_count;
    /* The tensor at hand. */
    const fp4_item *item;
    const fp4_choice *choice;
    bool swaps_sides;
} builder;

/* Some of the current item's experts and rows. */
typedef struct slice {
    size_t first_expert;
    size_t experts;
    size_t first_row;
    size_t rows;
} slice;

static size_t rows_of(const builder *b)
{
    return b->swaps_sides ? b->item->entry.cols : b->item->entry.rows;
}

static size_t cols_of(const builder *b)
{
    return b->swaps_sides ? b->item->entry.rows : b->item->entry.cols;
}

static fp4_status add_weight(fp4_weight **made, builder *b, const char *name)
{
    const fp4_plan *plan = b->plan;
    const fp4_item *item = b->item;
    const fp4_entry *entry = &item->entry;
    const fp4_choice *choice = b->choice;
    const bool converts = choice->action == FP4_CONVERT;
    fp4_weight *weight = *made = fp4_arena_alloc(&b->plan->arena, 1, sizeof *weight);

    FP4_NEED(weight);
    *weight = (fp4_weight){
        .name = name == entry->name ? name : fp4_arena_text(&b->plan->arena, name, strlen(name)),
        .source = entry,
        .format = choice->format,
        .type = choice->action == FP4_COPY ? item->parts[FP4_CODES]->type : (fp4_type)plan->dtype,
        .rank = entry->rank,
        .experts = entry->experts,
        .rows = rows_of(b),
        .cols = cols_of(b),
        .is_copy = choice->action == FP4_COPY,
        .is_transposed = !choice->format && entry->is_transposed,
        .is_turned = choice->format && b->swaps_sides != item->entry.blocks_along_outputs};
    FP4_NEED(weight->name);
    if (choice->format) {
        weight->rotation = converts ? entry->rotation : plan->options.rotation;
        weight->has_input_scale = converts && !plan->quantizes && fp4_has_input_scale(item);
        /* A weight that stays in its layout keeps any tensor scale that it has there. */
        weight->has_tensor_scale = fp4_plan_applies_scale(plan, entry, choice->format) ||
                                   (converts && entry->layout == plan->checkpoint.layout->layout &&
                                    item->parts[FP4_TENSOR_SCALE]);
    }
    *b->next_weight = weight;
    b->next_weight = &weight->next;
    return FP4_OK;
}

static fp4_status make_view(const fp4_item **made, builder *b, slice part)
{
    const fp4_entry *entry = &b->item->entry;

    *made = b->item;
    if (part.experts == entry->experts && part.rows == entry->rows && !b->swaps_sides)
        return FP4_OK;

    fp4_item *view = fp4_arena_alloc(&b->plan->arena, 1, sizeof *view);
    FP4_NEED(*made = view);
    *view = *b->item;
    view->whole = b->item;
    view->first_expert = part.first_expert;
    view->first_row = part.first_row;
    view->swaps_sides = b->swaps_sides;
    view->entry.experts = part.experts;
    view->entry.rows = part.rows;
    view->entry.cols = cols_of(b);
    view->entry.bytes = entry->bytes / entry->experts * part.experts / (rows_of(b) / part.rows);
    return FP4_OK;
}

static fp4_status add_job(fp4_job **made, builder *b, fp4_weight *weight, slice part)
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
    return make_view(&job->item, b, part);
}

static fp4_status cannot_regroup(const builder *b, const char *why)
{
    return FP4_FAIL(b->plan->error, FP4_ERROR_BAD_REQUEST,
                    "the %s layout cannot hold the experts %s, since %s",
                    b->plan->checkpoint.layout->name, b->item->entry.name, why);
}

static const fp4_entry *find_expert(const builder *b, fp4_expert_name parsed)
{
    fp4_name name;

    return parsed.form->endings[parsed.projection] &&
                   fp4_make_expert_name(name, &parsed, b->item->entry.name)
               ? fp4_model_find(b->plan->model, name)
               : NULL;
}

/* How many experts the source has, counting from 0 until one is missing. */
static size_t count_experts(const builder *b, fp4_expert_name parsed)
{
    if (!fp4_form_is_split(parsed.form))
        return b->item->entry.experts;
    for (parsed.expert = 0; find_expert(b, parsed);)
        parsed.expert++;
    return parsed.expert;
}

/* Makes the weight that `to` names, with the given shape, or finds it if another source has. */
static fp4_status find_or_add(fp4_weight **weight, builder *b, const fp4_expert_name *to,
                              size_t experts, size_t rows)
{
    const fp4_model *model = b->plan->model;
    const bool is_split = fp4_form_is_split(to->form);
    fp4_name name;

    if (!fp4_make_expert_name(name, to, b->item->entry.name))
        return cannot_regroup(b, "their names would be too long");
    *weight = (fp4_weight *)(intptr_t)json_integer_value(json_object_get(b->stacks, name));
    if (*weight) {
        const bool fits = (*weight)->experts == experts && (*weight)->rows == rows &&
                          (*weight)->cols == cols_of(b) && (*weight)->format == b->choice->format;
        return fits ? FP4_OK : cannot_regroup(b, "they differ in shape or format");
    }

    FP4_TRY(add_weight(weight, b, name));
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

/* Moves one projection: all of the item's rows, or the half of them that `part` gives. */
static fp4_status move_projection(builder *b, fp4_expert_name from, fp4_expert_name to, slice part)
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
        return cannot_regroup(b, "some of their weights have no place in it");

    part.experts = splits ? 1 : b->item->entry.experts;
    for (; part.first_expert < b->item->entry.experts; part.first_expert += part.experts) {
        fp4_weight *weight;
        fp4_job *job;

        to.expert = from.expert + part.first_expert;
        FP4_TRY(find_or_add(&weight, b, &to, experts, joins ? 2 * part.rows : part.rows));
        FP4_TRY(add_job(&job, b, weight, part));
        job->first_expert = splits ? 0 : from.expert;
        job->first_row = joins && from.projection == FP4_PROJECTION_UP ? part.rows : 0;
        weight->values += part.experts * part.rows * cols_of(b);
    }
    return FP4_OK;
}

static fp4_status regroup(builder *b, fp4_expert_name from, const fp4_expert_form *form)
{
    const fp4_model *model = b->plan->model;
    const fp4_item *item = b->item;
    const char *name = item->entry.name;
    const size_t half = rows_of(b) / 2;
    fp4_expert_name to = from;

    if (fp4_has_quirk(&model->family, FP4_INTERLEAVES_GATES))
        return cannot_regroup(
            b, "their gates' rows are interleaved, and no reader would find them split");
    if (fp4_has_bias(model, name))
        return cannot_regroup(b, "they have biases");
    if (fp4_entry_values(&item->entry) == 0 || (!item->naming && !item->entry.has_dtype))
        return cannot_regroup(b, "they are empty, or not of a floating-point type");

    /* Counting takes a search for each expert, so the count is kept for the rest of the block. */
    if (!b->counted || !fp4_form_is_split(from.form) ||
        strncmp(b->counted, name, from.block_length + 1) != 0) {
        b->expert_count = count_experts(b, from);
        b->counted = name;
    }
    to.form = form;
    if (from.projection != FP4_PROJECTION_GATE_UP || form->endings[FP4_PROJECTION_GATE_UP])
        return move_projection(b, from, to, (slice){.rows = rows_of(b)});

    if (rows_of(b) % 2 != 0 || (b->choice->action == FP4_CONVERT &&
                                half % fp4_format_describe(item->entry.format)->block_rows != 0))
        return cannot_regroup(b, "they cannot be cut into gate and up");
    to.projection = FP4_PROJECTION_GATE;
    FP4_TRY(move_projection(b, from, to, (slice){.rows = half}));
    to.projection = FP4_PROJECTION_UP;
    return move_projection(b, from, to, (slice){.first_row = half, .rows = half});
}

/* Floats get back the form that the experts had at first, or else one that transformers loads. */
static const fp4_expert_form *form_for_floats(const builder *b, const fp4_expert_form *form)
{
    const fp4_family *family = &b->plan->model->family;

    if (b->first_form)
        return b->first_form;
    return fp4_form_is_split(form) && family->is_known && family->facts.has_expert_stacks &&
                   family->facts.split_experts != FP4_EXPERTS_MERGED
               ? &fp4_stacked_form
               : form;
}

static const fp4_expert_form *wanted_form(const builder *b, const fp4_expert_form *form)
{
    const fp4_checkpoint *checkpoint = &b->plan->checkpoint;
    const bool is_packed = b->choice->format != 0;

    if (b->plan->keeps_config || (!is_packed && b->item->entry.role != FP4_ROLE_LINEAR))
        return form;
    if (!b->plan->packs)
        return form_for_floats(b, form);
    if (checkpoint->layout->expert_form)
        return checkpoint->layout->expert_form(checkpoint, form, is_packed);
    return b->choice->action == FP4_CONVERT && fp4_has_unequal_halves(b->item) ? &fp4_split_form
                                                                               : form;
}

/* A KV cache's scales are named in each layout's own way. */
static const char *name_in_output(fp4_name renamed, const builder *b)
{
    const fp4_checkpoint *checkpoint = &b->plan->checkpoint;
    const char *name = b->item->entry.name;

    return checkpoint->has_fp8_cache && !b->plan->keeps_config &&
                   fp4_rename_cache_scale(renamed, name, checkpoint->layout)
               ? renamed
               : name;
}

static fp4_status add_item(builder *b)
{
    fp4_checkpoint *checkpoint = &b->plan->checkpoint;
    const fp4_layout_class *layout = checkpoint->layout;
    const fp4_entry *entry = &b->item->entry;
    const fp4_action action = b->choice->action;
    const bool wants_turned =
        action == FP4_QUANTIZE && layout->turns && layout->turns(checkpoint, entry);
    fp4_expert_name parsed;
    fp4_weight *weight;
    fp4_job *job;
    fp4_name renamed;

    b->swaps_sides = action != FP4_CONVERT && wants_turned != b->item->entry.blocks_along_outputs;
    if (fp4_parse_expert_name(&parsed, entry->name, entry->rank)) {
        const fp4_expert_form *form = wanted_form(b, parsed.form);

        if (form != parsed.form && !checkpoint->first_form)
            checkpoint->first_form = parsed.form;
        if (form != parsed.form)
            return regroup(b, parsed, form);
    } else if (b->choice->format && entry->rank > 2 && layout->needs_known_experts) {
        return cannot_regroup(b, "it is not known how to split them");
    }
    FP4_TRY(add_weight(&weight, b, name_in_output(renamed, b)));
    weight->values = fp4_entry_values(entry);
    return add_job(&job, b, weight, (slice){0, entry->experts, 0, rows_of(b)});
}

/* The first of the model's tensors that lies in the module which `name` is directly in. */
static const fp4_item *find_neighbour(const fp4_model *model, const char *name)
{
    const size_t length = (size_t)(strrchr(name, '.') + 1 - name);

    for (size_t i = 0; i < model->item_count; i++)
        if (strncmp(model->items[i].entry.name, name, length) == 0)
            return &model->items[i];
    return NULL;
}

/* A scale that a calibration adds has a neighbour as its source, and so goes into that one's file.
 */
static fp4_status add_cache_scale(builder *b, const fp4_entry *scale)
{
    static const size_t shape[] = {1};
    static const fp4_choice copying = {.action = FP4_COPY};
    fp4_plan *plan = b->plan;
    const fp4_item *neighbour = find_neighbour(plan->model, scale->name);
    fp4_weight *weight;
    fp4_job *job;
    fp4_name name;

    if (!fp4_rename_cache_scale(name, scale->name, plan->checkpoint.layout))
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST, "the %s layout has no place for %s",
                        plan->checkpoint.layout->name, scale->name);
    if (!neighbour || !scale->has_dtype || scale->dtype != FP4_F32 || scale->bytes != sizeof(float))
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                        "%s must be one F32 value, in one of the model's modules", scale->name);

    fp4_item *source = fp4_arena_alloc(&plan->arena, 1, sizeof *source);
    FP4_NEED(source);
    *source = *neighbour;
    source->whole = neighbour;
    source->entry.role = FP4_ROLE_OTHER;
    source->entry.shape = shape;

    b->item = fp4_item_of(scale);
    b->choice = &copying;
    b->swaps_sides = false;
    FP4_TRY(add_weight(&weight, b, name));
    weight->source = &source->entry;
    weight->rank = FP4_COUNT_OF(shape);
    weight->values = 1;
    plan->checkpoint.has_fp8_cache = true;
    return add_job(&job, b, weight, (slice){.experts = 1, .rows = 1});
}

static fp4_status add_items(builder *b)
{
    fp4_plan *plan = b->plan;
    const fp4_model *replacements = plan->options.statistics.replacements;

    FP4_NEED(b->stacks);
    for (size_t i = 0; i < plan->model->item_count; i++) {
        b->item = &plan->model->items[i];
        b->choice = &plan->choices[i];
        if (b->choice->action != FP4_DROP)
            FP4_TRY(add_item(b));
    }
    for (size_t i = 0; plan->quantizes && i < fp4_model_count(replacements); i++)
        if (fp4_is_cache_scale(fp4_model_entry(replacements, i)->name))
            FP4_TRY(add_cache_scale(b, fp4_model_entry(replacements, i)));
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
    const uint8_t *bytes[] = {fp4_item_of(a->weight->source)->parts[FP4_CODES]->data,
                              fp4_item_of(b->weight->source)->parts[FP4_CODES]->data};

    if (fp4_job_file(a) != fp4_job_file(b))
        return FP4_ORDER(fp4_job_file(a)->number, fp4_job_file(b)->number);
    return bytes[0] != bytes[1] ? FP4_ORDER(bytes[0], bytes[1]) : FP4_ORDER(a->number, b->number);
}

fp4_status fp4_plan_jobs(fp4_plan *plan)
{
    const fp4_expert_form *first_form =
        fp4_expert_form_named(fp4_model_property(plan->model, FP4_EXPERTS_KEY));
    builder b = {plan, &plan->checkpoint.weights, &plan->jobs, json_object(),
                 .first_form = first_form};

    plan->checkpoint.first_form = first_form;

    const fp4_status status = add_items(&b);
    json_decref(b.stacks);
    FP4_TRY(status);
    FP4_NEED(plan->in_files = fp4_arena_alloc(&plan->arena, plan->count, sizeof(fp4_job *)));
    for (fp4_job *job = plan->jobs; job; job = job->next)
        plan->in_files[job->number] = job;
    qsort(plan->in_files, plan->count, sizeof(fp4_job *), by_place);
    plan->checkpoint.format = commonest_format(plan->checkpoint.weights);
    return fp4_plan_fuse(plan);
}
