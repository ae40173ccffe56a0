/*
 * ComfyUI's checkpoints, which are only read. They have ModelOpt's names over bytes in another
 * order, and only a marker tells them apart: an array of JSON, or an entry of the metadata.
 */
#include "io/layout/guess.h"

#define USUAL_PREFIX "model.diffusion_model."
#define KNOWN_KEYS   "format full_precision_matrix_mult num_experts group_size orig_dtype"

#define ENDINGS(tensor_scale)                                                                      \
    {                                                                                              \
        "", "_scale", tensor_scale, "^input_scale", NULL, "^pre_quant_scale", "^comfy_quant"       \
    }

static const fp4_naming namings[] = {
    {FP4_NIBBLES_IN_U8, ENDINGS("_scale_2"), .meaning = FP4_MEANS_MULTIPLIER},
    {FP4_CODES_IN_E4M3, ENDINGS(NULL), .meaning = FP4_MEANS_MULTIPLIER},
    {0},
};

/* The file's list of layers, which is parsed once. */
static const json_t *listed_layers(const fp4_guess *guess, const fp4_file *file)
{
    if (!json_object_get(guess->cache, file->path)) {
        json_t *parsed = json_loads(fp4_file_property(file, FP4_COMFYUI_METADATA_KEY), 0, NULL);
        json_object_set_new_nocheck(guess->cache, file->path, parsed ? parsed : json_null());
    }
    return json_object_get(json_object_get(guess->cache, file->path), "layers");
}

/* NULL if the weight's marker is absent or broken. The caller releases it. */
static json_t *read_marker(const fp4_guess *guess, const fp4_array *array)
{
    fp4_name module;

    if (array)
        return json_loadb((const char *)array->data, array->bytes, 0, NULL);
    fp4_module_of(module, guess->name);

    const json_t *layers = listed_layers(guess, fp4_file_of(&guess->tensor));
    json_t *marker = json_object_get(layers, module);
    if (!marker && fp4_starts_with(module, USUAL_PREFIX))
        marker = json_object_get(layers, module + strlen(USUAL_PREFIX));
    return json_incref(marker);
}

/* Another key, such as convrot, may mean that the weight is rotated. */
static bool is_understood(const fp4_guess *guess, json_t *marker)
{
    const fp4_array *codes = guess->tensor.parts[FP4_CODES];

    for (void *at = json_object_iter(marker); at; at = json_object_iter_next(marker, at)) {
        const char *key = json_object_iter_key(at);
        const json_t *value = json_object_iter_value(at);
        const bool is_stored_shape =
            strcmp(key, "orig_shape") == 0 && json_array_size(value) == 2 &&
            json_integer_value(json_array_get(value, 0)) == (json_int_t)codes->shape[0] &&
            json_integer_value(json_array_get(value, 1)) ==
                (json_int_t)codes->shape[1] * (codes->type == FP4_TYPE_U8 ? 2 : 1);

        if (fp4_json_is_set(value) && !is_stored_shape && !fp4_matches_any(key, KNOWN_KEYS))
            return false;
    }
    /* ModelOpt can write the metadata too, and does not record the order of its bytes. */
    return !fp4_file_property(codes->file, "quantization_config");
}

static fp4_status recognise_as_marked(fp4_guess *guess, json_t *marker)
{
    const json_t *format = json_object_get(marker, "format");
    fp4_model_tensor *tensor = &guess->tensor;

    if (!is_understood(guess, marker))
        return FP4_OK;
    tensor->storage.is_high_first = fp4_json_is_any(format, "nvfp4");
    if (fp4_json_is_any(format, "nvfp4 mxfp8"))
        return fp4_recognise_swizzled(
            guess, tensor->storage.is_high_first ? FP4_NVFP4 : FP4_MXFP8_E4M3, true);
    if (fp4_json_is_any(format, "float8_e4m3fn") && tensor->naming->codes == FP4_CODES_IN_E4M3)
        return fp4_recognise_fp8(guess, 0, 0);
    return FP4_OK;
}

static fp4_status recognise(fp4_guess *guess)
{
    const fp4_array *array = guess->tensor.parts[FP4_MARKER] = fp4_find_part(guess, FP4_MARKER);

    if (!array && !fp4_file_property(fp4_file_of(&guess->tensor), FP4_COMFYUI_METADATA_KEY))
        return FP4_OK;

    json_t *marker = read_marker(guess, array);
    const fp4_status status = recognise_as_marked(guess, marker);
    json_decref(marker);
    guess->is_foreign = !guess->tensor.entry.format;
    return status;
}

const fp4_layout_class fp4_comfyui_layout = {
    FP4_LAYOUT_COMFYUI, "comfyui", FP4_SAFETENSORS, namings, recognise, .settings = {0},
};
