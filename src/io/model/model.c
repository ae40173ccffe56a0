#include "io/model/model.h"

#include <stdlib.h>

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
    return model ? model->tensor_count : 0;
}

const fp4_entry *fp4_model_entry(const fp4_model *model, size_t index)
{
    return index < fp4_model_count(model) ? &model->tensors[index].entry : NULL;
}

static int against_name(const void *name, const void *entry)
{
    return strcmp(name, ((const fp4_entry *)entry)->name);
}

const fp4_entry *fp4_model_find(const fp4_model *model, const char *name)
{
    if (!model || !name)
        return NULL;
    return bsearch(name, model->tensors, model->tensor_count, sizeof *model->tensors, against_name);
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
        const fp4_entry *entry = &model->tensors[i].entry;

        if (entry->has_dtype && entry->bytes > largest) {
            largest = entry->bytes;
            found = entry->dtype;
        }
    }
    return found;
}
