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

/* Rows in guarded memory. All of it starts as bytes of 0xFF, which are NaN in every type. */
typedef struct strided {
    guarded buffer;
    size_t rows;
    size_t row_bytes;
    size_t stride;
} strided;

strided strided_new(size_t rows, size_t row_bytes, size_t gap);
uint8_t *row_of(strided m, size_t row);
void assert_gaps_untouched(strided m);

#endif
