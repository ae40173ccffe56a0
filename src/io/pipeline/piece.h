/* Computes one piece of a job, and puts it in the output file. */
#ifndef FP4_IO_PIPELINE_PIECE_H
#define FP4_IO_PIPELINE_PIECE_H

#include "io/pipeline/sweep.h"

typedef struct fp4_destination {
    const fp4_plan *plan;
    fp4_sink sink;
    uint64_t data_offset;
    fp4_error_stats errors; /* of the matrix that is being gathered */
} fp4_destination;

/* The `work` and `gather` of a pass whose context is an fp4_destination. */
fp4_status fp4_write_piece(void *destination, fp4_piece *piece, fp4_io_error *error);
fp4_status fp4_check_piece(void *destination, const fp4_piece *piece);

/* Quantizes a region without statistics, and measures the error. */
fp4_status fp4_try_quantizing(fp4_error_stats *stats, fp4_tensor *quantized,
                              const fp4_floats *floats, fp4_quantize_options options);

#endif
