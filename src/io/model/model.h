/* An open model and its tensors. load/ fills it in. */
#ifndef FP4_IO_MODEL_MODEL_H
#define FP4_IO_MODEL_MODEL_H

#include "io/model/config.h"
#include "io/model/naming.h"

#define FP4_SWIZZLE_ROWS ((size_t)128) /* of FP4_PACKING_TILED_SCALES */

/* The ways in which a weight's stored codes and block scales can depart from an fp4_tensor's. */
typedef struct fp4_storage {
    bool is_transposed;   /* their bytes are */
    bool is_high_first;   /* the even element is in the high nibble */
    size_t swizzled_rows; /* if the scales are swizzled, the rows of each expert there */
    /* How many rows and columns of values lie under one stored scale; 0 if as in the format. */
    uint16_t scale_rows;
    uint16_t scale_cols;
} fp4_storage;

/* An entry with what lies behind it. A plain tensor has only its FP4_CODES part. */
typedef struct fp4_model_tensor {
    fp4_entry entry;
    const fp4_model *model;
    const fp4_naming *naming; /* NULL for a plain tensor */
    const fp4_array *parts[FP4_PART_COUNT];
    fp4_storage storage;
    const char *unknown_member; /* a tensor of its layer that is of no known use; or NULL */

    /*
     * A plan makes tensors that are views of the model's own: some of its experts, or of its rows.
     */
    const struct fp4_model_tensor *whole; /* NULL unless this is one */
    size_t first_expert;
    size_t first_row;
    bool swaps_sides; /* the view's rows are the whole's columns */
} fp4_model_tensor;

/* A file of the model's folder that is not read, although it may hold more of the model. */
typedef struct fp4_unplaced {
    const struct fp4_unplaced *next;
    const char *name;
    const char *example; /* of its tensors */
    size_t count;        /* of those that the model lacks */
} fp4_unplaced;

struct fp4_model {
    fp4_store store;
    const char *path;
    const char *pipeline; /* the diffusers folder that holds `path`, if that was named; or NULL */
    bool is_folder;
    const char *index_name; /* NULL if the shards were found without one */
    const fp4_unplaced *unplaced;
    fp4_config config;
    struct fp4_family *family;
    fp4_model_tensor *tensors; /* in order of name */
    size_t tensor_count;
    bool has_expert_stacks; /* among its linear layers */
    const char *transposed; /* the names of the transposed weights, or NULL */
    /* A tensor that shows the model to be quantized in some way that we do not read, or NULL. */
    const fp4_model_tensor *foreign;
};

/* The keys of safetensors metadata in which we record what an output's names and shapes hide. */
#define FP4_OWN_KEYS       "libfp4.*"
#define FP4_TRANSPOSED_KEY "libfp4.transposed" /* fp4_model.transposed */
#define FP4_EXPERTS_KEY    "libfp4.experts"    /* the form that the experts had at first */
#define FP4_TURNED_KEY     "libfp4.turned"     /* weights whose blocks run along their outputs */
#define FP4_STAMP_KEY      "libfp4.stamp"

static inline const fp4_model_tensor *fp4_tensor_of(const fp4_entry *entry)
{
    return (const fp4_model_tensor *)entry;
}

static inline const fp4_model_tensor *fp4_whole_tensor(const fp4_model_tensor *tensor)
{
    return tensor->whole ? tensor->whole : tensor;
}

static inline const fp4_file *fp4_file_of(const fp4_model_tensor *tensor)
{
    return tensor->parts[FP4_CODES]->file;
}

static inline size_t fp4_entry_values(const fp4_entry *entry)
{
    return entry->experts * entry->rows * entry->cols;
}

static inline bool fp4_rotation_fits(fp4_rotation rotation, size_t cols)
{
    return fp4_rotate(NULL, NULL, FP4_F32, 0, cols, rotation, NULL) == FP4_OK;
}

static inline fp4_container fp4_model_container(const fp4_model *model)
{
    return model->store.files->container;
}

/* The value of a metadata key in the first of the model's files that has it; NULL if none does. */
const char *fp4_model_property(const fp4_model *model, const char *key);

/* The tensor whose name has `theirs` in place of the final `ours`; NULL if there is none. */
const fp4_entry *fp4_find_sibling(const fp4_model *model, const char *name, const char *ours,
                                  const char *theirs);

/* Whether one of the model's files has this name. */
bool fp4_is_shard(const fp4_model *model, const char *name);

#endif
