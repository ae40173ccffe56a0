/* The layout of Apple's MLX, which mlx-lm reads. */
#include "io/arch/roles.h"
#include "io/layout/guess.h"
#include "io/layout/modules.h"

static const fp4_naming namings[] = {
    {FP4_CODES_IN_WORDS,
     {"", "^scales", "^global_scale"},
     FP4_MEANS_AMAX,
     .tensor_scale_is_optional = true,
     .has_flat_scales = true},
    {0},
};

static const fp4_naming *naming_for(const fp4_weight *weight)
{
    (void)weight;
    return namings;
}

static const char *skip_reason(const fp4_checkpoint *checkpoint, const fp4_entry *entry,
                               fp4_format format)
{
    (void)checkpoint, (void)format;
    return fp4_mlx_needs_floats(entry) ? "MLX splits it as it loads, which needs floats" : NULL;
}

/* mlx-lm takes one only for a stack of experts, and then runs only on a GPU. */
static bool applies_scale(const fp4_checkpoint *checkpoint, const fp4_entry *entry,
                          fp4_format format)
{
    (void)checkpoint, (void)entry, (void)format;
    return false;
}

/* mlx-lm stacks the weights of split experts, but in many families not their scales. */
static const fp4_expert_form *expert_form(const fp4_checkpoint *checkpoint,
                                          const fp4_expert_form *form, bool is_packed)
{
    const fp4_family *family = checkpoint->model->family;

    if (!is_packed || !family->is_named || fp4_has_quirk(family, FP4_INTERLEAVES_GATES))
        return form;
    return family->facts.mlx_experts ? fp4_expert_form_named(family->facts.mlx_experts)
                                     : &fp4_switch_form;
}

static json_t *numbers(fp4_format format)
{
    const fp4_format_info *info = fp4_format_describe(format);

    return json_pack("{s:i, s:i, s:s}", "group_size", (int)info->block_size, "bits",
                     (int)info->element_bits, "mode", fp4_is_fp4(format) ? info->name : "mxfp8");
}

static json_t *make_config(const fp4_checkpoint *checkpoint)
{
    json_t *settings = numbers(checkpoint->format);

    for (const fp4_weight *weight = checkpoint->weights; weight; weight = weight->next) {
        fp4_name module;

        fp4_module_of(module, weight->name);
        if (weight->format && weight->format != checkpoint->format)
            settings = fp4_json_set(settings, module, numbers(weight->format));
    }
    return json_pack("{s:o, s:O}", "quantization", settings, "quantization_config", settings);
}

static json_t *make_metadata(const fp4_checkpoint *checkpoint, const fp4_file *source)
{
    (void)checkpoint, (void)source;
    return json_pack("{s:s}", "format", "mlx");
}

static fp4_verdict judge(const fp4_checkpoint *checkpoint, fp4_reader reader)
{
    if (reader != FP4_READER_MLX)
        return FP4_NOT_ITS_LAYOUT;
    if (checkpoint->model->family->facts.has_conv1d)
        return FP4_REFUSING("transposes this family's weights, packed or not");
    for (const fp4_weight *weight = checkpoint->weights; weight; weight = weight->next)
        if (weight->format && weight->rank > 2 && !fp4_ends_with(weight->name, ".weight"))
            return FP4_REFUSING("needs these experts in the gpt-oss layout");
    return FP4_LOADING;
}

const fp4_layout_class fp4_mlx_layout = {
    FP4_LAYOUT_MLX,
    "mlx",
    FP4_SAFETENSORS,
    namings,
    fp4_recognise_by_shapes,
    /* Any other key is a module's name. */
    {.marker_keys = "mode group_size", .opaque = "*"},
    .naming_for = naming_for,
    .formats = (const fp4_format[]){FP4_MXFP4, FP4_NVFP4, FP4_MXFP8_E4M3, 0},
    .skip_reason = skip_reason,
    .applies_scale = applies_scale,
    .expert_form = expert_form,
    .make_config = make_config,
    .make_metadata = make_metadata,
    .judge = judge,
};
