#include "matmul/weights.h"

#include "base/bytes.h"
#include "base/size.h"
#include "base/try.h"

#include <stdlib.h>

/* A row with an odd number of half steps is padded. That stays under 2% from this length on. */
#define MIN_COLS_TO_PAD (50 * FP4_HALF_STEP)
#define PREFETCH_BYTES  8192

#define HEADER_BYTES (_Alignof(fp4_weights) + sizeof(fp4_weights) + FP4_CACHE_LINE)

_Static_assert(HEADER_BYTES <= 320, "weights.h promises as much");

fp4_panel fp4_weights_panel(const fp4_weights *weights, size_t row)
{
    const fp4_format_row *format = weights->plain.format;
    const size_t code_bytes = weights->steps * FP4_STEP_CODE_BYTES;
    const size_t scale_bytes = weights->steps * fp4_step_scale_bytes(format);
    const uint8_t *codes = weights->panel_codes + row / FP4_PANEL_ROWS * code_bytes;
    const uint8_t *scales = weights->panel_scales + row / FP4_PANEL_ROWS * scale_bytes;

    return (fp4_panel){format,
                       codes,
                       scales,
                       weights->steps,
                       (uintptr_t)codes + PREFETCH_BYTES,
                       FP4_STEP_CODE_BYTES,
                       (uintptr_t)scales + PREFETCH_BYTES / 8};
}

/*
 * If rows are dense, the next panel's are one stretch of memory, and each part of this one asks for
 * its share. Packing and multiplying ask for half each, so that the bus is never idle.
 */
static fp4_byte_rows part_of_rows(const uint8_t *data, size_t stride, size_t rows, size_t offset,
                                  size_t bytes)
{
    return (fp4_byte_rows){data + offset, stride, rows, bytes,
                           (uintptr_t)data + FP4_PANEL_ROWS * (stride + offset)};
}

/* 3-bit codes to the nibbles of a panel. */
static void widen_codes(uint8_t *dst, fp4_byte_rows codes, fp4_byte_rows scales,
                        const fp4_format_row *format)
{
    const uint32_t flag = fp4_second_grid_flag(format);
    const size_t block_words = format->info.block_size / 8;

    for (size_t row = 0; row < codes.rows; row++) {
        const uint8_t *src = codes.data + row * codes.stride;
        uint8_t *word = dst + row * FP4_CODE_WORD;

        for (size_t block = 0; block < scales.bytes; block++) {
            const uint32_t flags =
                scales.data[row * scales.stride + block] & flag ? 0x88888888U : 0;

            for (size_t i = 0; i < block_words; i++, src += 3, word += FP4_CODE_LINE) {
                uint32_t bits = src[0] | (uint32_t)src[1] << 8 | (uint32_t)src[2] << 16;

                bits = (bits & 0x00000FFF) | (bits & 0x00FFF000) << 4;
                bits = (bits & 0x003F003F) | (bits & 0x0FC00FC0) << 2;
                fp4_store_le32(word, (bits & 0x07070707) | (bits & 0x38383838) << 1 | flags);
            }
        }
    }
}

fp4_panel fp4_pack_panel(uint8_t *codes, uint8_t *scales, const fp4_view *rows, size_t first_step,
                         size_t steps, const fp4_kernels *kernels)
{
    const fp4_format_row *format = rows->format;
    const size_t step_blocks = FP4_STEP / format->info.block_size;
    const size_t block_bytes = fp4_block_bytes(format);
    const size_t scale_bytes = format->info.scale_bytes;
    const size_t first_block = first_step * step_blocks;
    const size_t blocks = fp4_min_size(steps * step_blocks, rows->row_blocks - first_block);
    const fp4_byte_rows plain_codes = part_of_rows(rows->codes, rows->codes_stride, rows->rows,
                                                   first_block * block_bytes, blocks * block_bytes);
    const fp4_byte_rows plain_scales =
        part_of_rows(rows->scales, rows->scales_stride, rows->rows, first_block * scale_bytes,
                     blocks * scale_bytes);

    if (rows->rows < FP4_PANEL_ROWS || blocks < steps * step_blocks) {
        memset(codes, 0, steps * FP4_STEP_CODE_BYTES);
        memset(scales, 0, steps * fp4_step_scale_bytes(format));
    }
    if (format->info.element_bits == 3)
        widen_codes(codes, plain_codes, plain_scales, format);
    else
        kernels->interleave(codes, plain_codes, FP4_CODE_WORD);
    kernels->interleave(scales, plain_scales, 1);
    return (fp4_panel){format,
                       codes,
                       scales,
                       steps,
                       plain_codes.next + steps * FP4_STEP_CODE_BYTES / 2,
                       FP4_STEP_CODE_BYTES / 2,
                       plain_scales.next};
}

/* Weights that borrow `view`, at the start of `bytes` of memory. */
static fp4_status new_weights(fp4_weights **weights, const fp4_view *view, size_t bytes,
                              const fp4_pack_options *options)
{
    void *allocation = NULL;

    if (!options->memory)
        FP4_NEED(allocation = malloc(bytes));
    else if (options->memory_bytes < bytes)
        return FP4_ERROR_SHORT_WORKSPACE;

    uint8_t *start = allocation ? allocation : options->memory;
    *weights = (void *)(start + -(uintptr_t)start % _Alignof(fp4_weights));
    **weights = (fp4_weights){
        .info = {view->format->format, view->rows, view->cols, 0, bytes},
        .allocation = allocation,
        .steps = fp4_divide_up(view->cols, FP4_STEP),
        .plain = *view,
        .row_scales = view->row_scales,
    };
    return FP4_OK;
}

fp4_status fp4_weights_borrow(fp4_weights **weights, const fp4_tensor *tensor)
{
    fp4_view view;

    if (!weights)
        return FP4_ERROR_NULL_POINTER;
    *weights = NULL;
    FP4_TRY(fp4_view_tensor(&view, tensor));
    if (!view.row_scales)
        FP4_TRY(fp4_view_check_scales(&view));
    FP4_TRY(fp4_check_history(tensor, 0, view.rows));

    /* Row scales are read in place, so they cannot fall behind. */
    const fp4_row_history *history = view.row_scales ? NULL : fp4_find_history(tensor);
    const size_t history_bytes = history ? view.rows * sizeof *history : 0;
    FP4_TRY(
        new_weights(weights, &view, sizeof(fp4_weights) + history_bytes, &(fp4_pack_options){0}));
    (*weights)->history = history;
    if (history)
        memcpy(*weights + 1, history, history_bytes);
    return FP4_OK;
}

/* Of a tensor whose format and shape are valid. */
static size_t count_packable_rows(const fp4_tensor *tensor)
{
    const fp4_format_row *format = fp4_format_find(tensor->format);
    const size_t block_size = format->info.block_size;
    const size_t stored_cols = fp4_divide_up(tensor->cols, block_size) * block_size;
    const bool pads_too_much = stored_cols % FP4_STEP != 0 && stored_cols < MIN_COLS_TO_PAD;

    if (!fp4_fits_integers(format) || stored_cols == 0 || pads_too_much)
        return 0;
    return tensor->rows - tensor->rows % FP4_PANEL_ROWS;
}

fp4_status fp4_weights_size(size_t *bytes, const fp4_tensor *tensor)
{
    fp4_sizes plain;
    size_t panel_bytes;
    size_t sum;

    if (!bytes || !tensor)
        return FP4_ERROR_NULL_POINTER;
    FP4_TRY(fp4_tensor_sizes(&plain, tensor->format, tensor->rows, tensor->cols));

    const fp4_format_row *format = fp4_format_find(tensor->format);
    const size_t packed_rows = count_packable_rows(tensor);
    const bool has_row_scales = tensor->row_scales || format->info.has_row_scales;
    FP4_TRY(fp4_multiply_sizes(&panel_bytes,
                               packed_rows / FP4_PANEL_ROWS * fp4_divide_up(tensor->cols, FP4_STEP),
                               FP4_STEP_CODE_BYTES + fp4_step_scale_bytes(format)));
    FP4_TRY(fp4_tensor_sizes(&plain, tensor->format, tensor->rows - packed_rows, tensor->cols));
    FP4_TRY(fp4_multiply_sizes(&sum, tensor->rows, has_row_scales ? sizeof(float) : 0));
    FP4_TRY(fp4_add_sizes(&sum, sum, plain.code_bytes + plain.scale_bytes));
    FP4_TRY(fp4_add_sizes(&sum, sum, panel_bytes));
    return fp4_add_sizes(bytes, sum, HEADER_BYTES);
}

/* Moves the borrowed rows that make whole panels into `memory`, and returns where they end. */
static uint8_t *take_panels(fp4_weights *weights, size_t rows, uint8_t *memory,
                            const fp4_kernels *kernels)
{
    const size_t code_bytes = weights->steps * FP4_STEP_CODE_BYTES;
    const size_t scale_bytes = weights->steps * fp4_step_scale_bytes(weights->plain.format);
    const size_t panels = rows / FP4_PANEL_ROWS;

    weights->info.packed_rows = rows;
    weights->panel_codes = memory;
    weights->panel_scales = memory + panels * code_bytes;
    for (size_t i = 0; i < panels; i++) {
        const fp4_view panel = fp4_view_rows(weights->plain, i * FP4_PANEL_ROWS, FP4_PANEL_ROWS);

        fp4_pack_panel(weights->panel_codes + i * code_bytes,
                       weights->panel_scales + i * scale_bytes, &panel, 0, weights->steps, kernels);
    }
    weights->plain = fp4_view_rows(weights->plain, rows, weights->plain.rows - rows);
    return weights->panel_scales + panels * scale_bytes;
}

/* Points `rows` at a dense copy of them in `memory`. */
static void take_plain_rows(fp4_view *rows, const fp4_sizes *sizes, uint8_t *memory)
{
    const fp4_view borrowed = *rows;

    rows->row_scales = NULL;
    rows->codes_stride = sizes->row_code_bytes;
    rows->scales_stride = sizes->row_scale_bytes;
    rows->codes = memory;
    rows->scales = memory + sizes->code_bytes;
    for (size_t row = 0; rows->cols > 0 && row < rows->rows; row++)
        fp4_copy_row(fp4_view_blocks(rows, row, 0), fp4_view_blocks(&borrowed, row, 0), sizes);
}

fp4_status fp4_weights_pack(fp4_weights **weights, const fp4_tensor *tensor,
                            const fp4_pack_options *options)
{
    const fp4_pack_options settings = options ? *options : (fp4_pack_options){0};
    const fp4_kernels *kernels;
    fp4_weights *own;
    fp4_sizes plain;
    fp4_view view;
    size_t bytes;

    if (!weights)
        return FP4_ERROR_NULL_POINTER;
    *weights = NULL;
    FP4_TRY(fp4_view_tensor(&view, tensor));
    FP4_TRY(fp4_view_check_scales(&view));
    FP4_TRY(fp4_check_history(tensor, 0, view.rows));
    FP4_TRY(fp4_select_kernels(&kernels, settings.backend));
    FP4_TRY(fp4_weights_size(&bytes, tensor));

    /* Kernels spend nothing on invalid scales, which only the path for plain rows looks for. */
    const size_t packable_rows = count_packable_rows(tensor);
    const size_t packed_rows =
        packable_rows > 0 && fp4_tensor_validate(tensor, NULL) == FP4_OK ? packable_rows : 0;
    const size_t row_scale_bytes = view.row_scales ? view.rows * sizeof(float) : 0;

    FP4_TRY(fp4_tensor_sizes(&plain, tensor->format, view.rows - packed_rows, view.cols));
    FP4_TRY(new_weights(&own, &view, bytes, &settings));
    if (view.row_scales)
        own->row_scales = memcpy(own + 1, view.row_scales, row_scale_bytes);
    uint8_t *memory = fp4_align((uint8_t *)(own + 1) + row_scale_bytes);
    take_plain_rows(&own->plain, &plain, take_panels(own, packed_rows, memory, kernels));
    *weights = own;
    return FP4_OK;
}

void fp4_weights_free(fp4_weights *weights)
{
    if (weights)
        free(weights->allocation);
}

const fp4_weights_info *fp4_weights_describe(const fp4_weights *weights)
{
    return weights ? &weights->info : NULL;
}
