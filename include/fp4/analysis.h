/* What quantizing has cost. */
#ifndef FP4_ANALYSIS_H
#define FP4_ANALYSIS_H

#include <fp4/execution.h>
#include <fp4/quantize.h>
#include <fp4/status.h>
#include <fp4/tensor.h>
#include <fp4/version.h>

#include <stddef.h>

FP4_BEGIN_DECLS

typedef struct fp4_error_stats {
    double mse;           /* error_energy / values; 0 if there are none */
    double sqnr_db;       /* 10 log10(signal_energy / error_energy); +Inf if there is no error */
    double max_error;     /* the largest absolute difference */
    double signal_energy; /* the sum of the squared original values */
    double error_energy;  /* the sum of the squared differences */
    size_t values;
    size_t blocks;
    /*
     * Blocks with a value beyond the largest that their scale can express. Scales are rounded, so
     * this is routine: a third to a half of all blocks under the standard rules.
     */
    size_t clipped_blocks;
    /*
     * Clipped blocks that needed a scale above the largest there is. The tensor scale or maximum
     * that was given is too small, or the format has none and cannot reach the values.
     */
    size_t overflowed_blocks;
    /* Blocks that were not all zeros, and now are. */
    size_t flushed_blocks;
    size_t zero_blocks; /* blocks that were all zeros */
    /*
     * Blocks whose own SQNR is under 15 dB, or under 9 dB in a 3-bit format. A few are normal. If
     * most are, an outlier has pushed them below the scales' range, though `sqnr_db` may be high.
     */
    size_t damaged_blocks;
} fp4_error_stats;

typedef struct fp4_error_options {
    size_t stride; /* bytes from one row of `original` to the next; 0 means dense */
    fp4_backend backend;
    fp4_rotation rotation; /* that the tensor was quantized with */
    fp4_reserved reserved;
} fp4_error_options;

/*
 * Compares a tensor, decoded to float32, with the values it was made from. Sums are taken in
 * double. Fails if the tensor is not valid or `original` holds NaN or Inf.
 */
FP4_API fp4_status fp4_measure_error(fp4_error_stats *stats, const fp4_tensor *quantized,
                                     const void *original, fp4_dtype dtype,
                                     const fp4_error_options *options);

/* Adds the statistics of another tensor, or of more rows, to *pool, which starts zeroed. */
FP4_API void fp4_pool_errors(fp4_error_stats *pool, const fp4_error_stats *more);

FP4_END_DECLS

#endif
