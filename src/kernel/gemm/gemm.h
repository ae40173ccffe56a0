/*
 * What a backend provides for GEMM. The loop nest is that of BLIS, with these sizes:
 *
 *     NR     32 rows of weights, and so 32 outputs: a packed panel (panel.h)
 *     MC     up to 128 rows of activations, packed as one block (mc_block.h)
 *     KR     32 columns, a "K step": the unit of packing, padding and decoding along K
 *     span   128 columns: the unit in which an MC block is stored, and in which scales are read
 *     MR     the rows of activations that a micro-kernel keeps in registers (tile.h)
 *
 * A micro-kernel multiplies one panel by one MC block, along the whole of K. The stages come before
 * and after that. None of them checks anything, and all expect the default floating-point mode.
 */
#ifndef FP4_KERNEL_GEMM_GEMM_H
#define FP4_KERNEL_GEMM_GEMM_H

#include <fp4/matmul.h>

#include "base/cpu.h"
#include "kernel/gemm/panel.h"
#include "kernel/isa.h"

/* An order of operations, which fixes the bits. reference.c defines each. */
typedef enum fp4_arithmetic {
    FP4_INTEGER_BLOCKS, /* integers by integers, with an FMA for each block */
    FP4_INTEGER_SPANS,  /* the same, summed exactly over each span */
    FP4_FLOAT_BLOCKS,   /* integer weights by floats, with an FMA for each block */
    FP4_DEQUANTIZED     /* floats by floats */
} fp4_arithmetic;

static inline fp4_arithmetic fp4_arithmetic_for(const fp4_format_row *format, size_t integer_block)
{
    /*
     * Longer scales would leave an int32 no room for a span. A second grid's step makes them long.
     */
    const bool has_short_scales =
        format->info.scale_bytes == 1 && format->second_grid == FP4_GRID_NONE;

    if (!fp4_fits_integers(format))
        return FP4_DEQUANTIZED;
    if (integer_block == 0)
        return FP4_FLOAT_BLOCKS;
    return integer_block == FP4_SPAN && has_short_scales ? FP4_INTEGER_SPANS : FP4_INTEGER_BLOCKS;
}

/* The accumulators of one row of activations, for one panel. */
typedef float fp4_accumulators[FP4_NR];

/*
 * Adds to acc[i][j] the dot product of row i of `x` and row j of the panel, over all of the panel's
 * columns and without the tensor scale. With fp4_integer_packer, an invalid scale gives an
 * unspecified result.
 */
typedef void fp4_gemm_kernel(fp4_accumulators *acc, const fp4_panel *weights, fp4_mc_block x);

typedef struct fp4_microkernel {
    const char *name;
    fp4_backend backend;
    fp4_cpu_feature extension; /* beyond the backend's own, or FP4_CPU_BASELINE */
    fp4_arithmetic arithmetic;
    const fp4_packer *packer; /* which also says what formats it takes */
    fp4_gemm_kernel *multiply;
} fp4_microkernel;

/* The first row that fits is the fastest. The references come last, and then a row of zeros. */
extern const fp4_microkernel fp4_microkernels[];

/* Whether an available backend may use the row on this CPU. On macOS this is a system call. */
bool fp4_microkernel_runs(const fp4_microkernel *kernel, fp4_backend backend);

/* These two never fail, since each packer has a reference for each of its arithmetics. */
const fp4_microkernel *fp4_find_microkernel(const fp4_packer *packer, fp4_arithmetic arithmetic,
                                            fp4_backend backend);
const fp4_packer *fp4_find_packer(const fp4_format_row *format);

/*
 * Quantizes spans of float32 to int8, keeping their order. Each `block` values share a scale, which
 * is stored once for each half K step. It returns the largest magnitude as an fp4_amax_kernel does,
 * and gives up if that is not finite.
 */
typedef uint32_t fp4_int8_kernel(int8_t *values, float *scales, const uint8_t *src, size_t spans,
                                 size_t block);

/* Packs spans of such integers and scales into one row of an MC block. */
typedef void fp4_arrange_kernel(fp4_mc_block dst, size_t row, const int8_t *values,
                                const float *scales, size_t spans);

/* Where an MC block's accumulators go, and what happens to them on the way. */
typedef struct fp4_outputs {
    uint8_t *y;
    fp4_dtype dtype;
    size_t rows;
    const size_t *y_offsets;     /* in bytes, for each row of the MC block */
    const float *router_weights; /* NULL, or one for each row; it implies `accumulate` */
    bool accumulate;
    size_t first_lane; /* of the accumulators; the rest is counted from there */
    size_t count;
    fp4_accumulators tensor_scales;
    fp4_accumulators bias; /* -0 for none: adding that changes no value, not even a zero */
} fp4_outputs;

typedef void fp4_finish_kernel(const fp4_outputs *out, fp4_accumulators *acc);

/*
 * Applies a GLU, whose limit is Inf for none, and leaves the results in `first`. That holds the
 * gates and `second` the up projections; or if they are interleaved, each holds half of both.
 */
typedef void fp4_glu_kernel(fp4_accumulators *first, fp4_accumulators *second, size_t rows,
                            const fp4_glu *glu);

typedef struct fp4_gemm_stages {
    fp4_int8_kernel *to_int8;
    fp4_arrange_kernel *arrange;
    fp4_interleave_kernel *interleave;
    fp4_glu_kernel *glu;
    fp4_finish_kernel *finish;
} fp4_gemm_stages;

extern const fp4_gemm_stages fp4_scalar_stages;
extern const fp4_gemm_stages fp4_avx2_stages;
extern const fp4_gemm_stages fp4_avx512_stages;
extern const fp4_gemm_stages fp4_neon_stages;
extern const fp4_gemm_stages fp4_portable_stages;

#endif
