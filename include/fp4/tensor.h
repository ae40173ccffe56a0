/* Block formats, and matrices stored in them. */
#ifndef FP4_TENSOR_H
#define FP4_TENSOR_H

#include <fp4/status.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

FP4_BEGIN_DECLS

/* The type of unquantized values, in the machine's byte order. */
typedef enum fp4_dtype {
    FP4_F32 = 0,
    FP4_BF16 = 1,
    FP4_F16 = 2
} fp4_dtype;

/* Numbers are never reused. 0 is no format, so that a zeroed tensor is refused. */
typedef enum fp4_format {
    /* The main four, which have the fastest kernels. */
    FP4_MXFP4 = 32,  /* 32 E2M1 elements under an E8M0 scale */
    FP4_NVFP4 = 33,  /* 16 E2M1 elements under an E4M3 scale and a tensor scale */
    FP4_NVINT4 = 34, /* as NVFP4, with two's-complement elements */
    FP4_IF4 = 35,    /* as NVFP4, but a scale byte's top bit selects integers times 6/7 */

    /* The same families with other elements. BS8 has blocks of 8. */
    FP4_MXFP3 = 36,
    FP4_MXFP3_BS8 = 37,
    FP4_MXFP4_BS8 = 38,
    FP4_MXFP6_E2M3 = 39,
    FP4_MXFP6_E3M2 = 40,
    FP4_MXFP8_E4M3 = 41,
    FP4_MXFP8_E5M2 = 42,
    FP4_NVFP3 = 43,
    FP4_NVFP3_BS8 = 44,
    FP4_NVFP4_BS8 = 45,
    FP4_NVFP6_E2M3 = 46,
    FP4_NVFP6_E3M2 = 47,
    FP4_NVINT3 = 48,
    FP4_NVINT3_BS8 = 49,
    FP4_NVINT4_BS8 = 50,
    FP4_NVINT6 = 51,
    FP4_IF3 = 52,
    FP4_IF3_BS8 = 53,
    FP4_IF4_BS8 = 54,
    FP4_IF6_E2M3 = 55,
    FP4_IF6_E3M2 = 56,

    FP4_NVFP4_UE5M3 = 57, /* 16 E2M1 elements under a UE5M3 scale */
    FP4_MXFP4_PHASE = 58, /* MXFP4 under a tensor scale in [1, 2) */
    FP4_FP4_F32 = 59,     /* 16 E2M1 elements under a float32 scale */
    FP4_INT4_G32 = 60,    /* 32 two's-complement elements under a bfloat16 scale */

    /* E4M3 elements, with a float32 scale for each of these. */
    FP4_FP8_TENSOR = 61,
    FP4_FP8_ROW = 62,
    FP4_FP8_1X128 = 63,
    FP4_FP8_128X128 = 64,

    FP4_LUT3 = 65,      /* 8 x 64 indexes into eight E4M3 values, under a tensor scale */
    FP4_LUT3_E8M0 = 66, /* the same under an E8M0 scale for each 32 */

    /* ggml's Q8_0: 32 two's-complement elements under a float16 scale, which may be negative. */
    FP4_INT8_G32 = 67
} fp4_format;

typedef struct fp4_format_info {
    const char *name;      /* the enumerator in lower case, without its prefix: "nvfp4" */
    size_t block_size;     /* consecutive values of a row that make a block */
    size_t element_bits;   /* of one code */
    double bits_per_value; /* with the block's scale counted */
    bool has_tensor_scale;
    bool has_row_scales; /* each row has its own, so fp4_tensor.row_scales is required */
    size_t block_rows;   /* 1, unless the format has 2-D blocks */
    size_t scale_bytes;  /* of a block's scale or table; may be 0 */
} fp4_format_info;

/* Describes a format, in static storage. Returns NULL for a number that is no format. */
FP4_API const fp4_format_info *fp4_format_describe(fp4_format format);

/* Returns the format after `format`, for listing them. Start from 0; the list ends with 0. */
FP4_API fp4_format fp4_format_next(fp4_format format);

/* Finds the format whose fp4_format_info.name is exactly `name`. */
FP4_API fp4_status fp4_format_from_name(fp4_format *format, const char *name);

/* The library's own part of an fp4_tensor. Copy it with the rest, or zero it; never change it. */
typedef struct fp4_scale_history {
    struct fp4_row_history *entries; /* within the allocation: one for each of its rows */
    const uint8_t *codes;            /* of the allocation's first row */
    size_t rows;
    size_t row_bytes;
    float given_scale; /* the tensor_scale that the library last set in this struct */
    bool is_prepared;  /* whether fp4_quantize_prepare() set it */
} fp4_scale_history;

/*
 * A quantized matrix: value = element * (block scale * tensor_scale).
 *
 * It is a plain view. Get one from fp4_tensor_alloc(), or zero one and fill it in to describe your
 * own memory. Calls that take a const tensor, other than fp4_quantize_rows(), only read that
 * memory, so it may be mapped read-only.
 *
 * A slice or a copy of the struct shares the rows, but has its own tensor_scale. If the library
 * gives those rows another scale through a different struct, then dequantizing, measuring, packing,
 * borrowing or summing them through this one gives FP4_ERROR_STALE_TENSOR_SCALE. That check needs
 * memory from fp4_tensor_alloc(). It is skipped once you change tensor_scale yourself, or zero
 * `history`.
 *
 * A row's codes are a stream of bits that starts at its first byte's lowest, so 4-bit element 2i is
 * the low nibble of byte i. Unless codes are whole bytes, a short last block is padded with zeros.
 * Scales are little-endian, with a row of them for each block_rows rows.
 */
typedef struct fp4_tensor {
    fp4_format format;
    size_t rows;
    size_t cols;
    uint8_t *codes;
    uint8_t *scales;    /* scale_bytes for each block; not used if that is 0 */
    float tensor_scale; /* the decode multiplier, in (0, 2^119]; 1 if the format has none */
    /*
     * NULL, or your own array with a tensor scale for each row, used in place of tensor_scale: for
     * fused layers that were quantized apart, or for a cache that grows a row at a time.
     */
    float *row_scales;
    size_t codes_stride;  /* bytes from one row's codes to the next; 0 means dense */
    size_t scales_stride; /* likewise, for rows of scales */
    void *allocation;     /* what fp4_tensor_free() releases; NULL for your own memory */

    fp4_scale_history history; /* zeroed for your own memory */
} fp4_tensor;

/* The memory that a tensor with dense rows needs. */
typedef struct fp4_sizes {
    size_t row_code_bytes;
    size_t row_scale_bytes;
    size_t code_bytes;
    size_t scale_bytes;
    size_t scale_rows;
} fp4_sizes;

/* Computes those sizes. Any shape is allowed, empty ones too, unless its sizes overflow. */
FP4_API fp4_status fp4_tensor_sizes(fp4_sizes *sizes, fp4_format format, size_t rows, size_t cols);

/*
 * Makes a tensor of zeros, with dense rows, both strides filled in, and row_scales if the format
 * has them. A format with a tensor scale takes 8 more bytes for each row, to record that scale. On
 * failure *tensor is zeroed, so fp4_tensor_free() is safe either way.
 */
FP4_API fp4_status fp4_tensor_alloc(fp4_tensor *tensor, fp4_format format, size_t rows,
                                    size_t cols);

/* Releases tensor->allocation, if any, and zeroes *tensor. `tensor` may be NULL. */
FP4_API void fp4_tensor_free(fp4_tensor *tensor);

/*
 * Makes a view of some of a tensor's rows, such as one expert's. It shares their memory and owns
 * none. It must not cut through the format's 2-D blocks, at either end. It copies tensor_scale, so
 * slice again after quantizing the whole tensor.
 */
FP4_API fp4_status fp4_tensor_slice(fp4_tensor *slice, const fp4_tensor *tensor, size_t first_row,
                                    size_t row_count);

typedef struct fp4_block_position {
    size_t row;
    size_t block; /* within the row */
} fp4_block_position;

/*
 * Checks a tensor from outside, such as a file: its shape, strides and tensor scales, and every
 * block scale. Element codes are all valid but FP8's NaN and Inf, which give FP4_ERROR_NOT_FINITE;
 * yet under the very largest scales any may decode as Inf. It cannot know how long the buffers are;
 * compare their lengths with fp4_tensor_sizes() first.
 *
 * The first block with an invalid scale or code goes to *bad_block, unless that is NULL.
 */
FP4_API fp4_status fp4_tensor_validate(const fp4_tensor *tensor, fp4_block_position *bad_block);

FP4_END_DECLS

#endif
