/* Times every format, and what rotating, searching and stochastic rounding cost the main four. */
#include "support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define SIDE      ((size_t)4096)
#define POOL_ROWS (5 * SIDE) /* as float32, beyond any cache */
#define BATCH     ((size_t)64)
#define ROUNDS    7

typedef struct pools {
    void *inputs[2]; /* float32 and bfloat16 */
    float *output;
    float importance[SIDE];
    size_t next_row;
} pools;

/* Each is a rate in G values a second, and reads rows that have not been read lately. */
static double quantize_rate(fp4_tensor *w, fp4_dtype dtype, fp4_quantize_options options, pools *p)
{
    const size_t copies = dtype == FP4_F32 ? 1 : 2;
    const size_t row = (p->next_row += SIDE) % (copies * POOL_ROWS);
    const double start = now_in_seconds();

    options.backend = chosen_backend();
    check(fp4_quantize(w, (char *)p->inputs[dtype] + row * SIDE * sizeof(float) / copies, dtype,
                       &options));
    return 1e-9 * (double)(w->rows * w->cols) / (now_in_seconds() - start);
}

static double dequantize_rate(const fp4_tensor *w, const pools *p)
{
    const double start = now_in_seconds();

    check(fp4_dequantize(p->output, FP4_F32, w,
                         &(fp4_dequantize_options){.backend = chosen_backend()}));
    return 1e-9 * (double)(w->rows * w->cols) / (now_in_seconds() - start);
}

/* In GFLOP/s. */
static double matmul_rate(const fp4_tensor *w, size_t m, fp4_activation_kind kind, const pools *p)
{
    const fp4_matmul_options options = {kind, .backend = chosen_backend()};
    fp4_weights *packed;

    check(fp4_weights_pack(&packed, w, NULL));
    const double start = now_in_seconds();
    check(fp4_matmul(p->output, p->inputs[FP4_F32], m, packed, &options));
    const double seconds = now_in_seconds() - start;
    fp4_weights_free(packed);
    return 2e-9 * (double)(m * w->rows * w->cols) / seconds;
}

static void time_format(fp4_format format, pools *p)
{
    const bool is_slow = format == FP4_MXFP4_PHASE || format == FP4_LUT3 || format == FP4_LUT3_E8M0;
    double rates[6] = {0};
    fp4_tensor w;

    check(fp4_tensor_alloc(&w, format, is_slow ? SIDE / 16 : SIDE, SIDE));
    for (int round = 0; round < ROUNDS; round++) {
        const fp4_quantize_options search = {.scale_rule = FP4_SCALE_SEARCH};

        if (fp4_scale_rule_fits(FP4_SCALE_SEARCH, format) && round < 3)
            rates[1] = fmax(rates[1], quantize_rate(&w, FP4_F32, search, p));
        rates[0] = fmax(rates[0], quantize_rate(&w, FP4_F32, (fp4_quantize_options){0}, p));
        rates[2] = fmax(rates[2], dequantize_rate(&w, p));
        rates[3] = fmax(rates[3], matmul_rate(&w, 1, FP4_ACT_INT8, p));
        rates[4] = fmax(rates[4], matmul_rate(&w, BATCH, FP4_ACT_INT8, p));
        rates[5] = fmax(rates[5], matmul_rate(&w, BATCH, FP4_ACT_FLOAT, p));
    }
    printf("| `%s` | %.2f | ", fp4_format_describe(format)->name, rates[0]);
    if (rates[1] > 0)
        printf("%.3f | %.2f", rates[1], rates[1] / rates[0]);
    printf("%s | %.1f | %.0f | %.0f | %.0f |\n", rates[1] > 0 ? "" : " | ", rates[2], rates[3],
           rates[4], rates[5]);
    fp4_tensor_free(&w);
}

static void time_options(fp4_format format, fp4_dtype dtype, pools *p)
{
    const fp4_quantize_options options[] = {{0},
                                            {.rotation = {16, 1}},
                                            {.rotation = {32, 1}},
                                            {.rotation = {128, 1}},
                                            {.stochastic = true},
                                            {.scale_rule = FP4_SCALE_SEARCH},
                                            {FP4_SCALE_SEARCH, .importance = p->importance}};
    double rates[COUNT_OF(options)] = {0};
    fp4_tensor w;

    check(fp4_tensor_alloc(&w, format, SIDE, SIDE));
    for (int round = 0; round < 2 * ROUNDS; round++)
        for (size_t i = 0; i < COUNT_OF(options); i++)
            rates[i] = fmax(rates[i], quantize_rate(&w, dtype, options[i], p));
    printf("| `%s` from %s | %.2f |", fp4_format_describe(format)->name,
           dtype == FP4_F32 ? "f32" : "bf16", rates[0]);
    for (size_t i = 1; i < COUNT_OF(options); i++)
        printf(" %.2f |", rates[i] / rates[0]);
    putchar('\n');
    fp4_tensor_free(&w);
}

/* Each rate is over NVFP4's under the same options, and the two take turns. */
static void time_against_nvfp4(fp4_format format, pools *p)
{
    double rates[2][4] = {{0}};
    fp4_tensor w[2];

    check(fp4_tensor_alloc(&w[0], FP4_NVFP4, SIDE, SIDE));
    check(fp4_tensor_alloc(&w[1], format, SIDE, SIDE));
    for (int round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < 8; i++) {
            const size_t which = i % 2;
            const size_t column = i / 2;
            const fp4_quantize_options options = {.tensor_amax = column < 2 ? 0 : 6};

            rates[which][column] =
                fmax(rates[which][column],
                     quantize_rate(&w[which], column % 2 ? FP4_BF16 : FP4_F32, options, p));
        }
    }
    printf("| `%s` |", fp4_format_describe(format)->name);
    for (size_t column = 0; column < 4; column++)
        printf(" %.2f |", rates[1][column] / rates[0][column]);
    putchar('\n');
    fp4_tensor_free(&w[0]);
    fp4_tensor_free(&w[1]);
}

int main(int argc, char **argv)
{
    static const fp4_format compared[] = {FP4_FP8_TENSOR,  FP4_FP8_ROW,    FP4_FP8_1X128,
                                          FP4_FP8_128X128, FP4_MXFP8_E4M3, FP4_MXFP6_E2M3,
                                          FP4_NVFP6_E2M3,  FP4_NVINT6,     FP4_IF6_E2M3,
                                          FP4_INT8_G32,    FP4_INT4_G32,   FP4_NVFP4_UE5M3};
    static pools p;

    start_benchmark(argc, argv);
    for (fp4_dtype dtype = FP4_F32; dtype <= FP4_BF16; dtype++) {
        p.inputs[dtype] = allocate(POOL_ROWS * SIDE * sizeof(float));
        fill_gaussian(p.inputs[dtype], dtype, POOL_ROWS * SIDE * (dtype == FP4_F32 ? 1 : 2));
    }
    p.output = allocate(SIDE * SIDE * sizeof(float));
    for (size_t i = 0; i < SIDE; i++)
        p.importance[i] = (float)(1 + i % 7);

    puts("\n| Rate against NVFP4 | From f32 | From bf16 | From f32, maximum given | "
         "From bf16, maximum given |\n|---|--:|--:|--:|--:|");
    for (size_t i = 0; i < COUNT_OF(compared); i++)
        time_against_nvfp4(compared[i], &p);
    fflush(stdout);

    puts("\n| Rate against plain | Plain, G values/s | Rotated by 16 | by 32 | by 128 | "
         "Stochastic | Search | With importance |\n|---|--:|--:|--:|--:|--:|--:|--:|");
    for (fp4_format format = FP4_MXFP4; format <= FP4_IF4; format++)
        for (fp4_dtype dtype = FP4_F32; dtype <= FP4_BF16; dtype++)
            time_options(format, dtype, &p);
    fflush(stdout);

    puts("\n| Format | Quantize | Search | Its share | Dequantize | 1 row, int8 | 64 rows, int8 | "
         "64 rows, floats |\n|---|--:|--:|--:|--:|--:|--:|--:|");
    for (fp4_format format = fp4_format_next(0); format; format = fp4_format_next(format))
        time_format(format, &p);
    return EXIT_SUCCESS;
}
