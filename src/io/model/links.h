/*
 * Which symbolic links in a model's folder may be followed, so that none draws in a private file.
 */
#ifndef FP4_IO_MODEL_LINKS_H
#define FP4_IO_MODEL_LINKS_H

#include "io/model/model.h"

/* The part of `path` after the model's folder, which it must start with. */
static inline const char *fp4_path_in_model(const fp4_model *model, const char *path)
{
    return path + strlen(model->path) + 1;
}

/*
 * Whether `path`, in the model's folder, is no link or a link to something of the model's own. That
 * is a visible file of its folder, a blob of Hugging Face's cache or of git-annex, or what has the
 * link's own path within the folder that the weights are linked to.
 */
bool fp4_stays_in_model(const fp4_model *model, const char *path);

#endif
