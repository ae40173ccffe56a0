#include "matmul/tile.h"

/* Plain rows are packed on the stack, up to this many columns or bytes at a time. */
#define PACKING_COLS       ((size_t)512)
#define PACKING_CODE_BYTES (FP4_PANEL_ROWS * sizeof(fp4_float_span))

/* For each row of a panel, raises `largest` to its scales' codes. */
FP4_INLINE void find_largest_scales(uint32_t *restrict largest, const fp4_panel *panel, size_t size)
{
    const uint8_t *restrict scales = panel->scales;
    const uint32_t mask = fp4_scale_code(panel->format, UINT32_MAX);
    const size_t bytes = fp4_panel_scale_bytes(panel->format, panel->cols);
    uint8_t largest_bytes[FP4_PANEL_ROWS] = {0}; /* which compilers take a whole vector at a time */

    for (size_t at = 0; at < bytes; at += FP4_PANEL_ROWS * size) {
        for (size_t row = 0; size == 1 && row < FP4_PANEL_ROWS; row++) {
            const uint8_t code = scales[at + row] & (uint8_t)mask;
            largest_bytes[row] = code > largest_bytes[row] ? code : largest_bytes[row];
        }
        for (size_t row = 0; size > 1 && row < FP4_PANEL_ROWS; row++) {
            uint32_t word = 0;

            for (size_t i = 0; i < size; i++)
                word |= (uint32_t)scales[at + row * size + i] << 8 * i;
            largest[row] = fp4_max_u32(largest[row], word & mask);
        }
    }
    for (size_t row = 0; row < FP4_PANEL_ROWS; row++)
        largest[row] = fp4_max_u32(largest[row], largest_bytes[row]);
}

/* The integer micro-kernels spend nothing on invalid scales, so this looks for them. */
FP4_NOINLINE void multiply_plain_rows(fp4_sums *sums, fp4_outputs *out, const fp4_batch_job *t,
                                      const fp4_projection *p, size_t first)
{
    const fp4_weights *weights = p->weights;
    const fp4_view rows =
        fp4_view_rows(weights->plain, first - weights->info.packed_rows, out->count);
    const fp4_format_row *format = rows.format;
    const size_t step_bytes = weights->packer->step_bytes(format);
    const size_t width = fp4_min_size(PACKING_COLS, PACKING_CODE_BYTES / step_bytes * FP4_STEP);
    const size_t scale_bytes = fp4_fits_integers(format) ? format->info.scale_bytes : 0;
    _Alignas(FP4_CACHE_LINE) uint8_t codes[PACKING_CODE_BYTES];
    _Alignas(FP4_CACHE_LINE) uint8_t scales[PACKING_COLS / FP4_HALF_STEP * sizeof(fp4_sums)];
    uint32_t largest[FP4_PANEL_ROWS] = {0};

    for (size_t col = 0; col < rows.cols; col += width) {
        fp4_panel panel = {format, codes, scales, fp4_min_size(width, rows.cols - col),
                           .step_bytes = step_bytes};

        if (rows.rows < FP4_PANEL_ROWS || panel.cols % FP4_STEP != 0)
            fp4_clear_panel(&panel);
        fp4_pack_rows(&panel, out->first_lane, &rows, col, weights->packer, t->stages);
        if (scale_bytes == 1)
            find_largest_scales(largest, &panel, 1);
        else if (scale_bytes == 2)
            find_largest_scales(largest, &panel, 2);
        else if (scale_bytes == 4)
            find_largest_scales(largest, &panel, 4);
        p->multiply(sums, &panel, fp4_batch_after(t->x, col / FP4_SPAN));
    }
    for (size_t row = 0; scale_bytes > 0 && row < rows.rows; row++)
        if (largest[out->first_lane + row] > format->scale_type->max_code)
            out->tensor_scales[row] = fp4_from_bits(FP4_F32_NAN);
}

/* A tile writes a little of many rows, which no hardware sees coming. */
static void prefetch_outputs(const fp4_outputs *out)
{
    const size_t bytes = out->count * fp4_dtype_size(out->dtype);

    for (size_t row = 0; row < out->rows; row++) {
        const uint8_t *y = out->y + out->y_offsets[row];

        FP4_PREFETCH_TO_WRITE(y + (bytes - 1) / 2);
        FP4_PREFETCH_TO_WRITE(y + bytes - 1);
    }
}

/* Gives each lane one tensor scale, and no bias. */
static void scale_all_lanes(fp4_outputs *out, float tensor_scale)
{
    for (size_t i = 0; i < FP4_PANEL_ROWS; i++) {
        out->tensor_scales[i] = tensor_scale;
        out->bias[i] = -0.0F;
    }
}

/* The end of the panel that holds `first`, or `end` if that comes sooner. */
static size_t tile_end(size_t first, size_t end)
{
    return fp4_min_size(end, first - first % FP4_PANEL_ROWS + FP4_PANEL_ROWS);
}

/* Writes the products of the weights' rows from `first` to `end`, from out->y on. It uses up `out`.
 */
static void multiply_rows(fp4_outputs *out, fp4_sums *sums, const fp4_batch_job *t,
                          const fp4_projection *p, size_t first, size_t end)
{
    const fp4_weights *weights = p->weights;

    for (; first < end; first += out->count, out->y += out->count * fp4_dtype_size(out->dtype)) {
        out->first_lane = first % FP4_PANEL_ROWS;
        out->count = tile_end(first, end) - first;
        scale_all_lanes(out, weights->plain.tensor_scale * p->scale);
        for (size_t i = 0; weights->row_scales && i < out->count; i++)
            out->tensor_scales[i] = weights->row_scales[first + i] * p->scale;
        if (p->bias)
            memcpy(out->bias, p->bias + first, out->count * sizeof(float));
        prefetch_outputs(out);
        memset(sums, 0, out->rows * sizeof *sums);

        if (first < weights->info.packed_rows) {
            const fp4_panel panel = fp4_weights_panel(weights, first);
            p->multiply(sums, &panel, t->x);
        } else {
            multiply_plain_rows(sums, out, t, p, first);
        }
        t->stages->finish(out, sums);
    }
}

/* Leaves the products of some rows in `dst`, from `lane` on. `sums` may be `dst`, for one panel. */
static void multiply_into(fp4_sums *dst, size_t lane, fp4_sums *sums, const fp4_batch_job *t,
                          const fp4_projection *p, size_t first, size_t end)
{
    size_t offsets[FP4_MAX_BATCH_ROWS];
    fp4_outputs out = {(uint8_t *)(*dst + lane), FP4_F32, t->x.rows, .y_offsets = offsets};

    for (size_t row = 0; row < t->x.rows; row++)
        offsets[row] = row * sizeof *dst;
    if (end < first + FP4_PANEL_ROWS)
        memset(dst, 0, t->x.rows * sizeof *dst);
    multiply_rows(&out, sums, t, p, first, end);
}

FP4_NOINLINE void multiply_gated(fp4_sums *sums, const fp4_batch_job *t, size_t first, size_t end)
{
    const fp4_projection *gate = &t->main;
    const fp4_projection *up = t->up.weights ? &t->up : gate;
    const size_t ups = t->up.weights ? 0 : gate->weights->info.rows / 2;
    _Alignas(FP4_CACHE_LINE) fp4_sums second[FP4_MAX_BATCH_ROWS];
    fp4_outputs out = t->out;

    scale_all_lanes(&out, 1);
    for (; first < end; first += out.count) {
        const size_t last = tile_end(first, end);

        out.y = t->out.y + first * fp4_dtype_size(out.dtype);
        out.first_lane = first % FP4_PANEL_ROWS;
        out.count = last - first;
        prefetch_outputs(&out);
        if (t->glu.is_interleaved) {
            const size_t middle = 2 * (first - out.first_lane) + FP4_PANEL_ROWS;
            const size_t later = 2 * first > middle ? 2 * first : middle;

            multiply_into(sums, 2 * first % FP4_PANEL_ROWS, sums, t, gate, 2 * first,
                          fp4_min_size(middle, 2 * last));
            multiply_into(second, later % FP4_PANEL_ROWS, second, t, gate, later, 2 * last);
        } else {
            /* The up projections may lie across two panels, so they go first and use `sums`. */
            multiply_into(second, out.first_lane, sums, t, up, ups + first, ups + last);
            multiply_into(sums, out.first_lane, sums, t, gate, first, last);
        }
        t->stages->glu(sums, second, t->x.rows, &t->glu);
        t->stages->finish(&out, sums);
    }
}

void fp4_multiply_tiles(const fp4_batch_job *work, size_t first, size_t end)
{
    _Alignas(FP4_CACHE_LINE) fp4_sums sums[FP4_MAX_BATCH_ROWS];
    fp4_outputs out = work->out;

    out.y += first * fp4_dtype_size(out.dtype);
    if (work->glu.function)
        multiply_gated(sums, work, first, end);
    else
        multiply_rows(&out, sums, work, &work->main, first, end);
}
