/* Times quantizing and dequantizing. docs/benchmarks.md explains the method. */
#include "machine.h"
#include "support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef WITH_GGML
#include <ggml.h>
#endif

#define COLS        ((size_t)4096)
#define LARGE_ROWS  ((size_t)40960)
#define POOL_VALUES (LARGE_ROWS * COLS)

_Static_assert(POOL_VALUES * sizeof(uint16_t) > BEYOND_CACHE_BYTES, "the pool outgrows the cache");

static const struct setting {
    const char *name;
    size_t rows;
    int threads;
    bool from_memory; /* if so, each call takes the pool's next rows */
    int rounds;
    int calls; /* in one timing */
} settings[] = {
    {"4096 rows", 4096, 1, true, 40, 1},       {"2 threads", 4096, 2, true, 20, 1},
    {"40960 rows", LARGE_ROWS, 1, true, 5, 1}, {"16 rows", 16, 1, false, 200, 8},
    {"1 row", 1, 1, false, 200, 128},
};

typedef enum operation {
    READ,
    READ_FOUR_STREAMS,
    MEMSET,
    QUANTIZE, /* with the tensor maximum given */
    MEASURE_AND_QUANTIZE,
    DEQUANTIZE,
    ENCODE,
    DECODE,
    GGML_QUANTIZE,
    GGML_DEQUANTIZE
} operation;

#define FROM_EACH_TYPE(name, format, rule)                                                         \
    {name " from f32", QUANTIZE, FP4_F32, format, rule},                                           \
        {name " from bf16", QUANTIZE, FP4_BF16, format, rule},                                     \
    {                                                                                              \
        name " from f16", QUANTIZE, FP4_F16, format, rule                                          \
    }

static const struct work {
    const char *name;
    operation operation;
    fp4_dtype dtype;
    fp4_format format;
    fp4_scale_rule rule;
} works[] = {
    {"read bandwidth", READ, FP4_F32, FP4_NVFP4, 0},
    {"read in 4 streams", READ_FOUR_STREAMS, FP4_F32, FP4_NVFP4, 0},
    {"memset", MEMSET, FP4_F32, FP4_NVFP4, 0},
    FROM_EACH_TYPE("MXFP4", FP4_MXFP4, 0),
    FROM_EACH_TYPE("NVFP4", FP4_NVFP4, 0),
    FROM_EACH_TYPE("NVINT4", FP4_NVINT4, 0),
    FROM_EACH_TYPE("Four Over Six", FP4_NVFP4, FP4_SCALE_FOUR_OVER_SIX),
    FROM_EACH_TYPE("IF4", FP4_IF4, 0),
    {"NVFP4 from f32, both passes", MEASURE_AND_QUANTIZE, FP4_F32, FP4_NVFP4, 0},
    {"NVFP4 from bf16, both passes", MEASURE_AND_QUANTIZE, FP4_BF16, FP4_NVFP4, 0},
    {"MXFP4 to f32", DEQUANTIZE, FP4_F32, FP4_MXFP4, 0},
    {"NVFP4 to f32", DEQUANTIZE, FP4_F32, FP4_NVFP4, 0},
    {"NVFP4 to bf16", DEQUANTIZE, FP4_BF16, FP4_NVFP4, 0},
    {"NVFP4 to f16", DEQUANTIZE, FP4_F16, FP4_NVFP4, 0},
    {"NVINT4 to f32", DEQUANTIZE, FP4_F32, FP4_NVINT4, 0},
    {"IF4 to f32", DEQUANTIZE, FP4_F32, FP4_IF4, 0},
    {"E4M3 array from f32", ENCODE, FP4_F32, FP4_NVFP4, 0},
    {"E4M3 array to f32", DECODE, FP4_F32, FP4_NVFP4, 0},
#ifdef WITH_GGML
    {"ggml MXFP4 from f32", GGML_QUANTIZE, FP4_F32, FP4_MXFP4, 0},
    {"ggml NVFP4 from f32", GGML_QUANTIZE, FP4_F32, FP4_NVFP4, 0},
    {"ggml MXFP4 to f32", GGML_DEQUANTIZE, FP4_F32, FP4_MXFP4, 0},
    {"ggml NVFP4 to f32", GGML_DEQUANTIZE, FP4_F32, FP4_NVFP4, 0},
#endif
};

/* Pairs to compare, in the first setting. */
static const char *const ratios[][2] = {
    {"MXFP4 from f32", "read bandwidth"},
    {"MXFP4 from f32", "ggml MXFP4 from f32"},
    {"NVFP4 from f32", "read bandwidth"},
    {"NVFP4 from f32, both passes", "ggml NVFP4 from f32"},
    {"NVINT4 from f32", "NVFP4 from f32"},
    {"Four Over Six from f32", "NVFP4 from f32"},
    {"IF4 from f32", "NVFP4 from f32"},
    {"MXFP4 from bf16", "MXFP4 from f32"},
    {"NVFP4 from bf16", "NVFP4 from f32"},
    {"NVINT4 from bf16", "NVINT4 from f32"},
    {"Four Over Six from bf16", "Four Over Six from f32"},
    {"IF4 from bf16", "IF4 from f32"},
    {"MXFP4 to f32", "memset"},
    {"NVFP4 to f32", "memset"},
    {"NVINT4 to f32", "memset"},
    {"IF4 to f32", "memset"},
    {"MXFP4 to f32", "ggml MXFP4 to f32"},
    {"NVFP4 to f32", "ggml NVFP4 to f32"},
};

/* Each is LARGE_ROWS x COLS. */
typedef struct pools {
    char *inputs[3]; /* by dtype */
    char *output;
    fp4_tensor tensors[FP4_IF4 + 1]; /* by format */
    uint8_t *e4m3;
    char *ggml_blocks[FP4_NVFP4 + 1];
} pools;

/* One call's work. */
typedef struct call {
    const struct work *work;
    const pools *pools;
    size_t first_row;
    size_t rows;
} call;

static size_t row_bytes(fp4_dtype dtype)
{
    return COLS * (dtype == FP4_F32 ? sizeof(float) : sizeof(uint16_t));
}

static void *input_of(call c)
{
    return c.pools->inputs[c.work->dtype] + c.first_row * row_bytes(c.work->dtype);
}

static void *output_of(call c)
{
    return c.pools->output + c.first_row * row_bytes(FP4_F32);
}

#ifdef WITH_GGML
static enum ggml_type ggml_type_of(fp4_format format)
{
    return format == FP4_MXFP4 ? GGML_TYPE_MXFP4 : GGML_TYPE_NVFP4;
}

static void run_ggml(call c)
{
    const enum ggml_type type = ggml_type_of(c.work->format);
    char *blocks = c.pools->ggml_blocks[c.work->format] + c.first_row * ggml_row_size(type, COLS);

    if (c.work->operation == GGML_QUANTIZE)
        ggml_quantize_chunk(type, input_of(c), blocks, 0, (int64_t)c.rows, COLS, NULL);
    else
        ggml_get_type_traits(type)->to_float(blocks, output_of(c), (int64_t)(c.rows * COLS));
}

/* The input repeats every 16 rows, so this need not wait for ggml to quantize it all. */
static char *new_ggml_blocks(fp4_format format, const float *input)
{
    const size_t size = 16 * ggml_row_size(ggml_type_of(format), COLS);
    char *blocks = allocate(LARGE_ROWS / 16 * size);

    ggml_quantize_chunk(ggml_type_of(format), input, blocks, 0, 16, COLS, NULL);
    for (size_t i = 1; i < LARGE_ROWS / 16; i++)
        memcpy(blocks + i * size, blocks, size);
    return blocks;
}
#endif

/* Work that has no threads of its own. */
static void run_serial(call c)
{
    const size_t count = c.rows * COLS;
    uint8_t *e4m3 = c.pools->e4m3 + c.first_row * COLS;

    if (c.work->operation == READ)
        read_one_stream(input_of(c), count * sizeof(float));
    else if (c.work->operation == READ_FOUR_STREAMS)
        read_four_streams(input_of(c), count * sizeof(float));
    else if (c.work->operation == MEMSET)
        memset(output_of(c), 1, count * sizeof(float));
    else if (c.work->operation == ENCODE)
        check(fp4_encode(e4m3, FP4_E4M3, input_of(c), count,
                         &(fp4_encode_options){.backend = chosen_backend()}));
    else if (c.work->operation == DECODE)
        check(fp4_decode(output_of(c), e4m3, FP4_E4M3, count,
                         &(fp4_decode_options){.backend = chosen_backend()}));
#ifdef WITH_GGML
    else
        run_ggml(c);
#endif
}

static void run_half(void *job, size_t index)
{
    call half = *(call *)job;

    half.rows /= 2;
    half.first_row += index * half.rows;
    run_serial(half);
}

static void run(call c, int threads)
{
    const operation op = c.work->operation;
    const fp4_parallel_for pool = thread_pool(&threads);
    const fp4_quantize_options to = {c.work->rule, op == QUANTIZE ? 5 : 0,
                                     .backend = chosen_backend(), .parallel_for = pool};
    const fp4_dequantize_options from = {.backend = chosen_backend(), .parallel_for = pool};
    fp4_tensor w = c.pools->tensors[c.work->format];

    /* Each work leaves its own tensor scale behind, which decoding would rightly call stale. */
    w.history = (fp4_scale_history){0};
    w.rows = c.rows;
    w.codes += c.first_row * w.codes_stride;
    w.scales += c.first_row * w.scales_stride;
    if (op == QUANTIZE || op == MEASURE_AND_QUANTIZE)
        check(fp4_quantize(&w, input_of(c), c.work->dtype, &to));
    else if (op == DEQUANTIZE)
        check(fp4_dequantize(output_of(c), c.work->dtype, &w, &from));
    else if (pool.run)
        pool.run(pool.pool, run_half, &c, 2);
    else
        run_serial(c);
}

/* Each round times every work once, so that a noisy moment hurts them all alike. */
static void measure(double rates[COUNT_OF(works)], const struct setting *setting, const pools *p)
{
    size_t first_row = 0;

    for (int round = 0; round < setting->rounds; round++) {
        for (size_t i = 0; i < COUNT_OF(works); i++) {
            /* These take up to half a second a call, and their times hardly vary. */
            if (works[i].operation == GGML_QUANTIZE && setting->from_memory && round % 5 != 0)
                continue;
            if (setting->from_memory)
                first_row = (first_row + setting->rows) % LARGE_ROWS;
            else
                run((call){&works[i], p, 0, setting->rows}, 1); /* to warm the cache */

            const double start = now_in_seconds();
            for (int n = 0; n < setting->calls; n++)
                run((call){&works[i], p, first_row, setting->rows}, setting->threads);
            const double seconds = (now_in_seconds() - start) / setting->calls;
            rates[i] = fmax(rates[i], 1e-9 * (double)(setting->rows * COLS) / seconds);
        }
    }
}

static void fill_pools(pools *p)
{
    for (fp4_dtype dtype = FP4_F32; dtype <= FP4_F16; dtype++) {
        p->inputs[dtype] = allocate(LARGE_ROWS * row_bytes(dtype));
        fill_gaussian(p->inputs[dtype], dtype, POOL_VALUES);
    }

    const float *input = (const void *)p->inputs[FP4_F32];
    p->output = allocate(POOL_VALUES * sizeof(float));
    p->e4m3 = allocate(POOL_VALUES);
    check(fp4_encode(p->e4m3, FP4_E4M3, input, POOL_VALUES, NULL));
    for (fp4_format format = FP4_MXFP4; format <= FP4_IF4; format++) {
        check(fp4_tensor_alloc(&p->tensors[format], format, LARGE_ROWS, COLS));
        check(fp4_quantize(&p->tensors[format], input, FP4_F32, NULL));
    }
#ifdef WITH_GGML
    p->ggml_blocks[FP4_MXFP4] = new_ggml_blocks(FP4_MXFP4, input);
    p->ggml_blocks[FP4_NVFP4] = new_ggml_blocks(FP4_NVFP4, input);
#endif
}

/* 0 for work that this build lacks. */
static double rate_of(const double rates[COUNT_OF(works)], const char *name)
{
    for (size_t i = 0; i < COUNT_OF(works); i++)
        if (strcmp(works[i].name, name) == 0)
            return rates[i];
    return 0;
}

int main(int argc, char **argv)
{
    static double rates[COUNT_OF(settings)][COUNT_OF(works)];
    static pools p;

    start_benchmark(argc, argv);
    fill_pools(&p);
    for (size_t s = 0; s < COUNT_OF(settings); s++)
        measure(rates[s], &settings[s], &p);

    printf("\n| %-28s |", "G values/s, 4096 columns");
    for (size_t s = 0; s < COUNT_OF(settings); s++)
        printf(" %10s |", settings[s].name);
    printf("\n|---|");
    for (size_t s = 0; s < COUNT_OF(settings); s++)
        printf("--:|");
    for (size_t i = 0; i < COUNT_OF(works); i++) {
        printf("\n| %-28s |", works[i].name);
        for (size_t s = 0; s < COUNT_OF(settings); s++)
            printf(" %10.*f |", rates[s][i] < 0.5 ? 3 : 2, rates[s][i]);
    }

    printf("\n\n| %-28s | %-22s | Ratio |\n|---|---|--:|\n", "4096 x 4096, one thread", "Against");
    for (size_t i = 0; i < COUNT_OF(ratios); i++) {
        const double baseline = rate_of(rates[0], ratios[i][1]);
        if (baseline > 0)
            printf("| %-28s | %-22s | %5.2f |\n", ratios[i][0], ratios[i][1],
                   rate_of(rates[0], ratios[i][0]) / baseline);
    }
    return EXIT_SUCCESS;
}
