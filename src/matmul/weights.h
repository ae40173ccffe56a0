/* What fp4_weights holds. */
#ifndef FP4_MATMUL_WEIGHTS_H
#define FP4_MATMUL_WEIGHTS_H

#include <fp4/weights.h>

#include "format/history.h"
#include "kernel/kernels.h"

/*
 * The first info.packed_rows rows are whole panels. The others are stored unpacked, and each matmul
 * packs them as it goes: all rows of borrowed weights, and the last few of packed ones.
 */
struct fp4_weights {
    fp4_weights_info info;
    void *allocation; /* NULL if the memory is the caller's */
    const fp4_packer *packer;
    uint8_t *panel_codes;
    uint8_t *panel_scales;
    size_t kr_bytes;
    fp4_view unpacked; /* it has row_scales only if they are borrowed */
    const float
        *row_scales; /* NULL, or those of all rows; otherwise unpacked.tensor_scale applies */
    /* NULL, or the entries of borrowed rows. A copy of them as they were follows this struct. */
    const fp4_row_history *history;
    bool is_concatenated;
    bool has_middle_seam; /* one of its tensors ends halfway */
};

static inline float fp4_weights_tensor_scale(const fp4_weights *weights, size_t row)
{
    return weights->row_scales ? weights->row_scales[row] : weights->unpacked.tensor_scale;
}

/* Refuses borrowed rows that may have been given another tensor scale since they were borrowed. */
static inline fp4_status fp4_weights_check_history(const fp4_weights *weights, size_t first_row,
                                                   size_t row_count)
{
    const fp4_row_history *when_borrowed = (const void *)(weights + 1);

    if (!weights->history)
        return FP4_OK;
    return fp4_check_history_since(weights->history + first_row, when_borrowed + first_row,
                                   row_count, weights->unpacked.tensor_scale);
}

/* The same, and checks borrowed row scales, which may have changed too. */
fp4_status fp4_weights_check_scales(const fp4_weights *weights, size_t first, size_t count);

/* Of one row's unpacked scales, or of those of a row of 2-D blocks. */
static inline size_t fp4_row_scale_bytes(const fp4_view *view)
{
    return view->row_blocks * view->format->info.scale_bytes;
}

/* Between views with the same columns. */
static inline void fp4_copy_row(const fp4_view *dst, size_t dst_row, const fp4_view *src,
                                size_t src_row)
{
    const fp4_blocks to = fp4_view_blocks(dst, dst_row, 0);
    const fp4_blocks from = fp4_view_blocks(src, src_row, 0);

    memcpy(to.codes, from.codes, fp4_row_code_bytes(src->format, src->cols));
    memcpy(to.scales, from.scales, fp4_row_scale_bytes(src));
}

/* Weights that borrow `view`, at the start of `bytes` of memory. */
fp4_status fp4_new_weights(fp4_weights **weights, const fp4_view *view, size_t bytes,
                           const fp4_pack_options *options);

/* Checks a matrix of floats, and views it as a tensor in one of fp4_float_formats. */
fp4_status fp4_view_floats(fp4_view *view, const fp4_float_matrix *matrix);

/* The packed panel that holds a row. */
fp4_panel fp4_weights_panel(const fp4_weights *weights, size_t row);

/* Zeroes a panel, for the sake of the rows and columns that packing will not reach. */
void fp4_clear_panel(const fp4_panel *panel);

/*
 * Lays out rows, from column `col` on, as those of a panel from `lane` on. It sets the panel's
 * hints to the unpacked rows that come next.
 */
void fp4_pack_rows(fp4_panel *panel, size_t lane, const fp4_view *rows, size_t col,
                   const fp4_packer *packer, const fp4_gemm_stages *stages);

#endif
