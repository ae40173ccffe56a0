/*
 * Makes an output appear whole or not at all: it is written beside its place, then renamed.
 *
 *     OUT.fp4-partial/ or OUT.fp4-parts/     the root
 *         lock-N                             locked by the process that is writing part N
 *         run-N-XXXXXX/                      that process's own folder
 *             model/                         the files that it is writing
 *             old                            the old output, while it may have to move back
 *             replaced                       the old output, until it has been checked once more
 *             trash*                         what is being deleted
 *         RECIPE/                            finished parts (see parts.h)
 *
 * A process deletes nothing but its own folder, whose name no other process ever has. What a killed
 * one left is first moved in there. So no clean-up can reach the files of a later run.
 */
#ifndef FP4_IO_OUTPUT_STAGE_H
#define FP4_IO_OUTPUT_STAGE_H

#include <fp4/io/rewrite.h>

#include "io/model/model.h"
#include "io/output/manifest.h"

#define FP4_STAGED_NAME    "model"
#define FP4_PARTIAL_ENDING ".fp4-partial"
#define FP4_PARTS_ENDING   ".fp4-parts"

typedef struct fp4_stage {
    /* The caller sets these, and zeroes the rest. */
    const char *path;
    const fp4_model *model;
    const fp4_model_options *options;
    uint64_t recipe; /* a hash of all that decides the output's bytes; only parts need it */
    fp4_io_error *error;

    fp4_path target; /* the path, resolved */
    fp4_path root;
    fp4_path run;
    fp4_path folder; /* the run's model/ */
    int lock;
    json_t *manifest;         /* of the files in `folder` */
    json_t *inputs;           /* the records of what a part reads; see parts.h */
    fp4_access weight_access; /* what all the model's weight files allow */
    bool is_done;             /* an earlier run has written this part, so write nothing */
} fp4_stage;

/*
 * Starts a file of the output. It is readable by no one who cannot read `source`, which may be
 * NULL, nor the file that it will replace. `access` limits it further.
 */
fp4_status fp4_stage_create(fp4_sink *sink, const fp4_stage *stage, const char *name,
                            const char *source, fp4_access access);

/* The same for a file that is made from the weights and from its namesake in the model, if any. */
fp4_status fp4_stage_create_like_input(fp4_sink *sink, const fp4_stage *stage, const char *name);

/* Closes such a file in any case. Returns `status`, or else whether all has reached the disk. */
fp4_status fp4_stage_close(fp4_sink *sink, const fp4_stage *stage, fp4_status status);

/* Makes a folder within the output, for the files of the folder `source`. */
fp4_status fp4_stage_create_folder(const fp4_stage *stage, const char *name, const char *source);

/* Whether a folder's entry is part of some output's staging, by its name. */
bool fp4_is_staging_name(const char *name);

static inline bool fp4_stage_has_parts(const fp4_stage *stage)
{
    return stage->options->parts > 1;
}

/* What the output's own folder may allow. */
static inline fp4_access fp4_stage_folder_access(const fp4_stage *stage)
{
    return fp4_limit_to_source(fp4_limit_access(FP4_FULL_ACCESS, stage->target), stage->model->path,
                               stage->target);
}

#endif
