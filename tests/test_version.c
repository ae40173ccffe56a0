/* The version, and that no call ignores an option from a later one. */
#include "support/harness.h"

#include <stdio.h>

#define SIDE 32

/* Options of the given type, with a field set that this version does not have. */
#define NEWER(type) (&(type){.reserved.words[7] = 1})

#define assert_unknown(call) assert_status(call, FP4_ERROR_UNKNOWN_OPTION)

static const float x[SIDE * SIDE] = {1};
static float y[SIDE * SIDE];

TEST(the_library_has_the_version_of_its_headers)
{
    char expected[32];

    snprintf(expected, sizeof expected, "%d.%d.%d", FP4_VERSION_MAJOR, FP4_VERSION_MINOR,
             FP4_VERSION_PATCH);
    assert_string_equal(fp4_version(), expected);
}

TEST(quantizing_refuses_unknown_options)
{
    double errors[FP4_PHASES] = {0};
    uint8_t code = 0;
    fp4_error_stats stats;
    fp4_tensor w;

    assert_ok(fp4_tensor_alloc(&w, FP4_MXFP4, SIDE, SIDE));
    assert_unknown(fp4_quantize(&w, x, FP4_F32, NEWER(fp4_quantize_options)));
    assert_unknown(fp4_quantize_prepare(&w, NEWER(fp4_quantize_options)));
    assert_unknown(fp4_quantize_rows(&w, 0, 1, x, FP4_F32, NEWER(fp4_quantize_options)));
    assert_unknown(fp4_measure_amax(y, x, FP4_F32, 1, SIDE, NEWER(fp4_quantize_options)));
    assert_unknown(fp4_measure_phases(errors, x, FP4_F32, 1, SIDE, NEWER(fp4_quantize_options)));
    assert_unknown(
        fp4_measure_tensor_scale(NEWER(fp4_quantize_options), FP4_NVFP4, x, FP4_F32, 1, SIDE));
    assert_unknown(fp4_dequantize(y, FP4_F32, &w, NEWER(fp4_dequantize_options)));
    assert_unknown(fp4_measure_error(&stats, &w, x, FP4_F32, NEWER(fp4_error_options)));
    assert_unknown(
        fp4_rotate(y, x, FP4_F32, 1, SIDE, (fp4_rotation){0}, NEWER(fp4_rotate_options)));
    assert_unknown(fp4_encode(&code, FP4_E2M1, x, 1, NEWER(fp4_encode_options)));
    assert_unknown(fp4_decode(y, &code, FP4_E2M1, 1, NEWER(fp4_decode_options)));
    fp4_tensor_free(&w);
}

TEST(matmul_refuses_unknown_options)
{
    static uint8_t workspace[1 << 16];
    const fp4_matmul_options preparing = {.workspace = workspace,
                                          .workspace_bytes = sizeof workspace};
    const int32_t first = 0;
    const fp4_activations *activations;
    fp4_weights *packed;
    fp4_tensor w;

    assert_ok(fp4_tensor_alloc(&w, FP4_MXFP4, SIDE, SIDE));
    assert_unknown(fp4_weights_pack(&packed, &w, NEWER(fp4_pack_options)));
    assert_ok(fp4_weights_pack(&packed, &w, NULL));

    const fp4_routing routing = {&packed, 1, &first, .choices_per_token = 1};
    assert_unknown(fp4_matmul(y, x, 1, packed, NEWER(fp4_matmul_options)));
    assert_unknown(fp4_matmul_experts(y, x, 1, &routing, NEWER(fp4_matmul_options)));
    assert_unknown(
        fp4_weights_lookup(y, FP4_F32, packed, &first, 1, NEWER(fp4_dequantize_options)));
    assert_unknown(fp4_weighted_sum(y, x, 1, &w, NEWER(fp4_weighted_sum_options)));
    assert_ok(fp4_activations_prepare(&activations, x, 1, SIDE, &preparing));
    assert_unknown(fp4_matmul_rows(y, activations, packed, 0, SIDE, NEWER(fp4_matmul_options)));
    fp4_weights_free(packed);
    fp4_tensor_free(&w);
}

TEST(attention_refuses_unknown_options)
{
    const fp4_kv_config config = {.kv_heads = 1, .head_size = SIDE, .capacity = SIDE};
    const fp4_kv_sequence one = {.count = 1};
    fp4_kv_config newer = config;
    fp4_kv_cache *cache;

    newer.reserved.words[0] = 1;
    assert_unknown(fp4_kv_create(&cache, &newer));
    assert_ok(fp4_kv_create(&cache, &config));
    assert_unknown(fp4_kv_append(cache, &one, 1, x, x, NEWER(fp4_kv_options)));
    assert_unknown(
        fp4_append_and_attend(y, x, x, x, 1, cache, &one, 1, NEWER(fp4_attention_options)));
    assert_int_equal(fp4_kv_length(cache, 0), 0);
    fp4_kv_free(cache);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_library_has_the_version_of_its_headers),
        cmocka_unit_test(quantizing_refuses_unknown_options),
        cmocka_unit_test(matmul_refuses_unknown_options),
        cmocka_unit_test(attention_refuses_unknown_options),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
