/* Chooses the tensor scale of MXFP4 with a phase, by trying each. */
#ifndef FP4_QUANT_PHASE_H
#define FP4_QUANT_PHASE_H

#include "quant/source.h"

/* The best for some rows, which are finite. */
float fp4_choose_phase(const fp4_source *src, size_t first_row, size_t rows, fp4_scale_rule rule,
                       fp4_parallel_for parallel_for);

#endif
