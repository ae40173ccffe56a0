#include "matmul/macrokernel.h"

/* Plain rows are packed on the stack, up to this many columns or bytes at a time. */
#define PACKING_COLS       ((size_t)512)
#define PACKING_CODE_BYTES (FP4_NR * sizeof(fp4_float_span))

/* For each row of a panel, raises `largest` to its scales' codes. */
FP4_INLINE void find_largest_scales(uint32_t *restrict largest, const fp4_panel *panel, size_t size)
{
    const uint8_t *restrict scales = panel->scales;
    const uint32_t mask = fp4_scale_code(panel->format, UINT32_MAX);
    const size_t bytes = fp4_panel_scale_bytes(panel->format, panel->cols);
    uint8_t largest_bytes[FP4_NR] = {0}; /* which compilers take a whole vector at a time */

    for (size_t at = 0; at < bytes; at += FP4_NR * size) {
        for (size_t row = 0; size == 1 && row < FP4_NR; row++) {
            const uint8_t code = scales[at + row] & (uint8_t)mask;
            largest_bytes[row] = code > largest_bytes[row] ? code : largest_bytes[row];
        }
        for (size_t row = 0; size > 1 && row < FP4_NR; row++) {
            uint32_t word = 0;

            for (size_t i = 0; i < size; i++)
                word |= (uint32_t)scales[at + row * size + i] << 8 * i;
            largest[row] = fp4_max_u32(largest[row], word & mask);
        }
    }
    for (size_t row = 0; row < FP4_NR; row++)
        largest[row] = fp4_max_u32(largest[row], largest_bytes[row]);
}

/*
 * Packs rows on the stack and multiplies them. A row with an invalid scale gets NaN here, since the
 * integer micro-kernels do not check.
 */
FP4_NOINLINE void multiply_unpacked_rows(fp4_accumulators *acc, fp4_outputs *out,
                                         const fp4_macrokernel_job *t, const fp4_weight_operand *p,
                                         size_t first)
{
    const fp4_weights *weights = p->weights;
    const fp4_view rows =
        fp4_view_rows(weights->unpacked, first - weights->info.packed_rows, out->count);
    const fp4_format_row *format = rows.format;
    const size_t kr_bytes = weights->packer->kr_bytes(format);
    const size_t width = fp4_min_size(PACKING_COLS, PACKING_CODE_BYTES / kr_bytes * FP4_KR);
    const size_t scale_bytes = fp4_fits_integers(format) ? format->info.scale_bytes : 0;
    _Alignas(FP4_CACHE_LINE) uint8_t codes[PACKING_CODE_BYTES];
    _Alignas(FP4_CACHE_LINE) uint8_t scales[PACKING_COLS / FP4_HALF_KR * sizeof(fp4_accumulators)];
    uint32_t largest[FP4_NR] = {0};

    for (size_t col = 0; col < rows.cols; col += width) {
        fp4_panel panel = {format, codes, scales, fp4_min_size(width, rows.cols - col),
                           .kr_bytes = kr_bytes};

        if (rows.rows < FP4_NR || panel.cols % FP4_KR != 0)
            fp4_clear_panel(&panel);
        fp4_pack_rows(&panel, out->first_lane, &rows, col, weights->packer, t->stages);
        if (scale_bytes == 1)
            find_largest_scales(largest, &panel, 1);
        else if (scale_bytes == 2)
            find_largest_scales(largest, &panel, 2);
        else if (scale_bytes == 4)
            find_largest_scales(largest, &panel, 4);
        p->multiply(acc, &panel, fp4_mc_block_after(t->x, col / FP4_SPAN));
    }
    for (size_t row = 0; scale_bytes > 0 && row < rows.rows; row++)
        if (largest[out->first_lane + row] > format->scale_type->max_code)
            out->tensor_scales[row] = fp4_from_bits(FP4_F32_NAN);
}

/* A panel writes a little of many rows, which no hardware sees coming. */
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
    for (size_t i = 0; i < FP4_NR; i++) {
        out->tensor_scales[i] = tensor_scale;
        out->bias[i] = -0.0F;
    }
}

/* The end of the panel that holds `first`, or `end` if that comes sooner. */
static size_t panel_end(size_t first, size_t end)
{
    return fp4_min_size(end, first - first % FP4_NR + FP4_NR);
}

/*
 * Writes the outputs of the weights' rows from `first` to `end`, from out->y on. It uses up `out`.
 */
static void multiply_rows(fp4_outputs *out, fp4_accumulators *acc, const fp4_macrokernel_job *t,
                          const fp4_weight_operand *p, size_t first, size_t end)
{
    const fp4_weights *weights = p->weights;

    for (; first < end; first += out->count, out->y += out->count * fp4_dtype_size(out->dtype)) {
        out->first_lane = first % FP4_NR;
        out->count = panel_end(first, end) - first;
        scale_all_lanes(out, weights->unpacked.tensor_scale * p->scale);
        for (size_t i = 0; weights->row_scales && i < out->count; i++)
            out->tensor_scales[i] = weights->row_scales[first + i] * p->scale;
        if (p->bias)
            memcpy(out->bias, p->bias + first, out->count * sizeof(float));
        prefetch_outputs(out);
        memset(acc, 0, out->rows * sizeof *acc);

        if (first < weights->info.packed_rows) {
            const fp4_panel panel = fp4_weights_panel(weights, first);
            p->multiply(acc, &panel, t->x);
        } else {
            multiply_unpacked_rows(acc, out, t, p, first);
        }
        t->stages->finish(out, acc);
    }
}

/* Leaves the outputs of some rows in `dst`, from `lane` on. `acc` may be `dst`, for one panel. */
static void multiply_into(fp4_accumulators *dst, size_t lane, fp4_accumulators *acc,
                          const fp4_macrokernel_job *t, const fp4_weight_operand *p, size_t first,
                          size_t end)
{
    size_t offsets[FP4_MAX_MC];
    fp4_outputs out = {(uint8_t *)(*dst + lane), FP4_F32, t->x.rows, .y_offsets = offsets};

    for (size_t row = 0; row < t->x.rows; row++)
        offsets[row] = row * sizeof *dst;
    if (end < first + FP4_NR)
        memset(dst, 0, t->x.rows * sizeof *dst);
    multiply_rows(&out, acc, t, p, first, end);
}

FP4_NOINLINE void multiply_gated(fp4_accumulators *acc, const fp4_macrokernel_job *t, size_t first,
                                 size_t end)
{
    const fp4_weight_operand *gate = &t->main;
    const fp4_weight_operand *up = t->up.weights ? &t->up : gate;
    const size_t ups = t->up.weights ? 0 : gate->weights->info.rows / 2;
    _Alignas(FP4_CACHE_LINE) fp4_accumulators second[FP4_MAX_MC];
    fp4_outputs out = t->out;

    scale_all_lanes(&out, 1);
    for (; first < end; first += out.count) {
        const size_t last = panel_end(first, end);

        out.y = t->out.y + first * fp4_dtype_size(out.dtype);
        out.first_lane = first % FP4_NR;
        out.count = last - first;
        prefetch_outputs(&out);
        if (t->glu.is_interleaved) {
            const size_t middle = 2 * (first - out.first_lane) + FP4_NR;
            const size_t later = 2 * first > middle ? 2 * first : middle;

            multiply_into(acc, 2 * first % FP4_NR, acc, t, gate, 2 * first,
                          fp4_min_size(middle, 2 * last));
            multiply_into(second, later % FP4_NR, second, t, gate, later, 2 * last);
        } else {
            /* The up projections may lie across two panels, so they go first and use `acc`. */
            multiply_into(second, out.first_lane, acc, t, up, ups + first, ups + last);
            multiply_into(acc, out.first_lane, acc, t, gate, first, last);
        }
        t->stages->glu(acc, second, t->x.rows, &t->glu);
        t->stages->finish(&out, acc);
    }
}

void fp4_run_macrokernel(const fp4_macrokernel_job *work, size_t first, size_t end)
{
    _Alignas(FP4_CACHE_LINE) fp4_accumulators acc[FP4_MAX_MC];
    fp4_outputs out = work->out;

    out.y += first * fp4_dtype_size(out.dtype);
    if (work->glu.function)
        multiply_gated(acc, work, first, end);
    else
        multiply_rows(&out, acc, work, &work->main, first, end);
}
