#include <fp4/status.h>

const char *fp4_status_message(fp4_status status)
{
    switch (status) {
    case FP4_OK:
        return "success";
    case FP4_ERROR_NULL_POINTER:
        return "a required pointer is null";
    case FP4_ERROR_OUT_OF_MEMORY:
        return "out of memory";
    case FP4_ERROR_SIZE_OVERFLOW:
        return "the shape or a stride is too large: its size overflows the address space";
    case FP4_ERROR_SHORT_STRIDE:
        return "a stride is shorter than a row (strides count bytes)";
    case FP4_ERROR_ROW_RANGE:
        return "a row is negative, or past the tensor's last";
    case FP4_ERROR_UNKNOWN_FORMAT:
        return "unknown format";
    case FP4_ERROR_UNKNOWN_DTYPE:
        return "unknown dtype: use FP4_F32, FP4_BF16 or FP4_F16";
    case FP4_ERROR_UNKNOWN_CODEC:
        return "unknown codec";
    case FP4_ERROR_UNKNOWN_ROUNDING:
        return "unknown rounding mode";
    case FP4_ERROR_BACKEND_UNAVAILABLE:
        return "the backend is not in this build, or this CPU cannot run it";
    case FP4_ERROR_RULE_MISMATCH:
        return "the scale rule does not fit the format; fp4_scale_rule_fits() tells which do";
    case FP4_ERROR_NOT_FINITE:
        return "the input holds NaN or Inf";
    case FP4_ERROR_BAD_TENSOR_AMAX:
        return "tensor_amax is negative, NaN or Inf";
    case FP4_ERROR_BAD_TENSOR_SCALE:
        return "the tensor scale is zero, negative, NaN or out of range";
    case FP4_ERROR_NO_TENSOR_SCALE_IN_FORMAT:
        return "the format has no tensor scale, so one that is given must be 1";
    case FP4_ERROR_AMAX_AND_SCALE:
        return "tensor_amax and tensor_scale are both set: give one";
    case FP4_ERROR_AMAX_REQUIRED:
        return "a row range needs the whole tensor's tensor_amax, or a tensor_scale; mxfp4_phase "
               "needs the latter, from fp4_best_phase()";
    case FP4_ERROR_NOT_PREPARED:
        return "the tensor's scale is not the one these options give: call fp4_quantize_prepare "
               "with them first";
    case FP4_ERROR_NAN_BLOCK_SCALE:
        return "a block scale is NaN";
    case FP4_ERROR_NEGATIVE_BLOCK_SCALE:
        return "a block scale has its sign bit set (the data may be IF4)";
    case FP4_ERROR_SHAPE_MISMATCH:
        return "shapes differ: activations must be as wide as the weights, tensors that are "
               "packed as one as each other, and experts all alike";
    case FP4_ERROR_SHORT_WORKSPACE:
        return "the workspace or memory is missing, or smaller than its size query asks for";
    case FP4_ERROR_UNKNOWN_ACTIVATIONS:
        return "unknown activations: use FP4_ACT_FLOAT, FP4_ACT_INT8, FP4_ACT_INT8_FAST or "
               "FP4_ACT_QUANTIZED";
    case FP4_ERROR_UNUSED_ACTIVATION_OPTIONS:
        return "activation_format, activation_rule and activation_scale need FP4_ACT_QUANTIZED";
    case FP4_ERROR_EXPERT_INDEX:
        return "a token is routed to an expert that does not exist";
    case FP4_ERROR_STALE_ACTIVATIONS:
        return "the prepared activations are gone: their workspace was moved or used by another "
               "call";
    case FP4_ERROR_UNKNOWN_RULE:
        return "unknown scale rule";
    case FP4_ERROR_UNKNOWN_PACKING:
        return "unknown packing";
    case FP4_ERROR_UNKNOWN_MEANING:
        return "unknown meaning of a tensor scale";
    case FP4_ERROR_PACKING_MISMATCH:
        return "the packing does not fit: nibbles need 4-bit codes, the swizzle one-byte scales, "
               "and "
               "ggml's blocks MXFP4 with a multiple of 32 columns or NVFP4 with a multiple of 64";
    case FP4_ERROR_FORMAT_MISMATCH:
        return "the tensors do not have the formats, or the shape, that the call takes together";
    case FP4_ERROR_INEXACT:
        return "the block scales do not all fit the new format, so values would change";
    case FP4_ERROR_SYSTEM:
        return "the system could not read or write a file";
    case FP4_ERROR_BAD_FILE:
        return "a file is damaged, incomplete or of another kind";
    case FP4_ERROR_LIMIT:
        return "a file exceeds a limit on size, nesting or tensor count";
    case FP4_ERROR_BAD_REQUEST:
        return "the request does not suit the model";
    case FP4_ERROR_OUTPUT_EXISTS:
        return "the output already exists";
    case FP4_ERROR_CANCELLED:
        return "cancelled";
    case FP4_ERROR_BAD_ROTATION:
        return "a rotation has 16, 32, 64 or 128 points, and they must divide the columns";
    case FP4_ERROR_SPLIT_TILE:
        return "rows that share a scale cannot be sliced, quantized or given row_scales apart, "
               "nor be activations";
    case FP4_ERROR_NO_ROW_SCALES:
        return "the format, or the weights to unpack, have a scale for each row, so the tensor "
               "needs row_scales";
    case FP4_ERROR_BAD_IMPORTANCE:
        return "importance needs FP4_SCALE_SEARCH, and weights that are finite, not negative and "
               "not all zero";
    case FP4_ERROR_BAD_HESSIAN:
        return "the Hessian is not finite, symmetric and positive semidefinite, or the damping is "
               "out of "
               "range";
    case FP4_ERROR_CANNOT_FEED_BACK:
        return "GPTQ takes no format with 2-D blocks or row scales";
    case FP4_ERROR_CANNOT_BE_STOCHASTIC:
        return "stochastic rounding does not go with scale search or lookup tables";
    case FP4_ERROR_STALE_TENSOR_SCALE:
        return "the tensor scale is out of date: the rows were written after they were borrowed, "
               "sliced or copied, so borrow, slice or copy them again";
    case FP4_ERROR_BAD_GLU:
        return "a GLU needs a known function, a limit that is not negative or NaN, and weights "
               "with an even number of rows, or else up weights and no interleaving; without a "
               "function, its other fields and .up must be 0";
    case FP4_ERROR_GLU_SEAM:
        return "tensors that were packed as one are not interleaved, and for a GLU the gates must "
               "have as many rows as the up projections";
    case FP4_ERROR_NO_TENSORS:
        return "there are no tensors to pack";
    case FP4_ERROR_SUM_NEEDS_F32:
        return "a weighted sum of experts is gathered in y, so y_dtype must be FP4_F32";
    case FP4_ERROR_BAD_KV_CONFIG:
        return "a KV cache needs heads, a capacity, head sizes of 1 to 256, known types, and pages "
               "that are a multiple of 32 tokens and no larger than the capacity";
    case FP4_ERROR_KV_FULL:
        return "the KV cache is full: the tokens go beyond its capacity, or beyond the sequence's "
               "block table";
    case FP4_ERROR_KV_SEQUENCE:
        return "a sequence's index is not below the KV cache's number of sequences, or is appended "
               "to twice in one call";
    case FP4_ERROR_KV_POSITION:
        return "a position does not fit the sequence: appending starts at its length, adopting "
               "ends at a whole page, and all else stays within its length";
    case FP4_ERROR_KV_BLOCK_TABLE:
        return "a block table is missing, or names a page that the KV cache lacks, or names a page "
               "twice where it "
               "is to be written, or was given for a cache without pages";
    case FP4_ERROR_KV_PAGE_CONTENTS:
        return "a page that is needed has been given up, or does not hold the tokens that its "
               "place in the block table calls for";
    case FP4_ERROR_KV_REWIND:
        return "the queries start too far before the sequence's end: append and attend in one "
               "call, with fp4_append_and_attend(), or raise the cache's rewind_tokens";
    case FP4_ERROR_KV_MISMATCH:
        return "the two KV caches differ in their heads, sizes, types, exact_tokens or "
               "rewind_tokens";
    case FP4_ERROR_BAD_HEADS:
        return "the number of query heads is not a positive multiple of the KV cache's heads";
    case FP4_ERROR_BAD_SCORE_OPTIONS:
        return "attention needs a scale of 0 to 2^16, and a soft cap that is 0 or between 2^-16 "
               "and 2^16";
    case FP4_ERROR_TOO_LARGE:
        return "the input holds a value of 2^40 or more, which could overflow attention's scores";
    case FP4_ERROR_UNKNOWN_OPTION:
        return "the options' reserved field is not zero: they were not initialized, or are meant "
               "for a later version of libfp4";
    }
    return "unknown status";
}
