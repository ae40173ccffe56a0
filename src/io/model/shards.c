/* Finds the files that make up a model. */
#include "io/model/model.h"

#include "io/util/names.h"

#include <fnmatch.h>
#include <stdlib.h>

#define SINGLE_NAME "model.safetensors"
#define INDEX_NAME  "model.safetensors.index.json"

/* A numbered file's name has this before its extension. */
#define NUMBERING         "-00001-of-00009"
#define NUMBERING_PATTERN "-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].*"

#define MAX_SHARDS 50000 /* Linux allows a process some 65,000 mappings */

/* Where the numbering begins in a path; 0 if it has none. */
static size_t numbering_offset(const char *path)
{
    const char *dot = strrchr(path, '.');
    const size_t stem = dot ? (size_t)(dot - path) : 0;

    if (stem <= strlen(NUMBERING))
        return 0;
    const size_t offset = stem - strlen(NUMBERING);
    return fnmatch(NUMBERING_PATTERN, path + offset, 0) == 0 ? offset : 0;
}

static fp4_status add_shard(fp4_store *store, const char *path, fp4_io_error *error)
{
    struct stat info;

    if (stat(path, &info) != 0 && errno == ENOENT)
        return FP4_FAIL(error, FP4_ERROR_BAD_FILE, "shard %s is missing", path);
    if (store->last_file && store->last_file->number + 1 == MAX_SHARDS)
        return FP4_FAIL(error, FP4_ERROR_LIMIT, "%s takes the model past the limit of %d files",
                        path, MAX_SHARDS);
    return fp4_store_add_file(store, path, error);
}

/* A file, and all that are numbered like it. */
static fp4_status add_series(fp4_store *store, const char *path, fp4_io_error *error)
{
    const size_t offset = numbering_offset(path);
    const char *total = path + offset + strlen("-00001-of-");
    const unsigned long count = offset ? strtoul(total, NULL, 10) : 0;

    if (count == 0)
        return add_shard(store, path, error);
    for (unsigned long number = 1; number <= count; number++) {
        fp4_path sibling;
        FP4_TRY(
            fp4_make_path(sibling, error, "%.*s-%05lu-of-%s", (int)offset, path, number, total));
        FP4_TRY(add_shard(store, sibling, error));
    }
    return FP4_OK;
}

/* A GGUF file that says it is one of several brings in the rest. */
static fp4_status add_named_file(fp4_store *store, const char *path, fp4_io_error *error)
{
    FP4_TRY(fp4_store_add_file(store, path, error));
    if (store->files->splits <= 1)
        return FP4_OK;
    fp4_store_free(store);
    *store = (fp4_store){0};
    return add_series(store, path, error);
}

static fp4_status check_splits(const fp4_store *store, fp4_io_error *error)
{
    const size_t count = store->last_file->number + 1;

    for (const fp4_file *file = store->files; file; file = file->next)
        if (file->container == FP4_GGUF && (file->splits ? file->splits : 1) != count)
            return FP4_FAIL(error, FP4_ERROR_BAD_FILE,
                            "%s says that the model has %u splits, but its name says %zu; "
                            "restore a name such as model" NUMBERING ".gguf",
                            file->path, (unsigned)file->splits, count);
    return FP4_OK;
}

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
    if (json_object_size(reader->shards) > MAX_SHARDS)
        return FP4_FAIL(reader->error, FP4_ERROR_LIMIT, "%s exceeds the limit of %d files",
                        reader->path, MAX_SHARDS);
    return FP4_OK;
}

static fp4_status check_tensor(index_reader *reader, const char *tensor, json_t *shard)
{
    if (fp4_store_find(&reader->model->store, tensor))
        return FP4_OK;
    return FP4_FAIL(reader->error, FP4_ERROR_BAD_FILE, "%s lists tensor %s, which %s lacks",
                    reader->path, tensor, json_string_value(shard));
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
        FP4_TRY(add_shard(store, path, reader->error));
    }
    return fp4_store_sort(store, reader->error);
}

/* Adds nothing if the index is left over from before the shards were merged into one file. */
static fp4_status follow_index(index_reader *reader, const fp4_mapping *index, bool has_single)
{
    FP4_NEED(reader->shards);
    FP4_TRY(fp4_check_download(index, reader->path, reader->error));
    if (index->size > FP4_MAX_INDEX_BYTES)
        return FP4_FAIL(reader->error, FP4_ERROR_LIMIT, "%s exceeds the limit of %d bytes",
                        reader->path, FP4_MAX_INDEX_BYTES);
    reader->visit = collect_shard;
    FP4_TRY(walk_index(reader, index));
    if (has_single && !json_object_get(reader->shards, SINGLE_NAME))
        return FP4_OK;
    if (json_object_size(reader->shards) == 0)
        return FP4_FAIL(reader->error, FP4_ERROR_BAD_FILE, "%s has no weight_map", reader->path);

    FP4_TRY(add_collected(reader));
    reader->visit = check_tensor;
    return walk_index(reader, index);
}

static fp4_status add_indexed(fp4_model *model, const char *name, bool has_single,
                              fp4_io_error *error)
{
    fp4_path path;
    fp4_mapping index;

    FP4_TRY(fp4_make_path(path, error, "%s/%s", model->path, name));
    FP4_TRY(fp4_map(&index, path, error));

    index_reader reader = {.model = model, .shards = json_object(), .path = path, .error = error};
    const fp4_status status = follow_index(&reader, &index, has_single);
    json_decref(reader.shards);
    fp4_unmap(&index);
    if (model->store.files)
        model->index_name = name;
    return status;
}

/* The kinds of file that can lead to a folder's model, best first. */
static const char *const leads[] = {INDEX_NAME, SINGLE_NAME, "*.safetensors.index.json",
                                    "*.safetensors", "*.gguf"};

#define LEAD_COUNT (sizeof leads / sizeof *leads)

typedef struct survey {
    fp4_arena *arena;
    const char *found[LEAD_COUNT];
    const char *rival[LEAD_COUNT]; /* one that is not in the same numbered series */
    bool has_snapshots;            /* as a model in Hugging Face's cache does */
} survey;

static fp4_status consider(void *context, const char *path)
{
    survey *s = context;
    const char *name = fp4_base_name(path);
    struct stat info;
    size_t lead = 0;

    s->has_snapshots |= strcmp(name, "snapshots") == 0;
    while (lead < LEAD_COUNT && !fp4_matches_any(name, leads[lead]))
        lead++;
    if (lead == LEAD_COUNT || name[0] == '.')
        return FP4_OK;
    /* A stray link or pipe is no rival. Under a standard name, opening it will say what is wrong.
     */
    if (leads[lead][0] == '*' && (stat(path, &info) != 0 || !S_ISREG(info.st_mode)))
        return FP4_OK;

    const char *first = s->found[lead];
    const size_t offset = numbering_offset(name);
    const size_t rest = offset + strlen("-00001");
    if (first && offset && numbering_offset(first) == offset && memcmp(first, name, offset) == 0 &&
        strcmp(first + rest, name + rest) == 0)
        return FP4_OK;
    FP4_NEED((first ? s->rival : s->found)[lead] = fp4_arena_text(s->arena, name, strlen(name)));
    return FP4_OK;
}

static fp4_status add_folder(fp4_model *model, fp4_io_error *error)
{
    survey s = {.arena = &model->store.arena};

    FP4_TRY(fp4_list_folder(model->path, consider, &s, error));
    for (size_t lead = 0; lead < LEAD_COUNT && !model->store.files; lead++) {
        const char *name = s.found[lead];
        fp4_path path;

        if (s.rival[lead])
            return FP4_FAIL(error, FP4_ERROR_BAD_REQUEST,
                            "%s holds both %s and %s, and no index to join them; name one file",
                            model->path, name, s.rival[lead]);
        if (name && fp4_ends_with(name, ".json")) {
            FP4_TRY(add_indexed(model, name, s.found[1] != NULL, error));
        } else if (name) {
            FP4_TRY(fp4_make_path(path, error, "%s/%s", model->path, name));
            FP4_TRY(add_series(&model->store, path, error));
        }
    }
    if (model->store.files)
        return FP4_OK;
    return FP4_FAIL(
        error, FP4_ERROR_BAD_FILE, "%s holds no .safetensors or .gguf file (%s)", model->path,
        s.has_snapshots ? "name a folder in its snapshots/" : "PyTorch's .bin files are not read");
}

bool fp4_is_shard(const fp4_model *model, const char *name)
{
    for (const fp4_file *file = model->store.files; file; file = file->next)
        if (strcmp(fp4_base_name(file->path), name) == 0)
            return true;
    return false;
}

fp4_status fp4_add_shards(fp4_model *model, const char *path, fp4_io_error *error)
{
    fp4_store *store = &model->store;
    size_t length = strlen(path);

    if (!model->is_folder)
        FP4_TRY(add_named_file(store, path, error));
    while (length > 1 && path[length - 1] == '/')
        length--;
    FP4_NEED(model->path = fp4_arena_text(&store->arena, path, length));
    if (model->is_folder)
        FP4_TRY(add_folder(model, error));
    FP4_TRY(check_splits(store, error));
    return model->index_name ? FP4_OK : fp4_store_sort(store, error);
}
