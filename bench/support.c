#include "support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

double now_in_seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

size_t copies_beyond_cache(size_t bytes_each)
{
    return (BEYOND_CACHE_BYTES + bytes_each - 1) / bytes_each;
}

void fail(const char *cause)
{
    fprintf(stderr, "benchmark failed: %s\n", cause);
    exit(EXIT_FAILURE);
}

void check(fp4_status status)
{
    if (status != FP4_OK)
        fail(fp4_status_message(status));
}

void *allocate(size_t size)
{
    void *memory = malloc(size);

    if (!memory)
        fail("out of memory");
    return memset(memory, 1, size);
}

void *allocate_aligned(size_t size)
{
    const size_t line = 64;
    void *memory = aligned_alloc(line, (size / line + 1) * line);

    if (!memory)
        fail("out of memory");
    return memset(memory, 1, size);
}

uint16_t to_half(float value, fp4_dtype dtype)
{
    uint32_t bits;

    memcpy(&bits, &value, sizeof bits);
    if (dtype == FP4_BF16)
        return (uint16_t)(bits >> 16);
    if (fabsf(value) < 0x1p-14F)
        return 0;
    return (uint16_t)((bits >> 16 & 0x8000) | (((bits & 0x7FFFFFFF) >> 13) - ((127 - 15) << 10)));
}

void fill_gaussian(void *dst, fp4_dtype dtype, size_t count)
{
    const size_t period = 1 << 16;
    unsigned short seed[3] = {1, 2, 3};
    float *floats = dst;
    uint16_t *halves = dst;

    for (size_t i = 0; i < count && i < period; i++) {
        const double radius = sqrt(-2 * log(1 - erand48(seed)));
        const float value = (float)(radius * cos(2 * M_PI * erand48(seed)));
        if (dtype == FP4_F32)
            floats[i] = value;
        else
            halves[i] = to_half(value, dtype);
    }
    for (size_t i = period; i < count; i++) {
        if (dtype == FP4_F32)
            floats[i] = floats[i - period];
        else
            halves[i] = halves[i - period];
    }
}

static void run_with_openmp(void *pool, fp4_task *task, void *job, size_t count)
{
#pragma omp parallel for num_threads(*(int *)pool) schedule(static)
    for (size_t i = 0; i < count; i++)
        task(job, i);
}

fp4_parallel_for thread_pool(int *threads)
{
    return (fp4_parallel_for){*threads > 1 ? run_with_openmp : NULL, threads};
}

static fp4_backend backend;

fp4_backend chosen_backend(void)
{
    return backend;
}

void choose_backend(fp4_backend other)
{
    backend = other;
}

fp4_matmul_options matmul_options(fp4_activation_kind activations, fp4_format format)
{
    static char workspace[32 << 20];

    return (fp4_matmul_options){
        .activations = activations,
        .activation_format = activations == FP4_ACT_QUANTIZED ? format : 0,
        .workspace = workspace,
        .workspace_bytes = sizeof workspace,
        .backend = backend,
    };
}

fp4_backend backend_named(const char *name)
{
    for (fp4_backend b = FP4_BACKEND_SCALAR; fp4_backend_name(b); b++)
        if (strcmp(name, fp4_backend_name(b)) == 0)
            return b;
    return FP4_BACKEND_AUTO;
}

void start_benchmark(int argc, char **argv)
{
    FILE *cpuinfo = fopen("/proc/cpuinfo", "r");
    char line[256];
    char cpu[256] = "unknown CPU";

    while (cpuinfo && fgets(line, sizeof line, cpuinfo))
        if (sscanf(line, "model name : %255[^\n]", cpu) == 1)
            break;
    if (cpuinfo)
        fclose(cpuinfo);
    backend = argc > 1 ? backend_named(argc == 2 ? argv[1] : "") : fp4_backend_default();
    if (backend == FP4_BACKEND_AUTO || !fp4_backend_available(backend))
        fail("expected one backend that this machine can run, such as avx2");
    printf("%s; compiler %s; backend %s %s\n", cpu, __VERSION__, fp4_backend_name(backend),
           fp4_backend_extension(backend));
    fflush(stdout);
}
