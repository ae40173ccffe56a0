/* A mixture of experts: the tokens are sorted by expert, so each expert's weights are read once. */
#include <fp4/matmul.h>

#include "base/try.h"
#include "matmul/convert.h"
#include "matmul/gemm.h"

#include <stdlib.h>

/* Experts are sorted this many at a time, so that their counts fit on the stack. */
#define WINDOW ((size_t)256)

static size_t choice(const fp4_routing *routing, size_t index)
{
    const size_t count = routing->choices_per_token;
    const size_t stride =
        routing->choices_stride ? routing->choices_stride : count * sizeof(int32_t);
    int32_t expert;

    memcpy(&expert,
           (const uint8_t *)routing->choices + index / count * stride +
               index % count * sizeof expert,
           sizeof expert);
    return (size_t)expert;
}

/* Gives the number of choices, and the shape of the first expert that is present. */
static fp4_status check_routing(size_t *choices, const fp4_weights_info **shape, size_t m,
                                const fp4_routing *routing)
{
    if (!routing || !routing->experts)
        return FP4_ERROR_NULL_POINTER;
    FP4_TRY(fp4_multiply_sizes(choices, m, routing->choices_per_token));
    if (routing->choices_stride &&
        routing->choices_stride / sizeof(int32_t) < routing->choices_per_token)
        return FP4_ERROR_SHORT_STRIDE;

    *shape = NULL;
    for (size_t i = 0; i < routing->expert_count && !*shape; i++)
        *shape = fp4_weights_describe(routing->experts[i]);
    return *shape && (*choices == 0 || routing->choices) ? FP4_OK : FP4_ERROR_NULL_POINTER;
}

/* A counting sort of the choices that fall in one window. */
static void sort_window(fp4_packed_activations *x, const fp4_routing *routing, size_t first_expert)
{
    const size_t width = fp4_min_size(WINDOW, routing->expert_count - first_expert);
    size_t next[WINDOW] = {0};

    for (size_t i = 0; i < x->rows; i++)
        if (choice(routing, i) - first_expert < width)
            next[choice(routing, i) - first_expert]++;
    for (size_t i = 0; i < width; i++) {
        const size_t count = next[i];

        next[i] = x->sorted_count;
        fp4_activations_add_ranges(x, count, first_expert + i);
    }
    for (size_t i = 0; i < x->rows; i++) {
        if (choice(routing, i) - first_expert < width) {
            x->sorted_of_row[i] = next[choice(routing, i) - first_expert]++;
            x->row_of_sorted[x->sorted_of_row[i]] = i;
        }
    }
}

static fp4_status multiply(void *y, const void *x, size_t m, const fp4_weights_info *shape,
                           const fp4_routing *routing, const fp4_matmul_options *options)
{
    const size_t choices = m * routing->choices_per_token;
    const bool shares_inputs = !routing->input_per_choice && choices > 0;
    fp4_packed_activations *activations;

    FP4_TRY(fp4_activations_place(&activations, choices, shape->cols, options));
    for (size_t i = 0; i < choices; i++) {
        activations->sorted_of_row[i] = FP4_NOT_ROUTED;
        if (choice(routing, i) == (size_t)FP4_NO_EXPERT)
            continue;
        if (choice(routing, i) >= routing->expert_count)
            return FP4_ERROR_EXPERT_INDEX;
        if (routing->weights)
            FP4_TRY(fp4_finite_or_error(fp4_magnitude_bits(routing->weights[i])));
    }
    for (size_t first = 0; first < routing->expert_count; first += WINDOW)
        sort_window(activations, routing, first);
    FP4_TRY(fp4_convert(activations, x, shares_inputs ? routing->choices_per_token : 1, options));
    return fp4_multiply((fp4_gemm_problem){y, activations,
                                           (const fp4_weights *const *)routing->experts, shape, 0,
                                           fp4_output_count(shape, options), routing->weights,
                                           routing->choices_per_token, m},
                        options);
}

fp4_status fp4_matmul_experts(void *y, const void *x, size_t m, const fp4_routing *routing,
                              const fp4_matmul_options *options)
{
    fp4_matmul_options settings;
    void *allocation;
    size_t choices;
    const fp4_weights_info *shape;

    FP4_TRY(check_routing(&choices, &shape, m, routing));
    FP4_TRY(fp4_ensure_workspace(&settings, &allocation, choices, shape->cols, options));

    const fp4_status status = multiply(y, x, m, shape, routing, &settings);
    free(allocation);
    return status;
}
