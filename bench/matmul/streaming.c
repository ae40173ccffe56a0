/* The contenders that stream through memory once: a plain read, and libfp4's quantizers. */
#include "contender.h"
#include "machine.h"

#include <stdlib.h>

#define POOL_BYTES ((size_t)320 << 20)

/*
 * About a 4-bit matrix of 4096 x 4096. It splits evenly into 1 to 8 streams on each of 2 threads.
 */
#define READ_BYTES ((size_t)840 * 128 * 2 * 43)

static char *pool; /* of Gaussian floats; it lasts as long as the program */

static void fill_pool(void)
{
    if (pool)
        return;
    pool = allocate_aligned(POOL_BYTES);
    fill_gaussian(pool, FP4_F32, POOL_BYTES / sizeof(float));
}

/* The part of the pool that was read longest ago. */
static const char *next_from_memory(size_t bytes)
{
    static size_t end;

    end = end + bytes <= POOL_BYTES ? end + bytes : bytes;
    return pool + end - bytes;
}

static bool load_reader(contender *c, const problem *p)
{
    (void)c;
    (void)p;
    fill_pool();
    return true;
}

static double run_reader(contender *c, const problem *p)
{
    const char *data = next_from_memory(READ_BYTES);
    const size_t share = READ_BYTES / (size_t)p->threads;

#pragma omp parallel for num_threads(p->threads)
    for (int part = 0; part < p->threads; part++)
        read_in_streams(data + (size_t)part * share, share, c->streams);
    return READ_BYTES;
}

const contender_kind read_kind = {.load = load_reader, .run = run_reader};

static bool load_quantizer(contender *c, const problem *p)
{
    fill_pool();
    c->state = allocate(sizeof(fp4_tensor));
    check(fp4_tensor_alloc(c->state, c->format, p->layer.rows, p->layer.cols));
    return true;
}

static double run_quantizer(contender *c, const problem *p)
{
    const size_t count = p->layer.rows * p->layer.cols;
    const fp4_quantize_options options = {
        .backend = c->backend == FP4_BACKEND_AUTO ? chosen_backend() : c->backend,
    };

    check(fp4_quantize(c->state, next_from_memory(count * sizeof(float)), FP4_F32, &options));
    return (double)count;
}

static void unload_quantizer(contender *c)
{
    fp4_tensor_free(c->state);
    free(c->state);
}

const contender_kind quantizer_kind = {
    .load = load_quantizer, .run = run_quantizer, .unload = unload_quantizer};
