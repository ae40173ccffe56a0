/* Memory that punishes a stray access. */
#ifndef TESTS_BUFFERS_H
#define TESTS_BUFFERS_H

#include <stddef.h>
#include <stdint.h>

/* `data` ends where an unreadable page begins, so its alignment follows from its size. */
typedef struct guarded {
    uint8_t *data;
    size_t size;
    uint8_t *mapping;
    size_t mapping_size;
} guarded;

/* Zeros. Pages that are never touched cost nothing. */
guarded guarded_new(size_t size);
guarded guarded_filled(size_t size, uint8_t byte);
void guarded_make_read_only(guarded buffer);
void guarded_free(guarded buffer);

#endif
