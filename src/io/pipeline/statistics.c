#include "io/pipeline/statistics.h"

#include "codec/dtype.h"
#include "io/arch/roles.h"

#include <math.h>
#include <stdlib.h>

#define HESSIAN_ENDING ".hessian"
#define AMAX_ENDING    ".input_amax"

/* A column that the calibration never excited may matter on other text. */
#define LEAST_IMPORTANCE 0.01

/* Anything less counts as zero, so that a scale's reciprocal stays finite. */
#define LEAST_INPUT_AMAX 0x1p-100F

/* An array holds one expert's statistics after another, or one set for all. */
static const uint8_t *of_expert(const fp4_array *array, size_t expert, size_t values)
{
    return array->data + expert % (array->bytes / sizeof(float) / values) * values * sizeof(float);
}

static bool is_hessian(const fp4_array *array)
{
    return fp4_ends_with(array->name, HESSIAN_ENDING);
}

/* The size of a column's inputs: the array's value for it, or a Hessian's diagonal. */
static float energy(const uint8_t *values, size_t col, size_t step)
{
    return fp4_load_value(values, FP4_F32, col * step);
}

/* How far apart the columns' values lie. */
static size_t step_in(const fp4_array *array, size_t cols)
{
    return is_hessian(array) ? cols + 1 : 1;
}

static bool has_width(const fp4_array *array, const fp4_entry *entry, size_t cols)
{
    const size_t count = array->bytes / sizeof(float);
    const size_t side = is_hessian(array) ? cols : 1;
    const size_t sets = count / cols / side;

    if (sets * cols * side != count || (sets != 1 && sets != entry->experts))
        return false;
    if (is_hessian(array))
        return array->rank >= 2 && array->shape[array->rank - 1] == cols &&
               array->shape[array->rank - 2] == cols;
    /* An older importance matrix is flat, whatever its experts. */
    return cols == 1 || array->rank < 2 || array->shape[array->rank - 1] == cols;
}

static fp4_status check_array(bool *is_zero, const fp4_plan *plan, const fp4_array *array,
                              const fp4_entry *entry, size_t cols)
{
    const size_t side = is_hessian(array) ? cols : 1;

    if (array->type != FP4_TYPE_F32)
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_FILE, "%s: %s is %s, but must be F32",
                        array->file->path, array->name, fp4_types[array->type].name);
    if (!has_width(array, entry, cols))
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_FILE,
                        "%s: %s does not fit %s, which has %zu inputs; is it of another model?",
                        array->file->path, array->name, entry->name, entry->cols);

    *is_zero = true;
    for (size_t i = 0; i < array->bytes / sizeof(float) / side; i++) {
        const float value =
            energy(of_expert(array, i / cols, cols * side), i % cols, step_in(array, cols));
        if (!(value >= 0 && isfinite(value)))
            return FP4_FAIL(plan->error, FP4_ERROR_BAD_FILE,
                            "%s: %s holds %g, but must be finite and not negative",
                            array->file->path, array->name, (double)value);
        *is_zero &= value < LEAST_INPUT_AMAX;
    }
    fp4_have_read(array->data, array->bytes);
    return FP4_OK;
}

/* One kind of statistic, and what the jobs have of it. */
typedef struct tally {
    const char *what;
    const char *endings[2];   /* of the arrays that will do */
    bool is_for_inputs;       /* then it is one number, and every weight needs it */
    const char *advice;       /* if it is missing */
    const fp4_store *store;   /* NULL if it is not wanted */
    const fp4_array *checked; /* the last array, which a split stack's jobs all share */
    bool is_zero;
    size_t found;
    size_t missing;
    const fp4_job *example; /* of the missing */
} tally;

static const fp4_array *find(const tally *t, const char *name)
{
    const fp4_array *array = fp4_find_statistic(t->store, name, t->endings[0]);

    return array || !t->endings[1] ? array : fp4_find_statistic(t->store, name, t->endings[1]);
}

static fp4_status attach(const fp4_array **array, tally *t, const fp4_plan *plan,
                         const fp4_job *job)
{
    const fp4_entry *entry = &fp4_whole_tensor(job->tensor)->entry;

    if (!t->store)
        return FP4_OK;
    /* Statistics are of a layer's inputs, which are not the columns of a turned weight. */
    *array = job->weight->blocks_along_outputs ? NULL : find(t, entry->name);
    if (!*array && job->weight->is_regrouped && job->weight->rank == 2)
        *array = find(t, job->weight->name);
    if (*array && *array != t->checked)
        FP4_TRY(check_array(&t->is_zero, plan, *array, entry, t->is_for_inputs ? 1 : entry->cols));
    t->checked = *array;

    /* Only an expert can rightly have seen no input. It then counts as left out. */
    if (*array && t->is_zero && !fp4_is_one_expert(entry->name))
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_FILE,
                        "%s: %s is all zeros, so the layer saw no input; calibrate again",
                        (*array)->file->path, (*array)->name);
    if (t->is_zero)
        *array = NULL;
    if (*array)
        t->found++;
    else if (t->missing++ == 0)
        t->example = job;
    return FP4_OK;
}

static fp4_status report(const tally *t, const fp4_plan *plan)
{
    if (t->missing == 0)
        return FP4_OK;

    const char *path = t->store->files->path;
    if (t->found == 0 || t->is_for_inputs)
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST, "%s has no %s for %s%s; %s", path,
                        t->what, t->found ? "" : "any selected weight, such as ",
                        t->example->weight->name, t->advice);
    fp4_plan_note(plan, "%s has no %s for %zu of %zu weights, such as %s; they go without", path,
                  t->what, t->missing, t->missing + t->found, t->example->weight->name);
    return FP4_OK;
}

static bool wants_input_scales(const fp4_statistics *s)
{
    return s->quantize_activations || (s->calibration && !s->gptq);
}

static bool holds_input_scales(const fp4_plan *plan, fp4_format format)
{
    const fp4_format_info *info = fp4_format_describe(format);

    return info->has_tensor_scale && !info->has_row_scales && format != FP4_MXFP4_PHASE &&
           plan->checkpoint.layout->takes_input_scales && !plan->options.rotation.points;
}

static bool takes_gptq(fp4_format format)
{
    return fp4_format_describe(format)->block_rows == 1 &&
           !fp4_format_describe(format)->has_row_scales;
}

/* What is wrong with the request; NULL if nothing. */
static const char *conflict(const fp4_plan *plan, bool uses_gptq)
{
    const fp4_statistics *s = &plan->options.statistics;

    if (s->imatrix && uses_gptq)
        return "GPTQ takes no importance matrix: its Hessians hold all that one does";
    if (s->imatrix && plan->options.rotation.points)
        return "an importance matrix does not apply to rotated columns";
    if (uses_gptq && !takes_gptq(plan->format))
        return "GPTQ does not take fp8_row, fp8_128x128 or the lookup tables";
    if (s->imatrix && !fp4_scale_rule_fits(FP4_SCALE_SEARCH, plan->format))
        return "importance guides a search of scales, which the fp8 formats do not have";
    if ((s->imatrix || (uses_gptq && fp4_scale_rule_fits(FP4_SCALE_SEARCH, plan->format))) &&
        plan->options.scale_rule != FP4_SCALE_SEARCH)
        return "importance and GPTQ work only with the scale rule 'search'";
    if (s->quantize_activations && ((!s->calibration && !plan->options.dry_run) || s->weights_only))
        return "quantizing activations needs a calibration, and excludes weights-only";
    if (s->quantize_activations && !holds_input_scales(plan, plan->format))
        return "input scales need a format with a tensor scale, such as nvfp4, and an output that "
               "is not GGUF, MLX or rotated";
    if (s->calibration && !uses_gptq &&
        (s->weights_only || !holds_input_scales(plan, plan->format)))
        return "the calibration would do nothing: there is no GPTQ, and no input scale to write";
    return NULL;
}

static fp4_status open_file(fp4_store *store, const char *path, fp4_io_error *error)
{
    store->takes_imatrix = true;
    if (path)
        FP4_TRY(fp4_store_add_file(store, path, error));
    return path ? fp4_store_sort(store, error) : FP4_OK;
}

fp4_status fp4_plan_statistics(fp4_plan *plan)
{
    const fp4_statistics *s = &plan->options.statistics;
    const bool uses_gptq = s->calibration && s->gptq;
    const char *problem = conflict(plan, uses_gptq);
    tally importance = {"importance",
                        {FP4_IMPORTANCE_ENDING, HESSIAN_ENDING},
                        false,
                        "is it of another model, or of other layers?",
                        .store = s->imatrix ? &plan->imatrix : NULL};
    tally hessians = {"Hessian",
                      {HESSIAN_ENDING},
                      false,
                      "is it of another model or other layers, or an imatrix?",
                      .store = uses_gptq ? &plan->calibration : NULL};
    tally maxima = {"input maximum",
                    {AMAX_ENDING},
                    true,
                    "W4A4 needs all, but weights-only none",
                    .store = s->calibration ? &plan->calibration : NULL};

    if (problem)
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST, "%s", problem);
    FP4_TRY(open_file(&plan->imatrix, s->imatrix, plan->error));
    FP4_TRY(open_file(&plan->calibration, s->calibration, plan->error));
    for (fp4_job *job = plan->jobs; job; job = job->next) {
        const fp4_format format = job->weight->format;

        if (job->action != FP4_QUANTIZE || fp4_is_side_format(plan, format))
            continue;
        if (fp4_scale_rule_fits(FP4_SCALE_SEARCH, format))
            FP4_TRY(attach(&job->importance, &importance, plan, job));
        if (takes_gptq(format))
            FP4_TRY(attach(&job->hessian, &hessians, plan, job));

        /* A maximum that cannot be right shows a faulty calibration, so it is always checked. */
        FP4_TRY(attach(&job->input_amax, &maxima, plan, job));
        job->weight->has_input_scale = wants_input_scales(s) && holds_input_scales(plan, format);
        if (!job->weight->has_input_scale)
            job->input_amax = NULL;
    }
    FP4_TRY(report(&importance, plan));
    FP4_TRY(report(&hessians, plan));
    return wants_input_scales(s) ? report(&maxima, plan) : FP4_OK;
}

/* An expert that got no token takes the largest of its stack's maxima. */
static float input_amax(const fp4_job *job, size_t expert)
{
    const size_t count = fp4_array_count(job->input_amax);
    const float own =
        energy(of_expert(job->input_amax, job->tensor->first_expert + expert, 1), 0, 1);
    float amax = own;

    for (size_t i = 0; own < LEAST_INPUT_AMAX && i < count; i++)
        amax = fmaxf(amax, energy(of_expert(job->input_amax, i, 1), 0, 1));
    return amax;
}

fp4_status fp4_load_input_scale(float *scale, const fp4_job *job, size_t expert)
{
    const float amax = input_amax(job, expert);
    fp4_tensor inputs = {.format = job->weight->format};

    FP4_TRY(fp4_quantize_prepare(&inputs, &(fp4_quantize_options){.tensor_amax = amax}));
    *scale = inputs.tensor_scale;
    return FP4_OK;
}

/* Relative to the mean, so that an expert that got no token weighs its columns alike. */
static void load_importance(float *importance, const fp4_job *job, fp4_region region)
{
    const size_t cols = job->tensor->entry.cols;
    const bool is_diagonal = is_hessian(job->importance);
    const uint8_t *values = of_expert(job->importance, job->tensor->first_expert + region.expert,
                                      cols * (is_diagonal ? cols : 1));
    const size_t step = step_in(job->importance, cols);
    double sum = 0;

    for (size_t col = 0; col < cols; col++)
        sum += (double)energy(values, col, step);

    const double factor = sum > 0 ? (double)cols / sum : 0;
    for (size_t i = 0; i < region.cols; i++)
        importance[i] =
            (float)((double)energy(values, region.col + i, step) * factor + LEAST_IMPORTANCE);
}

static fp4_status run_gptq(fp4_tensor *dst, const fp4_floats *floats,
                           const fp4_quantize_options *options, const fp4_plan *plan,
                           const uint8_t *stored)
{
    const fp4_gptq_options settings = {.tensor_amax = options->tensor_amax,
                                       .tensor_scale = options->tensor_scale,
                                       .stride = options->stride,
                                       .rotation = options->rotation,
                                       .parallel_for = plan->options.parallel_for};
    const size_t bytes = dst->cols * dst->cols * sizeof(float);
    const void *hessian = stored;
    void *aligned = NULL;

    if ((uintptr_t)stored % _Alignof(float) != 0) {
        FP4_NEED(aligned = malloc(bytes));
        hessian = memcpy(aligned, stored, bytes);
    }
    const fp4_status status =
        plan->options.statistics.gptq(dst, floats->values, floats->dtype, hessian, &settings);
    free(aligned);
    fp4_have_read(stored, bytes);
    return status;
}

fp4_status fp4_quantize_informed(fp4_tensor *dst, const fp4_floats *floats,
                                 fp4_quantize_options options, const fp4_plan *plan,
                                 const fp4_job *job, fp4_region region)
{
    float *importance = NULL;

    options.stride = floats->stride;
    if (job->hessian)
        return run_gptq(dst, floats, &options, plan,
                        of_expert(job->hessian, job->tensor->first_expert + region.expert,
                                  dst->cols * dst->cols));
    if (job->importance) {
        FP4_NEED(options.importance = importance = malloc(region.cols * sizeof *importance));
        load_importance(importance, job, region);
    }
    const fp4_status status = fp4_quantize(dst, floats->values, floats->dtype, &options);
    free(importance);
    return status;
}
