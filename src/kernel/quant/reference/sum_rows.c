/* The definition of weighted sums of rows. */
#include "kernel/quant/reference/reference.h"

#include "base/fma.h"

void fp4_scalar_sum_rows(float (*sums)[FP4_SUM_COLS], const fp4_weighting *job)
{
    const fp4_view *tensor = job->tensor;
    const size_t count = job->count;
    float values[FP4_SUM_COLS];

    for (size_t row = 0; row < tensor->rows; row++) {
        const fp4_decoding decoding = fp4_row_decoding(tensor, row);

        fp4_scalar_dequantize((uint8_t *)values, FP4_F32, fp4_view_blocks(tensor, row, job->col),
                              count, &decoding);
        for (size_t i = 0; i < job->m; i++) {
            const float weight = fp4_load_value(job->x + i * job->x_stride, FP4_F32, row);

            for (size_t col = 0; col < count; col++)
                sums[i][col] = fp4_fma(weight, values[col], sums[i][col]);
        }
    }
}
