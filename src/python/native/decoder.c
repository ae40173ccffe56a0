/*
 * A whole decoder layer in one call. Streaming a layer's weights evicts the interpreter from the
 * CPU's caches, so a return to Python between two matmuls costs as much as a small one of them.
 */
#include "python/native/native.h"

#include "base/try.h"

#include <stdlib.h>
#include <string.h>

static size_t outputs_of(fp4_python_linear linear)
{
    return linear.weights ? fp4_weights_describe(linear.weights)->rows : 0;
}

static fp4_status multiply(float *y, const float *x, size_t rows, fp4_python_linear linear)
{
    return fp4_matmul(y, x, rows, linear.weights, linear.options);
}

static fp4_status multiply_prepared(float *y, const fp4_activations *x, fp4_python_linear linear)
{
    return fp4_matmul_rows(y, x, linear.weights, 0, outputs_of(linear), linear.options);
}

static fp4_status project(float *queries, float *keys, float *values, const float *x, size_t rows,
                          const fp4_python_layer *layer)
{
    const size_t cols = layer->attention_norm.size;
    fp4_matmul_options options = *layer->query.options;
    const fp4_activations *prepared;

    if (!layer->shares_inputs) {
        FP4_TRY(multiply(queries, x, rows, layer->query));
        FP4_TRY(multiply(keys, x, rows, layer->key));
        return multiply(values, x, rows, layer->value);
    }
    FP4_TRY(fp4_workspace_size(&options.workspace_bytes, rows, cols, &options));
    FP4_NEED(options.workspace = malloc(options.workspace_bytes));

    fp4_status status = fp4_activations_prepare(&prepared, x, rows, cols, &options);
    if (status == FP4_OK)
        status = multiply_prepared(queries, prepared, layer->query);
    if (status == FP4_OK)
        status = multiply_prepared(keys, prepared, layer->key);
    if (status == FP4_OK)
        status = multiply_prepared(values, prepared, layer->value);
    free(options.workspace);
    return status;
}

/* Each channel of a head's first half pairs with one of its second. */
static void rotate_head(float *restrict head, size_t half, const float *cosines, const float *sines)
{
    for (size_t i = 0; i < half; i++) {
        const float first = head[i];
        const float second = head[half + i];

        head[i] = first * cosines[i] - second * sines[i];
        head[half + i] = second * cosines[half + i] + first * sines[half + i];
    }
}

/* Gives queries or keys their norm, if they have one, and then their position. */
static void finish_heads(float *x, size_t rows, size_t width, const fp4_python_norm *norm,
                         const fp4_python_layer *layer, const fp4_python_tokens *tokens)
{
    const size_t size = layer->head_size;

    if (norm->weight)
        fp4_python_rms_norm(x, x, rows * width / size, norm, layer->pool);
#pragma omp parallel for if (rows * width >= FP4_PYTHON_LEAST_SHARED_VALUES)                       \
    num_threads(fp4_python_count_threads(layer->pool))
    for (size_t row = 0; row < rows; row++) {
        const size_t angles = row % tokens->positions * size;

        for (size_t first = row * width; first < (row + 1) * width; first += size)
            rotate_head(x + first, size / 2, tokens->cosines + angles, tokens->sines + angles);
    }
}

size_t fp4_python_layer_scratch(const fp4_python_layer *layer)
{
    const size_t attention = 2 * outputs_of(layer->query) + 2 * outputs_of(layer->key);
    const size_t mlp = outputs_of(layer->glu);

    return layer->attention_norm.size + (attention > mlp ? attention : mlp);
}

static fp4_status add_attention(float *y, float *scratch, const fp4_python_layer *layer,
                                const fp4_python_tokens *tokens, fp4_kv_cache *cache,
                                const fp4_kv_sequence *sequences, size_t count)
{
    const fp4_attention_options options = {.scale = layer->score_scale,
                                           .is_bidirectional = !tokens->is_causal,
                                           .parallel_for = {fp4_python_run, layer->pool}};
    const size_t rows = count * sequences->count;
    const size_t width = outputs_of(layer->query);
    const size_t kv_width = outputs_of(layer->key);
    float *normalized = scratch;
    float *queries = normalized + rows * layer->attention_norm.size;
    float *keys = queries + rows * width;
    float *values = keys + rows * kv_width;
    float *attended = values + rows * kv_width;

    fp4_python_rms_norm(normalized, tokens->x, rows, &layer->attention_norm, layer->pool);
    FP4_TRY(project(queries, keys, values, normalized, rows, layer));
    finish_heads(queries, rows, width, &layer->query_norm, layer, tokens);
    finish_heads(keys, rows, kv_width, &layer->key_norm, layer, tokens);
    FP4_TRY(fp4_append_and_attend(attended, queries, keys, values, width / layer->head_size, cache,
                                  sequences, count, &options));
    return multiply(y, attended, rows, layer->output);
}

static fp4_status add_mlp(float *y, float *scratch, const fp4_python_layer *layer, size_t rows)
{
    float *normalized = scratch;
    float *gated = normalized + rows * layer->mlp_norm.size;

    fp4_python_rms_norm(normalized, y, rows, &layer->mlp_norm, layer->pool);
    FP4_TRY(multiply(gated, normalized, rows, layer->glu));
    return multiply(y, gated, rows, layer->down);
}

fp4_status fp4_python_run_layer(float *y, float *scratch, const fp4_python_layer *layer,
                                const fp4_python_tokens *tokens, fp4_kv_cache *cache,
                                const fp4_kv_sequence *sequences, size_t count)
{
    const size_t rows = count * sequences->count;
    const size_t size = layer->attention_norm.size;

#pragma omp parallel for if (rows * size >= FP4_PYTHON_LEAST_SHARED_VALUES)                        \
    num_threads(fp4_python_count_threads(layer->pool))
    for (size_t first = 0; first < rows * size; first += size)
        memcpy(y + first, tokens->x + first, size * sizeof *y);
    FP4_TRY(add_attention(y, scratch, layer, tokens, cache, sequences, count));
    return layer->glu.weights ? add_mlp(y, scratch, layer, rows) : FP4_OK;
}
