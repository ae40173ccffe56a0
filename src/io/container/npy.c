/* Reads NumPy's .npy: one array, described by a Python dict. It is named after the file. */
#include "io/container/file.h"

#include "io/util/names.h"

#include <ctype.h>
#include <stdlib.h>

#define VERSION_OFFSET 6
#define LENGTH_OFFSET  8
#define MAX_DICT_BYTES 4096

/* The text after `'key':`; empty if the key is not there. */
static const char *value_of(const char *dict, const char *quoted_key)
{
    const char *at = strstr(dict, quoted_key);

    if (!at)
        return "";
    at += strlen(quoted_key);
    return at + strspn(at, ": ");
}

static bool read_type(fp4_type *type, const char *value)
{
    if (fp4_starts_with(value, "'<f2'"))
        *type = FP4_TYPE_F16;
    else if (fp4_starts_with(value, "'<f4'"))
        *type = FP4_TYPE_F32;
    else if (fp4_starts_with(value, "'<f8'"))
        *type = FP4_TYPE_F64;
    else
        return false;
    return true;
}

static bool read_shape(size_t *shape, uint8_t *rank, const char *value)
{
    if (*value++ != '(')
        return false;
    while (*rank < FP4_MAX_RANK && isdigit((unsigned char)*value)) {
        char *end;
        const unsigned long long side = strtoull(value, &end, 10);

        shape[(*rank)++] = side > PTRDIFF_MAX ? PTRDIFF_MAX : (size_t)side;
        value = end + strspn(end, "L, ");
    }
    return *value == ')';
}

static fp4_status read_dict(char dict[MAX_DICT_BYTES + 1], size_t *data_offset,
                            const fp4_file *file, fp4_io_error *error)
{
    const fp4_mapping *mapping = &file->mapping;
    uint32_t length = 0;

    if (mapping->size < LENGTH_OFFSET + sizeof length)
        return fp4_truncated(file, LENGTH_OFFSET + sizeof length, error);

    const size_t length_bytes = mapping->bytes[VERSION_OFFSET] == 1 ? 2 : 4;
    memcpy(&length, mapping->bytes + LENGTH_OFFSET, length_bytes);
    if (length > MAX_DICT_BYTES)
        return FP4_FAIL(error, FP4_ERROR_LIMIT, "%s has a header past the limit of %d bytes",
                        file->path, MAX_DICT_BYTES);
    *data_offset = LENGTH_OFFSET + length_bytes + length;
    if (*data_offset > mapping->size)
        return fp4_truncated(file, *data_offset, error);
    memcpy(dict, mapping->bytes + *data_offset - length, length);
    dict[length] = '\0';
    return FP4_OK;
}

fp4_status fp4_parse_npy(fp4_store *store, fp4_file *file, fp4_io_error *error)
{
    char dict[MAX_DICT_BYTES + 1];
    fp4_name name;
    size_t shape[FP4_MAX_RANK];
    fp4_array array = {.name = name, .file = file, .shape = shape};
    size_t offset = 0;

    file->container = FP4_NPY;
    FP4_TRY(read_dict(dict, &offset, file, error));
    if (!read_type(&array.type, value_of(dict, "'descr'")))
        return FP4_FAIL(error, FP4_ERROR_BAD_FILE,
                        "%s does not hold little-endian float16, float32 or float64", file->path);
    if (!read_shape(shape, &array.rank, value_of(dict, "'shape'")))
        return FP4_FAIL(error, FP4_ERROR_BAD_FILE, "%s has an invalid shape", file->path);

    if (array.rank > 1 && fp4_starts_with(value_of(dict, "'fortran_order'"), "True")) {
        if (array.rank > 2)
            return FP4_FAIL(error, FP4_ERROR_BAD_FILE,
                            "%s has %d dimensions in Fortran order; save it in C order", file->path,
                            array.rank);
        const size_t rows = shape[0];
        shape[0] = shape[1];
        shape[1] = rows;
        file->is_transposed = true;
    }

    fp4_printable(name, sizeof name, fp4_base_name(file->path));
    array.data = file->mapping.bytes + offset;
    FP4_TRY(fp4_store_add_array(store, array, error));

    const uint64_t end = (uint64_t)offset + store->arrays[store->array_count - 1].bytes;
    return end > file->mapping.size ? fp4_truncated(file, end, error) : FP4_OK;
}
