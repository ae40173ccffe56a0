/* Matrices of floats, to and from block formats. */
#ifndef FP4_QUANTIZE_H
#define FP4_QUANTIZE_H

#include <fp4/execution.h>
#include <fp4/rotate.h>
#include <fp4/status.h>
#include <fp4/tensor.h>
#include <fp4/version.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

FP4_BEGIN_DECLS

/*
 * How the encoder picks a block's scale. Decoding is the same for all. The ranges say where an
 * MXFP4 block's largest magnitude lands; its elements saturate at 6.
 */
typedef enum fp4_scale_rule {
    FP4_SCALE_STANDARD = 0,      /* every format's canonical rule; for MX "floor": [4, 8) */
    FP4_SCALE_ROUND_UP = 1,      /* MX, also called "rceil": (3, 6] */
    FP4_SCALE_EVEN = 2,          /* MX: [3.5, 7) */
    FP4_SCALE_CEIL = 3,          /* MX: (2, 4] */
    FP4_SCALE_FOUR_OVER_SIX = 4, /* NVFP4: near 6 or near 4, whichever has less squared error */
    FP4_SCALE_SEARCH = 5,        /* all but fp8_*: the scale, or table, of least squared error */
    FP4_SCALE_TILED = 6 /* NVFP4: one for 16 x 16 values, so it commutes with transposing */
} fp4_scale_rule;

/* Returns a rule's name, such as "standard" or "four-over-six"; NULL past the last rule. */
FP4_API const char *fp4_scale_rule_name(fp4_scale_rule rule);

/* Finds the rule whose name is exactly `name`. */
FP4_API fp4_status fp4_scale_rule_from_name(fp4_scale_rule *rule, const char *name);

/* Tells whether fp4_quantize() takes this rule for this format. */
FP4_API bool fp4_scale_rule_fits(fp4_scale_rule rule, fp4_format format);

/*
 * Set at most one of tensor_amax and tensor_scale. With neither, the library measures the tensor,
 * which takes a second pass over it. Values beyond the largest block scale saturate.
 */
typedef struct fp4_quantize_options {
    fp4_scale_rule scale_rule;
    /*
     * The largest magnitude, if you know it: across shards or fused layers, or from calibration.
     * Formats without a tensor scale ignore it.
     */
    float tensor_amax;
    /*
     * The decode multiplier to use. 1 means none, and suits any format. At most 2^119, and at least
     * 2^-118 (2^-140 for standard NVFP4); for a phase, in [1, 2). To repeat an earlier call's
     * bytes, give its maximum instead: Four Over Six, NVINT4 and IF4 use more of that than the
     * rounded scale keeps.
     */
    float tensor_scale;
    size_t stride; /* bytes from one row of `src` to the next; 0 means dense */
    fp4_backend backend;
    fp4_parallel_for parallel_for;

    /*
     * NULL, or for FP4_SCALE_SEARCH the weight of each column's squared errors. Each is finite and
     * 0 or more, and at least one is above 0; otherwise the result is FP4_ERROR_BAD_IMPORTANCE.
     */
    const float *importance;
    /* The bytes are those of quantizing what fp4_rotate() gives. tensor_amax is of that too. */
    fp4_rotation rotation;
    /*
     * Round each element to either neighbour, so that its expected value is the input. A scale
     * under which the block would saturate is raised. Not with FP4_SCALE_SEARCH, nor for lookup
     * tables.
     */
    bool stochastic;
    uint64_t seed; /* the noise depends only on this, the row and the column */
    fp4_reserved reserved;
} fp4_quantize_options;

/*
 * Quantizes dst->rows x dst->cols values into dst's buffers, and sets dst->tensor_scale. If dst has
 * row_scales it sets those instead, and measures each row alone.
 *
 * NaN or Inf in `src` gives FP4_ERROR_NOT_FINITE. If the library had to measure the tensor, it has
 * written nothing by then. Otherwise it has written everything, and the blocks that held NaN or Inf
 * decode to NaN.
 */
FP4_API fp4_status fp4_quantize(fp4_tensor *dst, const void *src, fp4_dtype dtype,
                                const fp4_quantize_options *options);

/*
 * fp4_quantize() in three steps, for callers who split the rows themselves. The bytes are the same.
 *
 * 1. fp4_measure_amax() on each part. The largest result goes into options.tensor_amax. Skip this
 *    if you know the maximum or the scale, or if the format has no tensor scale.
 * 2. fp4_quantize_prepare(), once. It sets dst->tensor_scale, taking a maximum of 0 at its word.
 * 3. fp4_quantize_rows() on each part, with the same options, on any threads.
 *
 * A tensor with row_scales needs only the last step. Parts must not cut through 2-D blocks: those
 * of the format, or of FP4_SCALE_TILED.
 */

/*
 * Finds the largest magnitude among rows x cols values. Of the options it uses the stride, the
 * rotation, the backend and the threads.
 */
FP4_API fp4_status fp4_measure_amax(float *amax, const void *src, fp4_dtype dtype, size_t rows,
                                    size_t cols, const fp4_quantize_options *options);

#define FP4_PHASES 16

/*
 * Adds each phase's squared error to `errors`, which start at zero. This is step 1 for
 * FP4_MXFP4_PHASE. fp4_best_phase() of the totals goes into options.tensor_scale.
 */
FP4_API fp4_status fp4_measure_phases(double errors[FP4_PHASES], const void *src, fp4_dtype dtype,
                                      size_t rows, size_t cols,
                                      const fp4_quantize_options *options);

/* Returns the tensor scale of the phase with the least error. */
FP4_API float fp4_best_phase(const double errors[FP4_PHASES]);

/*
 * Measures a whole matrix with one tensor scale, as step 1. If `options` leave the tensor scale
 * open, it sets their tensor_amax or, for a phase, their tensor_scale, as fp4_quantize() would.
 * Either way, NaN or Inf gives FP4_ERROR_NOT_FINITE.
 */
FP4_API fp4_status fp4_measure_tensor_scale(fp4_quantize_options *options, fp4_format format,
                                            const void *src, fp4_dtype dtype, size_t rows,
                                            size_t cols);

/* Sets dst->tensor_scale from the options, which is step 2. It writes no codes. */
FP4_API fp4_status fp4_quantize_prepare(fp4_tensor *dst, const fp4_quantize_options *options);

/*
 * Quantizes a range of rows, which is step 3. `src` points at the values for `first_row`, not at
 * the whole matrix. Only those rows' codes and scales are written; NaN and Inf are treated as in
 * fp4_quantize(). Options that leave the tensor scale open, or imply another than dst has, are an
 * error.
 */
FP4_API fp4_status fp4_quantize_rows(const fp4_tensor *dst, size_t first_row, size_t row_count,
                                     const void *src, fp4_dtype dtype,
                                     const fp4_quantize_options *options);

typedef struct fp4_dequantize_options {
    size_t stride; /* bytes from one row of `dst` to the next; 0 means dense */
    fp4_backend backend;
    fp4_parallel_for parallel_for;
    fp4_reserved reserved;
} fp4_dequantize_options;

/*
 * Dequantizes src->rows x src->cols values. Each is computed in float32 and then rounded to nearest
 * in `dtype`, where it may overflow to Inf. A block whose scale fp4_tensor_validate() would refuse
 * comes out as NaN.
 */
FP4_API fp4_status fp4_dequantize(void *dst, fp4_dtype dtype, const fp4_tensor *src,
                                  const fp4_dequantize_options *options);

/* Dequantizes a range of rows. `first_row` goes to the start of `dst`. */
FP4_API fp4_status fp4_dequantize_rows(void *dst, fp4_dtype dtype, const fp4_tensor *src,
                                       size_t first_row, size_t row_count,
                                       const fp4_dequantize_options *options);

/* Dequantizes `count` chosen rows, in any order and with any repeats: an embedding lookup. */
FP4_API fp4_status fp4_dequantize_chosen(void *dst, fp4_dtype dtype, const fp4_tensor *src,
                                         const int32_t *rows, size_t count,
                                         const fp4_dequantize_options *options);

FP4_END_DECLS

#endif
