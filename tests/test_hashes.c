/*
 * One set of results for every backend and architecture. The inputs are made of integers alone, so
 * they owe nothing to a platform's libm. tests/data/README.md says where the hashes come from.
 */
#include "support/family.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define M    ((size_t)19)
#define ROWS ((size_t)70)
#define COLS ((size_t)840)

static float weights[ROWS * COLS];
static float x[M * COLS];
static float results[ROWS * COLS];
static char *expected;

/* Random signs and significands, in five binades that move every 48 values. */
static void fill(float *values, size_t count, uint64_t seed)
{
    rng r = {seed};

    for (size_t i = 0; i < count; i++) {
        const uint64_t bits = random_bits(&r);
        const uint32_t exponent = (uint32_t)(110 + i / 48 % 13 + (bits >> 32) % 5);
        const uint32_t kept = i / 48 % 2 ? 0x807FFFFF : 0x80780000; /* few bits make ties */

        values[i] = float_of(((uint32_t)bits & kept) | exponent << 23);
    }
}

static void assert_hash(const way *how, const char *what, uint64_t hash)
{
    char line[100];

    snprintf(line, sizeof line, "%s\t%s\t%016" PRIx64, how->name, what, hash);
    if (!expected || !strstr(expected, line))
        fail_msg("hashes.tsv has no line %s", line);
}

static void check_halves(const fp4_tensor *w, const way *how, fp4_dtype dtype, const char *name)
{
    static uint16_t halves[ROWS * COLS];
    uint64_t hash = NO_BYTES;

    assert_ok(fp4_dequantize(halves, dtype, w,
                             &(fp4_dequantize_options){.backend = backend_under_test()}));
    for (size_t i = 0; i < ROWS * COLS; i++)
        hash =
            hash_bytes(hash, (const uint8_t[]){(uint8_t)halves[i], (uint8_t)(halves[i] >> 8)}, 2);
    assert_hash(how, name, hash);
}

static void check_matmuls(const fp4_tensor *w, const way *how)
{
    static const char *const names[] = {"floats", "int8", "quantized", "int8_fast"};
    fp4_weights *packed;

    assert_ok(fp4_weights_pack(&packed, w, &(fp4_pack_options){.backend = backend_under_test()}));
    for (size_t kind = 0; kind < COUNT_OF(names); kind++) {
        fp4_matmul_options options = {(fp4_activation_kind)kind, .backend = backend_under_test()};

        if (options.activations == FP4_ACT_QUANTIZED) {
            options.activation_format = how->format;
            options.activation_rule = how->rule;
        }
        assert_ok(fp4_matmul(results, x, 1, packed, &options));
        assert_runs_on(options.backend,
                       fp4_matmul(results + ROWS, x + COLS, M - 1, packed, &options));
        assert_hash(how, names[options.activations], hash_floats(NO_BYTES, results, M * ROWS));
    }
    fp4_weights_free(packed);
}

TEST(every_way_has_its_hashes)
{
    const fp4_backend backend = backend_under_test();
    size_t size;

    expected = read_data(&size, ".", "hashes", ".tsv");
    fill(weights, ROWS * COLS, 1);
    fill(x, M * COLS, 2);
    for (const way *how = ways; how < ways + WAY_COUNT; how++) {
        fp4_tensor w;

        assert_ok(fp4_tensor_alloc(&w, how->format, ROWS, COLS));
        assert_runs_on(backend,
                       fp4_quantize(&w, weights, FP4_F32,
                                    &(fp4_quantize_options){how->rule, .backend = backend}));
        const uint64_t codes = hash_bytes(NO_BYTES, w.codes, ROWS * w.codes_stride);
        const uint64_t scales = hash_bytes(codes, w.scales, ROWS * w.scales_stride);
        assert_hash(how, "stored", hash_floats(scales, &w.tensor_scale, 1));

        assert_runs_on(backend, fp4_dequantize(results, FP4_F32, &w,
                                               &(fp4_dequantize_options){.backend = backend}));
        assert_hash(how, "decoded", hash_floats(NO_BYTES, results, ROWS * COLS));

        assert_runs_on(backend, fp4_weighted_sum(results, x, 2, &w,
                                                 &(fp4_weighted_sum_options){.backend = backend}));
        assert_hash(how, "weighted", hash_floats(NO_BYTES, results, 2 * COLS));
        check_halves(&w, how, FP4_BF16, "bf16");
        check_halves(&w, how, FP4_F16, "f16");
        check_matmuls(&w, how);
        fp4_tensor_free(&w);
    }
    free(expected);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_way_has_its_hashes)};

    choose_backend(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
