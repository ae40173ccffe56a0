/* Attention against float64, and its bits under every way of running it. */
#include "support/attention.h"
#include "support/buffers.h"
#include "support/family.h"
#include "support/host_mode.h"
#include "support/pool.h"

#include "codec/dtype.h"

#include <stdlib.h>
#include <string.h>

#define MAX_HEADS  12
#define MAX_BLOCKS 128

static const float sinks[MAX_HEADS] = {2, -1, 5, 0, -INFINITY, 3, 1, 4, -30, 9, 0.5F, 6};

/* Heads, the cache's heads, and their sizes. Some need padding, and rotate in several parts. */
static const size_t shapes[][4] = {{4, 1, 64, 64},  {2, 2, 128, 128}, {3, 1, 80, 48},
                                   {11, 1, 32, 20}, {1, 1, 256, 256}, {4, 2, 192, 96}};

static const fp4_attention_options variants[] = {
    {.scale = 0},
    {.scale = 0.05F, .sinks = sinks},
    {.soft_cap = 3},
    {.window = 101},
    {.window = 45, .sink_tokens = 35},
    {.window = 1},
    {.is_bidirectional = true},
    {.is_bidirectional = true, .window = 40, .sink_tokens = 70},
};

static prompt shaped_prompt(size_t seed, fp4_kv_type keys, fp4_kv_type values, size_t tokens)
{
    const size_t *shape = shapes[seed % COUNT_OF(shapes)];
    const fp4_kv_config config = {.kv_heads = shape[1],
                                  .head_size = shape[2],
                                  .value_size = shape[3],
                                  .key_type = keys,
                                  .value_type = values};

    return prompt_new(seed, config, shape[0], tokens);
}

/* Appends the tokens before `first`, and attends with the rest, so many at a time. */
static float *run(const prompt *p, size_t first, size_t batch, fp4_attention_options options)
{
    fp4_kv_cache *cache = cache_new(p->config);
    float *output = output_new(p);
    int32_t table[MAX_BLOCKS];
    fp4_kv_sequence sequence = {.count = first, .block_table = table};

    if (p->config.page_tokens)
        sequence.block_count = p->config.capacity / p->config.page_tokens;
    for (size_t i = 0; i < sequence.block_count; i++)
        table[i] = (int32_t)(sequence.block_count - 1 - i);
    assert_ok(append_part(cache, p, sequence));
    for (sequence.position = first; sequence.position < p->tokens; sequence.position += batch) {
        sequence.count =
            p->tokens - sequence.position < batch ? p->tokens - sequence.position : batch;
        assert_ok(decode_part(output, cache, p, sequence, &options));
    }
    fp4_kv_free(cache);
    return output;
}

static fp4_attention_options on_backend(fp4_attention_options options)
{
    options.backend = backend_under_test();
    return options;
}

/* Frees `actual`. */
static void assert_same_output(float *actual, const float *expected, const prompt *p)
{
    assert_memory_equal(actual, expected, p->tokens * output_width(p) * sizeof(float));
    free(actual);
}

/*
 * The best 4-bit quantizer of Gaussians has an error of 0.1 of the signal, and 8 bits have under
 * 0.01. Scores here have a deviation of 1.3, which multiplies that, and a few rows are a small
 * sample.
 */
static double tolerance(const prompt *p)
{
    const double of_type[] = {[FP4_KV_4_BITS] = 0.18,
                              [FP4_KV_5_BITS] = 0.1,
                              [FP4_KV_8_BITS] = 0.015,
                              [FP4_KV_BF16] = 2e-6};

    return hypot(of_type[p->config.key_type], of_type[p->config.value_type]);
}

/* Also checks that the backend gives the bits of the scalar one. */
static void check_against_float64(const prompt *p, size_t first, fp4_attention_options options)
{
    float *output = run(p, first, p->tokens, on_backend(options));
    const double error = attention_error(output, p, first, &options);

    if (!(error < tolerance(p)))
        fail_msg("the error is %g with types %d and %d, and heads of %zu", error,
                 p->config.key_type, p->config.value_type, p->config.head_size);
    options.backend = FP4_BACKEND_SCALAR;
    if (backend_under_test() != FP4_BACKEND_SCALAR)
        assert_same_output(run(p, first, p->tokens, options), output, p);
    free(output);
}

TEST(every_type_agrees_with_float64_for_every_shape)
{
    for (size_t i = 0; i < 2 * KV_TYPE_COUNT * COUNT_OF(shapes); i++) {
        const size_t turn = i / COUNT_OF(shapes); /* Types meet themselves first, then others. */
        const prompt p = shaped_prompt(
            i, kv_type(turn), kv_type(turn < KV_TYPE_COUNT ? turn : turn + 1 + i % 3), 590 + i);

        check_against_float64(&p, p.tokens - 1 - i % 4, variants[0]);
        prompt_free(p);
    }
}

TEST(every_option_agrees_with_float64_from_the_first_token_on)
{
    for (size_t i = 0; i < 2 * COUNT_OF(variants); i++) {
        const fp4_kv_type type = i % 2 ? FP4_KV_8_BITS : FP4_KV_BF16;
        const prompt p = prompt_new(
            i,
            (fp4_kv_config){.kv_heads = 1, .head_size = 32, .key_type = type, .value_type = type},
            3, 150);

        check_against_float64(&p, 0, variants[i / 2]);
        prompt_free(p);
    }
}

/* Biases, with single tokens hidden, and whole tiles. One query sees nothing. */
static float *random_mask(size_t tokens)
{
    float *mask = malloc(tokens * tokens * sizeof *mask);
    rng r = {tokens};

    assert_non_null(mask);
    for (size_t i = 0; i < tokens * tokens; i++) {
        const size_t query = i / tokens;
        const bool hides = random_below(&r, 4) == 0 || (i % tokens / 32 + query / 3) % 3 == 0;

        mask[i] = (float)random_between(&r, -8, 8) / 4;
        if (hides || query == tokens - 2)
            mask[i] = query % 2 ? -INFINITY : -0x1.FEp127F;
    }
    return mask;
}

TEST(masks_agree_with_float64)
{
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        prompt p = shaped_prompt(i, kv_type(1 + i % 2), FP4_KV_BF16, 610);
        float *mask = random_mask(p.tokens);

        p.mask = mask;
        check_against_float64(&p, p.tokens - 7, variants[i]);
        free(mask);
        prompt_free(p);
    }
}

TEST(batches_and_pages_change_no_bit)
{
    static const size_t batches[] = {1, 3, 32, 45, 100};

    for (size_t i = 0; i < 6; i++) {
        const fp4_attention_options options = on_backend(variants[i]);
        prompt p = shaped_prompt(3 * i, kv_type(i), kv_type(i / 2), 620);
        float *expected = run(&p, 510, p.tokens, options);

        p.config.capacity = 768;
        p.config.page_tokens = 32 * (i % 4);
        p.config.rewind_tokens = 20 * i;
        assert_same_output(run(&p, 510, batches[i % COUNT_OF(batches)], options), expected, &p);
        free(expected);
        prompt_free(p);
    }
}

TEST(threads_change_no_bit)
{
    static const size_t batches[] = {1, 3, 8, 40};

    for (size_t i = 0; i < COUNT_OF(batches); i++) {
        const prompt p = prompt_new(i, (fp4_kv_config){.kv_heads = 2, .head_size = 32}, 6, 2626);
        const size_t first = p.tokens - batches[i] - 2;
        fp4_attention_options options =
            on_backend((fp4_attention_options){.window = i == 1 ? 2060 : 0, .sinks = sinks});
        float *expected = run(&p, first, batches[i], options);
        size_t tasks = 0;

        options.parallel_for = two_threads(&tasks);
        assert_same_output(run(&p, first, batches[i], options), expected, &p);
        assert_true(tasks > 3 * p.config.kv_heads); /* even one token's segments are shared out */
        free(expected);
        prompt_free(p);
    }
}

static void copy_rows(float *dst, const float *src, size_t first, size_t count, size_t width)
{
    memcpy(dst, src + first * width, count * width * sizeof *dst);
}

/* Prefill, decode and an idle sequence in one call, with a workspace of just the size asked for. */
TEST(sequences_in_one_call_give_the_bits_that_each_gives_alone)
{
    const fp4_kv_config config = {.kv_heads = 2, .head_size = 32, .sequences = 5, .capacity = 400};
    const fp4_kv_sequence sequences[] = {{.index = 3, .position = 95, .count = 66},
                                         {.index = 0, .position = 300, .count = 1},
                                         {.index = 4, .position = 9, .count = 0},
                                         {.index = 1, .position = 0, .count = 130},
                                         {.index = 2, .position = 62, .count = 5}};
    const prompt all = prompt_new(0, config, 6, 202);
    fp4_attention_options options = on_backend(variants[0]);
    fp4_kv_cache *cache = cache_new(config);
    float *expected = output_new(&all);
    float *output = output_new(&all);
    size_t token = 0;
    size_t tasks = 0;

    for (size_t i = 0; i < COUNT_OF(sequences); i++) {
        const fp4_kv_sequence s = sequences[i];
        const prompt p = prompt_new(i, config, all.heads, s.position + s.count);
        float *alone = run(&p, s.position, p.tokens, options);

        assert_ok(append_part(cache, &p, (fp4_kv_sequence){.index = s.index, .count = s.position}));
        copy_rows(all.queries + token * query_width(&p), p.queries, s.position, s.count,
                  query_width(&p));
        copy_rows(all.keys + token * key_width(&p), p.keys, s.position, s.count, key_width(&p));
        copy_rows(all.values + token * value_width(&p), p.values, s.position, s.count,
                  value_width(&p));
        copy_rows(expected + token * output_width(&p), alone, s.position, s.count,
                  output_width(&p));
        token += s.count;
        free(alone);
        prompt_free(p);
    }
    assert_ok(fp4_attention_workspace_size(&options.workspace_bytes, token, all.heads, cache));

    const guarded workspace = guarded_filled(options.workspace_bytes, 0xFF);
    options.workspace = workspace.data;
    options.parallel_for = two_threads(&tasks);
    assert_ok(fp4_append_and_attend(output, all.queries, all.keys, all.values, all.heads, cache,
                                    sequences, COUNT_OF(sequences), &options));
    assert_same_output(output, expected, &all);
    guarded_free(workspace);
    fp4_kv_free(cache);
    free(expected);
    prompt_free(all);
}

TEST(attending_later_gives_the_bits_of_the_fused_call)
{
    const prompt p = shaped_prompt(0, FP4_KV_4_BITS, FP4_KV_4_BITS, 200);
    const fp4_attention_options options = on_backend(variants[0]);
    fp4_kv_cache *cache = cache_new(p.config);
    float *expected = run(&p, 168, p.tokens, options);
    float *output = output_new(&p);

    assert_ok(append_part(cache, &p, (fp4_kv_sequence){.count = p.tokens}));
    assert_runs_on(
        backend_under_test(),
        attend_part(output, cache, &p, (fp4_kv_sequence){.position = 168, .count = 32}, &options));
    assert_same_output(output, expected, &p);
    fp4_kv_free(cache);
    free(expected);
    prompt_free(p);
}

TEST(cross_attention_takes_any_number_of_queries)
{
    const prompt p = shaped_prompt(2, FP4_KV_8_BITS, FP4_KV_8_BITS, 128);
    const fp4_attention_options options =
        on_backend((fp4_attention_options){.is_bidirectional = true});
    const fp4_kv_sequence queries = {.position = p.tokens, .count = p.tokens};
    fp4_kv_cache *cache = cache_new(p.config);
    float *output = output_new(&p);

    assert_ok(append_part(cache, &p, (fp4_kv_sequence){.count = p.tokens}));
    assert_ok(fp4_attend(output, p.queries, p.heads, cache, &queries, 1, &options));
    assert_true(attention_error(output, &p, 0, &options) < tolerance(&p));
    fp4_kv_free(cache);
    free(output);
    prompt_free(p);
}

/* As [head][token][channel], with gaps of NaN, at an odd address. */
static strided by_heads(fp4_head_layout *layout, fp4_dtype dtype, const float *values,
                        size_t tokens, size_t heads, size_t size)
{
    const strided rows = strided_new(heads * tokens, size * fp4_dtype_size(dtype), 3);

    *layout = (fp4_head_layout){dtype, rows.stride, tokens * rows.stride};
    for (size_t i = 0; values && i < tokens * heads * size; i++)
        fp4_store_value(row_of(rows, i / size % heads * tokens + i / size / heads), dtype, i % size,
                        values[i]);
    return rows;
}

static void check_layout(const prompt *p, const float *expected, fp4_dtype dtype)
{
    const size_t n = p->tokens;
    const fp4_kv_config c = p->config;
    fp4_attention_options o = on_backend((fp4_attention_options){.mask_dtype = dtype});
    fp4_head_layout mask_layout;
    const strided arrays[] = {by_heads(&o.output, dtype, NULL, n, p->heads, c.value_size),
                              by_heads(&o.queries, dtype, p->queries, n, p->heads, c.head_size),
                              by_heads(&o.keys, dtype, p->keys, n, c.kv_heads, c.head_size),
                              by_heads(&o.values, dtype, p->values, n, c.kv_heads, c.value_size),
                              by_heads(&mask_layout, dtype, p->mask, n, 1, n)};
    const fp4_kv_sequence sequence = {
        .count = n, .mask = row_of(arrays[4], 0), .mask_stride = arrays[4].stride};
    fp4_kv_cache *cache = cache_new(c);

    assert_ok(fp4_append_and_attend(row_of(arrays[0], 0), row_of(arrays[1], 0),
                                    row_of(arrays[2], 0), row_of(arrays[3], 0), p->heads, cache,
                                    &sequence, 1, &o));

    const strided wanted = by_heads(&o.output, dtype, expected, n, p->heads, c.value_size);
    assert_memory_equal(arrays[0].buffer.data, wanted.buffer.data, wanted.buffer.size);
    guarded_free(wanted.buffer);
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        guarded_free(arrays[i].buffer);
    fp4_kv_free(cache);
}

TEST(types_and_strides_of_the_arrays_change_no_bit)
{
    prompt p =
        prompt_new(1, (fp4_kv_config){.kv_heads = 2, .head_size = 40, .value_size = 24}, 4, 110);
    float *mask = random_mask(p.tokens);

    p.mask = mask;

    float *expected = run(&p, 0, p.tokens, on_backend(variants[0]));
    for (fp4_dtype dtype = FP4_F32; dtype <= FP4_F16; dtype++)
        check_layout(&p, expected, dtype);
    free(expected);
    free(mask);
    prompt_free(p);
}

TEST(the_hosts_mode_changes_no_bit_and_nothing_is_allocated)
{
    static uint8_t memory[1 << 17];
    static uint8_t workspace[1 << 17];
    prompt p = shaped_prompt(2, FP4_KV_4_BITS, FP4_KV_8_BITS, 100);
    fp4_attention_options options = on_backend(variants[2]);
    float *expected = run(&p, 0, p.tokens, options);

    p.config.memory = memory + 1;
    p.config.memory_bytes = sizeof memory - 1;
    options.workspace = workspace + 1;
    options.workspace_bytes = sizeof workspace - 1;
    for (host_mode mode = HOST_DEFAULT; mode < HOST_MODE_COUNT; mode++) {
        float *output = output_new(&p);
        fp4_kv_cache *cache = NULL;

        memset(memory, 0xFF, sizeof memory);
        enter_host_mode(mode);
        fp4_status status = fp4_kv_create(&cache, &p.config);
        if (status == FP4_OK)
            status = decode_part(output, cache, &p, (fp4_kv_sequence){.count = p.tokens}, &options);
        leave_host_mode();
        assert_ok(status);
        assert_same_output(output, expected, &p);
    }
    free(expected);
    prompt_free(p);
}

/* Scaling by a power of two is exact, so it must commute with everything. */
TEST(huge_and_tiny_inputs_give_scaled_outputs)
{
    static const float factors[] = {0x1p36F, 0x1p-30F};

    for (size_t i = 0; i < COUNT_OF(factors); i++) {
        const prompt p = shaped_prompt(0, FP4_KV_4_BITS, FP4_KV_4_BITS, 140);
        float *expected = run(&p, 130, p.tokens, on_backend(variants[0]));

        for (size_t j = 0; j < p.tokens * key_width(&p); j++) {
            p.keys[j] *= factors[i];
            p.values[j] *= factors[i];
        }
        for (size_t j = 0; j < p.tokens * query_width(&p); j++) {
            p.queries[j] /= factors[i];
            expected[j] *= factors[i];
        }
        assert_same_output(run(&p, 130, p.tokens, on_backend(variants[0])), expected, &p);
        free(expected);
        prompt_free(p);
    }
}

/* The tests above check the values. This hash was taken on x86-64, for other machines to match. */
TEST(every_architecture_gives_the_same_bits)
{
    uint64_t hash = NO_BYTES;

    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        const prompt p = shaped_prompt(i, kv_type(i), kv_type(i / 2), 140);
        float *output = run(&p, 135, p.tokens, on_backend(variants[i]));

        hash = hash_floats(hash, output, p.tokens * output_width(&p));
        free(output);
        prompt_free(p);
    }
    assert_int_equal(hash, UINT64_C(0x3D5CF26A269A2053));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_agrees_with_float64_for_every_shape),
        cmocka_unit_test(every_option_agrees_with_float64_from_the_first_token_on),
        cmocka_unit_test(masks_agree_with_float64),
        cmocka_unit_test(batches_and_pages_change_no_bit),
        cmocka_unit_test(threads_change_no_bit),
        cmocka_unit_test(sequences_in_one_call_give_the_bits_that_each_gives_alone),
        cmocka_unit_test(attending_later_gives_the_bits_of_the_fused_call),
        cmocka_unit_test(cross_attention_takes_any_number_of_queries),
        cmocka_unit_test(types_and_strides_of_the_arrays_change_no_bit),
        cmocka_unit_test(the_hosts_mode_changes_no_bit_and_nothing_is_allocated),
        cmocka_unit_test(huge_and_tiny_inputs_give_scaled_outputs),
        cmocka_unit_test(every_architecture_gives_the_same_bits),
    };

    choose_backend(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
