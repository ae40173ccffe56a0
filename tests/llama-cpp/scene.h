/* A graph that is loaded and scheduled as llama.cpp does it, with the backend or without. */
#ifndef TESTS_LLAMA_CPP_SCENE_H
#define TESTS_LLAMA_CPP_SCENE_H

#include "support/harness.h"

#include <ggml-backend.h>

#include <stdbool.h>

#define ROWS    170
#define COLS    192
#define EXPERTS 4
#define CHOSEN  3

typedef struct ggml_tensor tensor;
typedef struct scene scene;

/* Adds tensors to a scene, and returns the one that is to be checked. */
typedef tensor *builder(scene *s);

struct scene {
    /* The test chooses these. */
    builder *build;
    enum ggml_type type; /* of the weights */
    int64_t tokens;
    int variant;              /* for the builder */
    void (*adjust)(scene *s); /* NULL, or changes the random values */
    bool is_stock;

    struct ggml_context *weights;    /* offered to the backend's buffer type */
    struct ggml_context *parameters; /* in plain memory */
    struct ggml_context *nodes;
    struct ggml_cgraph *graph;
    ggml_backend_buffer_t buffers[2];
    ggml_backend_t backends[2]; /* ours, and the CPU's */
    ggml_backend_sched_t scheduler;
    tensor *y;
    int steps;     /* that the backend has taken */
    int last_step; /* after which to abort; 0 for none */
};

/*
 * Call this first, and again for another GGML_FP4_PRECISION. It exits if the backend does not load.
 */
ggml_backend_reg_t load_backend(const char *precision);

/* For builders. All hold random values; inputs hold only those that int8 keeps exactly. */
tensor *weights(scene *s, int64_t rows, int64_t matrices);
tensor *parameter(scene *s, int64_t cols, int64_t rows);
tensor *input(scene *s, int64_t cols, int64_t rows, int64_t batches);

/* CHOSEN experts for each token, in a strided view. The second token may skip one. */
tensor *choices(scene *s, bool skips_one);

/* Builds the graph, gives it memory, and fills in what it reads. */
void set_up(scene *s);
enum ggml_status run(scene *s);
void tear_down(scene *s);

void set_threads(const scene *s, int threads);
const char *backend_of(const scene *s, tensor *node);

/* The energy of the difference between a scene's result and stock ggml's, over that of ggml's. */
double noise_against_stock(const scene *ours);

/* ggml adds in another order. */
#define ROUNDING_NOISE 1e-10

/* Runs a scene, and asserts that it takes that many steps to ggml's result. Returns the noise. */
double assert_as_stock(scene s, int steps, double noise);

#endif
