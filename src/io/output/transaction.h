/* Begins and ends a staged output: its lock, its folder, and what killed runs have left. */
#ifndef FP4_IO_OUTPUT_TRANSACTION_H
#define FP4_IO_OUTPUT_TRANSACTION_H

#include "io/output/stage.h"

/* Checks that the output may go to its path, and changes nothing. */
fp4_status fp4_stage_check(fp4_stage *stage);

/* Checks the same, and prepares a place for the output's files. */
fp4_status fp4_stage_begin(fp4_stage *stage);

/*
 * Follows every successful begin. If `status` is FP4_OK, it puts the output in place, or adds this
 * part to the finished ones. Otherwise it removes what was written, and returns `status`.
 */
fp4_status fp4_stage_end(bool *is_in_place, fp4_stage *stage, fp4_status status);

#endif
