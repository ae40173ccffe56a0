/* Times several builds of the core side by side, and checks that they give the same bits. */
#include "support.h"

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SIDE       ((size_t)2048)
#define ROWS       ((size_t)128) /* of activations, and tokens of attention */
#define HEAD_SIZE  ((size_t)128)
#define ROUNDS     60
#define MAX_BUILDS 8

/* clang-format off */
#define CALLS(X)                                                                                   \
    X(quantize) X(dequantize) X(weights_pack) X(weights_free) X(matmul)                            \
    X(kv_create) X(kv_free) X(append_and_attend)
/* clang-format on */

/* A shared library's own copy of each call. */
typedef struct build {
#define DECLARE(call) __typeof__(fp4_##call) *(call);
    CALLS(DECLARE)
} build;

typedef enum operation {
    QUANTIZE,
    DEQUANTIZE,
    MATMUL,
    ATTENTION
} operation;

static const struct work {
    const char *name;
    operation operation;
    fp4_format format;
    fp4_scale_rule rule;
    fp4_activation_kind activations;
    size_t m;
} works[] = {
    {"Quantize MXFP4", QUANTIZE, .format = FP4_MXFP4},
    {"Quantize NVFP4", QUANTIZE, .format = FP4_NVFP4},
    {"Quantize NVFP4, search", QUANTIZE, FP4_NVFP4, .rule = FP4_SCALE_SEARCH},
    {"Quantize IF4", QUANTIZE, .format = FP4_IF4},
    {"Quantize MXFP6", QUANTIZE, .format = FP4_MXFP6_E2M3},
    {"Dequantize NVFP4", DEQUANTIZE, .format = FP4_NVFP4},
    {"GEMV NVFP4", MATMUL, FP4_NVFP4, .activations = FP4_ACT_INT8, .m = 1},
    {"GEMM MXFP4", MATMUL, FP4_MXFP4, .activations = FP4_ACT_INT8_FAST, .m = ROWS},
    {"GEMM NVFP4", MATMUL, FP4_NVFP4, .activations = FP4_ACT_INT8_FAST, .m = ROWS},
    {"GEMM NVFP4, floats", MATMUL, FP4_NVFP4, .m = ROWS},
    {"GEMM FP8", MATMUL, FP4_FP8_ROW, .m = ROWS},
    {"Attention, prefill", ATTENTION, .format = FP4_NVFP4},
};

static build load(const char *path)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    build b;

    if (!library)
        fail(dlerror());
#define FIND(call)                                                                                 \
    if (!(*(void **)&b.call = dlsym(library, "fp4_" #call)))                                       \
        fail(dlerror());
    CALLS(FIND)
    return b;
}

/* Returns the seconds of one call, and leaves its result in `y`, or that of quantizing in `w`. */
static double time_once(float *y, fp4_tensor *w, const build *b, const struct work *work,
                        const float *x)
{
    const fp4_kv_config config = {.kv_heads = 4, .head_size = HEAD_SIZE, .capacity = 4 * ROWS};
    const fp4_kv_sequence sequence = {.count = 4 * ROWS};
    fp4_weights *packed = NULL;
    fp4_kv_cache *cache = NULL;

    if (work->operation == MATMUL)
        check(b->weights_pack(&packed, w, NULL));
    if (work->operation == ATTENTION)
        check(b->kv_create(&cache, &config));

    const double start = now_in_seconds();
    if (work->operation == QUANTIZE)
        check(b->quantize(w, x, FP4_F32, &(fp4_quantize_options){.scale_rule = work->rule}));
    if (work->operation == DEQUANTIZE)
        check(b->dequantize(y, FP4_F32, w, NULL));
    if (work->operation == MATMUL)
        check(b->matmul(y, x, work->m, packed,
                        &(fp4_matmul_options){.activations = work->activations}));
    if (work->operation == ATTENTION)
        check(b->append_and_attend(y, x, x + 1, x + 2, 16, cache, &sequence, 1, NULL));
    const double seconds = now_in_seconds() - start;

    b->weights_free(packed);
    b->kv_free(cache);
    return seconds;
}

static void compare(const build *builds, size_t count, const struct work *work, const float *x)
{
    const size_t bytes = SIDE * SIDE * sizeof(float);
    float *y = allocate(bytes);
    uint8_t *expected = allocate(bytes);
    double best[MAX_BUILDS] = {0};
    fp4_tensor w;

    check(fp4_tensor_alloc(&w, work->format, SIDE, SIDE));
    check(fp4_quantize(&w, x, FP4_F32, NULL));
    for (size_t turn = 0; turn < ROUNDS * count; turn++) {
        const size_t i = turn % count;

        if (turn < count)
            memset(y, 0, bytes);
        best[i] = fmax(best[i], 1 / time_once(y, &w, &builds[i], work, x));
        if (turn < count && work->operation == QUANTIZE)
            check(fp4_dequantize(y, FP4_F32, &w, NULL));
        if (turn == 0)
            memcpy(expected, y, bytes);
        if (turn < count && memcmp(expected, (const uint8_t *)y, bytes) != 0)
            fail("two builds give different bits");
    }
    printf("| %s |", work->name);
    for (size_t i = 1; i < count; i++)
        printf(" %.2f |", best[i] / best[0]);
    putchar('\n');
    fp4_tensor_free(&w);
    free(expected);
    free(y);
}

int main(int argc, char **argv)
{
    const size_t count = (size_t)argc - 1;
    build builds[MAX_BUILDS];

    if (count < 2 || count > MAX_BUILDS)
        fail("give the paths of 2 to 8 shared libraries");

    float *x = allocate(SIDE * SIDE * sizeof *x);
    fill_gaussian(x, FP4_F32, SIDE * SIDE);
    printf("| Rate against %s |", argv[1]);
    for (size_t i = 0; i < count; i++) {
        builds[i] = load(argv[i + 1]);
        if (i > 0)
            printf(" %s |", argv[i + 1]);
    }
    putchar('\n');
    for (size_t i = 0; i < COUNT_OF(works); i++)
        compare(builds, count, &works[i], x);
    free(x);
    return EXIT_SUCCESS;
}
