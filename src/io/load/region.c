#include "io/load/region.h"

#include "base/compiler.h"
#include "base/size.h"

#define BAND        ((size_t)128) /* whole 2-D blocks and swizzle atoms, both ways */
#define BAND_WIDTH  ((size_t)1 << 16)
#define CACHE_BLOCK ((size_t)32)

bool fp4_next_region(fp4_region *region, const fp4_entry *entry, fp4_cut cut)
{
    if (fp4_entry_values(entry) == 0)
        return false;

    size_t width = fp4_min_size(entry->cols, FP4_REGION_VALUES);
    size_t height = FP4_REGION_VALUES / width;
    if (cut == FP4_CUT_MATRICES) {
        height = entry->rows;
        width = entry->cols;
    } else if (cut == FP4_CUT_COLUMNS) {
        height = fp4_min_size(entry->rows, FP4_REGION_VALUES / BAND);
        width = FP4_REGION_VALUES / height / BAND * BAND;
    } else if (cut == FP4_CUT_BANDS ||
               (entry->format && fp4_format_describe(entry->format)->block_rows > 1)) {
        height = fp4_divide_up(height, BAND) * BAND;
        width = fp4_min_size(width, BAND_WIDTH);
    }

    region->col += region->cols;
    if (region->col == entry->cols) {
        region->col = 0;
        region->row += region->rows;
    }
    if (region->row == entry->rows) {
        region->row = 0;
        region->expert++;
    }
    region->rows = fp4_min_size(height, entry->rows - region->row);
    region->cols = fp4_min_size(width, entry->cols - region->col);
    return region->expert < entry->experts;
}

fp4_offsets fp4_region_offsets(fp4_format format, size_t rows, size_t cols, fp4_region region)
{
    const size_t block_rows = fp4_format_describe(format)->block_rows;
    fp4_offsets at = {0};
    fp4_sizes above = {0};
    fp4_sizes beside = {0};

    fp4_tensor_sizes(&at.matrix, format, rows, cols);
    fp4_tensor_sizes(&above, format, region.row / block_rows * block_rows, cols);
    fp4_tensor_sizes(&beside, format, 1, region.col);
    at.codes = ((uint64_t)region.expert * rows + region.row) * at.matrix.row_code_bytes +
               beside.code_bytes;
    at.scales =
        (uint64_t)region.expert * at.matrix.scale_bytes + above.scale_bytes + beside.scale_bytes;
    return at;
}

fp4_region fp4_region_in_whole(const fp4_model_tensor *tensor, fp4_region region)
{
    region.expert += tensor->first_expert;
    region.row += tensor->first_row;
    if (!tensor->swaps_sides)
        return region;
    return (fp4_region){region.expert, region.col, region.cols, region.row, region.rows};
}

void fp4_release_region(const fp4_model_tensor *tensor, fp4_region region)
{
    region = fp4_region_in_whole(tensor, region);
    tensor = fp4_whole_tensor(tensor);

    const fp4_entry *entry = &tensor->entry;
    const size_t rows = entry->experts * entry->rows;
    const size_t first = region.expert * entry->rows + region.row;

    /* A transposed weight is thus released in the wrong order, which costs only page faults. */
    if (region.col + region.cols < entry->cols)
        return;
    for (fp4_part part = FP4_CODES; part <= FP4_SCALES && tensor->parts[part]; part++) {
        const size_t row_bytes = tensor->parts[part]->bytes / rows;
        fp4_have_read(tensor->parts[part]->data + first * row_bytes, region.rows * row_bytes);
    }
}

FP4_INLINE void transpose(uint8_t *dst, const uint8_t *src, size_t src_stride, size_t rows,
                          size_t cols, size_t size)
{
    for (size_t top = 0; top < rows; top += CACHE_BLOCK) {
        const size_t bottom = fp4_min_size(top + CACHE_BLOCK, rows);
        for (size_t col = 0; col < cols; col++)
            for (size_t row = top; row < bottom; row++)
                memcpy(dst + (col * rows + row) * size, src + row * src_stride + col * size, size);
    }
}

void fp4_transpose(void *dst, const void *src, size_t src_stride, size_t rows, size_t cols,
                   size_t size)
{
    if (size == 1)
        transpose(dst, src, src_stride, rows, cols, 1);
    else if (size == 2)
        transpose(dst, src, src_stride, rows, cols, 2);
    else
        transpose(dst, src, src_stride, rows, cols, 4);
}
