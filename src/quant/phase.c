#include "quant/phase.h"

#include "base/fpmode.h"
#include "base/tasks.h"
#include "base/try.h"
#include "quant/recipe.h"

/* 2^(k / 16). */
static const float phases[FP4_PHASES] = {
    0x1.000000p0F, 0x1.0B5586p0F, 0x1.172B84p0F, 0x1.2387A6p0F, 0x1.306FE0p0F, 0x1.3DEA64p0F,
    0x1.4BFDAEp0F, 0x1.5AB07Ep0F, 0x1.6A09E6p0F, 0x1.7A1148p0F, 0x1.8ACE54p0F, 0x1.9C4918p0F,
    0x1.AE89FAp0F, 0x1.C199BEp0F, 0x1.D5818Ep0F, 0x1.EA4AFAp0F,
};

/* Threads measure a batch of chunks, whose errors are then added in order. */
#define BATCH_TASKS ((size_t)16)
#define TASK_CHUNKS ((size_t)16)

_Static_assert(FP4_PHASE_VALUES % FP4_MAX_POINTS == 0, "a chunk is whole rotations");

/* Chunks are counted row by row. */
typedef struct trial {
    fp4_recipe recipes[FP4_PHASES];
    const fp4_source *src;
    size_t row_chunks;
    size_t next;
    size_t end;
    double *totals;
    double (*batch)[FP4_PHASES];
} trial;

static void measure_chunk(double errors[FP4_PHASES], const trial *t, size_t index)
{
    const size_t col = index % t->row_chunks * FP4_PHASE_VALUES;
    const fp4_run chunk = {index / t->row_chunks, col,
                           fp4_min_size(FP4_PHASE_VALUES, t->src->cols - col)};
    _Alignas(FP4_CACHE_LINE) float values[FP4_PHASE_VALUES];

    fp4_source_read(values, t->src, chunk);
    t->src->kernels->phase_errors(errors, values, chunk.count, t->recipes);
}

static void add_chunk(trial *t, const double errors[FP4_PHASES])
{
    for (size_t phase = 0; phase < FP4_PHASES; phase++)
        t->totals[phase] += errors[phase];
    t->next++;
}

static void measure_alone(void *job)
{
    trial *t = job;
    double errors[FP4_PHASES];

    while (t->next < t->end) {
        measure_chunk(errors, t, t->next);
        add_chunk(t, errors);
    }
}

static void add_batch(void *job)
{
    trial *t = job;

    for (size_t i = 0; i < BATCH_TASKS * TASK_CHUNKS && t->next < t->end; i++)
        add_chunk(t, t->batch[i]);
}

static void measure_share(void *job, size_t task)
{
    const trial *t = job;
    const size_t end = fp4_min_size((task + 1) * TASK_CHUNKS, t->end - t->next);

    for (size_t i = task * TASK_CHUNKS; i < end; i++)
        measure_chunk(t->batch[i], t, t->next + i);
}

/* Not inlined, so that only a call with threads spends this much stack. */
FP4_NOINLINE void measure_on_threads(trial t, fp4_parallel_for parallel_for)
{
    double batch[BATCH_TASKS * TASK_CHUNKS][FP4_PHASES];

    t.batch = batch;
    while (t.next < t.end) {
        fp4_run_tasks(parallel_for, measure_share, &t,
                      fp4_min_size(BATCH_TASKS, fp4_divide_up(t.end - t.next, TASK_CHUNKS)));
        fp4_with_default_fpmode(add_batch, &t);
    }
}

static void add_errors(double totals[FP4_PHASES], const fp4_source *src, size_t first_row,
                       size_t rows, fp4_scale_rule rule, fp4_parallel_for parallel_for)
{
    trial t = {.src = src, .row_chunks = fp4_divide_up(src->cols, FP4_PHASE_VALUES)};

    t.totals = totals;
    t.next = first_row * t.row_chunks;
    t.end = t.next + rows * t.row_chunks;
    for (size_t phase = 0; phase < FP4_PHASES; phase++)
        t.recipes[phase] =
            fp4_make_recipe(fp4_format_find(FP4_MXFP4_PHASE),
                            &(fp4_quantize_options){rule, .tensor_scale = phases[phase]});
    if (parallel_for.run)
        measure_on_threads(t, parallel_for);
    else
        fp4_with_default_fpmode(measure_alone, &t);
}

float fp4_choose_phase(const fp4_source *src, size_t first_row, size_t rows, fp4_scale_rule rule,
                       fp4_parallel_for parallel_for)
{
    double errors[FP4_PHASES] = {0};

    add_errors(errors, src, first_row, rows, rule, parallel_for);
    return fp4_best_phase(errors);
}

fp4_status fp4_measure_phases(double errors[FP4_PHASES], const void *src, fp4_dtype dtype,
                              size_t rows, size_t cols, const fp4_quantize_options *options)
{
    const fp4_quantize_options settings = options ? *options : (fp4_quantize_options){0};
    fp4_source input;
    float amax;

    if (!errors)
        return FP4_ERROR_NULL_POINTER;
    if (!fp4_scale_rule_fits(settings.scale_rule, FP4_MXFP4_PHASE))
        return FP4_ERROR_RULE_MISMATCH;
    FP4_TRY(fp4_source_init(&input, src, dtype, rows, cols, &settings));
    FP4_TRY(fp4_source_measure(&amax, &input)); /* to find NaN */
    add_errors(errors, &input, 0, rows, settings.scale_rule, settings.parallel_for);
    return FP4_OK;
}

float fp4_best_phase(const double errors[FP4_PHASES])
{
    size_t best = 0;

    for (size_t phase = 1; errors && phase < FP4_PHASES; phase++)
        best = errors[phase] < errors[best] ? phase : best;
    return phases[best];
}
