/*
 * A quantized matrix, made ready for GEMM and GEMV. Packed or borrowed, it gives the same results.
 */
#ifndef FP4_WEIGHTS_H
#define FP4_WEIGHTS_H

#include <fp4/execution.h>
#include <fp4/quantize.h>
#include <fp4/status.h>
#include <fp4/tensor.h>
#include <fp4/version.h>

#include <stddef.h>
#include <stdint.h>

FP4_BEGIN_DECLS

/*
 * A matrix that is ready for fp4_matmul(), which only reads it, so threads may share one. Its
 * layout may change between versions, so do not store it.
 */
typedef struct fp4_weights fp4_weights;

typedef struct fp4_pack_options {
    fp4_backend backend; /* that does the packing; any backend can use the result */
    /* NULL to allocate; or your own, of fp4_weights_size(), which must stay where it is. */
    void *memory;
    size_t memory_bytes;
    fp4_reserved reserved;
} fp4_pack_options;

/*
 * Computes the memory needed to pack any tensor of this one's format and shape, with row_scales if
 * it has them.
 */
FP4_API fp4_status fp4_weights_size(size_t *bytes, const fp4_tensor *tensor);

/*
 * Copies a tensor into the layout that multiplies fastest. The tensor may then be freed, and later
 * writes to it do not reach the copy. The copy takes at most 2% and 320 bytes more than the
 * tensor, except that 3-bit codes may be widened to 4 bits. On failure *weights is NULL.
 */
FP4_API fp4_status fp4_weights_pack(fp4_weights **weights, const fp4_tensor *tensor,
                                    const fp4_pack_options *options);

/*
 * Packs `count` tensors as one, with the rows of each after those of the one before: Q, K and V, or
 * a gate and its up projection. Each keeps its own tensor scale, so the outputs have the bits that
 * they have apart. The tensors have one format and as many columns. In a format with 2-D blocks,
 * each but the last is a whole number of 2-D blocks high. Tensor scales then take 4 more bytes for
 * each row.
 */
FP4_API fp4_status fp4_weights_pack_concat(fp4_weights **weights, const fp4_tensor *tensors,
                                           size_t count, const fp4_pack_options *options);

/* Computes the memory that fp4_weights_pack_concat() needs. */
FP4_API fp4_status fp4_weights_concat_size(size_t *bytes, const fp4_tensor *tensors, size_t count);

/* Weights that are not quantized, such as a router or an output head in bf16. */
typedef struct fp4_float_matrix {
    const void *values;
    fp4_dtype dtype;
    size_t rows;
    size_t cols;
    size_t stride; /* bytes from one row to the next; 0 means dense */
} fp4_float_matrix;

/*
 * These size, pack and borrow such a matrix, as the calls for tensors do. NaN and Inf reach the
 * outputs.
 */
FP4_API fp4_status fp4_weights_floats_size(size_t *bytes, const fp4_float_matrix *matrix);
FP4_API fp4_status fp4_weights_pack_floats(fp4_weights **weights, const fp4_float_matrix *matrix,
                                           const fp4_pack_options *options);
FP4_API fp4_status fp4_weights_borrow_floats(fp4_weights **weights, const fp4_float_matrix *matrix);

/*
 * Makes weights that use a tensor's memory in place. That memory must outlive *weights and may be
 * read-only. The struct itself may be a temporary. A matmul reads no rows but those that it is
 * asked for. On failure *weights is NULL.
 *
 * This copies tensor->tensor_scale. Rows may be filled in later wherever that stays right: in a
 * format without a tensor scale, with row_scales, or after fp4_quantize_prepare(). In any other
 * case, fill the tensor first, and borrow it again each time that you refill it.
 *
 * For memory from fp4_tensor_alloc(), that is checked. Once a call gives rows another tensor scale,
 * through any slice or copy, multiplying or unpacking them gives FP4_ERROR_STALE_TENSOR_SCALE. So
 * it does after fp4_import() into a tensor that was not prepared, since their scale is then
 * unknown.
 *
 * Two things cannot be checked: an assignment of your own to tensor_scale, and memory of your own,
 * which has no room to record a scale. There, leave tensor_scale 0 until the rows are filled, so
 * that borrowing too early fails; and if they will be refilled, use row_scales.
 */
FP4_API fp4_status fp4_weights_borrow(fp4_weights **weights, const fp4_tensor *tensor);

/*
 * Copies the weights back into a tensor. `dst` has its format and shape. It has row_scales if that
 * had them, or if several tensors with tensor scales were packed as one.
 */
FP4_API fp4_status fp4_weights_unpack(fp4_tensor *dst, const fp4_weights *weights);

/*
 * Dequantizes `count` chosen rows as fp4_dequantize_chosen() does, so that an output head can serve
 * as the embeddings that are tied to it.
 */
FP4_API fp4_status fp4_weights_lookup(void *dst, fp4_dtype dtype, const fp4_weights *weights,
                                      const int32_t *rows, size_t count,
                                      const fp4_dequantize_options *options);

/* Releases weights. `weights` may be NULL. For weights in your own memory, it does nothing. */
FP4_API void fp4_weights_free(fp4_weights *weights);

typedef struct fp4_weights_info {
    fp4_format format; /* 0 for floats */
    size_t rows;
    size_t cols;
    /*
     * How many rows are packed. The others are packed during each matmul, as borrowed ones are,
     * which is slower. Those are the last rows % 32, or rows % 128 in fp8_128x128. No row is packed
     * if fp4_tensor_validate() would refuse the tensor, or if padding its rows to a multiple of 32
     * values would add more than 2%.
     */
    size_t packed_rows;
    size_t bytes; /* that it takes */
} fp4_weights_info;

/* Describes the weights, for as long as they live. Returns NULL if `weights` is NULL. */
FP4_API const fp4_weights_info *fp4_weights_describe(const fp4_weights *weights);

FP4_END_DECLS

#endif
