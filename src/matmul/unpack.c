/* From weights back to a tensor. */
#include "matmul/weights.h"

#include "base/bytes.h"
#include "base/try.h"

static void narrow_codes(uint8_t dst[3], uint32_t nibbles)
{
    uint32_t bits = 0;

    for (size_t i = 0; i < 8; i++)
        bits |= (nibbles >> 4 * i & 7) << 3 * i;
    for (size_t i = 0; i < 3; i++)
        dst[i] = (uint8_t)(bits >> 8 * i);
}

static void unpack_row(fp4_blocks dst, const fp4_sizes *sizes, const fp4_weights *weights,
                       size_t row)
{
    const size_t lane = row % FP4_PANEL_ROWS;
    const fp4_panel panel = fp4_weights_panel(weights, row - lane);
    const size_t bits = panel.format->info.element_bits; /* and so the bytes of a word's 8 codes */
    const uint8_t *word = panel.codes + lane * FP4_CODE_WORD;

    for (size_t at = 0; at < sizes->row_code_bytes; at += bits, word += FP4_CODE_LINE) {
        if (bits == 3)
            narrow_codes(dst.codes + at, fp4_load_le32(word));
        else
            memcpy(dst.codes + at, word, FP4_CODE_WORD);
    }
    for (size_t at = 0; at < sizes->row_scale_bytes; at++)
        dst.scales[at] = panel.scales[at * FP4_PANEL_ROWS + lane];
}

fp4_status fp4_weights_unpack(fp4_tensor *dst, const fp4_weights *weights)
{
    fp4_sizes sizes;
    fp4_view view;

    if (!weights)
        return FP4_ERROR_NULL_POINTER;
    FP4_TRY(fp4_view_tensor(&view, dst));
    if (dst->format != weights->info.format)
        return FP4_ERROR_FORMAT_MISMATCH;
    if (dst->rows != weights->info.rows || dst->cols != weights->info.cols ||
        !dst->row_scales != !weights->row_scales)
        return FP4_ERROR_SHAPE_MISMATCH;
    FP4_TRY(fp4_tensor_sizes(&sizes, dst->format, dst->rows, dst->cols));
    FP4_TRY(fp4_weights_check_history(weights, 0, dst->rows));

    const size_t packed_rows = weights->info.packed_rows;
    for (size_t row = 0; dst->cols > 0 && row < dst->rows; row++) {
        const fp4_blocks to = fp4_view_blocks(&view, row, 0);

        if (row < packed_rows)
            unpack_row(to, &sizes, weights, row);
        else
            fp4_copy_row(to, fp4_view_blocks(&weights->plain, row - packed_rows, 0), &sizes);
    }
    if (dst->row_scales) {
        memcpy(dst->row_scales, weights->row_scales, dst->rows * sizeof(float));
        fp4_record_scales(dst, 0, dst->rows);
    }
    fp4_set_tensor_scale(dst, weights->plain.tensor_scale);
    return FP4_OK;
}
