/* Many small allocations that are released together. */
#ifndef FP4_IO_UTIL_ARENA_H
#define FP4_IO_UTIL_ARENA_H

#include <fp4/status.h>

#include <stddef.h>

/* Zeroed, it is empty. */
typedef struct fp4_arena {
    struct fp4_chunk *chunks;
    char *next;
    size_t left;
} fp4_arena;

/* Zeros, aligned for a pointer or a double; NULL if memory is out. */
void *fp4_arena_alloc(fp4_arena *arena, size_t count, size_t size);

/* A string of the first `length` bytes of `text`; NULL if memory is out. */
char *fp4_arena_text(fp4_arena *arena, const char *text, size_t length);

/* A formatted string; NULL if memory is out. */
__attribute__((format(printf, 2, 3))) char *fp4_arena_printf(fp4_arena *arena, const char *format,
                                                             ...);

void fp4_arena_free(fp4_arena *arena);

#endif
