#include "io/util/json_writer.h"

#include <stdlib.h>

#define INDENT 2

static void break_line(const fp4_json_writer *writer)
{
    if (writer->style == FP4_JSON_INDENTED)
        fprintf(writer->stream, "\n%*s", INDENT * writer->depth, "");
}

static void begin_member(fp4_json_writer *writer)
{
    if (writer->has_members)
        fputc(',', writer->stream);
    writer->has_members = true;
    break_line(writer);
}

/* Releases the value. */
static fp4_status write_value(const fp4_json_writer *writer, json_t *value)
{
    const size_t style = writer->style == FP4_JSON_INDENTED ? JSON_INDENT(INDENT) : JSON_COMPACT;
    char *text = json_dumps(value, style | JSON_ENCODE_ANY);

    json_decref(value);
    FP4_NEED(text);
    for (const char *line = text; *line; line += *line == '\n') {
        const size_t length = strcspn(line, "\n");

        if (line != text)
            break_line(writer);
        fwrite(line, 1, length, writer->stream);
        line += length;
    }
    free(text);
    return FP4_OK;
}

static fp4_status write_key(fp4_json_writer *writer, const char *key)
{
    begin_member(writer);
    FP4_TRY(write_value(writer, json_string(key)));
    fputs(writer->style == FP4_JSON_INDENTED ? ": " : ":", writer->stream);
    return FP4_OK;
}

void fp4_json_open(fp4_json_writer *writer)
{
    fputc('{', writer->stream);
    writer->depth++;
    writer->has_members = false;
}

fp4_status fp4_json_open_member(fp4_json_writer *writer, const char *key)
{
    FP4_TRY(write_key(writer, key));
    fp4_json_open(writer);
    return FP4_OK;
}

void fp4_json_close(fp4_json_writer *writer)
{
    writer->depth--;
    writer->has_members = true;
    break_line(writer);
    fputc('}', writer->stream);
    if (writer->depth == 0)
        break_line(writer);
}

fp4_status fp4_json_add(fp4_json_writer *writer, const char *key, json_t *value)
{
    const fp4_status status = write_key(writer, key);

    if (status == FP4_OK)
        return write_value(writer, value);
    json_decref(value);
    return status;
}

fp4_status fp4_json_add_all(fp4_json_writer *writer, json_t *members)
{
    for (void *at = json_object_iter(members); at; at = json_object_iter_next(members, at))
        FP4_TRY(fp4_json_add(writer, json_object_iter_key(at),
                             json_incref(json_object_iter_value(at))));
    return FP4_OK;
}

void fp4_json_copy(fp4_json_writer *writer, const char *text, size_t size)
{
    begin_member(writer);
    fwrite(text, 1, size, writer->stream);
}
