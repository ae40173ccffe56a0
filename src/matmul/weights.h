/* What fp4_weights holds. */
#ifndef FP4_MATMUL_WEIGHTS_H
#define FP4_MATMUL_WEIGHTS_H

#include <fp4/weights.h>

#include "format/history.h"
#include "kernel/kernels.h"

/*
 * The first info.packed_rows rows are whole panels. The others are stored plainly, and each product
 * packs them as it goes: all rows of borrowed weights, and the last few of packed ones.
 */
struct fp4_weights {
    fp4_weights_info info;
    void *allocation; /* NULL if the memory is the caller's */
    size_t steps;
    uint8_t *panel_codes;
    uint8_t *panel_scales;
    fp4_view plain;
    const float *row_scales; /* NULL, or those of all rows; otherwise plain.tensor_scale applies */
    /* NULL, or the entries of borrowed rows. A copy of them as they were follows this struct. */
    const fp4_row_history *history;
};

static inline float fp4_weights_tensor_scale(const fp4_weights *weights, size_t row)
{
    return weights->row_scales ? weights->row_scales[row] : weights->plain.tensor_scale;
}

/* Refuses borrowed rows that may have been given another tensor scale since they were borrowed. */
static inline fp4_status fp4_weights_check_history(const fp4_weights *weights, size_t first_row,
                                                   size_t row_count)
{
    const fp4_row_history *when_borrowed = (const void *)(weights + 1);

    if (!weights->history)
        return FP4_OK;
    return fp4_check_history_since(weights->history + first_row, when_borrowed + first_row,
                                   row_count, weights->plain.tensor_scale);
}

static inline void fp4_copy_row(fp4_blocks dst, fp4_blocks src, const fp4_sizes *sizes)
{
    memcpy(dst.codes, src.codes, sizes->row_code_bytes);
    if (sizes->row_scale_bytes > 0)
        memcpy(dst.scales, src.scales, sizes->row_scale_bytes);
}

/* `row` starts a packed panel. */
fp4_panel fp4_weights_panel(const fp4_weights *weights, size_t row);

/* Lays out some steps of up to a panel of rows. What `rows` lacks of that becomes zeros. */
fp4_panel fp4_pack_panel(uint8_t *codes, uint8_t *scales, const fp4_view *rows, size_t first_step,
                         size_t steps, const fp4_kernels *kernels);

#endif
