#include "io/model/config.h"

#include "io/container/gguf.h"
#include "io/util/names.h"

#include <math.h>
#include <stdlib.h>

/* Python writes Infinity and NaN, which are not JSON. Each stand-in is as long as its word. */
#define STAND_IN_VALUE    1.79e308
#define INFINITY_STAND_IN "1.79e308"
#define NAN_STAND_IN      "{ }"

static void replace_word(char *at, const char *word, const char *stand_in)
{
    if (fp4_starts_with(at, word))
        memcpy(at, stand_in, strlen(word));
}

static void replace_non_finite(char *text)
{
    bool is_in_string = false;

    for (char *at = text; *at; at++) {
        if (*at == '\\' && at[1]) {
            at++;
        } else if (*at == '"') {
            is_in_string = !is_in_string;
        } else if (!is_in_string) {
            replace_word(at, "Infinity", INFINITY_STAND_IN);
            replace_word(at, "NaN", NAN_STAND_IN);
        }
    }
}

static fp4_status read_member(void *root, const char *key, fp4_json *json)
{
    json_t *value;

    FP4_TRY(fp4_json_value(&value, json, FP4_MAX_CONFIG_BYTES));
    return json_object_set_new(root, key, value) == 0 ? FP4_OK : FP4_ERROR_OUT_OF_MEMORY;
}

static fp4_status parse(fp4_config_file *file, fp4_arena *arena, const fp4_mapping *mapping,
                        const char *path, fp4_io_error *error)
{
    FP4_TRY(fp4_check_download(mapping, path, error));
    if (mapping->size > FP4_MAX_CONFIG_BYTES)
        return FP4_FAIL(error, FP4_ERROR_LIMIT, "%s exceeds the limit of %d bytes", path,
                        FP4_MAX_CONFIG_BYTES);

    char *copy = fp4_arena_text(arena, (const char *)mapping->bytes, mapping->size);
    FP4_NEED(copy);
    FP4_NEED(file->text = fp4_arena_text(arena, copy, mapping->size));
    FP4_NEED(file->root = json_object());
    replace_non_finite(copy);
    file->json = (fp4_json){.text = copy, .size = mapping->size, .has_any_numbers = true};
    FP4_NEED(file->json.path = fp4_arena_text(arena, path, strlen(path)));

    fp4_json json = file->json;
    json.error = error;
    return fp4_json_document(&json, read_member, file->root);
}

fp4_status fp4_read_config_file(fp4_config_file *file, fp4_arena *arena, const char *folder,
                                const char *name, fp4_io_error *error)
{
    fp4_mapping mapping;
    fp4_path path;

    FP4_TRY(fp4_join(path, folder, name, error));
    if (!fp4_exists(path))
        return FP4_OK;
    FP4_TRY(fp4_map(&mapping, path, error));

    const fp4_status status = parse(file, arena, &mapping, path, error);
    fp4_unmap(&mapping);
    return status;
}

void fp4_config_free(fp4_config *config)
{
    json_decref(config->main.root);
    json_decref(config->quantization);
}

static bool is_number(const char *text, size_t length)
{
    return length > 0 && strspn(text, "0123456789") == length;
}

static json_t *follow_path(json_t *value, const char *path)
{
    for (const char *part = path; value && *part; part += *part == '.') {
        const size_t length = strcspn(part, ".");

        value = json_is_array(value) && is_number(part, length)
                    ? json_array_get(value, strtoul(part, NULL, 10))
                    : json_object_getn(value, part, length);
        part += length;
    }
    return json_is_null(value) ? NULL : value;
}

static json_t *find_in_gguf(const fp4_file *file, const char *prefix, const char *key)
{
    fp4_name name;

    snprintf(name, sizeof name, "%s%s%s", prefix, *prefix ? "." : "", key);

    json_t *value = fp4_gguf_value(file, name, SIZE_MAX);
    char *dot = strrchr(name, '.');
    if (value || !dot || !is_number(dot + 1, strlen(dot + 1)))
        return value;
    *dot = '\0';
    return fp4_gguf_value(file, name, strtoul(dot + 1, NULL, 10));
}

json_t *fp4_config_value(const fp4_config *config, const char *key)
{
    json_t *root = config->main.root;
    json_t *value =
        config->gguf ? find_in_gguf(config->gguf, "", key) : json_incref(follow_path(root, key));

    if (value)
        return value;
    if (!config->gguf)
        return json_incref(follow_path(json_object_get(root, FP4_TEXT_CONFIG_KEY), key));

    json_t *architecture = fp4_gguf_value(config->gguf, "general.architecture", SIZE_MAX);
    if (json_is_string(architecture))
        value = find_in_gguf(config->gguf, json_string_value(architecture), key);
    json_decref(architecture);
    return value;
}

static double number_of(const json_t *value)
{
    const double number = json_is_true(value) ? 1 : json_number_value(value);

    return fabs(number) >= STAND_IN_VALUE ? copysign(HUGE_VAL, number) : number;
}

double fp4_config_number(const fp4_config *config, const char *key)
{
    json_t *value = fp4_config_value(config, key);
    const double number = number_of(value);

    json_decref(value);
    return number;
}
