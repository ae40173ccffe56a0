/*
 * What a backend provides. Unless it says otherwise, a kernel works on one run of consecutive
 * values, of any length above zero and any alignment. It checks nothing, and expects the default
 * floating-point mode. The scalar kernels define the results; the others match them bit for bit.
 */
#ifndef FP4_KERNEL_KERNELS_H
#define FP4_KERNEL_KERNELS_H

#include <fp4/execution.h>

#include "format/view.h"
#include "kernel/gemm/operands.h"
#include "kernel/quant/recipe.h"

/*
 * An output this large pushes itself out of a core's share of the cache. Writing around the cache
 * then halves the traffic, since no line is read only to be overwritten.
 */
#define FP4_BYPASS_CACHE_BYTES ((size_t)16 << 20)

typedef struct fp4_decoding {
    const fp4_format_row *format;
    float tensor_scale;
    bool bypass_cache; /* a hint: the output is too large to stay there */
    size_t tile_row;
} fp4_decoding;

static inline fp4_decoding fp4_row_decoding(const fp4_view *view, size_t row)
{
    return (fp4_decoding){view->format, fp4_view_tensor_scale(view, row), false,
                          fp4_view_tile_row(view, row)};
}

typedef struct fp4_encoding {
    const fp4_minifloat *type;
    fp4_rounding rounding;
    bool saturate;
} fp4_encoding;

/*
 * A uint32_t result is the largest magnitude in the input, as float32 bits: FP4_F32_INF or more if
 * the input was not all finite.
 */
typedef uint32_t fp4_amax_kernel(const uint8_t *src, fp4_dtype dtype, size_t count);
typedef uint32_t fp4_quantize_kernel(fp4_blocks dst, const uint8_t *src, fp4_dtype dtype,
                                     size_t count, const fp4_recipe *recipe);
typedef void fp4_dequantize_kernel(uint8_t *dst, fp4_dtype dtype, fp4_blocks src, size_t count,
                                   const fp4_decoding *decoding);

/* The squared error of at most FP4_PHASE_VALUES finite values, under each phase's recipe. */
#define FP4_PHASE_VALUES ((size_t)1024)

typedef void fp4_phase_kernel(double errors[FP4_PHASES], const float *values, size_t count,
                              const fp4_recipe recipes[FP4_PHASES]);

/* Both arrays have zeros after their blocks, up to a multiple of FP4_COMPARE_GROUP. */
#define FP4_COMPARE_GROUP  ((size_t)16)
#define FP4_COMPARE_VALUES (FP4_COMPARE_GROUP * FP4_MAX_BLOCK_SIZE) /* at most */
#define FP4_COMPARE_BLOCKS (FP4_COMPARE_VALUES / FP4_MIN_BLOCK_SIZE)

typedef struct fp4_comparison {
    double signal_energy[FP4_COMPARE_BLOCKS];
    double error_energy[FP4_COMPARE_BLOCKS];
    uint32_t amax[FP4_COMPARE_BLOCKS];
    uint32_t restored_amax[FP4_COMPARE_BLOCKS];
    double max_error;
} fp4_comparison;

typedef void fp4_compare_kernel(fp4_comparison *out, const float *original, const float *restored,
                                size_t blocks, size_t block_size);

/* Lets other threads see what this one has decoded with `bypass_cache`. */
typedef void fp4_fence_kernel(void);

/* Raises each of `maxima` to the largest magnitude in its block, as float32 bits. */
typedef void fp4_block_amax_kernel(uint32_t *maxima, const uint8_t *src, fp4_dtype dtype,
                                   size_t count, size_t block_size);

static inline fp4_status fp4_finite_or_error(uint32_t amax)
{
    return amax < FP4_F32_INF ? FP4_OK : FP4_ERROR_NOT_FINITE;
}

typedef uint32_t fp4_encode_kernel(uint8_t *codes, const float *values, size_t count,
                                   const fp4_encoding *encoding);
typedef void fp4_decode_kernel(float *values, const uint8_t *codes, size_t count,
                               const fp4_minifloat *type);

typedef void fp4_widen_kernel(float *dst, const uint8_t *src, fp4_dtype dtype, size_t count);

/* Multiplies each `points` values by `factors`, then takes butterflies 1, 2, 4 and so on apart. */
#define FP4_MIN_POINTS ((size_t)16)
#define FP4_MAX_POINTS ((size_t)128)

typedef struct fp4_hadamard {
    _Alignas(FP4_CACHE_LINE) float factors[FP4_MAX_POINTS]; /* repeated, to fill the array */
    size_t points;
} fp4_hadamard;

/* `count` is a multiple of the points. It may work in place. */
typedef void fp4_rotate_kernel(float *dst, const uint8_t *src, fp4_dtype dtype, size_t count,
                               const fp4_hadamard *hadamard);

/* Whole steps of finite values to int8, in their own order, with a scale for each half. */
typedef void fp4_int8_kernel(int8_t *values, float *scales, const float *src, size_t steps);

/* Steps of integers in their own order, with a scale for each half, into one row of a batch. */
typedef void fp4_arrange_kernel(fp4_integers *dst, size_t batch_rows, const int8_t *values,
                                const float *scales, size_t steps);

/* Rows of bytes, to go into a panel. */
typedef struct fp4_byte_rows {
    const uint8_t *data;
    size_t stride;
    size_t rows;    /* up to FP4_PANEL_ROWS */
    size_t bytes;   /* of each */
    uintptr_t next; /* a hint: memory wanted soon, half as much as these; any address */
} fp4_byte_rows;

/* Lays out codes, in units of FP4_CODE_WORD, or scales, in units of 1. Missing rows are skipped. */
typedef void fp4_interleave_kernel(uint8_t *dst, fp4_byte_rows src, size_t unit);

/* Adds to an fp4_sums for each row of the batch. A tuned format's invalid scales give anything. */
typedef void fp4_multiply_kernel(fp4_sums *sums, const fp4_panel *weights, fp4_batch x);

/* The same for weights that fit no panel, and were decoded instead. */
typedef void fp4_multiply_decoded_kernel(fp4_sums *sums, const fp4_decoded *weights, fp4_batch x);

/* Where a batch's sums go, and what happens to them on the way. */
typedef struct fp4_outputs {
    uint8_t *y; /* floats */
    size_t y_stride;
    const size_t *y_rows; /* for each row of the batch */
    size_t rows;
    size_t first_lane; /* of the sums; the rest is counted from there */
    size_t count;
    fp4_sums tensor_scales;
    fp4_sums bias; /* -0 for none: adding that changes no value, not even a zero */
    bool accumulate;
} fp4_outputs;

typedef void fp4_finish_kernel(const fp4_outputs *out, fp4_sums *sums);

/* Weighted sums of all of a tensor's rows, over at most FP4_SUM_COLS columns. */
#define FP4_SUM_COLS ((size_t)256)

typedef struct fp4_weighting {
    const fp4_view *tensor;
    size_t col;
    size_t count;
    const uint8_t *x; /* m rows of floats */
    size_t x_stride;
    size_t m;
} fp4_weighting;

typedef void fp4_sum_rows_kernel(float (*sums)[FP4_SUM_COLS], const fp4_weighting *job);

typedef struct fp4_kernels {
    fp4_backend backend;
    fp4_amax_kernel *amax;
    fp4_block_amax_kernel *block_amax;
    fp4_quantize_kernel *quantize;
    fp4_phase_kernel *phase_errors;
    fp4_dequantize_kernel *dequantize;
    fp4_fence_kernel *fence;
    fp4_compare_kernel *compare;
    fp4_encode_kernel *encode;
    fp4_decode_kernel *decode;
    fp4_widen_kernel *widen;
    fp4_rotate_kernel *rotate;
    fp4_int8_kernel *to_int8;
    fp4_arrange_kernel *arrange;
    fp4_interleave_kernel *interleave;
    fp4_multiply_kernel *multiply;
    fp4_multiply_decoded_kernel *multiply_decoded;
    fp4_finish_kernel *finish;
    fp4_sum_rows_kernel *sum_rows;
} fp4_kernels;

extern const fp4_kernels fp4_scalar_kernels;
extern const fp4_kernels fp4_avx2_kernels;
extern const fp4_kernels fp4_avx512_kernels;
extern const fp4_kernels fp4_neon_kernels;

fp4_status fp4_select_kernels(const fp4_kernels **kernels, fp4_backend backend);

/* An extension for dot products replaces this one kernel. */
fp4_multiply_kernel fp4_avx2_vnni_multiply;
fp4_multiply_kernel fp4_avx512_vnni_multiply;
fp4_multiply_kernel fp4_neon_dotprod_multiply;
fp4_multiply_kernel fp4_neon_i8mm_multiply;

/* Apart from the rest, since asking for extensions takes a system call on macOS. */
fp4_multiply_kernel *fp4_select_multiply(fp4_backend available);

#endif
