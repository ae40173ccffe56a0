/* Measures what each candidate would cost each of a model's weights, as quantizing would do it. */
#include "io/pipeline/damage.h"
#include "io/pipeline/piece.h"

#include <stdlib.h>

typedef struct trial {
    fp4_plan plan; /* a copy of the plan, aimed at one candidate */
    fp4_error_stats of_matrix;
    bool is_refused; /* the tensor that is being gathered */
} trial;

typedef struct comparison {
    const fp4_plan *plan;
    void (*report)(void *context, const fp4_entry *entry, const fp4_error_stats *stats);
    const fp4_candidate *candidates;
    size_t count;
    trial *trials;
    fp4_error_stats *of_pieces; /* `count` for each slot */
    fp4_error_stats *of_tensor;
} comparison;

static fp4_status try_candidate(const comparison *c, size_t index, const fp4_floats *floats,
                                const fp4_piece *piece)
{
    const fp4_candidate candidate = c->candidates[index];
    const fp4_plan *plan = &c->trials[index].plan;
    fp4_tensor tensor;

    FP4_TRY(fp4_tensor_alloc(&tensor, candidate.format, floats->rows, floats->cols));
    const fp4_status status =
        fp4_try_quantizing(&c->of_pieces[piece->slot * c->count + index], &tensor, floats,
                           fp4_job_options(plan, piece->job, piece->region));
    fp4_tensor_free(&tensor);
    return status;
}

static fp4_status compare_piece(void *context, fp4_piece *piece, fp4_io_error *error)
{
    const comparison *c = context;
    fp4_status status = FP4_OK;
    fp4_floats floats;

    (void)error;
    FP4_TRY(fp4_load_floats(&floats, piece->job->item, piece->region, true));
    for (size_t i = 0; i < c->count && status == FP4_OK; i++)
        status = try_candidate(c, i, &floats, piece);
    free(floats.allocation);
    fp4_release_region(piece->job->item, piece->region);
    return status;
}

static void predict(const comparison *c, size_t index, const fp4_job *job)
{
    const fp4_observer *observer = &c->plan->options.observer;
    const fp4_entry *entry = &job->item->entry;
    const trial *t = &c->trials[index];

    if (!observer->predicted)
        return;
    if (fp4_quantizing_obstacle(&t->plan, job, fp4_is_selected_by_name(&t->plan, entry)))
        observer->predicted(observer->context, entry, index, FP4_OUTCOME_LEFT_ALONE);
    else
        observer->predicted(observer->context, entry, index,
                            t->is_refused ? FP4_OUTCOME_REFUSED : FP4_OUTCOME_QUANTIZED);
}

static fp4_status add_piece(void *context, const fp4_piece *piece)
{
    const comparison *c = context;

    for (size_t i = 0; i < c->count; i++) {
        trial *t = &c->trials[i];

        fp4_pool_errors(&t->of_matrix, &c->of_pieces[piece->slot * c->count + i]);
        if (!piece->ends_matrix)
            continue;
        t->is_refused |= fp4_is_at_risk(&t->plan, piece->job, piece->region.expert) &&
                         fp4_is_destroyed(&t->of_matrix, t->plan.format);
        fp4_pool_errors(&c->of_tensor[i], &t->of_matrix);
        t->of_matrix = (fp4_error_stats){0};
        if (piece->is_last) {
            predict(c, i, piece->job);
            t->is_refused = false;
        }
    }
    if (piece->is_last) {
        c->report(c->plan->options.observer.context, &piece->job->item->entry, c->of_tensor);
        memset(c->of_tensor, 0, c->count * sizeof *c->of_tensor);
    }
    return FP4_OK;
}

/* A format that the layout lacks is measured as our own layout would hold it. */
static fp4_status aim(trial *t, const fp4_plan *plan, fp4_candidate candidate)
{
    t->plan = *plan;
    t->plan.options.scale_rule = candidate.scale_rule;
    fp4_plan_aim(&t->plan, candidate.format, candidate.layout);
    FP4_TRY(fp4_plan_check_layout(&t->plan));
    if (!fp4_layout_holds(t->plan.layout, candidate.format))
        fp4_plan_aim(&t->plan, candidate.format, FP4_LAYOUT_LIBFP4);
    return FP4_OK;
}

static fp4_status compare(comparison *c, fp4_plan *plan)
{
    if (!c->report || !c->candidates)
        return FP4_ERROR_NULL_POINTER;
    for (size_t i = 0; i < c->count; i++)
        FP4_TRY(fp4_plan_expect(plan, c->candidates[i]));
    FP4_TRY(fp4_plan_select(plan, NULL));
    FP4_NEED(c->of_tensor = fp4_arena_alloc(&plan->arena, c->count, sizeof(fp4_error_stats)));
    FP4_NEED(c->of_pieces = fp4_arena_alloc(&plan->arena, c->count,
                                            FP4_BATCH_PIECES * sizeof(fp4_error_stats)));

    FP4_NEED(c->trials = fp4_arena_alloc(&plan->arena, c->count, sizeof(trial)));
    for (size_t i = 0; i < c->count; i++)
        FP4_TRY(aim(&c->trials[i], plan, c->candidates[i]));

    for (fp4_job *job = plan->jobs; job < plan->jobs + plan->count; job++) {
        if (job->action == FP4_QUANTIZE)
            FP4_TRY(fp4_plan_measure(plan, job));
        else
            job->action = FP4_DROP;
    }
    FP4_TRY(fp4_plan_fuse(plan));
    fp4_expect_jobs(plan, plan->in_files, plan->count);
    return fp4_sweep(plan, plan->in_files, plan->count, (fp4_pass){compare_piece, add_piece, c});
}

fp4_status fp4_model_compare(void (*report)(void *context, const fp4_entry *entry,
                                            const fp4_error_stats *stats),
                             const fp4_model *model, const fp4_candidate *candidates, size_t count,
                             const fp4_model_options *options, fp4_io_error *error)
{
    fp4_plan plan;
    comparison c = {.plan = &plan, .report = report, .candidates = candidates, .count = count};
    const fp4_status status = fp4_plan_begin(&plan, model, options, error);

    return fp4_plan_end(&plan, status == FP4_OK ? compare(&c, &plan) : status);
}
