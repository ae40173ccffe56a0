/* The files of a model's folder that are made from the plan. */
#ifndef FP4_IO_PIPELINE_WRITE_H
#define FP4_IO_PIPELINE_WRITE_H

#include "io/output/stage.h"
#include "io/pipeline/plan.h"

#define FP4_CARD_NAME "README.md"

fp4_status fp4_write_model_card(const fp4_stage *stage, const fp4_plan *plan);
fp4_status fp4_write_configs(const fp4_stage *stage, const fp4_plan *plan);
fp4_status fp4_write_index(const fp4_stage *stage, const fp4_plan *plan, uint64_t total_bytes);

/* A hash of all that decides the output's bytes, on which the parts of one output must agree. */
uint64_t fp4_plan_recipe(const fp4_plan *plan);

#endif
