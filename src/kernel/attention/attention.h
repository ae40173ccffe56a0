/*
 * What a backend provides for attention. The kernels take a group of queries through one segment of
 * a sequence: scores, then a softmax, then the weighted sum of values. reference.c defines the
 * results. None of them checks anything, and all expect the default floating-point mode.
 */
#ifndef FP4_KERNEL_ATTENTION_ATTENTION_H
#define FP4_KERNEL_ATTENTION_ATTENTION_H

#include "base/size.h"
#include "kernel/attention/tile.h"

#define FP4_SEGMENT_TILES ((size_t)16)
#define FP4_SEGMENT       (FP4_SEGMENT_TILES * FP4_TILE)

/* Kernels may work on a group's spare rows too, up to a power of two, so those must be zeros. */
#define FP4_GROUP_ROWS ((size_t)8)

/* A float sum along a row is kept in this many parts, which are then added in halves: 8 + 8 ... */
#define FP4_SUM_PARTS ((size_t)16)

#define FP4_NO_SCORE    (-0x1p127F) /* the maximum of no scores */
#define FP4_LEAST_SCORE (-44.0F)    /* against the maximum: weights below 2^-63 are taken as 0 */
#define FP4_TOP_WEIGHT  127.0F    /* as an integer; signed and unsigned dot products both take it */
#define FP4_TINY_WEIGHT 0x1p-100F /* a tile's largest weight is taken to be at least this */
#define FP4_HIDDEN      (-0x1p40F) /* a mask's values from here down hide a token */

/* The keys or the values of up to a segment. */
typedef struct fp4_tiles {
    fp4_tile_format format;
    size_t count;
    const uint8_t *data[FP4_SEGMENT_TILES];
    const uint8_t *ahead[FP4_SEGMENT_TILES]; /* to prefetch while working on each of those */
} fp4_tiles;

/* Queries, times the attention's scale. For quantized keys they are rotated, and in int8 too. */
typedef struct fp4_queries {
    _Alignas(FP4_CACHE_LINE) float values[FP4_GROUP_ROWS][FP4_MAX_HEAD];
    int8_t codes[FP4_GROUP_ROWS][FP4_MAX_HEAD];
    float scales[FP4_GROUP_ROWS];
    int32_t code_sums[FP4_GROUP_ROWS];
    size_t rows;
} fp4_queries;

/* Scores, which the softmax turns into weights. */
typedef struct fp4_scores {
    _Alignas(FP4_CACHE_LINE) float values[FP4_GROUP_ROWS][FP4_SEGMENT];
    /* For quantized values: each weight times its token's scale, in 7 bits with a scale by tile. */
    int8_t codes[FP4_GROUP_ROWS][FP4_SEGMENT];
    float scales[FP4_GROUP_ROWS][FP4_SEGMENT_TILES];
    /* For quantized keys: the products with each tile's centre, then with the first token's. */
    float offsets[FP4_SEGMENT_TILES + 1][FP4_GROUP_ROWS];
} fp4_scores;

/* One query's attention to some of its tokens. The output is values / sum. */
typedef struct fp4_partial {
    _Alignas(FP4_CACHE_LINE) float values[FP4_MAX_HEAD];
    float max; /* of the scores; the weights are exp(score - max) */
    float sum; /* of the weights */
} fp4_partial;

/* Sets scores->values[row][token] to the dot product of that query and that key. */
typedef void fp4_scores_kernel(fp4_scores *scores, const fp4_queries *queries,
                               const fp4_tiles *keys);

/* Sets the values of each row's partial to the sum of the tokens' values, under its weights. */
typedef void fp4_values_kernel(fp4_partial *partials, const fp4_scores *weights, size_t rows,
                               const fp4_tiles *values);

/* The two GEMMs, which an extension for dot products replaces. */
typedef struct fp4_attention_gemms {
    fp4_scores_kernel *scores;
    fp4_values_kernel *weigh_values;
} fp4_attention_gemms;

/* What is done between the GEMMs and after them. A count or a size is a multiple of 32. */
typedef struct fp4_softmax_kernels {
    /* Sets scores->offsets to the dot products of the queries and `count` centres. */
    void (*offsets)(fp4_scores *scores, const fp4_queries *queries, const int8_t *const *centres,
                    size_t count, size_t size);
    /* Replaces each score x by cap * tanh(x / cap). */
    void (*soft_cap)(float *scores, size_t count, float cap);
    /* Sets each partial's maximum and sum, and leaves weights that suit the type of the values. */
    void (*softmax)(fp4_partial *partials, fp4_scores *scores, size_t rows,
                    const fp4_tiles *values);
    /* Adds `part` to `total`, after bringing both to the greater of their maxima. */
    void (*merge)(fp4_partial *total, const fp4_partial *part, size_t size);
    /* Stores floats, none of them NaN, in the output's type. */
    void (*narrow)(uint8_t *dst, fp4_dtype dtype, const float *src, size_t size);
} fp4_softmax_kernels;

/* plain.h has these, in C that compilers vectorize, and says what each does. */
typedef struct fp4_plain_kernels {
    float (*to_int8)(int8_t *codes, int32_t *code_sum, const float *values, size_t size);
    void (*scale)(float *row, float factor, size_t size);
    void (*scale_each)(float *row, const float *factors, size_t size);
    void (*widen_tile)(float *rows, const uint8_t *tile, fp4_tile_format format);
    void (*centre)(int8_t *centre, float *rows, size_t count, size_t size);
    void (*quantize_tile)(uint8_t *tile, fp4_tile_format format, const float *rows);
    uint32_t (*visible_tiles)(const float *mask, size_t tiles);
    void (*add_mask)(float *scores, const float *mask);
} fp4_plain_kernels;

typedef struct fp4_attention_kernels {
    const fp4_attention_gemms *gemms;
    const fp4_softmax_kernels *softmax;
    const fp4_plain_kernels *plain;
} fp4_attention_kernels;

/* The backend must be available. */
fp4_attention_kernels fp4_attention_kernels_for(fp4_backend backend);

#endif
