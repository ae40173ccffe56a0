/* What the steps that find a model's files share. */
#ifndef FP4_IO_LOAD_SHARDS_H
#define FP4_IO_LOAD_SHARDS_H

#include "io/model/model.h"

#define FP4_MAX_SHARDS 50000 /* Linux allows a process some 65,000 mappings */

/* Whether two names differ only as those of model-00001-of-00009.safetensors and its kin do. */
bool fp4_are_in_one_series(const char *first, const char *second);

fp4_status fp4_add_shard(fp4_store *store, const char *path, fp4_io_error *error);

/*
 * Adds the files that the index `name` lists, and sorts the store. `single` is NULL, or a file that
 * stands for the whole model: then an index that does not list it is stale, and adds nothing.
 */
fp4_status fp4_add_indexed(fp4_model *model, const char *name, const char *single,
                           fp4_io_error *error);

/* Adds the folder's other files that hold more of the same model, to a store that is sorted. */
fp4_status fp4_add_unlisted(fp4_model *model, bool has_all_names, fp4_io_error *error);

/* Sets model->path, then fills and sorts the store. */
fp4_status fp4_add_shards(fp4_model *model, const char *path, fp4_io_error *error);

#endif
