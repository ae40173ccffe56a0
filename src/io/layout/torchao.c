/* torchao's tensor subclasses in safetensors, which are only read. The metadata describes each. */
#include "io/layout/guess.h"

#define KNOWN_FIELDS "qdata scale per_tensor_scale act_per_tensor_scale"

static const fp4_naming namings[] = {
    {FP4_NIBBLES_IN_U8,
     {"_qdata", "_scale", "_per_tensor_scale", "_act_per_tensor_scale"},
     FP4_MEANS_MULTIPLIER,
     .tensor_scale_is_optional = true,
     .marks_leaf = true},
    {FP4_CODES_IN_E4M3, {"_qdata", "_scale"}, FP4_MEANS_MULTIPLIER, .marks_leaf = true},
    {0},
};

/* Older releases start each key with an underscore. */
static const json_t *setting(const json_t *description, const char *key)
{
    const json_t *data = json_object_get(description, "_data");

    return json_object_get(data, key) ? json_object_get(data, key) : json_object_get(data, key + 1);
}

static bool has_known_fields(const json_t *description)
{
    const json_t *fields = json_object_get(description, "_tensor_data_names");

    for (size_t i = 0; i < json_array_size(fields); i++)
        if (!fp4_json_is_any(json_array_get(fields, i), KNOWN_FIELDS))
            return false;
    return true;
}

/* A format of one-byte scales; 0 if the weight is in none. */
static fp4_format block_format(const json_t *description)
{
    const json_t *type = json_object_get(description, "_type");
    const json_t *elements = json_object_get(setting(description, "_elem_dtype"), "_data");
    const double block_size = json_number_value(setting(description, "_block_size"));

    if (fp4_json_is_any(type, "NVFP4Tensor") && block_size == 16)
        return FP4_NVFP4;
    if (!fp4_json_is_any(type, "MXTensor") || block_size != 32)
        return 0;
    if (fp4_json_is_any(elements, "float4_e2m1fn_x2"))
        return FP4_MXFP4;
    return fp4_json_is_any(elements, "float8_e4m3fn") ? FP4_MXFP8_E4M3 : 0;
}

static size_t block_side(const json_t *description, size_t from_end)
{
    const json_t *sides = setting(description, "_block_size");
    const json_int_t side =
        json_integer_value(json_array_get(sides, json_array_size(sides) - from_end));

    return side > 0 ? (size_t)side : 0;
}

static fp4_status recognise_as_described(fp4_guess *guess, const json_t *description)
{
    const fp4_format format = block_format(description);

    if (!has_known_fields(description))
        return FP4_OK;
    if (format && json_is_true(setting(description, "_is_swizzled_scales")))
        return fp4_recognise_swizzled(guess, format, false);
    if (format)
        return fp4_recognise_by_shapes(guess);
    if (!fp4_json_is_any(json_object_get(description, "_type"), "Float8Tensor") ||
        guess->tensor.naming->codes != FP4_CODES_IN_E4M3)
        return FP4_OK;

    /* Its "blocks" may be whole rows, or the whole matrix. */
    const bool has_2d_blocks = block_side(description, 2) > 1 && block_side(description, 1) > 1 &&
                               block_side(description, 2) == block_side(description, 1);
    return fp4_recognise_fp8(guess, has_2d_blocks ? block_side(description, 2) : 0,
                             block_side(description, 1));
}

static fp4_status recognise(fp4_guess *guess)
{
    const char *text = fp4_file_property(fp4_file_of(&guess->tensor), guess->name);
    const char *found = text ? text : fp4_model_property(guess->model, guess->name);
    json_t *description = found ? json_loads(found, 0, NULL) : NULL;
    const fp4_status status = recognise_as_described(guess, description);

    json_decref(description);
    return status;
}

const fp4_layout_class fp4_torchao_layout = {
    FP4_LAYOUT_TORCHAO,
    "torchao",
    FP4_SAFETENSORS,
    namings,
    recognise,
    {.methods = "torchao",
     .opaque = "quant_type quant_type_kwargs modules_to_not_convert untie_embedding_weights "
               "include_input_output_embeddings"},
    .metadata_keys = "*",
};
