/* Plans the rewriting of a quantized model: as floats, or in another layout. */
#include "io/pipeline/plan.h"

#include "io/util/names.h"

#define CACHE_SCALES "*.k_scale *.v_scale"

static const fp4_entry *first_weight(const fp4_model *model)
{
    for (size_t i = 0; i < model->item_count; i++)
        if (model->items[i].entry.format)
            return &model->items[i].entry;
    return NULL;
}

/* The config is about to be replaced, so nothing may be left that depends on it. */
static fp4_status check_understood(const fp4_plan *plan)
{
    const fp4_model *model = plan->model;

    if (model->foreign && !(plan->keeps_config && first_weight(model)))
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                        "%s: %s (%s) belongs to a quantization that libfp4 does not read",
                        model->foreign->entry.file, model->foreign->entry.name,
                        model->foreign->entry.type);
    if (!first_weight(model))
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                        "%s has no weight in any of libfp4's formats", model->path);
    if (model->config.weight_setting && !plan->keeps_config)
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                        "the weights of %s depend on its %s, which the output cannot keep",
                        model->path, model->config.weight_setting);
    return FP4_OK;
}

static fp4_status plan_dequantizing(fp4_plan *plan, fp4_dtype dtype)
{
    const fp4_config *config = &plan->model->config;
    bool drops_scales = false;

    if ((unsigned)dtype > FP4_F16)
        return FP4_ERROR_UNKNOWN_DTYPE;
    plan->dtype = dtype;
    FP4_TRY(check_understood(plan));

    for (fp4_job *job = plan->jobs; job < plan->jobs + plan->count; job++) {
        const char *skipped = "not in one of libfp4's formats";

        if (job->item->entry.format) {
            job->action = FP4_DEQUANTIZE;
            skipped = NULL;
        } else if ((config->has_fp8_cache || config->cache_setting) &&
                   fp4_matches_any(job->name, CACHE_SCALES)) {
            job->action = FP4_DROP;
            skipped = "a scale of the key-value cache, dropped";
        }
        drops_scales |= job->item->parts[FP4_INPUT_SCALE] != NULL;
        fp4_plan_decided(plan, job, skipped);
    }
    if (drops_scales)
        fp4_plan_note(plan, "dropped the scales of activations, which only a quantized model uses");
    return FP4_OK;
}

fp4_status fp4_model_dequantize(fp4_written *written, const char *path, const fp4_model *model,
                                fp4_dtype dtype, const fp4_model_options *options,
                                fp4_io_error *error)
{
    fp4_plan plan;
    fp4_status status = fp4_plan_begin(&plan, model, options, error);

    if (status == FP4_OK)
        status = plan_dequantizing(&plan, dtype);
    return fp4_plan_end(&plan, status == FP4_OK ? fp4_plan_write(written, path, &plan) : status);
}

static bool has_unit_scale(const fp4_item *item)
{
    float scale = 1;

    for (size_t expert = 0; scale == 1 && expert < item->entry.experts; expert++)
        if (fp4_load_number(&scale, FP4_MEANS_MULTIPLIER, item, FP4_TENSOR_SCALE, expert, NULL) !=
            FP4_OK)
            break; /* loading the weight will report it */
    return scale == 1;
}

/* What the job would lose, as the end of a sentence; NULL if nothing. */
static const char *loss(const fp4_plan *plan, const fp4_job *job, const fp4_job *first)
{
    const fp4_item *item = job->item;
    const bool has_input_scale = item->parts[FP4_INPUT_SCALE] != NULL;
    const bool holds_mxfp4 =
        job->format == FP4_NVFP4 || job->format == FP4_FP8_128X128 || job->format == FP4_FP8_1X128;

    if (job->format != item->entry.format && (item->entry.format != FP4_MXFP4 || !holds_mxfp4))
        return "only MXFP4 to nvfp4, fp8_128x128 or fp8_1x128 keeps the values";
    if (!fp4_layout_holds(plan->layout, job->format))
        return "the layout does not have its format";
    if (job->rotation.points && !fp4_job_writes(plan, job, FP4_ROTATION))
        return "the layout has no place for its rotation";
    if (has_input_scale && !fp4_job_writes(plan, job, FP4_INPUT_SCALE))
        return "the layout has no place for its input scale";
    if (!fp4_job_writes(plan, job, FP4_TENSOR_SCALE) && !has_unit_scale(item))
        return "the layout has no place for its tensor scale";
    if (plan->model->is_folder && !plan->keeps_config && fp4_is_vllm_layout(plan->layout) &&
        (job->format != first->format ||
         has_input_scale != (first->item->parts[FP4_INPUT_SCALE] != NULL)))
        return "the config would describe all weights as alike, and this one differs";
    return fp4_plan_misfit(plan, &item->entry, job->format);
}

/* ModelOpt has attn.k_proj.k_scale where compressed-tensors has attn.k_scale. */
static fp4_status rename_cache_scale(fp4_plan *plan, fp4_job *job)
{
    const char which = job->name[strlen(job->name) - strlen("k_scale")];
    const bool is_in_projection = fp4_matches_any(job->name, "*.k_proj.k_scale *.v_proj.v_scale");
    const int kept =
        (int)(strlen(job->name) - strlen(is_in_projection ? "k_proj.k_scale" : "k_scale"));
    fp4_name name;

    if (plan->layout == FP4_LAYOUT_MODELOPT)
        snprintf(name, sizeof name, "%.*s%c_proj.%c_scale", kept, job->name, which, which);
    else
        snprintf(name, sizeof name, "%.*s%c_scale", kept, job->name, which);
    FP4_NEED(job->name = fp4_arena_text(&plan->arena, name, strlen(name)));
    return FP4_OK;
}

static fp4_status check_settings(const fp4_plan *plan)
{
    const fp4_config *config = &plan->model->config;
    const bool holds_cache = plan->layout != FP4_LAYOUT_GPT_OSS && plan->layout != FP4_LAYOUT_MLX;

    FP4_TRY(check_understood(plan));
    if (plan->keeps_config)
        return FP4_OK;
    if (config->cache_setting || (config->has_fp8_cache && !holds_cache))
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                        "%s quantizes its key-value cache in a way that the %s layout would lose",
                        plan->model->path, fp4_layout_name(plan->layout));
    if (config->quantizes_activations &&
        !fp4_item_of(first_weight(plan->model))->parts[FP4_INPUT_SCALE])
        fp4_plan_note(
            plan,
            "the new config does not ask for activations to be quantized, as the old one did");
    return FP4_OK;
}

static void mark_conversions(fp4_plan *plan, fp4_format format)
{
    plan->keeps_config = true;
    for (fp4_job *job = plan->jobs; job < plan->jobs + plan->count; job++) {
        const fp4_entry *entry = &job->item->entry;

        if (!entry->format)
            continue;
        job->action = FP4_CONVERT;
        job->rotation = entry->rotation;
        job->format = format ? format : entry->format;
        if (!format && entry->format == FP4_MXFP4 && plan->layout == FP4_LAYOUT_MODELOPT)
            job->format = FP4_NVFP4;
        job->is_unscaled = !fp4_reader_applies_scale(plan, entry) &&
                           !(entry->layout == plan->layout && job->item->parts[FP4_TENSOR_SCALE]);
        plan->keeps_config &= job->format == entry->format && entry->layout == plan->layout;
    }
}

static fp4_status plan_converting(fp4_plan *plan, fp4_format format, fp4_layout layout)
{
    const fp4_job *first = NULL;

    if (format)
        FP4_TRY(fp4_plan_expect(plan, (fp4_candidate){.format = format}));
    plan->layout = layout;
    FP4_TRY(fp4_plan_check_layout(plan));
    mark_conversions(plan, format);
    FP4_TRY(check_settings(plan));

    for (fp4_job *job = plan->jobs; job < plan->jobs + plan->count; job++) {
        const fp4_entry *entry = &job->item->entry;

        first = first || !job->format ? first : job;
        const char *lost = job->format ? loss(plan, job, first) : NULL;
        if (lost)
            return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                            "%s: cannot write the %s weight %s as %s in the %s layout: %s",
                            entry->file, entry->type, entry->name,
                            fp4_format_describe(job->format)->name, fp4_layout_name(layout), lost);
        if (job->format == FP4_NVFP4 && entry->format == FP4_MXFP4 && !job->is_unscaled)
            FP4_TRY(fp4_plan_measure(plan, job));
        if (!plan->keeps_config && plan->model->config.has_fp8_cache &&
            fp4_matches_any(job->name, CACHE_SCALES))
            FP4_TRY(rename_cache_scale(plan, job));
        fp4_plan_decided(plan, job, job->format ? NULL : "not in one of libfp4's formats");
    }
    fp4_plan_warn_of_readers(plan);
    return fp4_plan_fuse(plan);
}

fp4_status fp4_model_convert(fp4_written *written, const char *path, const fp4_model *model,
                             fp4_format format, fp4_layout layout, const fp4_model_options *options,
                             fp4_io_error *error)
{
    fp4_plan plan;
    fp4_status status = fp4_plan_begin(&plan, model, options, error);

    if (status == FP4_OK)
        status = plan_converting(&plan, format, layout);
    return fp4_plan_end(&plan, status == FP4_OK ? fp4_plan_write(written, path, &plan) : status);
}
