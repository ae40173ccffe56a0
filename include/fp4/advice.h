/*
 * Rules of thumb for choosing a format on a GPU. They are ceilings and estimates, from peak rates.
 * Unlike the rest of the library they compute in the caller's floating-point mode.
 */
#ifndef FP4_ADVICE_H
#define FP4_ADVICE_H

#include <fp4/tensor.h>

#include <stddef.h>

FP4_BEGIN_DECLS

/* What an architecture has an instruction for. */
typedef enum fp4_gpu_feature {
    FP4_GPU_FP4_CONVERSION = 1 << 0,
    FP4_GPU_E8M0_CONVERSION = 1 << 1,
    FP4_GPU_UE5M3_CONVERSION = 1 << 2,
    FP4_GPU_FP8_MULTIPLY = 1 << 3,
    FP4_GPU_FP4_MULTIPLY = 1 << 4,   /* MXFP4 by MXFP4, or NVFP4 by NVFP4 */
    FP4_GPU_MIXED_MULTIPLY = 1 << 5, /* any two of MXFP4, MXFP6 and MXFP8, at the 8-bit rate */
    FP4_GPU_INT8_MULTIPLY = 1 << 6,  /* by wgmma or tcgen05 */
    FP4_GPU_WARP_INT8_MULTIPLY = 1 << 7,
    FP4_GPU_LOOKUP_TABLES = 1 << 8
} fp4_gpu_feature;

typedef struct fp4_architecture {
    const char *name; /* such as "sm_100a" */
    unsigned features;
    /* To quantize one float32 value, without loads and stores; 0 if it lacks the conversions. */
    double nvfp4_instructions;
    double mxfp4_instructions;
} fp4_architecture;

typedef struct fp4_gpu {
    const char *name; /* such as "gb200" */
    const char *architecture;
    double bytes_per_second;
    double flops_16; /* dense, for operands of so many bits; 0 if it has none such */
    double flops_8;
    double flops_4;
    double multiprocessors;
    double hertz;
} fp4_gpu;

/*
 * These look up the built-in tables, in static storage. They return NULL past the last, or for an
 * unknown name.
 */
FP4_API const fp4_architecture *fp4_architecture_at(size_t index);
FP4_API const fp4_architecture *fp4_architecture_find(const char *name);
FP4_API const fp4_gpu *fp4_gpu_at(size_t index);
FP4_API const fp4_gpu *fp4_gpu_find(const char *name);

/* Returns the width, 4 or 8, at whose rate the GPU multiplies the format; 0 if it cannot. */
FP4_API unsigned fp4_native_bits(const fp4_architecture *architecture, fp4_format format);

/* Returns the size of so many parameters. */
FP4_API double fp4_weight_bytes(double parameters, double bits_per_value);

/*
 * Returns the tokens a second for one sequence, if each takes one read of the weights and nothing
 * else.
 */
FP4_API double fp4_decode_ceiling(double weight_bytes, double bytes_per_second);

/* Returns the batch size above which multiplying takes longer than reading the weights. */
FP4_API double fp4_critical_batch(double bits_per_value, double flops, double bytes_per_second);

/*
 * Returns the time to quantize a layer's activations, over that of its matmul with `outputs` rows.
 */
FP4_API double fp4_quantizing_cost(double instructions, double outputs, double flops,
                                   const fp4_gpu *gpu);

#define FP4_PUBLISHED_K 8.25

/*
 * These convert between SQNR and the rise in perplexity, by an empirical law for models whose
 * weights and activations are both quantized: ln(perplexity ratio) = k * noise / signal. k differs
 * between models by a factor of three or more.
 */
FP4_API double fp4_perplexity_ratio(double sqnr_db, double k);
FP4_API double fp4_sqnr_for_ratio(double perplexity_ratio, double k);

FP4_END_DECLS

#endif
