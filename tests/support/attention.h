/* One sequence's queries, keys and values, and attention over them in float64. */
#ifndef TESTS_ATTENTION_H
#define TESTS_ATTENTION_H

#include "support/harness.h"
#include "support/random.h"

#define KV_TYPE_COUNT ((size_t)4)

/* Goes round the types. */
static inline fp4_kv_type kv_type(size_t index)
{
    static const fp4_kv_type types[] = {FP4_KV_4_BITS, FP4_KV_8_BITS, FP4_KV_BF16, FP4_KV_5_BITS};

    return types[index % KV_TYPE_COUNT];
}

/* Arrays are dense [token][head][channel], of floats that bf16 and f16 both hold exactly. */
typedef struct prompt {
    fp4_kv_config config; /* with a value_size and a capacity */
    size_t heads;
    size_t tokens;
    float *queries;
    float *keys;
    float *values;
    const float *mask; /* NULL, or [token][token] */
} prompt;

/* Keys share an offset, and the first is unlike the rest, as in real models. */
prompt prompt_new(uint64_t seed, fp4_kv_config config, size_t heads, size_t tokens);
void prompt_free(prompt p);

/* Floats for each token. */
size_t query_width(const prompt *p);
size_t key_width(const prompt *p);
size_t value_width(const prompt *p);
size_t output_width(const prompt *p);

/* Zeros, with room for every token's output. The caller frees it. */
float *output_new(const prompt *p);

fp4_kv_cache *cache_new(fp4_kv_config config);

/* These take the tokens, and the part of the mask, that the sequence's position and count name. */
fp4_status append_part(fp4_kv_cache *cache, const prompt *p, fp4_kv_sequence sequence);
fp4_status attend_part(float *output, const fp4_kv_cache *cache, const prompt *p,
                       fp4_kv_sequence sequence, const fp4_attention_options *options);
fp4_status decode_part(float *output, fp4_kv_cache *cache, const prompt *p,
                       fp4_kv_sequence sequence, const fp4_attention_options *options);

/* The RMS error of the outputs of the tokens from `first` on, over the RMS of the true ones. */
double attention_error(const float *output, const prompt *p, size_t first,
                       const fp4_attention_options *options);

#endif
