/*
 * Copies the files beside a model's weights that the model needs, such as its tokenizer. An output
 * is often published, so anything else stays behind unless options->copy asks for it.
 */
#ifndef FP4_IO_OUTPUT_SIDE_FILES_H
#define FP4_IO_OUTPUT_SIDE_FILES_H

#include "io/output/stage.h"

/*
 * `rewritten` lists the files that the caller writes anew from their originals, apart from the
 * weights and their index. Notes name whatever is left out, and whatever is copied only because
 * another file names it. A file that may not be read is left out, but config.json stops the run.
 */
fp4_status fp4_copy_side_files(const fp4_stage *stage, const char *rewritten);

/* Fails if choosing those files would, as for a pattern that matches none. */
fp4_status fp4_check_side_files(const fp4_stage *stage);

/* Whether the model's folder has a regular file of this name that may be read for the output. */
bool fp4_may_copy(const fp4_stage *stage, const char *name);

/* Calls `visit` with the path of each file that would be copied or rewritten, and of the index. */
fp4_status fp4_visit_side_files(const fp4_stage *stage,
                                fp4_status (*visit)(void *context, const char *path),
                                void *context);

#endif
