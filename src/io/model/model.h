/* An open model, and the steps that open it. */
#ifndef FP4_IO_MODEL_MODEL_H
#define FP4_IO_MODEL_MODEL_H

#include "io/model/config.h"
#include "io/layout/naming.h"

/* An entry with what lies behind it. A plain tensor has only its FP4_CODES part. */
typedef struct fp4_item {
    fp4_entry entry;
    const fp4_spelling *spelling; /* NULL for a plain tensor */
    const fp4_array *parts[FP4_PART_COUNT];
    const char *depends_on; /* a setting of the config that we cannot apply, or NULL */
} fp4_item;

struct fp4_model {
    fp4_store store;
    const char *path;
    bool is_folder;
    const char *index_name; /* NULL if the shards were found without one */
    fp4_config config;
    fp4_item *items; /* in order of name */
    size_t item_count;
    const char *transposed; /* the names of the transposed weights, or NULL */
    /* A tensor that shows the model to be quantized in some way that we do not read, or NULL. */
    const fp4_item *foreign;
};

static inline const fp4_item *fp4_item_of(const fp4_entry *entry)
{
    return (const fp4_item *)entry;
}

static inline const fp4_file *fp4_item_file(const fp4_item *item)
{
    return item->parts[FP4_CODES]->file;
}

static inline size_t fp4_entry_values(const fp4_entry *entry)
{
    return entry->experts * entry->rows * entry->cols;
}

static inline bool fp4_rotation_fits(fp4_rotation rotation, size_t cols)
{
    return fp4_rotate(NULL, NULL, FP4_F32, 0, cols, rotation, NULL) == FP4_OK;
}

/* Sets model->path, then fills and sorts the store. */
fp4_status fp4_add_shards(fp4_model *model, const char *path, fp4_io_error *error);

/* Whether one of the model's files has this name. */
bool fp4_is_shard(const fp4_model *model, const char *name);

/* Makes an item of each quantized weight, and of each array that is part of none. */
fp4_status fp4_find_items(fp4_model *model, fp4_io_error *error);

/* Sets each item's role and orientation, and model->foreign. */
void fp4_classify_items(fp4_model *model);

/* Weights with the same parent and the same nonzero number are fused by runtimes. */
int fp4_fusion_class(const char *name);

#endif
