#include "io/container/header.h"

#include "io/container/gguf.h"
#include "io/util/names.h"

#define COUNTS_OFFSET 8

typedef struct writer {
    FILE *stream;
    const fp4_file *source;
    uint64_t arrays;
    uint64_t pairs;
    uint64_t end;
} writer;

static void put_number(const writer *w, uint64_t number, size_t size)
{
    fwrite(&number, size, 1, w->stream);
}

static void put_string(const writer *w, const char *text)
{
    put_number(w, strlen(text), 8);
    fputs(text, w->stream);
}

static fp4_gguf_type type_of(const json_t *value)
{
    if (json_is_string(value))
        return FP4_GGUF_STRING;
    return json_is_boolean(value) ? FP4_GGUF_BOOL : FP4_GGUF_U32;
}

static void put_value(const writer *w, const json_t *value)
{
    if (json_is_string(value))
        put_string(w, json_string_value(value));
    else if (json_is_boolean(value))
        put_number(w, json_is_true(value), 1);
    else
        put_number(w, (uint64_t)json_integer_value(value), 4);
}

static void put_key(writer *w, const char *key, fp4_gguf_type type)
{
    put_string(w, key);
    put_number(w, type, 4);
    w->pairs++;
}

static void put_pair(writer *w, const char *key, const json_t *value)
{
    if (!json_is_array(value)) {
        put_key(w, key, type_of(value));
        put_value(w, value);
        return;
    }
    put_key(w, key, FP4_GGUF_ARRAY);
    put_number(w, type_of(json_array_get(value, 0)), 4);
    put_number(w, json_array_size(value), 8);
    for (size_t i = 0; i < json_array_size(value); i++)
        put_value(w, json_array_get(value, i));
}

static fp4_status write_pairs(writer *w, const fp4_header *header, fp4_io_error *error)
{
    const fp4_file *source = w->source;
    const char *split_keys = header->arrays_in_all_splits ? "split.tensors.count" : "split.*";
    fp4_gguf_cursor cursor = fp4_gguf_first_pair(source, error);
    json_t *properties = header->properties;

    for (void *at = json_object_iter(properties); at; at = json_object_iter_next(properties, at))
        put_pair(w, json_object_iter_key(at), json_object_iter_value(at));
    for (uint64_t i = 0; i < source->pair_count; i++) {
        fp4_gguf_pair pair;

        FP4_TRY(fp4_gguf_next_pair(&pair, &cursor));
        if (!fp4_header_keeps(header, pair.key) || fp4_matches_any(pair.key, split_keys))
            continue;
        fwrite(source->mapping.bytes + pair.start, 1, cursor.at - pair.start, w->stream);
        w->pairs++;
    }
    if (header->arrays_in_all_splits) {
        put_key(w, "split.tensors.count", FP4_GGUF_I32);
        put_number(w, header->arrays_in_all_splits, 4);
    }
    return FP4_OK;
}

static fp4_status describe(void *context, const fp4_output *output)
{
    writer *w = context;

    *output->offset = w->end;
    w->end = fp4_gguf_aligned(w->source, w->end + output->bytes);
    w->arrays++;

    put_string(w, output->name);
    put_number(w, output->rank, 4);
    for (size_t i = output->rank; i-- > 0;)
        put_number(w, output->shape[i], 8);
    put_number(w, (uint64_t)fp4_types[output->type].ggml_number, 4);
    put_number(w, *output->offset, 8);
    return FP4_OK;
}

fp4_status fp4_write_gguf_header(uint64_t *data_offset, fp4_sink *sink, const fp4_header *header,
                                 fp4_io_error *error)
{
    writer w = {.stream = sink->stream, .source = header->source};

    fputs("GGUF", w.stream);
    put_number(&w, FP4_GGUF_VERSION, 4);
    put_number(&w, 0, 8); /* the counts, once they are known */
    put_number(&w, 0, 8);
    FP4_TRY(write_pairs(&w, header, error));
    FP4_TRY(header->outputs.for_each(header->outputs.list, describe, &w));

    const uint64_t counts[] = {w.arrays, w.pairs};
    *data_offset = fp4_gguf_aligned(w.source, (uint64_t)ftello(w.stream));
    FP4_TRY(fp4_sink_extend(sink, *data_offset + w.end, error));
    return fp4_sink_write(sink, COUNTS_OFFSET, counts, sizeof counts, error);
}
