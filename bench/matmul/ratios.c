/* Works out each target's ratio from the cells that it compares, and prints it. */
#include "targets.h"

#include <fnmatch.h>
#include <stdio.h>

#define NOISE 0.03

typedef struct outcome {
    const row *own;
    char against[80];
    double ratio; /* 0 if either side did not run */
} outcome;

static bool matches(const row *r, const char *pattern)
{
    return fnmatch(pattern, r->contender.name, 0) == 0;
}

static bool is_baseline(const row *r, const target *goal)
{
    for (size_t i = 0; i < COUNT_OF(goal->against.patterns); i++)
        if (matches(r, goal->against.patterns[i]))
            return true;
    return false;
}

static bool is_own(const row *r, const target *goal)
{
    return matches(r, goal->rows);
}

void want_cells_of(const target *goal)
{
    table *t = goal->table;

    for (row *r = t->rows; r < t->rows + t->row_count; r++)
        for (size_t j = 0; j < t->column_count; j++)
            if ((is_own(r, goal) || is_baseline(r, goal)) &&
                (goal->comparison == ORDER || t->columns[j].m == goal->m))
                r->cells[j].is_wanted = true;
}

static size_t column_of(const target *goal, int threads)
{
    const table *t = goal->table;

    for (size_t j = 0; j < t->column_count; j++)
        if (t->columns[j].m == goal->m && t->columns[j].threads == threads)
            return j;
    fail("a target names no column");
}

/* NULL if no row that counts has a rate in that column. */
static const row *fastest(const target *goal, bool (*counts)(const row *, const target *), size_t j)
{
    const table *t = goal->table;
    const row *best = NULL;

    for (const row *r = t->rows; r < t->rows + t->row_count; r++)
        if (counts(r, goal) && r->cells[j].rate > (best ? best->cells[j].rate : 0))
            best = r;
    return best;
}

static void compare_rates(outcome *o, const target *goal)
{
    const size_t j = column_of(goal, 1);
    const row *other = fastest(goal, is_baseline, j);
    const char *label = goal->against.label;
    const layer *shape = &goal->table->layer;

    if (!other) {
        snprintf(o->against, sizeof o->against, "%s: absent",
                 label ? label : goal->against.patterns[0]);
        return;
    }
    snprintf(o->against, sizeof o->against, "%s%s%s", label ? label : "", label ? ": " : "",
             other->contender.name);
    o->ratio = o->own->cells[j].rate / other->cells[j].rate;
    if (goal->comparison == BANDWIDTH)
        o->ratio *= (double)stored_bytes(o->own->contender.format, shape) /
                    (2 * (double)(shape->rows * shape->cols));
}

static void compare_threads(outcome *o, const target *goal)
{
    snprintf(o->against, sizeof o->against, "one thread");
    o->ratio = o->own->cells[column_of(goal, 2)].rate / o->own->cells[column_of(goal, 1)].rate;
}

static void compare_batches(outcome *o, const table *t)
{
    for (size_t large = 1; large < t->column_count; large++) {
        for (size_t small = 0; small < large; small++) {
            const double ratio = (double)t->columns[large].m / o->own->cells[large].rate /
                                 ((double)t->columns[small].m / o->own->cells[small].rate);

            if (o->ratio > 0 && ratio >= o->ratio)
                continue;
            o->ratio = ratio;
            snprintf(o->against, sizeof o->against, "time of %zu rows over that of %zu",
                     t->columns[large].m, t->columns[small].m);
        }
    }
}

static const char *verdict(const target *goal, double ratio)
{
    if (ratio == 0)
        return "";
    if (goal->aim > 0 && ratio >= goal->aim)
        return "aim met";
    if (ratio >= goal->must)
        return goal->must > 0 ? "met" : "";
    return ratio >= goal->must * (1 - NOISE) ? "missed by under 3%" : "MISSED";
}

static void print_figure(double figure)
{
    if (figure > 0)
        printf(" %5.2f |", figure);
    else
        printf("       |");
}

void print_target_heading(void)
{
    printf(
        "\n| Target | Timed | Against | Ratio | Must | Aim | |\n|---|---|---|--:|--:|--:|---|\n");
}

void print_target(const target *goal)
{
    outcome o = {.own = fastest(goal, is_own, goal->comparison == ORDER ? 0 : column_of(goal, 1))};

    if (!o.own)
        fail("a target names no row");
    if (goal->comparison == ORDER)
        compare_batches(&o, goal->table);
    else if (goal->comparison == THREADS)
        compare_threads(&o, goal);
    else
        compare_rates(&o, goal);
    printf("| %-26s | %-20s | %-32s |", goal->name, o.own->contender.name, o.against);
    print_figure(o.ratio);
    print_figure(goal->must);
    print_figure(goal->aim);
    printf(" %s |\n", verdict(goal, o.ratio));
}
