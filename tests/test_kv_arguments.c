/* Bad input to the KV cache and to attention gets its own status, and changes not a byte. */
#include "support/attention.h"

#include <stdlib.h>
#include <string.h>

#define HELD ((size_t)170)

static uint8_t memory[1 << 17];
static uint8_t snapshot[sizeof memory];
static float output[256 * 64];
static const int32_t table[] = {5, 2, 7, 0};

static const fp4_kv_config config = {.kv_heads = 1,
                                     .head_size = 32,
                                     .sequences = 2,
                                     .capacity = 512,
                                     .page_tokens = 64,
                                     .memory = memory,
                                     .memory_bytes = sizeof memory};
static const fp4_kv_sequence next = {
    .position = HELD, .count = 40, .block_table = table, .block_count = COUNT_OF(table)};

static prompt p;
static fp4_kv_cache *cache;

static int fill_cache(void **state)
{
    fp4_kv_sequence first = next;

    (void)state;
    first.position = 0;
    first.count = HELD;
    p = prompt_new(1, config, 2, 256);
    cache = cache_new(config);
    assert_ok(append_part(cache, &p, first));
    memcpy(snapshot, memory, sizeof memory);
    return 0;
}

static int free_prompt(void **state)
{
    (void)state;
    prompt_free(p);
    return 0;
}

#define assert_refused(call, status)                                                               \
    do {                                                                                           \
        assert_status(call, status);                                                               \
        assert_memory_equal(memory, snapshot, sizeof memory);                                      \
    } while (0)

static fp4_status decode(fp4_kv_sequence sequence, fp4_attention_options options)
{
    return fp4_append_and_attend(output, p.queries, p.keys, p.values, p.heads, cache, &sequence, 1,
                                 &options);
}

static fp4_kv_sequence with_table(size_t index, const int32_t *pages)
{
    fp4_kv_sequence sequence = next;

    sequence.index = index;
    sequence.block_table = pages;
    return sequence;
}

static fp4_kv_sequence at(size_t position, size_t count)
{
    fp4_kv_sequence sequence = next;

    sequence.position = position;
    sequence.count = count;
    return sequence;
}

static const fp4_attention_options plain = {0};

TEST(bad_configurations)
{
    const fp4_kv_config bad[] = {
        {.head_size = 64, .capacity = 64},
        {.kv_heads = 1, .capacity = 64},
        {.kv_heads = 1, .head_size = 64},
        {.kv_heads = 1, .head_size = 257, .capacity = 64},
        {.kv_heads = 1, .head_size = 64, .value_size = 257, .capacity = 64},
        {.kv_heads = 1, .head_size = 64, .capacity = 64, .key_type = (fp4_kv_type)3},
        {.kv_heads = 1, .head_size = 64, .capacity = 64, .page_tokens = 16},
        {.kv_heads = 1, .head_size = 64, .capacity = 64, .page_tokens = 96},
    };
    const fp4_kv_config huge[] = {
        {.kv_heads = SIZE_MAX, .head_size = 64, .capacity = 64},
        {.kv_heads = 1, .head_size = 64, .capacity = SIZE_MAX},
        {.kv_heads = 1, .head_size = 64, .capacity = 64, .sequences = SIZE_MAX},
        {.kv_heads = 1, .head_size = 64, .capacity = 64, .exact_tokens = SIZE_MAX},
    };
    fp4_kv_config tight = config;
    fp4_kv_cache *made = cache;

    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_status(fp4_kv_create(&made, &bad[i]), FP4_ERROR_BAD_KV_CONFIG);
    assert_null(made);
    for (size_t i = 0; i < COUNT_OF(huge); i++)
        assert_status(fp4_kv_create(&made, &huge[i]), FP4_ERROR_SIZE_OVERFLOW);
    assert_ok(fp4_kv_size(&tight.memory_bytes, &config));
    tight.memory_bytes--;
    assert_refused(fp4_kv_create(&made, &tight), FP4_ERROR_SHORT_WORKSPACE);
    assert_status(fp4_kv_create(&made, NULL), FP4_ERROR_NULL_POINTER);
}

TEST(a_full_cache_and_wrong_positions)
{
    fp4_kv_cache *small =
        cache_new((fp4_kv_config){.kv_heads = 1, .head_size = 32, .capacity = 50});
    const fp4_kv_sequence twice[] = {at(HELD, 1), at(HELD, 0)};

    assert_status(append_part(small, &p, (fp4_kv_sequence){.count = 51}), FP4_ERROR_KV_FULL);
    assert_status(append_part(small, &p, at(0, 1)), FP4_ERROR_KV_BLOCK_TABLE);
    assert_ok(append_part(small, &p, (fp4_kv_sequence){.count = 50}));
    assert_refused(fp4_kv_copy(small, &(fp4_kv_sequence){0}, cache, &next, 51), FP4_ERROR_KV_FULL);
    fp4_kv_free(small);

    assert_refused(decode(at(HELD, 87), plain), FP4_ERROR_KV_FULL);
    assert_refused(decode(at(HELD, SIZE_MAX), plain), FP4_ERROR_KV_FULL);
    assert_refused(decode(at(HELD - 1, 1), plain), FP4_ERROR_KV_POSITION);
    assert_refused(decode(with_table(2, table), plain), FP4_ERROR_KV_SEQUENCE);
    assert_refused(fp4_kv_append(cache, twice, 2, p.keys, p.values, NULL), FP4_ERROR_KV_SEQUENCE);
    assert_refused(attend_part(output, cache, &p, at(HELD - 1, 2), NULL), FP4_ERROR_KV_POSITION);
    assert_refused(attend_part(output, cache, &p, at(127, 1), NULL), FP4_ERROR_KV_REWIND);
    assert_refused(fp4_kv_truncate(cache, &next, HELD + 1), FP4_ERROR_KV_POSITION);
    assert_refused(fp4_kv_adopt(cache, &next, 96), FP4_ERROR_KV_POSITION);
    assert_refused(fp4_kv_read(output, NULL, cache, &next), FP4_ERROR_KV_POSITION);
}

TEST(bad_block_tables)
{
    static const int32_t bad[][4] = {
        {5, 2, 7, 8}, {5, 2, 7, -1}, {5, 2, 7, 7}, {5, 2, 7, 5}, {-2, 2, 7, 0}};
    static const int32_t stale[][4] = {{2, 5, 7, 0}, {5, 3, 7, 0}, {5, 2, 1, 0}, {-1, 2, 7, 0}};
    fp4_kv_sequence both[] = {at(HELD, 1), with_table(1, (const int32_t[]){2, 1, 3, 4})};

    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_refused(decode(with_table(0, bad[i]), plain), FP4_ERROR_KV_BLOCK_TABLE);
    for (size_t i = 0; i < COUNT_OF(stale); i++)
        assert_refused(decode(with_table(0, stale[i]), plain), FP4_ERROR_KV_PAGE_CONTENTS);
    assert_refused(decode(with_table(0, NULL), plain), FP4_ERROR_NULL_POINTER);
    assert_refused(decode((fp4_kv_sequence){.index = 1, .count = 1}, plain),
                   FP4_ERROR_KV_BLOCK_TABLE);

    both[1].position = 0; /* It would write a page that the first one reads. */
    assert_refused(fp4_kv_append(cache, both, 2, p.keys, p.values, NULL), FP4_ERROR_KV_BLOCK_TABLE);
    assert_refused(fp4_kv_copy(cache, &both[1], cache, &next, HELD), FP4_ERROR_KV_BLOCK_TABLE);
    assert_refused(fp4_kv_adopt(cache, &both[1], 64), FP4_ERROR_KV_PAGE_CONTENTS);
    both[1].block_table = table; /* Both would write the third page. */
    assert_refused(fp4_kv_copy(cache, &both[1], cache, &next, HELD), FP4_ERROR_KV_BLOCK_TABLE);
    both[0].block_table = stale[3];
    assert_refused(fp4_kv_truncate(cache, &both[0], 40), FP4_ERROR_KV_PAGE_CONTENTS);
}

TEST(caches_that_store_differently_do_not_copy)
{
    fp4_kv_cache *other = cache_new(
        (fp4_kv_config){.kv_heads = 1, .head_size = 32, .capacity = 50, .value_type = FP4_KV_BF16});

    assert_refused(fp4_kv_copy(cache, &next, other, &(fp4_kv_sequence){0}, 0),
                   FP4_ERROR_KV_MISMATCH);
    fp4_kv_free(other);
}

TEST(values_that_are_not_finite_or_too_large)
{
    static float mask[40 * (HELD + 40)];
    static float sinks[2];
    const float bad[] = {NAN, -NAN, INFINITY, 0x1p40F};
    float *places[] = {&p.queries[40 * 64 - 1], &p.keys[40 * 32 - 1], &p.values[7],
                       &mask[COUNT_OF(mask) - 1], &sinks[1]};
    fp4_kv_sequence masked = next;

    masked.mask = mask;
    for (size_t i = 0; i < COUNT_OF(places) * COUNT_OF(bad); i++) {
        const float value = bad[i % COUNT_OF(bad)];

        *places[i / COUNT_OF(bad)] = value;
        assert_refused(decode(masked, (fp4_attention_options){.sinks = sinks}),
                       isfinite(value) ? FP4_ERROR_TOO_LARGE : FP4_ERROR_NOT_FINITE);
        *places[i / COUNT_OF(bad)] = 0;
    }
}

TEST(bad_options)
{
    const struct {
        fp4_attention_options options;
        fp4_status status;
    } cases[] = {
        {{.scale = -1}, FP4_ERROR_BAD_SCORE_OPTIONS},
        {{.scale = NAN}, FP4_ERROR_BAD_SCORE_OPTIONS},
        {{.soft_cap = INFINITY}, FP4_ERROR_BAD_SCORE_OPTIONS},
        {{.soft_cap = 1e-30F}, FP4_ERROR_BAD_SCORE_OPTIONS},
        {{.queries.token_stride = 64}, FP4_ERROR_SHORT_STRIDE},
        {{.output.token_stride = 128}, FP4_ERROR_SHORT_STRIDE},
        {{.output.head_stride = 32}, FP4_ERROR_SHORT_STRIDE},
        {{.keys.token_stride = SIZE_MAX / 2}, FP4_ERROR_SIZE_OVERFLOW},
        {{.values.dtype = (fp4_dtype)3}, FP4_ERROR_UNKNOWN_DTYPE},
        {{.workspace = output, .workspace_bytes = 100}, FP4_ERROR_SHORT_WORKSPACE},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(decode(next, cases[i].options), cases[i].status);
    assert_refused(fp4_attend(output, p.queries, 0, cache, NULL, 0, NULL), FP4_ERROR_BAD_HEADS);
    assert_refused(
        fp4_append_and_attend(NULL, p.queries, p.keys, p.values, 2, cache, &next, 1, NULL),
        FP4_ERROR_NULL_POINTER);
    assert_refused(fp4_kv_append(cache, &next, 1, p.keys, NULL, NULL), FP4_ERROR_NULL_POINTER);
    assert_refused(fp4_append_and_attend(NULL, NULL, NULL, NULL, 2, cache, NULL, 0, NULL), FP4_OK);
    if (refuse_allocations(true)) {
        const fp4_status status = decode(next, plain);

        refuse_allocations(false);
        assert_refused(status, FP4_ERROR_OUT_OF_MEMORY);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_configurations),
        cmocka_unit_test(a_full_cache_and_wrong_positions),
        cmocka_unit_test(bad_block_tables),
        cmocka_unit_test(caches_that_store_differently_do_not_copy),
        cmocka_unit_test(values_that_are_not_finite_or_too_large),
        cmocka_unit_test(bad_options),
    };

    return cmocka_run_group_tests(tests, fill_cache, free_prompt);
}
