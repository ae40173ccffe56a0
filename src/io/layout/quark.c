/* The layout of AMD's Quark, which is only read. Its arrays are nearly ModelOpt's. */
#include "io/layout/guess.h"

/* These leave ordinary weights, whatever their own settings are. */
#define OFFLINE_ALGORITHMS "awq smooth autosmoothquant gptq gptaq qronos autoround"

static const fp4_naming namings[] = {
    {FP4_NIBBLES_IN_U8,
     {"", "_scale", "_scale_2", "^input_scale_2"},
     .meaning = FP4_MEANS_MULTIPLIER},
    {FP4_CODES_IN_E4M3, {"", "_scale", NULL, "^input_scale"}, .meaning = FP4_MEANS_MULTIPLIER},
    {0},
};

/* Only the rotations r1 and r2 can be folded into the weights. The others are made at run time. */
static bool is_offline_rotation(const json_t *algorithm)
{
    static const char *const online[] = {"online_r1_rotation", "r3", "r4", "online_config"};

    for (size_t i = 0; i < sizeof online / sizeof *online; i++)
        if (fp4_json_is_set(json_object_get(algorithm, online[i])))
            return false;
    return fp4_json_is_any(json_object_get(algorithm, "name"), "rotation quarot");
}

/* Integers and FP6 are packed into arrays of the same types and shapes as FP4. */
static bool has_known_elements(const json_t *layer)
{
    const json_t *weight = json_object_get(layer, "weight");
    const json_t *dtype =
        json_object_get(json_is_array(weight) ? json_array_get(weight, 0) : weight, "dtype");

    return !dtype || fp4_json_is_any(dtype, "fp4 fp8_e4m3 bfloat16 float16");
}

static const char *check_settings(const json_t *quantization)
{
    const json_t *algorithms = json_object_get(quantization, "algo_config");
    json_t *layers = json_object_get(quantization, "layer_quant_config");
    const bool is_list = json_is_array(algorithms);

    for (size_t i = 0; i < (is_list ? json_array_size(algorithms) : fp4_json_is_set(algorithms));
         i++) {
        const json_t *algorithm = is_list ? json_array_get(algorithms, i) : algorithms;
        const json_t *name = json_object_get(algorithm, "name");

        if (!fp4_json_is_any(name, OFFLINE_ALGORITHMS) && !is_offline_rotation(algorithm))
            return json_is_string(name) ? json_string_value(name) : "algo_config";
    }
    for (void *at = json_object_iter(layers); at; at = json_object_iter_next(layers, at))
        if (!has_known_elements(json_object_iter_value(at)))
            return "dtype";
    return has_known_elements(json_object_get(quantization, "global_quant_config")) ? NULL
                                                                                    : "dtype";
}

const fp4_layout_class fp4_quark_layout = {
    FP4_LAYOUT_QUARK,
    "quark",
    FP4_SAFETENSORS,
    namings,
    fp4_recognise_by_shapes,
    .settings = {.methods = "quark",
                 .plain = "global_quant_config weight",
                 .lists = "layer_quant_config layer_type_quant_config",
                 .opaque =
                     "quant_mode version exclude softmax_quant_spec kv_cache_* export "
                     "algo_config input_tensors output_tensors target_device is_dynamic "
                     "symmetric round_method scale_type zero_point_type observer_cls "
                     "scale_calculation_mode enable_buffer_reuse max_input_numel dtype qscheme "
                     "ch_axis group_size block_size scale_format mx_element_dtype "
                     "is_scale_quant",
                 .check = check_settings},
};
