/* Sums up a plan as one number, so that the parts of different runs are never joined. */
#include "io/pipeline/write.h"

#include <fp4/fp4.h>

#include "base/size.h"

#define SAMPLE_BYTES ((size_t)256)

static void mix_text(uint64_t *hash, const char *text)
{
    fp4_mix(hash, text, strlen(text) + 1);
}

/* Fine-tunes of one model differ only in their values, so the start, middle and end count. */
static void mix_samples(uint64_t *hash, const fp4_store *store)
{
    for (const fp4_array *array = store->arrays; array < store->arrays + store->array_count;
         array++) {
        const size_t size = fp4_min_size(array->bytes, SAMPLE_BYTES);

        mix_text(hash, array->name);
        mix_text(hash, fp4_types[array->type].name);
        fp4_mix(hash, array->shape, array->rank * sizeof *array->shape);
        fp4_mix(hash, &array->file->number, sizeof array->file->number);
        for (size_t halves = 0; halves <= 2; halves++)
            fp4_mix(hash, array->data + (array->bytes - size) / 2 * halves, size);
    }
}

static void mix_job(uint64_t *hash, const fp4_job *job)
{
    const uint64_t settings[] = {job->action,          job->format,
                                 job->rotation.points, job->rotation.sign_seed,
                                 job->is_unscaled,     job->importance != NULL,
                                 job->hessian != NULL, job->input_amax != NULL};

    mix_text(hash, job->name);
    fp4_mix(hash, settings, sizeof settings);
}

uint64_t fp4_plan_recipe(const fp4_plan *plan)
{
    const fp4_model_options *options = &plan->options;
    const fp4_mapping *config = &plan->model->config.mapping;
    const uint64_t settings[] = {FP4_VERSION_MAJOR, FP4_VERSION_MINOR,   FP4_VERSION_PATCH,
                                 options->parts,    options->scale_rule, plan->layout,
                                 plan->dtype};
    uint64_t hash = FP4_EMPTY_HASH;

    fp4_mix(&hash, settings, sizeof settings);
    fp4_mix(&hash, config->bytes, config->size);
    for (const char *const *pattern = options->copy; pattern && *pattern; pattern++)
        mix_text(&hash, *pattern);
    for (size_t i = 0; i < plan->count; i++)
        mix_job(&hash, &plan->jobs[i]);
    mix_samples(&hash, &plan->model->store);
    mix_samples(&hash, &plan->imatrix);
    mix_samples(&hash, &plan->calibration);
    return hash;
}
