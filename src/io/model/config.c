#include "io/model/config.h"

#include "io/container/file.h"
#include "io/util/names.h"

bool fp4_is_quantization_key(const char *key)
{
    return fp4_matches_any(key, "quantization_config compression_config quantization");
}

bool fp4_is_inner_config(const char *key, fp4_json *json)
{
    return strcmp(key, "text_config") == 0 && fp4_json_peek(json) == '{';
}

static bool is_text(const json_t *value, const char *words)
{
    return json_is_string(value) && fp4_matches_any(json_string_value(value), words);
}

static bool is_set(const json_t *value)
{
    return json_object_size(value) > 0 || (json_is_string(value) && !is_text(value, "none None"));
}

static void read_cache_setting(fp4_config *config, const json_t *quantization, const char *key)
{
    const json_t *value = json_object_get(quantization, key);
    const json_t *strategy = json_object_get(value, "strategy");

    if (is_text(value, "FP8") || (json_number_value(json_object_get(value, "num_bits")) == 8 &&
                                  is_text(json_object_get(value, "type"), "float") &&
                                  !json_is_true(json_object_get(value, "dynamic")) &&
                                  (!strategy || is_text(strategy, "tensor"))))
        config->has_fp8_cache = true;
    else if (is_set(value))
        config->cache_setting = key;
}

static void read_quantization(fp4_config *config, const json_t *quantization)
{
    json_t *groups = json_object_get(quantization, "config_groups");

    config->is_quantized |= is_set(quantization);
    read_cache_setting(config, quantization, "kv_cache_scheme");
    read_cache_setting(config, quantization, "kv_cache_quant_algo");
    if (is_set(json_object_get(quantization, "transform_config")))
        config->weight_setting = "transform_config";
    for (void *at = json_object_iter(groups); at; at = json_object_iter_next(groups, at))
        if (is_set(json_object_get(json_object_iter_value(at), "input_activations")))
            config->quantizes_activations = true;
}

static fp4_status read_inner_member(void *context, const char *key, fp4_json *json)
{
    fp4_config *config = context;
    json_t *value;

    FP4_TRY(fp4_json_value(&value, json, FP4_MAX_CONFIG_BYTES));
    if (fp4_is_quantization_key(key))
        read_quantization(config, value);
    if (strcmp(key, "model_type") == 0)
        config->is_gpt_oss |= is_text(value, "gpt_oss");
    json_decref(value);
    return FP4_OK;
}

static fp4_status read_member(void *context, const char *key, fp4_json *json)
{
    fp4_config *config = context;

    config->is_multimodal |= fp4_matches_any(key, "text_config vision_config audio_config");
    if (fp4_is_inner_config(key, json))
        return fp4_json_members(json, read_inner_member, config);
    return read_inner_member(config, key, json);
}

/* Python writes Infinity and NaN, which are not JSON. */
static void replace_with_digits(char *text, const char *word)
{
    for (char *at = strstr(text, word); at; at = strstr(at, word))
        memset(at, '1', strlen(word));
}

static fp4_status read_file(fp4_config *config, fp4_arena *arena, const char *folder,
                            const char *name, fp4_io_error *error)
{
    fp4_mapping *mapping = &config->mapping;
    fp4_path path;

    FP4_TRY(fp4_make_path(path, error, "%s/%s", folder, name));
    if (!fp4_exists(path))
        return FP4_OK;
    FP4_TRY(fp4_map(mapping, path, error));
    FP4_TRY(fp4_check_download(mapping, path, error));
    if (mapping->size > FP4_MAX_CONFIG_BYTES)
        return FP4_FAIL(error, FP4_ERROR_LIMIT, "%s exceeds the limit of %d bytes", path,
                        FP4_MAX_CONFIG_BYTES);

    char *text = fp4_arena_text(arena, (const char *)mapping->bytes, mapping->size);
    FP4_NEED(text);
    replace_with_digits(text, "Infinity");
    replace_with_digits(text, "NaN");
    config->json =
        (fp4_json){.text = text, .size = mapping->size, .has_any_numbers = true, .path = name};

    fp4_json json = config->json;
    json.path = path;
    json.error = error;
    return fp4_json_document(&json, read_member, config);
}

fp4_status fp4_read_config(fp4_config *config, fp4_arena *arena, const char *folder,
                           fp4_io_error *error)
{
    FP4_TRY(read_file(config, arena, folder, FP4_MODELOPT_CONFIG_NAME, error));
    fp4_unmap(&config->mapping);
    return read_file(config, arena, folder, FP4_CONFIG_NAME, error);
}
