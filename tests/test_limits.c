/* The fp4 program and fp4calibrate under ulimit: they run, or they fail at once and say why. */
#include "support/files.h"

#include <stdlib.h>

#define SIDE ((size_t)512) /* wide enough for GPTQ to use threads */

static const char *const kinds[] = {"-v", "-d"};
static const char *const thread_options[] = {"-j1", "", "-j16"};

/* Returns the exit status. The output goes to the file "log". Only a hang reaches the timeout. */
static int run_limited(const char *kind, int mib, const char *command)
{
    return shell(text_of("rm -f out; (ulimit %s %d && exec timeout -s KILL 30 %s) >log 2>&1", kind,
                         mib * 1024, command));
}

static const char *quantizing(const char *options, const char *threads)
{
    return text_of("'%s' quantize in out --format nvfp4 %s %s", FP4_PROGRAM, options, threads);
}

static void assert_logged(const char *glob)
{
    size_t size;
    char *log = read_file(&size, "log");

    assert_matches(log, glob);
    free(log);
}

static void write_inputs(void)
{
    static float hessian[SIDE * SIDE];

    for (size_t i = 0; i < COUNT_OF(hessian); i++)
        hessian[i] = i % (SIDE + 1) == 0 ? 1 : 0.5F;
    write_safetensors("in", (array[]){{"a.weight", "F32", {256, SIDE}, NULL},
                                      {"b.weight", "F32", {256, SIDE}, NULL},
                                      {0}});
    write_safetensors("cal", (array[]){{"a.weight.hessian", "F32", {SIDE, SIDE}, hessian},
                                       {"a.weight.input_amax", "F32", {1}, hessian},
                                       {"b.weight.hessian", "F32", {SIDE, SIDE}, hessian},
                                       {"b.weight.input_amax", "F32", {1}, hessian},
                                       {0}});
}

TEST(commands_without_gptq_run_under_a_small_limit)
{
    write_inputs();
    assert_shell("%s -q && mv out expected", quantizing("", ""));
    for (size_t k = 0; k < COUNT_OF(kinds); k++) {
        for (int mib = 32; mib <= 512; mib *= 2) {
            assert_int_equal(run_limited(kinds[k], mib, "'" FP4_PROGRAM "' --version"), 0);
            for (size_t t = 0; t < COUNT_OF(thread_options); t++) {
                assert_int_equal(run_limited(kinds[k], mib, quantizing("", thread_options[t])), 0);
                assert_shell("cmp out expected");
            }
        }
    }
    assert_int_equal(run_limited("-v", 64, quantizing("", "-j16")), 0);
    assert_logged("1 of 16 threads*ulimit -v is 65536");
}

TEST(gptq_runs_or_names_the_limit)
{
    static const int limits[] = {32, 100, 200, 300, 330, 400, 560, 700, 2048};

    if (!HAS_GPTQ)
        skip();
    write_inputs();
    assert_shell("%s -q && mv out expected", quantizing("--calibration cal", ""));
    for (size_t k = 0; k < COUNT_OF(kinds); k++) {
        for (const int *mib = limits; mib < limits + COUNT_OF(limits); mib++) {
            for (size_t t = 0; t < COUNT_OF(thread_options); t++) {
                const int status =
                    run_limited(kinds[k], *mib, quantizing("--calibration cal", thread_options[t]));

                assert_in_range(status, *mib < 128, *mib < 400);
                if (status != 0)
                    assert_logged(text_of("out of memory*ulimit %s is %d", kinds[k], *mib * 1024));
                assert_int_equal(shell("test -e out && cmp out expected"), status);
            }
        }
    }
}

/* The limit leaves room to load OpenBLAS with one thread, but not for that thread's buffer. */
TEST(the_library_returns_a_status)
{
    if (!HAS_GPTQ)
        skip();
    for (size_t k = 0; k < COUNT_OF(kinds); k++) {
        const char *const command = "env OPENBLAS_NUM_THREADS=1 '" CALIBRATE_CALLER "'";

        assert_int_equal(run_limited(kinds[k], 120, command), 0);
        assert_logged("fp4_hessian_add: out of memory\nfp4_gptq: out of memory");
        assert_int_equal(run_limited(kinds[k], 400, command), 0);
        assert_logged(text_of("fp4_hessian_add: %s\nfp4_gptq: %s", fp4_status_message(FP4_OK),
                              fp4_status_message(FP4_OK)));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(commands_without_gptq_run_under_a_small_limit),
        scratch_test(gptq_runs_or_names_the_limit),
        scratch_test(the_library_returns_a_status),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
