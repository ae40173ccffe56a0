/* Times GPTQ on one layer. */
#include "support.h"

#include <fp4/calibrate.h>

#include <cblas.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define SIDE   ((size_t)4096)
#define TOKENS ((size_t)1024)
#define ROUNDS 5

static void time_layer(const char *name, fp4_format format, fp4_gptq_options options,
                       const float *weights, const float *hessian)
{
    fp4_tensor w;

    check(fp4_tensor_alloc(&w, format, SIDE, SIDE));
    options.backend = chosen_backend();
    printf("| %s |", name);
    for (int threads = 1; threads <= 2; threads++) {
        double best = HUGE_VAL;

        options.parallel_for = thread_pool(&threads);
        for (int round = 0; round < ROUNDS; round++) {
            const double start = now_in_seconds();

            check(fp4_gptq(&w, weights, FP4_F32, hessian, &options));
            best = fmin(best, now_in_seconds() - start);
        }
        printf(" %.2f |", best);
    }
    putchar('\n');
    fp4_tensor_free(&w);
}

int main(int argc, char **argv)
{
    float *weights = allocate(SIDE * SIDE * sizeof *weights);
    float *hessian = calloc(SIDE * SIDE, sizeof *hessian);

    start_benchmark(argc, argv);
    openblas_set_num_threads(1);
    fill_gaussian(weights, FP4_F32, SIDE * SIDE);
    /* The values repeat, so each token starts at an odd place among them. */
    check(fp4_hessian_add(hessian, weights, FP4_F32, TOKENS, SIDE,
                          &(fp4_hessian_options){.x_stride = (SIDE + 61) * sizeof(float)}));
    puts("\n| GPTQ, 4096 x 4096, seconds | 1 thread | 2 threads |\n|---|--:|--:|");
    time_layer("NVFP4", FP4_NVFP4, (fp4_gptq_options){0}, weights, hessian);
    time_layer("MXFP4, rotated", FP4_MXFP4, (fp4_gptq_options){.rotation = {.points = 32}}, weights,
               hessian);
    time_layer("NVFP4, feedback on both sides", FP4_NVFP4,
               (fp4_gptq_options){.output_hessian = hessian}, weights, hessian);
    free(weights);
    free(hessian);
    return EXIT_SUCCESS;
}
