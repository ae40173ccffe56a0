/*
 * Finds weights that quantizing would destroy. A format's scales span a limited range under one
 * tensor scale, so a single huge value can push all the others, and those of the weights fused with
 * it, below the least scale. Measuring the error of every weight would double the time, so it is
 * measured only for those that a sample shows to be near the ends of the range.
 */
#ifndef FP4_IO_PIPELINE_DAMAGE_H
#define FP4_IO_PIPELINE_DAMAGE_H

#include "io/pipeline/plan.h"

/* Whether a format's scales span so little that a weight can fall outside them. */
bool fp4_has_narrow_range(fp4_format format);

/* The lower quartile, over a sample of a matrix's blocks, of a block's largest magnitude. */
fp4_status fp4_sample_typical_amax(float *typical, const fp4_model_tensor *tensor, size_t expert,
                                   fp4_io_error *error);

/* Whether a measured matrix lies near either end of the range of an encoding. */
bool fp4_is_at_risk(fp4_encoding encoding, const fp4_job *job, size_t expert);

/* Whether a matrix that is at risk is lost, going by the errors of quantizing it without data. */
bool fp4_is_destroyed(const fp4_error_stats *stats, fp4_format format);

/* The error for such a matrix. It names the cause and the choices. */
fp4_status fp4_refuse_destroyed(const fp4_plan *plan, const fp4_job *job, size_t expert,
                                const fp4_error_stats *stats);

#endif
