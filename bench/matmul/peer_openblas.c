/* OpenBLAS on float32 weights as a contender, on one thread. */
#include "contender.h"

#include <cblas.h>
#include <stdlib.h>
#include <string.h>

typedef struct peer {
    float *weights;
    size_t copies;
    size_t calls;
} peer;

static bool load(contender *c, const problem *p)
{
    const size_t count = p->layer.rows * p->layer.cols;
    peer *own = c->state = allocate(sizeof *own);

    *own = (peer){.copies = copies_of(&p->layer, count * sizeof(float))};
    own->weights = allocate_aligned(own->copies * count * sizeof(float));
    for (size_t i = 0; i < own->copies; i++)
        memcpy(own->weights + i * count, p->weights, count * sizeof(float));
    return true;
}

static double run(contender *c, const problem *p)
{
    peer *own = c->state;
    const float *w = own->weights + own->calls++ % own->copies * p->layer.rows * p->layer.cols;
    const int rows = (int)p->layer.rows;
    const int cols = (int)p->layer.cols;

    if (p->m == 1)
        cblas_sgemv(CblasRowMajor, CblasNoTrans, rows, cols, 1, w, cols, p->x, 1, 0, p->y, 1);
    else
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (int)p->m, rows, cols, 1, p->x, cols,
                    w, cols, 0, p->y, rows);
    return operations_in(p);
}

static void unload(contender *c)
{
    peer *own = c->state;

    free(own->weights);
    free(own);
}

static const char *describe(void)
{
    return openblas_get_config();
}

const contender_kind peer_kind = {load, NULL, run, unload, 1e-4, describe};
