/* Plans the quantizing of a model. */
#include "io/arch/roles.h"
#include "io/pipeline/damage.h"
#include "io/pipeline/statistics.h"

#define LARGE_SHARE 0.1 /* of the input, which is over a quarter of a 4-bit output */

static bool is_narrow(const fp4_entry *entry)
{
    return entry->format && fp4_format_describe(entry->format)->element_bits < 8;
}

static fp4_status already_quantized(const fp4_plan *plan, const fp4_entry *entry)
{
    return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                    "%s is already quantized (it has %s, in %s); start from the original model%s",
                    entry->file, entry->name, entry->type,
                    entry->format ? ", or convert this one, which loses nothing" : "");
}

fp4_status fp4_check_source(const fp4_plan *plan, const fp4_entry *entry)
{
    return is_narrow(entry) ? already_quantized(plan, entry) : FP4_OK;
}

fp4_status fp4_check_quantizable(const fp4_plan *plan)
{
    const fp4_model *model = plan->model;
    bool has_packed = false;

    FP4_TRY(fp4_plan_check_understood(plan));
    for (const fp4_model_tensor *tensor = model->tensors;
         tensor < model->tensors + model->tensor_count; tensor++) {
        if (!tensor->naming && tensor->entry.role == FP4_ROLE_LINEAR &&
            fp4_type_is_quantized(tensor->parts[FP4_CODES]->type))
            return already_quantized(plan, &tensor->entry);
        has_packed |= tensor->naming != NULL;
    }
    if (model->config.quantization && !has_packed)
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                        "%s is already quantized, its config says; start from the original model",
                        model->path);
    return FP4_OK;
}

static fp4_status check_format(const fp4_plan *plan, fp4_format format)
{
    const fp4_layout_class *layout = plan->checkpoint.layout;

    if (!fp4_layout_holds(layout, format))
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST, "the %s layout cannot hold %s",
                        layout->name, fp4_format_describe(format)->name);
    if (plan->options.rotation.points && !layout->takes_rotations)
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                        "readers of the %s layout would not apply a rotation; only the libfp4 "
                        "layout records one",
                        layout->name);
    return FP4_OK;
}

/* Whether a quantized weight's codes and scales can go into the output as they are. */
static bool can_be_carried(const fp4_plan *plan, const fp4_model_tensor *tensor)
{
    const fp4_layout_class *layout = plan->checkpoint.layout;
    const fp4_entry *entry = &tensor->entry;

    return !tensor->parts[FP4_COLUMN_SCALES] && !entry->rotation.points &&
           !plan->options.rotation.points &&
           tensor->entry.blocks_along_outputs ==
               (layout->blocks_along_outputs &&
                layout->blocks_along_outputs(&plan->checkpoint, entry)) &&
           (!tensor->parts[FP4_TENSOR_SCALE] || fp4_plan_applies_scale(plan, entry, entry->format));
}

static const char *reason_to_skip(const fp4_plan *plan, const fp4_model_tensor *tensor,
                                  fp4_format format)
{
    if (tensor->parts[FP4_CODES]->type == FP4_TYPE_F64)
        return "float64";
    if (!fp4_rotation_fits(plan->options.rotation, tensor->entry.cols))
        return "its input size is not a whole number of rotations";
    return fp4_plan_skip_reason(plan, &tensor->entry, format);
}

/* A weight that was not chosen keeps the format that it has, if readers take it so. */
static void settle_format(const fp4_plan *plan, const fp4_model_tensor *tensor, fp4_choice *choice)
{
    const fp4_layout_class *layout = plan->checkpoint.layout;
    const fp4_entry *entry = &tensor->entry;
    const char *problem = choice->format ? reason_to_skip(plan, tensor, choice->format) : NULL;

    if (problem)
        *choice = (fp4_choice){.reason = problem};
    if (!choice->format && entry->format &&
        (entry->role == FP4_ROLE_LINEAR || entry->layout == layout->layout) &&
        fp4_layout_holds(layout, entry->format) && can_be_carried(plan, tensor) &&
        !fp4_plan_skip_reason(plan, entry, entry->format))
        choice->format = entry->format;
}

static fp4_status settle_action(const fp4_plan *plan, const fp4_model_tensor *tensor,
                                fp4_choice *choice)
{
    const fp4_entry *entry = &tensor->entry;
    const bool is_exact = choice->format == entry->format ||
                          (entry->format == FP4_MXFP4 && choice->format == FP4_NVFP4);

    if (!choice->format) {
        choice->action = entry->format ? FP4_DEQUANTIZE : FP4_COPY;
    } else if (is_exact && can_be_carried(plan, tensor)) {
        choice->action = FP4_CONVERT;
        choice->reason = "its values are kept as they are";
    } else {
        FP4_TRY(fp4_check_source(plan, entry));
        choice->action = FP4_QUANTIZE;
    }
    choice->is_skipped =
        !choice->format || (choice->action == FP4_CONVERT && choice->format == entry->format);

    /* The new config says nothing of the KV cache. */
    if (plan->model->config.quantization && fp4_is_cache_scale(entry->name))
        *choice = (fp4_choice){FP4_DROP, .reason = "a scale of the KV cache, dropped",
                               .is_skipped = true};
    return FP4_OK;
}

/* Experts are most of a model, so those in a form that cannot be packed must not pass unnoticed. */
static fp4_status check_experts_known(const fp4_plan *plan, const fp4_entry *entry)
{
    if (fp4_choice_of(plan, entry)->format || !plan->model->family->is_named ||
        entry->role != FP4_ROLE_OTHER || !fp4_is_flat_expert_stack(entry->name, entry->rank) ||
        fp4_is_excluded(plan, entry))
        return FP4_OK;
    return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                    "all experts share the one matrix %s, which no layout holds packed; --exclude "
                    "experts leaves them in floats",
                    entry->name);
}

/* A factor that the model has in the place of a weight's tensor scale becomes part of that. */
static const fp4_model_tensor *own_scale_of(const fp4_plan *plan, const fp4_entry *entry)
{
    const fp4_layout_class *layout = plan->checkpoint.layout;
    const fp4_choice *choice = fp4_choice_of(plan, entry);

    return layout->own_scale && choice->format && choice->format != entry->format &&
                   fp4_plan_applies_scale(plan, entry, choice->format)
               ? layout->own_scale(plan->model, entry)
               : NULL;
}

fp4_status fp4_choose_formats(fp4_plan *plan)
{
    const fp4_model *model = plan->model;
    const fp4_entry *narrow = NULL;

    FP4_TRY(check_format(plan, plan->format));
    for (const fp4_mix *mix = plan->options.mix; mix && mix->pattern; mix++)
        FP4_TRY(check_format(plan, mix->format));
    FP4_TRY(fp4_plan_select(plan));
    for (size_t i = 0; i < model->tensor_count; i++) {
        FP4_TRY(check_experts_known(plan, &model->tensors[i].entry));
        settle_format(plan, &model->tensors[i], &plan->choices[i]);
    }
    FP4_TRY(fp4_plan_unify(plan));

    for (size_t i = 0; i < model->tensor_count; i++) {
        FP4_TRY(settle_action(plan, &model->tensors[i], &plan->choices[i]));
        narrow = !narrow && is_narrow(&model->tensors[i].entry) ? &model->tensors[i].entry : narrow;
    }
    for (size_t i = 0; i < model->tensor_count; i++) {
        const fp4_model_tensor *own = own_scale_of(plan, &model->tensors[i].entry);

        if (own)
            *fp4_choice_of(plan, &own->entry) = (fp4_choice){
                FP4_DROP, .reason = "joined to its weight's tensor scale", .is_skipped = true};
    }

    const fp4_status status = fp4_plan_check_selected(plan);
    return status != FP4_OK && narrow ? already_quantized(plan, narrow) : status;
}

/* A family whose names are new would otherwise come out nearly as large as it was, unexplained. */
static void note_unknown_matrices(const fp4_plan *plan)
{
    const fp4_model *model = plan->model;
    const char *const *include = plan->options.selection.include;
    const char *example = "";
    uint64_t largest = 0;
    double unknown = 0;
    double total = 0;

    for (size_t i = 0; i < model->tensor_count; i++) {
        const fp4_entry *entry = &model->tensors[i].entry;

        total += (double)entry->bytes;
        if (plan->choices[i].format || !fp4_is_of_unknown_use(model, entry) ||
            fp4_is_excluded(plan, entry))
            continue;
        unknown += (double)entry->bytes;
        if (entry->bytes > largest) {
            largest = entry->bytes;
            example = entry->name;
        }
    }
    if (unknown > LARGE_SHARE * total && !(include && *include))
        fp4_plan_note(plan,
                      "%.0f%% of the model stays in floats as matrices of unknown use, such as %s; "
                      "if they are linear weights, --also selects them",
                      100 * unknown / total, example);
}

static void note_missing_tensor_scales(const fp4_plan *plan)
{
    const bool is_gguf = plan->checkpoint.layout->container == FP4_GGUF;

    /* In a known architecture, only the odd weight goes without. */
    if (is_gguf && plan->model->family->is_known)
        return;
    for (const fp4_weight *weight = plan->checkpoint.weights; weight; weight = weight->next) {
        if (weight->format == FP4_NVFP4 && !weight->has_tensor_scale &&
            weight->source->role == FP4_ROLE_LINEAR) {
            fp4_plan_note(
                plan,
                "weights such as %s get %s; that costs accuracy where they are below about 0.03",
                weight->name,
                is_gguf ? "no tensor scale, as this architecture is not known to apply one"
                        : "a tensor scale of 1, as their reader applies no other");
            return;
        }
    }
}

static void note_unknown_family(const fp4_plan *plan)
{
    const fp4_family *family = plan->model->family;

    if (!family->is_known && !family->rows[0] && fp4_plan_readers(plan))
        fp4_plan_note(plan, "this family of models is not in the tables, so it is only assumed to "
                            "load as the usual families do");
}

static void note_choices(const fp4_plan *plan)
{
    const fp4_model *model = plan->model;
    const char *example = "";
    size_t count = 0;

    for (size_t i = 0; i < model->tensor_count; i++)
        if (plan->choices[i].reason == fp4_fused_with_floats && count++ == 0)
            example = model->tensors[i].entry.name;
    if (count > 0)
        fp4_plan_note(plan,
                      "%zu more weights stay in floats, such as %s, since readers join them with "
                      "one that does",
                      count, example);
    if (model->config.quantizes_activations || model->config.has_fp8_cache)
        fp4_plan_note(
            plan,
            "the new config does not quantize activations or the KV cache as the old one did");
    fp4_note_idle_patterns(plan);
    note_unknown_family(plan);
    note_unknown_matrices(plan);
    note_missing_tensor_scales(plan);
}

/* Interleaved stacks stay in their layout, and that packs nothing else. */
static fp4_status check_narrow_experts(const fp4_plan *plan, fp4_layout layout)
{
    const fp4_model *model = plan->model;

    if (layout || !fp4_has_quirk(model->family, FP4_INTERLEAVES_GATES))
        return FP4_OK;
    for (const fp4_model_tensor *tensor = model->tensors;
         tensor < model->tensors + model->tensor_count; tensor++)
        if (tensor->entry.rank > 2)
            FP4_TRY(fp4_check_source(plan, &tensor->entry));
    return FP4_OK;
}

static fp4_status plan_quantizing(fp4_plan *plan, fp4_format format, fp4_layout layout)
{
    const fp4_scale_rule rule = plan->options.scale_rule;

    plan->packs = plan->quantizes = true;
    plan->format = format;
    FP4_TRY(fp4_plan_expect(plan, format, rule));
    for (const fp4_mix *mix = plan->options.mix; mix && mix->pattern; mix++)
        FP4_TRY(fp4_plan_expect(
            plan, mix->format, fp4_scale_rule_fits(rule, mix->format) ? rule : FP4_SCALE_STANDARD));
    FP4_TRY(fp4_rotate(NULL, NULL, FP4_F32, 0, 0, plan->options.rotation, NULL));
    FP4_TRY(fp4_check_quantizable(plan));
    FP4_TRY(check_narrow_experts(plan, layout));
    FP4_TRY(fp4_plan_for_readers(plan, layout, fp4_choose_formats));
    FP4_TRY(fp4_plan_statistics(plan));
    FP4_TRY(fp4_plan_replacements(plan));

    for (fp4_job *job = plan->jobs; job; job = job->next) {
        const fp4_weight *weight = job->weight;
        const fp4_model_tensor *own = own_scale_of(plan, weight->source);

        job->own_scale = own ? own->parts[FP4_CODES] : NULL;
        if (job->replacement)
            continue;
        if (job->action == FP4_QUANTIZE
                ? weight->has_tensor_scale || fp4_has_narrow_range(weight->format)
                : fp4_job_widens(job))
            FP4_TRY(fp4_plan_measure(plan, job));
    }
    note_choices(plan);
    return FP4_OK;
}

fp4_status fp4_model_quantize(fp4_written *written, const char *path, const fp4_model *model,
                              fp4_format format, fp4_layout layout,
                              const fp4_model_options *options, fp4_io_error *error)
{
    fp4_plan plan;
    fp4_status status = fp4_plan_begin(&plan, model, options, error);

    if (status == FP4_OK)
        status = plan_quantizing(&plan, format, layout);
    return fp4_plan_end(&plan, status == FP4_OK ? fp4_plan_write(written, path, &plan) : status);
}
