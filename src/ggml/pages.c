#include "pages.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void *allocate_pages(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

void free_pages(void *memory, size_t bytes)
{
    munmap(memory, bytes);
}

/* Each line of the list starts as "7f00a000-7f00c000 r--s". */
static bool is_shared_and_read_only(uintptr_t first, uintptr_t end)
{
    FILE *mappings = fopen("/proc/self/maps", "re");
    char *line = NULL;
    size_t capacity = 0;
    bool found = false;

    if (!mappings)
        return false;
    while (!found && getline(&line, &capacity, mappings) > 0) {
        char *at;
        const uintmax_t low = strtoumax(line, &at, 16);
        const uintmax_t high = strtoumax(at + 1, &at, 16);

        found = low <= first && end <= high && strncmp(at, " r--s", strlen(" r--s")) == 0;
    }
    free(line);
    fclose(mappings);
    return found;
}

void release_if_from_file(const void *data, size_t bytes)
{
    const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    const uintptr_t first = ((uintptr_t)data + page - 1) / page * page;
    const uintptr_t end = ((uintptr_t)data + bytes) / page * page;

    if (first >= end || !is_shared_and_read_only(first, end))
        return;
    /* Otherwise reading a neighbouring tensor would map a huge page of these again. */
    madvise((void *)first, end - first, MADV_NOHUGEPAGE);
    madvise((void *)first, end - first, MADV_DONTNEED);
}
