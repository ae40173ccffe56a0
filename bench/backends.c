/* Times every SIMD backend of this machine side by side. */
#include "matmul/contender.h"
#include "support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define SIDE        ((size_t)4096)
#define CACHED_ROWS ((size_t)16)
#define ROUNDS      25

static const fp4_backend backends[] = {
    FP4_BACKEND_PORTABLE, FP4_BACKEND_AVX2_BASE, FP4_BACKEND_AVX2, FP4_BACKEND_AVX512_BASE,
    FP4_BACKEND_AVX512,   FP4_BACKEND_NEON_BASE, FP4_BACKEND_NEON};

static const struct work {
    const char *name;
    size_t m; /* 0 for what is no matmul */
    fp4_format format;
    fp4_scale_rule rule;
    fp4_dtype dtype;
    fp4_activation_kind activations;
    bool in_place;
    bool decodes;
} works[] = {
    {"MXFP4 from f32", 0, .format = FP4_MXFP4},
    {"NVFP4 from f32", 0, .format = FP4_NVFP4},
    {"NVFP4 from bf16", 0, FP4_NVFP4, .dtype = FP4_BF16},
    {"NVINT4 from f32", 0, .format = FP4_NVINT4},
    {"Four Over Six from f32", 0, FP4_NVFP4, .rule = FP4_SCALE_FOUR_OVER_SIX},
    {"IF4 from f32", 0, .format = FP4_IF4},
    {"MXFP4 to f32", 0, FP4_MXFP4, .decodes = true},
    {"NVFP4 to bf16", 0, FP4_NVFP4, .dtype = FP4_BF16, .decodes = true},
    {"IF4 to f32", 0, FP4_IF4, .decodes = true},
    {"MXFP4 x 1 row", 1, FP4_MXFP4, .activations = FP4_ACT_INT8},
    {"IF4 x 1 row", 1, FP4_IF4, .activations = FP4_ACT_INT8},
    {"NVFP4 in place x 1 row", 1, FP4_NVFP4, .activations = FP4_ACT_INT8, .in_place = true},
    {"NVFP4 x 1 row of floats", 1, .format = FP4_NVFP4},
    {"NVFP4 x 8 rows", 8, FP4_NVFP4, .activations = FP4_ACT_INT8},
    {"MXFP4 x 256 rows", 256, FP4_MXFP4, .activations = FP4_ACT_INT8},
    {"NVFP4 x 256 rows", 256, FP4_NVFP4, .activations = FP4_ACT_INT8},
    {"NVFP4 x 256 rows of floats", 256, .format = FP4_NVFP4},
};

static float *inputs[2]; /* by dtype */
static float *output;

/* Returns billions of values. */
static double convert(const struct work *work, fp4_tensor *w)
{
    const fp4_quantize_options to = {work->rule, 5, .backend = chosen_backend()};
    const fp4_dequantize_options from = {.backend = chosen_backend()};
    const int calls = 400;

    for (int i = 0; i < calls; i++)
        check(work->decodes ? fp4_dequantize(output, work->dtype, w, &from)
                            : fp4_quantize(w, inputs[work->dtype], work->dtype, &to));
    return 1e-9 * calls * CACHED_ROWS * SIDE;
}

/* Returns billions of operations. */
static double multiply(contender *c, const problem *p)
{
    const size_t calls = p->m > 8 ? 1 : 16;

    for (size_t i = 0; i < calls; i++)
        c->kind->run(c, p);
    return 2e-9 * (double)(calls * p->m * SIDE * SIDE);
}

static void time_work(const struct work *work)
{
    const problem p = {
        {.rows = SIDE, .cols = SIDE}, inputs[FP4_F32], inputs[FP4_F32], output, work->m, 1};
    contender c = {.kind = &libfp4_kind,
                   .format = work->format,
                   .in_place = work->in_place,
                   .activations = work->activations};
    double best[COUNT_OF(backends)] = {0};
    fp4_tensor w;

    check(fp4_tensor_alloc(&w, work->format, CACHED_ROWS, SIDE));
    check(fp4_quantize(&w, inputs[FP4_F32], FP4_F32, NULL));
    if (work->m)
        c.kind->load(&c, &p);
    for (size_t turn = 0; turn < ROUNDS * COUNT_OF(backends); turn++) {
        const size_t i = turn % COUNT_OF(backends);
        if (!fp4_backend_available(backends[i]))
            continue;
        choose_backend(backends[i]);

        const double start = now_in_seconds();
        const double billions = work->m ? multiply(&c, &p) : convert(work, &w);
        best[i] = fmax(best[i], billions / (now_in_seconds() - start));
    }
    if (work->m)
        c.kind->unload(&c);
    fp4_tensor_free(&w);

    printf("\n| %-26s |", work->name);
    for (size_t i = 0; i < COUNT_OF(backends); i++)
        if (best[i] > 0)
            printf(" %5.*f |", work->m ? 0 : 1, best[i]);
}

int main(int argc, char **argv)
{
    start_benchmark(argc, argv);
    output = allocate(256 * SIDE * sizeof(float));
    for (fp4_dtype dtype = FP4_F32; dtype <= FP4_BF16; dtype++) {
        inputs[dtype] = allocate(SIDE * SIDE * sizeof(float));
        fill_gaussian(inputs[dtype], dtype, SIDE * SIDE);
    }

    printf("\n| G values/s, or GFLOP/s |");
    for (size_t i = 0; i < COUNT_OF(backends); i++)
        if (fp4_backend_available(backends[i]))
            printf(" %s %s |", fp4_backend_name(backends[i]), fp4_backend_extension(backends[i]));
    printf("\n|---|");
    for (size_t i = 0; i < COUNT_OF(backends); i++)
        if (fp4_backend_available(backends[i]))
            printf("--:|");
    for (size_t i = 0; i < COUNT_OF(works); i++)
        time_work(&works[i]);
    printf("\n");
    return EXIT_SUCCESS;
}
