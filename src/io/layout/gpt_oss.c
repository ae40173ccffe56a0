/*
 * The layout of OpenAI's gpt-oss: stacks of experts in MXFP4. transformers decodes it into the
 * stacks of any family, which makes it the one way to give some of them packed experts.
 */
#include "io/layout/guess.h"
#include "io/layout/modules.h"

/* Hugging Face's names, then OpenAI's own. */
static const fp4_naming namings[] = {
    {FP4_CODES_IN_BLOCKS, .endings = {"_blocks", "_scales"}},
    {FP4_CODES_IN_BLOCKS, .endings = {".blocks", ".scales"}},
    {0},
};

static const fp4_naming *naming_for(const fp4_weight *weight)
{
    return &namings[fp4_ends_with(weight->name, "weight")];
}

static const char *skip_reason(const fp4_checkpoint *checkpoint, const fp4_entry *entry,
                               fp4_format format)
{
    (void)format;
    return entry->rank == 2 && checkpoint->model->has_expert_stacks
               ? "the gpt-oss layout quantizes only experts"
               : NULL;
}

/* transformers transposes what it decodes, as suits gpt-oss's stacks of [inputs, outputs]. */
static bool blocks_along_outputs(const fp4_checkpoint *checkpoint, const fp4_entry *entry)
{
    const fp4_family *family = checkpoint->model->family;

    if (!family->is_named || entry->rank != 3)
        return false;
    return !(family->is_known ? family->facts.stacks_are_transposed : entry->is_transposed);
}

static const fp4_expert_form *expert_form(const fp4_checkpoint *checkpoint,
                                          const fp4_expert_form *form, bool is_packed)
{
    (void)checkpoint;
    return is_packed && !fp4_form_is_split(form) ? &fp4_stacked_form : form;
}

static bool packs_only_stacks(const fp4_checkpoint *checkpoint)
{
    for (const fp4_weight *weight = checkpoint->weights; weight; weight = weight->next)
        if (weight->format && !fp4_matches_any(weight->name, FP4_STACK_NAMES))
            return false;
    return true;
}

static json_t *float_modules(const fp4_checkpoint *checkpoint)
{
    json_t *set = json_object();
    fp4_name module;

    for (const fp4_weight *weight = checkpoint->weights; weight; weight = weight->next)
        if (!weight->format && fp4_could_be_linear(weight) && fp4_config_module(module, weight))
            set = fp4_json_set(set, module, json_null());
    return fp4_append_keys(json_array(), fp4_json_set(set, "lm_head", json_null()));
}

/*
 * Only gpt-oss has kernels for these stacks, so others must be decoded as they load. With any other
 * weight packed the config names no method, and transformers stops instead of losing that weight.
 */
static json_t *make_config(const fp4_checkpoint *checkpoint)
{
    const bool has_kernels = fp4_has_quirk(checkpoint->model->family, FP4_INTERLEAVES_GATES);

    return json_pack("{s:{s:s*, s:o, s:o*}}", "quantization_config", "quant_method",
                     packs_only_stacks(checkpoint) ? "mxfp4" : NULL, "modules_to_not_convert",
                     float_modules(checkpoint), "dequantize", has_kernels ? NULL : json_true());
}

static fp4_verdict judge(const fp4_checkpoint *checkpoint, fp4_reader reader)
{
    const fp4_family *family = checkpoint->model->family;

    if (!packs_only_stacks(checkpoint))
        return FP4_REFUSING("reads this layout only for stacked experts");
    if (reader != FP4_READER_TRANSFORMERS)
        return reader != FP4_READER_LLAMA_CPP && fp4_has_quirk(family, FP4_INTERLEAVES_GATES)
                   ? FP4_LOADING
                   : FP4_REFUSING("reads this layout only for gpt-oss");
    if (!family->facts.has_expert_stacks)
        return FP4_MISREADING("has no stacks of these names in this family");
    if (fp4_has_quirk(family, FP4_CONVERTS_STACKS))
        return FP4_REFUSING("cannot load this family's experts packed");
    for (const fp4_weight *weight = checkpoint->weights; weight; weight = weight->next)
        if (weight->format &&
            weight->blocks_along_outputs != blocks_along_outputs(checkpoint, weight->source))
            return FP4_MISREADING("would transpose these experts");
    return FP4_LOADING;
}

const fp4_layout_class fp4_gpt_oss_layout = {
    FP4_LAYOUT_GPT_OSS,
    "gpt-oss",
    FP4_SAFETENSORS,
    namings,
    fp4_recognise_by_shapes,
    {.methods = "mxfp4",
     .marker_keys = "modules_to_not_convert",
     .opaque = "modules_to_not_convert dequantize"},
    .naming_for = naming_for,
    .formats = (const fp4_format[]){FP4_MXFP4, 0},
    .skip_reason = skip_reason,
    .blocks_along_outputs = blocks_along_outputs,
    .expert_form = expert_form,
    .make_config = make_config,
    .judge = judge,
};
