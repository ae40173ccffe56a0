/* Writes a JSON object a member at a time, so that a large one is never whole in memory. */
#ifndef FP4_IO_UTIL_JSON_WRITER_H
#define FP4_IO_UTIL_JSON_WRITER_H

#include "io/util/json.h"

typedef enum fp4_json_style {
    FP4_JSON_COMPACT,
    FP4_JSON_INDENTED
} fp4_json_style;

/* A failure of the stream itself is left for its closing to report. */
typedef struct fp4_json_writer {
    FILE *stream;
    fp4_json_style style;
    int depth;        /* how many objects are open */
    bool has_members; /* whether the innermost of them has a member yet */
} fp4_json_writer;

/* Opens an object: the outermost one, or the value of a key that has just been copied. */
void fp4_json_open(fp4_json_writer *writer);

/* Opens an object as a member. */
fp4_status fp4_json_open_member(fp4_json_writer *writer, const char *key);

void fp4_json_close(fp4_json_writer *writer);

/* Adds a member, and releases `value`. A NULL one is taken for a failed allocation. */
fp4_status fp4_json_add(fp4_json_writer *writer, const char *key, json_t *value);

/* Adds all the members of an object. */
fp4_status fp4_json_add_all(fp4_json_writer *writer, json_t *members);

/*
 * Writes text as the next member: a key and its value, or the key alone if fp4_json_open() follows.
 * That keeps every digit, and anything that Jansson would refuse.
 */
void fp4_json_copy(fp4_json_writer *writer, const char *text, size_t size);

#endif
