/* Attention's arithmetic in plain C, which every backend matches bit for bit. */
#include "base/exp.h"

#define KERNEL_ISA scalar
#include "kernel/attention/plain.h"

static float larger(float a, float b)
{
    return a > b ? a : b;
}

static float add_parts(float parts[FP4_SUM_PARTS])
{
    for (size_t half = FP4_SUM_PARTS / 2; half > 0; half /= 2)
        for (size_t i = 0; i < half; i++)
            parts[i] += parts[i + half];
    return parts[0];
}

static void centre_offsets(fp4_scores *scores, const fp4_queries *queries,
                           const int8_t *const *centres, size_t count, size_t size)
{
    for (size_t i = 0; i < count; i++) {
        for (size_t row = 0; row < queries->rows; row++) {
            float parts[FP4_SUM_PARTS] = {0};

            for (size_t c = 0; c < size; c++)
                parts[c % FP4_SUM_PARTS] =
                    fp4_fma(queries->values[row][c], centres[i][c], parts[c % FP4_SUM_PARTS]);
            scores->offsets[i][row] = add_parts(parts) * fp4_centre_scale(centres[i], size);
        }
    }
}

static float score(const fp4_queries *queries, size_t row, const fp4_tiles *keys, size_t token,
                   const fp4_scores *scores)
{
    const uint8_t *tile = keys->data[token / FP4_TILE];
    const size_t lane = token % FP4_TILE;
    int32_t dot = 0;

    if (keys->format.type == FP4_KV_BF16) {
        float sum = 0;

        for (size_t c = 0; c < keys->format.size; c++)
            sum =
                fp4_fma(queries->values[row][c], fp4_tile_value(tile, keys->format, lane, c), sum);
        return sum;
    }
    for (size_t c = 0; c < keys->format.size; c++)
        dot += queries->codes[row][c] * fp4_tile_integer(tile, keys->format, lane, c);
    return fp4_fma((float)dot, queries->scales[row] * fp4_tile_scale(tile, lane),
                   scores->offsets[token / FP4_TILE][row]);
}

static void score_keys(fp4_scores *scores, const fp4_queries *queries, const fp4_tiles *keys)
{
    for (size_t row = 0; row < queries->rows; row++)
        for (size_t token = 0; token < keys->count * FP4_TILE; token++)
            scores->values[row][token] = score(queries, row, keys, token, scores);
}

/* tanh(x) is 1 - 2 / (exp(2x) + 1). */
static void soft_cap(float *scores, size_t count, float cap)
{
    for (size_t i = 0; i < count; i++)
        scores[i] = cap - 2 * cap / (fp4_exp(scores[i] * (2 / cap)) + 1);
}

static float weight_of(float score, float max)
{
    return score - max < FP4_LEAST_SCORE ? 0 : fp4_exp(score - max);
}

/* Returns the scale of the codes. */
static float quantize_weights(int8_t *codes, float *weights, const uint8_t *values)
{
    float max = FP4_TINY_WEIGHT;

    for (size_t i = 0; i < FP4_TILE; i++) {
        weights[i] *= fp4_tile_scale(values, i);
        max = larger(max, weights[i]);
    }
    for (size_t i = 0; i < FP4_TILE; i++)
        codes[i] = nearest_int8(weights[i] * (FP4_TOP_WEIGHT / max));
    return max * (1 / FP4_TOP_WEIGHT);
}

static void softmax(fp4_partial *partials, fp4_scores *scores, size_t rows, const fp4_tiles *values)
{
    for (size_t row = 0; row < rows; row++) {
        float *weights = scores->values[row];
        float parts[FP4_SUM_PARTS] = {0};
        float max = FP4_NO_SCORE;

        for (size_t i = 0; i < values->count * FP4_TILE; i++)
            max = larger(max, weights[i]);
        for (size_t i = 0; i < values->count * FP4_TILE; i++) {
            weights[i] = weight_of(weights[i], max);
            parts[i % FP4_SUM_PARTS] += weights[i];
        }
        partials[row].max = max;
        partials[row].sum = add_parts(parts);
        for (size_t i = 0; values->format.type != FP4_KV_BF16 && i < values->count; i++)
            scores->scales[row][i] = quantize_weights(scores->codes[row] + i * FP4_TILE,
                                                      weights + i * FP4_TILE, values->data[i]);
    }
}

static float weigh_channel(const fp4_scores *weights, size_t row, const fp4_tiles *values,
                           size_t channel)
{
    float sum = 0;

    for (size_t i = 0; i < values->count; i++) {
        const uint8_t *tile = values->data[i];
        int32_t dot = 0;

        if (values->format.type == FP4_KV_BF16) {
            for (size_t t = 0; t < FP4_TILE; t++)
                sum = fp4_fma(weights->values[row][i * FP4_TILE + t],
                              fp4_tile_value(tile, values->format, t, channel), sum);
            continue;
        }
        for (size_t t = 0; t < FP4_TILE; t++)
            dot += weights->codes[row][i * FP4_TILE + t] *
                   fp4_tile_integer(tile, values->format, t, channel);
        sum = fp4_fma((float)dot, weights->scales[row][i], sum);
    }
    return sum;
}

static void weigh_values(fp4_partial *partials, const fp4_scores *weights, size_t rows,
                         const fp4_tiles *values)
{
    for (size_t row = 0; row < rows; row++)
        for (size_t c = 0; c < values->format.size; c++)
            partials[row].values[c] = weigh_channel(weights, row, values, c);
}

static void merge(fp4_partial *total, const fp4_partial *part, size_t size)
{
    const float max = larger(total->max, part->max);
    const float of_total = weight_of(total->max, max);
    const float of_part = weight_of(part->max, max);

    for (size_t c = 0; c < size; c++)
        total->values[c] = total->values[c] * of_total + part->values[c] * of_part;
    total->sum = total->sum * of_total + part->sum * of_part;
    total->max = max;
}

static void narrow(uint8_t *dst, fp4_dtype dtype, const float *src, size_t size)
{
    for (size_t c = 0; c < size; c++)
        fp4_store_value(dst, dtype, c, src[c]);
}

const fp4_attention_gemms fp4_scalar_attention_gemms = {score_keys, weigh_values};
const fp4_softmax_kernels fp4_scalar_softmax_kernels = {centre_offsets, soft_cap, softmax, merge,
                                                        narrow};
