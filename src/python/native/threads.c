#include "python/native/native.h"

#include <omp.h>
#include <stdatomic.h>

#define MAX_RANGES       32
#define CACHE_LINE_BYTES 64

typedef struct task_range {
    _Alignas(CACHE_LINE_BYTES) atomic_size_t next;
    size_t end;
} task_range;

int fp4_python_count_threads(const int *pool)
{
    return *pool > 0 ? *pool : omp_get_max_threads();
}

/*
 * Each thread starts on a range of consecutive tasks, and then helps with the others. Tasks that
 * follow each other read memory that does, so this streams weights faster than a shared queue.
 */
void fp4_python_run(void *pool, fp4_task *task, void *job, size_t count)
{
    const int threads = fp4_python_count_threads(pool);
    const size_t range_count = threads < MAX_RANGES ? (size_t)threads : MAX_RANGES;
    task_range ranges[MAX_RANGES];

    for (size_t i = 0; i < range_count; i++) {
        atomic_init(&ranges[i].next, count * i / range_count);
        ranges[i].end = count * (i + 1) / range_count;
    }
#pragma omp parallel num_threads(threads)
    for (size_t i = 0; i < range_count; i++) {
        task_range *range = &ranges[((size_t)omp_get_thread_num() + i) % range_count];

        for (size_t index; range->next < range->end && (index = range->next++) < range->end;)
            task(job, index);
    }
}

void fp4_python_stop_threads(void)
{
    omp_pause_resource_all(omp_pause_soft);
}
