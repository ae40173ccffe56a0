/* A mixture of experts: the tokens are sorted by expert, so each expert's weights are read once. */
#include <fp4/matmul.h>

#include "base/try.h"
#include "matmul/convert.h"
#include "matmul/product.h"

#include <stdlib.h>

/* Experts are sorted this many at a time, so that their counts fit on the stack. */
#define WINDOW ((size_t)256)

static fp4_status check_routing(size_t *choices, size_t m, const fp4_routing *routing)
{
    if (!routing)
        return FP4_ERROR_NULL_POINTER;
    if (routing->expert_count == 0)
        return FP4_ERROR_EXPERT_INDEX;
    FP4_TRY(fp4_multiply_sizes(choices, m, routing->choices_per_token));
    if (!routing->experts || (*choices > 0 && !routing->choices))
        return FP4_ERROR_NULL_POINTER;

    for (size_t i = 0; i < routing->expert_count; i++) {
        const fp4_weights *expert = routing->experts[i];

        if (!expert)
            return FP4_ERROR_NULL_POINTER;
        if (expert->info.rows != routing->experts[0]->info.rows ||
            expert->info.cols != routing->experts[0]->info.cols)
            return FP4_ERROR_SHAPE_MISMATCH;
    }
    return FP4_OK;
}

/* A counting sort of the choices that fall in one window. Returns the next free slot. */
static size_t sort_window(fp4_activations *x, size_t slot, const fp4_routing *routing,
                          size_t first_expert)
{
    const size_t width = fp4_min_size(WINDOW, routing->expert_count - first_expert);
    size_t next[WINDOW] = {0};

    for (size_t i = 0; i < x->rows; i++)
        if ((size_t)routing->choices[i] - first_expert < width)
            next[(size_t)routing->choices[i] - first_expert]++;
    for (size_t i = 0; i < width; i++) {
        const size_t count = next[i];

        if (count > 0)
            fp4_activations_group(x, count, first_expert + i);
        next[i] = slot;
        slot += count;
    }
    for (size_t i = 0; i < x->rows; i++)
        if ((size_t)routing->choices[i] - first_expert < width)
            x->slot_outputs[next[(size_t)routing->choices[i] - first_expert]++] = i;
    return slot;
}

static fp4_status multiply(float *y, const void *x, size_t choices, const fp4_routing *routing,
                           const fp4_matmul_options *options)
{
    const fp4_weights_info *shape = &routing->experts[0]->info;
    const bool shares_inputs = !routing->input_per_choice && choices > 0;
    fp4_activations *activations;
    size_t sorted = 0;

    FP4_TRY(fp4_activations_place(&activations, choices, shape->cols, options));
    for (size_t first = 0; first < routing->expert_count; first += WINDOW)
        sorted = sort_window(activations, sorted, routing, first);
    if (sorted != choices)
        return FP4_ERROR_EXPERT_INDEX;
    FP4_TRY(fp4_convert(activations, x, shares_inputs ? routing->choices_per_token : 1, options));
    return fp4_multiply(
        (fp4_product){y, activations, (const fp4_weights *const *)routing->experts, 0, shape->rows},
        options);
}

fp4_status fp4_matmul_experts(float *y, const void *x, size_t m, const fp4_routing *routing,
                              const fp4_matmul_options *options)
{
    fp4_matmul_options settings;
    void *allocation;
    size_t choices;

    FP4_TRY(check_routing(&choices, m, routing));
    FP4_TRY(fp4_ensure_workspace(&settings, &allocation, choices, routing->experts[0]->info.cols,
                                 options));

    const fp4_status status = multiply(y, x, choices, routing, &settings);
    free(allocation);
    return status;
}
