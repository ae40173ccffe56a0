/* What every test program shares: cmocka, the backend under test, and assertions. */
#ifndef TESTS_HARNESS_H
#define TESTS_HARNESS_H

#include <fp4/fp4.h>

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define EXIT_SKIPPED 77

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define TEST(name)                                                                                 \
    static void name##_body(void);                                                                 \
    static void name(void **state)                                                                 \
    {                                                                                              \
        (void)state;                                                                               \
        name##_body();                                                                             \
    }                                                                                              \
    static void name##_body(void)

/* Compares messages, so that a failure shows them. */
#define assert_status(call, expected)                                                              \
    assert_string_equal(fp4_status_message(call), fp4_status_message(expected))
#define assert_ok(call) assert_status(call, FP4_OK)

#define assert_same_float(actual, expected) assert_int_equal(bits_of(actual), bits_of(expected))

/* For doubles. It fails on NaN, which cmocka's assert_float_equal() lets through. */
#define assert_close(actual, expected, relative)                                                   \
    do {                                                                                           \
        if (!(fabs((actual) - (expected)) <= (relative)*fabs(expected)))                           \
            fail_msg("%s is %.9g, not %.9g", #actual, actual, expected);                           \
    } while (0)

/* Asserts that a call succeeds, on the kernels of `backend`. */
#define assert_runs_on(backend, call)                                                              \
    do {                                                                                           \
        assert_ok(call);                                                                           \
        assert_last_backend(backend);                                                              \
    } while (0)

/* The backend named by the program's first argument. If it is not available, exits as skipped. */
void choose_backend(int argc, char **argv);
fp4_backend backend_under_test(void);

/* Asserts whose kernels the library last fetched. See spy.c. */
void assert_last_backend(fp4_backend backend);

/* While set, malloc and calloc fail. Returns whether this build can do that. */
bool refuse_allocations(bool refuse);

uint32_t bits_of(float value);
float float_of(uint32_t bits);

/* A whole file under tests/data, with floats in native order, or NULL. The caller frees it. */
void *read_data(size_t *size, const char *folder, const char *name, const char *suffix);

/* The main formats, with each rule that has kernels of its own. */
typedef struct way {
    const char *name; /* as in the vectors' manifest */
    fp4_format format;
    fp4_scale_rule rule;
} way;

#define WAY_COUNT 8
extern const way ways[WAY_COUNT];

#endif
