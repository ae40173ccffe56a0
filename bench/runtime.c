/* Times what a runtime does besides dense layers: a mixture of experts, and a cache of keys. */
#include "support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* One layer of gpt-oss-20b. */
#define EXPERTS     ((size_t)32)
#define PER_TOKEN   ((size_t)4)
#define EXPERT_ROWS ((size_t)5760)
#define EXPERT_COLS ((size_t)2880)
#define MAX_TOKENS  ((size_t)256)

#define HEAD   ((size_t)128)
#define CACHED ((size_t)4096)

static float *x;
static float *y;

/* The calls that a runtime would otherwise make, without the cost of gathering their rows. */
static void multiply_one_by_one(size_t tokens, const fp4_routing *routing,
                                const fp4_matmul_options *options)
{
    size_t counts[EXPERTS] = {0};

    for (size_t i = 0; i < tokens * PER_TOKEN; i++)
        counts[routing->choices[i]]++;
    for (size_t i = 0; i < EXPERTS; i++)
        if (counts[i] > 0)
            check(fp4_matmul(y, x, counts[i], routing->experts[i], options));
}

static void time_mixture(fp4_weights *const *experts, size_t tokens)
{
    const fp4_matmul_options options = matmul_options(FP4_ACT_INT8, FP4_MXFP4);
    int32_t choices[MAX_TOKENS * PER_TOKEN];
    const fp4_routing routing = {experts, EXPERTS, choices, PER_TOKEN, false, 0, NULL};
    double best[2] = {HUGE_VAL, HUGE_VAL};

    for (size_t round = 0; round < 20 + 1000 / tokens; round++) {
        /* Each round moves on to other experts, so that they come from memory. */
        for (size_t i = 0; i < tokens * PER_TOKEN; i++)
            choices[i] = (int32_t)((round * tokens * PER_TOKEN + i) % EXPERTS);

        const double start = now_in_seconds();
        if (round % 2)
            multiply_one_by_one(tokens, &routing, &options);
        else
            check(fp4_matmul_experts(y, x, tokens, &routing, &options));
        best[round % 2] = fmin(best[round % 2], now_in_seconds() - start);
    }
    printf("| %3zu | %6.2f | %6.2f |\n", tokens, 1e3 * best[0], 1e3 * best[1]);
}

static void time_experts(void)
{
    static const size_t token_counts[] = {1, 2, 4, 32, MAX_TOKENS};
    fp4_weights *experts[EXPERTS];
    fp4_tensor w;

    check(fp4_tensor_alloc(&w, FP4_MXFP4, EXPERT_ROWS, EXPERT_COLS));
    check(fp4_quantize(&w, x, FP4_F32, NULL));
    for (size_t i = 0; i < EXPERTS; i++)
        check(fp4_weights_pack(&experts[i], &w, NULL));
    printf("\n| Tokens | One call, ms | A call for each expert, ms |\n|--:|--:|--:|\n");
    for (size_t i = 0; i < COUNT_OF(token_counts); i++)
        time_mixture(experts, token_counts[i]);
    for (size_t i = 0; i < EXPERTS; i++)
        fp4_weights_free(experts[i]);
    fp4_tensor_free(&w);
}

static const struct cache_work {
    const char *name;
    enum {
        APPEND,
        SCORE,
        SUM
    } operation;
    unsigned queries;
    fp4_activation_kind activations;
} cache_works[] = {
    {"Append", APPEND, 0, FP4_ACT_FLOAT},
    {"Scores, 1 query", SCORE, 1, FP4_ACT_FLOAT},
    {"Scores, 4 queries", SCORE, 4, FP4_ACT_FLOAT},
    {"Scores, 4 int8 queries", SCORE, 4, FP4_ACT_INT8},
    {"Weighted sum, 1 query", SUM, 1, FP4_ACT_FLOAT},
    {"Weighted sum, 4 queries", SUM, 4, FP4_ACT_FLOAT},
};

static void use_cache(const struct cache_work *work, const fp4_tensor *cache,
                      const fp4_weights *keys)
{
    const fp4_matmul_options options = matmul_options(work->activations, cache->format);

    for (size_t row = 0; work->operation == APPEND && row < CACHED; row++)
        check(fp4_quantize_rows(cache, row, 1, x + row % 16 * HEAD, FP4_F32,
                                &(fp4_quantize_options){.backend = options.backend}));
    if (work->operation == SCORE)
        check(fp4_matmul(y, x, work->queries, keys, &options));
    if (work->operation == SUM)
        check(fp4_weighted_sum(y, x, work->queries, cache,
                               &(fp4_weighted_sum_options){.backend = options.backend}));
}

static void time_cache(void)
{
    static float row_scales[CACHED];
    fp4_tensor cache;
    fp4_weights *keys;

    check(fp4_tensor_alloc(&cache, FP4_NVFP4, CACHED, HEAD));
    cache.row_scales = row_scales;
    check(fp4_weights_borrow(&keys, &cache));
    printf("\n| NVFP4 cache, %zu x %zu | ns for each row |\n|---|--:|\n", CACHED, HEAD);
    for (size_t i = 0; i < COUNT_OF(cache_works); i++) {
        double best = HUGE_VAL;

        for (int round = 0; round < 500; round++) {
            const double start = now_in_seconds();
            use_cache(&cache_works[i], &cache, keys);
            best = fmin(best, now_in_seconds() - start);
        }
        printf("| %-23s | %5.1f |\n", cache_works[i].name, 1e9 * best / CACHED);
    }
    fp4_weights_free(keys);
    fp4_tensor_free(&cache);
}

int main(int argc, char **argv)
{
    start_benchmark(argc, argv);
    x = allocate(EXPERT_ROWS * EXPERT_COLS * sizeof(float));
    y = allocate(MAX_TOKENS * PER_TOKEN * EXPERT_ROWS * sizeof(float));
    fill_gaussian(x, FP4_F32, EXPERT_ROWS * EXPERT_COLS);
    time_experts();
    time_cache();
    return EXIT_SUCCESS;
}
