/* Operands for matmuls, and what docs/matmul.md says their matmul is. */
#ifndef TESTS_OPERANDS_H
#define TESTS_OPERANDS_H

#include <fp4/fp4.h>

#include "support/buffers.h"
#include "support/random.h"

/*
 * MinGW's own is not fused, and WASI's can round twice. Elsewhere, the C library's checks this
 * stand-in.
 */
#if defined(__MINGW32__) || defined(__wasi__)
#include "base/fma.h"
#define fmaf fp4_fma
#endif

/* Any codes, in the padding too, under any valid scales of a range, in read-only guarded memory. */
typedef struct random_weights {
    fp4_tensor tensor;
    strided codes;
    strided scales;
} random_weights;

random_weights random_weights_new(fp4_format format, size_t rows, size_t cols, rng *r);
void random_weights_free(random_weights w);

fp4_format random_format(rng *r);

/* Every kind of activations, with integer blocks of each length among the quantized ones. */
#define KIND_COUNT ((size_t)6)
extern const fp4_matmul_options activation_kinds[KIND_COUNT];

/* Sets the options that say what activations become. */
void choose_activations(fp4_matmul_options *options, rng *r);

/* Gaussian values, whose size changes along a row. The caller frees them. */
float *random_floats(size_t count, rng *r);

/* A row as a matmul sees it: value i is numbers[i] * scales[i / block] * tensor_scale. */
typedef struct operand {
    size_t cols;
    size_t block;
    float *numbers; /* padded with zeros to a multiple of 32 */
    float *scales;  /* NULL for floats */
    float tensor_scale;
    bool has_short_scales; /* of one byte, with no flag */
} operand;

operand operand_of_weights(const fp4_tensor *w, size_t row);
operand operand_of_activations(const float *x, size_t cols, const fp4_matmul_options *options);
void operand_free(operand o);

/* Before any bias. */
float defined_output(operand w, operand x);

/* The same for all of x[m][cols], as a dense y[m][rows] that the caller frees. */
float *defined_matmul(const float *x, size_t m, const fp4_tensor *w,
                      const fp4_matmul_options *options);

/* What a matmul stores for `value`: the nearest in `dtype`, and one kind of NaN. */
uint32_t output_bits(float value, fp4_dtype dtype);
uint32_t bits_at(const void *values, fp4_dtype dtype, size_t index);
float float_at(const void *values, fp4_dtype dtype, size_t index);

#endif
