#include "support/pool.h"

#include "support/harness.h"

#include <pthread.h>

typedef struct worker {
    fp4_task *task;
    void *job;
    size_t count;
    size_t parity;
} worker;

static void *work(void *argument)
{
    const worker *w = argument;

    for (size_t i = w->count; i-- > 0;)
        if (i % 2 == w->parity)
            w->task(w->job, i);
    return NULL;
}

static void run_on_two_threads(void *pool, fp4_task *task, void *job, size_t count)
{
    worker other = {task, job, count, 1};
    pthread_t thread;

    *(size_t *)pool += count;
    assert_int_equal(pthread_create(&thread, NULL, work, &other), 0);
    work(&(worker){task, job, count, 0});
    assert_int_equal(pthread_join(thread, NULL), 0);
}

fp4_parallel_for two_threads(size_t *tasks)
{
    return (fp4_parallel_for){run_on_two_threads, tasks};
}
