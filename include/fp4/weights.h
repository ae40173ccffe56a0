/* A quantized matrix, made ready for products. Packed or borrowed, it gives the same results. */
#ifndef FP4_WEIGHTS_H
#define FP4_WEIGHTS_H

#include <fp4/execution.h>
#include <fp4/status.h>
#include <fp4/tensor.h>

#include <stddef.h>

FP4_BEGIN_DECLS

/* Products only read it, so threads may share one. Its layout is no file format. */
typedef struct fp4_weights fp4_weights;

typedef struct fp4_pack_options {
    fp4_backend backend; /* that does the packing; any backend can use the result */
    /* NULL to allocate; or your own, of fp4_weights_size(), which must stay where it is. */
    void *memory;
    size_t memory_bytes;
} fp4_pack_options;

/* Enough to pack any tensor of this one's format and shape, with row_scales if it has them. */
FP4_API fp4_status fp4_weights_size(size_t *bytes, const fp4_tensor *tensor);

/*
 * Copies a tensor into the layout that multiplies fastest. The tensor may then be freed, and later
 * writes to it do not reach the copy. The copy takes at most 2% more than the tensor, and 320
 * bytes; but 3-bit codes may take 4. On failure *weights is NULL.
 */
FP4_API fp4_status fp4_weights_pack(fp4_weights **weights, const fp4_tensor *tensor,
                                    const fp4_pack_options *options);

/*
 * Uses a tensor's memory in place, which must outlive *weights and may be read-only. The struct
 * itself may be a temporary. A matmul reads no rows but those that it is asked for. On failure
 * *weights is NULL.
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

/* Gives back the tensor. `dst` has its format and shape, and row_scales if that had them. */
FP4_API fp4_status fp4_weights_unpack(fp4_tensor *dst, const fp4_weights *weights);

/* `weights` may be NULL. For weights in your own memory, it does nothing. */
FP4_API void fp4_weights_free(fp4_weights *weights);

typedef struct fp4_weights_info {
    fp4_format format;
    size_t rows;
    size_t cols;
    /*
     * The other rows multiply at the speed of borrowed ones. Packing leaves over rows % 32 of them;
     * or all, if a block scale is invalid, if rows of under 800 values end in half of 32, or if the
     * format has more than 4 bits, blocks of 8 or lookup tables.
     */
    size_t packed_rows;
    size_t bytes; /* that it takes */
} fp4_weights_info;

/* Valid as long as `weights` is; NULL if that is NULL. */
FP4_API const fp4_weights_info *fp4_weights_describe(const fp4_weights *weights);

FP4_END_DECLS

#endif
