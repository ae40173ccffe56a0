/* Runtimes call the library on threads with little stack. This much is musl's default. */
#include "support/family.h"

#include <pthread.h>

/* A sanitizer pads every frame, so the promise is not for such a build. */
#ifdef TEST_SANITIZED
#define STACK_BYTES ((size_t)256 << 10)
#else
#define STACK_BYTES ((size_t)128 << 10)
#endif

#define ROWS       34 /* a packed panel, and two plain rows */
#define COLS       320
#define TALL_BATCH 9 /* more than one register tile */

static float values[ROWS][COLS] = {{1}};
static float restored[ROWS][COLS];

/* A GLU adds a frame, and so do rows that are packed on the way. This frees the weights. */
static fp4_status use_weights(fp4_weights *weights, fp4_format activation_format)
{
    const int32_t indexes[] = {0, 0};
    const fp4_routing routing = {&weights, 1, indexes, 1, .weights = (const float[]){1, 1}};
    fp4_status status =
        fp4_weights_lookup(restored, FP4_BF16, weights, indexes, 2,
                           &(fp4_dequantize_options){.backend = backend_under_test()});

    for (fp4_activation_kind kind = 0; !status && kind <= FP4_ACT_INT8_FAST; kind++) {
        const fp4_matmul_options options = {
            kind, .activation_format = kind == FP4_ACT_QUANTIZED ? activation_format : 0,
            .backend = backend_under_test(), .glu = {.function = FP4_GLU_GEGLU}};

        status = fp4_matmul_experts(restored, values, 2, &routing, &options);
        if (!status)
            status = fp4_matmul(restored, values, TALL_BATCH, weights, &options);
    }
    fp4_weights_free(weights);
    return status;
}

static fp4_status multiply(const fp4_tensor *w)
{
    const fp4_backend backend = backend_under_test();
    const fp4_format untiled = fp4_format_describe(w->format)->block_rows > 1 ? FP4_IF4 : w->format;
    fp4_weights *weights;
    fp4_status status = fp4_weights_pack(&weights, w, &(fp4_pack_options){.backend = backend});

    if (!status)
        status = use_weights(weights, untiled);
    return status ? status
                  : fp4_weighted_sum(restored[0], values[0], 2, w,
                                     &(fp4_weighted_sum_options){.backend = backend});
}

static fp4_status multiply_floats(fp4_dtype dtype)
{
    fp4_weights *weights;
    const fp4_status status =
        fp4_weights_borrow_floats(&weights, &(fp4_float_matrix){values, dtype, ROWS, COLS, 0});

    return status ? status : use_weights(weights, FP4_NVFP4);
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

static fp4_status attend(void)
{
    static float heads[100][FP4_KV_MAX_HEAD_SIZE] = {{1}};
    static float output[100][FP4_KV_MAX_HEAD_SIZE];
    static float mask[100][100];
    const fp4_kv_config config = {
        .kv_heads = 1, .head_size = FP4_KV_MAX_HEAD_SIZE, .capacity = 100};
    const fp4_kv_sequence sequence = {.count = 100, .mask = mask};
    fp4_kv_cache *cache;
    fp4_status status = fp4_kv_create(&cache, &config);

    if (!status)
        status = fp4_kv_append(cache, &sequence, 1, heads, heads, NULL);
    if (!status)
        status = fp4_kv_read(output[0], NULL, cache, &sequence);
    if (!status)
        status = fp4_kv_truncate(cache, &sequence, 1);
    if (!status)
        status =
            fp4_append_and_attend(output, heads, heads, heads, 1, cache,
                                  &(fp4_kv_sequence){.position = 1, .count = 99, .mask = mask}, 1,
                                  &(fp4_attention_options){.backend = backend_under_test()});
    fp4_kv_free(cache);
    return status;
}

static void *use_every_way(void *result)
{
    fp4_status *status = result;

    *status = attend();
    for (size_t i = 0; i < family_way_count() && !*status; i++) {
        fp4_tensor w;

        *status = fp4_tensor_alloc(&w, family_way(i).format, ROWS, COLS);
        if (!*status)
            *status = use(&w, family_way(i).rule);
        fp4_tensor_free(&w);
    }
    for (fp4_dtype dtype = FP4_F32; dtype <= FP4_F16 && !*status; dtype++)
        *status = multiply_floats(dtype);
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
