/* Reads safetensors: a length, that many bytes of JSON, then the arrays back to back. */
#include "io/container/file.h"

#include "base/bytes.h"
#include "io/util/json.h"

#include <inttypes.h>
#include <stdlib.h>

#define LENGTH_BYTES          8
#define MAX_DESCRIPTION_BYTES 16384             /* of one tensor */
#define MAX_PROPERTY_BYTES    ((size_t)8 << 20) /* in all; later values are copied, but not read */

typedef struct header {
    fp4_store *store;
    fp4_file *file;
    size_t data_offset;
    size_t property_bytes;
    uint64_t end; /* of the array that ends last */
} header;

static fp4_status read_metadata(void *context, const char *key, fp4_json *json)
{
    header *h = context;
    json_t *value;

    if (fp4_json_peek(json) != '"')
        return FP4_FAIL(json->error, FP4_ERROR_BAD_FILE, "%s: metadata %s is not a string",
                        json->path, key);
    FP4_TRY(fp4_json_value(&value, json, FP4_MAX_HEADER_BYTES));
    h->property_bytes += json->at - json->member_at;
    if (h->property_bytes > MAX_PROPERTY_BYTES) {
        json_decref(value);
        return FP4_OK;
    }
    FP4_NEED(h->file->properties = fp4_json_set(
                 h->file->properties ? h->file->properties : json_object(), key, value));
    return FP4_OK;
}

static bool read_shape(size_t *shape, const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *side = json_array_get(list, i);
        if (!json_is_integer(side) || (uintmax_t)json_integer_value(side) > PTRDIFF_MAX)
            return false;
        shape[i] = (size_t)json_integer_value(side);
    }
    return json_is_array(list);
}

static fp4_status add_tensor(header *h, const char *name, json_t *description, fp4_io_error *error)
{
    const fp4_file *file = h->file;
    size_t shape[FP4_MAX_RANK];
    fp4_array array = {.name = name, .file = file, .shape = shape};
    const char *dtype;
    json_t *sides;
    json_int_t begin;
    json_int_t end;

    if (json_unpack(description, "{s:s, s:o, s:[II!]}", "dtype", &dtype, "shape", &sides,
                    "data_offsets", &begin, &end) != 0 ||
        begin < 0 || end < begin)
        return FP4_FAIL(error, FP4_ERROR_BAD_FILE,
                        "%s: tensor %s lacks a valid dtype, shape or data_offsets", file->path,
                        name);
    if (!fp4_type_from_safetensors(&array.type, dtype))
        return FP4_FAIL(error, FP4_ERROR_BAD_FILE, "%s: tensor %s has the unknown dtype %s",
                        file->path, name, dtype);
    if (json_array_size(sides) > FP4_MAX_RANK)
        return FP4_FAIL(error, FP4_ERROR_LIMIT, "%s: tensor %s exceeds the limit of %d dimensions",
                        file->path, name, FP4_MAX_RANK);
    if (!read_shape(shape, sides))
        return FP4_FAIL(error, FP4_ERROR_BAD_FILE, "%s: tensor %s has an invalid shape", file->path,
                        name);

    const uint64_t last = h->data_offset + (uint64_t)end;
    h->end = last > h->end ? last : h->end;
    if (last <= file->mapping.size) /* else the file is refused, once its full size is known */
        array.data = file->mapping.bytes + h->data_offset + begin;
    array.rank = (uint8_t)json_array_size(sides);
    FP4_TRY(fp4_store_add_array(h->store, array, error));

    const size_t bytes = h->store->arrays[h->store->array_count - 1].bytes;
    if (bytes != (uint64_t)(end - begin))
        return FP4_FAIL(error, FP4_ERROR_BAD_FILE,
                        "%s: tensor %s needs %zu bytes for its shape, but has %" PRIu64, file->path,
                        name, bytes, (uint64_t)(end - begin));
    return FP4_OK;
}

static fp4_status read_member(void *context, const char *key, fp4_json *json)
{
    header *h = context;
    json_t *description;

    if (strcmp(key, "__metadata__") == 0) {
        const size_t start = json->at;
        FP4_TRY(fp4_json_members(json, read_metadata, h));
        h->file->metadata = (const uint8_t *)json->text + start;
        h->file->metadata_bytes = json->at - start;
        return FP4_OK;
    }
    FP4_TRY(fp4_json_value(&description, json, MAX_DESCRIPTION_BYTES));
    const fp4_status status = add_tensor(h, key, description, json->error);
    json_decref(description);
    return status;
}

static int by_place(const void *first, const void *second)
{
    const fp4_array *a = first;
    const fp4_array *b = second;

    if (a->data != b->data)
        return a->data < b->data ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static fp4_status check_coverage(const header *h, size_t first_array, fp4_io_error *error)
{
    const fp4_file *file = h->file;
    const size_t count = h->store->array_count - first_array;
    const uint8_t *expected = file->mapping.bytes + h->data_offset;

    if (h->end > file->mapping.size)
        return fp4_truncated(file, h->end, error);
    if (h->end < file->mapping.size)
        return FP4_FAIL(error, FP4_ERROR_BAD_FILE, "%s has %" PRIu64 " bytes after its last tensor",
                        file->path, file->mapping.size - h->end);
    if (count == 0)
        return FP4_OK;

    fp4_array *arrays = h->store->arrays + first_array;
    qsort(arrays, count, sizeof *arrays, by_place);
    for (size_t i = 0; i < count; expected += arrays[i++].bytes)
        if (arrays[i].data != expected)
            return FP4_FAIL(error, FP4_ERROR_BAD_FILE, "%s: tensor %s %s", file->path,
                            arrays[i].name,
                            arrays[i].data < expected ? "overlaps another" : "follows a gap");
    return FP4_OK;
}

fp4_status fp4_parse_safetensors(fp4_store *store, fp4_file *file, fp4_io_error *error)
{
    const size_t first_array = store->array_count;

    file->container = FP4_SAFETENSORS;
    if (file->mapping.size <= LENGTH_BYTES)
        return fp4_truncated(file, LENGTH_BYTES + strlen("{}"), error);

    const uint64_t length = fp4_load_le64(file->mapping.bytes);
    if (length > FP4_MAX_HEADER_BYTES)
        return FP4_FAIL(error, FP4_ERROR_LIMIT,
                        "%s claims a header of %" PRIu64 " bytes, past the limit of %d", file->path,
                        length, FP4_MAX_HEADER_BYTES);
    header h = {store, file, LENGTH_BYTES + (size_t)length, .end = LENGTH_BYTES + length};
    if (h.data_offset > file->mapping.size)
        return fp4_truncated(file, h.data_offset, error);

    fp4_json json = {.text = (const char *)file->mapping.bytes,
                     .size = h.data_offset,
                     .at = LENGTH_BYTES,
                     .path = file->path,
                     .error = error};
    FP4_TRY(fp4_json_document(&json, read_member, &h));
    return check_coverage(&h, first_array, error);
}
