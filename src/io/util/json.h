/*
 * Large JSON objects, a member at a time. Jansson reads each key and value; its tree of a whole
 * header would take a kilobyte for each tensor.
 */
#ifndef FP4_IO_UTIL_JSON_H
#define FP4_IO_UTIL_JSON_H

#include "io/util/error.h"

#include <jansson.h>
#include <stdio.h>

#define FP4_UTF8_MARK "\xEF\xBB\xBF"

typedef struct fp4_json {
    const char *text;
    size_t size;
    size_t at;
    size_t member_at;     /* where the key that was read last begins */
    bool has_any_numbers; /* integers of any size are read, as reals */
    const char *path;     /* for messages */
    fp4_io_error *error;
} fp4_json;

/* It must read the member's value, with either function below. */
typedef fp4_status fp4_json_visit(void *context, const char *key, fp4_json *json);

/* Reads an object, or null, which has no members. */
fp4_status fp4_json_members(fp4_json *json, fp4_json_visit *visit, void *context);

/* Reads a value of at most `limit` bytes. With `value` NULL, skips it. */
fp4_status fp4_json_value(json_t **value, fp4_json *json, size_t limit);

/* The next character that is not white space; 0 at the end. */
char fp4_json_peek(fp4_json *json);

/* Reads an object that is all of the text, after any byte-order mark. */
fp4_status fp4_json_document(fp4_json *json, fp4_json_visit *visit, void *context);

/* Whether a value is text that matches any of the listed words. */
bool fp4_json_is_any(const json_t *value, const char *words);

/* Whether a value asks for anything: it is not null, false, empty or "none". */
bool fp4_json_is_set(const json_t *value);

/*
 * These take over `value`, and return the list or object. If either is NULL, or memory is out, they
 * release both and return NULL. So a chain of them needs only one check, at its end.
 */
json_t *fp4_json_append(json_t *list, json_t *value);
json_t *fp4_json_set(json_t *object, const char *key, json_t *value);

#endif
