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
 * Deals with any old output in a run's folder, so that the folder may be deleted. If nothing took
 * its place, it moves back. If it is not as we wrote it, it is kept beside the target, with a note.
 * Returns false, with errno set, if that fails.
 */
bool fp4_settle_old_output(const fp4_stage *stage, const char *run);

/* Deletes a folder of the stage's root. It disappears from its place in one step. */
fp4_status fp4_discard(const fp4_stage *stage, const char *path);

#endif
