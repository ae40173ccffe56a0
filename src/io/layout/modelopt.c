/* The layout of NVIDIA's Model Optimizer, which vLLM, SGLang and TensorRT-LLM read. */
#include <fp4/fp4.h>

#include "io/arch/roles.h"
#include "io/layout/guess.h"
#include "io/layout/modules.h"

#define FP8_BLOCK ((size_t)128)

enum {
    NVFP4_NAMING,
    FP8_NAMING,
    FP8_EXPERT_NAMING
};

static const fp4_naming namings[] = {
    [NVFP4_NAMING] = {FP4_NIBBLES_IN_U8,
                      {"", "_scale", "_scale_2", "^input_scale", NULL, "^pre_quant_scale"},
                      FP4_MEANS_MULTIPLIER,
                      .has_typed_scales = true,
                      .has_flat_scales = true},
    [FP8_NAMING] = {FP4_CODES_IN_E4M3,
                    {"", "_scale", "_scale", "^input_scale", NULL, "^pre_quant_scale"},
                    FP4_MEANS_MULTIPLIER,
                    .has_typed_scales = true,
                    .has_flat_scales = true,
                    .has_4d_scales = true},
    [FP8_EXPERT_NAMING] = {FP4_CODES_IN_E4M3,
                           {"", "_scale_inv"},
                           FP4_MEANS_MULTIPLIER,
                           .has_typed_scales = true},
    /* Stacked experts. Those of Llama 4 and gpt-oss are transposed. */
    {FP4_NIBBLES_IN_U8,
     {"", "_weight_scale", "_weight_scale_2", "_input_scale"},
     FP4_MEANS_MULTIPLIER,
     .may_be_transposed = true},
    {FP4_CODES_IN_E4M3,
     {"", "_weight_scale", NULL, "_input_scale"},
     .meaning = FP4_MEANS_MULTIPLIER},
    {0},
};

static const fp4_naming *naming_for(const fp4_weight *weight)
{
    if (weight->format == FP4_FP8_128X128 && fp4_is_routed(NULL, weight))
        return &namings[FP8_EXPERT_NAMING];
    return &namings[weight->format == FP4_NVFP4 ? NVFP4_NAMING : FP8_NAMING];
}

/* The experts' naming is that of the FP8 layout too, where it is far more common. */
static fp4_status recognise(fp4_guess *guess)
{
    if (guess->tensor.naming == &namings[FP8_EXPERT_NAMING] &&
        guess->model->config.layout != &fp4_modelopt_layout)
        return FP4_OK;
    return fp4_recognise_by_shapes(guess);
}

static const char *skip_reason(const fp4_checkpoint *checkpoint, const fp4_entry *entry,
                               fp4_format format)
{
    (void)checkpoint;
    if (format == FP4_FP8_128X128 && entry->cols % FP8_BLOCK != 0)
        return "its input size is not a whole number of 128 x 128 blocks";
    return NULL;
}

static const char *algorithm(const fp4_weight *weight)
{
    switch (weight->format) {
    case FP4_NVFP4:
        return weight->has_input_scale ? "NVFP4" : "W4A16_NVFP4";
    case FP4_FP8_TENSOR:
        return weight->has_input_scale ? "FP8" : "W8A16_FP8";
    case FP4_FP8_ROW:
        return "FP8_PER_CHANNEL_PER_TOKEN";
    case FP4_FP8_128X128:
        return "FP8_PB_WO";
    default:
        return "MXFP8";
    }
}

/* A packed weight, if all are NVFP4 alike; otherwise NULL. */
static const fp4_weight *uniform_weight(const fp4_checkpoint *checkpoint)
{
    const fp4_weight *first = NULL;

    for (const fp4_weight *weight = checkpoint->weights; weight; weight = weight->next) {
        if (!weight->format)
            continue;
        first = first ? first : weight;
        if (weight->format != FP4_NVFP4 || weight->has_input_scale != first->has_input_scale)
            return NULL;
    }
    return first;
}

/* llama.cpp's converter refuses a name that is not stored, so others are listed only if need be. */
static json_t *add_layer(json_t *layers, const fp4_family *family, const char *module,
                         const fp4_weight *weight)
{
    const fp4_format_info *format = fp4_format_describe(weight->format);
    json_t *names = fp4_has_quirk(family, FP4_VLLM_RENAMES)
                        ? fp4_add_module_names(json_object(), family, module)
                        : fp4_json_set(json_object(), module, json_null());

    if (!names)
        layers = fp4_json_set(layers, "", NULL);
    for (void *at = json_object_iter(names); at; at = json_object_iter_next(names, at))
        layers = fp4_json_set(
            layers, json_object_iter_key(at),
            json_pack("{s:s, s:o*}", "quant_algo", algorithm(weight), "group_size",
                      format->scale_bytes ? json_integer((json_int_t)format->block_size) : NULL));
    json_decref(names);
    return layers;
}

/* Each packed module, with its algorithm. */
static json_t *quantized_layers(const fp4_checkpoint *checkpoint)
{
    json_t *layers = json_object();

    for (const fp4_weight *weight = checkpoint->weights; weight; weight = weight->next) {
        fp4_name module;

        if (weight->format && fp4_config_module(module, weight))
            layers = add_layer(layers, checkpoint->model->family, module, weight);
    }
    return layers;
}

/* The same modules, under every name that a reader may give them. */
static json_t *packed_modules(const fp4_checkpoint *checkpoint)
{
    json_t *set = json_object();

    for (const fp4_weight *weight = checkpoint->weights; weight; weight = weight->next) {
        fp4_name module;

        if (weight->format && fp4_config_module(module, weight))
            set = fp4_add_module_names(set, checkpoint->model->family, module);
    }
    return set;
}

static json_t *float_modules(const fp4_checkpoint *checkpoint)
{
    json_t *set = json_object();
    bool has_head = false;

    for (const fp4_weight *weight = checkpoint->weights; weight; weight = weight->next) {
        fp4_name module;

        has_head |= weight->source->role == FP4_ROLE_HEAD;
        if (!weight->format && fp4_could_be_linear(weight) && fp4_config_module(module, weight))
            set = fp4_add_module_names(set, checkpoint->model->family, module);
    }
    /* A head that is tied to the embeddings is not in the file, but readers make a layer of it. */
    if (!has_head)
        set = fp4_json_set(set, FP4_USUAL_HEAD, json_null());
    if (!has_head && fp4_has_quirk(checkpoint->model->family, FP4_VLLM_MISSES_TARGETS))
        set = fp4_json_set(set, "proj_out", json_null());
    return set;
}

static bool is_in_any_key(const char *text, json_t *object)
{
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        if (strstr(json_object_iter_key(at), text))
            return true;
    return false;
}

/* Readers rename the layers within towers and draft heads, so each is excluded as a whole too. */
static json_t *float_submodels(const fp4_checkpoint *checkpoint, json_t *packed)
{
    json_t *set = json_object();

    for (const fp4_weight *weight = checkpoint->weights; weight; weight = weight->next) {
        const int length = (int)fp4_submodel_length(weight->source);
        char name[sizeof(fp4_name) + 1];

        snprintf(name, sizeof name, "%.*s*", length, weight->source->name);
        if (length == 0 || json_object_get(set, name))
            continue;
        name[length] = '\0';
        if (is_in_any_key(name, packed))
            continue;
        name[length] = '*';
        set = fp4_json_set(set, name, json_null());
    }
    return set;
}

/*
 * Readers quantize every layer that no entry matches, as a glob or as any part of its name. So an
 * entry that is part of a packed layer's name gets its last letter in brackets, to make it exact.
 */
static json_t *excluded(const fp4_checkpoint *checkpoint)
{
    json_t *packed = packed_modules(checkpoint);
    json_t *floats = float_modules(checkpoint);
    json_t *list = packed && floats ? json_array() : NULL;

    for (void *at = json_object_iter(floats); at; at = json_object_iter_next(floats, at)) {
        const char *name = json_object_iter_key(at);
        const int last = (int)strlen(name) - 1;

        list =
            fp4_json_append(list, last >= 0 && !(name[last] & 0x80) && is_in_any_key(name, packed)
                                      ? json_sprintf("%.*s[%c]", last, name, name[last])
                                      : json_string(name));
    }
    list = fp4_append_keys(list, float_submodels(checkpoint, packed));
    json_decref(packed);
    json_decref(floats);
    return list;
}

/* Loaders tell the layout by this name. */
static json_t *producer(void)
{
    return json_pack("{s:s, s:o}", "name", "modelopt", "version",
                     json_sprintf("libfp4 %s", fp4_version()));
}

static json_t *numbers(const fp4_weight *weight)
{
    const fp4_format_info *format = fp4_format_describe(weight->format);

    return json_pack("{s:b, s:i, s:s, s:o*}", "dynamic", false, "num_bits",
                     (int)format->element_bits, "type", "float", "group_size",
                     format->scale_bytes ? json_integer((json_int_t)format->block_size) : NULL);
}

static json_t *group_like(const fp4_weight *weight, json_t *targets)
{
    return json_pack("{s:o*, s:o, s:o}", "input_activations",
                     weight->has_input_scale ? numbers(weight) : NULL, "weights", numbers(weight),
                     "targets", targets);
}

/* A mixed model has a group for each algorithm. */
static json_t *mixed_groups(const fp4_checkpoint *checkpoint)
{
    json_t *by_algorithm = json_object();
    json_t *groups = json_object();

    for (const fp4_weight *weight = checkpoint->weights; weight; weight = weight->next) {
        char key[32];
        fp4_name module;

        if (!weight->format || !fp4_config_module(module, weight))
            continue;
        if (!json_object_get(by_algorithm, algorithm(weight))) {
            by_algorithm = fp4_json_set(by_algorithm, algorithm(weight), json_array());
            snprintf(key, sizeof key, "group_%zu", json_object_size(groups));
            groups = fp4_json_set(
                groups, key,
                group_like(weight, json_incref(json_object_get(by_algorithm, algorithm(weight)))));
        }
        if (json_array_append_new(json_object_get(by_algorithm, algorithm(weight)),
                                  json_string(module)) != 0)
            groups = fp4_json_set(groups, "", NULL);
    }
    json_decref(by_algorithm);
    return groups;
}

static json_t *make_config(const fp4_checkpoint *checkpoint)
{
    const fp4_weight *uniform = uniform_weight(checkpoint);
    json_t *groups =
        uniform ? json_pack("{s:o}", "group_0", group_like(uniform, json_pack("[s]", "Linear")))
                : mixed_groups(checkpoint);
    json_t *settings = json_pack(
        "{s:s, s:s, s:o, s:o, s:o, s:o*}", "quant_method", "modelopt", "quant_algo",
        uniform ? algorithm(uniform) : "MIXED_PRECISION", "producer", producer(), "config_groups",
        groups, "ignore", excluded(checkpoint), "kv_cache_scheme", fp4_cache_scheme(checkpoint));

    if (!uniform)
        settings = fp4_json_set(settings, "quantized_layers", quantized_layers(checkpoint));
    return json_pack("{s:o}", "quantization_config", settings);
}

static json_t *make_own_config(const fp4_checkpoint *checkpoint)
{
    const fp4_weight *uniform = uniform_weight(checkpoint);
    json_t *settings = json_pack(
        "{s:s, s:s?, s:i, s:o}", "quant_algo", uniform ? algorithm(uniform) : "MIXED_PRECISION",
        "kv_cache_quant_algo", checkpoint->has_fp8_cache ? "FP8" : NULL, "group_size",
        (int)fp4_format_describe(FP4_NVFP4)->block_size, "exclude_modules", excluded(checkpoint));

    if (!uniform)
        settings = fp4_json_set(settings, "quantized_layers", quantized_layers(checkpoint));
    return json_pack("{s:o, s:o}", "producer", producer(), "quantization", settings);
}

/*
 * transformers skips a method that it does not know. What stops it is a weight of the wrong shape.
 */
static fp4_verdict judge_for_transformers(const fp4_checkpoint *checkpoint)
{
    const bool loads_split = checkpoint->model->family->facts.split_experts == FP4_EXPERTS_MERGED;

    for (const fp4_weight *weight = checkpoint->weights; weight; weight = weight->next)
        if (weight->format == FP4_NVFP4 && weight->source->role != FP4_ROLE_DRAFT &&
            (!weight->is_regrouped || loads_split))
            return FP4_NOT_ITS_LAYOUT;
    return FP4_MISREADING("does not know this layout, and would meet no weight that stops it");
}

static fp4_verdict judge(const fp4_checkpoint *checkpoint, fp4_reader reader)
{
    if (reader == FP4_READER_TRANSFORMERS)
        return judge_for_transformers(checkpoint);
    if (reader != FP4_READER_VLLM)
        return FP4_NOT_ITS_LAYOUT;
    if (checkpoint->model->family->facts.has_conv1d)
        return FP4_REFUSING("transposes this family's weights, packed or not");
    if (!uniform_weight(checkpoint) &&
        fp4_has_quirk(checkpoint->model->family, FP4_VLLM_MISSES_TARGETS | FP4_VLLM_DROPS_PREFIX))
        return FP4_REFUSING("has other names for this family's layers");
    for (const fp4_weight *weight = checkpoint->weights; weight; weight = weight->next)
        if ((weight->format == FP4_FP8_ROW ||
             (weight->format == FP4_FP8_TENSOR && !weight->has_input_scale)) &&
            fp4_is_routed(NULL, weight))
            return FP4_REFUSING("needs this layout's FP8 experts in blocks");
    return fp4_judge_for_vllm(checkpoint);
}

const fp4_layout_class fp4_modelopt_layout = {
    FP4_LAYOUT_MODELOPT,
    "modelopt",
    FP4_SAFETENSORS,
    namings,
    recognise,
    {.methods = "modelopt*",
     .marker_keys = "quant_algo kv_cache_quant_algo producer",
     .plain = "quantization weights",
     .lists = "config_groups quantized_layers",
     .opaque = FP4_MODELOPT_KEYS},
    .naming_for = naming_for,
    .formats = (const fp4_format[]){FP4_NVFP4, FP4_FP8_TENSOR, FP4_FP8_ROW, FP4_FP8_128X128,
                                    FP4_MXFP8_E4M3, 0},
    .takes_input_scales = true,
    .readers_fuse = true,
    .cache_scale_name = "?_proj.?_scale",
    .skip_reason = skip_reason,
    .expert_form = fp4_split_if_packed,
    .needs_known_experts = true,
    .make_config = make_config,
    .own_config_name = FP4_MODELOPT_CONFIG_NAME,
    .make_own_config = make_own_config,
    .judge = judge,
    .has_other_readers = true,
};
