/* Reads GGUF, versions 2 and 3: counts, key-value pairs, tensor descriptions, aligned data. */
#include "io/container/gguf.h"

#include "base/bits.h"
#include "base/compiler.h"
#include "base/size.h"

#include <inttypes.h>

#define DEFAULT_ALIGNMENT 32
#define MAX_ALIGNMENT     (1U << 21)
#define MAX_DIMENSIONS    4
#define MAX_NESTING       8 /* of arrays */

static fp4_status malformed(const fp4_gguf_cursor *cursor, const char *problem)
{
    return FP4_FAIL(cursor->error, FP4_ERROR_BAD_FILE, "%s has %s before byte %zu",
                    cursor->file->path, problem, cursor->at);
}

static fp4_status skip(fp4_gguf_cursor *cursor, uint64_t count, size_t size)
{
    if (count > (FP4_MAX_HEADER_BYTES - cursor->at) / size)
        return FP4_FAIL(cursor->error, FP4_ERROR_LIMIT,
                        "%s has a header past the limit of %d bytes", cursor->file->path,
                        FP4_MAX_HEADER_BYTES);
    cursor->at += (size_t)count * size;
    if (cursor->at > cursor->file->mapping.size)
        return fp4_truncated(cursor->file, cursor->at, cursor->error);
    return FP4_OK;
}

static fp4_status read_number(uint64_t *number, fp4_gguf_cursor *cursor, size_t size)
{
    *number = 0;
    FP4_TRY(skip(cursor, 1, size));
    memcpy(number, cursor->file->mapping.bytes + cursor->at - size, size);
    return FP4_OK;
}

/* Keeps as much as fits in `size` bytes. */
static fp4_status read_string(char *text, size_t size, fp4_gguf_cursor *cursor)
{
    uint64_t length;

    FP4_TRY(read_number(&length, cursor, 8));
    FP4_TRY(skip(cursor, length, 1));

    const size_t kept = fp4_min_size((size_t)length, size - 1);
    memcpy(text, cursor->file->mapping.bytes + cursor->at - length, kept);
    text[kept] = '\0';
    return strlen(text) == kept ? FP4_OK : malformed(cursor, "a NUL in a name");
}

/* 0 for strings, arrays and unknown types. */
static size_t number_size(uint64_t type)
{
    static const uint8_t sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

    return type < FP4_COUNT_OF(sizes) ? sizes[type] : 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than MAX_NESTING */
static fp4_status skip_values(fp4_gguf_cursor *cursor, uint64_t type, uint64_t count, int depth)
{
    if (number_size(type) > 0)
        return skip(cursor, count, number_size(type));
    if (type != FP4_GGUF_STRING && type != FP4_GGUF_ARRAY)
        return malformed(cursor, "a value of unknown type");
    if (type == FP4_GGUF_ARRAY && depth == MAX_NESTING)
        return FP4_FAIL(cursor->error, FP4_ERROR_LIMIT, "%s nests arrays past the limit of %d",
                        cursor->file->path, MAX_NESTING);

    for (uint64_t i = 0; i < count; i++) {
        uint64_t inner_type = 0; /* a string is an array of bytes */
        uint64_t length;

        if (type == FP4_GGUF_ARRAY)
            FP4_TRY(read_number(&inner_type, cursor, 4));
        FP4_TRY(read_number(&length, cursor, 8));
        FP4_TRY(skip_values(cursor, inner_type, length, depth + 1));
    }
    return FP4_OK;
}

fp4_status fp4_gguf_next_pair(fp4_gguf_pair *pair, fp4_gguf_cursor *cursor)
{
    uint64_t type;

    *pair = (fp4_gguf_pair){.start = cursor->at};
    FP4_TRY(read_string(pair->key, sizeof pair->key, cursor));
    FP4_TRY(read_number(&type, cursor, 4));
    pair->type = (uint32_t)type;
    pair->value_at = cursor->at;
    if (number_size(type) > 0)
        return read_number(&pair->number, cursor, number_size(type));
    return skip_values(cursor, type, 1, 0);
}

static json_t *number_as_json(uint64_t bits, uint64_t type)
{
    static const bool is_signed[] = {[1] = true, [3] = true, [FP4_GGUF_I32] = true, [11] = true};
    const uint64_t sign = (uint64_t)1 << (8 * number_size(type) - 1);
    double wide;

    if (type == FP4_GGUF_F32)
        return json_real((double)fp4_from_bits((uint32_t)bits));
    if (type == FP4_GGUF_F64)
        return json_real(*(double *)memcpy(&wide, &bits, sizeof wide));
    return json_real((double)(bits & ~sign) + (double)(bits & sign) * (is_signed[type] ? -1 : 1));
}

static json_t *read_value(fp4_gguf_cursor *cursor, uint64_t type, size_t index)
{
    uint64_t number;

    if (type == FP4_GGUF_ARRAY && index != SIZE_MAX) {
        if (read_number(&type, cursor, 4) || read_number(&number, cursor, 8) || index >= number ||
            skip_values(cursor, type, index, 1))
            return NULL;
    } else if (index != SIZE_MAX) {
        return NULL;
    }
    if (type == FP4_GGUF_ARRAY)
        return json_array();

    const size_t size = type == FP4_GGUF_STRING ? 8 : number_size(type);
    if (size == 0 || read_number(&number, cursor, size))
        return NULL;
    if (type != FP4_GGUF_STRING)
        return number_as_json(number, type);
    return json_stringn_nocheck((const char *)cursor->file->mapping.bytes + cursor->at,
                                (size_t)number);
}

json_t *fp4_gguf_value(const fp4_file *file, const char *key, size_t index)
{
    fp4_gguf_cursor cursor = fp4_gguf_first_pair(file, NULL);
    fp4_gguf_pair pair;

    for (uint64_t i = 0; i < file->pair_count && fp4_gguf_next_pair(&pair, &cursor) == FP4_OK; i++)
        if (strcmp(pair.key, key) == 0)
            return read_value(&(fp4_gguf_cursor){file, pair.value_at, NULL}, pair.type, index);
    return NULL;
}

static fp4_status read_pairs(fp4_file *file, fp4_gguf_cursor *cursor)
{
    const size_t start = cursor->at;

    file->alignment = DEFAULT_ALIGNMENT;
    for (uint64_t i = 0; i < file->pair_count; i++) {
        fp4_gguf_pair pair;

        FP4_TRY(fp4_gguf_next_pair(&pair, cursor));
        if (strcmp(pair.key, "split.count") == 0)
            file->splits = (uint32_t)pair.number;
        if (strcmp(pair.key, "general.alignment") != 0)
            continue;
        if (pair.type != FP4_GGUF_U32 || pair.number == 0 || pair.number > MAX_ALIGNMENT ||
            (pair.number & (pair.number - 1)) != 0)
            return malformed(cursor, "an invalid general.alignment");
        file->alignment = (uint32_t)pair.number;
    }
    file->metadata = file->mapping.bytes + start;
    file->metadata_bytes = cursor->at - start;
    return FP4_OK;
}

static bool is_utf8(const char *text)
{
    json_t *string = json_string(text);
    const bool is_valid = string != NULL;

    json_decref(string);
    return is_valid;
}

/* Arrays follow each other, as ggml demands. *end is where the last one ended in the data. */
static fp4_status read_tensor(uint64_t *end, fp4_store *store, fp4_gguf_cursor *cursor)
{
    const fp4_file *file = cursor->file;
    char name[FP4_MAX_NAME_BYTES + 2];
    size_t shape[MAX_DIMENSIONS];
    fp4_array array = {.name = name, .file = file, .shape = shape};
    uint64_t number;

    FP4_TRY(read_string(name, sizeof name, cursor));
    if (strlen(name) <= FP4_MAX_NAME_BYTES && !is_utf8(name))
        return malformed(cursor, "a tensor name that is not UTF-8");
    FP4_TRY(read_number(&number, cursor, 4));
    if (number > MAX_DIMENSIONS)
        return malformed(cursor, "a tensor of more than 4 dimensions");
    array.rank = (uint8_t)number;
    for (size_t i = array.rank; i-- > 0;) {
        FP4_TRY(read_number(&number, cursor, 8));
        shape[i] = number > PTRDIFF_MAX ? PTRDIFF_MAX : (size_t)number;
    }
    FP4_TRY(read_number(&number, cursor, 4));
    if (!fp4_type_from_ggml(&array.type, (uint32_t)number))
        return FP4_FAIL(cursor->error, FP4_ERROR_BAD_FILE,
                        "%s: tensor %s has the unknown ggml type %" PRIu64, file->path, name,
                        number);
    FP4_TRY(fp4_store_add_array(store, array, cursor->error));

    FP4_TRY(read_number(&number, cursor, 8));
    if (number != fp4_gguf_aligned(file, *end) || number > INT64_MAX / 2)
        return FP4_FAIL(cursor->error, FP4_ERROR_BAD_FILE,
                        "%s: tensor %s does not follow the one before it", file->path, name);
    *end = number + store->arrays[store->array_count - 1].bytes;
    return FP4_OK;
}

static fp4_status read_counts(uint64_t *tensor_count, fp4_file *file, fp4_gguf_cursor *cursor)
{
    uint64_t version;

    FP4_TRY(read_number(&version, cursor, 4));
    if (version != 0 && (version & 0xFFFFFF) == 0)
        return FP4_FAIL(cursor->error, FP4_ERROR_BAD_FILE,
                        "%s is big-endian GGUF; only little-endian is read", file->path);
    if (version != 2 && version != FP4_GGUF_VERSION)
        return FP4_FAIL(cursor->error, FP4_ERROR_BAD_FILE,
                        "%s is GGUF version %" PRIu64 "; only 2 and 3 are read", file->path,
                        version);
    FP4_TRY(read_number(tensor_count, cursor, 8));
    if (*tensor_count > FP4_MAX_STORED_ARRAYS)
        return FP4_FAIL(cursor->error, FP4_ERROR_LIMIT,
                        "%s claims %" PRIu64 " tensors, past the limit of %d", file->path,
                        *tensor_count, FP4_MAX_STORED_ARRAYS);
    return read_number(&file->pair_count, cursor, 8);
}

fp4_status fp4_parse_gguf(fp4_store *store, fp4_file *file, fp4_io_error *error)
{
    const size_t first_array = store->array_count;
    fp4_gguf_cursor cursor = {file, strlen("GGUF"), error};
    uint64_t tensor_count;
    uint64_t end = 0;

    file->container = FP4_GGUF;
    FP4_TRY(read_counts(&tensor_count, file, &cursor));
    FP4_TRY(read_pairs(file, &cursor));
    for (uint64_t i = 0; i < tensor_count; i++)
        FP4_TRY(read_tensor(&end, store, &cursor));

    uint64_t offset = fp4_gguf_aligned(file, cursor.at);
    if (tensor_count > 0 && offset + end > file->mapping.size)
        return fp4_truncated(file, offset + end, error);
    for (size_t i = first_array; i < store->array_count; i++) {
        store->arrays[i].data = file->mapping.bytes + offset;
        offset = fp4_gguf_aligned(file, offset + store->arrays[i].bytes);
    }
    return FP4_OK;
}
