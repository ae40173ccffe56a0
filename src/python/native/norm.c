/* RMSNorm, which transformers writes as eight PyTorch operations. */
#include "python/native/native.h"

#include <math.h>

#define LANES ((size_t)16)

/* Each lane has a sum of its own, so that compilers may vectorize this. */
static float sum_of_squares(const float *x, size_t count)
{
    float lanes[LANES] = {0};
    float sum = 0;
    size_t i = 0;

    for (; i + LANES <= count; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            lanes[lane] += x[i + lane] * x[i + lane];
    for (; i < count; i++)
        sum += x[i] * x[i];
    for (size_t lane = 0; lane < LANES; lane++)
        sum += lanes[lane];
    return sum;
}

void fp4_python_rms_norm(float *y, const float *x, size_t rows, const fp4_python_norm *norm,
                         const int *pool)
{
    const size_t size = norm->size;

#pragma omp parallel for if (rows * size >= FP4_PYTHON_LEAST_SHARED_VALUES)                        \
    num_threads(fp4_python_count_threads(pool))
    for (size_t first = 0; first < rows * size; first += size) {
        const float factor =
            1 / sqrtf(sum_of_squares(x + first, size) / (float)size + norm->epsilon);

        for (size_t i = 0; i < size; i++)
            y[first + i] = x[first + i] * factor * norm->weight[i];
    }
}
