#include "matmul/gemm.h"

#include "base/tasks.h"
#include "base/try.h"
#include "base/version.h"
#include "matmul/macrokernel.h"

#define GPT_OSS_LIMIT 7.0F

/*
 * Work is counted in multiply-adds of a large MC block, some 400,000 to a microsecond. Reading a
 * weight costs as much as a few rows of activations do.
 */
#define ROWS_PER_READ   4
#define MIN_SHARED_WORK 2000000
/* Small tasks even out the threads' shares, and large ones keep memory streaming. */
#define MIN_TASK_WORK 400000
#define MAX_TASK_WORK 10000000
#define WANTED_TASKS  32

_Static_assert(FP4_MATMUL_ROW_STEP == FP4_NR, "ranges are best cut between panels");

typedef struct job {
    fp4_gemm_problem problem;
    fp4_float_layout y;
    const fp4_matmul_options *options;
    fp4_glu glu;
    const fp4_gemm_stages *stages;
    const fp4_microkernel *kernel; /* of the first MC block, and nearly always of all */
    size_t task_outputs;           /* a multiple of a panel */
    size_t column_tasks;
} job;

static const fp4_microkernel *kernel_for(const job *j, const fp4_weights *weights)
{
    const fp4_arithmetic arithmetic =
        fp4_arithmetic_for(weights->unpacked.format, j->problem.x->integer_block);

    if (j->kernel && j->kernel->packer == weights->packer && j->kernel->arithmetic == arithmetic)
        return j->kernel;
    return fp4_find_microkernel(weights->packer, arithmetic, j->options->backend);
}

static fp4_weight_operand weight_operand(const job *j, const fp4_weights *weights,
                                         const float *scales, const float *bias, size_t expert)
{
    return (fp4_weight_operand){weights, kernel_for(j, weights)->multiply,
                                scales ? scales[expert] : 1,
                                bias ? bias + expert * weights->info.rows : NULL};
}

static void multiply_range(const job *j, const fp4_mc_range *range, size_t first, size_t end)
{
    const fp4_gemm_problem *p = &j->problem;
    const fp4_up_projection *up = &j->options->up;
    const size_t expert = range->expert;
    size_t y_offsets[FP4_MAX_MC];
    float router_weights[FP4_MAX_MC];
    const fp4_macrokernel_job work = {
        fp4_activations_block(p->x, range, 0),
        weight_operand(j, p->experts[expert], j->options->scales, j->options->bias, expert),
        up->weights ? weight_operand(j, up->weights[expert], up->scales, up->bias, expert)
                    : (fp4_weight_operand){0},
        j->glu,
        j->stages,
        {p->y, j->y.dtype, range->rows, y_offsets, p->router_weights ? router_weights : NULL,
         .accumulate = j->options->accumulate}};

    for (size_t i = 0; i < range->rows; i++) {
        const size_t row = p->x->row_of_sorted[range->first_sorted + i];

        y_offsets[i] = (p->router_weights ? row / p->choices_per_token : row) * j->y.stride;
        router_weights[i] = p->router_weights ? p->router_weights[row] : 1;
    }
    fp4_run_macrokernel(&work, first, end);
}

/* Tasks divide the columns at multiples of a panel, counted from the one that holds the first. */
static size_t first_panel_output(const fp4_gemm_problem *p)
{
    return p->first_output - p->first_output % FP4_NR;
}

/*
 * A task takes some columns of one MC block; or of all in turn, if they add to the same rows of y.
 */
static void run_task(void *argument, size_t index)
{
    const job *j = argument;
    const fp4_gemm_problem *p = &j->problem;
    const size_t start = first_panel_output(p) + index % j->column_tasks * j->task_outputs;
    const size_t first = start < p->first_output ? p->first_output : start;
    const size_t end = fp4_min_size(start + j->task_outputs, p->first_output + p->output_count);

    if (!p->router_weights) {
        multiply_range(j, &p->x->ranges[index / j->column_tasks], first, end);
        return;
    }
    for (size_t token = 0; !j->options->accumulate && token < p->tokens; token++)
        memset((uint8_t *)p->y + fp4_float_offset(&j->y, token, first), 0,
               (end - first) * sizeof(float));
    for (size_t i = 0; i < p->x->range_count; i++)
        multiply_range(j, &p->x->ranges[i], first, end);
}

/* `glu` is that which has both its gates and its up projections in these weights, if any. */
static fp4_status check_matrix(const fp4_weights *weights, const fp4_gemm_problem *p, fp4_glu glu)
{
    const size_t spread = glu.function && glu.is_interleaved ? 2 : 1;

    if (!weights)
        return FP4_ERROR_NULL_POINTER;
    if (weights->info.rows != p->shape->rows || weights->info.cols != p->shape->cols)
        return FP4_ERROR_SHAPE_MISMATCH;
    if (glu.function && weights->is_concatenated &&
        (glu.is_interleaved || !weights->has_middle_seam))
        return FP4_ERROR_GLU_SEAM;
    FP4_TRY(fp4_weights_check_scales(weights, spread * p->first_output, spread * p->output_count));
    if (!glu.function || glu.is_interleaved)
        return FP4_OK;
    return fp4_weights_check_scales(weights, p->shape->rows / 2 + p->first_output, p->output_count);
}

static fp4_status check_weights(const fp4_gemm_problem *p, fp4_glu glu, fp4_weights *const *ups)
{
    for (size_t i = 0; i < p->x->range_count; i++) {
        const size_t expert = p->x->ranges[i].expert;

        FP4_TRY(check_matrix(p->experts[expert], p, ups ? (fp4_glu){0} : glu));
        if (ups)
            FP4_TRY(check_matrix(ups[expert], p, (fp4_glu){0}));
    }
    return FP4_OK;
}

static fp4_status resolve_glu(fp4_glu *glu, size_t rows, const fp4_up_projection *up)
{
    const bool has_limit = fp4_magnitude_bits(glu->limit) != 0;

    if (!up->weights && (up->bias || up->scales))
        return FP4_ERROR_BAD_GLU;
    if (!glu->function)
        return has_limit || glu->is_interleaved || up->weights ? FP4_ERROR_BAD_GLU : FP4_OK;
    if ((unsigned)glu->function > FP4_GLU_GEGLU ||
        (up->weights ? glu->is_interleaved : rows % 2 != 0) ||
        (has_limit && fp4_to_bits(glu->limit) > FP4_F32_INF))
        return FP4_ERROR_BAD_GLU;
    if (!has_limit)
        glu->limit = glu->function == FP4_GLU_GPT_OSS ? GPT_OSS_LIMIT : fp4_from_bits(FP4_F32_INF);
    return FP4_OK;
}

/* Returns whether the work is worth sharing among threads. */
static bool divide_work(job *j)
{
    const fp4_gemm_problem *p = &j->problem;
    const fp4_packed_activations *x = p->x;
    const size_t panels =
        fp4_divide_up(p->first_output + p->output_count - first_panel_output(p), FP4_NR);
    /* If this ever wrapped round, the work would only be divided less well. */
    const uint64_t work = (uint64_t)p->output_count * (j->glu.function ? 2 : 1) * x->cols *
                          (x->sorted_count + ROWS_PER_READ * x->range_count);
    const bool is_shared = j->options->parallel_for.run && work >= MIN_SHARED_WORK;
    uint64_t tasks = work / MIN_TASK_WORK;

    if (tasks > WANTED_TASKS)
        tasks = work / MAX_TASK_WORK > WANTED_TASKS ? work / MAX_TASK_WORK : WANTED_TASKS;
    if (!p->router_weights)
        tasks /= x->range_count;
    tasks = !is_shared || tasks == 0 ? 1 : tasks > panels ? panels : tasks;
    j->task_outputs = panels / (size_t)tasks * FP4_NR;
    j->column_tasks = fp4_divide_up(panels * FP4_NR, j->task_outputs);
    return is_shared;
}

fp4_status fp4_multiply(fp4_gemm_problem problem, const fp4_matmul_options *options)
{
    const fp4_packed_activations *x = problem.x;
    const size_t outputs = fp4_output_count(problem.shape, options);
    const size_t y_rows = problem.router_weights ? problem.tokens : x->rows;
    job j = {problem, .options = options, .glu = options->glu};
    const fp4_kernels *kernels;

    FP4_TRY(fp4_check_reserved(&options->reserved));
    if (problem.shape->cols != x->cols)
        return FP4_ERROR_SHAPE_MISMATCH;
    FP4_TRY(resolve_glu(&j.glu, problem.shape->rows, &options->up));
    FP4_TRY(fp4_check_row_range(problem.first_output, problem.output_count, outputs));
    FP4_TRY(check_weights(&problem, j.glu, options->up.weights));
    FP4_TRY(fp4_float_layout_init(&j.y, problem.y, options->y_dtype, y_rows,
                                  options->y_stride ? problem.first_output + problem.output_count
                                                    : outputs,
                                  options->y_stride));
    if (problem.router_weights && options->y_dtype != FP4_F32)
        return FP4_ERROR_SUM_NEEDS_F32;
    FP4_TRY(fp4_select_kernels(&kernels, options->backend));
    if (problem.output_count == 0 || (x->range_count == 0 && !problem.router_weights))
        return FP4_OK;

    const bool is_shared = divide_work(&j);
    j.stages = kernels->gemm;
    j.kernel = x->range_count > 0 ? kernel_for(&j, problem.experts[x->ranges->expert]) : NULL;
    fp4_run_tasks(is_shared ? options->parallel_for : (fp4_parallel_for){0}, run_task, &j,
                  j.column_tasks * (problem.router_weights ? 1 : x->range_count));
    return FP4_OK;
}
