/*
 * Finds the files of a model that no index lists, such as one of draft layers. A folder may also
 * hold other copies of the weights, adapters, calibrations and optimizer states, so a file counts
 * only if it is numbered like the others, or if its tensors add to the model and are named as its
 * own are.
 */
#include "io/load/shards.h"

#include "io/arch/roles.h"
#include "io/load/understand.h"
#include "io/model/links.h"

typedef struct search {
    fp4_model *model;
    bool has_all_names; /* whether the files so far show every kind of name that the model has */
    fp4_io_error *error;
} search;

/* Whether some array's name starts with the first `length` bytes of `name`. */
static bool has_prefix(const fp4_store *store, const char *name, size_t length)
{
    size_t low = 0;
    size_t high = store->array_count;

    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        const int order = strncmp(store->arrays[middle].name, name, length);

        if (order == 0)
            return true;
        *(order < 0 ? &low : &high) = middle + (order < 0);
    }
    return false;
}

/* Whether a tensor is of a whole part that the model lacks: a head, a tower or one more layer. */
static bool is_of_new_part(const fp4_store *store, const char *name)
{
    const char *last_dot = strrchr(name, '.');
    fp4_module_path split;

    if (fp4_is_attachment_name(name))
        return !last_dot || !has_prefix(store, name, (size_t)(last_dot - name) + 1);
    fp4_split_at_layer(&split, name);
    return split.layer != SIZE_MAX && has_prefix(store, name, split.stack_length + 1) &&
           !has_prefix(store, name, (size_t)(split.rest - name));
}

/* What a file holds, as against the model so far. */
typedef struct contents {
    bool is_beside_model;
    size_t new_count;
    const char *stranger; /* the name of a new tensor that has no evident place in the model */
} contents;

static contents compare_names(const fp4_store *store, const fp4_store *trial)
{
    contents c = {0};

    for (size_t i = 0; i < trial->array_count; i++) {
        c.is_beside_model |= fp4_is_beside_model(trial->arrays[i].name);
        c.new_count += !fp4_store_find(store, trial->arrays[i].name);
    }
    for (size_t i = 0; i < trial->array_count && !c.stranger; i++) {
        const char *name = trial->arrays[i].name;
        /* A file with repeats may be a copy in another format, whose new names are its scales. */
        const bool fills_gap =
            c.new_count == trial->array_count && has_prefix(store, name, strcspn(name, ".") + 1);

        if (!fills_gap && !fp4_store_find(store, name) && !is_of_new_part(store, name))
            c.stranger = name;
    }
    return c;
}

static fp4_status record_unplaced(fp4_model *model, const char *path, const contents *c)
{
    fp4_arena *arena = &model->store.arena;
    fp4_unplaced *file = fp4_arena_alloc(arena, 1, sizeof *file);

    FP4_NEED(file);
    *file = (fp4_unplaced){model->unplaced, fp4_arena_printf(arena, "%s", fp4_base_name(path)),
                           fp4_arena_printf(arena, "%s", c->stranger), c->new_count};
    FP4_NEED(file->name && file->example);
    model->unplaced = file;
    return FP4_OK;
}

static fp4_status judge(bool *belongs, const search *s, const fp4_store *trial, const char *path)
{
    if (!s->has_all_names) {
        /* With no index to settle it, a tensor in two files is an error, which sorting finds. */
        *belongs = trial->array_count > 0;
        for (size_t i = 0; i < trial->array_count; i++)
            *belongs &= !fp4_is_beside_model(trial->arrays[i].name);
        return FP4_OK;
    }

    const contents c = compare_names(&s->model->store, trial);

    *belongs = !c.is_beside_model && c.new_count > 0 && !c.stranger;
    /* Mistral publishes a second copy of each model, under names of its own. */
    return c.stranger && !c.is_beside_model && !fp4_has_mistral_names(trial)
               ? record_unplaced(s->model, path, &c)
               : FP4_OK;
}

/* Adds a file's tensors, but for those that the model has already. */
static fp4_status add_new_tensors(fp4_store *store, const char *path, fp4_io_error *error)
{
    const size_t old_count = store->array_count;
    size_t kept = old_count;

    FP4_TRY(fp4_add_shard(store, path, error));

    const fp4_store old = {.arrays = store->arrays, .array_count = old_count};
    for (size_t i = old_count; i < store->array_count; i++)
        if (!fp4_store_find(&old, store->arrays[i].name))
            store->arrays[kept++] = store->arrays[i];
    store->array_count = kept;
    return fp4_store_sort(store, error);
}

static bool is_candidate(const search *s, const char *path)
{
    const char *name = fp4_base_name(path);
    struct stat info;

    return fp4_ends_with(name, ".safetensors") && name[0] != '.' && !fp4_is_shard(s->model, name) &&
           stat(path, &info) == 0 && S_ISREG(info.st_mode);
}

/* The index is at fault if it leaves out such a file, so the output's index will list it. */
static fp4_status complete_series(void *context, const char *path)
{
    const search *s = context;

    if (!is_candidate(s, path) || !fp4_stays_in_model(s->model, path))
        return FP4_OK;
    for (const fp4_file *file = s->model->store.files; file; file = file->next)
        if (fp4_are_in_one_series(fp4_base_name(file->path), fp4_base_name(path)))
            return add_new_tensors(&s->model->store, path, s->error);
    return FP4_OK;
}

static fp4_status consider(void *context, const char *path)
{
    const search *s = context;
    fp4_store *store = &s->model->store;
    fp4_store trial = {0};
    fp4_status status = FP4_OK;
    bool belongs =
        !s->has_all_names; /* where every file counts, a broken one must give its error */

    if (!is_candidate(s, path) || (s->has_all_names && !fp4_stays_in_model(s->model, path)))
        return FP4_OK;
    if (fp4_store_add_file(&trial, path, NULL) == FP4_OK && fp4_store_order(&trial) == FP4_OK)
        status = judge(&belongs, s, &trial, path);
    fp4_store_free(&trial);
    if (status != FP4_OK || !belongs)
        return status;
    FP4_TRY(s->has_all_names ? add_new_tensors(store, path, s->error)
                             : fp4_add_shard(store, path, s->error));
    store->last_file->is_unlisted = true;
    return FP4_OK;
}

fp4_status fp4_add_unlisted(fp4_model *model, bool has_all_names, fp4_io_error *error)
{
    search s = {model, has_all_names, error};

    if (model->index_name)
        FP4_TRY(fp4_list_folder(model->path, complete_series, &s, error));
    FP4_TRY(fp4_list_folder(model->path, consider, &s, error));
    return has_all_names ? FP4_OK : fp4_store_sort(&model->store, error);
}
