/* Reads the index of a sharded model, which says which file holds each tensor. */
#include "io/load/shards.h"

#include <stdlib.h>

typedef struct index_reader {
    fp4_model *model;
    fp4_status (*visit)(struct index_reader *reader, const char *tensor, json_t *shard);
    json_t *shards; /* their names, as keys */
    const char *path;
    fp4_io_error *error;
} index_reader;

static fp4_status collect_shard(index_reader *reader, const char *tensor, json_t *shard)
{
    const char *name = json_string_value(shard);

    if (!name || strlen(name) != json_string_length(shard) || strpbrk(name, "/\\") ||
        name[strspn(name, ".")] == '\0')
        return FP4_FAIL(reader->error, FP4_ERROR_BAD_FILE,
                        "%s: the shard of %s is %s, but must be a file in the model's own folder",
                        reader->path, tensor, name ? name : "not a string");
    if (json_object_set_new(reader->shards, name, json_null()) != 0)
        return FP4_ERROR_OUT_OF_MEMORY;
    if (json_object_size(reader->shards) > FP4_MAX_SHARDS)
        return FP4_FAIL(reader->error, FP4_ERROR_LIMIT, "%s exceeds the limit of %d files",
                        reader->path, FP4_MAX_SHARDS);
    return FP4_OK;
}

/*
 * A later file may lie over an earlier one. The copies that the index passes over lose their data.
 */
static fp4_status check_tensor(index_reader *reader, const char *tensor, json_t *shard)
{
    const fp4_store *store = &reader->model->store;
    fp4_array *first = fp4_store_find(store, tensor);
    fp4_array *end = first;
    const fp4_array *chosen = NULL;

    if (!first)
        return FP4_FAIL(reader->error, FP4_ERROR_BAD_FILE, "%s lists tensor %s, which %s lacks",
                        reader->path, tensor, json_string_value(shard));
    while (first > store->arrays && strcmp(first[-1].name, tensor) == 0)
        first--;
    while (end < store->arrays + store->array_count && strcmp(end->name, tensor) == 0)
        end++;
    for (const fp4_array *array = first; array < end; array++)
        if (strcmp(fp4_base_name(array->file->path), json_string_value(shard)) == 0)
            chosen = array;
    for (fp4_array *array = first; chosen && array < end; array++)
        if (array->file != chosen->file)
            array->data = NULL;
    return FP4_OK;
}

static fp4_status drop_overlaid(fp4_store *store, fp4_io_error *error)
{
    size_t kept = 0;

    for (size_t i = 0; i < store->array_count; i++)
        if (store->arrays[i].data)
            store->arrays[kept++] = store->arrays[i];
    store->array_count = kept;
    return fp4_store_sort(store, error);
}

static fp4_status read_placement(void *context, const char *tensor, fp4_json *json)
{
    index_reader *reader = context;
    json_t *shard;

    FP4_TRY(fp4_json_value(&shard, json, sizeof(fp4_path)));
    const fp4_status status = reader->visit(reader, tensor, shard);
    json_decref(shard);
    return status;
}

static fp4_status read_index_member(void *reader, const char *key, fp4_json *json)
{
    if (strcmp(key, "weight_map") == 0)
        return fp4_json_members(json, read_placement, reader);
    return fp4_json_value(NULL, json, FP4_MAX_CONFIG_BYTES);
}

static fp4_status walk_index(index_reader *reader, const fp4_mapping *index)
{
    fp4_json json = {.text = (const char *)index->bytes,
                     .size = index->size,
                     .path = reader->path,
                     .error = reader->error};

    return fp4_json_document(&json, read_index_member, reader);
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static fp4_status add_collected(const index_reader *reader)
{
    fp4_store *store = &reader->model->store;
    json_t *shards = reader->shards;
    const char **names = fp4_arena_alloc(&store->arena, json_object_size(shards), sizeof *names);
    size_t count = 0;

    FP4_NEED(names);
    for (void *at = json_object_iter(shards); at; at = json_object_iter_next(shards, at))
        names[count++] = json_object_iter_key(at);
    qsort(names, count, sizeof *names, by_text);
    for (size_t i = 0; i < count; i++) {
        fp4_path path;
        FP4_TRY(fp4_make_path(path, reader->error, "%s/%s", reader->model->path, names[i]));
        FP4_TRY(fp4_add_shard(store, path, reader->error));
    }
    return fp4_store_order(store);
}

/* Adds nothing if the index is left over from before the shards were merged into one file. */
static fp4_status follow_index(index_reader *reader, const fp4_mapping *index, const char *single)
{
    FP4_NEED(reader->shards);
    FP4_TRY(fp4_check_download(index, reader->path, reader->error));
    if (index->size > FP4_MAX_INDEX_BYTES)
        return FP4_FAIL(reader->error, FP4_ERROR_LIMIT, "%s exceeds the limit of %d bytes",
                        reader->path, FP4_MAX_INDEX_BYTES);
    reader->visit = collect_shard;
    FP4_TRY(walk_index(reader, index));
    if (single && !json_object_get(reader->shards, single))
        return FP4_OK;
    if (json_object_size(reader->shards) == 0)
        return FP4_FAIL(reader->error, FP4_ERROR_BAD_FILE, "%s has no weight_map", reader->path);

    FP4_TRY(add_collected(reader));
    reader->visit = check_tensor;
    FP4_TRY(walk_index(reader, index));
    return drop_overlaid(&reader->model->store, reader->error);
}

fp4_status fp4_add_indexed(fp4_model *model, const char *name, const char *single,
                           fp4_io_error *error)
{
    fp4_path path;
    fp4_mapping index;

    FP4_TRY(fp4_make_path(path, error, "%s/%s", model->path, name));
    FP4_TRY(fp4_map(&index, path, error));

    index_reader reader = {.model = model, .shards = json_object(), .path = path, .error = error};
    const fp4_status status = follow_index(&reader, &index, single);
    json_decref(reader.shards);
    fp4_unmap(&index);
    if (model->store.files)
        model->index_name = name;
    return status;
}
