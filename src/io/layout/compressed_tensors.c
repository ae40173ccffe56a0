/* The layout of llm-compressor, which transformers and vLLM read. */
#include "io/arch/roles.h"
#include "io/layout/guess.h"
#include "io/layout/targets.h"

static const fp4_naming namings[] = {
    {FP4_NIBBLES_IN_U8,
     {"_packed", "_scale", "_global_scale", "^input_global_scale"},
     FP4_MEANS_DIVISOR,
     .has_typed_scales = true},
    {FP4_CODES_IN_E4M3,
     {"", "_scale", "_scale", "^input_scale"},
     FP4_MEANS_MULTIPLIER,
     .has_typed_scales = true},
    {0},
};

static const fp4_naming *naming_for(const fp4_weight *weight)
{
    return &namings[!fp4_is_fp4(weight->format)];
}

static const char *check_settings(const json_t *quantization)
{
    const json_t *sparsity = json_object_get(quantization, "sparsity_config");

    if (fp4_json_is_set(sparsity) && !fp4_json_is_any(json_object_get(sparsity, "format"), "dense"))
        return "sparsity_config";
    return NULL;
}

/* transformers decodes experts for itself as it stacks them, and overlooks their tensor scales. */
static bool merges_experts(const fp4_checkpoint *checkpoint)
{
    return checkpoint->model->family->facts.split_experts == FP4_EXPERTS_MERGED;
}

static bool applies_scale(const fp4_checkpoint *checkpoint, const fp4_entry *entry,
                          fp4_format format)
{
    return checkpoint->conventions != FP4_READER_TRANSFORMERS || !merges_experts(checkpoint) ||
           format != FP4_NVFP4 ||
           !fp4_parse_expert_name(&(fp4_expert_name){0}, entry->name, entry->rank);
}

/* It takes every expert that it stacks for a packed one, so those in floats must come stacked. */
static const fp4_expert_form *expert_form(const fp4_checkpoint *checkpoint,
                                          const fp4_expert_form *form, bool is_packed)
{
    if (!is_packed && checkpoint->conventions == FP4_READER_TRANSFORMERS &&
        merges_experts(checkpoint))
        return &fp4_stacked_form;
    return fp4_split_if_packed(checkpoint, form, is_packed);
}

/* The weights of one config group. */
typedef struct scheme {
    fp4_format format;
    bool has_input_scale;
    bool is_fp8_experts; /* vLLM runs those only with FP8 activations */
} scheme;

static scheme scheme_of(const fp4_weight *weight)
{
    return (scheme){weight->format, weight->has_input_scale,
                    !fp4_is_fp4(weight->format) && fp4_is_routed(NULL, weight)};
}

static bool is_in_scheme(const fp4_weight *weight, const void *context)
{
    const scheme *wanted = context;

    return weight->format == wanted->format && weight->has_input_scale == wanted->has_input_scale &&
           scheme_of(weight).is_fp8_experts == wanted->is_fp8_experts;
}

static const char *storage_name(fp4_format format)
{
    if (fp4_is_fp4(format))
        return format == FP4_NVFP4 ? "nvfp4-pack-quantized" : "mxfp4-pack-quantized";
    return format == FP4_MXFP8_E4M3 ? "mxfp8-quantized" : "float-quantized";
}

static json_t *numbers(fp4_format format, const char *strategy, json_t *dynamic)
{
    const fp4_format_info *info = fp4_format_describe(format);
    json_t *object =
        json_pack("{s:i, s:s, s:b, s:o, s:s}", "num_bits", (int)info->element_bits, "type", "float",
                  "symmetric", true, "dynamic", dynamic, "strategy", strategy);

    if (strcmp(strategy, "block") == 0)
        return fp4_json_set(object, "block_structure",
                            json_pack("[ii]", (int)info->block_rows, (int)info->block_size));
    if (strstr(strategy, "group"))
        object = fp4_json_set(object, "group_size", json_integer((json_int_t)info->block_size));
    if (info->scale_bytes != 1)
        return object;
    return fp4_json_set(object, "scale_dtype",
                        json_string(format == FP4_NVFP4 ? "torch.float8_e4m3fn" : "torch.uint8"));
}

static const char *strategy_of(fp4_format format, bool is_for_inputs)
{
    switch (format) {
    case FP4_NVFP4:
        return "tensor_group";
    case FP4_FP8_TENSOR:
        return "tensor";
    case FP4_FP8_ROW:
        return is_for_inputs ? "token" : "channel";
    case FP4_FP8_128X128:
        return is_for_inputs ? "group" : "block";
    default:
        return "group";
    }
}

static json_t *activations(const scheme *s)
{
    if (s->has_input_scale && s->format == FP4_NVFP4)
        return numbers(s->format, strategy_of(s->format, true), json_string("local"));
    if (s->has_input_scale)
        return numbers(FP4_FP8_TENSOR, "tensor", json_false());
    return s->is_fp8_experts ? numbers(s->format, strategy_of(s->format, true), json_true())
                             : json_null();
}

/* Adds the weight's group, unless `seen` shows that it is there. */
static json_t *add_group(json_t *groups, json_t *seen, const fp4_checkpoint *checkpoint,
                         const fp4_weight *weight)
{
    const scheme s = scheme_of(weight);
    char key[32];

    snprintf(key, sizeof key, "%d %d %d", (int)s.format, s.has_input_scale, s.is_fp8_experts);
    if (json_object_get(seen, key))
        return groups;
    if (json_object_set_new(seen, key, json_null()) != 0)
        return fp4_json_set(groups, key, NULL);
    snprintf(key, sizeof key, "group_%zu", json_object_size(groups));
    return fp4_json_set(groups, key,
                        json_pack("{s:o, s:s, s:o, s:o}", "targets",
                                  fp4_list_targets(checkpoint, is_in_scheme, &s), "format",
                                  storage_name(s.format), "weights",
                                  numbers(s.format, strategy_of(s.format, false), json_false()),
                                  "input_activations", activations(&s)));
}

/* transformers takes the first group that mentions experts for that of the routed ones. */
static json_t *config_groups(const fp4_checkpoint *checkpoint)
{
    json_t *groups = json_object();
    json_t *seen = json_object();

    for (int pass = 0; pass < 2; pass++)
        for (const fp4_weight *weight = checkpoint->weights; weight; weight = weight->next)
            if (weight->format && fp4_is_routed(NULL, weight) == (pass == 0))
                groups = add_group(groups, seen, checkpoint, weight);
    json_decref(seen);
    return groups;
}

static bool is_float_layer(const fp4_weight *weight, const void *context)
{
    (void)context;
    return !weight->format && fp4_could_be_linear(weight) &&
           weight->source->role != FP4_ROLE_EMBEDDING;
}

static bool stores_head(const fp4_checkpoint *checkpoint)
{
    for (const fp4_weight *weight = checkpoint->weights; weight; weight = weight->next)
        if (weight->source->role == FP4_ROLE_HEAD)
            return true;
    return false;
}

/* What no group names stays in floats. Yet SGLang wants each such layer ignored by name. */
static json_t *ignored(const fp4_checkpoint *checkpoint)
{
    json_t *list = fp4_list_targets(checkpoint, is_float_layer, NULL);

    return stores_head(checkpoint) ? list : fp4_json_append(list, json_string(FP4_USUAL_HEAD));
}

/* Some models read their weights as they are built, so transformers must decode them beforehand. */
static bool needs_decoding_at_load(const fp4_checkpoint *checkpoint)
{
    for (const fp4_weight *weight = checkpoint->weights; weight; weight = weight->next)
        if (weight->format && weight->source->role == FP4_ROLE_TOWER)
            return true;
    return checkpoint->model->family->facts.reads_weights_at_init;
}

/*
 * transformers warns of a target that is not the first to match some module, and the exact names
 * leave none to the expression. So that also matches the head, where `ignore` overrules it. The
 * brackets keep vLLM from renaming the head there, since it would not do the same in `ignore`.
 */
static void give_expression_a_match(json_t *groups, const json_t *ignore)
{
    json_t *targets = json_object_get(json_object_iter_value(json_object_iter(groups)), "targets");
    const size_t last = json_array_size(targets) - 1;
    bool ignores_head = false;

    for (size_t i = 0; i < json_array_size(ignore); i++)
        ignores_head |= fp4_json_is_any(json_array_get(ignore, i), FP4_USUAL_HEAD);

    /* If memory is out, the list stays as it is, which is right too. */
    if (ignores_head && fp4_json_is_any(json_array_get(targets, last), "re:*"))
        json_array_set_new(
            targets, last,
            json_sprintf("%s|lm_[h]ead$", json_string_value(json_array_get(targets, last))));
}

static json_t *make_config(const fp4_checkpoint *checkpoint)
{
    json_t *groups = config_groups(checkpoint);
    json_t *ignore = ignored(checkpoint);
    const char *storage =
        json_object_size(groups) > 1 ? "mixed-precision" : storage_name(checkpoint->format);

    give_expression_a_match(groups, ignore);
    return json_pack("{s:{s:s, s:s, s:s, s:o, s:o, s:o?, s:o*}}", "quantization_config",
                     "quant_method", "compressed-tensors", "format", storage, "quantization_status",
                     "compressed", "config_groups", groups, "ignore", ignore, "kv_cache_scheme",
                     fp4_cache_scheme(checkpoint), "dequantize",
                     needs_decoding_at_load(checkpoint) ? json_true() : NULL);
}

static fp4_verdict judge_expert(const fp4_checkpoint *checkpoint, const fp4_weight *weight,
                                fp4_format first)
{
    const fp4_family_row *facts = &checkpoint->model->family->facts;

    if (weight->format && facts->split_experts == FP4_EXPERTS_UNLOADED)
        return FP4_MISREADING("has no way to load this family's experts once they are packed");
    if (!merges_experts(checkpoint) || weight->rank > 2)
        return FP4_LOADING;
    if (!weight->format)
        return FP4_MISREADING("loses experts that are neither packed nor stacked");
    if (weight->format == FP4_NVFP4 && weight->has_tensor_scale)
        return FP4_MISREADING("ignores the tensor scales of NVFP4 experts");
    if (weight->format != first || first == FP4_FP8_128X128 || first == FP4_MXFP8_E4M3)
        return FP4_REFUSING("needs all experts in one format, and none in blocks of FP8");
    return FP4_LOADING;
}

static fp4_verdict judge_for_transformers(const fp4_checkpoint *checkpoint)
{
    const fp4_family_row *facts = &checkpoint->model->family->facts;
    const bool decodes_at_load = needs_decoding_at_load(checkpoint);
    const bool shares_embeddings =
        checkpoint->model->family->may_tie_head && !stores_head(checkpoint);
    fp4_verdict verdict = FP4_LOADING;
    fp4_format firsts[2] = {0}; /* of the other layers, and of the experts */

    if (facts->takes_no_packed_weights || facts->has_conv1d)
        return FP4_MISREADING("loses some of this family's weights if any are packed");
    for (const fp4_weight *weight = checkpoint->weights; weight; weight = weight->next) {
        const bool is_routed = fp4_is_routed(NULL, weight);
        const fp4_role role = weight->source->role;
        fp4_verdict own = FP4_LOADING;

        if (role == FP4_ROLE_DRAFT)
            continue;
        if (!firsts[is_routed])
            firsts[is_routed] = weight->format;
        if (is_routed)
            own = judge_expert(checkpoint, weight, firsts[is_routed]);
        else if (weight->format && (role == FP4_ROLE_ROUTER || role == FP4_ROLE_OTHER))
            own = FP4_REFUSING("can pack only its linear layers");
        else if (fp4_is_fp4(weight->format) && role == FP4_ROLE_EMBEDDING)
            own = FP4_REFUSING("cannot run a packed embedding");
        else if (weight->format && role == FP4_ROLE_EMBEDDING && shares_embeddings)
            own = FP4_REFUSING("cannot tie the head to a quantized embedding");
        else if (weight->format && weight->format != firsts[is_routed] && decodes_at_load)
            own = FP4_REFUSING("needs this model's layers all in one format");
        verdict = own.kind > verdict.kind ? own : verdict;
    }
    return verdict;
}

static fp4_verdict judge(const fp4_checkpoint *checkpoint, fp4_reader reader)
{
    if (reader == FP4_READER_TRANSFORMERS)
        return judge_for_transformers(checkpoint);
    if (reader != FP4_READER_VLLM)
        return FP4_NOT_ITS_LAYOUT;
    if (fp4_has_quirk(checkpoint->model->family, FP4_VLLM_MISSES_TARGETS))
        return FP4_REFUSING("has other names for this family's layers");
    return fp4_judge_for_vllm(checkpoint);
}

const fp4_layout_class fp4_compressed_tensors_layout = {
    FP4_LAYOUT_COMPRESSED_TENSORS,
    "compressed-tensors",
    FP4_SAFETENSORS,
    namings,
    fp4_recognise_by_shapes,
    {.methods = "compressed-tensors compressed_tensors",
     .plain = "weights",
     .lists = "config_groups",
     .opaque = "version ignore format global_compression_ratio kv_cache_scheme quantization_status "
               "sparsity_config dequantize run_compressed use_optimized_inference targets "
               "input_activations output_activations num_bits type strategy group_size "
               "block_structure symmetric dynamic observer observer_kwargs zp_dtype scale_dtype "
               "actorder",
     .check = check_settings},
    .naming_for = naming_for,
    .formats = (const fp4_format[]){FP4_MXFP4, FP4_NVFP4, FP4_FP8_TENSOR, FP4_FP8_ROW,
                                    FP4_FP8_128X128, FP4_MXFP8_E4M3, 0},
    .takes_input_scales = true,
    .readers_fuse = true,
    .cache_scale_name = "?_scale",
    .applies_scale = applies_scale,
    .expert_form = expert_form,
    .needs_known_experts = true,
    .make_config = make_config,
    .judge = judge,
};
