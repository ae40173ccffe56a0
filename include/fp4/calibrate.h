/*
 * Quantizing weights for the inputs that they will meet: GPTQ (arXiv:2210.17323), and with a
 * rotation MR-GPTQ (arXiv:2509.23202). This is a library of its own, fp4calibrate, on OpenBLAS.
 *
 * Unlike the core it allocates. Its sums are OpenBLAS's, so its bytes can differ with the CPU.
 *
 * Without a parallel_for it runs on OpenBLAS's threads, whose number can change the bytes too. With
 * one, all its work runs on your threads, and their number changes nothing. Set OpenBLAS to a
 * single thread then, or the two pools will fight for the cores. OpenBLAS maps 128 MiB for each
 * thread that calls it, and hangs if it cannot. libfp4 checks only that one such buffer fits.
 */
#ifndef FP4_CALIBRATE_H
#define FP4_CALIBRATE_H

#include <fp4/quantize.h>
#include <fp4/version.h>

FP4_BEGIN_DECLS

typedef struct fp4_hessian_options {
    size_t x_stride; /* bytes from one row of x to the next; 0 means dense */
    fp4_parallel_for parallel_for;
    fp4_reserved reserved;
} fp4_hessian_options;

/*
 * Adds x'x to hessian[cols][cols], which starts as zeros. Each of x's rows is one input of the
 * layer. NaN, Inf or values so large that the sums could overflow give FP4_ERROR_NOT_FINITE, and
 * add nothing.
 */
FP4_API fp4_status fp4_hessian_add(float *hessian, const void *x, fp4_dtype dtype, size_t rows,
                                   size_t cols, const fp4_hessian_options *options);

/*
 * Adds errors'x to drift[error_cols][cols], for fp4_refit(). Each of the `rows` rows of `errors` is
 * the wanted value less the actual one, when the layer gets that row of x. Both are dense.
 */
FP4_API fp4_status fp4_drift_add(float *drift, const float *errors, size_t error_cols,
                                 const float *x, size_t rows, size_t cols,
                                 const fp4_hessian_options *options);

typedef struct fp4_refit_options {
    /* Each is NULL, or from fp4_drift_add() over the same inputs x as the Hessian. */
    const float *input_drift;  /* [cols][cols]; an error is the original model's input, less x */
    const float *output_drift; /* [rows][cols]; an error is the wanted output, less weights x */
    float damping;             /* as for GPTQ; more keeps the weights nearer to what they were */
    fp4_parallel_for parallel_for;
    fp4_reserved reserved;
} fp4_refit_options;

/*
 * Changes weights[rows][cols] to make up for the errors of the quantized layers before them: by
 * ridge regression, they come as near as they can to the original model's outputs from the inputs
 * that they will really get. This is the first step of Qronos (arXiv:2505.11695). GPTQ on the same
 * Hessian is the second.
 */
FP4_API fp4_status fp4_refit(float *weights, size_t rows, size_t cols, const float *hessian,
                             const fp4_refit_options *options);

typedef struct fp4_gptq_options {
    /* The share by which to raise each diagonal entry, up to 1e6; 0 means 0.1. More if need be. */
    float damping;

    /* As in fp4_quantize_options. The Hessian is that of the inputs before any rotation. */
    float tensor_amax;
    float tensor_scale;
    size_t stride;
    fp4_rotation rotation;
    fp4_backend backend;

    fp4_parallel_for parallel_for;
    /*
     * NULL, or [rows][rows]: the sum of g'g over the gradients g of the model's loss at the layer's
     * outputs. Rows then make up for each other's errors too, as in YAQA (arXiv:2505.22988).
     */
    const float *output_hessian;
    float output_damping; /* as `damping` */
    fp4_reserved reserved;
} fp4_gptq_options;

/*
 * Quantizes as fp4_quantize() does under FP4_SCALE_SEARCH, but each column makes up for the errors
 * of those before it, so that the layer's output changes as little as it can. The result is an
 * ordinary tensor. Formats with 2-D blocks, and row_scales, give FP4_ERROR_CANNOT_FEED_BACK.
 *
 * `hessian` has both its triangles, and its magnitude does not matter. It may be singular, or all
 * zeros. After a failure *dst may be partly written.
 */
FP4_API fp4_status fp4_gptq(fp4_tensor *dst, const void *src, fp4_dtype dtype, const float *hessian,
                            const fp4_gptq_options *options);

/* The type of fp4_gptq(), for fp4io, which takes it from you so as not to need OpenBLAS. */
typedef fp4_status fp4_gptq_function(fp4_tensor *dst, const void *src, fp4_dtype dtype,
                                     const float *hessian, const fp4_gptq_options *options);

FP4_END_DECLS

#endif
