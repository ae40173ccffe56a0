/* Quantizes one matrix in five ways, and prints the size, accuracy and speed of each. */
#include <fp4/fp4.h>

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const char usage[] = "usage: compare_formats [FILE ROWS COLS]\n"
                            "FILE holds ROWS x COLS raw float32 values, row by row. Without it, "
                            "Gaussian values are used.\n";

typedef struct matrix {
    size_t rows;
    size_t cols;
    float *values;
} matrix;

static const struct way {
    const char *name;
    fp4_format format;
    fp4_scale_rule rule;
} ways[] = {
    {"MXFP4", FP4_MXFP4, FP4_SCALE_STANDARD},
    {"NVFP4", FP4_NVFP4, FP4_SCALE_STANDARD},
    {"Four Over Six", FP4_NVFP4, FP4_SCALE_FOUR_OVER_SIX},
    {"NVINT4", FP4_NVINT4, FP4_SCALE_STANDARD},
    {"IF4", FP4_IF4, FP4_SCALE_STANDARD},
};

static _Noreturn void fail(const char *subject, const char *cause)
{
    fprintf(stderr, "compare_formats: %s: %s\n", subject, cause);
    exit(EXIT_FAILURE);
}

static void check(fp4_status status, const char *subject)
{
    if (status != FP4_OK)
        fail(subject, fp4_status_message(status));
}

static size_t parse_size(const char *text)
{
    char *end;
    const long long size = strtoll(text, &end, 10);

    if (*end != '\0' || size <= 0 || size > INT32_MAX)
        fail(text, "ROWS and COLS must be whole numbers from 1 to 2147483647");
    return (size_t)size;
}

static matrix new_matrix(size_t rows, size_t cols)
{
    const matrix m = {rows, cols, calloc(rows, cols * sizeof(float))};

    if (!m.values)
        fail("ROWS x COLS", "too many values for this machine's memory");
    return m;
}

static matrix read_matrix(const char *path, size_t rows, size_t cols)
{
    FILE *file = fopen(path, "rb");
    if (!file)
        fail(path, strerror(errno));

    const matrix m = new_matrix(rows, cols);
    if (fread(m.values, sizeof(float), rows * cols, file) != rows * cols)
        fail(path, ferror(file) ? strerror(errno) : "shorter than ROWS x COLS float32 values");
    if (fgetc(file) != EOF)
        fail(path, "longer than ROWS x COLS float32 values");
    fclose(file);
    return m;
}

/* In (0, 1], by Knuth's linear congruential generator. */
static double uniform(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (double)((*state >> 11) + 1) * 0x1p-53;
}

static matrix gaussian_matrix(size_t rows, size_t cols)
{
    const matrix m = new_matrix(rows, cols);
    uint64_t state = 1;

    for (size_t i = 0; i < rows * cols; i++) {
        const double radius = sqrt(-2 * log(uniform(&state)));
        m.values[i] = (float)(radius * cos(6.283185307179586 * uniform(&state)));
    }
    return m;
}

typedef struct timer {
    clock_t start;
    double runs;
} timer;

/* Until enough time has passed for a coarse clock. */
static bool run_again(timer *t)
{
    if (t->runs > 0 && clock() - t->start >= CLOCKS_PER_SEC / 20)
        return false;
    t->runs++;
    return true;
}

static double billions_per_second(timer t, matrix m)
{
    return 1e-9 * t.runs * (double)(m.rows * m.cols) * CLOCKS_PER_SEC / (double)(clock() - t.start);
}

static void try_way(const struct way *way, matrix m, float *restored)
{
    const fp4_quantize_options options = {.scale_rule = way->rule};
    fp4_tensor w;
    fp4_sizes sizes;
    fp4_error_stats error;

    check(fp4_tensor_alloc(&w, way->format, m.rows, m.cols), way->name);

    timer t = {clock(), 0};
    while (run_again(&t))
        check(fp4_quantize(&w, m.values, FP4_F32, &options), way->name);
    const double quantizing = billions_per_second(t, m);

    t = (timer){clock(), 0};
    while (run_again(&t))
        check(fp4_dequantize(restored, FP4_F32, &w, NULL), way->name);
    const double dequantizing = billions_per_second(t, m);

    check(fp4_measure_error(&error, &w, m.values, FP4_F32, NULL), way->name);
    check(fp4_tensor_sizes(&sizes, way->format, m.rows, m.cols), way->name);
    fp4_tensor_free(&w);

    const double bits = 8 * (double)(sizes.code_bytes + sizes.scale_bytes) / (double)error.values;
    printf("%-14s %10.2f %9.3f %13.2f %15.2f\n", way->name, bits, error.sqnr_db, quantizing,
           dequantizing);
}

int main(int argc, char **argv)
{
    if (argc != 1 && argc != 4) {
        const bool asked = argc == 2 && strcmp(argv[1], "--help") == 0;
        fputs(usage, asked ? stdout : stderr);
        return asked ? EXIT_SUCCESS : EXIT_FAILURE;
    }

    const char *source = argc == 4 ? argv[1] : "Gaussian values";
    const matrix m = argc == 4 ? read_matrix(source, parse_size(argv[2]), parse_size(argv[3]))
                               : gaussian_matrix(1024, 1024);
    const matrix restored = new_matrix(m.rows, m.cols);
    float amax;

    check(fp4_measure_amax(&amax, m.values, FP4_F32, m.rows, m.cols, NULL), source);
    printf("%s, %zu x %zu, largest magnitude %g; %s backend, one thread\n\n", source, m.rows,
           m.cols, (double)amax, fp4_backend_name(fp4_backend_default()));
    printf("%-14s %10s %9s %13s %15s\n", "", "bits/value", "SQNR, dB", "quantize, G/s",
           "dequantize, G/s");
    for (size_t i = 0; i < sizeof ways / sizeof ways[0]; i++)
        try_way(&ways[i], m, restored.values);

    free(restored.values);
    free(m.values);
    return EXIT_SUCCESS;
}
