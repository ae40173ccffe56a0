/* The public calls that read a model's config. */
#include "io/model/model.h"

static fp4_status look_up(json_t **value, const void *result, const fp4_model *model,
                          const char *key, fp4_io_error *error)
{
    fp4_clear_message(error);
    if (!result || !model || !key)
        return fp4_explained(FP4_ERROR_NULL_POINTER, error);
    *value = fp4_config_value(&model->config, key);
    if (*value)
        return FP4_OK;
    return FP4_FAIL(error, FP4_ERROR_BAD_REQUEST, "the config of %s has no %s", model->path, key);
}

static fp4_status wrong_kind(const fp4_model *model, const char *key, const char *kind,
                             fp4_io_error *error)
{
    return FP4_FAIL(error, FP4_ERROR_BAD_REQUEST, "in the config of %s, %s is not %s", model->path,
                    key, kind);
}

fp4_status fp4_model_config_number(double *number, const fp4_model *model, const char *key,
                                   fp4_io_error *error)
{
    json_t *value = NULL;

    FP4_TRY(look_up(&value, number, model, key, error));

    const bool fits = json_is_number(value) || json_is_boolean(value);
    if (fits)
        *number = fp4_config_number(&model->config, key);
    json_decref(value);
    return fits ? FP4_OK : wrong_kind(model, key, "a number", error);
}

fp4_status fp4_model_config_text(char *text, size_t size, const fp4_model *model, const char *key,
                                 fp4_io_error *error)
{
    fp4_status status = FP4_OK;
    json_t *value = NULL;

    FP4_TRY(look_up(&value, text, model, key, error));

    const size_t needed = json_string_length(value) + 1;
    if (!json_is_string(value))
        status = wrong_kind(model, key, "text", error);
    else if (needed > size)
        status = FP4_FAIL(error, FP4_ERROR_LIMIT, "in the config of %s, %s needs %zu bytes",
                          model->path, key, needed);
    else
        memcpy(text, json_string_value(value), needed);
    json_decref(value);
    return status;
}

const char *fp4_model_config_json(const fp4_model *model)
{
    const char *text = model ? model->config.main.text : NULL;

    return text && fp4_starts_with(text, FP4_UTF8_MARK) ? text + strlen(FP4_UTF8_MARK) : text;
}
