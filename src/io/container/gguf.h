/* What reading and writing GGUF share. */
#ifndef FP4_IO_CONTAINER_GGUF_H
#define FP4_IO_CONTAINER_GGUF_H

#include "io/container/file.h"

#define FP4_GGUF_VERSION 3

typedef enum fp4_gguf_type {
    FP4_GGUF_U32 = 4,
    FP4_GGUF_I32 = 5,
    FP4_GGUF_F32 = 6,
    FP4_GGUF_BOOL = 7,
    FP4_GGUF_STRING = 8,
    FP4_GGUF_ARRAY = 9,
    FP4_GGUF_F64 = 12
} fp4_gguf_type;

typedef struct fp4_gguf_cursor {
    const fp4_file *file;
    size_t at;
    fp4_io_error *error;
} fp4_gguf_cursor;

typedef struct fp4_gguf_pair {
    size_t start; /* in the file */
    size_t value_at;
    char key[256]; /* cut short if longer */
    uint32_t type;
    uint64_t number; /* the value's bytes, if it is a number */
} fp4_gguf_pair;

static inline fp4_gguf_cursor fp4_gguf_first_pair(const fp4_file *file, fp4_io_error *error)
{
    return (fp4_gguf_cursor){file, (size_t)(file->metadata - file->mapping.bytes), error};
}

/*
 * The number or text under a key of a parsed file, as JSON that the caller releases. With an
 * `index` other than SIZE_MAX, it is that element of an array. NULL if there is none.
 */
json_t *fp4_gguf_value(const fp4_file *file, const char *key, size_t index);

fp4_status fp4_gguf_next_pair(fp4_gguf_pair *pair, fp4_gguf_cursor *cursor);

static inline uint64_t fp4_gguf_aligned(const fp4_file *file, uint64_t offset)
{
    return (offset + file->alignment - 1) / file->alignment * file->alignment;
}

#endif
