/* What one llama.cpp context computes its graphs with. */
#ifndef GGML_FP4_BACKEND_H
#define GGML_FP4_BACKEND_H

#include <ggml-backend.h>

#define NAME "FP4"

/* The names under which a registry offers the setters below. */
#define SET_THREADS        "ggml_backend_set_n_threads"
#define SET_ABORT_CALLBACK "ggml_backend_set_abort_callback"

/* NULL if memory is out, or if ggml has no CPU backend. */
ggml_backend_t backend_new(ggml_backend_dev_t device);

/* A count below 1 means ggml's default, as it does to ggml. */
void backend_set_threads(ggml_backend_t base, int threads);

/* The callback is asked after each step of a graph, on the thread that called for the graph. */
void backend_set_abort_callback(ggml_backend_t base, ggml_abort_callback callback, void *data);

#endif
