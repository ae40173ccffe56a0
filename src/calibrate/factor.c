#include "calibrate/factor.h"

#include "base/compiler.h"
#include "base/size.h"
#include "base/try.h"
#include "calibrate/blas.h"

#include <stdlib.h>

/*
 * Each column is damped by a share of its own energy. A share of the mean, as in the paper, drowns
 * the other columns of a layer with a few huge ones. Rounding cannot explain a matrix that this
 * much leaves indefinite.
 */
#define USUAL_DAMPING 0.1F
#define LEAST_DAMPING 1e-4F
#define MOST_DAMPING  1e6F
#define DEAD_ENERGY   0.001F /* of the mean: what a column that no input excited is damped for */

typedef struct rank {
    double block_energy;
    size_t block;
    float energy;
    size_t column;
} rank;

static int by_energy(const void *first, const void *second)
{
    const rank *a = first;
    const rank *b = second;

    if (a->block_energy != b->block_energy)
        return a->block_energy < b->block_energy ? -1 : 1;
    if (a->block == b->block && a->energy != b->energy)
        return a->energy < b->energy ? -1 : 1;
    return (a->column > b->column) - (a->column < b->column);
}

static fp4_status order_columns(fp4_factors *f, const float *hessian, size_t cols,
                                size_t block_size)
{
    if (block_size == FP4_KEEP_ORDER) {
        for (size_t position = 0; position < f->positions; position++)
            f->columns[position] = position;
        return FP4_OK;
    }

    rank *ranks = calloc(f->positions, sizeof *ranks);
    FP4_NEED(ranks);
    for (size_t first = 0; first < f->positions; first += block_size) {
        double sum = 0;

        for (size_t col = first; col < fp4_min_size(first + block_size, cols); col++)
            sum += (double)hessian[col * cols + col];
        for (size_t col = first; col < first + block_size; col++)
            ranks[col] = (rank){sum, first, col < cols ? hessian[col * cols + col] : 0, col};
    }
    qsort(ranks, f->positions, sizeof *ranks, by_energy);
    for (size_t position = 0; position < f->positions; position++)
        f->columns[position] = ranks[position].column;
    free(ranks);
    return FP4_OK;
}

/* In double, as the reciprocal of a tiny Hessian would overflow. */
static double inverse_mean_energy(const float *hessian, size_t cols)
{
    double sum = 0;

    for (size_t col = 0; col < cols; col++)
        sum += (double)hessian[col * cols + col];
    return sum > 0 ? (double)cols / sum : 1;
}

/* Of a Hessian whose mean energy is 1. */
static float damped(float energy, float damping)
{
    return energy + damping * (energy + DEAD_ENERGY);
}

typedef struct gathering {
    const fp4_factors *factors;
    const float *hessian;
    size_t cols;
    float damping;
} gathering;

/* Fills rows of `lower` with the Hessian, in the order of the positions and damped. */
static void gather_band(const void *job, size_t first, size_t count)
{
    const gathering *g = job;
    const fp4_factors *f = g->factors;
    const size_t cols = g->cols;

    for (size_t i = first; i < first + count; i++) {
        float *row = f->lower + i * f->positions;

        for (size_t j = 0; j <= i; j++)
            row[j] = f->columns[i] < cols && f->columns[j] < cols
                         ? (float)(f->normalizer *
                                   (double)g->hessian[f->columns[i] * cols + f->columns[j]])
                         : 0;
        row[i] = damped(row[i], g->damping);
    }
}

/* Returns whether it was positive definite. */
static bool try_cholesky(const gathering *g, fp4_parallel_for threads)
{
    fp4_for_each_band(threads, gather_band, g, g->factors->positions);
    return fp4_cholesky(g->factors->lower, g->factors->positions, threads);
}

static fp4_status factor_as_given(gathering g, fp4_factors *f, size_t block_size,
                                  fp4_parallel_for threads)
{
    f->normalizer = inverse_mean_energy(g.hessian, g.cols);
    FP4_TRY(order_columns(f, g.hessian, g.cols, block_size));
    FP4_TRY(fp4_check_blas_memory());
    while (!try_cholesky(&g, threads)) {
        if (g.damping >= USUAL_DAMPING / 2)
            return FP4_ERROR_BAD_HESSIAN;
        g.damping *= 10;
    }

    /* `lower` is now L times the root of D. */
    for (size_t i = 0; i < f->positions; i++) {
        float *row = f->lower + i * f->positions;

        f->weights[i] = 1 / row[i]; /* for now, what turns column i into that of L */
        for (size_t j = 0; j < i; j++)
            row[j] *= f->weights[j];
    }
    for (size_t i = 0; i < f->positions; i++)
        f->weights[i] = f->lower[i * f->positions + i] * f->lower[i * f->positions + i];
    return FP4_OK;
}

static bool is_mirrored(const float *hessian, size_t cols, size_t i, size_t j)
{
    const double difference = (double)hessian[i * cols + j] - (double)hessian[j * cols + i];

    return difference * difference <=
           1e-6 * (double)hessian[i * cols + i] * (double)hessian[j * cols + j];
}

/* Damping could hide a negative sum of squares, or a triangle left empty, from the factoring. */
static bool looks_valid(const float *hessian, size_t cols)
{
    float amax;

    for (size_t col = 0; col < cols; col++)
        if (hessian[col * cols + col] < 0 || !is_mirrored(hessian, cols, col, col / 2))
            return false;
    return fp4_measure_amax(&amax, hessian, FP4_F32, cols, cols, NULL) == FP4_OK;
}

fp4_status fp4_check_damping(float damping)
{
    return damping >= 0 && damping <= MOST_DAMPING ? FP4_OK : FP4_ERROR_BAD_HESSIAN;
}

fp4_status fp4_factor(fp4_factors *factors, const float *hessian, size_t cols, size_t block_size,
                      const fp4_gptq_options *options)
{
    const size_t positions =
        block_size == FP4_KEEP_ORDER ? cols : fp4_divide_up(cols, block_size) * block_size;
    const float damping = options->damping > 0 ? options->damping : USUAL_DAMPING;

    *factors = (fp4_factors){.positions = positions};
    FP4_TRY(fp4_check_side(cols));
    FP4_TRY(fp4_check_damping(options->damping));
    if (positions == 0)
        return FP4_OK;
    if (!hessian)
        return FP4_ERROR_NULL_POINTER;
    if (!looks_valid(hessian, cols))
        return FP4_ERROR_BAD_HESSIAN;
    FP4_NEED(factors->columns = calloc(positions, sizeof(size_t)));
    FP4_NEED(factors->weights = calloc(positions, sizeof(float)));
    FP4_NEED(factors->lower = calloc(positions, positions * sizeof(float)));
    if (!options->rotation.points)
        return factor_as_given((gathering){factors, hessian, cols, damping}, factors, block_size,
                               options->parallel_for);

    float *rotated = malloc(cols * cols * sizeof *rotated);
    FP4_NEED(rotated);

    /* Damped first, since rotating lends each column the energy of its neighbours. */
    const double factor = inverse_mean_energy(hessian, cols);
    for (size_t i = 0; i < cols * cols; i++)
        rotated[i] = (float)(factor * (double)hessian[i]);
    for (size_t i = 0; i < cols * cols; i += cols + 1)
        rotated[i] = damped(rotated[i], damping);

    const fp4_status status =
        fp4_rotate_hessian(rotated, cols, options) == FP4_OK
            ? factor_as_given((gathering){factors, rotated, cols, LEAST_DAMPING}, factors,
                              block_size, options->parallel_for)
            : FP4_ERROR_BAD_HESSIAN;
    free(rotated);
    return status;
}

void fp4_group_factors(fp4_factors *factors, size_t size)
{
    const size_t positions = factors->positions;

    /*
     * Groups are counted from the last position, where quantizing starts. No rows lie below that
     * one.
     */
    for (size_t end = positions - fp4_min_size(size, positions); end > 0;
         end -= fp4_min_size(size, end)) {
        const size_t width = fp4_min_size(size, end);
        float *corner = factors->lower + (end - width) * (positions + 1);
        const fp4_strsm below = {.x = corner + width * positions,
                                 .stride = positions,
                                 .rows = positions - end,
                                 .side = width,
                                 .lower = {corner, .stride = positions},
                                 .has_unit_diagonal = true};

        fp4_divide_by_triangle(below, (fp4_parallel_for){0});
    }
}

void fp4_factors_free(fp4_factors *factors)
{
    free(factors->columns);
    free(factors->lower);
    free(factors->weights);
}
