/* The last step of a staged output: the rename that puts it in place. */
#ifndef FP4_IO_OUTPUT_PUBLISH_H
#define FP4_IO_OUTPUT_PUBLISH_H

#include "io/output/stage.h"

/*
 * Moves a finished output from `folder` to the stage's target, if it holds just what `manifest`
 * lists. Any old output ends up in the run's own folder.
 */
fp4_status fp4_publish(const fp4_stage *stage, const char *folder, const json_t *manifest);

/*
 * If a run moved the old output into its folder `run` and put nothing in its place, this moves it
 * back. Returns false, with errno set, if that fails.
 */
bool fp4_restore_old_output(const fp4_stage *stage, const char *run);

/* Deletes a folder of the stage's root. It disappears from its place in one step. */
fp4_status fp4_discard(const fp4_stage *stage, const char *path);

#endif
