/* Weighted sums of a tensor's rows. Tasks divide the outputs; a sum is never split. */
#include <fp4/matmul.h>

#include "base/size.h"
#include "base/tasks.h"
#include "base/try.h"
#include "base/version.h"
#include "format/history.h"
#include "kernel/kernels.h"

#define TASK_SUMS ((size_t)8) /* that share the decoding of a row */

/* Less is not worth waking a thread for. */
#define MIN_SHARED_FMAS ((size_t)1 << 21)

typedef struct summing {
    uint8_t *y;
    const uint8_t *x;
    size_t m;
    fp4_view tensor;
    fp4_float_layout y_layout;
    fp4_float_layout x_layout;
    bool accumulate;
    const fp4_kernels *kernels;
} summing;

static void run_task(void *argument, size_t index)
{
    const summing *job = argument;
    const fp4_view *tensor = &job->tensor;
    const size_t col_tasks = fp4_divide_up(tensor->cols, FP4_SUM_COLS);
    const size_t first = index / col_tasks * TASK_SUMS;
    const size_t col = index % col_tasks * FP4_SUM_COLS;
    const size_t count = fp4_min_size(FP4_SUM_COLS, tensor->cols - col);
    const size_t m = fp4_min_size(TASK_SUMS, job->m - first);
    uint8_t *y = job->y + fp4_float_offset(&job->y_layout, first, col);
    _Alignas(FP4_CACHE_LINE) float sums[TASK_SUMS][FP4_SUM_COLS];

    memset(sums, 0, m * sizeof sums[0]);
    for (size_t i = 0; job->accumulate && i < m; i++)
        memcpy(sums[i], y + i * job->y_layout.stride, count * sizeof(float));
    if (tensor->rows > 0)
        job->kernels->sum_rows(sums, &(fp4_weighting){tensor, col, count,
                                                      job->x + first * job->x_layout.stride,
                                                      job->x_layout.stride, m});
    for (size_t i = 0; i < m; i++)
        for (size_t j = 0; j < count; j++)
            fp4_store_value(y + i * job->y_layout.stride, FP4_F32, j,
                            fp4_with_standard_nan(sums[i][j]));
}

fp4_status fp4_weighted_sum(float *y, const float *x, size_t m, const fp4_tensor *tensor,
                            const fp4_weighted_sum_options *options)
{
    const fp4_weighted_sum_options settings = options ? *options : (fp4_weighted_sum_options){0};
    const fp4_quantize_options measuring = {.stride = settings.x_stride,
                                            .backend = settings.backend};
    summing job = {(uint8_t *)y, (const uint8_t *)x, m, .accumulate = settings.accumulate};
    float amax;

    FP4_TRY(fp4_check_reserved(&settings.reserved));
    FP4_TRY(fp4_view_tensor(&job.tensor, tensor));
    FP4_TRY(fp4_view_check_scales(&job.tensor));
    FP4_TRY(fp4_check_history(tensor, 0, tensor->rows));
    FP4_TRY(fp4_float_layout_init(&job.y_layout, y, FP4_F32, m, tensor->cols, settings.y_stride));
    FP4_TRY(fp4_float_layout_init(&job.x_layout, x, FP4_F32, m, tensor->rows, settings.x_stride));
    FP4_TRY(fp4_measure_amax(&amax, x, FP4_F32, m, tensor->rows, &measuring)); /* to find NaN */
    FP4_TRY(fp4_select_kernels(&job.kernels, settings.backend));

    const bool is_shared = m > 0 && tensor->rows * tensor->cols >= MIN_SHARED_FMAS / m;
    fp4_run_tasks(is_shared ? settings.parallel_for : (fp4_parallel_for){0}, run_task, &job,
                  fp4_divide_up(m, TASK_SUMS) * fp4_divide_up(tensor->cols, FP4_SUM_COLS));
    return FP4_OK;
}
