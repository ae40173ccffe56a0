/* What reading and writing GGUF share. */
#ifndef FP4_IO_CONTAINER_GGUF_H
#define FP4_IO_CONTAINER_GGUF_H

#include "io/container/file.h"

#define FP4_GGUF_VERSION 3

typedef enum fp4_gguf_type {
    FP4_GGUF_U32 = 4,
    FP4_GGUF_I32 = 5,
    FP4_GGUF_STRING = 8,
    FP4_GGUF_ARRAY = 9
} fp4_gguf_type;

typedef struct fp4_gguf_cursor {
    const fp4_file *file;
    size_t at;
    fp4_io_error *error;
} fp4_gguf_cursor;

typedef struct fp4_gguf_pair {
    size_t start; /* in the file */
    char key[64]; /* cut short if longer, which none of ours is */
    uint32_t type;
    uint64_t number; /* the value's bytes, if it is a number */
} fp4_gguf_pair;

fp4_status fp4_gguf_next_pair(fp4_gguf_pair *pair, fp4_gguf_cursor *cursor);

static inline uint64_t fp4_gguf_aligned(const fp4_file *file, uint64_t offset)
{
    return (offset + file->alignment - 1) / file->alignment * file->alignment;
}

#endif
