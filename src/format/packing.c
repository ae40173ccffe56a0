/* Other software's orders of codes and scales. */
#include <fp4/repack.h>

#include "base/bytes.h"
#include "base/size.h"
#include "base/try.h"
#include "format/history.h"
#include "format/view.h"

#define SWIZZLE_ROWS   ((size_t)128)
#define SWIZZLE_BLOCKS ((size_t)4)

#define Q8_SCALE_BYTES ((size_t)2)
#define Q8_CODE_BYTES  ((size_t)32)

/* How many of our blocks make one of ggml's; 0 if it lacks the format. */
static size_t ggml_group(const fp4_format_row *format)
{
    if (format->format == FP4_MXFP4 || format->format == FP4_INT8_G32)
        return 1;
    return format->format == FP4_NVFP4 ? 4 : 0;
}

fp4_status fp4_export_size(size_t *bytes, fp4_packing packing, fp4_format format, size_t rows,
                           size_t cols)
{
    const fp4_format_row *row = fp4_format_find(format);
    fp4_sizes sizes;

    if (!bytes)
        return FP4_ERROR_NULL_POINTER;
    FP4_TRY(fp4_tensor_sizes(&sizes, format, rows, cols));

    switch (packing) {
    case FP4_PACKING_HIGH_FIRST:
        if (row->info.element_bits != 4)
            return FP4_ERROR_PACKING_MISMATCH;
        *bytes = sizes.code_bytes;
        return FP4_OK;
    case FP4_PACKING_GGML:
        if (ggml_group(row) == 0 || cols % (ggml_group(row) * row->info.block_size) != 0)
            return FP4_ERROR_PACKING_MISMATCH;
        *bytes = sizes.code_bytes + sizes.scale_bytes;
        return FP4_OK;
    case FP4_PACKING_TILED_SCALES:
        if (row->info.scale_bytes != 1)
            return FP4_ERROR_PACKING_MISMATCH;
        return fp4_multiply_sizes(bytes, SWIZZLE_ROWS * SWIZZLE_BLOCKS,
                                  fp4_divide_up(rows, SWIZZLE_ROWS) *
                                      fp4_divide_up(sizes.row_scale_bytes, SWIZZLE_BLOCKS));
    }
    return FP4_ERROR_UNKNOWN_PACKING;
}

static void swap_nibbles(uint8_t *dst, const uint8_t *src, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        dst[i] = (uint8_t)(src[i] << 4 | src[i] >> 4);
}

/* Exchanges the bits under `mask` with those `distance` above them. */
static uint64_t exchange(uint64_t word, uint64_t mask, int distance)
{
    const uint64_t change = (word ^ word >> distance) & mask;

    return word ^ change ^ change << distance;
}

/* Interleaves the nibbles of a word's two halves. */
static uint64_t zip(uint64_t word)
{
    word = exchange(word, 0x00000000FFFF0000U, 16);
    word = exchange(word, 0x0000FF000000FF00U, 8);
    return exchange(word, 0x00F000F000F000F0U, 4);
}

static uint64_t unzip(uint64_t word)
{
    word = exchange(word, 0x00F000F000F000F0U, 4);
    word = exchange(word, 0x0000FF000000FF00U, 8);
    return exchange(word, 0x00000000FFFF0000U, 16);
}

/* ggml pairs each element of a block's first half with the same one of its second. */
FP4_INLINE void move_ggml_block(uint8_t *packed, uint8_t *codes, size_t bytes, bool exporting)
{
    for (size_t i = 0; i < bytes / 2; i += 4) {
        uint8_t *first = codes + i;
        uint8_t *second = first + bytes / 2;

        if (exporting) {
            fp4_store_le64(packed + 2 * i,
                           zip(fp4_load_le32(first) | (uint64_t)fp4_load_le32(second) << 32));
        } else {
            const uint64_t halves = unzip(fp4_load_le64(packed + 2 * i));
            fp4_store_le32(first, (uint32_t)halves);
            fp4_store_le32(second, (uint32_t)(halves >> 32));
        }
    }
}

FP4_INLINE void move_ggml_row(uint8_t *packed, fp4_blocks row, size_t blocks,
                              const fp4_format_row *format, bool exporting)
{
    const size_t group = ggml_group(format);
    const size_t bytes = fp4_block_bytes(format);

    for (size_t first = 0; first < blocks; first += group) {
        uint8_t *scales = row.scales + first;

        memcpy(exporting ? packed : scales, exporting ? scales : packed, group);
        packed += group;
        for (size_t block = first; block < first + group; block++, packed += bytes)
            move_ggml_block(packed, row.codes + block * bytes, bytes, exporting);
    }
}

/* A block_q8_0 is a scale and then the codes, both just as we keep them. */
FP4_INLINE void move_q8_row(uint8_t *packed, fp4_blocks row, size_t blocks, bool exporting)
{
    for (size_t block = 0; block < blocks; block++, packed += Q8_SCALE_BYTES + Q8_CODE_BYTES) {
        uint8_t *scale = row.scales + block * Q8_SCALE_BYTES;
        uint8_t *codes = row.codes + block * Q8_CODE_BYTES;
        uint8_t *theirs = packed + Q8_SCALE_BYTES;

        memcpy(exporting ? packed : scale, exporting ? scale : packed, Q8_SCALE_BYTES);
        memcpy(exporting ? theirs : codes, exporting ? codes : theirs, Q8_CODE_BYTES);
    }
}

static size_t swizzled_offset(size_t row, size_t block, size_t row_blocks)
{
    const size_t atom =
        row / SWIZZLE_ROWS * fp4_divide_up(row_blocks, SWIZZLE_BLOCKS) + block / SWIZZLE_BLOCKS;

    return atom * SWIZZLE_ROWS * SWIZZLE_BLOCKS + row % 32 * 16 +
           row % SWIZZLE_ROWS / 32 * SWIZZLE_BLOCKS + block % SWIZZLE_BLOCKS;
}

FP4_INLINE void move_row(uint8_t *packed, fp4_packing packing, const fp4_view *view, size_t row,
                         bool exporting)
{
    const fp4_blocks ours = fp4_view_blocks(view, row, 0);
    const size_t blocks = view->row_blocks;
    const size_t code_bytes = blocks * fp4_block_bytes(view->format);

    if (packing == FP4_PACKING_HIGH_FIRST) {
        packed += row * code_bytes;
        swap_nibbles(exporting ? packed : ours.codes, exporting ? ours.codes : packed, code_bytes);
    } else if (packing == FP4_PACKING_GGML) {
        packed += row * (code_bytes + blocks * view->format->info.scale_bytes);
        if (view->format->format == FP4_INT8_G32)
            move_q8_row(packed, ours, blocks, exporting);
        else if (view->format->format == FP4_MXFP4)
            move_ggml_row(packed, ours, blocks, FP4_TUNED_ROW(FP4_MXFP4), exporting);
        else
            move_ggml_row(packed, ours, blocks, FP4_TUNED_ROW(FP4_NVFP4), exporting);
    } else {
        for (size_t block = 0; block < blocks; block++) {
            uint8_t *theirs = packed + swizzled_offset(row, block, blocks);
            *(exporting ? theirs : &ours.scales[block]) = exporting ? ours.scales[block] : *theirs;
        }
    }
}

/* One walk serves both directions, so that they cannot disagree. */
FP4_INLINE fp4_status move(uint8_t *packed, fp4_packing packing, const fp4_tensor *tensor,
                           bool exporting)
{
    fp4_view view;
    size_t bytes;

    FP4_TRY(fp4_view_tensor(&view, tensor));
    FP4_TRY(fp4_export_size(&bytes, packing, tensor->format, view.rows, view.cols));
    if (bytes == 0)
        return FP4_OK;
    if (!packed)
        return FP4_ERROR_NULL_POINTER;

    if (exporting && packing == FP4_PACKING_TILED_SCALES)
        memset(packed, 0, bytes);
    for (size_t row = 0; row < view.rows; row++)
        move_row(packed, packing, &view, row, exporting);
    return FP4_OK;
}

fp4_status fp4_export(void *dst, fp4_packing packing, const fp4_tensor *src)
{
    return move(dst, packing, src, true);
}

fp4_status fp4_import(const fp4_tensor *dst, const void *src, fp4_packing packing)
{
    FP4_TRY(move((uint8_t *)(uintptr_t)src, packing, dst, false));
    fp4_record_import(dst);
    return FP4_OK;
}
