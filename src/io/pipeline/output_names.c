/* Checks that no two arrays of the output would have, or be taken to have, one name. */
#include "io/pipeline/plan.h"

#include <stdlib.h>

/* A hash stands in for the name, since a large model's names would take much memory. */
typedef struct output_name {
    uint64_t hash;
    const fp4_weight *weight;
    fp4_part part;
} output_name;

/*
 * In safetensors even a part that is not written counts, as a reader would take its namesake for
 * it.
 */
static bool spell_name(fp4_name name, const fp4_plan *plan, const output_name *c)
{
    const fp4_layout_class *layout = plan->checkpoint.layout;
    const fp4_weight *weight = c->weight;
    const bool is_written = fp4_weight_has_part(&plan->checkpoint, weight, c->part);

    if (!weight->format) {
        snprintf(name, sizeof(fp4_name), "%s", weight->name);
        return is_written;
    }

    const bool would_be_read =
        c->part > FP4_TENSOR_SCALE ||
        (c->part == FP4_TENSOR_SCALE && fp4_format_describe(weight->format)->has_tensor_scale);
    return (is_written || (would_be_read && layout->container == FP4_SAFETENSORS)) &&
           fp4_part_name(name, weight->name, layout->naming_for(weight), c->part, 0,
                         weight->format);
}

static int by_hash(const void *first, const void *second)
{
    return FP4_ORDER(((const output_name *)first)->hash, ((const output_name *)second)->hash);
}

static fp4_status check_apart(const fp4_plan *plan, const output_name *a, const output_name *b)
{
    fp4_name name;
    fp4_name other;

    spell_name(name, plan, a);
    spell_name(other, plan, b);
    if (strcmp(name, other) != 0)
        return FP4_OK;
    return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                    "%s: the name %s would stand for both %s and %s", plan->model->path, name,
                    a->weight->source->name, b->weight->source->name);
}

fp4_status fp4_plan_check_names(const fp4_plan *plan)
{
    output_name *names = calloc(plan->count + 1, FP4_WRITTEN_PARTS * sizeof *names);
    fp4_status status = FP4_OK;
    size_t count = 0;

    FP4_NEED(names);
    for (const fp4_weight *weight = plan->checkpoint.weights; weight; weight = weight->next) {
        for (fp4_part part = 0; part < FP4_WRITTEN_PARTS; part++) {
            fp4_name name;

            names[count] = (output_name){FP4_EMPTY_HASH, weight, part};
            if (spell_name(name, plan, &names[count]))
                fp4_hash(&names[count++].hash, name, strlen(name));
        }
    }
    qsort(names, count, sizeof *names, by_hash);
    for (size_t i = 1; i < count && status == FP4_OK; i++)
        if (names[i - 1].hash == names[i].hash)
            status = check_apart(plan, &names[i - 1], &names[i]);
    free(names);
    return status;
}
