/*
 * fp4_append_and_attend() against ggml's flash attention over f16. Each side cycles through enough
 * layers to read its caches from memory. They take turns, and each one's best round counts.
 */
#include "machine.h"
#include "shape.h"

#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ROUNDS        4
#define ROUND_SECONDS 0.1

static const shape shapes[] = {
    {"decode-8k", 8192, 1, 32, 8, 128, FP4_KV_DEFAULT},
    {"prefill-2k", 2048, 2048, 32, 8, 128, FP4_KV_DEFAULT},
    {"decode-512", 512, 1, 32, 8, 128, FP4_KV_DEFAULT},
    {"prefill-128", 128, 128, 32, 8, 128, FP4_KV_DEFAULT},
    {"draft-8k", 8192, 5, 32, 8, 128, FP4_KV_DEFAULT},
    {"chunk-8k", 8192, 256, 32, 8, 128, FP4_KV_DEFAULT},
    {"4-bit-decode-8k", 8192, 1, 32, 8, 128, FP4_KV_4_BITS},
    {"4-bit-prefill-2k", 2048, 2048, 32, 8, 128, FP4_KV_4_BITS},
    {"8-bit-decode-8k", 8192, 1, 32, 8, 128, FP4_KV_8_BITS},
    {"8-bit-prefill-2k", 2048, 2048, 32, 8, 128, FP4_KV_8_BITS},
    {"bf16-decode-8k", 8192, 1, 32, 8, 128, FP4_KV_BF16},
    {"bf16-prefill-2k", 2048, 2048, 32, 8, 128, FP4_KV_BF16},
    {"small-decode-2k", 2048, 1, 9, 3, 64, FP4_KV_DEFAULT},
    {"small-prefill-2k", 2048, 2048, 9, 3, 64, FP4_KV_DEFAULT},
    {"ungrouped-decode-2k", 2048, 1, 16, 16, 256, FP4_KV_DEFAULT},
};

static int threads;

typedef struct layers {
    const shape *shape;
    size_t count;
    size_t calls;
    size_t cache_bytes;
    uint8_t *memory;
    fp4_kv_cache **caches;
    float *queries;
    float *keys; /* and values */
    float *output;
    fp4_attention_options options;
} layers;

/* Decoding goes round the last tile's positions, so that sealing it is counted at its share. */
static size_t first_position(const shape *s)
{
    return s->length - (s->queries < FP4_KV_TILE_TOKENS ? FP4_KV_TILE_TOKENS : s->queries);
}

static layers layers_new(const shape *s)
{
    const size_t query_values = s->queries * s->heads * s->head_size;
    const size_t key_values = s->length * s->kv_heads * s->head_size;
    const fp4_kv_sequence history = {.count = first_position(s)};
    fp4_kv_config config = {.kv_heads = s->kv_heads,
                            .head_size = s->head_size,
                            .key_type = s->type,
                            .value_type = s->type,
                            .capacity = s->length};
    layers all = {.shape = s,
                  .queries = allocate(query_values * sizeof(float)),
                  .keys = allocate(key_values * sizeof(float)),
                  .output = allocate(query_values * sizeof(float)),
                  .options = {.backend = chosen_backend(), .parallel_for = thread_pool(&threads)}};

    fill_gaussian(all.queries, FP4_F32, query_values);
    fill_gaussian(all.keys, FP4_F32, key_values);
    check(fp4_kv_size(&config.memory_bytes, &config));
    all.cache_bytes = config.memory_bytes;
    all.count = copies_beyond_cache(all.cache_bytes);
    all.memory = allocate_aligned(all.count * all.cache_bytes);
    all.caches = (fp4_kv_cache **)allocate(all.count * sizeof(fp4_kv_cache *));
    for (size_t i = 0; i < all.count; i++) {
        config.memory = all.memory + i * all.cache_bytes;
        check(fp4_kv_create(&all.caches[i], &config));
        if (i == 0)
            check(fp4_kv_append(all.caches[0], &history, 1, all.keys, all.keys, NULL));
        else
            check(fp4_kv_copy(all.caches[i], &history, all.caches[0], &history, history.count));
    }
    for (size_t i = 0; s->queries < FP4_KV_TILE_TOKENS && i < all.count; i++) {
        const fp4_kv_sequence stagger = {.position = history.count,
                                         .count = i * FP4_KV_TILE_TOKENS / all.count};

        check(fp4_kv_append(all.caches[i], &stagger, 1, all.keys, all.keys, NULL));
    }
    check(fp4_attention_workspace_size(&all.options.workspace_bytes, s->queries, s->heads,
                                       all.caches[0]));
    all.options.workspace = allocate(all.options.workspace_bytes);
    return all;
}

static void layers_free(layers all)
{
    free(all.options.workspace);
    free((void *)all.caches);
    free(all.memory);
    free(all.output);
    free(all.keys);
    free(all.queries);
}

static void run_ours(void *argument)
{
    layers *all = argument;
    const shape *s = all->shape;
    fp4_kv_cache *cache = all->caches[all->calls++ % all->count];
    fp4_kv_sequence sequence = {.position = fp4_kv_length(cache, 0), .count = s->queries};

    if (sequence.position + sequence.count > s->length) {
        sequence.position = first_position(s);
        check(fp4_kv_truncate(cache, &sequence, sequence.position));
    }
    check(fp4_append_and_attend(all->output, all->queries, all->keys, all->keys, s->heads, cache,
                                &sequence, 1, &all->options));
}

static void run_ggml(void *peer)
{
    ggml_attention_run(peer);
}

/* Reads as many bytes as a layer's cache has, and in as many streams as suit this machine. */
typedef struct reader {
    layers *all;
    size_t streams;
} reader;

static void run_reader(void *argument)
{
    const reader *r = argument;
    const uint8_t *cache = r->all->memory + r->all->calls++ % r->all->count * r->all->cache_bytes;
    const size_t unit = 128 * r->streams;
    const size_t share = r->all->cache_bytes / (size_t)threads / unit * unit;

#pragma omp parallel for num_threads(threads)
    for (int i = 0; i < threads; i++)
        read_in_streams(cache + (size_t)i * share, share, r->streams);
}

/* Seconds for one call, or `best` if that is less. */
static double time_round(void (*run)(void *), void *argument, double best)
{
    const double start = now_in_seconds();
    double calls = 0;

    do {
        run(argument);
        calls++;
    } while (now_in_seconds() - start < ROUND_SECONDS);
    return fmin(best, (now_in_seconds() - start) / calls);
}

static void compare(const shape *s)
{
    layers all = layers_new(s);
    ggml_attention *peers[] = {ggml_attention_new(s, false, threads),
                               ggml_attention_new(s, true, threads)};
    double ours = HUGE_VAL;
    double theirs = HUGE_VAL;
    double reading = HUGE_VAL;

    for (size_t round = 0; round < ROUNDS; round++) {
        ours = time_round(run_ours, &all, ours);
        for (size_t i = 0; i < COUNT_OF(peers); i++)
            theirs = time_round(run_ggml, peers[i], theirs);
        if (s->queries == 1)
            reading = time_round(run_reader, &(reader){&all, (size_t)1 << round}, reading);
    }
    printf("%-20s libfp4 %9.1f us  ggml %9.1f us  ", s->name, ours * 1e6, theirs * 1e6);
    if (s->queries == 1)
        printf("%4.2f of bandwidth", reading / ours);
    else
        printf("%17s", "");
    printf("  ratio %5.2f\n", theirs / ours);
    fflush(stdout);
    for (size_t i = 0; i < COUNT_OF(peers); i++)
        ggml_attention_free(peers[i]);
    layers_free(all);
}

int main(int argc, char **argv)
{
    const fp4_backend backend = argc > 2 ? backend_named(argv[2]) : fp4_backend_default();

    threads = argc > 1 ? (int)strtol(argv[1], NULL, 10) : omp_get_num_procs();
    if (argc > 4 || threads < 1 || backend == FP4_BACKEND_AUTO || !fp4_backend_available(backend))
        fail("expected a number of threads, a backend that this machine can run, and a row");
    choose_backend(backend);
    fprintf(stderr, "threads: %d; backend %s %s\n", threads, fp4_backend_name(backend),
            fp4_backend_extension(backend));
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        if (argc < 4 || strcmp(argv[3], shapes[i].name) == 0)
            compare(&shapes[i]);
    return 0;
}
