/*
 * Which backend runs by default. Under an emulator, FP4_EXPECTED_BACKEND says what the CPU model
 * should get: a backend's name, a space, and its extension.
 */
#include "support/harness.h"

#include <stdio.h>
#include <stdlib.h>

TEST(the_default_is_the_best_available)
{
    fp4_backend best = FP4_BACKEND_NEON;
    const float x[16] = {1};
    float amax;

    while (!fp4_backend_available(best))
        best--;
    assert_int_equal(fp4_backend_default(), best);
    assert_runs_on(best, fp4_measure_amax(&amax, x, FP4_F32, 1, COUNT_OF(x), NULL));
    assert_string_equal(fp4_backend_extension(FP4_BACKEND_AUTO), fp4_backend_extension(best));
}

TEST(base_backends_use_no_extension)
{
    for (fp4_backend base = FP4_BACKEND_AVX2_BASE; base <= FP4_BACKEND_NEON_BASE; base++)
        assert_string_equal(fp4_backend_extension(base), "");
    assert_string_equal(fp4_backend_name(FP4_BACKEND_AUTO), "auto");
    assert_null(fp4_backend_name((fp4_backend)99));
    assert_false(fp4_backend_available((fp4_backend)99));
}

TEST(the_cpu_model_gets_its_backend)
{
    const char *expected = getenv("FP4_EXPECTED_BACKEND");
    char actual[64];

    if (!expected)
        skip();
    snprintf(actual, sizeof actual, "%s %s", fp4_backend_name(fp4_backend_default()),
             fp4_backend_extension(FP4_BACKEND_AUTO));
    assert_string_equal(actual, expected);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_is_the_best_available),
        cmocka_unit_test(base_backends_use_no_extension),
        cmocka_unit_test(the_cpu_model_gets_its_backend),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
