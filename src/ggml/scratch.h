/* Memory that grows to the largest request, and is kept from one graph to the next. */
#ifndef GGML_FP4_SCRATCH_H
#define GGML_FP4_SCRATCH_H

#include <fp4/status.h>

#include <stdlib.h>

typedef struct scratch {
    void *data; /* to free() */
    size_t bytes;
} scratch;

/* What it held is lost if it has to grow. */
static inline fp4_status reserve(scratch *s, size_t bytes)
{
    if (bytes > s->bytes) {
        free(s->data);
        s->data = malloc(bytes);
        s->bytes = s->data ? bytes : 0;
    }
    return bytes > s->bytes ? FP4_ERROR_OUT_OF_MEMORY : FP4_OK;
}

#endif
