/*
 * A runtime's linear layer: NVFP4 weights, the runtime's own threads, and no allocation per call.
 */
#include <fp4/fp4.h>

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define WORKERS 3

/* The runtime's pool. The calling thread takes tasks too. */
typedef struct pool {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    fp4_task *task;
    void *job;
    size_t unclaimed;
    size_t unfinished;
    bool is_closing;
} pool;

/* Called, and returns, with the lock held. */
static void run_unclaimed(pool *p)
{
    while (p->unclaimed > 0) {
        const size_t index = --p->unclaimed;

        pthread_mutex_unlock(&p->lock);
        p->task(p->job, index);
        pthread_mutex_lock(&p->lock);
        if (--p->unfinished == 0)
            pthread_cond_broadcast(&p->changed);
    }
}

static void *work(void *argument)
{
    pool *p = argument;

    pthread_mutex_lock(&p->lock);
    for (run_unclaimed(p); !p->is_closing; run_unclaimed(p))
        pthread_cond_wait(&p->changed, &p->lock);
    pthread_mutex_unlock(&p->lock);
    return NULL;
}

/* All that libfp4 asks of a pool. */
static void parallel_for(void *argument, fp4_task *task, void *job, size_t count)
{
    pool *p = argument;

    pthread_mutex_lock(&p->lock);
    p->task = task;
    p->job = job;
    p->unclaimed = p->unfinished = count;
    pthread_cond_broadcast(&p->changed);
    run_unclaimed(p);
    while (p->unfinished > 0)
        pthread_cond_wait(&p->changed, &p->lock);
    pthread_mutex_unlock(&p->lock);
}

/*
 * It holds a workspace, so it serves one call at a time. Layers that run in turn could share one.
 */
typedef struct linear {
    fp4_weights *weights;
    fp4_matmul_options options;
} linear;

static fp4_status linear_load(linear *layer, const float *weights, const float *bias,
                              size_t outputs, size_t inputs, size_t max_batch, pool *threads)
{
    fp4_matmul_options *options = &layer->options;
    fp4_tensor w;

    *layer = (linear){.options = {.activations = FP4_ACT_INT8,
                                  .bias = bias,
                                  .parallel_for = {parallel_for, threads}}};
    fp4_status status = fp4_tensor_alloc(&w, FP4_NVFP4, outputs, inputs);
    if (status == FP4_OK)
        status = fp4_quantize(&w, weights, FP4_F32, NULL);
    if (status == FP4_OK)
        status = fp4_weights_pack(&layer->weights, &w, NULL);
    fp4_tensor_free(&w);

    if (status == FP4_OK)
        status = fp4_workspace_size(&options->workspace_bytes, max_batch, inputs, options);
    if (status != FP4_OK)
        return status;
    options->workspace = malloc(options->workspace_bytes);
    return options->workspace ? FP4_OK : FP4_ERROR_OUT_OF_MEMORY;
}

static fp4_status linear_forward(linear *layer, float *y, const float *x, size_t batch)
{
    return fp4_matmul(y, x, batch, layer->weights, &layer->options);
}

static void linear_free(linear *layer)
{
    fp4_weights_free(layer->weights);
    free(layer->options.workspace);
}

enum {
    BATCH = 8,
    INPUTS = 1024,
    OUTPUTS = 2048
};

static float weights[OUTPUTS][INPUTS];
static float bias[OUTPUTS];
static float x[BATCH][INPUTS];
static float y[BATCH][OUTPUTS];

/* Bell-shaped, around zero. */
static float next_value(void)
{
    static uint32_t state = 1;
    float sum = -2;

    for (int i = 0; i < 4; i++) {
        state = state * 1664525 + 1013904223;
        sum += (float)(state >> 8) * 0x1p-24F;
    }
    return sum;
}

static double decibels_from_float_layer(void)
{
    double signal = 0;
    double noise = 0;

    for (int i = 0; i < BATCH * OUTPUTS; i++) {
        double exact = (double)bias[i % OUTPUTS];

        for (int k = 0; k < INPUTS; k++)
            exact += (double)(x[i / OUTPUTS][k] * weights[i % OUTPUTS][k]);
        signal += exact * exact;
        noise += pow((double)y[i / OUTPUTS][i % OUTPUTS] - exact, 2);
    }
    return 10 * log10(signal / noise);
}

int main(void)
{
    pool threads = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    pthread_t workers[WORKERS];
    int started = 0;
    linear layer;

    for (int i = 0; i < OUTPUTS * INPUTS; i++)
        weights[i / INPUTS][i % INPUTS] = next_value();
    for (int i = 0; i < BATCH * INPUTS; i++)
        bias[i % OUTPUTS] = x[i / INPUTS][i % INPUTS] = next_value();
    while (started < WORKERS && pthread_create(&workers[started], NULL, work, &threads) == 0)
        started++;

    fp4_status status = linear_load(&layer, weights[0], bias, OUTPUTS, INPUTS, BATCH, &threads);
    if (status == FP4_OK)
        status = linear_forward(&layer, y[0], x[0], BATCH);
    if (status == FP4_OK)
        printf("%d x %d outputs on %d threads, %.1f dB from the float layer's\n", BATCH, OUTPUTS,
               started + 1, decibels_from_float_layer());
    else
        fprintf(stderr, "linear_layer: %s\n", fp4_status_message(status));
    linear_free(&layer);

    pthread_mutex_lock(&threads.lock);
    threads.is_closing = true;
    pthread_cond_broadcast(&threads.changed);
    pthread_mutex_unlock(&threads.lock);
    while (started > 0)
        pthread_join(workers[--started], NULL);
    return status == FP4_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
