/* From unpacked rows to panels. */
#include "matmul/weights.h"

#include "base/size.h"
#include "base/try.h"
#include "base/version.h"

/* Rows are padded to whole K steps only where that adds at most one part in this many. */
#define PADDING_SHARE  50
#define PREFETCH_BYTES 8192

#define HEADER_BYTES (_Alignof(fp4_weights) + sizeof(fp4_weights) + FP4_CACHE_LINE)

_Static_assert(HEADER_BYTES <= 320, "weights.h promises as much");

/* Codes narrower than a byte fill their last block. */
static size_t stored_cols(const fp4_format_row *format, size_t cols)
{
    const size_t block = format->info.element_bits < 8 ? format->info.block_size : 1;

    return cols + ((0 - cols) & (block - 1));
}

static size_t count_k_steps(const fp4_format_row *format, size_t cols)
{
    return fp4_divide_up(stored_cols(format, cols), FP4_KR);
}

fp4_panel fp4_weights_panel(const fp4_weights *weights, size_t row)
{
    const fp4_format_row *format = weights->unpacked.format;
    const size_t cols = weights->info.cols;
    const size_t index = row / FP4_NR;
    uint8_t *codes = weights->panel_codes + index * count_k_steps(format, cols) * weights->kr_bytes;
    uint8_t *scales = weights->panel_scales + index * fp4_panel_scale_bytes(format, cols);

    return (fp4_panel){.format = format,
                       .codes = codes,
                       .scales = scales,
                       .cols = cols,
                       .kr_bytes = weights->kr_bytes,
                       .next_codes = (uintptr_t)codes + PREFETCH_BYTES,
                       .next_kr_bytes = weights->kr_bytes,
                       .next_scales = (uintptr_t)scales + PREFETCH_BYTES / 8,
                       .is_valid = true};
}

void fp4_clear_panel(const fp4_panel *panel)
{
    memset(panel->codes, 0, count_k_steps(panel->format, panel->cols) * panel->kr_bytes);
    memset(panel->scales, 0, fp4_panel_scale_bytes(panel->format, panel->cols));
}

/*
 * If rows are dense, the next panel's are one stretch of memory, and each part of this one
 * prefetches its share. Packing and multiplying prefetch half each, so that the bus is never idle.
 */
static fp4_byte_rows part_of_rows(const uint8_t *data, size_t stride, size_t rows, size_t offset,
                                  size_t bytes)
{
    return (fp4_byte_rows){data + offset, stride, rows, bytes,
                           (uintptr_t)data + FP4_NR * (stride + offset)};
}

/* Each row of 2-D blocks gives its scales once. */
static void pack_2d_scales(const fp4_panel *panel, size_t lane, const fp4_view *rows, size_t col)
{
    const fp4_format_info *info = &rows->format->info;

    for (size_t row = 0; row < rows->rows;
         row += info->block_rows - fp4_view_row_in_block(rows, row)) {
        const uint8_t *src = fp4_view_blocks(rows, row, col).scales;
        uint8_t *dst = fp4_panel_scale(panel, lane + row, 0);

        for (size_t at = 0; at < panel->cols; at += info->block_size) {
            memcpy(dst, src, info->scale_bytes);
            src += info->scale_bytes;
            dst += fp4_scale_line_bytes(rows->format);
        }
    }
}

void fp4_pack_rows(fp4_panel *panel, size_t lane, const fp4_view *rows, size_t col,
                   const fp4_packer *packer, const fp4_gemm_stages *stages)
{
    const fp4_format_row *format = rows->format;
    const size_t scale_bytes = format->info.scale_bytes;
    const size_t block = format->info.block_size;
    const fp4_byte_rows codes =
        part_of_rows(rows->codes, rows->codes_stride, rows->rows, fp4_row_code_bytes(format, col),
                     fp4_row_code_bytes(format, panel->cols));
    const fp4_byte_rows scales =
        part_of_rows(rows->scales, rows->scales_stride, rows->rows, col / block * scale_bytes,
                     fp4_divide_up(panel->cols, block) * scale_bytes);

    packer->pack(panel, lane, codes, stages->interleave);
    if (format->info.block_rows > 1)
        pack_2d_scales(panel, lane, rows, col);
    else if (scale_bytes > 0)
        stages->interleave(panel->scales + lane * scale_bytes, scales, (fp4_unit)scale_bytes);
    panel->next_codes = codes.next + FP4_NR * codes.bytes / 2;
    panel->next_kr_bytes = panel->kr_bytes / 2;
    panel->next_scales = scales.next;
}

/* The matrices to pack as one: tensors, or else a single one of floats. */
typedef struct sources {
    const fp4_tensor *tensors;
    size_t count;
    fp4_view whole; /* of the first, but with the rows of all */
    bool has_row_scales;
} sources;

static fp4_view view_of(const sources *s, size_t index)
{
    fp4_view view = s->whole;

    if (s->tensors)
        (void)fp4_view_tensor(&view, &s->tensors[index]); /* which has passed before */
    return view;
}

/* This looks only at formats and shapes. */
static fp4_status join_shapes(sources *s, const fp4_tensor *tensors, size_t count)
{
    fp4_sizes sizes;

    if (!tensors || count == 0)
        return tensors ? FP4_ERROR_NO_TENSORS : FP4_ERROR_NULL_POINTER;
    FP4_TRY(fp4_tensor_sizes(&sizes, tensors->format, tensors->rows, tensors->cols));

    const fp4_format_row *format = fp4_format_find(tensors->format);
    *s = (sources){tensors,
                   count,
                   {format, 0, tensors->cols,
                    .row_blocks = fp4_divide_up(tensors->cols, format->info.block_size),
                    .tensor_scale = tensors->tensor_scale},
                   format->info.has_row_scales || (count > 1 && format->info.has_tensor_scale)};
    for (const fp4_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        if (tensor->format != tensors->format)
            return FP4_ERROR_FORMAT_MISMATCH;
        if (tensor->cols != tensors->cols)
            return FP4_ERROR_SHAPE_MISMATCH;
        if (s->whole.rows % format->info.block_rows != 0)
            return FP4_ERROR_SPLIT_TILE;
        FP4_TRY(fp4_add_sizes(&s->whole.rows, s->whole.rows, tensor->rows));
        s->has_row_scales |= tensor->row_scales != NULL;
    }
    return FP4_OK;
}

static size_t count_packable_rows(const fp4_view *whole)
{
    const fp4_format_info *info = &whole->format->info;
    const size_t cols = stored_cols(whole->format, whole->cols);
    const size_t padding = (0 - cols) % FP4_KR;
    const size_t height = info->block_rows > FP4_NR ? info->block_rows : FP4_NR;

    /* Under tall 2-D blocks a little more is spent, since each panel repeats their scales. */
    const size_t share = PADDING_SHARE + (height > FP4_NR ? 3 : 0);

    if (cols == 0 || padding * share > cols)
        return 0;
    return whole->rows - whole->rows % height;
}

/* Adds `count` things of `size` bytes. */
static fp4_status add_bytes(size_t *sum, size_t count, size_t size)
{
    size_t bytes;

    FP4_TRY(fp4_multiply_sizes(&bytes, count, size));
    return fp4_add_sizes(sum, *sum, bytes);
}

static fp4_status measure(size_t *bytes, const sources *s)
{
    const fp4_view *whole = &s->whole;
    const fp4_format_row *format = whole->format;
    const size_t panels = count_packable_rows(whole) / FP4_NR;
    const size_t plain_rows = whole->rows - panels * FP4_NR;
    size_t panel_bytes = 0;
    size_t sum = HEADER_BYTES;

    if (!bytes)
        return FP4_ERROR_NULL_POINTER;
    if (panels > 0) {
        FP4_TRY(add_bytes(&panel_bytes, count_k_steps(format, whole->cols),
                          fp4_find_packer(format)->kr_bytes(format)));
        FP4_TRY(add_bytes(&panel_bytes, 1, fp4_panel_scale_bytes(format, whole->cols)));
    }
    FP4_TRY(add_bytes(&sum, panels, panel_bytes));
    FP4_TRY(add_bytes(&sum, plain_rows, fp4_row_code_bytes(format, whole->cols)));
    FP4_TRY(add_bytes(&sum, fp4_divide_up(plain_rows, format->info.block_rows),
                      fp4_row_scale_bytes(whole)));
    FP4_TRY(add_bytes(&sum, whole->rows, s->has_row_scales ? sizeof(float) : 0));
    *bytes = sum;
    return FP4_OK;
}

/* Places the panels in `memory`, and dense unpacked rows after them. */
static void lay_out(fp4_weights *weights, size_t packed_rows, uint8_t *memory)
{
    fp4_view *unpacked = &weights->unpacked;
    const size_t panels = packed_rows / FP4_NR;

    weights->info.packed_rows = packed_rows;
    weights->panel_codes = memory;
    weights->panel_scales =
        memory + panels * count_k_steps(unpacked->format, unpacked->cols) * weights->kr_bytes;
    unpacked->rows -= packed_rows;
    unpacked->codes_stride = fp4_row_code_bytes(unpacked->format, unpacked->cols);
    unpacked->scales_stride = fp4_row_scale_bytes(unpacked);
    unpacked->codes =
        weights->panel_scales + panels * fp4_panel_scale_bytes(unpacked->format, unpacked->cols);
    unpacked->scales = unpacked->codes + unpacked->rows * unpacked->codes_stride;
}

/* Copies in one matrix, as the rows from `first` on. */
static void take_rows(const fp4_weights *weights, size_t first, const fp4_view *src,
                      const fp4_gemm_stages *stages)
{
    const size_t packed_rows = weights->info.packed_rows;
    size_t row = 0;

    while (row < src->rows && first + row < packed_rows) {
        const size_t lane = (first + row) % FP4_NR;
        const fp4_view rows =
            fp4_view_rows(*src, row, fp4_min_size(FP4_NR - lane, src->rows - row));
        fp4_panel panel = fp4_weights_panel(weights, first + row);

        if (lane == 0 && src->cols % FP4_KR != 0)
            fp4_clear_panel(&panel);
        fp4_pack_rows(&panel, lane, &rows, 0, weights->packer, stages);
        row += rows.rows;
    }
    for (; src->cols > 0 && row < src->rows; row++)
        fp4_copy_row(&weights->unpacked, first + row - packed_rows, src, row);
}

static fp4_status pack_views(fp4_weights **weights, const sources *s,
                             const fp4_pack_options *options)
{
    const fp4_pack_options settings = options ? *options : (fp4_pack_options){0};
    size_t packed_rows = count_packable_rows(&s->whole);
    const fp4_kernels *kernels;
    size_t bytes;

    FP4_TRY(fp4_check_reserved(&settings.reserved));
    FP4_TRY(fp4_select_kernels(&kernels, settings.backend));
    FP4_TRY(measure(&bytes, s));
    /* Only the path for unpacked rows looks for invalid scales. */
    for (size_t i = 0; s->tensors && i < s->count && packed_rows > 0; i++)
        if (fp4_tensor_validate(&s->tensors[i], NULL) != FP4_OK)
            packed_rows = 0;
    FP4_TRY(fp4_new_weights(weights, &s->whole, bytes, &settings));

    float *row_scales = (void *)(*weights + 1);
    (*weights)->is_concatenated = s->count > 1;
    (*weights)->row_scales = s->has_row_scales ? row_scales : NULL;
    lay_out(*weights, packed_rows, fp4_align(row_scales + (s->has_row_scales ? s->whole.rows : 0)));
    for (size_t i = 0, first = 0; i < s->count; i++) {
        const fp4_view src = view_of(s, i);

        for (size_t row = 0; s->has_row_scales && row < src.rows; row++)
            row_scales[first + row] = fp4_view_tensor_scale(&src, row);
        take_rows(*weights, first, &src, kernels->gemm);
        first += src.rows;
        (*weights)->has_middle_seam |= 2 * first == s->whole.rows;
    }
    return FP4_OK;
}

fp4_status fp4_weights_concat_size(size_t *bytes, const fp4_tensor *tensors, size_t count)
{
    sources s;

    FP4_TRY(join_shapes(&s, tensors, count));
    return measure(bytes, &s);
}

fp4_status fp4_weights_pack_concat(fp4_weights **weights, const fp4_tensor *tensors, size_t count,
                                   const fp4_pack_options *options)
{
    sources s;

    if (!weights)
        return FP4_ERROR_NULL_POINTER;
    *weights = NULL;
    FP4_TRY(join_shapes(&s, tensors, count));
    for (const fp4_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        fp4_view view;

        FP4_TRY(fp4_view_tensor(&view, tensor));
        FP4_TRY(fp4_view_check_scales(&view));
        FP4_TRY(fp4_check_history(tensor, 0, view.rows));
    }
    return pack_views(weights, &s, options);
}

fp4_status fp4_weights_size(size_t *bytes, const fp4_tensor *tensor)
{
    return fp4_weights_concat_size(bytes, tensor, 1);
}

fp4_status fp4_weights_pack(fp4_weights **weights, const fp4_tensor *tensor,
                            const fp4_pack_options *options)
{
    return fp4_weights_pack_concat(weights, tensor, 1, options);
}

fp4_status fp4_weights_floats_size(size_t *bytes, const fp4_float_matrix *matrix)
{
    fp4_float_matrix shape;
    sources s = {.count = 1};

    if (!matrix)
        return FP4_ERROR_NULL_POINTER;
    /* The size is wanted before there are any values. */
    shape = (fp4_float_matrix){matrix, matrix->dtype, matrix->rows, matrix->cols, 0};
    FP4_TRY(fp4_view_floats(&s.whole, &shape));
    return measure(bytes, &s);
}

fp4_status fp4_weights_pack_floats(fp4_weights **weights, const fp4_float_matrix *matrix,
                                   const fp4_pack_options *options)
{
    sources s = {.count = 1};

    if (!weights)
        return FP4_ERROR_NULL_POINTER;
    *weights = NULL;
    FP4_TRY(fp4_view_floats(&s.whole, matrix));
    return pack_views(weights, &s, options);
}
