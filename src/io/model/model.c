#include "io/model/model.h"

#include "io/arch/roles.h"
#include "io/layout/layout.h"

#include <stdlib.h>

static fp4_status read_config(fp4_model *model, fp4_io_error *error)
{
    fp4_config *config = &model->config;
    fp4_arena *arena = &model->store.arena;

    if (fp4_model_container(model) == FP4_GGUF)
        config->gguf = model->store.files;
    if (!model->is_folder || fp4_model_container(model) != FP4_SAFETENSORS)
        return FP4_OK;

    /* Where a folder holds a model twice, each copy of the weights goes with its own config. */
    if (fp4_has_mistral_names(&model->store))
        FP4_TRY(fp4_read_config_file(&config->main, arena, model->path, FP4_PARAMS_NAME, error));
    if (!config->main.text)
        FP4_TRY(fp4_read_config_file(&config->main, arena, model->path, FP4_CONFIG_NAME, error));
    return fp4_read_quantization(model, error);
}

fp4_status fp4_understand_model(fp4_model *model, fp4_io_error *error)
{
    FP4_TRY(read_config(model, error));
    fp4_identify_family(&model->family, model);
    FP4_TRY(fp4_find_items(model, error));
    fp4_assign_roles(model);
    model->foreign = fp4_find_foreign_item(model);
    return FP4_OK;
}

static fp4_status open_into(fp4_model *model, const char *path, fp4_io_error *error)
{
    struct stat info;

    if (stat(path, &info) != 0)
        return FP4_FAIL_TO(error, "open", path);
    model->is_folder = S_ISDIR(info.st_mode);
    FP4_TRY(fp4_add_shards(model, path, error));
    return fp4_understand_model(model, error);
}

fp4_status fp4_model_open(fp4_model **model, const char *path, fp4_io_error *error)
{
    fp4_clear_message(error);
    if (model)
        *model = NULL;
    if (!model || !path)
        return fp4_explained(FP4_ERROR_NULL_POINTER, error);

    fp4_model *opened = calloc(1, sizeof *opened);
    const fp4_status status = opened ? open_into(opened, path, error) : FP4_ERROR_OUT_OF_MEMORY;
    if (status == FP4_OK)
        *model = opened;
    else
        fp4_model_close(opened);
    return fp4_explained(status, error);
}

void fp4_model_close(fp4_model *model)
{
    if (!model)
        return;
    fp4_config_free(&model->config);
    fp4_store_free(&model->store);
    free(model);
}

size_t fp4_model_count(const fp4_model *model)
{
    return model ? model->item_count : 0;
}

const fp4_entry *fp4_model_entry(const fp4_model *model, size_t index)
{
    return index < fp4_model_count(model) ? &model->items[index].entry : NULL;
}

static int against_name(const void *name, const void *entry)
{
    return strcmp(name, ((const fp4_entry *)entry)->name);
}

const fp4_entry *fp4_model_find(const fp4_model *model, const char *name)
{
    if (!model || !name)
        return NULL;
    return bsearch(name, model->items, model->item_count, sizeof *model->items, against_name);
}

const fp4_entry *fp4_find_sibling(const fp4_model *model, const char *name, const char *ours,
                                  const char *theirs)
{
    fp4_name sibling;

    if (!fp4_ends_with(name, ours))
        return NULL;
    snprintf(sibling, sizeof sibling, "%.*s%s", (int)(strlen(name) - strlen(ours)), name, theirs);
    return fp4_model_find(model, sibling);
}

const char *fp4_model_property(const fp4_model *model, const char *key)
{
    for (const fp4_file *file = model->store.files; file; file = file->next)
        if (fp4_file_property(file, key))
            return fp4_file_property(file, key);
    return NULL;
}

fp4_dtype fp4_model_dtype(const fp4_model *model)
{
    fp4_dtype found = FP4_F32;
    size_t largest = 0;

    for (size_t i = 0; i < fp4_model_count(model); i++) {
        const fp4_entry *entry = &model->items[i].entry;

        if (entry->has_dtype && entry->bytes > largest) {
            largest = entry->bytes;
            found = entry->dtype;
        }
    }
    return found;
}
