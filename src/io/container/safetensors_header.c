#include "io/container/header.h"

#include "io/util/json_writer.h"

#define ALIGNMENT 8

typedef struct writer {
    fp4_json_writer json;
    const fp4_header *header;
    unsigned alignment; /* of the arrays that this pass places */
    uint64_t end;
} writer;

static fp4_status copy_metadata(void *context, const char *key, fp4_json *json)
{
    writer *w = context;

    FP4_TRY(fp4_json_value(NULL, json, FP4_MAX_HEADER_BYTES));
    if (fp4_header_keeps(w->header, key))
        fp4_json_copy(&w->json, json->text + json->member_at, json->at - json->member_at);
    return FP4_OK;
}

static fp4_status write_metadata(writer *w, fp4_io_error *error)
{
    const fp4_file *source = w->header->source;
    fp4_json kept = {.text = (const char *)source->metadata,
                     .size = source->metadata_bytes,
                     .path = source->path,
                     .error = error};

    FP4_TRY(fp4_json_open_member(&w->json, "__metadata__"));
    FP4_TRY(fp4_json_add_all(&w->json, w->header->properties));
    if (source->metadata)
        FP4_TRY(fp4_json_members(&kept, copy_metadata, w));
    fp4_json_close(&w->json);
    return FP4_OK;
}

static fp4_status describe(void *context, const fp4_output *output)
{
    writer *w = context;
    const fp4_type_row *type = &fp4_types[output->type];

    if (w->alignment != (type->block_values == 1 ? type->block_bytes : 1))
        return FP4_OK;
    *output->offset = w->end;
    w->end += output->bytes;

    json_t *shape = json_array();
    for (size_t i = 0; i < output->rank; i++)
        shape = fp4_json_append(shape, json_integer((json_int_t)output->shape[i]));
    return fp4_json_add(&w->json, output->name,
                        json_pack("{s:s, s:o, s:[II]}", "dtype", type->name, "shape", shape,
                                  "data_offsets", (json_int_t)*output->offset, (json_int_t)w->end));
}

fp4_status fp4_write_safetensors_header(uint64_t *data_offset, fp4_sink *sink,
                                        const fp4_header *header, fp4_io_error *error)
{
    writer w = {.json = {sink->stream, .style = FP4_JSON_COMPACT}, .header = header};
    uint64_t length = 0;

    fwrite(&length, sizeof length, 1, sink->stream);
    fp4_json_open(&w.json);
    FP4_TRY(write_metadata(&w, error));
    /* The format allows no gaps, so arrays are aligned by putting the widest types first. */
    for (w.alignment = ALIGNMENT; w.alignment > 0; w.alignment /= 2)
        FP4_TRY(header->outputs.for_each(header->outputs.list, describe, &w));
    fp4_json_close(&w.json);
    fprintf(sink->stream, "%*s", (int)((0 - (uint64_t)ftello(sink->stream)) % ALIGNMENT), "");

    *data_offset = (uint64_t)ftello(sink->stream);
    FP4_TRY(fp4_sink_extend(sink, *data_offset + w.end, error));
    length = *data_offset - sizeof length;
    if (length > FP4_MAX_HEADER_BYTES)
        return FP4_FAIL(error, FP4_ERROR_LIMIT,
                        "%s would get a header past safetensors' limit of %d bytes; shard it",
                        header->source->path, FP4_MAX_HEADER_BYTES);
    return fp4_sink_write(sink, 0, &length, sizeof length, error);
}
