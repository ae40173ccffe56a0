/*
 * Matmul with quantized weights: GEMM, GEMV, fused GLUs and mixtures of experts (MoE).
 *
 * An output depends on its own row of activations and its own row of weights alone, so its bits are
 * the same in any batch. NaN or Inf among the activations gives FP4_ERROR_NOT_FINITE. An invalid
 * block scale makes NaN of every output that it has a part in.
 */
#ifndef FP4_MATMUL_H
#define FP4_MATMUL_H

#include <fp4/execution.h>
#include <fp4/quantize.h>
#include <fp4/status.h>
#include <fp4/tensor.h>
#include <fp4/version.h>
#include <fp4/weights.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

FP4_BEGIN_DECLS

/* What a matmul converts its activations to. */
typedef enum fp4_activation_kind {
    FP4_ACT_FLOAT = 0,     /* float32: no quantization error */
    FP4_ACT_INT8 = 1,      /* int8, with a float32 scale for each 32 values */
    FP4_ACT_QUANTIZED = 2, /* activation_format, as fp4_quantize() stores a row; not 2-D */
    FP4_ACT_INT8_FAST = 3  /* int8, with a scale for each 128 values: the fastest, and coarser */
} fp4_activation_kind;

/* A gated linear unit, as a function of a gate g and an up projection u. */
typedef enum fp4_glu_function {
    FP4_GLU_NONE = 0,
    FP4_GLU_SWIGLU = 1,  /* g * sigmoid(g) * u */
    FP4_GLU_GPT_OSS = 2, /* g * sigmoid(1.702 * g) * (u + 1) */
    FP4_GLU_GEGLU = 3    /* gelu(g) * u, in the tanh form that Gemma uses */
} fp4_glu_function;

/*
 * Fuses a GLU into the matmul. The weights and any bias have a row for each gate and one for each
 * up projection, and y has half as many columns. With fp4_weights_pack_concat(),
 * is_interleaved must be false, and one of the tensors must end with the last gate row.
 */
typedef struct fp4_glu {
    fp4_glu_function function;
    bool is_interleaved; /* gates and up projections take turns; otherwise all gates come first */
    /*
     * Clamps a finite g to at most this, and u to between its negative and this. 0 means no clamp,
     * or 7 for FP4_GLU_GPT_OSS.
     */
    float limit;
} fp4_glu;

/*
 * The up projections of a GLU, where they are weights of their own. The call's weights, bias and
 * scales are then those of the gates alone, and y has a column for each of their rows.
 */
typedef struct fp4_up_projection {
    fp4_weights *const *weights; /* one, or one for each expert; of the gates' shape */
    const float *bias;           /* these two are as in the options */
    const float *scales;
} fp4_up_projection;

typedef struct fp4_matmul_options {
    /* The activations. */
    fp4_activation_kind activations;
    fp4_dtype dtype; /* of x */
    size_t x_stride; /* bytes from one row of x to the next; 0 means dense */

    /* For FP4_ACT_QUANTIZED only. The format need not be that of the weights. */
    fp4_format activation_format;
    fp4_scale_rule activation_rule;
    float activation_scale; /* a fixed tensor scale, which can saturate; 0 gives each row its own */

    /* Applied to x first. It must be the rotation that the weights were quantized with. */
    fp4_rotation rotation;

    /* The result. */
    size_t y_stride;   /* bytes from one row of y to the next; 0 means dense */
    const float *bias; /* NULL, or one value for each row of the weights, added to its output */
    bool accumulate;   /* add all that to what y holds */

    /* Memory for this call alone; fp4_workspace_size() says how much. With NULL, it allocates. */
    void *workspace;
    size_t workspace_bytes;

    fp4_backend backend;
    fp4_parallel_for parallel_for;

    /* More of the result. */
    fp4_dtype y_dtype; /* a float32 result is rounded to this, last of all */
    fp4_glu glu;       /* after the bias, and before accumulating */
    fp4_up_projection up;
    /*
     * NULL, or a factor on the weights' tensor scale: one, or one for each expert. NaN and Inf
     * reach the outputs.
     */
    const float *scales;
    fp4_reserved reserved;
} fp4_matmul_options;

/*
 * Computes the workspace for up to m rows of up to `cols` activations, of the kind that the options
 * name.
 */
FP4_API fp4_status fp4_workspace_size(size_t *bytes, size_t m, size_t cols,
                                      const fp4_matmul_options *options);

/*
 * Multiplies activations by weights: y[m][rows] = x[m][cols] times the transpose of
 * weights[rows][cols].
 */
FP4_API fp4_status fp4_matmul(void *y, const void *x, size_t m, const fp4_weights *weights,
                              const fp4_matmul_options *options);

/*
 * fp4_matmul() in two steps: to use the same activations with several weights, to split the outputs
 * among threads yourself, or to use only the filled rows of a cache. The bits are the same.
 */

/* A pointer to this is a handle, not an address: copy all its bits, and do nothing else with it. */
typedef struct fp4_activations fp4_activations;

/*
 * Converts x[m][cols], as the options for the activations say. The result lives in the workspace,
 * which is required here, until that is moved, freed or given to another call. It suits any weights
 * with as many columns, on any backend, and threads may share it. On failure *activations is NULL.
 *
 * Once another call has written over any of it, even a call that failed or that prepared new
 * activations, fp4_matmul_rows() gives FP4_ERROR_STALE_ACTIVATIONS for the old handle. Handles into
 * one workspace repeat only after 2^24 preparations, or after 2^8 where pointers have 32 bits or
 * use their top 16. Freeing the workspace, or writing to it yourself, may go unnoticed.
 */
FP4_API fp4_status fp4_activations_prepare(const fp4_activations **activations, const void *x,
                                           size_t m, size_t cols,
                                           const fp4_matmul_options *options);

/*
 * Writes the columns of y that belong to a range of the weights' rows. y and the bias are those of
 * the whole matmul, so threads pass the same ones; a given y_stride need only cover the range.
 * Ranges that start at a multiple of FP4_MATMUL_ROW_STEP waste no work. The options for the
 * activations and the workspace are not used. With a GLU, the range counts the columns of y.
 */
FP4_API fp4_status fp4_matmul_rows(void *y, const fp4_activations *activations,
                                   const fp4_weights *weights, size_t first_row, size_t row_count,
                                   const fp4_matmul_options *options);

#define FP4_MATMUL_ROW_STEP 32

/*
 * The choice of no expert, as for padding, a dropped token, or an expert on another machine. Its
 * row of y is left as it is.
 */
#define FP4_NO_EXPERT (-1)

/* A mixture of experts, and each token's choices among them. */
typedef struct fp4_routing {
    /* Of one shape. Those that nobody chose may be NULL, but not all. */
    fp4_weights *const *experts;
    size_t expert_count;
    const int32_t *choices; /* [m][choices_per_token]: indexes into `experts` */
    size_t choices_per_token;
    bool input_per_choice; /* x has a row for each choice, as for a down projection */
    size_t choices_stride; /* bytes from one token's choices to the next; 0 means dense */
    /* NULL, or the router's weight for each choice: [m][choices_per_token], dense. */
    const float *weights;
} fp4_routing;

/*
 * Multiplies each of m tokens by each expert that it chose, into y[m][choices_per_token][rows],
 * with the bits that fp4_matmul() gives. x is [m][cols], or [m][choices_per_token][cols] with
 * input_per_choice. A bias is [expert_count][rows]. The workspace is that for m * choices_per_token
 * rows. The weights of an expert that no token chose are not read.
 *
 * With routing->weights, y is [m][rows] in float32: each token's weighted sum over its choices. It
 * starts from 0, or with .accumulate from what y holds, and takes one FMA for each choice, in order
 * of the experts' indexes. NaN or Inf as the weight of a chosen expert gives FP4_ERROR_NOT_FINITE.
 */
FP4_API fp4_status fp4_matmul_experts(void *y, const void *x, size_t m, const fp4_routing *routing,
                                      const fp4_matmul_options *options);

typedef struct fp4_weighted_sum_options {
    size_t x_stride; /* bytes from one row of x to the next; 0 means dense */
    size_t y_stride; /* likewise */
    /* Go on from what y holds. Pages of rows, taken in order, then give the bits of one call. */
    bool accumulate;
    fp4_backend backend;
    fp4_parallel_for parallel_for;
    fp4_reserved reserved;
} fp4_weighted_sum_options;

/*
 * Computes m weighted sums of a tensor's rows, as attention does with its values: y[m][cols] =
 * x[m][rows] times tensor[rows][cols]. Each output is a chain of fused multiply-adds down a column
 * of what fp4_dequantize() gives.
 */
FP4_API fp4_status fp4_weighted_sum(float *y, const float *x, size_t m, const fp4_tensor *tensor,
                                    const fp4_weighted_sum_options *options);

FP4_END_DECLS

#endif
