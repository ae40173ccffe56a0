#include "io/pipeline/sweep.h"

#include "io/pipeline/damage.h"

#include <stdlib.h>

/* Jobs are measured only this far ahead, so that a model beyond memory is read from disk once. */
#define WAVE_BYTES ((size_t)256 << 20)

typedef struct batch {
    fp4_plan *plan;
    fp4_pass pass;
    size_t count;
    fp4_piece pieces[FP4_BATCH_PIECES];
    double phase_errors[FP4_PHASE_RULES][FP4_PHASES]; /* of the matrix that is being measured */
} batch;

static void run_piece(void *argument, size_t index)
{
    batch *b = argument;

    b->pieces[index].status = b->pass.work(b->pass.context, &b->pieces[index], NULL);
}

static fp4_status flush(batch *b)
{
    fp4_plan *plan = b->plan;
    const fp4_parallel_for *threads = &plan->options.parallel_for;
    const fp4_observer *observer = &plan->options.observer;

    if (threads->run && b->count > 1)
        threads->run(threads->pool, run_piece, b, b->count);
    else
        for (size_t i = 0; i < b->count; i++)
            run_piece(b, i);

    for (fp4_piece *piece = b->pieces; piece < b->pieces + b->count; piece++) {
        if (piece->status != FP4_OK)
            FP4_TRY(b->pass.work(b->pass.context, piece, plan->error));
        if (b->pass.gather)
            FP4_TRY(b->pass.gather(b->pass.context, piece));
    }
    b->count = 0;

    const double fraction =
        plan->bytes_read < plan->bytes_to_read ? plan->bytes_read / plan->bytes_to_read : 1;
    return !observer->progress || observer->progress(observer->context, fraction)
               ? FP4_OK
               : FP4_ERROR_CANCELLED;
}

static fp4_cut cut_for(const fp4_plan *plan, const fp4_job *job)
{
    if (job->action == FP4_DEQUANTIZE && job->weight->is_transposed)
        return FP4_CUT_COLUMNS;
    return job->action != FP4_COPY && plan->has_2d_blocks ? FP4_CUT_BANDS : FP4_CUT_ROWS;
}

static fp4_status add(batch *b, fp4_job *job, fp4_cut cut)
{
    const fp4_entry *entry = &job->tensor->entry;
    const fp4_entry shape = job->action == FP4_COPY
                                ? (fp4_entry){.experts = 1, .rows = 1, .cols = entry->bytes}
                                : *entry;
    fp4_region region = {0};

    for (bool more = fp4_next_region(&region, &shape, cut); more;) {
        fp4_piece *piece = &b->pieces[b->count];

        *piece = (fp4_piece){.job = job, .region = region, .slot = b->count};
        b->plan->bytes_read += (double)entry->bytes * (double)(region.rows * region.cols) /
                               (double)fp4_entry_values(&shape);
        more = fp4_next_region(&region, &shape, cut);
        piece->is_last = !more;
        piece->ends_matrix = !more || region.expert != piece->region.expert;
        if (++b->count == FP4_BATCH_PIECES || cut == FP4_CUT_MATRICES)
            FP4_TRY(flush(b));
    }
    return FP4_OK;
}

/* GPTQ takes whole matrices and shares each among the threads, so each is a batch by itself. */
static fp4_status add_work(batch *b, fp4_job *job)
{
    if (!job->hessian)
        return add(b, job, cut_for(b->plan, job));
    FP4_TRY(flush(b));
    return add(b, job, FP4_CUT_MATRICES);
}

static fp4_status measure_mxfp4(fp4_piece *piece, fp4_io_error *error)
{
    fp4_tensor quantized;

    FP4_TRY(fp4_load_region(&quantized, piece->job->tensor, piece->region, error));
    const fp4_status status = fp4_mxfp4_tensor_scale(&piece->measure, &quantized);
    fp4_tensor_free(&quantized);
    return status;
}

static fp4_status measure_floats(fp4_piece *piece, const fp4_plan *plan, fp4_io_error *error)
{
    const fp4_job *job = piece->job;
    const size_t expert = piece->region.expert;
    fp4_floats floats;

    if (piece->ends_matrix)
        FP4_TRY(fp4_sample_typical_amax(&job->typical[expert], job->tensor, expert, error));

    const fp4_rotation rotation = job->weight->rotation;
    fp4_status status =
        fp4_load_floats(&floats, job->tensor, piece->region,
                        (fp4_float_request){FP4_F32, job->phases || rotation.points, error});
    fp4_quantize_options options = {.stride = floats.stride, .rotation = rotation};
    if (status == FP4_OK)
        status = fp4_measure_amax(&piece->measure, floats.values, floats.dtype, floats.rows,
                                  floats.cols, &options);
    for (size_t i = 0; i < FP4_PHASE_RULES && status == FP4_OK; i++) {
        options.scale_rule = i ? FP4_SCALE_SEARCH : FP4_SCALE_STANDARD;
        if (plan->wants_phase[i])
            status = fp4_measure_phases(piece->phase_errors[i], floats.values, floats.dtype,
                                        floats.rows, floats.cols, &options);
    }
    free(floats.allocation);
    return status == FP4_ERROR_NOT_FINITE ? fp4_not_finite(job->tensor, piece->region, error)
                                          : status;
}

static fp4_status measure(void *context, fp4_piece *piece, fp4_io_error *error)
{
    const fp4_model_tensor *tensor = piece->job->tensor;
    const fp4_status status = piece->job->action == FP4_CONVERT
                                  ? measure_mxfp4(piece, error)
                                  : measure_floats(piece, ((const batch *)context)->plan, error);

    if (tensor->entry.bytes > WAVE_BYTES)
        fp4_release_region(tensor, piece->region);
    return status;
}

static fp4_status pool_measures(void *context, const fp4_piece *piece)
{
    batch *b = context;
    const fp4_region region = piece->region;
    float *largest = &piece->job->measures[region.expert];

    *largest = piece->measure > *largest ? piece->measure : *largest;
    if (region.row == 0 && region.col == 0)
        memset(b->phase_errors, 0, sizeof b->phase_errors);
    for (size_t i = 0; piece->job->phases && i < FP4_PHASE_RULES; i++) {
        for (size_t phase = 0; phase < FP4_PHASES; phase++)
            b->phase_errors[i][phase] += piece->phase_errors[i][phase];
        piece->job->phases[region.expert][i] = fp4_best_phase(b->phase_errors[i]);
    }
    return FP4_OK;
}

static fp4_status run_wave(batch *b, fp4_job *const *jobs, size_t count, fp4_pass pass)
{
    b->pass = (fp4_pass){measure, pool_measures, b};
    for (size_t i = 0; i < count; i++) {
        for (fp4_job *job = jobs[i]; !job->is_measured; job = job->fused) {
            job->is_measured = true;
            if (job->measures)
                FP4_TRY(add(b, job, cut_for(b->plan, job)));
        }
    }
    FP4_TRY(flush(b));

    b->pass = pass;
    for (size_t i = 0; i < count; i++)
        FP4_TRY(add_work(b, jobs[i]));
    return flush(b);
}

void fp4_expect_jobs(fp4_plan *plan, fp4_job *const *jobs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        plan->bytes_to_read += (double)jobs[i]->tensor->entry.bytes * (jobs[i]->measures ? 2 : 1);
}

fp4_status fp4_sweep(fp4_plan *plan, fp4_job *const *jobs, size_t count, fp4_pass pass)
{
    batch *b = calloc(1, sizeof *b);
    fp4_status status = FP4_OK;

    FP4_NEED(b);
    b->plan = plan;
    for (size_t first = 0, end = 0; first < count && status == FP4_OK; first = end) {
        for (uint64_t bytes = 0; end < count && bytes < WAVE_BYTES; end++)
            bytes += jobs[end]->tensor->entry.bytes;
        status = run_wave(b, jobs + first, end - first, pass);
    }
    free(b);
    return status;
}
