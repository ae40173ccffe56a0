/*
 * What a backend provides. Unless it says otherwise, a kernel works on one run of consecutive
 * values, of any length above zero and any alignment. It checks nothing, and expects the default
 * floating-point mode. The scalar kernels define the results; the others match them bit for bit.
 */
#ifndef FP4_KERNEL_KERNELS_H
#define FP4_KERNEL_KERNELS_H

#include <fp4/execution.h>

#include "format/view.h"
#include "kernel/gemm/gemm.h"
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
    size_t row_in_block;
} fp4_decoding;

static inline fp4_decoding fp4_row_decoding(const fp4_view *view, size_t row)
{
    return (fp4_decoding){view->format, fp4_view_tensor_scale(view, row), false,
                          fp4_view_row_in_block(view, row)};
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
    const fp4_gemm_stages *gemm;
    fp4_sum_rows_kernel *sum_rows;
} fp4_kernels;

extern const fp4_kernels fp4_scalar_kernels;
extern const fp4_kernels fp4_avx2_kernels;
extern const fp4_kernels fp4_avx512_kernels;
extern const fp4_kernels fp4_neon_kernels;
extern const fp4_kernels fp4_portable_kernels;

fp4_status fp4_select_kernels(const fp4_kernels **kernels, fp4_backend backend);

/* The backend whose kernels an available one runs: without _BASE, and never FP4_BACKEND_AUTO. */
fp4_backend fp4_backend_family(fp4_backend available);

/* Whether a backend may use a kernel of `owner` that needs this extension, on this CPU. */
bool fp4_backend_may_run(fp4_backend available, fp4_backend owner, fp4_cpu_feature extension);

#endif
