/* The bytes of other FP4 software: see data/README.md. */
#include "support/harness.h"
#include "support/inputs.h"
#include "support/oracle.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CASE_COUNT    52
#define DECODED_COUNT 5 /* the cases that have a .deq file, of the peer's decoded values */

static void assert_matches_file(const void *actual, size_t size, const char *name,
                                const char *suffix)
{
    size_t file_size = 0;
    void *expected = read_data(&file_size, "blocks", name, suffix);

    assert_int_equal(size, file_size);
    if (memcmp(actual, expected, size) != 0)
        fail_msg("%s%s differs", name, suffix);
    free(expected);
}

/*
 * Returns whether the case has decoded values to compare with. Peers differ on the sign of zero,
 * and fouroversix multiplies in another order.
 */
static bool check_decode(const fp4_tensor *w, const char *name)
{
    size_t size = 0;
    float *expected = read_data(&size, "blocks", name, ".deq");
    if (!expected)
        return false;
    assert_int_equal(size, w->rows * w->cols * sizeof(float));

    const fp4_dequantize_options options = {.backend = backend_under_test()};
    const int64_t ulps = strstr(name, "fouroversix") ? 4 : 0;
    float *actual = malloc(size);

    assert_runs_on(options.backend, fp4_dequantize(actual, FP4_F32, w, &options));
    for (size_t i = 0; i < w->rows * w->cols; i++)
        if (llabs((int64_t)bits_of(actual[i] + 0.0F) - bits_of(expected[i] + 0.0F)) > ulps)
            fail_msg("%s: value %zu is %a, not %a", name, i, (double)actual[i],
                     (double)expected[i]);
    free(actual);
    free(expected);
    return true;
}

/* Returns whether it compared decoded values too. */
static bool check_case(const char *name, const char *input, const way *how, size_t rows,
                       size_t cols, fp4_dtype dtype)
{
    const fp4_quantize_options options = {.scale_rule = how->rule, .backend = backend_under_test()};
    size_t size = 0;
    float *values = read_data(&size, "blocks", input, ".f32");
    uint8_t *stored = malloc(size);
    fp4_tensor w;

    assert_int_equal(size, rows * cols * sizeof(float));
    store_as(stored, dtype, values, rows * cols);
    assert_ok(fp4_tensor_alloc(&w, how->format, rows, cols));
    assert_runs_on(options.backend, fp4_quantize(&w, stored, dtype, &options));
    assert_matches_file(w.codes, rows * w.codes_stride, name, ".codes");
    assert_matches_file(w.scales, rows * w.scales_stride, name, ".scales");
    assert_matches_file(&w.tensor_scale, sizeof(float), name, ".tscale");
    assert_ok(fp4_tensor_validate(&w, NULL));

    const bool was_decoded = check_decode(&w, name);
    fp4_tensor_free(&w);
    free(stored);
    free(values);
    return was_decoded;
}

static const way *way_named(const char *name)
{
    size_t i = 0;

    while (i < WAY_COUNT - 1 && strcmp(ways[i].name, name) != 0)
        i++;
    assert_string_equal(ways[i].name, name);
    return &ways[i];
}

TEST(quantizers_write_the_peers_bytes)
{
    size_t size;
    char *manifest = read_data(&size, "blocks", "manifest", ".tsv");
    size_t cases = 0;
    size_t decoded = 0;

    strtok(manifest, "\n"); /* the heading */
    for (const char *line = strtok(NULL, "\n"); line; line = strtok(NULL, "\n"), cases++) {
        char name[64];
        char input[64];
        char format[64];
        char rows[16];
        char cols[16];

        assert_int_equal(
            sscanf(line, "%63s %63s %*s %63s %15s %15s", name, input, format, rows, cols), 5);
        const fp4_dtype last = strcmp(input, "bf16") == 0 ? FP4_BF16 : FP4_F32;
        bool was_decoded = false;
        for (fp4_dtype dtype = FP4_F32; dtype <= last; dtype++)
            was_decoded = check_case(name, input, way_named(format), strtoul(rows, NULL, 10),
                                     strtoul(cols, NULL, 10), dtype);
        decoded += was_decoded;
    }
    assert_int_equal(cases, CASE_COUNT);
    assert_int_equal(decoded, DECODED_COUNT);
    free(manifest);
}

TEST(codecs_decode_as_the_peers_do)
{
    const fp4_decode_options options = {.backend = backend_under_test()};
    uint8_t codes[256];
    float actual[256];

    for (size_t i = 0; i < 256; i++)
        codes[i] = (uint8_t)i;
    for (const codec_spec *spec = codec_specs; spec < codec_specs + CODEC_COUNT; spec++) {
        size_t size = 0;
        float *expected = read_data(&size, "codecs", spec->name, ".decode.f32");

        assert_true(size > 0);
        assert_runs_on(options.backend, fp4_decode(actual, codes, spec->codec, 256, &options));
        for (size_t i = 0; i < 256; i++) {
            const float value = expected[i % (size / sizeof(float))]; /* unused bits are ignored */
            assert_same_float(actual[i], isnan(value) ? NAN : value);
        }
        free(expected);
    }
}

static void check_encode(fp4_codec codec, const char *suffix, fp4_encode_options options)
{
    oracle o = oracle_for_codec(codec);
    size_t size = 0;
    size_t count = 0;
    float *values = read_data(&size, "codecs", o.spec.name, ".in.f32");
    uint8_t *expected = read_data(&count, "codecs", o.spec.name, suffix);
    uint8_t *actual = malloc(count);

    assert_true(count > 0 && size == count * sizeof(float));
    options.backend = backend_under_test();
    /* Every input file holds Inf. */
    assert_status(fp4_encode(actual, codec, values, count, &options), FP4_ERROR_NOT_FINITE);
    assert_last_backend(options.backend);
    for (size_t i = 0; i < count; i++) {
        const bool both_nan = isnan(values[i]) && isnan(oracle_decode(&o, actual[i])) &&
                              isnan(oracle_decode(&o, expected[i]));
        if (actual[i] != expected[i] && !both_nan)
            fail_msg("%s%s: %a gives %#x, not %#x", o.spec.name, suffix, (double)values[i],
                     actual[i], expected[i]);
    }
    free(actual);
    free(expected);
    free(values);
    oracle_free(&o);
}

TEST(codecs_encode_as_the_peers_do)
{
    const fp4_encode_options unsaturated = {.no_saturation = true};

    for (fp4_codec codec = FP4_E2M1; codec <= FP4_UE5M3; codec++)
        check_encode(codec, ".sat.u8", (fp4_encode_options){0});
    check_encode(FP4_E4M3, ".nosat.u8", unsaturated);
    check_encode(FP4_E5M2, ".nosat.u8", unsaturated);
    check_encode(FP4_E8M0, ".nearest.u8", unsaturated);
    check_encode(FP4_E8M0, ".up.u8",
                 (fp4_encode_options){.rounding = FP4_ROUND_UP, .no_saturation = true});
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quantizers_write_the_peers_bytes),
        cmocka_unit_test(codecs_decode_as_the_peers_do),
        cmocka_unit_test(codecs_encode_as_the_peers_do),
    };

    choose_backend(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
