#include "support/buffers.h"

#include "support/harness.h"

#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include <windows.h>

static size_t page_size(void)
{
    return 4096;
}

static uint8_t *reserve(size_t size)
{
    return VirtualAlloc(NULL, size, MEM_RESERVE, PAGE_NOACCESS);
}

static bool allow(uint8_t *pages, size_t size, bool writing)
{
    const DWORD access = writing ? PAGE_READWRITE : PAGE_READONLY;
    DWORD before;

    return size == 0 || (VirtualAlloc(pages, size, MEM_COMMIT, access) &&
                         VirtualProtect(pages, size, access, &before));
}

void guarded_free(guarded buffer)
{
    assert_true(VirtualFree(buffer.mapping, 0, MEM_RELEASE));
}
#else
#include <sys/mman.h>
#include <unistd.h>

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static uint8_t *reserve(size_t size)
{
    void *mapping = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    return mapping == MAP_FAILED ? NULL : mapping;
}

static bool allow(uint8_t *pages, size_t size, bool writing)
{
    return size == 0 || mprotect(pages, size, writing ? PROT_READ | PROT_WRITE : PROT_READ) == 0;
}

void guarded_free(guarded buffer)
{
    assert_int_equal(munmap(buffer.mapping, buffer.mapping_size), 0);
}
#endif

guarded guarded_new(size_t size)
{
    const size_t page = page_size();
    const size_t usable = (size + page - 1) / page * page;
    uint8_t *mapping = reserve(usable + 2 * page);

    if (!mapping)
        abort();
    assert_true(allow(mapping + page, usable, true));
    return (guarded){mapping + page + usable - size, size, mapping, usable + 2 * page};
}

guarded guarded_filled(size_t size, uint8_t byte)
{
    const guarded buffer = guarded_new(size);

    memset(buffer.data, byte, size);
    return buffer;
}

void guarded_make_read_only(guarded buffer)
{
    const size_t page = page_size();

    assert_true(allow(buffer.mapping + page, buffer.mapping_size - 2 * page, false));
}

strided strided_new(size_t rows, size_t row_bytes, size_t gap)
{
    const size_t size = rows > 0 ? rows * (row_bytes + gap) - gap : 0;

    return (strided){guarded_filled(size, 0xFF), rows, row_bytes, row_bytes + gap};
}

uint8_t *row_of(strided m, size_t row)
{
    return m.buffer.data + row * m.stride;
}

void assert_gaps_untouched(strided m)
{
    for (size_t row = 0; row + 1 < m.rows; row++)
        for (size_t i = m.row_bytes; i < m.stride; i++)
            assert_int_equal(row_of(m, row)[i], 0xFF);
}
