#include "matmul/product.h"

#include "base/tasks.h"
#include "base/try.h"

/* Plain rows are packed this many steps at a time, on the stack. */
#define CHUNK_STEPS ((size_t)16)
/* Some 20 microseconds for one row of activations: less is not worth waking a thread for. */
#define MIN_TASK_PRODUCTS ((size_t)1 << 20)

typedef struct job {
    fp4_product product;
    size_t y_stride;
    const float *bias;
    bool accumulate;
    const fp4_kernels *kernels;
    size_t task_rows;   /* of the weights */
    size_t group_tasks; /* for each group of activations */
} job;

/* One batch by one panel. */
typedef struct tile {
    _Alignas(FP4_CACHE_LINE) fp4_sums sums[FP4_MAX_BATCH_ROWS];
    fp4_sums tensor_scales;
    const fp4_slot_group *group;
    size_t first_row; /* of the weights: the first that is wanted */
    size_t row_count;
    size_t first_lane; /* where in the panel that row is */
} tile;

static void multiply_panel(tile *t, const fp4_panel *panel, size_t first_step, const job *j)
{
    const fp4_activations *x = j->product.x;

    j->kernels->multiply(t->sums, panel,
                         (fp4_batch){fp4_activations_step(x, t->group, first_step), t->group->rows,
                                     x->integer_block});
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

static void multiply_plain_rows(tile *t, const fp4_weights *weights, const job *j)
{
    const fp4_view rows =
        fp4_view_rows(weights->plain, t->first_row - weights->packed_rows, t->row_count);
    const fp4_format_row *format = rows.format;
    _Alignas(FP4_CACHE_LINE) uint8_t codes[CHUNK_STEPS * FP4_STEP_CODE_BYTES];
    _Alignas(FP4_CACHE_LINE) uint8_t scales[CHUNK_STEPS * 2 * FP4_PANEL_ROWS];
    uint8_t largest_scales[FP4_PANEL_ROWS] = {0};

    for (size_t step = 0; step < weights->steps; step += CHUNK_STEPS) {
        const size_t steps = fp4_min_size(CHUNK_STEPS, weights->steps - step);
        const fp4_panel panel = fp4_pack_panel(codes, scales, &rows, step, steps, j->kernels);

        find_largest_scales(largest_scales, &panel);
        multiply_panel(t, &panel, step, j);
    }
    for (size_t row = 0; row < t->row_count; row++)
        if (largest_scales[row] > fp4_scale_type(format)->max_code)
            t->tensor_scales[row] = fp4_from_bits(FP4_F32_NAN);
}

static uint8_t *outputs_of(const tile *t, size_t row, const job *j)
{
    const fp4_slot *slots = j->product.x->slots + t->group->first_slot;

    return (uint8_t *)(j->product.y + t->first_row) + slots[row].output * j->y_stride;
}

/* A tile writes a little of many rows, which no hardware sees coming. */
static void prefetch_outputs(const tile *t, const job *j)
{
    for (size_t row = 0; row < t->group->rows; row++) {
        const uint8_t *y = outputs_of(t, row, j);

        FP4_PREFETCH_TO_WRITE(y + t->row_count * sizeof(float) / 2 - 1);
        FP4_PREFETCH_TO_WRITE(y + t->row_count * sizeof(float) - 1);
    }
}

/* Adding -0 changes no value, not even a zero, so it stands in for what was not asked for. */
FP4_INLINE void write_outputs(const tile *t, size_t count, const job *j)
{
    const size_t all_rows = j->product.experts[0]->info.rows;
    fp4_sums bias;
    fp4_sums before;
    fp4_sums after;

    for (size_t i = 0; i < count; i++) {
        bias[i] = j->bias ? j->bias[t->group->expert * all_rows + t->first_row + i] : -0.0F;
        before[i] = -0.0F;
    }
    for (size_t row = 0; row < t->group->rows; row++) {
        uint8_t *y = outputs_of(t, row, j);
        const float *sums = t->sums[row] + t->first_lane;

        if (j->accumulate)
            memcpy(before, y, count * sizeof(float));
        for (size_t i = 0; i < count; i++)
            after[i] = fp4_with_standard_nan((sums[i] * t->tensor_scales[i] + bias[i]) + before[i]);
        memcpy(y, after, count * sizeof(float));
    }
}

/* Takes as many rows from t->first_row on as one panel has, but none from `end` on. */
static void multiply_tile(tile *t, size_t end, const job *j)
{
    const fp4_weights *weights = j->product.experts[t->group->expert];
    const bool is_packed = t->first_row < weights->packed_rows;

    t->first_lane = is_packed ? t->first_row % FP4_PANEL_ROWS : 0;
    t->row_count = fp4_min_size(FP4_PANEL_ROWS - t->first_lane, end - t->first_row);
    for (size_t i = 0; i < t->row_count; i++)
        t->tensor_scales[i] = fp4_view_tensor_scale(&weights->whole, t->first_row + i);
    memset(t->sums, 0, t->group->rows * sizeof(fp4_sums));
    prefetch_outputs(t, j);

    if (is_packed) {
        const fp4_panel panel = fp4_weights_panel(weights, t->first_row - t->first_lane);
        multiply_panel(t, &panel, 0, j);
    } else {
        multiply_plain_rows(t, weights, j);
    }
    if (t->row_count == FP4_PANEL_ROWS) /* a constant, for the compiler to vectorise */
        write_outputs(t, FP4_PANEL_ROWS, j);
    else
        write_outputs(t, t->row_count, j);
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
    const size_t start = first_panel_row(product) + index % j->group_tasks * j->task_rows;
    const size_t end = fp4_min_size(start + j->task_rows, product.first_row + product.row_count);
    tile t;

    t.group = &product.x->groups[index / j->group_tasks];
    t.first_row = start < product.first_row ? product.first_row : start;
    for (; t.first_row < end; t.first_row += t.row_count)
        multiply_tile(&t, end, j);
}

static fp4_status check_rows(fp4_product product, const fp4_weights *weights)
{
    fp4_view rows = weights->whole;

    if (weights->info.cols != product.x->cols)
        return FP4_ERROR_SHAPE_MISMATCH;
    FP4_TRY(fp4_view_select_rows(&rows, product.first_row, product.row_count));
    return fp4_view_check_scales(&rows);
}

fp4_status fp4_multiply(fp4_product product, const fp4_matmul_options *options)
{
    const fp4_activations *x = product.x;
    const size_t end = product.first_row + product.row_count;
    job j = {product, .bias = options->bias, .accumulate = options->accumulate};
    fp4_layout y;

    if (x->group_count == 0)
        FP4_TRY(check_rows(product, product.experts[0]));
    for (size_t i = 0; i < x->group_count; i++)
        FP4_TRY(check_rows(product, product.experts[x->groups[i].expert]));
    FP4_TRY(fp4_layout_init(&y, product.y, FP4_F32, x->rows,
                            options->y_stride ? end : product.experts[0]->info.rows,
                            options->y_stride));
    FP4_TRY(fp4_select_kernels(&j.kernels, options->backend));
    if (x->rows == 0 || product.row_count == 0)
        return FP4_OK;

    const size_t panel_products = FP4_PANEL_ROWS * (x->rows / x->group_count) * (x->cols + 1);
    j.y_stride = y.stride;
    j.task_rows = FP4_PANEL_ROWS * fp4_divide_up(MIN_TASK_PRODUCTS, panel_products);
    j.group_tasks = fp4_divide_up(end - first_panel_row(product), j.task_rows);
    fp4_run_tasks(options->parallel_for, run_task, &j, x->group_count * j.group_tasks);
    return FP4_OK;
}
