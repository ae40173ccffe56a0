/* Fits a table of eight E4M3 values to a 2-D block. All backends share this code. */
#ifndef FP4_QUANT_FIT_H
#define FP4_QUANT_FIT_H

#include "format/table.h"

#define FP4_TABLE_BLOCK_VALUES ((size_t)512)

typedef struct fp4_sample {
    float value; /* finite */
    float weight;
} fp4_sample;

/* Each takes at least one sample, sorts them, and writes a table in ascending order. */
void fp4_fit_by_lloyd(uint8_t table[FP4_TABLE_ENTRIES], fp4_sample *samples, size_t count);
void fp4_fit_optimally(uint8_t table[FP4_TABLE_ENTRIES], fp4_sample *samples, size_t count);

#endif
