/* The scales of an FP8 KV cache, which a calibration adds to a model. */
#include "io/pipeline/builder.h"

#include "base/compiler.h"

/* The first of the model's tensors that lies in the module which `name` is directly in. */
static const fp4_model_tensor *find_neighbour(const fp4_model *model, const char *name)
{
    const size_t length = (size_t)(strrchr(name, '.') + 1 - name);

    for (size_t i = 0; i < model->tensor_count; i++)
        if (strncmp(model->tensors[i].entry.name, name, length) == 0)
            return &model->tensors[i];
    return NULL;
}

/* It has a neighbour as its source, and so goes into that one's file. */
fp4_status fp4_add_kv_scale(fp4_builder *b, const fp4_entry *scale)
{
    static const size_t shape[] = {1};
    static const fp4_choice copying = {.action = FP4_COPY};
    fp4_plan *plan = b->plan;
    const fp4_model_tensor *neighbour = find_neighbour(plan->model, scale->name);
    fp4_weight *weight;
    fp4_job *job;
    fp4_name name;

    if (!fp4_rename_cache_scale(name, scale->name, plan->checkpoint.layout))
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST, "the %s layout has no place for %s",
                        plan->checkpoint.layout->name, scale->name);
    if (!neighbour || !scale->has_dtype || scale->dtype != FP4_F32 || scale->bytes != sizeof(float))
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                        "%s must be one F32 value, in one of the model's modules", scale->name);

    fp4_model_tensor *source = fp4_arena_alloc(&plan->arena, 1, sizeof *source);
    FP4_NEED(source);
    *source = *neighbour;
    source->whole = neighbour;
    source->entry.role = FP4_ROLE_OTHER;
    source->entry.shape = shape;

    b->tensor = fp4_tensor_of(scale);
    b->choice = &copying;
    b->swaps_sides = false;
    FP4_TRY(fp4_add_weight(&weight, b, name));
    weight->source = &source->entry;
    weight->rank = FP4_COUNT_OF(shape);
    weight->values = 1;
    plan->checkpoint.has_fp8_cache = true;
    return fp4_add_job(&job, b, weight, (fp4_slice){.experts = 1, .rows = 1});
}
