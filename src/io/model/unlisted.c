/*
 * Finds the files of a model that no index lists, such as one of draft layers. A folder may also
 * hold other copies of the weights, adapters, calibrations and optimizer states, so a file counts
 * only if its tensors are new to the model and are named as the model's own are.
 */
#include "io/model/shards.h"

#include "io/arch/roles.h"
#include "io/output/links.h"

typedef struct search {
    fp4_model *model;
    bool has_all_names; /* whether the files so far show every kind of name that the model has */
    fp4_io_error *error;
} search;

/* Whether some array's name starts with the first dotted part of `name`. */
static bool shares_root(const fp4_store *store, const char *name)
{
    const size_t length = strcspn(name, ".") + 1;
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

static bool belongs(const search *s, const char *name)
{
    const fp4_store *store = &s->model->store;

    if (fp4_is_beside_model(name))
        return false;
    /* With no index to settle it, a tensor that is in two files is an error, which sorting finds.
     */
    return !s->has_all_names ||
           (!fp4_store_find(store, name) && (shares_root(store, name) || fp4_is_draft_name(name)));
}

static bool holds_more_of_model(const search *s, const char *path)
{
    fp4_store trial = {0};
    const bool is_readable = fp4_store_add_file(&trial, path, NULL) == FP4_OK;
    bool holds = is_readable && trial.array_count > 0;

    for (size_t i = 0; holds && i < trial.array_count; i++)
        holds = belongs(s, trial.arrays[i].name);
    fp4_store_free(&trial);

    /* Where every file counts, a broken one must give its error. */
    return holds || (!is_readable && !s->has_all_names);
}

static fp4_status consider(void *context, const char *path)
{
    const search *s = context;
    fp4_store *store = &s->model->store;
    const char *name = fp4_base_name(path);
    struct stat info;

    if (!fp4_ends_with(name, ".safetensors") || name[0] == '.' || fp4_is_shard(s->model, name) ||
        stat(path, &info) != 0 || !S_ISREG(info.st_mode) ||
        (s->has_all_names && !fp4_stays_in_model(s->model, path)) || !holds_more_of_model(s, path))
        return FP4_OK;
    FP4_TRY(fp4_add_shard(store, path, s->error));
    store->last_file->is_unlisted = true;
    return s->has_all_names ? fp4_store_sort(store, s->error) : FP4_OK;
}

fp4_status fp4_add_unlisted(fp4_model *model, bool has_all_names, fp4_io_error *error)
{
    FP4_TRY(fp4_list_folder(model->path, consider, &(search){model, has_all_names, error}, error));
    return has_all_names ? FP4_OK : fp4_store_sort(&model->store, error);
}
