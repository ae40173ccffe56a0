/* libfp4 and OpenBLAS as contenders. */
#include "contender.h"
#include "support.h"

#include <cblas.h>
#include <stdlib.h>
#include <string.h>

typedef struct own_weights {
    fp4_tensor tensor;
    fp4_weights *weights;
} own_weights;

static void load_libfp4(contender *c, const problem *p)
{
    c->copies = copies_beyond_cache(p->rows * p->cols / 2);
    own_weights *own = c->state = allocate(c->copies * sizeof *own);

    for (size_t i = 0; i < c->copies; i++) {
        check(fp4_tensor_alloc(&own[i].tensor, c->format, p->rows, p->cols));
        check(fp4_quantize(&own[i].tensor, p->weights, FP4_F32, NULL));
        if (c->in_place) {
            check(fp4_weights_borrow(&own[i].weights, &own[i].tensor));
        } else {
            check(fp4_weights_pack(&own[i].weights, &own[i].tensor, NULL));
            fp4_tensor_free(&own[i].tensor);
        }
    }
}

static void multiply_libfp4(contender *c, const problem *p, size_t copy)
{
    const own_weights *own = c->state;
    int threads = p->threads;
    fp4_matmul_options options = product_options(c->activations, c->format);

    options.parallel_for = thread_pool(&threads);
    check(fp4_matmul(p->y, p->x, p->m, own[copy].weights, &options));
}

static void unload_libfp4(contender *c)
{
    own_weights *own = c->state;

    for (size_t i = 0; i < c->copies; i++) {
        fp4_weights_free(own[i].weights);
        fp4_tensor_free(&own[i].tensor);
    }
    free(own);
}

const contender_kind libfp4_kind = {load_libfp4, NULL, multiply_libfp4, unload_libfp4};

static void load_openblas(contender *c, const problem *p)
{
    const size_t bytes = p->rows * p->cols * sizeof(float);

    c->copies = copies_beyond_cache(bytes);
    c->state = allocate(c->copies * bytes);
    for (size_t i = 0; i < c->copies; i++)
        memcpy((char *)c->state + i * bytes, p->weights, bytes);
}

static void plan_openblas(contender *c, const problem *p)
{
    (void)c;
    openblas_set_num_threads(p->threads);
}

static void multiply_openblas(contender *c, const problem *p, size_t copy)
{
    const float *w = (const float *)c->state + copy * p->rows * p->cols;
    const int rows = (int)p->rows;
    const int cols = (int)p->cols;

    if (p->m == 1)
        cblas_sgemv(CblasRowMajor, CblasNoTrans, rows, cols, 1, w, cols, p->x, 1, 0, p->y, 1);
    else
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (int)p->m, rows, cols, 1, p->x, cols,
                    w, cols, 0, p->y, rows);
}

static void unload_openblas(contender *c)
{
    free(c->state);
}

const contender_kind openblas_kind = {load_openblas, plan_openblas, multiply_openblas,
                                      unload_openblas};
