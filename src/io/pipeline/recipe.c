/* Sums up a plan as one number, so that the parts of different runs are never joined. */
#include "io/pipeline/write.h"

#include <fp4/fp4.h>

#include "base/size.h"

#define SAMPLE_BYTES ((size_t)256)

static void hash_text(uint64_t *hash, const char *text)
{
    fp4_hash(hash, text, strlen(text) + 1);
}

/* Fine-tunes of one model differ only in their values, so the start, middle and end count. */
static void hash_samples(uint64_t *hash, const fp4_store *store)
{
    for (size_t i = 0; i < store->array_count; i++) {
        const fp4_array *array = &store->arrays[i];
        const size_t size = fp4_min_size(array->bytes, SAMPLE_BYTES);

        hash_text(hash, array->name);
        hash_text(hash, fp4_types[array->type].name);
        fp4_hash(hash, array->shape, array->rank * sizeof *array->shape);
        fp4_hash(hash, &array->file->number, sizeof array->file->number);
        for (size_t halves = 0; halves <= 2; halves++)
            fp4_hash(hash, array->data + (array->bytes - size) / 2 * halves, size);
    }
}

static void hash_job(uint64_t *hash, const fp4_job *job)
{
    const fp4_weight *weight = job->weight;
    const uint64_t settings[] = {job->action,
                                 weight->format,
                                 weight->type,
                                 weight->rotation.points,
                                 weight->rotation.sign_seed,
                                 weight->has_tensor_scale,
                                 weight->blocks_along_outputs,
                                 job->importance != NULL,
                                 job->hessian != NULL,
                                 job->input_amax != NULL};

    hash_text(hash, weight->name);
    fp4_hash(hash, settings, sizeof settings);
}

uint64_t fp4_plan_recipe(const fp4_plan *plan)
{
    const fp4_model_options *options = &plan->options;
    const char *config = plan->model->config.main.text;
    const uint64_t settings[] = {FP4_VERSION_MAJOR,   FP4_VERSION_MINOR,
                                 FP4_VERSION_PATCH,   options->parts,
                                 options->scale_rule, plan->checkpoint.layout->layout,
                                 options->reader};
    uint64_t hash = FP4_EMPTY_HASH;

    fp4_hash(&hash, settings, sizeof settings);
    hash_text(&hash, config ? config : "");
    for (const char *const *pattern = options->copy; pattern && *pattern; pattern++)
        hash_text(&hash, *pattern);
    for (const fp4_job *job = plan->jobs; job; job = job->next)
        hash_job(&hash, job);
    hash_samples(&hash, &plan->model->store);
    hash_samples(&hash, &plan->imatrix);
    hash_samples(&hash, &plan->calibration);
    if (options->statistics.replacements)
        hash_samples(&hash, &options->statistics.replacements->store);
    return hash;
}
