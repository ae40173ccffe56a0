/* How calls report failure. */
#ifndef FP4_STATUS_H
#define FP4_STATUS_H

#include <fp4/linkage.h>

FP4_BEGIN_DECLS

/* Each error has one cause, which fp4_status_message() spells out. Numbers are never reused. */
typedef enum fp4_status {
    FP4_OK = 0,
    FP4_ERROR_NULL_POINTER = 1,
    FP4_ERROR_OUT_OF_MEMORY = 2,
    FP4_ERROR_SIZE_OVERFLOW = 3,
    FP4_ERROR_SHORT_STRIDE = 4,
    FP4_ERROR_ROW_RANGE = 5,
    FP4_ERROR_UNKNOWN_FORMAT = 6,
    FP4_ERROR_UNKNOWN_DTYPE = 7,
    FP4_ERROR_UNKNOWN_CODEC = 8,
    FP4_ERROR_UNKNOWN_ROUNDING = 9,
    FP4_ERROR_BACKEND_UNAVAILABLE = 10,
    FP4_ERROR_RULE_MISMATCH = 11,
    FP4_ERROR_NOT_FINITE = 12,
    FP4_ERROR_BAD_TENSOR_AMAX = 13,
    FP4_ERROR_BAD_TENSOR_SCALE = 14,
    FP4_ERROR_NO_TENSOR_SCALE_IN_FORMAT = 15,
    FP4_ERROR_AMAX_AND_SCALE = 16,
    FP4_ERROR_AMAX_REQUIRED = 17,
    FP4_ERROR_NOT_PREPARED = 18,
    FP4_ERROR_NAN_BLOCK_SCALE = 19,
    FP4_ERROR_NEGATIVE_BLOCK_SCALE = 20,
    FP4_ERROR_SHAPE_MISMATCH = 21,
    FP4_ERROR_SHORT_WORKSPACE = 22,
    FP4_ERROR_UNKNOWN_ACTIVATIONS = 23,
    FP4_ERROR_UNUSED_ACTIVATION_OPTIONS = 24,
    FP4_ERROR_EXPERT_INDEX = 25,
    FP4_ERROR_STALE_ACTIVATIONS = 26
} fp4_status;

/* One line of English with no final period, in static storage. Never NULL. */
FP4_API const char *fp4_status_message(fp4_status status);

FP4_END_DECLS

#endif
