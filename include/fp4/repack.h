/* Moving codes and scales between the ways that other software stores them. */
#ifndef FP4_REPACK_H
#define FP4_REPACK_H

#include <fp4/analysis.h>
#include <fp4/status.h>
#include <fp4/tensor.h>

#include <stddef.h>

FP4_BEGIN_DECLS

/* Other software's arrangements of codes and scales. Each has dense rows, and no tensor scale. */
typedef enum fp4_packing {
    /* The codes alone, with element 2i in the high nibble of byte i. */
    FP4_PACKING_HIGH_FIRST = 16,
    /*
     * Codes and scales, as ggml's block_mxfp4, block_nvfp4 or, for FP4_INT8_G32, block_q8_0. The
     * columns must be a multiple of 32, and for NVFP4 of 64.
     */
    FP4_PACKING_GGML = 17,
    /*
     * The scales alone, swizzled for Blackwell, in atoms of 128 rows by 4 blocks. Padding is zero.
     */
    FP4_PACKING_TILED_SCALES = 18
} fp4_packing;

/* Computes the size of a tensor in a packing. */
FP4_API fp4_status fp4_export_size(size_t *bytes, fp4_packing packing, fp4_format format,
                                   size_t rows, size_t cols);

/* Writes a tensor's codes, scales or both in a packing, as fp4_export_size() bytes. */
FP4_API fp4_status fp4_export(void *dst, fp4_packing packing, const fp4_tensor *src);

/*
 * Fills in dst's codes, scales or both, as the packing holds them, and ignores its padding. Follow
 * it with fp4_tensor_validate() if `src` came from outside. No packing holds the tensor scale, so
 * set dst->tensor_scale yourself, and only then borrow the tensor.
 */
FP4_API fp4_status fp4_import(const fp4_tensor *dst, const void *src, fp4_packing packing);

/* What the number that a file keeps beside an NVFP4 tensor stands for. */
typedef enum fp4_scale_meaning {
    FP4_MEANS_MULTIPLIER = 24, /* fp4_tensor.tensor_scale itself: ModelOpt, GGUF */
    FP4_MEANS_DIVISOR = 25,    /* its reciprocal: compressed-tensors */
    FP4_MEANS_AMAX = 26        /* 2688 times it: MLX */
} fp4_scale_meaning;

/*
 * Restates a tensor scale, by way of the multiplier. Each step rounds, but a number whose meaning
 * stays comes back unchanged. Fails unless the multiplier is valid and the result finite.
 */
FP4_API fp4_status fp4_restate_scale(float *result, fp4_scale_meaning to, float number,
                                     fp4_scale_meaning from);

/*
 * Rewrites an MXFP4 tensor as NVFP4 with the same codes and values. `dst` is NVFP4, of the same
 * shape, without row_scales. E4M3 holds 18 powers of two, so the result is FP4_ERROR_INEXACT if the
 * scales span more; blocks of zeros do not count.
 *
 * `tensor_scale` is 0 to have it chosen. Parts that must share one pass the largest that
 * fp4_mxfp4_tensor_scale() gives for any of them.
 */
FP4_API fp4_status fp4_mxfp4_to_nvfp4(fp4_tensor *dst, const fp4_tensor *src, float tensor_scale);

/*
 * Finds the least tensor scale that leaves room in E4M3 for the largest of an MXFP4 tensor's
 * scales.
 */
FP4_API fp4_status fp4_mxfp4_tensor_scale(float *tensor_scale, const fp4_tensor *src);

/* The most by which the scale exponents of one FP8 block can differ, with every value kept. */
#define FP4_MAX_FP8_SPAN 14

/*
 * Rewrites MXFP4 as FP4_FP8_128X128 or FP4_FP8_1X128 of the same shape, with scales that are powers
 * of two. `spans` is NULL, or gets each FP8 block's span, row by row; MXFP4 blocks of zeros do not
 * count. If any is too wide the result is FP4_ERROR_INEXACT, with everything written: such a
 * block's smallest values are rounded.
 */
FP4_API fp4_status fp4_mxfp4_to_fp8(fp4_tensor *dst, const fp4_tensor *src, uint8_t *spans);

/*
 * Requantizes MXFP4 as FP4_INT4_G32 of the same shape, which does change values: *stats, unless
 * NULL, says by how much. A value that decodes as Inf stops it part of the way, with
 * FP4_ERROR_NOT_FINITE.
 */
FP4_API fp4_status fp4_mxfp4_to_int4(fp4_tensor *dst, const fp4_tensor *src, fp4_scale_rule rule,
                                     fp4_error_stats *stats);

FP4_END_DECLS

#endif
