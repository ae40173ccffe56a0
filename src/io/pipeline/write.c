/* Writes a planned model: each shard, then the rest of its folder. */
#include "io/pipeline/write.h"

#include "io/output/parts.h"
#include "io/output/side_files.h"
#include "io/pipeline/piece.h"

/* llama.cpp's numbers for general.file_type. */
enum {
    ALL_F32 = 0,
    MOSTLY_F16 = 1,
    MOSTLY_BF16 = 32,
    MOSTLY_MXFP4 = 38,
    MOSTLY_NVFP4 = 39
};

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
    for (size_t i = 0; i < plan->count; i++)
        FP4_TRY(fp4_job_outputs(plan, &plan->jobs[i], count_output, t));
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
           (!is_folder || fp4_item_file(s->jobs[s->count]->item) == s->source))
        s->count++;
    return true;
}

static fp4_status list_outputs(const void *list, fp4_output_visit *visit, void *context)
{
    const shard *s = list;

    for (size_t i = 0; i < s->count; i++)
        FP4_TRY(fp4_job_outputs(s->plan, s->jobs[i], visit, context));
    return FP4_OK;
}

static uint32_t gguf_file_type(const fp4_plan *plan)
{
    static const uint32_t unquantized[] = {
        [FP4_F32] = ALL_F32, [FP4_BF16] = MOSTLY_BF16, [FP4_F16] = MOSTLY_F16};

    for (size_t i = 0; plan->layout && i < plan->count; i++)
        if (plan->jobs[i].format)
            return plan->jobs[i].format == FP4_MXFP4 ? MOSTLY_MXFP4 : MOSTLY_NVFP4;
    return unquantized[plan->dtype];
}

static fp4_status fill_shard(fp4_destination *to, fp4_plan *plan, const shard *s, const totals *t)
{
    const fp4_model *model = plan->model;
    const fp4_header header = {
        .outputs = {list_outputs, s},
        .source = s->source,
        .stamp = model->is_folder ? NULL : FP4_BLANK_STAMP,
        .is_for_mlx = plan->layout == FP4_LAYOUT_MLX,
        .transposed = plan->layout ? model->transposed : NULL,
        .file_type = s->source->number == 0 ? gguf_file_type(plan) : 0,
        .arrays_in_all_splits = model->is_folder && s->source->splits > 1 ? t->arrays : 0,
    };

    if (s->source->container == FP4_GGUF)
        FP4_TRY(fp4_write_gguf_header(&to->data_offset, &to->sink, &header, plan->error));
    else
        FP4_TRY(fp4_write_safetensors_header(&to->data_offset, &to->sink, &header, plan->error));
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
        FP4_TRY(fp4_copy_side_files(
            stage, plan->keeps_config ? "" : FP4_CONFIG_NAME " " FP4_MODELOPT_CONFIG_NAME));
        if (!plan->keeps_config)
            FP4_TRY(fp4_write_configs(stage, plan));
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
    bool is_in_place;

    if (!path)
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

    if (fp4_stage_has_parts(&stage))
        stage.recipe = fp4_plan_recipe(plan);
    FP4_TRY(fp4_stage_begin(&stage));
    FP4_TRY(
        fp4_stage_end(&is_in_place, &stage, stage.is_done ? FP4_OK : fill_stage(&stage, plan, &t)));
    if (written)
        *written =
            (fp4_written){.layout = plan->layout, .bytes = t.bytes, .is_in_place = is_in_place};
    return FP4_OK;
}
