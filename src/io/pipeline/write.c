/* Writes a planned model: each shard, then the rest of its folder. */
#include "io/pipeline/write.h"

#include "io/output/parts.h"
#include "io/output/side_files.h"
#include "io/output/transaction.h"
#include "io/pipeline/piece.h"

#define REWRITTEN_FILES                                                                            \
    FP4_CONFIG_NAME " " FP4_PARAMS_NAME " " FP4_MODELOPT_CONFIG_NAME " " FP4_CARD_NAME

/* The jobs that go into one file. */
typedef struct shard {
    const fp4_plan *plan;
    const fp4_file *source;
    fp4_job *const *jobs;
    size_t count;
} shard;

typedef struct totals {
    const fp4_plan *plan;
    uint64_t bytes;
    size_t arrays;
} totals;

static fp4_status count_output(void *context, const fp4_output *output)
{
    totals *t = context;

    t->bytes += output->bytes;
    if (++t->arrays > FP4_MAX_STORED_ARRAYS)
        return FP4_FAIL(t->plan->error, FP4_ERROR_LIMIT,
                        "the output would exceed the limit of %d tensors", FP4_MAX_STORED_ARRAYS);
    return FP4_OK;
}

static fp4_status add_up(totals *t, const fp4_plan *plan)
{
    *t = (totals){.plan = plan};
    for (fp4_weight *weight = plan->checkpoint.weights; weight; weight = weight->next) {
        const uint64_t before = t->bytes;

        FP4_TRY(fp4_weight_arrays(&plan->checkpoint, weight, count_output, t, plan->error));
        fp4_choice_of(plan, weight->source)->bytes += t->bytes - before;
    }
    return FP4_OK;
}

/* Steps through the plan from a shard that has only that. A GGUF file's splits become one. */
static bool next_shard(shard *s)
{
    const fp4_plan *plan = s->plan;
    const bool is_folder = plan->model->is_folder;

    if (s->source && (!is_folder || !s->source->next))
        return false;
    s->jobs = s->source ? s->jobs + s->count : plan->in_files;
    s->source = s->source ? s->source->next : plan->model->store.files;
    s->count = 0;
    while (s->jobs + s->count < plan->in_files + plan->count &&
           (!is_folder || fp4_job_file(s->jobs[s->count]) == s->source))
        s->count++;
    return true;
}

static fp4_status list_outputs(const void *list, fp4_output_visit *visit, void *context)
{
    const shard *s = list;

    for (size_t i = 0; i < s->count; i++)
        if (i == 0 || s->jobs[i]->weight != s->jobs[i - 1]->weight)
            FP4_TRY(fp4_weight_arrays(&s->plan->checkpoint, s->jobs[i]->weight, visit, context,
                                      s->plan->error));
    return FP4_OK;
}

static json_t *set_if_any(json_t *object, const char *key, const char *text)
{
    return text ? fp4_json_set(object, key, json_string(text)) : object;
}

/* A stamp must come first, so that it lies near the start of its file. */
static json_t *make_properties(const fp4_plan *plan, const fp4_file *source)
{
    const fp4_checkpoint *checkpoint = &plan->checkpoint;
    const fp4_expert_form *form = checkpoint->first_form;
    json_t *own = checkpoint->layout->make_metadata
                      ? checkpoint->layout->make_metadata(checkpoint, source)
                      : json_pack("{s:s}", "format", "pt");
    json_t *properties =
        set_if_any(json_object(), FP4_STAMP_KEY, plan->model->is_folder ? NULL : FP4_BLANK_STAMP);

    if (json_object_update_new(properties, own) != 0)
        properties = fp4_json_set(properties, "", NULL);
    if (!checkpoint->format || source->container != FP4_SAFETENSORS)
        return properties;
    properties = set_if_any(properties, FP4_TRANSPOSED_KEY, plan->model->transposed);
    properties = set_if_any(properties, FP4_EXPERTS_KEY, form ? form->name : NULL);
    for (const fp4_weight *weight = checkpoint->weights; weight; weight = weight->next)
        if (weight->blocks_along_outputs)
            return set_if_any(properties, FP4_TURNED_KEY, FP4_STACK_NAMES);
    return properties;
}

/* The metadata that describes how the source's weights were stored. */
static void list_stale_keys(char *keys, size_t size, const fp4_plan *plan)
{
    const char *of_input = NULL;
    const char *of_output = plan->checkpoint.layout->metadata_keys;

    for (size_t i = 0; i < plan->model->tensor_count && !of_input; i++)
        if (plan->model->tensors[i].naming)
            of_input = fp4_layout_class_of(plan->model->tensors[i].entry.layout)->metadata_keys;
    snprintf(keys, size, FP4_OWN_KEYS " " FP4_STALE_METADATA_KEYS " %s %s",
             of_input ? of_input : "", of_output ? of_output : "");
}

static fp4_status fill_shard(fp4_destination *to, fp4_plan *plan, const shard *s, const totals *t)
{
    char stale_keys[512];
    const fp4_header header = {
        .outputs = {list_outputs, s},
        .source = s->source,
        .properties = make_properties(plan, s->source),
        .stale_keys = stale_keys,
        .arrays_in_all_splits = plan->model->is_folder && s->source->splits > 1 ? t->arrays : 0,
    };

    FP4_NEED(header.properties);
    list_stale_keys(stale_keys, sizeof stale_keys, plan);

    const fp4_status status =
        (s->source->container == FP4_GGUF ? fp4_write_gguf_header : fp4_write_safetensors_header)(
            &to->data_offset, &to->sink, &header, plan->error);
    json_decref(header.properties);
    FP4_TRY(status);
    return fp4_sweep(plan, s->jobs, s->count, (fp4_pass){fp4_write_piece, fp4_check_piece, to});
}

static fp4_status write_shard(const fp4_stage *stage, fp4_plan *plan, const shard *s,
                              const totals *t)
{
    const char *name = fp4_base_name(plan->model->is_folder ? s->source->path : stage->target);
    fp4_destination to = {.plan = plan};

    /* A tensor scale can carry a trace of another shard, so the strictest of them all decides. */
    FP4_TRY(fp4_stage_create(&to.sink, stage, name, NULL, stage->weight_access));
    FP4_TRY(fp4_stage_close(&to.sink, stage, fill_shard(&to, plan, s, t)));
    for (const fp4_file *file = s->source; file; file = plan->model->is_folder ? NULL : file->next)
        FP4_TRY(fp4_record_input(stage, file));
    return FP4_OK;
}

static fp4_status fill_stage(const fp4_stage *stage, fp4_plan *plan, const totals *t)
{
    /* These are quick, so a fault in them shows at once. */
    if (plan->model->is_folder && plan->options.part == 0) {
        FP4_TRY(fp4_copy_side_files(stage, plan->keeps_config ? "" : REWRITTEN_FILES));
        if (!plan->keeps_config) {
            FP4_TRY(fp4_write_configs(stage, plan));
            FP4_TRY(fp4_write_model_card(stage, plan));
        }
        if (plan->model->index_name)
            FP4_TRY(fp4_write_index(stage, plan, t->bytes));
    }
    for (shard s = {.plan = plan}; next_shard(&s);)
        if (fp4_part_has_file(stage, s.source))
            fp4_expect_jobs(plan, s.jobs, s.count);
    for (shard s = {.plan = plan}; next_shard(&s);)
        if (fp4_part_has_file(stage, s.source))
            FP4_TRY(write_shard(stage, plan, &s, t));
    return FP4_OK;
}

fp4_status fp4_plan_write(fp4_written *written, const char *path, fp4_plan *plan)
{
    const fp4_container container = plan->model->store.files->container;
    fp4_stage stage = {path, plan->model, &plan->options, .error = plan->error};
    totals t;
    bool is_in_place = false;

    if (!path && !plan->options.dry_run)
        return FP4_ERROR_NULL_POINTER;
    if (container == FP4_NPY)
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                        "%s is a .npy file, which cannot hold quantized weights",
                        plan->model->path);
    if (plan->options.part > 0 && plan->options.part >= plan->options.parts)
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST, "part must be less than parts");
    if (!plan->model->is_folder && plan->options.copy && *plan->options.copy)
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                        "%s is a single file, so there is nothing beside it to copy",
                        plan->model->path);
    plan->keeps_config |= container == FP4_GGUF;
    FP4_TRY(add_up(&t, plan));
    FP4_TRY(fp4_plan_check_names(plan));

    fp4_plan_report(plan);
    for (const fp4_unplaced *file = plan->model->unplaced; file; file = file->next)
        fp4_plan_note(plan,
                      "%s is not read as part of the model, yet has tensors that the model lacks "
                      "(%zu, such as %s); if they belong to it, list them in its index",
                      file->name, file->count, file->example);
    if (plan->model->pipeline)
        fp4_plan_note(plan,
                      "the output is the pipeline's %s alone, to take the place of that folder",
                      fp4_base_name(plan->model->path));
    if (!plan->options.dry_run) {
        stage.recipe = fp4_stage_has_parts(&stage) ? fp4_plan_recipe(plan) : 0;
        FP4_TRY(fp4_stage_begin(&stage));
        FP4_TRY(fp4_stage_end(&is_in_place, &stage,
                              stage.is_done ? FP4_OK : fill_stage(&stage, plan, &t)));
    } else if (path) {
        FP4_TRY(fp4_stage_check(&stage));
        if (plan->model->is_folder)
            FP4_TRY(fp4_check_side_files(&stage));
    }
    if (written)
        *written =
            (fp4_written){.layout = plan->checkpoint.format ? plan->checkpoint.layout->layout : 0,
                          .bytes = t.bytes,
                          .is_in_place = is_in_place,
                          .format = plan->checkpoint.format,
                          .readers = fp4_plan_readers(plan)};
    return FP4_OK;
}
