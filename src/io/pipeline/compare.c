/* Measures what each candidate would cost each of a model's weights, as quantizing would do it. */
#include "io/pipeline/damage.h"
#include "io/pipeline/piece.h"

#include <stdlib.h>

/* What quantizing with one candidate would do with one of the model's tensors. */
typedef struct forecast {
    bool is_left_alone;
    bool has_tensor_scale;
} forecast;

typedef struct trial {
    const forecast *forecasts; /* for each tensor */
    bool inverts_scale;
    fp4_error_stats of_matrix;
    bool is_refused; /* the tensor that is being gathered */
} trial;

typedef struct comparison {
    fp4_plan *plan;
    void (*report)(void *context, const fp4_entry *entry, const fp4_error_stats *stats);
    const fp4_candidate *candidates;
    size_t count;
    trial *trials;
    fp4_error_stats *of_pieces; /* `count` for each slot */
    fp4_error_stats *of_tensor;
} comparison;

static forecast forecast_for(const comparison *c, size_t index, const fp4_job *job)
{
    return c->trials[index].forecasts[fp4_tensor_of(job->weight->source) - c->plan->model->tensors];
}

static fp4_encoding encoding_for(const comparison *c, size_t index, const fp4_job *job)
{
    return (fp4_encoding){c->candidates[index].format, c->candidates[index].scale_rule,
                          forecast_for(c, index, job).has_tensor_scale,
                          c->trials[index].inverts_scale};
}

static fp4_status try_candidate(const comparison *c, size_t index, const fp4_floats *floats,
                                const fp4_piece *piece)
{
    const fp4_encoding encoding = encoding_for(c, index, piece->job);
    fp4_tensor quantized;

    FP4_TRY(fp4_tensor_alloc(&quantized, encoding.format, floats->rows, floats->cols));
    const fp4_status status =
        fp4_try_quantizing(&c->of_pieces[piece->slot * c->count + index], &quantized, floats,
                           fp4_job_options(encoding, piece->job, piece->region));
    fp4_tensor_free(&quantized);
    return status;
}

static fp4_status compare_piece(void *context, fp4_piece *piece, fp4_io_error *error)
{
    const comparison *c = context;
    fp4_floats floats;
    fp4_status status = fp4_load_floats(&floats, piece->job->tensor, piece->region,
                                        (fp4_float_request){FP4_F32, true, error});

    for (size_t i = 0; i < c->count && status == FP4_OK; i++)
        status = try_candidate(c, i, &floats, piece);
    free(floats.allocation);
    fp4_release_region(piece->job->tensor, piece->region);
    return status;
}

static void predict(const comparison *c, size_t index, const fp4_job *job)
{
    const fp4_observer *observer = &c->plan->options.observer;
    const fp4_entry *entry = job->weight->source;
    const trial *t = &c->trials[index];

    if (!observer->predicted)
        return;
    if (forecast_for(c, index, job).is_left_alone)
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
        t->is_refused |=
            fp4_is_at_risk(encoding_for(c, i, piece->job), piece->job, piece->region.expert) &&
            fp4_is_destroyed(&t->of_matrix, c->candidates[i].format);
        fp4_pool_errors(&c->of_tensor[i], &t->of_matrix);
        t->of_matrix = (fp4_error_stats){0};
        if (piece->is_last) {
            predict(c, i, piece->job);
            t->is_refused = false;
        }
    }
    if (piece->is_last) {
        c->report(c->plan->options.observer.context, piece->job->weight->source, c->of_tensor);
        memset(c->of_tensor, 0, c->count * sizeof *c->of_tensor);
    }
    return FP4_OK;
}

/* Plans as quantizing would. Where that cannot be done, our own layout stands in. */
static fp4_status foresee(trial *t, fp4_plan *plan, fp4_candidate candidate)
{
    const fp4_model *model = plan->model;
    fp4_plan other = {model, plan->options, .packs = true, .quantizes = true,
                      .format = candidate.format};
    forecast *forecasts = fp4_arena_alloc(&plan->arena, model->tensor_count, sizeof *forecasts);

    FP4_NEED(t->forecasts = forecasts);
    other.options.observer = (fp4_observer){0};
    other.options.scale_rule = candidate.scale_rule;

    fp4_status status = fp4_plan_for_readers(&other, candidate.layout, fp4_choose_formats);
    if (status == FP4_ERROR_BAD_REQUEST || other.format != candidate.format) {
        other.format = candidate.format;
        status = fp4_plan_aim(&other, fp4_most_general_layout(FP4_SAFETENSORS), FP4_READER_ANY);
        if (status == FP4_OK)
            (void)fp4_choose_formats(&other);
    }
    for (size_t i = 0; status == FP4_OK && i < model->tensor_count; i++)
        forecasts[i] =
            (forecast){other.choices[i].format != candidate.format,
                       fp4_plan_applies_scale(&other, &model->tensors[i].entry, candidate.format)};
    if (status == FP4_OK)
        t->inverts_scale = other.checkpoint.layout->namings->meaning == FP4_MEANS_DIVISOR;
    return fp4_plan_end(&other, status);
}

/* Every selected tensor is measured, whether or not a candidate's blocks would fit it. */
static fp4_status plan_comparing(fp4_plan *plan)
{
    plan->quantizes = plan->packs = plan->keeps_config = true;
    FP4_TRY(fp4_check_quantizable(plan));
    FP4_TRY(fp4_plan_aim(plan, fp4_most_general_layout(FP4_SAFETENSORS), FP4_READER_ANY));
    FP4_TRY(fp4_plan_select(plan));
    for (size_t i = 0; i < plan->model->tensor_count; i++) {
        const fp4_entry *entry = &plan->model->tensors[i].entry;
        fp4_choice *choice = &plan->choices[i];

        FP4_TRY(choice->format ? fp4_check_source(plan, entry) : FP4_OK);
        choice->action = choice->format ? FP4_QUANTIZE : FP4_DROP;
        choice->is_skipped = !choice->format;
    }
    FP4_TRY(fp4_plan_check_selected(plan));
    FP4_TRY(fp4_plan_jobs(plan));
    for (fp4_job *job = plan->jobs; job; job = job->next)
        FP4_TRY(fp4_plan_measure(plan, job));
    return FP4_OK;
}

static fp4_status compare(comparison *c, fp4_plan *plan)
{
    if (!c->report || !c->candidates)
        return FP4_ERROR_NULL_POINTER;
    plan->options.mix = NULL;
    plan->options.rotation = (fp4_rotation){0};
    plan->options.observer.planned = NULL;
    plan->format = FP4_NVFP4; /* any will do, to mark what is selected */
    for (size_t i = 0; i < c->count; i++)
        FP4_TRY(fp4_plan_expect(plan, c->candidates[i].format, c->candidates[i].scale_rule));
    FP4_TRY(plan_comparing(plan));
    fp4_plan_report(plan);

    FP4_NEED(c->of_tensor = fp4_arena_alloc(&plan->arena, c->count, sizeof(fp4_error_stats)));
    FP4_NEED(c->of_pieces = fp4_arena_alloc(&plan->arena, c->count,
                                            FP4_BATCH_PIECES * sizeof(fp4_error_stats)));
    FP4_NEED(c->trials = fp4_arena_alloc(&plan->arena, c->count, sizeof(trial)));
    for (size_t i = 0; i < c->count; i++) {
        const fp4_candidate *candidate = &c->candidates[i];

        if (i > 0 && candidate->format == candidate[-1].format &&
            candidate->layout == candidate[-1].layout)
            c->trials[i] = c->trials[i - 1];
        else
            FP4_TRY(foresee(&c->trials[i], plan, *candidate));
    }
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
