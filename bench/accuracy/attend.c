/* For kv_cache.py, which loads this as a module to run a model's attention on libfp4. */
#include <fp4/fp4.h>

fp4_status attend(float *output, const float *queries, const float *keys, const float *values,
                  const size_t shape[4], float scale, fp4_kv_type key_type, fp4_kv_type value_type);

/* `shape` is the tokens, the heads, the KV heads and their size. The bits are those of decoding. */
fp4_status attend(float *output, const float *queries, const float *keys, const float *values,
                  const size_t shape[4], float scale, fp4_kv_type key_type, fp4_kv_type value_type)
{
    const fp4_kv_config config = {.kv_heads = shape[2],
                                  .head_size = shape[3],
                                  .key_type = key_type,
                                  .value_type = value_type,
                                  .capacity = shape[0]};
    fp4_kv_cache *cache;
    fp4_status status = fp4_kv_create(&cache, &config);

    if (status == FP4_OK)
        status = fp4_append_and_attend(output, queries, keys, values, shape[1], cache,
                                       &(fp4_kv_sequence){.count = shape[0]}, 1,
                                       &(fp4_attention_options){.scale = scale});
    fp4_kv_free(cache);
    return status;
}
