#include "io/util/json.h"

#include "base/size.h"
#include "io/util/names.h"

/* Of a key as written, where an escape takes six bytes. */
#define MAX_KEY_BYTES (6 * (size_t)FP4_MAX_NAME_BYTES + 2)

static fp4_status malformed(const fp4_json *json, const char *problem)
{
    return FP4_FAIL(json->error, FP4_ERROR_BAD_FILE, "%s has invalid JSON after byte %zu: %s",
                    json->path, json->at, problem);
}

char fp4_json_peek(fp4_json *json)
{
    for (; json->at < json->size; json->at++) {
        const char next = json->text[json->at];
        if (next != ' ' && next != '\n' && next != '\r' && next != '\t')
            return next;
    }
    return '\0';
}

static bool accept(fp4_json *json, char expected)
{
    const bool found = fp4_json_peek(json) == expected;

    json->at += found;
    return found;
}

fp4_status fp4_json_value(json_t **value, fp4_json *json, size_t limit)
{
    const size_t flags = JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL |
                         (json->has_any_numbers || !value ? JSON_DECODE_INT_AS_REAL : 0);
    json_error_t problem;

    fp4_json_peek(json);
    json_t *parsed = json_loadb(json->text + json->at, fp4_min_size(json->size - json->at, limit),
                                flags, &problem);
    if (!parsed && json_error_code(&problem) == json_error_stack_overflow)
        return FP4_FAIL(json->error, FP4_ERROR_LIMIT, "%s nests its JSON deeper than the limit",
                        json->path);
    if (!parsed && (size_t)problem.position >= limit)
        return FP4_FAIL(json->error, FP4_ERROR_LIMIT,
                        "%s has a JSON value at byte %zu that exceeds the limit of %zu bytes",
                        json->path, json->at, limit);
    if (!parsed)
        return malformed(json, problem.text);

    json->at += (size_t)problem.position;
    if (value)
        *value = parsed;
    else
        json_decref(parsed);
    return FP4_OK;
}

static fp4_status read_member(fp4_json *json, fp4_json_visit *visit, void *context)
{
    json_t *key;
    fp4_status status;

    if (fp4_json_peek(json) != '"')
        return malformed(json, "a key is expected");
    json->member_at = json->at;
    FP4_TRY(fp4_json_value(&key, json, MAX_KEY_BYTES));
    if (strlen(json_string_value(key)) != json_string_length(key))
        status = malformed(json, "a key holds a NUL");
    else if (!accept(json, ':'))
        status = malformed(json, "':' is expected");
    else
        status = visit(context, json_string_value(key), json);
    json_decref(key);
    return status;
}

fp4_status fp4_json_members(fp4_json *json, fp4_json_visit *visit, void *context)
{
    if (fp4_json_peek(json) == 'n')
        return fp4_json_value(NULL, json, sizeof "null");
    if (!accept(json, '{'))
        return malformed(json, "an object is expected");
    if (accept(json, '}'))
        return FP4_OK;
    do
        FP4_TRY(read_member(json, visit, context));
    while (accept(json, ','));
    return accept(json, '}') ? FP4_OK : malformed(json, "',' or '}' is expected");
}

static bool starts_with(const fp4_json *json, const char *bytes, size_t size)
{
    return json->size - json->at >= size && memcmp(json->text + json->at, bytes, size) == 0;
}

fp4_status fp4_json_document(fp4_json *json, fp4_json_visit *visit, void *context)
{
    if (json->at == 0 && starts_with(json, FP4_UTF8_MARK, strlen(FP4_UTF8_MARK)))
        json->at += strlen(FP4_UTF8_MARK);
    if (json->at == 0 && (starts_with(json, "\xFF\xFE", 2) || starts_with(json, "\xFE\xFF", 2) ||
                          starts_with(json, "{\0", 2) || starts_with(json, "\0{", 2)))
        return FP4_FAIL(json->error, FP4_ERROR_BAD_FILE,
                        "%s is in UTF-16 or UTF-32, which no loader reads; save it as UTF-8",
                        json->path);
    if (fp4_json_peek(json) != '{')
        return malformed(json, "an object is expected");
    FP4_TRY(fp4_json_members(json, visit, context));
    fp4_json_peek(json);
    return json->at == json->size ? FP4_OK : malformed(json, "text follows the object");
}

bool fp4_json_is_any(const json_t *value, const char *words)
{
    return json_is_string(value) && fp4_matches_any(json_string_value(value), words);
}

bool fp4_json_is_set(const json_t *value)
{
    return json_object_size(value) > 0 || json_array_size(value) > 0 || json_is_true(value) ||
           json_number_value(value) != 0 ||
           (json_string_length(value) > 0 && !fp4_json_is_any(value, "none None"));
}

json_t *fp4_json_append(json_t *list, json_t *value)
{
    if (json_array_append_new(list, value) == 0)
        return list;
    json_decref(list);
    return NULL;
}

json_t *fp4_json_set(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}
