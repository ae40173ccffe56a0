#include "matmul/product.h"

#include "base/tasks.h"
#include "base/try.h"

/* Plain rows are packed this many steps at a time, on the stack. */
#define PACKING_STEPS ((size_t)16)

_Static_assert(FP4_MATMUL_ROW_STEP == FP4_PANEL_ROWS, "ranges are best cut between panels");

typedef struct job {
    fp4_product product;
    size_t y_stride;
    const float *bias;
    bool accumulate;
    const fp4_kernels *kernels;
    fp4_multiply_kernel *multiply;
    size_t task_panels; /* of the weights */
    size_t group_tasks; /* for each group of activations */
} job;

/* One batch by one panel. */
typedef struct tile {
    _Alignas(FP4_CACHE_LINE) fp4_sums sums[FP4_MAX_BATCH_ROWS];
    fp4_outputs out;
    const fp4_slot_group *group;
} tile;

static fp4_batch batch_from(size_t step, const tile *t, const job *j)
{
    const fp4_packed_activations *x = j->product.x;

    return (fp4_batch){fp4_activations_step(x, t->group, step), t->group->rows, x->integer_block};
}

/* For each row of a panel, raises `largest` to its scale codes. */
static void find_largest_scales(uint8_t *restrict largest, const fp4_panel *panel)
{
    const uint8_t *restrict scales = panel->scales;
    const uint8_t mask = (uint8_t)fp4_scale_code(panel->format, 0xFF);
    const size_t bytes = panel->steps * fp4_step_scale_bytes(panel->format);

    for (size_t at = 0; at < bytes; at += FP4_PANEL_ROWS) {
        for (size_t row = 0; row < FP4_PANEL_ROWS; row++) {
            const uint8_t code = scales[at + row] & mask;
            largest[row] = code > largest[row] ? code : largest[row];
        }
    }
}

FP4_NOINLINE void multiply_plain_rows(tile *t, const fp4_weights *weights, size_t first,
                                      const job *j)
{
    const fp4_view rows =
        fp4_view_rows(weights->plain, first - weights->info.packed_rows, t->out.count);
    const fp4_format_row *format = rows.format;
    _Alignas(FP4_CACHE_LINE) uint8_t codes[PACKING_STEPS * FP4_STEP_CODE_BYTES];
    _Alignas(FP4_CACHE_LINE) uint8_t scales[PACKING_STEPS * FP4_MAX_STEP_SCALE_BYTES];
    uint8_t largest_scales[FP4_PANEL_ROWS] = {0};

    for (size_t step = 0; step < weights->steps; step += PACKING_STEPS) {
        const size_t steps = fp4_min_size(PACKING_STEPS, weights->steps - step);
        const fp4_panel panel = fp4_pack_panel(codes, scales, &rows, step, steps, j->kernels);

        if (fp4_is_tuned(format))
            find_largest_scales(largest_scales, &panel);
        j->multiply(t->sums, &panel, batch_from(step, t, j));
    }
    for (size_t row = 0; row < rows.rows; row++)
        if (largest_scales[row] > format->scale_type->max_code)
            t->out.tensor_scales[row] = fp4_from_bits(FP4_F32_NAN);
}

FP4_NOINLINE void multiply_decoded_rows(tile *t, const fp4_weights *weights, size_t first,
                                        const job *j)
{
    const fp4_view rows = fp4_view_rows(weights->plain, first, t->out.count);
    _Alignas(FP4_CACHE_LINE) fp4_decoded decoded;

    for (size_t step = 0; step < weights->steps; step += FP4_DECODED_STEPS) {
        const size_t col = step * FP4_STEP;
        const size_t count = fp4_min_size(FP4_DECODED_STEPS * FP4_STEP, rows.cols - col);

        if (count < FP4_DECODED_STEPS * FP4_STEP || (step == 0 && rows.rows < FP4_PANEL_ROWS))
            memset(decoded.values, 0, sizeof decoded.values);
        for (size_t row = 0; row < rows.rows; row++)
            j->kernels->dequantize(
                (uint8_t *)decoded.values[row], FP4_F32, fp4_view_blocks(&rows, row, col), count,
                &(fp4_decoding){rows.format, 1, false, fp4_view_tile_row(&rows, row)});
        decoded.steps = fp4_divide_up(count, FP4_STEP);
        j->kernels->multiply_decoded(t->sums, &decoded, batch_from(step, t, j));
    }
}

/* A tile writes a little of many rows, which no hardware sees coming. */
static void prefetch_outputs(const fp4_outputs *out)
{
    for (size_t row = 0; row < out->rows; row++) {
        const uint8_t *y = out->y + out->y_rows[row] * out->y_stride;

        FP4_PREFETCH_TO_WRITE(y + out->count * sizeof(float) / 2 - 1);
        FP4_PREFETCH_TO_WRITE(y + out->count * sizeof(float) - 1);
    }
}

/* Takes as many rows from `first` on as one panel has, but none from `end` on. Returns how many. */
static size_t multiply_tile(tile *t, size_t first, size_t end, const job *j)
{
    const fp4_weights *weights = j->product.experts[t->group->expert];
    const float *bias = j->bias ? j->bias + t->group->expert * weights->info.rows + first : NULL;
    const bool is_packed = first < weights->info.packed_rows;
    fp4_outputs *out = &t->out;

    out->y = (uint8_t *)(j->product.y + first);
    out->first_lane = is_packed ? first % FP4_PANEL_ROWS : 0;
    out->count = fp4_min_size(FP4_PANEL_ROWS - out->first_lane, end - first);
    for (size_t i = 0; i < out->count; i++) {
        out->tensor_scales[i] = fp4_weights_tensor_scale(weights, first + i);
        out->bias[i] = bias ? bias[i] : -0.0F;
    }
    prefetch_outputs(out);
    memset(t->sums, 0, out->rows * sizeof(fp4_sums));

    if (is_packed) {
        const fp4_panel panel = fp4_weights_panel(weights, first - out->first_lane);
        j->multiply(t->sums, &panel, batch_from(0, t, j));
    } else if (fp4_fits_integers(weights->plain.format)) {
        multiply_plain_rows(t, weights, first, j);
    } else {
        multiply_decoded_rows(t, weights, first, j);
    }
    j->kernels->finish(out, t->sums);
    return out->count;
}

/* Tasks divide the rows at multiples of a panel, counted from the one that holds the first. */
static size_t first_panel_row(fp4_product product)
{
    return product.first_row - product.first_row % FP4_PANEL_ROWS;
}

static void run_task(void *argument, size_t index)
{
    const job *j = argument;
    const fp4_product product = j->product;
    const size_t task_rows = j->task_panels * FP4_PANEL_ROWS;
    const size_t start = first_panel_row(product) + index % j->group_tasks * task_rows;
    const size_t end = fp4_min_size(start + task_rows, product.first_row + product.row_count);
    tile t;

    t.group = &product.x->groups[index / j->group_tasks];
    t.out = (fp4_outputs){.y_stride = j->y_stride,
                          .y_rows = product.x->slot_outputs + t.group->first_slot,
                          .rows = t.group->rows,
                          .accumulate = j->accumulate};
    for (size_t row = start < product.first_row ? product.first_row : start; row < end;)
        row += multiply_tile(&t, row, end, j);
}

static fp4_status check_weights(fp4_product product)
{
    const fp4_weights_info *shape = product.shape;

    if (shape->cols != product.x->cols)
        return FP4_ERROR_SHAPE_MISMATCH;
    FP4_TRY(fp4_check_row_range(product.first_row, product.row_count, shape->rows));
    for (size_t i = 0; i < product.x->group_count; i++) {
        const fp4_weights *weights = product.experts[product.x->groups[i].expert];

        if (!weights)
            return FP4_ERROR_NULL_POINTER;
        if (weights->info.rows != shape->rows || weights->info.cols != shape->cols)
            return FP4_ERROR_SHAPE_MISMATCH;

        FP4_TRY(fp4_weights_check_history(weights, product.first_row, product.row_count));
        for (size_t row = 0; weights->row_scales && row < product.row_count; row++)
            FP4_TRY(fp4_check_tensor_scale(weights->plain.format,
                                           weights->row_scales[product.first_row + row]));
    }
    return FP4_OK;
}

fp4_status fp4_multiply(fp4_product product, const fp4_matmul_options *options)
{
    const fp4_packed_activations *x = product.x;
    const size_t end = product.first_row + product.row_count;
    job j = {product, .bias = options->bias, .accumulate = options->accumulate};
    fp4_float_layout y;

    FP4_TRY(check_weights(product));
    FP4_TRY(fp4_float_layout_init(&y, product.y, FP4_F32, x->rows,
                                  options->y_stride ? end : product.shape->rows,
                                  options->y_stride));
    FP4_TRY(fp4_select_kernels(&j.kernels, options->backend));
    if (x->slot_count == 0 || product.row_count == 0)
        return FP4_OK;

    /* Of the weights, for all slots together: how many rows make a task's worth. */
    const size_t worthy_rows = fp4_divide_up(fp4_divide_up(FP4_MIN_TASK_PRODUCTS, x->slot_count),
                                             x->cols > 0 ? x->cols : 1);
    const bool is_shared = product.row_count / 2 >= worthy_rows || worthy_rows == 1;

    j.multiply = fp4_select_multiply(options->backend);
    j.y_stride = y.stride;
    j.task_panels = 1 + (worthy_rows * x->group_count - 1) / FP4_PANEL_ROWS;
    j.group_tasks =
        fp4_divide_up(fp4_divide_up(end - first_panel_row(product), FP4_PANEL_ROWS), j.task_panels);
    fp4_run_tasks(is_shared ? options->parallel_for : (fp4_parallel_for){0}, run_task, &j,
                  x->group_count * j.group_tasks);
    return FP4_OK;
}
