/*
 * Reads what a config says of quantization. A setting can ask for a transform that no tensor shows,
 * so each key must be one that its layout knows to be harmless.
 */
#include "io/layout/layout.h"

#include "io/arch/conventions.h"

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the JSON, whose nesting is limited */
static const char *find_unknown_key(json_t *value, const fp4_settings *known, bool has_free_keys)
{
    const char *found = NULL;

    for (size_t i = 0; i < json_array_size(value) && !found; i++)
        found = find_unknown_key(json_array_get(value, i), known, false);
    for (void *at = json_object_iter(value); at && !found; at = json_object_iter_next(value, at)) {
        const char *key = json_object_iter_key(at);
        json_t *member = json_object_iter_value(at);
        const bool is_list = !has_free_keys && fp4_matches_any(key, known->lists);

        if (has_free_keys || is_list || fp4_matches_any(key, known->plain))
            found = find_unknown_key(member, known, is_list);
        else if (fp4_json_is_set(member) && !fp4_matches_any(key, known->opaque) &&
                 strcmp(key, "quant_method") != 0)
            found = key;
    }
    return found;
}

static bool has_any_key(json_t *object, const char *words)
{
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        if (fp4_matches_any(json_object_iter_key(at), words))
            return true;
    return false;
}

static const fp4_layout_class *layout_of(json_t *quantization)
{
    const json_t *method = json_object_get(quantization, "quant_method");

    for (fp4_layout layout = 1; fp4_layout_class_of(layout); layout++) {
        const fp4_settings *known = &fp4_layout_class_of(layout)->settings;

        if (method ? fp4_json_is_any(method, known->methods)
                   : has_any_key(quantization, known->marker_keys))
            return fp4_layout_class_of(layout);
    }
    return NULL;
}

static void read_cache_setting(fp4_config *config, const json_t *quantization, const char *key)
{
    const json_t *value = json_object_get(quantization, key);
    const json_t *strategy = json_object_get(value, "strategy");

    if (fp4_json_is_any(value, "FP8") ||
        (json_number_value(json_object_get(value, "num_bits")) == 8 &&
         fp4_json_is_any(json_object_get(value, "type"), "float") &&
         !json_is_true(json_object_get(value, "dynamic")) &&
         (!strategy || fp4_json_is_any(strategy, "tensor"))))
        config->has_fp8_cache = true;
    else if (fp4_json_is_set(value))
        config->cache_setting = key;
}

static void read_activations(fp4_config *config, const json_t *quantization)
{
    json_t *groups = json_object_get(quantization, "config_groups");

    read_cache_setting(config, quantization, "kv_cache_scheme");
    read_cache_setting(config, quantization, "kv_cache_quant_algo");
    if (fp4_json_is_set(json_object_get(quantization, "kv_cache_quant_config")))
        config->cache_setting = "kv_cache_quant_config";
    for (void *at = json_object_iter(groups); at; at = json_object_iter_next(groups, at))
        config->quantizes_activations |=
            fp4_json_is_set(json_object_get(json_object_iter_value(at), "input_activations"));
    config->quantizes_activations |=
        fp4_json_is_set(json_object_get(quantization, "activation_scheme")) ||
        fp4_json_is_set(
            json_object_get(json_object_get(quantization, "global_quant_config"), "input_tensors"));
}

static fp4_status note_unknown(fp4_model *model, const char *key, const char *value)
{
    if (key && !model->config.unknown_setting)
        FP4_NEED(model->config.unknown_setting =
                     fp4_arena_printf(&model->store.arena, "%.200s%s%.200s", key, value ? " " : "",
                                      value ? value : ""));
    return FP4_OK;
}

static fp4_status read_settings(fp4_model *model, json_t *quantization)
{
    fp4_config *config = &model->config;

    if (!fp4_json_is_set(quantization))
        return FP4_OK;
    read_activations(config, quantization);

    const fp4_layout_class *layout = layout_of(quantization);
    const json_t *method = json_object_get(quantization, "quant_method");
    if (!config->quantization) {
        config->quantization = json_incref(quantization);
        config->layout = layout;
    }
    if (!layout && (method || !json_is_object(quantization)))
        return note_unknown(model, "quant_method", json_string_value(method));
    if (!layout)
        return note_unknown(model, find_unknown_key(quantization, &(fp4_settings){0}, false), NULL);
    FP4_TRY(note_unknown(model, find_unknown_key(quantization, &layout->settings, false), NULL));
    return note_unknown(model, layout->settings.check ? layout->settings.check(quantization) : NULL,
                        NULL);
}

/* NOLINTNEXTLINE(misc-no-recursion): FP4_MAX_NESTING levels */
static fp4_status read_members(fp4_model *model, json_t *object, int depth)
{
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        if (fp4_matches_any(json_object_iter_key(at), FP4_QUANTIZATION_KEYS))
            FP4_TRY(read_settings(model, json_object_iter_value(at)));
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        if (depth < FP4_MAX_NESTING && fp4_matches_any(json_object_iter_key(at), FP4_NESTING_KEYS))
            FP4_TRY(read_members(model, json_object_iter_value(at), depth + 1));
    return FP4_OK;
}

fp4_status fp4_read_quantization(fp4_model *model, fp4_io_error *error)
{
    fp4_config_file own = {0};

    FP4_TRY(read_members(model, model->config.main.root, 0));

    fp4_status status = fp4_read_config_file(&own, &model->store.arena, model->path,
                                             FP4_MODELOPT_CONFIG_NAME, error);
    if (status == FP4_OK)
        status = read_members(model, own.root, 0);
    json_decref(own.root);
    return status;
}
