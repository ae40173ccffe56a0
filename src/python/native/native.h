/* What the Python package needs from C beyond the library's own calls. It checks the arguments. */
#ifndef FP4_PYTHON_NATIVE_H
#define FP4_PYTHON_NATIVE_H

#include <fp4/fp4.h>

/*
 * The `run` of an fp4_parallel_for. `pool` points to an int: the number of threads, or 0 for
 * OpenMP's. They are OpenMP's threads because PyTorch's are, and two pools would fight for cores.
 */
FP4_API void fp4_python_run(void *pool, fp4_task *task, void *job, size_t count);

FP4_API int fp4_python_count_threads(const int *pool);

/* Ends the calling thread's idle workers. After a fork, OpenMP would wait for them for ever. */
FP4_API void fp4_python_stop_threads(void);

/* Waking other threads takes longer than working through fewer values. */
#define FP4_PYTHON_LEAST_SHARED_VALUES ((size_t)1 << 15)

typedef struct fp4_python_norm {
    const float *weight; /* NULL for no norm */
    size_t size;
    float epsilon;
} fp4_python_norm;

/* Computes y = x / sqrt(mean(x^2) + epsilon) * weight over each dense row. `y` may be `x`. */
FP4_API void fp4_python_rms_norm(float *y, const float *x, size_t rows, const fp4_python_norm *norm,
                                 const int *pool);

typedef struct fp4_python_linear {
    const fp4_weights *weights;
    const fp4_matmul_options *options;
} fp4_python_linear;

/* One of Llama's decoder layers. The options of `output` and `down` add to the residual stream. */
typedef struct fp4_python_layer {
    size_t head_size;
    float score_scale;
    fp4_python_norm attention_norm;
    fp4_python_norm query_norm;
    fp4_python_norm key_norm;
    fp4_python_norm mlp_norm;
    fp4_python_linear query;
    fp4_python_linear key;
    fp4_python_linear value;
    fp4_python_linear output;
    fp4_python_linear glu; /* its weights are NULL if the caller runs the MLP, as for an MoE */
    fp4_python_linear down;
    bool shares_inputs; /* one conversion of the activations serves query, key and value */
    int *pool;
} fp4_python_layer;

/* The tokens of a call: as many for each sequence. */
typedef struct fp4_python_tokens {
    const float *x;
    const float *cosines; /* of RoPE: [positions][head_size], for one sequence or for each */
    const float *sines;
    size_t positions;
    bool is_causal;
} fp4_python_tokens;

/* Returns how many floats of scratch the layer needs for each token. */
FP4_API size_t fp4_python_layer_scratch(const fp4_python_layer *layer);

/* Runs the layer, and appends to its KV cache. Without a GLU, `y` lacks the MLP's part. */
FP4_API fp4_status fp4_python_run_layer(float *y, float *scratch, const fp4_python_layer *layer,
                                        const fp4_python_tokens *tokens, fp4_kv_cache *cache,
                                        const fp4_kv_sequence *sequences, size_t count);

#endif
