/* What a KV cache stores, and truncating, copying and adopting its sequences. */
#include "support/attention.h"

#include <stdlib.h>
#include <string.h>

#define TOKENS ((size_t)300)
#define LAST   (TOKENS - 1)

static const fp4_kv_config unpaged = {
    .kv_heads = 2, .head_size = 48, .sequences = 3, .capacity = TOKENS};
static const fp4_kv_config paged = {
    .kv_heads = 2, .head_size = 48, .sequences = 3, .capacity = 12 * (size_t)64, .page_tokens = 64};

static fp4_kv_sequence part(fp4_kv_sequence sequence, size_t first, size_t end)
{
    sequence.position = first;
    sequence.count = end - first;
    return sequence;
}

static fp4_kv_sequence in_pages(size_t index, const int32_t table[5])
{
    return (fp4_kv_sequence){.index = index, .block_table = table, .block_count = 5};
}

/* Goes on from the sequence's length to the prompt's end. */
static float *finish(fp4_kv_cache *cache, const prompt *p, fp4_kv_sequence sequence)
{
    float *output = output_new(p);

    assert_ok(decode_part(output, cache, p,
                          part(sequence, fp4_kv_length(cache, sequence.index), TOKENS), NULL));
    return output;
}

/* Asserts that it goes on with the bits of a sequence that never was anything else. */
static void assert_goes_on_exactly(fp4_kv_cache *cache, const prompt *p, fp4_kv_sequence sequence)
{
    fp4_kv_cache *fresh = cache_new(unpaged);

    assert_ok(
        append_part(fresh, p, (fp4_kv_sequence){.count = fp4_kv_length(cache, sequence.index)}));

    float *expected = finish(fresh, p, (fp4_kv_sequence){0});
    float *output = finish(cache, p, sequence);
    assert_memory_equal(output, expected, TOKENS * output_width(p) * sizeof(float));
    free(output);
    free(expected);
    fp4_kv_free(fresh);
}

static void assert_goes_on_closely(fp4_kv_cache *cache, const prompt *p, fp4_kv_sequence sequence)
{
    const size_t first = fp4_kv_length(cache, sequence.index);
    float *output = finish(cache, p, sequence);

    assert_true(attention_error(output, p, first, &(fp4_attention_options){0}) < 0.02);
    free(output);
}

static double rms_difference(const float *a, const float *b, size_t count)
{
    double sum = 0;

    for (size_t i = 0; i < count; i++)
        sum += pow((double)a[i] - (double)b[i], 2);
    return sqrt(sum / (double)count);
}

/* Lloyd and Max's 16 levels have an error of 0.097 deviations, and the data's deviation is 1.15. */
TEST(reading_gives_the_error_of_an_ideal_quantizer_and_the_latest_tokens_whole)
{
    static const double limits[] = {[FP4_KV_4_BITS] = 0.115,
                                    [FP4_KV_5_BITS] = 0.062,
                                    [FP4_KV_8_BITS] = 0.008,
                                    [FP4_KV_BF16] = 0};
    static float keys[TOKENS * 96];
    static float values[TOKENS * 96];

    for (size_t i = 0; i < KV_TYPE_COUNT; i++) {
        const fp4_kv_type type = kv_type(i);
        prompt p = prompt_new(i, unpaged, 2, TOKENS);
        const size_t width = key_width(&p);

        p.config.key_type = p.config.value_type = type;

        fp4_kv_cache *cache = cache_new(p.config);
        assert_ok(append_part(cache, &p, (fp4_kv_sequence){.count = TOKENS}));
        assert_ok(fp4_kv_read(keys, values, cache, &(fp4_kv_sequence){.count = TOKENS}));
        assert_true(rms_difference(keys, p.keys, 256 * width) <= limits[type]);
        assert_true(rms_difference(values, p.values, 256 * width) <= limits[type]);
        assert_true(rms_difference(keys, p.keys, width) <= limits[type] / 20); /* the first key */

        assert_ok(
            fp4_kv_read(NULL, values, cache, &(fp4_kv_sequence){.position = 257, .count = 43}));
        assert_memory_equal(values, p.values + 257 * width, 43 * width * sizeof(float));
        assert_memory_equal(keys + 256 * width, p.keys + 256 * width, 44 * width * sizeof(float));
        fp4_kv_free(cache);
        prompt_free(p);
    }
}

/* An error that leans one way would not average out over a long context. */
TEST(values_in_4_bits_have_no_bias)
{
    const size_t tokens = 1 << 15;
    const prompt p = prompt_new(9, (fp4_kv_config){.kv_heads = 1, .head_size = 128}, 1, tokens);
    const fp4_kv_sequence all = {.count = tokens};
    fp4_kv_cache *cache = cache_new(p.config);
    float *values = output_new(&p);

    assert_ok(append_part(cache, &p, all));
    assert_ok(fp4_kv_read(NULL, values, cache, &all));
    for (size_t c = 0; c < 128; c++) {
        double sum = 0;

        for (size_t i = c; i < tokens * 128; i += 128)
            sum += (double)(values[i] - p.values[i]);
        assert_true(fabs(sum) < 4.5 * 0.115 * sqrt((double)tokens));
    }
    free(values);
    fp4_kv_free(cache);
    prompt_free(p);
}

TEST(huge_or_zero_keys_do_not_spoil_their_neighbours)
{
    static float keys[TOKENS * 96];

    for (int factor = 0; factor <= 1024; factor += 1024) {
        const prompt p = prompt_new(10, unpaged, 2, TOKENS);
        const size_t width = key_width(&p);
        fp4_kv_cache *cache = cache_new(unpaged);

        for (size_t i = 32 * width; i < 52 * width; i++)
            p.keys[i] *= (float)factor;
        assert_ok(append_part(cache, &p, (fp4_kv_sequence){.count = TOKENS}));
        assert_ok(fp4_kv_read(keys, NULL, cache, &(fp4_kv_sequence){.position = 52, .count = 12}));
        assert_true(rms_difference(keys, p.keys + 52 * width, 12 * width) < 0.062);
        fp4_kv_free(cache);
        prompt_free(p);
    }
}

TEST(a_long_cache_takes_its_bits_and_little_more)
{
    fp4_kv_config config = {.kv_heads = 8, .head_size = 128, .capacity = 1 << 16};
    const double values = 2.0 * 8 * 128 * (1 << 16);
    size_t bytes;

    assert_ok(fp4_kv_size(&bytes, &config));
    assert_close(8 * (double)bytes / values, 4.78, 0.002);
    config.key_type = config.value_type = FP4_KV_8_BITS;
    assert_ok(fp4_kv_size(&bytes, &config));
    assert_close(8 * (double)bytes / values, 8.28, 0.002);
}

TEST(rejected_drafts_leave_no_trace)
{
    const prompt p = prompt_new(1, unpaged, 4, TOKENS);
    const prompt draft = prompt_new(2, unpaged, 4, TOKENS);
    fp4_kv_cache *cache = cache_new(unpaged);
    const fp4_kv_sequence sequence = {.index = 1};

    for (size_t length = 0; length < 240; length += 16) {
        assert_ok(append_part(cache, &draft, part(sequence, length, length + 32)));
        assert_ok(fp4_kv_truncate(cache, &sequence, length));
        assert_ok(append_part(cache, &p, part(sequence, length, length + 16)));
    }
    assert_int_equal(fp4_kv_length(cache, 1), 240);
    assert_goes_on_exactly(cache, &p, sequence);

    assert_ok(fp4_kv_truncate(cache, &sequence, 0));
    assert_goes_on_exactly(cache, &draft, sequence);
    fp4_kv_free(cache);
    prompt_free(draft);
    prompt_free(p);
}

static fp4_kv_config in_8_bits(fp4_kv_config config)
{
    config.key_type = config.value_type = FP4_KV_8_BITS;
    return config;
}

TEST(truncating_far_back_restores_the_latest_tokens_from_their_pages)
{
    static const size_t lengths[] = {1, 31, 96, 130, 200};
    const prompt p = prompt_new(3, unpaged, 4, TOKENS);
    fp4_kv_cache *cache = cache_new(in_8_bits(unpaged));

    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        assert_ok(fp4_kv_truncate(cache, &(fp4_kv_sequence){0}, 0));
        assert_ok(append_part(cache, &p, (fp4_kv_sequence){.count = TOKENS}));
        assert_ok(fp4_kv_truncate(cache, &(fp4_kv_sequence){0}, lengths[i]));
        assert_goes_on_closely(cache, &p, (fp4_kv_sequence){0});
    }
    fp4_kv_free(cache);
    prompt_free(p);
}

TEST(forks_share_their_prefix_and_go_their_own_ways)
{
    const fp4_kv_sequence parent = in_pages(0, (const int32_t[]){7, 2, 9, 0, 4});
    const fp4_kv_sequence child = in_pages(2, (const int32_t[]){7, 2, 11, 5, 1});
    const prompt p = prompt_new(4, unpaged, 4, TOKENS);
    const prompt other = prompt_new(5, unpaged, 4, TOKENS);
    const size_t shared = 170 * key_width(&p) * sizeof(float);
    fp4_kv_cache *cache = cache_new(paged);

    memcpy(other.keys, p.keys, shared);
    memcpy(other.values, p.values, shared);
    assert_ok(append_part(cache, &p, part(parent, 0, 195)));
    assert_ok(fp4_kv_copy(cache, &child, cache, &parent, 170));
    assert_int_equal(fp4_kv_length(cache, child.index), 170);
    assert_goes_on_exactly(cache, &other, child);
    assert_goes_on_exactly(cache, &p, parent);
    fp4_kv_free(cache);
    prompt_free(other);
    prompt_free(p);
}

TEST(a_sequence_moves_between_caches_and_between_pages)
{
    const fp4_kv_sequence before = in_pages(1, (const int32_t[]){3, 1, 4, 5, 9});
    const fp4_kv_sequence after = in_pages(1, (const int32_t[]){0, 1, 2, 6, 7});
    const fp4_kv_sequence flat = {.index = 2};
    const prompt p = prompt_new(6, unpaged, 4, TOKENS);
    fp4_kv_cache *plain = cache_new(unpaged);
    fp4_kv_cache *pages = cache_new(paged);

    assert_ok(append_part(plain, &p, (fp4_kv_sequence){.count = 230}));
    assert_ok(fp4_kv_copy(pages, &before, plain, &(fp4_kv_sequence){0}, 230));
    assert_ok(fp4_kv_copy(pages, &after, pages, &before, 230));
    assert_ok(fp4_kv_copy(plain, &flat, pages, &after, 229));
    assert_goes_on_exactly(pages, &p, after);
    assert_goes_on_exactly(plain, &p, flat);
    fp4_kv_free(pages);
    fp4_kv_free(plain);
    prompt_free(p);
}

TEST(a_new_sequence_adopts_the_pages_of_one_that_has_ended)
{
    const fp4_kv_sequence ended = in_pages(0, (const int32_t[]){7, 2, 9, 0, 4});
    const fp4_kv_sequence heir = in_pages(1, (const int32_t[]){7, 2, 9, 5, 1});
    const prompt p = prompt_new(7, unpaged, 4, TOKENS);
    fp4_kv_cache *cache = cache_new(in_8_bits(paged));

    assert_ok(append_part(cache, &p, part(ended, 0, 250)));
    assert_ok(fp4_kv_truncate(cache, &ended, 0));
    assert_ok(fp4_kv_adopt(cache, &heir, 192));
    assert_int_equal(fp4_kv_length(cache, heir.index), 192);
    assert_goes_on_closely(cache, &p, heir);
    fp4_kv_free(cache);
    prompt_free(p);
}

TEST(a_sliding_window_runs_in_pages_that_it_gives_up_and_uses_again)
{
    const fp4_attention_options options = {.window = 60, .sink_tokens = 4};
    const prompt p = prompt_new(8, unpaged, 4, TOKENS);
    int32_t table[] = {2, 0, 1, 0, 1};
    fp4_kv_cache *whole = cache_new(unpaged);
    fp4_kv_cache *cache = cache_new(paged);
    float *expected = output_new(&p);
    float *output = output_new(&p);

    assert_ok(decode_part(expected, whole, &p, (fp4_kv_sequence){.count = TOKENS}, &options));
    for (size_t token = 0; token < TOKENS; token++) {
        if (token / 64 >= 3)
            table[token / 64 - 2] = FP4_NO_PAGE;
        assert_ok(
            decode_part(output, cache, &p, part(in_pages(0, table), token, token + 1), &options));
    }
    assert_memory_equal(output, expected, TOKENS * output_width(&p) * sizeof(float));
    assert_status(attend_part(output, cache, &p, part(in_pages(0, table), LAST, TOKENS), NULL),
                  FP4_ERROR_KV_PAGE_CONTENTS);
    free(output);
    free(expected);
    fp4_kv_free(cache);
    fp4_kv_free(whole);
    prompt_free(p);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reading_gives_the_error_of_an_ideal_quantizer_and_the_latest_tokens_whole),
        cmocka_unit_test(values_in_4_bits_have_no_bias),
        cmocka_unit_test(huge_or_zero_keys_do_not_spoil_their_neighbours),
        cmocka_unit_test(a_long_cache_takes_its_bits_and_little_more),
        cmocka_unit_test(rejected_drafts_leave_no_trace),
        cmocka_unit_test(truncating_far_back_restores_the_latest_tokens_from_their_pages),
        cmocka_unit_test(forks_share_their_prefix_and_go_their_own_ways),
        cmocka_unit_test(a_sequence_moves_between_caches_and_between_pages),
        cmocka_unit_test(a_new_sequence_adopts_the_pages_of_one_that_has_ended),
        cmocka_unit_test(a_sliding_window_runs_in_pages_that_it_gives_up_and_uses_again),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
