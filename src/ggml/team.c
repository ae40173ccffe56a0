#include "team.h"

#include <ggml.h>

#include <omp.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define CACHE_LINE 64

/* After this many polls, the thread that is awaited may be waiting for our core. */
#define PATIENCE 2000

/* Each thread starts on consecutive tasks of its own, so that it reads memory as one stream. */
typedef struct share {
    _Alignas(CACHE_LINE) atomic_size_t next;
    size_t end;
} share;

struct team {
    _Alignas(CACHE_LINE) atomic_uint loops; /* how many have started */
    fp4_task *task;                         /* NULL sends the helpers away */
    void *job;
    int size;
    _Alignas(CACHE_LINE) atomic_uint busy_helpers;
    share shares[GGML_MAX_N_THREADS];
};

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void await(const atomic_uint *word, unsigned value)
{
    for (int polls = 0; atomic_load_explicit(word, memory_order_acquire) != value;) {
        if (polls < PATIENCE)
            polls++, relax();
        else
            sched_yield();
    }
}

/* A thread that has finished its own share goes on to those of the others. */
static void take_tasks(team *t, int member)
{
    for (int i = 0; i < t->size; i++) {
        share *s = &t->shares[(member + i) % t->size];

        while (atomic_load_explicit(&s->next, memory_order_relaxed) < s->end) {
            const size_t index = atomic_fetch_add_explicit(&s->next, 1, memory_order_relaxed);

            if (index < s->end)
                t->task(t->job, index);
        }
    }
}

static void help(team *t, int member)
{
    for (unsigned loop = 1;; loop++) {
        await(&t->loops, loop);
        if (!t->task)
            return;
        take_tasks(t, member);
        atomic_fetch_sub_explicit(&t->busy_helpers, 1, memory_order_release);
    }
}

static void start_loop(team *t, fp4_task *task, void *job)
{
    t->task = task;
    t->job = job;
    atomic_store_explicit(&t->busy_helpers, (unsigned)t->size - 1, memory_order_relaxed);
    atomic_fetch_add_explicit(&t->loops, 1, memory_order_release);
}

static void run_loop(void *pool, fp4_task *task, void *job, size_t count)
{
    team *t = pool;
    const size_t size = (size_t)t->size;

    for (size_t i = 0; i < size; i++) {
        atomic_store_explicit(&t->shares[i].next, count * i / size, memory_order_relaxed);
        t->shares[i].end = count * (i + 1) / size;
    }
    start_loop(t, task, job);
    take_tasks(t, 0);
    await(&t->busy_helpers, 0);
}

team *team_new(void)
{
    team *t = aligned_alloc(_Alignof(team), sizeof *t);

    return t ? memset(t, 0, sizeof *t) : NULL;
}

void team_gather(team *t, int threads, void (*lead)(void *argument), void *argument)
{
    atomic_store_explicit(&t->loops, 0, memory_order_relaxed);
#pragma omp parallel num_threads(threads < GGML_MAX_N_THREADS ? threads : GGML_MAX_N_THREADS)
    if (omp_get_thread_num() == 0) {
        t->size = omp_get_num_threads();
        lead(argument);
        start_loop(t, NULL, NULL);
    } else {
        help(t, omp_get_thread_num());
    }
}

fp4_parallel_for team_loops(team *t)
{
    return t->size > 1 ? (fp4_parallel_for){run_loop, t} : (fp4_parallel_for){0};
}
