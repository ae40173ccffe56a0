/*
 * The definition of scale search. Errors are taken on the grid, in the units of the standard
 * scale, where no size of data can overflow them.
 */
#include "kernel/quant/reference/block.h"

#include "base/fma.h"

#include <math.h>

typedef struct search {
    const fp4_block *in;
    const fp4_recipe *recipe;
    float unit; /* of the standard scale */
    float sizes[FP4_MAX_TUNED_BLOCK];
    float noise_floor;
    uint32_t best;
    float error;
} search;

static float error_under(const search *s, uint32_t scale)
{
    const fp4_scaling scaling = fp4_scaling_of(scale, s->recipe);
    const float ratio = (scaling.unit / s->unit) * scaling.step;
    const float inverse = 1 / ratio;
    float sums[2] = {0, 0};

    FP4_ROLLED
    for (size_t i = 0; i < s->in->size; i++) {
        const float y = s->sizes[i] * inverse;
        const float distance = y - fp4_grid_decode(scaling.grid, fp4_nearest_code(y, scaling.grid));

        sums[i % 2] = fp4_fma(s->recipe->importance ? distance * s->in->importance[i] : distance,
                              distance, sums[i % 2]);
    }
    if (fp4_grid_max(s->recipe->format->grid) * scaling.unit == INFINITY)
        return INFINITY;
    return (sums[0] + sums[1]) * (ratio * ratio);
}

/* An error below this is smaller than `error` for certain, whatever rounding did to both. */
static float clearly_below(const search *s, float error)
{
    return error * FP4_SEARCH_MARGIN - s->noise_floor;
}

static void try_scale(search *s, uint32_t from, int32_t offset)
{
    const fp4_format_row *format = s->recipe->format;
    const int32_t least = !format->scale_type->has_no_zero;
    const int32_t code = (int32_t)fp4_scale_code(format, from) + offset;
    const uint32_t scale =
        fp4_min_u32((uint32_t)(code < least ? least : code), format->scale_type->max_code) |
        (from & fp4_second_grid_flag(format));
    const float error = error_under(s, scale);

    if (error < s->error) {
        s->best = scale;
        s->error = error;
    }
}

/* The standard rule's choice is the one to beat. It is asked for its grid only if in doubt. */
static void start_from(search *s, uint32_t standard)
{
    const uint32_t second = standard | fp4_second_grid_flag(s->recipe->format);
    const float errors[2] = {error_under(s, standard),
                             second != standard ? error_under(s, second) : 0};
    bool second_wins = false;

    if (second != standard && !(errors[0] < clearly_below(s, errors[1])))
        second_wins = errors[1] < clearly_below(s, errors[0]) ||
                      fp4_scalar_second_wins(s->in, standard, second, s->recipe);
    s->best = second_wins ? second : standard;
    s->error = clearly_below(s, errors[second_wins]);
}

uint32_t fp4_scalar_search(const fp4_block *in, uint32_t standard, const fp4_recipe *recipe)
{
    const fp4_format_row *format = recipe->format;
    const uint32_t flag = fp4_second_grid_flag(format);
    const uint32_t centre = fp4_max_u32(standard, !format->scale_type->has_no_zero);
    const uint32_t heaviest =
        recipe->importance ? fp4_scalar_amax((const uint8_t *)in->importance, FP4_F32, in->size)
                           : fp4_to_bits(1);
    search s = {in, recipe, fp4_scaling_of(centre, recipe).unit,
                .noise_floor = fp4_search_noise(format) * fp4_from_bits(heaviest)};

    FP4_ROLLED
    for (size_t i = 0; i < in->size; i++)
        s.sizes[i] = fabsf(in->x[i]) / s.unit;
    start_from(&s, centre);
    for (uint32_t second = 0; second <= (flag != 0); second++) {
        const fp4_window window = recipe->windows[second];

        for (int32_t offset = window.first; offset <= window.last; offset += window.step)
            if (offset != 0)
                try_scale(&s, centre | second * flag, offset);
        for (int32_t step = window.step / 2; step >= window.finest_step; step /= 2) {
            const uint32_t from = s.best;

            try_scale(&s, from, -step);
            try_scale(&s, from, step);
        }
    }
    return s.best;
}
