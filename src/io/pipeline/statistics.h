/* What files say of the layers' inputs: importance, Hessians and maxima. */
#ifndef FP4_IO_PIPELINE_STATISTICS_H
#define FP4_IO_PIPELINE_STATISTICS_H

#include "io/pipeline/plan.h"

/* Opens the files of options.statistics, and gives each job that quantizes its arrays. */
fp4_status fp4_plan_statistics(fp4_plan *plan);

/* The decode multiplier for the inputs of a job that has `input_amax`. */
fp4_status fp4_load_input_scale(float *scale, const fp4_job *job, size_t expert);

/* fp4_quantize(), or better if the job has statistics. With a Hessian, the region is a matrix. */
fp4_status fp4_quantize_informed(fp4_tensor *dst, const fp4_floats *floats,
                                 fp4_quantize_options options, const fp4_plan *plan,
                                 const fp4_job *job, fp4_region region);

#endif
