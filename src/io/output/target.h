/* Where an output may go, and what it may replace. */
#ifndef FP4_IO_OUTPUT_TARGET_H
#define FP4_IO_OUTPUT_TARGET_H

#include "io/output/stage.h"

/* Sets stage->target, if the path's name suits the kind of output. */
fp4_status fp4_resolve_target(fp4_stage *stage);

/* Fails if any input lies in the target or the root, or is a link into the target. */
fp4_status fp4_check_apart_from_input(const fp4_stage *stage);

/* Fails if the working folder lies in the target. A shell would be left in the deleted one. */
fp4_status fp4_check_apart_from_working_folder(const fp4_stage *stage);

/*
 * Whether the file or folder at `path` holds only what we wrote, unchanged. This reads all of it.
 */
bool fp4_is_as_written(const char *path);

typedef enum fp4_thoroughness {
    FP4_QUICK_CHECK, /* judges a large file by its size, so that a run starts at once */
    FP4_FULL_CHECK
} fp4_thoroughness;

/*
 * Fails unless the target is absent or empty, or may be overwritten and holds only what we wrote,
 * unchanged. A folder shows that by its manifest, and a single file by its stamp.
 */
fp4_status fp4_check_replaceable(const fp4_stage *stage, fp4_thoroughness thoroughness);

#endif
