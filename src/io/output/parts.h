/*
 * Joins the parts of an output that several processes write, perhaps on several machines.
 *
 *     OUT.fp4-parts/RECIPE/
 *         N/              part N, renamed here from its run once it is complete
 *             model/      its files
 *             outputs     its share of the output's manifest
 *             inputs      a record of each file that it read: its inode, ctime and checksum
 *         model/          where the parts' files are joined
 *
 * The process that finds every part there renames RECIPE into its own folder, which only one can
 * do. Each later step can be repeated, so after a kill the next run moves RECIPE back and goes on.
 */
#ifndef FP4_IO_OUTPUT_PARTS_H
#define FP4_IO_OUTPUT_PARTS_H

#include "io/output/stage.h"

/* Whether this run writes the output's counterpart of one of the model's files. */
bool fp4_part_has_file(const fp4_stage *stage, const fp4_file *file);

/*
 * Records a file of weights that this part has rewritten, so that joining can tell whether all
 * parts saw one model. Call it while the file is still in the page cache. Without parts it does
 * nothing.
 */
fp4_status fp4_record_input(const fp4_stage *stage, const fp4_file *file);

/*
 * Fails if the finished parts have another recipe, and tells whether this one is among them. If it
 * is not, this records the statistics and the side files that it is about to read.
 */
fp4_status fp4_begin_part(bool *is_done, const fp4_stage *stage);

/* Adds this part to the finished ones. If it was the last, this publishes the output. */
fp4_status fp4_end_part(bool *is_in_place, const fp4_stage *stage);

/* Moves back the parts that a run took into its folder `run` and did not publish. */
void fp4_restore_parts(const fp4_stage *stage, const char *run);

#endif
