/* What the backend asks of Linux's virtual memory. */
#ifndef GGML_FP4_PAGES_H
#define GGML_FP4_PAGES_H

#include <stddef.h>

/* Zeros, in huge pages where the system has them; NULL if memory is out. */
void *allocate_pages(size_t bytes);
void free_pages(void *memory, size_t bytes);

/*
 * llama.cpp keeps the model's file mapped, so a packed weight would count twice as resident. If
 * `data` is in a read-only, shared mapping, this drops those pages. They come back when read.
 */
void release_if_from_file(const void *data, size_t bytes);

#endif
