/* Times GPTQ on one layer, against the BLAS and LAPACK calls within it. The linker wraps those. */
#include "support.h"

#include <fp4/calibrate.h>

#include <cblas.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define SIDE   ((size_t)4096)
#define TOKENS ((size_t)1024)
#define ROUNDS 5

static double seconds_in_blas;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
typedef void sgemm(int order, int a_form, int b_form, blasint m, blasint n, blasint k, float alpha,
                   const float *a, blasint lda, const float *b, blasint ldb, float beta, float *c,
                   blasint ldc);
typedef void spotrf(char *half, blasint *side, float *a, blasint *lda, blasint *failure);
sgemm __real_cblas_sgemm, __wrap_cblas_sgemm;
spotrf __real_spotrf_, __wrap_spotrf_;

void __wrap_cblas_sgemm(int order, int a_form, int b_form, blasint m, blasint n, blasint k,
                        float alpha, const float *a, blasint lda, const float *b, blasint ldb,
                        float beta, float *c, blasint ldc)
{
    seconds_in_blas -= now_in_seconds();
    __real_cblas_sgemm(order, a_form, b_form, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
    seconds_in_blas += now_in_seconds();
}

void __wrap_spotrf_(char *half, blasint *side, float *a, blasint *lda, blasint *failure)
{
    seconds_in_blas -= now_in_seconds();
    __real_spotrf_(half, side, a, lda, failure);
    seconds_in_blas += now_in_seconds();
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void time_layer(fp4_format format, size_t points, int threads, const float *weights,
                       const float *hessian)
{
    const fp4_gptq_options options = {.rotation = {.points = points}, .backend = chosen_backend()};
    double best = HUGE_VAL;
    double best_in_blas = HUGE_VAL;
    fp4_tensor w;

    openblas_set_num_threads(threads);
    check(fp4_tensor_alloc(&w, format, SIDE, SIDE));
    for (int round = 0; round < ROUNDS; round++) {
        const double start = now_in_seconds();

        seconds_in_blas = 0;
        check(fp4_gptq(&w, weights, FP4_F32, hessian, &options));
        best = fmin(best, now_in_seconds() - start);
        best_in_blas = fmin(best_in_blas, seconds_in_blas);
    }
    printf("| `%s`%s | %d | %.2f | %.2f | %.2f |\n", fp4_format_describe(format)->name,
           points ? ", rotated" : "", threads, best, best_in_blas, best / best_in_blas);
    fp4_tensor_free(&w);
}

int main(int argc, char **argv)
{
    float *weights = allocate(SIDE * SIDE * sizeof *weights);
    float *hessian = calloc(SIDE * SIDE, sizeof *hessian);

    start_benchmark(argc, argv);
    fill_gaussian(weights, FP4_F32, SIDE * SIDE);
    /* The values repeat, so each token starts at an odd place among them. */
    check(fp4_hessian_add(hessian, weights, FP4_F32, TOKENS, SIDE,
                          &(fp4_hessian_options){.x_stride = (SIDE + 61) * sizeof(float)}));
    puts("\n| GPTQ, 4096 x 4096 | Threads | Seconds | In BLAS and LAPACK | Ratio |\n"
         "|---|--:|--:|--:|--:|");
    for (int threads = 1; threads <= 2; threads++) {
        time_layer(FP4_NVFP4, 0, threads, weights, hessian);
        time_layer(FP4_MXFP4, 32, threads, weights, hessian);
    }
    free(weights);
    free(hessian);
    return EXIT_SUCCESS;
}
