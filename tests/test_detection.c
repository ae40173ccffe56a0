/*
 * Which backend runs by default. Under an emulator, FP4_EXPECTED_BACKEND says what the CPU model
 * should get: a backend's name, a space, and its extension.
 */
#include "support/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

TEST(the_default_is_the_best_available)
{
    static const fp4_backend slowest_first[] = {FP4_BACKEND_PORTABLE, FP4_BACKEND_AVX2,
                                                FP4_BACKEND_AVX512, FP4_BACKEND_NEON};
    fp4_backend best = FP4_BACKEND_SCALAR;
    const float x[16] = {1};
    float amax;

    for (size_t i = 0; i < COUNT_OF(slowest_first); i++)
        if (fp4_backend_available(slowest_first[i]))
            best = slowest_first[i];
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

/* Under an emulator, /proc describes the machine beneath it. */
TEST(linux_lists_the_same_x86_features)
{
#if defined(__linux__) && defined(__x86_64__) && defined(TEST_WITH_SIMD)
    static char flags[8192];
    FILE *cpuinfo = getenv("FP4_EXPECTED_BACKEND") ? NULL : fopen("/proc/cpuinfo", "r");

    if (!cpuinfo) {
        skip();
        return;
    }
    while (fgets(flags, sizeof flags, cpuinfo) && strncmp(flags, "flags", 5) != 0)
        continue;
    fclose(cpuinfo);

    const bool has_avx512 = strstr(flags, " avx512bw") && strstr(flags, " avx512vl");
    assert_int_equal(fp4_backend_available(FP4_BACKEND_AVX2), strstr(flags, " avx2") != NULL);
    assert_int_equal(fp4_backend_available(FP4_BACKEND_AVX512), has_avx512);
    assert_string_equal(fp4_backend_extension(FP4_BACKEND_AVX512),
                        strstr(flags, " avx512_vnni") ? "vnni" : "");
#else
    skip();
#endif
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_is_the_best_available),
        cmocka_unit_test(base_backends_use_no_extension),
        cmocka_unit_test(the_cpu_model_gets_its_backend),
        cmocka_unit_test(linux_lists_the_same_x86_features),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
