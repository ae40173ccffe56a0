/* Finds the files that make up a model. */
#include "io/load/shards.h"

#include "base/compiler.h"

#include <fnmatch.h>
#include <stdlib.h>

/* A numbered file's name has this before its extension. */
#define NUMBERING         "-00001-of-00009"
#define NUMBERING_PATTERN "-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].*"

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

bool fp4_are_in_one_series(const char *first, const char *second)
{
    const size_t offset = numbering_offset(first);
    const size_t rest = offset + strlen("-00001");

    return offset > 0 && numbering_offset(second) == offset && memcmp(first, second, offset) == 0 &&
           strcmp(first + rest, second + rest) == 0;
}

fp4_status fp4_add_shard(fp4_store *store, const char *path, fp4_io_error *error)
{
    struct stat info;

    if (stat(path, &info) != 0 && errno == ENOENT)
        return FP4_FAIL(error, FP4_ERROR_BAD_FILE, "shard %s is missing", path);
    if (store->last_file && store->last_file->number + 1 == FP4_MAX_SHARDS)
        return FP4_FAIL(error, FP4_ERROR_LIMIT, "%s takes the model past the limit of %d files",
                        path, FP4_MAX_SHARDS);
    return fp4_store_add_file(store, path, error);
}

/* A file, and all that are numbered like it. */
static fp4_status add_series(fp4_store *store, const char *path, fp4_io_error *error)
{
    const size_t offset = numbering_offset(path);
    const char *total = path + offset + strlen("-00001-of-");
    const unsigned long count = offset ? strtoul(total, NULL, 10) : 0;

    if (count == 0)
        return fp4_add_shard(store, path, error);
    for (unsigned long number = 1; number <= count; number++) {
        fp4_path sibling;
        FP4_TRY(
            fp4_make_path(sibling, error, "%.*s-%05lu-of-%s", (int)offset, path, number, total));
        FP4_TRY(fp4_add_shard(store, sibling, error));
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

/* The kinds of file that can lead to a folder's model, best first. */
static const char *const leads[] = {"model.safetensors.index.json",
                                    "model.safetensors",
                                    "diffusion_pytorch_model.safetensors.index.json",
                                    "diffusion_pytorch_model.safetensors",
                                    "*.safetensors.index.json",
                                    "*.safetensors",
                                    "*.gguf"};

#define LEAD_COUNT FP4_COUNT_OF(leads)

typedef struct survey {
    fp4_arena *arena;
    const char *found[LEAD_COUNT];
    const char *alternative[LEAD_COUNT]; /* one that is not in the same numbered series */
    bool has_snapshots;                  /* as a model in Hugging Face's cache does */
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
    /*
     * A stray link or pipe is no alternative. Under a standard name, opening it will say what is
     * wrong.
     */
    if (leads[lead][0] == '*' && (stat(path, &info) != 0 || !S_ISREG(info.st_mode)))
        return FP4_OK;

    const char *first = s->found[lead];
    if (first && fp4_are_in_one_series(first, name))
        return FP4_OK;
    FP4_NEED((first ? s->alternative : s->found)[lead] =
                 fp4_arena_text(s->arena, name, strlen(name)));
    return FP4_OK;
}

static bool holds(const char *folder, const char *name)
{
    fp4_path path;

    return fp4_join(path, folder, name, NULL) == FP4_OK && fp4_exists(path);
}

static fp4_status follow_lead(fp4_model *model, const survey *s, size_t lead, fp4_io_error *error)
{
    const char *name = s->found[lead];
    const bool is_index = fp4_ends_with(name, ".json");
    /* Servers read every file of a folder that has a config and no index. */
    const bool joins_all = s->alternative[lead] && fp4_ends_with(name, ".safetensors") &&
                           holds(model->path, FP4_CONFIG_NAME);
    fp4_path path;

    if (s->alternative[lead] && !joins_all)
        return FP4_FAIL(error, FP4_ERROR_BAD_REQUEST,
                        "%s holds both %s and %s, and no index to join them; name one file",
                        model->path, name, s->alternative[lead]);
    if (is_index) {
        FP4_TRY(
            fp4_add_indexed(model, name, leads[lead][0] == '*' ? NULL : s->found[lead + 1], error));
    } else {
        FP4_TRY(fp4_join(path, model->path, name, error));
        FP4_TRY(add_series(&model->store, path, error));
        FP4_TRY(fp4_store_sort(&model->store, error));
    }
    if (!model->store.files || fp4_model_container(model) != FP4_SAFETENSORS)
        return FP4_OK;
    return fp4_add_unlisted(model, !joins_all, error);
}

/* A diffusers pipeline stands for its denoiser, which holds most of its weights. */
static fp4_status enter_pipeline(fp4_model *model)
{
    if (!holds(model->path, "model_index.json") || holds(model->path, FP4_CONFIG_NAME))
        return FP4_OK;

    const char *denoiser = holds(model->path, "unet") ? "unet" : "transformer";
    if (holds(model->path, denoiser)) {
        model->pipeline = model->path;
        FP4_NEED(model->path =
                     fp4_arena_printf(&model->store.arena, "%s/%s", model->path, denoiser));
    }
    return FP4_OK;
}

static fp4_status add_folder(fp4_model *model, fp4_io_error *error)
{
    survey s = {.arena = &model->store.arena};

    FP4_TRY(enter_pipeline(model));
    FP4_TRY(fp4_list_folder(model->path, consider, &s, error));
    for (size_t lead = 0; lead < LEAD_COUNT && !model->store.files; lead++)
        if (s.found[lead])
            FP4_TRY(follow_lead(model, &s, lead, error));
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
    return model->is_folder ? FP4_OK : fp4_store_sort(store, error);
}
