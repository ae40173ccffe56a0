#include "heap.h"

#include <stdlib.h>

#if defined(__GLIBC__) && defined(__LP64__)

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

/* Of address space: pages are faulted in only as they are used. */
#define PIECES      12
#define PIECE_BYTES ((size_t)1 << 30)

void prepare_heap(void)
{
    void *pieces[PIECES];

    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, -1);
    for (size_t i = 0; i < PIECES; i++) {
        pieces[i] = aligned_alloc((size_t)sysconf(_SC_PAGESIZE), PIECE_BYTES);
        if (pieces[i])
            madvise(pieces[i], PIECE_BYTES, MADV_HUGEPAGE);
    }
    for (size_t i = 0; i < PIECES; i++)
        free(pieces[i]);
}

#else

void prepare_heap(void)
{
}

#endif
