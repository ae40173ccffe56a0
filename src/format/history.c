#include "format/history.h"

#include "base/bits.h"
#include "format/table.h"

#include <string.h>

fp4_row_history *fp4_find_history(const fp4_tensor *tensor)
{
    const fp4_scale_history *history = &tensor->history;

    if (!history->entries)
        return NULL;

    /* The caller may have pointed a copy at other memory, or given it another shape. */
    const size_t row_bytes = fp4_code_bytes(fp4_format_find(tensor->format), tensor->cols);
    const uintptr_t offset = (uintptr_t)tensor->codes - (uintptr_t)history->codes;
    if (row_bytes != history->row_bytes || offset % row_bytes != 0 ||
        (tensor->codes_stride != 0 && tensor->codes_stride != row_bytes))
        return NULL;

    const size_t first_row = offset / row_bytes;
    if (first_row > history->rows || tensor->rows > history->rows - first_row)
        return NULL;
    return history->entries + first_row;
}

void fp4_set_tensor_scale(fp4_tensor *tensor, float scale)
{
    tensor->tensor_scale = scale;
    tensor->history.given_scale = scale;
    tensor->history.is_prepared = false;
    if (!tensor->row_scales)
        fp4_record_scales(tensor, 0, tensor->rows);
}

void fp4_record_scales(const fp4_tensor *tensor, size_t first_row, size_t row_count)
{
    fp4_row_history *entries = fp4_find_history(tensor);

    for (size_t row = first_row; entries && row < first_row + row_count; row++) {
        const uint32_t bits =
            fp4_to_bits(tensor->row_scales ? tensor->row_scales[row] : tensor->tensor_scale);

        /* Filling a prepared tensor then writes nothing here, so others may borrow it meanwhile. */
        if (entries[row].scale_bits != bits)
            entries[row].scale_bits = bits;
    }
}

/* A scale that the caller has assigned is taken at their word. */
static bool has_given_scale(const fp4_tensor *tensor)
{
    return !tensor->row_scales &&
           fp4_to_bits(tensor->tensor_scale) == fp4_to_bits(tensor->history.given_scale);
}

void fp4_record_import(const fp4_tensor *tensor)
{
    if (tensor->history.is_prepared && has_given_scale(tensor)) {
        fp4_record_scales(tensor, 0, tensor->rows);
        return;
    }

    fp4_row_history *entries = fp4_find_history(tensor);
    for (size_t row = 0; entries && row < tensor->rows; row++)
        entries[row] = (fp4_row_history){.imports = entries[row].imports + 1};
}

fp4_status fp4_check_history(const fp4_tensor *tensor, size_t first_row, size_t row_count)
{
    const fp4_row_history *entries = has_given_scale(tensor) ? fp4_find_history(tensor) : NULL;
    const uint32_t bits = fp4_to_bits(tensor->tensor_scale);
    uint32_t differences = 0;

    if (!entries)
        return FP4_OK;
    /* The loop has no early exit, so that compilers can vectorize it. */
    for (size_t row = first_row; row < first_row + row_count; row++)
        differences |= entries[row].scale_bits != 0 ? entries[row].scale_bits ^ bits : 0;
    return differences != 0 ? FP4_ERROR_STALE_TENSOR_SCALE : FP4_OK;
}

fp4_status fp4_check_history_since(const fp4_row_history *now, const fp4_row_history *earlier,
                                   size_t row_count, float scale)
{
    if (memcmp(now, earlier, row_count * sizeof *now) == 0)
        return FP4_OK;
    for (size_t row = 0; row < row_count; row++)
        if (now[row].scale_bits != fp4_to_bits(scale) &&
            memcmp(&now[row], &earlier[row], sizeof *now) != 0)
            return FP4_ERROR_STALE_TENSOR_SCALE;
    return FP4_OK;
}
