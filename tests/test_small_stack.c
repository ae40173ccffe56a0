/* Runtimes call the library on threads with little stack. This much is musl's default. */
#include "support/family.h"

#include <pthread.h>

/* A sanitizer pads every frame, so the promise is not for such a build. */
#ifdef TEST_SANITIZED
#define STACK_BYTES ((size_t)256 << 10)
#else
#define STACK_BYTES ((size_t)128 << 10)
#endif

#define ROWS 33
#define COLS 320

static float values[ROWS][COLS] = {{1}};
static float restored[ROWS][COLS];

static fp4_status multiply(const fp4_tensor *w)
{
    fp4_matmul_options options = {.backend = backend_under_test()};
    fp4_weights *weights;
    fp4_status status = fp4_weights_borrow(&weights, w);
    const fp4_routing routing = {&weights, 1, (const int32_t[2]){0, 0}, 1, false, 0, NULL};

    for (; !status && options.activations <= FP4_ACT_QUANTIZED; options.activations++) {
        options.activation_format = options.activations == FP4_ACT_QUANTIZED ? w->format : 0;
        if (options.activation_format && fp4_format_describe(w->format)->block_rows > 1)
            continue;
        status = fp4_matmul_experts(restored[0], values, 2, &routing, &options);
    }
    fp4_weights_free(weights);
    return status ? status
                  : fp4_weighted_sum(restored[0], values[0], 2, w,
                                     &(fp4_weighted_sum_options){.backend = options.backend});
}

static fp4_status use(fp4_tensor *w, fp4_scale_rule rule)
{
    const fp4_backend backend = backend_under_test();
    fp4_error_stats stats;
    fp4_status status = fp4_quantize(
        w, values, FP4_F32, &(fp4_quantize_options){rule, .backend = backend, .rotation = {64, 1}});

    if (!status)
        status =
            fp4_dequantize(restored, FP4_F32, w, &(fp4_dequantize_options){.backend = backend});
    if (!status)
        status =
            fp4_measure_error(&stats, w, values, FP4_F32, &(fp4_error_options){.backend = backend});
    return status ? status : multiply(w);
}

static void *use_every_way(void *result)
{
    fp4_status *status = result;

    for (size_t i = 0; i < family_way_count() && !*status; i++) {
        fp4_tensor w;

        *status = fp4_tensor_alloc(&w, family_way(i).format, ROWS, COLS);
        if (!*status)
            *status = use(&w, family_way(i).rule);
        fp4_tensor_free(&w);
    }
    return NULL;
}

TEST(every_call_fits_in_a_small_stack)
{
    fp4_status status = FP4_OK;
    pthread_attr_t attributes;
    pthread_t thread;

    assert_int_equal(pthread_attr_init(&attributes), 0);
    assert_int_equal(pthread_attr_setstacksize(&attributes, STACK_BYTES), 0);
#ifndef _WIN32
    /* Large, so that an oversized frame cannot leap over it. */
    assert_int_equal(pthread_attr_setguardsize(&attributes, 64 * STACK_BYTES), 0);
#endif
    assert_int_equal(pthread_create(&thread, &attributes, use_every_way, &status), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    pthread_attr_destroy(&attributes);
    assert_runs_on(backend_under_test(), status);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_call_fits_in_a_small_stack)};

    choose_backend(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
