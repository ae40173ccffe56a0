#include "support/attention.h"

#include <stdlib.h>

size_t query_width(const prompt *p)
{
    return p->heads * p->config.head_size;
}

size_t key_width(const prompt *p)
{
    return p->config.kv_heads * p->config.head_size;
}

size_t value_width(const prompt *p)
{
    return p->config.kv_heads * p->config.value_size;
}

size_t output_width(const prompt *p)
{
    return p->heads * p->config.value_size;
}

static float *zeros(size_t count)
{
    float *values = calloc(count, sizeof *values);

    assert_non_null(values);
    return values;
}

/* Sums of four uniform numbers: nearly Gaussian, with a deviation of 1.15, in steps of 1/16. */
static float *noise(rng *r, size_t count)
{
    float *values = zeros(count);

    for (size_t i = 0; i < count; i++) {
        const uint64_t bits = random_bits(r);

        values[i] = (float)((bits & 31) + (bits >> 8 & 31) + (bits >> 16 & 31) + (bits >> 24 & 31));
        values[i] = (values[i] - 62) / 16;
    }
    return values;
}

prompt prompt_new(uint64_t seed, fp4_kv_config config, size_t heads, size_t tokens)
{
    rng r = {seed};
    prompt p = {.config = config, .heads = heads, .tokens = tokens};

    if (config.value_size == 0)
        p.config.value_size = config.head_size;
    if (config.capacity == 0)
        p.config.capacity = tokens;
    p.queries = noise(&r, tokens * query_width(&p));
    p.keys = noise(&r, tokens * key_width(&p));
    p.values = noise(&r, tokens * value_width(&p));

    float *offsets = noise(&r, key_width(&p));
    for (size_t i = key_width(&p); i < tokens * key_width(&p); i++)
        p.keys[i] += 3 * offsets[i % key_width(&p)];
    free(offsets);
    return p;
}

void prompt_free(prompt p)
{
    free(p.queries);
    free(p.keys);
    free(p.values);
}

float *output_new(const prompt *p)
{
    return zeros(p->tokens * output_width(p));
}

fp4_kv_cache *cache_new(fp4_kv_config config)
{
    fp4_kv_cache *cache;

    assert_ok(fp4_kv_create(&cache, &config));
    return cache;
}

static fp4_kv_sequence with_mask(fp4_kv_sequence sequence, const prompt *p)
{
    if (p->mask) {
        sequence.mask = p->mask + sequence.position * p->tokens;
        sequence.mask_stride = p->tokens * sizeof(float);
    }
    return sequence;
}

fp4_status append_part(fp4_kv_cache *cache, const prompt *p, fp4_kv_sequence sequence)
{
    return fp4_kv_append(cache, &sequence, 1, p->keys + sequence.position * key_width(p),
                         p->values + sequence.position * value_width(p), NULL);
}

fp4_status attend_part(float *output, const fp4_kv_cache *cache, const prompt *p,
                       fp4_kv_sequence sequence, const fp4_attention_options *options)
{
    const size_t first = sequence.position;

    sequence = with_mask(sequence, p);
    return fp4_attend(output + first * output_width(p), p->queries + first * query_width(p),
                      p->heads, cache, &sequence, 1, options);
}

fp4_status decode_part(float *output, fp4_kv_cache *cache, const prompt *p,
                       fp4_kv_sequence sequence, const fp4_attention_options *options)
{
    const size_t first = sequence.position;

    sequence = with_mask(sequence, p);
    return fp4_append_and_attend(output + first * output_width(p),
                                 p->queries + first * query_width(p),
                                 p->keys + first * key_width(p), p->values + first * value_width(p),
                                 p->heads, cache, &sequence, 1, options);
}

static bool sees(size_t query, size_t token, const fp4_attention_options *options)
{
    const size_t distance = query > token ? query - token : token - query;

    if (token > query && !options->is_bidirectional)
        return false;
    return options->window == 0 || distance < options->window || token < options->sink_tokens;
}

static double weight_of(const prompt *p, size_t query, size_t head, size_t token,
                        const fp4_attention_options *options)
{
    const size_t size = p->config.head_size;
    const float *q = p->queries + query * query_width(p) + head * size;
    const float *k = p->keys + token * key_width(p) + head * p->config.kv_heads / p->heads * size;
    double score = 0;

    if (!sees(query, token, options))
        return 0;
    for (size_t c = 0; c < size; c++)
        score += (double)q[c] * (double)k[c];
    score *= options->scale != 0 ? (double)options->scale : 1 / sqrt((double)size);
    if (options->soft_cap != 0)
        score = (double)options->soft_cap * tanh(score / (double)options->soft_cap);
    return exp(score + (p->mask ? (double)p->mask[query * p->tokens + token] : 0));
}

static void attend_exactly(double *output, const prompt *p, size_t query, size_t head,
                           const fp4_attention_options *options)
{
    const size_t size = p->config.value_size;
    double sum = options->sinks ? exp((double)options->sinks[head]) : 0;

    for (size_t token = 0; token < p->tokens; token++) {
        const double weight = weight_of(p, query, head, token, options);
        const float *v =
            p->values + token * value_width(p) + head * p->config.kv_heads / p->heads * size;

        sum += weight;
        for (size_t c = 0; weight > 0 && c < size; c++)
            output[c] += weight * (double)v[c];
    }
    for (size_t c = 0; sum > 0 && c < size; c++)
        output[c] /= sum;
}

double attention_error(const float *output, const prompt *p, size_t first,
                       const fp4_attention_options *options)
{
    const size_t size = p->config.value_size;
    double error = 0;
    double signal = 0;

    for (size_t row = first * p->heads; row < p->tokens * p->heads; row++) {
        double expected[FP4_KV_MAX_HEAD_SIZE] = {0};

        attend_exactly(expected, p, row / p->heads, row % p->heads, options);
        for (size_t c = 0; c < size; c++) {
            const double difference = (double)output[row * size + c] - expected[c];

            error += difference * difference;
            signal += expected[c] * expected[c];
        }
    }
    return sqrt(error / signal);
}
