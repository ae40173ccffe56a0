#include "affinity.h"

#ifdef __linux__

#include <sched.h>
#include <stddef.h>

/* To the CPU at `index` among those allowed, if there are as many. */
static void pin_this_thread(const cpu_set_t *allowed, int index)
{
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, allowed) && index-- == 0) {
            cpu_set_t one;

            CPU_ZERO(&one);
            CPU_SET(cpu, &one);
            sched_setaffinity(0, sizeof one, &one);
        }
    }
}

void place_threads(int threads)
{
    static cpu_set_t allowed;

    if (CPU_COUNT(&allowed) == 0 && sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    if (threads == 1) {
        sched_setaffinity(0, sizeof allowed, &allowed);
        return;
    }
#pragma omp parallel for num_threads(threads) schedule(static)
    for (int i = 0; i < threads; i++)
        pin_this_thread(&allowed, i);
}

#else

void place_threads(int threads)
{
    (void)threads;
}

#endif
