/*
 * Times the cells of a table. Noise on a shared machine lasts for seconds, so each round gives
 * every cell a short turn, and a cell keeps its best rate.
 *
 * Holding every peer at once would take many gigabytes. So each first takes a few turns against its
 * library's fastest so far, and stays for the rounds only if it comes close in some column.
 */
#include "affinity.h"
#include "table.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WINDOW_SECONDS 0.001 /* the least that is timed: one short call could be lucky */
#define TURN_SECONDS   0.003
#define ROUND_SECONDS  0.035 /* a cell whose calls take longer sits some rounds out */
#define MIN_ROUNDS     2

#define QUALIFYING_TURNS 3
#define QUALIFYING_SHARE 0.8

/* The data for one table. */
typedef struct workload {
    problem problem;
    double *expected; /* [m][DISTINCT_ROWS]: the plain matmul, before quantizing */
} workload;

static size_t largest_batch(const table *t)
{
    size_t m = 1;

    for (size_t i = 0; i < t->column_count; i++)
        m = t->columns[i].m > m ? t->columns[i].m : m;
    return m;
}

static size_t outputs_in(const problem *p)
{
    return p->m * (p->layer.is_mixture ? EXPERTS_PER_TOKEN : 1) * p->layer.rows;
}

static void fill_weights(float *weights, const layer *shape)
{
    const size_t period = DISTINCT_ROWS * shape->cols;

    /* The period of fill_gaussian() would line the rows of x up with these, unless reversed. */
    fill_gaussian(weights + period, FP4_F32, period);
    for (size_t i = 0; i < period; i++)
        weights[i] = weights[2 * period - 1 - i];
    for (size_t i = period; i < shape->rows * shape->cols; i++)
        weights[i] = weights[i - period];
}

static double *plain_matmul(const problem *p)
{
    const size_t cols = p->layer.cols;
    double *y = allocate(p->m * DISTINCT_ROWS * sizeof *y);

    for (size_t i = 0; i < p->m * DISTINCT_ROWS; i++) {
        const float *x = p->x + i / DISTINCT_ROWS * cols;
        const float *w = p->weights + i % DISTINCT_ROWS * cols;
        double sum = 0;

        for (size_t k = 0; k < cols; k++)
            sum += (double)x[k] * (double)w[k];
        y[i] = sum;
    }
    return y;
}

/* Runs the contender once, and exits unless all its outputs are close to the plain matmul's. */
static void verify(contender *c, const workload *w)
{
    const problem *p = &w->problem;
    const size_t count = outputs_in(p);
    double squares = 0;

    memset(p->y, 0xFF, count * sizeof(float)); /* NaN, so that an output left unwritten shows */
    c->kind->run(c, p);
    for (size_t token = 0; token < p->m; token++) {
        const size_t outputs = count / p->m;

        for (size_t i = 0; i < outputs; i++) {
            const double expected = w->expected[token * DISTINCT_ROWS + i % DISTINCT_ROWS];
            const double difference = (double)p->y[token * outputs + i] - expected;

            squares += difference * difference;
        }
    }

    /* The variance of an output is the number of columns. */
    const double error = sqrt(squares / (double)count / (double)p->layer.cols);
    if (!(error <= c->kind->tolerance)) {
        fprintf(stderr, "%s has a relative error of %g at %zu rows\n", c->name, error, p->m);
        fail("a matmul is wrong");
    }
}

static void take_turn(cell *result, contender *c, const problem *p)
{
    for (double spent = 0; spent < TURN_SECONDS;) {
        const double start = now_in_seconds();
        double work = 0;
        double seconds = 0;

        while (seconds < WINDOW_SECONDS) {
            work += c->kind->run(c, p);
            seconds = now_in_seconds() - start;
        }
        result->rate = fmax(result->rate, 1e-9 * work / seconds);
        result->seconds += seconds;
        spent += seconds;
    }
}

static void prepare(contender *c, problem *p, column setting)
{
    p->m = setting.m;
    p->threads = setting.threads;
    place_threads(p->threads);
    if (c->kind->plan)
        c->kind->plan(c, p);
}

static bool is_wanted(const row *r)
{
    for (size_t i = 0; i < MAX_COLUMNS; i++)
        if (r->cells[i].is_wanted)
            return true;
    return false;
}

/*
 * The fastest that is loaded of the rows before `r` from the same library; NULL if there is none.
 */
static row *leader_before(table *t, const row *r, size_t j)
{
    row *leader = NULL;

    for (row *other = t->rows; other < r; other++)
        if (other->is_loaded && other->contender.kind == r->contender.kind &&
            other->cells[j].rate > (leader ? leader->cells[j].rate : 0))
            leader = other;
    return leader;
}

/* The two alternate, since the leader's best so far may be from a quieter moment. */
static bool comes_close(table *t, row *r, size_t j, problem *p)
{
    row *leader = leader_before(t, r, j);
    cell rival = {0};

    if (leader)
        prepare(&leader->contender, p, t->columns[j]);
    for (int turn = 0; turn < QUALIFYING_TURNS && r->cells[j].seconds < 2 * ROUND_SECONDS; turn++) {
        take_turn(&r->cells[j], &r->contender, p);
        if (leader)
            take_turn(&rival, &leader->contender, p);
    }
    return r->cells[j].rate >= QUALIFYING_SHARE * rival.rate;
}

static void unload(row *r)
{
    if (r->is_loaded && r->contender.kind->unload)
        r->contender.kind->unload(&r->contender);
    r->is_loaded = false;
}

/* Loads and verifies a row, and unloads it again if it fails to qualify. */
static void enter(table *t, row *r, workload *w)
{
    contender *c = &r->contender;

    r->is_loaded = is_wanted(r) && c->kind->load(c, &w->problem);
    r->is_eliminated = c->must_qualify;
    for (size_t j = 0; r->is_loaded && j < t->column_count; j++) {
        if (!r->cells[j].is_wanted)
            continue;
        prepare(c, &w->problem, t->columns[j]);
        if (c->kind->tolerance > 0)
            verify(c, w);
        if (r->is_eliminated && comes_close(t, r, j, &w->problem))
            r->is_eliminated = false;
    }
    if (r->is_eliminated)
        unload(r);
}

static void run_round(table *t, problem *p, int round)
{
    for (size_t j = 0; j < t->column_count; j++) {
        for (row *r = t->rows; r < t->rows + t->row_count; r++) {
            cell *result = &r->cells[j];
            const bool has_time = round < MIN_ROUNDS || result->seconds < ROUND_SECONDS * round;

            if (r->is_loaded && result->is_wanted && has_time) {
                prepare(&r->contender, p, t->columns[j]);
                take_turn(result, &r->contender, p);
            }
        }
    }
}

static void time_rows(table *t, workload *w)
{
    for (size_t i = 0; i < t->row_count; i++)
        enter(t, &t->rows[i], w);
    for (int round = 0; round < t->rounds; round++)
        run_round(t, &w->problem, round);
    for (size_t i = 0; i < t->row_count; i++)
        unload(&t->rows[i]);
    place_threads(1);
}

void measure(table *t)
{
    bool has_work = false;

    for (size_t i = 0; i < t->row_count; i++)
        has_work |= is_wanted(&t->rows[i]);
    if (!has_work)
        return;

    const size_t m = largest_batch(t);
    float *weights = allocate(t->layer.rows * t->layer.cols * sizeof(float));
    float *x = allocate_aligned(m * t->layer.cols * sizeof(float));
    workload w = {.problem = {t->layer, weights, x, NULL, m, 1}};

    fill_weights(weights, &t->layer);
    fill_gaussian(x, FP4_F32, m * t->layer.cols);
    w.problem.y = allocate_aligned(outputs_in(&w.problem) * sizeof(float));
    w.expected = plain_matmul(&w.problem);
    time_rows(t, &w);
    free(w.expected);
    free(w.problem.y);
    free(x);
    free(weights);
}
