#include "io/util/arena.h"

#include "base/size.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHUNK_BYTES ((size_t)1 << 16)

struct fp4_chunk {
    struct fp4_chunk *earlier;
    uint64_t words[];
};

void *fp4_arena_alloc(fp4_arena *arena, size_t count, size_t size)
{
    size_t bytes;

    if (fp4_multiply_sizes(&bytes, count, size) || bytes > PTRDIFF_MAX)
        return NULL;
    bytes = fp4_divide_up(bytes, sizeof(uint64_t)) * sizeof(uint64_t);
    if (bytes >= arena->left) {
        const size_t capacity = bytes > CHUNK_BYTES ? bytes : CHUNK_BYTES;
        struct fp4_chunk *chunk = calloc(1, sizeof *chunk + capacity);
        if (!chunk)
            return NULL;
        chunk->earlier = arena->chunks;
        *arena = (fp4_arena){.chunks = chunk, .next = (char *)chunk->words, .left = capacity};
    }
    arena->next += bytes;
    arena->left -= bytes;
    return arena->next - bytes;
}

char *fp4_arena_text(fp4_arena *arena, const char *text, size_t length)
{
    char *copy = fp4_arena_alloc(arena, length + 1, 1);

    return copy ? memcpy(copy, text, length) : NULL;
}

char *fp4_arena_printf(fp4_arena *arena, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    const int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);

    char *text = length < 0 ? NULL : fp4_arena_alloc(arena, (size_t)length + 1, 1);
    if (!text)
        return NULL;
    va_start(arguments, format);
    vsnprintf(text, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return text;
}

void fp4_arena_free(fp4_arena *arena)
{
    while (arena->chunks) {
        struct fp4_chunk *earlier = arena->chunks->earlier;
        free(arena->chunks);
        arena->chunks = earlier;
    }
    *arena = (fp4_arena){0};
}
