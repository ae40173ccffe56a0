/*
 * Scale search, on a group of blocks that lanes.h has transposed so that a lane is a block. It
 * tries the scales of the recipe's window, and gives each block the code of the best. It is built
 * on nearest_value(). Each function follows its namesake in kernel/quant/reference/search.c.
 */
#ifndef FP4_KERNEL_QUANT_GENERAL_SEARCH_H
#define FP4_KERNEL_QUANT_GENERAL_SEARCH_H

#include "kernel/quant/general/candidates.h"

#define MAX_TRIALS 16 /* under way at once */

typedef struct search {
    vfloat unit;
    vfloat sizes[FP4_MAX_TUNED_BLOCK];
    vfloat noise_floor;
    vint best;
    vfloat error;
    const block_lanes *in;
    const recipe_lanes *r;
} search;

/* Each stage runs over all trials before the next, so that their long chains of steps overlap. */
typedef struct trials {
    vint scales[MAX_TRIALS];
    vfloat errors[MAX_TRIALS];
    size_t count;
} trials;

/* A tie may round either way, since its distance is the same. */
FP4_INLINE vfloat sum_distances(const search *s, vfloat inverse, const grid_lanes *grid,
                                bool weighs)
{
    const grid_lanes own = *grid;
    vfloat sums[2] = {vf_splat(0), vf_splat(0)};

    FP4_ROLLED
    for (size_t first = 0; first < s->in->size; first += 4) {
        vfloat y[4];
        vfloat nearest[4];

        FP4_UNROLL
        for (size_t i = 0; i < 4; i++)
            y[i] = vf_mul(s->sizes[first + i], inverse);
        FP4_UNROLL
        for (size_t i = 0; i < 4; i++)
            nearest[i] = nearest_value(clamp_to_grid(y[i], &own), &own);
        FP4_UNROLL
        for (size_t i = 0; i < 4; i++) {
            const vfloat distance = vf_sub(y[i], nearest[i]);
            const vfloat weighed =
                weighs ? vf_mul(distance, vf_from_bits(s->in->importance[first + i])) : distance;

            sums[i % 2] = vf_fma(weighed, distance, sums[i % 2]);
        }
    }
    return vf_add(sums[0], sums[1]);
}

FP4_NOINLINE void find_errors(trials *t, const search *s, const grid_lanes *grid)
{
    const fp4_format_row format = *s->r->format; /* which no store can change */
    const vfloat tensor_scale = vf_splat(s->r->recipe->tensor_scale);
    const vfloat infinity = vf_from_bits(vi_splat(FP4_F32_INF));
    const size_t count = t->count;
    vfloat inverses[MAX_TRIALS];
    vint is_finite[MAX_TRIALS];

    FP4_ROLLED
    for (size_t i = 0; i < count; i++) {
        const vfloat unit = vf_mul(scale_values(&format, t->scales[i]), tensor_scale);
        const vfloat ratio = vf_mul(vf_div(unit, s->unit), grid->step);

        inverses[i] = vf_div(vf_splat(1), ratio);
        is_finite[i] = vf_less(vf_mul(s->r->grids[0].max, unit), infinity);
        t->errors[i] = vf_mul(ratio, ratio);
    }
    FP4_ROLLED
    for (size_t i = 0; i < count; i++) {
        const vfloat sum = s->r->recipe->importance ? sum_distances(s, inverses[i], grid, true)
                                                    : sum_distances(s, inverses[i], grid, false);

        t->errors[i] = vf_select(is_finite[i], vf_mul(sum, t->errors[i]), infinity);
    }
}

FP4_INLINE vfloat clearly_below(const search *s, vfloat error)
{
    return vf_sub(vf_mul(error, vf_splat(FP4_SEARCH_MARGIN)), s->noise_floor);
}

/* Each offset of the window but 0. */
FP4_NOINLINE void try_scales(search *s, vint from, fp4_window window, const grid_lanes *grid)
{
    const fp4_minifloat *type = s->r->format->scale_type;
    const vint flags = vi_and(from, vi_splat(s->r->flag));
    const vint least = vi_splat(!type->has_no_zero);
    const vint most = vi_splat(type->max_code);
    trials t;

    for (int32_t offset = window.first; offset <= window.last;) {
        const int32_t last = offset + (MAX_TRIALS - 1) * window.step;

        for (t.count = 0; offset <= (last < window.last ? last : window.last);
             offset += window.step) {
            const vint code = vi_add(vi_xor(from, flags), vi_splat((uint32_t)offset));

            t.scales[t.count] = vi_or(vi_min(vi_max(code, least), most), flags);
            t.count += offset != 0;
        }
        find_errors(&t, s, grid);
        FP4_ROLLED
        for (size_t i = 0; i < t.count; i++) {
            const vint is_better = vf_less(t.errors[i], s->error);

            s->best = vi_select(is_better, t.scales[i], s->best);
            s->error = vf_select(is_better, t.errors[i], s->error);
        }
    }
}

FP4_INLINE vfloat errors_under(const search *s, vint scales, const grid_lanes *grid)
{
    trials t;

    t.scales[0] = scales;
    t.count = 1;
    find_errors(&t, s, grid);
    return t.errors[0];
}

FP4_INLINE void start_from(search *s, vint standard)
{
    const recipe_lanes *r = s->r;
    vfloat error = errors_under(s, standard, &r->grids[0]);

    s->best = standard;
    if (r->flag) {
        const vint second = vi_or(standard, vi_splat(r->flag));
        const vfloat second_error = errors_under(s, second, &r->grids[1]);
        const vint loses = vf_less(error, clearly_below(s, second_error));
        vint wins = vf_less(second_error, clearly_below(s, error));

        if (!vi_all(vi_or(wins, loses)))
            wins = vi_or(wins, vi_and_not(second_wins_exactly(s->in, standard, second, r), loses));
        s->best = vi_select(wins, second, standard);
        error = vf_select(wins, second_error, error);
    }
    s->error = clearly_below(s, error);
}

FP4_NOINLINE vint search_scales(const block_lanes *in, vint standard, const recipe_lanes *r)
{
    const vint centre = vi_max(standard, vi_splat(!r->format->scale_type->has_no_zero));
    search s;

    s.in = in;
    s.r = r;
    s.unit = units_under(centre, r);
    s.noise_floor =
        vf_mul(vf_splat(fp4_search_noise(r->format)),
               r->recipe->importance ? lane_maxima(in->importance, in->size) : vf_splat(1));
    FP4_ROLLED
    for (size_t i = 0; i < in->size; i++)
        s.sizes[i] = vf_div(vf_abs(vf_from_bits(in->x[i])), s.unit);
    start_from(&s, centre);
    for (uint32_t second = 0; second <= (r->flag != 0); second++) {
        const fp4_window window = r->recipe->windows[second];

        try_scales(&s, vi_or(centre, vi_splat(second * r->flag)), window, &r->grids[second]);
        /* Only formats with one grid have scales as fine as this. */
        for (int32_t step = window.step / 2; step >= window.finest_step; step /= 2)
            try_scales(&s, s.best, (fp4_window){-step, step, 2 * step, 0}, &r->grids[0]);
    }
    return s.best;
}

#endif
