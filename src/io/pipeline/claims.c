/* Checks that no two arrays of the output would have, or be taken to have, one name. */
#include "io/pipeline/plan.h"

#include <stdlib.h>

/* A hash stands in for the name, since a large model's names would take much memory. */
typedef struct claim {
    uint64_t hash;
    uint32_t job;
    fp4_part part;
} claim;

/* Even a part that is not written counts, since a reader would take its namesake for it. */
static bool claimed_name(fp4_name name, const fp4_plan *plan, const claim *c)
{
    const fp4_job *job = &plan->jobs[c->job];

    if (job->format)
        return fp4_part_name(name, job->name, fp4_spelling_for(plan->layout, job->name), c->part,
                             job->format);
    snprintf(name, sizeof(fp4_name), "%s", job->name);
    return fp4_job_writes(plan, job, c->part);
}

static int by_hash(const void *first, const void *second)
{
    return FP4_ORDER(((const claim *)first)->hash, ((const claim *)second)->hash);
}

static fp4_status check_apart(const fp4_plan *plan, const claim *a, const claim *b)
{
    fp4_name name;
    fp4_name other;

    claimed_name(name, plan, a);
    claimed_name(other, plan, b);
    if (strcmp(name, other) != 0)
        return FP4_OK;
    return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                    "%s: the name %s would stand for both %s and %s", plan->model->path, name,
                    plan->jobs[a->job].item->entry.name, plan->jobs[b->job].item->entry.name);
}

fp4_status fp4_plan_check_names(const fp4_plan *plan)
{
    claim *claims = calloc(plan->count + 1, FP4_PART_COUNT * sizeof *claims);
    fp4_status status = FP4_OK;
    size_t count = 0;

    FP4_NEED(claims);
    for (uint32_t job = 0; job < plan->count; job++) {
        for (fp4_part part = 0; part < FP4_PART_COUNT; part++) {
            fp4_name name;

            claims[count] = (claim){FP4_EMPTY_HASH, job, part};
            if (claimed_name(name, plan, &claims[count]))
                fp4_mix(&claims[count++].hash, name, strlen(name));
        }
    }
    qsort(claims, count, sizeof *claims, by_hash);
    for (size_t i = 1; i < count && status == FP4_OK; i++)
        if (claims[i - 1].hash == claims[i].hash)
            status = check_apart(plan, &claims[i - 1], &claims[i]);
    free(claims);
    return status;
}
