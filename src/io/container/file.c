#include "io/container/file.h"

#include "codec/dtype.h"
#include "io/util/names.h"

#include <inttypes.h>
#include <stdlib.h>

static bool has_magic(const fp4_mapping *mapping, const char *magic)
{
    return mapping->size >= strlen(magic) && memcmp(mapping->bytes, magic, strlen(magic)) == 0;
}

fp4_status fp4_check_download(const fp4_mapping *mapping, const char *path, fp4_io_error *error)
{
    if (mapping->size == 0)
        return FP4_FAIL(error, FP4_ERROR_BAD_FILE, "%s is empty; download it again", path);
    if (has_magic(mapping, "version https://git-lfs"))
        return FP4_FAIL(error, FP4_ERROR_BAD_FILE,
                        "%s is a Git LFS pointer, not the file itself; run 'git lfs pull'", path);
    if (has_magic(mapping, "<!DOCTYPE") || has_magic(mapping, "<!doctype") ||
        has_magic(mapping, "<html"))
        return FP4_FAIL(error, FP4_ERROR_BAD_FILE,
                        "%s is a web page, not the file itself; download it again", path);
    return FP4_OK;
}

fp4_status fp4_truncated(const fp4_file *file, uint64_t needed, fp4_io_error *error)
{
    return FP4_FAIL(error, FP4_ERROR_BAD_FILE,
                    "%s is truncated: it has %zu bytes and needs at least %" PRIu64
                    "; download it again",
                    file->path, file->mapping.size, needed);
}

fp4_status fp4_store_parse(fp4_store *store, fp4_file *file, fp4_io_error *error)
{
    const fp4_mapping *mapping = &file->mapping;

    FP4_TRY(fp4_check_download(mapping, file->path, error));
    if (has_magic(mapping, "GGUF"))
        return fp4_parse_gguf(store, file, error);
    if (has_magic(mapping, "\x93NUMPY"))
        return fp4_parse_npy(store, file, error);
    if (mapping->size > 8 ? mapping->bytes[8] == '{' : fp4_ends_with(file->path, ".safetensors"))
        return fp4_parse_safetensors(store, file, error);
    if (store->takes_imatrix)
        return fp4_parse_imatrix(store, file, error);

    const char *hint = "";
    if (has_magic(mapping, "PK\x03\x04"))
        hint = " (it is a zip archive, such as PyTorch's .bin or NumPy's .npz)";
    if (has_magic(mapping, "{"))
        hint = " (for a model with a config or an index, name its folder)";
    return FP4_FAIL(error, FP4_ERROR_BAD_FILE, "%s is not a safetensors, GGUF or .npy file%s",
                    file->path, hint);
}

fp4_status fp4_store_add_file(fp4_store *store, const char *path, fp4_io_error *error)
{
    fp4_file *file = fp4_arena_alloc(&store->arena, 1, sizeof *file);

    FP4_NEED(file);
    FP4_NEED(file->path = fp4_arena_text(&store->arena, path, strlen(path)));
    FP4_TRY(fp4_map(&file->mapping, path, error));
    file->number = store->last_file ? store->last_file->number + 1 : 0;
    *(store->last_file ? &store->last_file->next : &store->files) = file;
    store->last_file = file;

    FP4_TRY(fp4_store_parse(store, file, error));
    if (file->container != store->files->container)
        return FP4_FAIL(error, FP4_ERROR_BAD_FILE, "%s is not the same kind of file as %s", path,
                        store->files->path);
    return FP4_OK;
}

static fp4_status make_room(fp4_store *store)
{
    if (store->array_count < store->array_capacity)
        return FP4_OK;

    const size_t capacity = store->array_capacity + store->array_capacity / 2 + 64;
    fp4_array *arrays = realloc(store->arrays, capacity * sizeof *arrays);
    FP4_NEED(arrays);
    store->arrays = arrays;
    store->array_capacity = capacity;
    return FP4_OK;
}

fp4_status fp4_store_add_array(fp4_store *store, fp4_array array, fp4_io_error *error)
{
    const char *path = array.file->path;

    if (store->array_count == FP4_MAX_STORED_ARRAYS)
        return FP4_FAIL(error, FP4_ERROR_LIMIT, "%s takes the model past the limit of %d tensors",
                        path, FP4_MAX_STORED_ARRAYS);
    if (strlen(array.name) > FP4_MAX_NAME_BYTES)
        return FP4_FAIL(error, FP4_ERROR_LIMIT,
                        "%s: the name of tensor %.60s... exceeds the limit of %d bytes", path,
                        array.name, FP4_MAX_NAME_BYTES);
    if (!fp4_type_measure(&array.bytes, array.type, array.shape, array.rank))
        return FP4_FAIL(error, FP4_ERROR_BAD_FILE, "%s: tensor %s has a shape impossible for %s",
                        path, array.name, fp4_types[array.type].name);

    size_t *shape = fp4_arena_alloc(&store->arena, array.rank, sizeof *shape);
    FP4_NEED(shape);
    array.shape = memcpy(shape, array.shape, array.rank * sizeof *shape);
    FP4_NEED(array.name = fp4_arena_text(&store->arena, array.name, strlen(array.name)));
    FP4_TRY(make_room(store));
    store->arrays[store->array_count++] = array;
    return FP4_OK;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const fp4_array *)a)->name, ((const fp4_array *)b)->name);
}

fp4_status fp4_store_order(fp4_store *store)
{
    FP4_TRY(make_room(store)); /* qsort and bsearch take no NULL */
    qsort(store->arrays, store->array_count, sizeof *store->arrays, by_name);
    return FP4_OK;
}

fp4_status fp4_store_sort(fp4_store *store, fp4_io_error *error)
{
    FP4_TRY(fp4_store_order(store));
    for (size_t i = 1; i < store->array_count; i++) {
        const fp4_array *array = &store->arrays[i];
        if (by_name(array - 1, array) == 0)
            return FP4_FAIL(error, FP4_ERROR_BAD_FILE, "tensor %s appears twice: in %s and in %s",
                            array->name, array[-1].file->path, array->file->path);
    }
    return FP4_OK;
}

fp4_array *fp4_store_find(const fp4_store *store, const char *name)
{
    return bsearch(&(fp4_array){.name = name}, store->arrays, store->array_count,
                   sizeof *store->arrays, by_name);
}

void fp4_store_free(fp4_store *store)
{
    for (fp4_file *file = store->files; file; file = file->next) {
        fp4_unmap(&file->mapping);
        json_decref(file->properties);
    }
    free(store->arrays);
    fp4_arena_free(&store->arena);
}

const char *fp4_file_property(const fp4_file *file, const char *key)
{
    return json_string_value(json_object_get(file->properties, key));
}

float fp4_array_number(const fp4_array *array, size_t index)
{
    if (array->type <= FP4_TYPE_F16)
        return fp4_load_value(array->data, (fp4_dtype)array->type, index);
    return fp4_minifloat_decode(&fp4_minifloats[FP4_E8M0], array->data[index]);
}
