#include "resources.h"

#include "cli.h"

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

typedef struct trial_thread {
    pthread_t id;
    void *memory;
} trial_thread;

/* The pages count against the limits, but are never touched. Returns NULL on failure. */
static void *reserve(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    return memory == MAP_FAILED ? NULL : memory;
}

static void release(void *memory, size_t bytes)
{
    if (memory)
        munmap(memory, bytes);
}

bool has_room_for(size_t bytes)
{
    void *memory = reserve(bytes);

    release(memory, bytes);
    return memory != NULL;
}

static void *wait_at(void *gate)
{
    pthread_mutex_lock(gate);
    pthread_mutex_unlock(gate);
    return NULL;
}

/* Trying covers every kind of limit, a container's included, without having to know them. */
int count_possible_threads(int wanted, size_t bytes_each)
{
    pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    trial_thread *threads = checked(calloc((size_t)wanted, sizeof *threads));
    int count = 1;

    pthread_mutex_lock(&gate);
    threads[0].memory = reserve(bytes_each);
    for (; count < wanted; count++) {
        threads[count].memory = reserve(bytes_each);
        if (!threads[count].memory || pthread_create(&threads[count].id, NULL, wait_at, &gate) != 0)
            break;
    }
    pthread_mutex_unlock(&gate);

    for (int i = 1; i < count; i++)
        pthread_join(threads[i].id, NULL);
    for (int i = 0; i < wanted; i++)
        release(threads[i].memory, bytes_each);
    free(threads);
    return count;
}

static void append_limit(char *words, size_t size, char option, rlim_t bytes)
{
    const size_t length = strlen(words);

    if (bytes != RLIM_INFINITY)
        snprintf(words + length, size - length, " (ulimit -%c is %ju)", option,
                 (uintmax_t)bytes / 1024);
}

const char *memory_limits(void)
{
    static char words[80];
    struct rlimit limit;

    words[0] = '\0';
    if (getrlimit(RLIMIT_AS, &limit) == 0)
        append_limit(words, sizeof words, 'v', limit.rlim_cur);
    if (getrlimit(RLIMIT_DATA, &limit) == 0)
        append_limit(words, sizeof words, 'd', limit.rlim_cur);
    return words;
}
