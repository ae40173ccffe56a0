#include "quant/fit.h"

#define LLOYD_STEPS 25
#define E4M3_TOP    0x7E
#define CANDIDATES  (2 * E4M3_TOP + 1) /* every finite value, with one zero */

/* Samples in order, with the sums over those from each on. */
typedef struct tally {
    const fp4_sample *samples;
    size_t count;
    double weights[FP4_TABLE_BLOCK_VALUES + 1];
    double moments[FP4_TABLE_BLOCK_VALUES + 1];
} tally;

/* Orders as the value does. */
static uint32_t key_of(fp4_sample sample)
{
    const uint32_t bits = fp4_to_bits(sample.value);

    return bits & FP4_F32_SIGN ? ~bits : bits | FP4_F32_SIGN;
}

static void sort_by_byte(fp4_sample *dst, const fp4_sample *src, size_t count, unsigned shift)
{
    uint16_t places[256 + 1] = {0};

    for (size_t i = 0; i < count; i++)
        places[(key_of(src[i]) >> shift & 0xFF) + 1]++;
    for (size_t i = 1; i < 256; i++)
        places[i] = (uint16_t)(places[i] + places[i - 1]);
    for (size_t i = 0; i < count; i++)
        dst[places[key_of(src[i]) >> shift & 0xFF]++] = src[i];
}

static void take_tally(tally *t, fp4_sample *samples, size_t count)
{
    fp4_sample spare[FP4_TABLE_BLOCK_VALUES];

    for (unsigned shift = 0; shift < 32; shift += 16) {
        sort_by_byte(spare, samples, count, shift);
        sort_by_byte(samples, spare, count, shift + 8);
    }
    t->samples = samples;
    t->count = count;
    t->weights[count] = t->moments[count] = 0;
    for (size_t i = count; i-- > 0;) {
        t->weights[i] = t->weights[i + 1] + (double)samples[i].weight;
        t->moments[i] = t->moments[i + 1] + (double)samples[i].weight * (double)samples[i].value;
    }
}

static size_t first_above(const tally *t, double limit)
{
    size_t first = 0;

    for (size_t left = t->count; left > 1; left -= left / 2)
        first += (double)t->samples[first + left / 2 - 1].value <= limit ? left / 2 : 0;
    return first + ((double)t->samples[first].value <= limit);
}

static double quantile(const tally *t, double fraction)
{
    const double place = fraction * (double)(t->count - 1);
    const size_t below = (size_t)place;
    const double low = (double)t->samples[below].value;
    const double high = (double)t->samples[fp4_min_size(below + 1, t->count - 1)].value;

    return low + (high - low) * (place - (double)below);
}

/* Moves each entry to the mean of the samples nearest to it, if there are any. */
static void lloyd_step(double entries[FP4_TABLE_ENTRIES], const tally *t)
{
    FP4_ROLLED
    for (size_t k = 0, first = 0; k < FP4_TABLE_ENTRIES; k++) {
        const size_t end = k + 1 < FP4_TABLE_ENTRIES
                               ? first_above(t, (entries[k] + entries[k + 1]) / 2)
                               : t->count;

        if (end > first)
            entries[k] =
                (t->moments[first] - t->moments[end]) / (t->weights[first] - t->weights[end]);
        first = end;
    }
}

void fp4_fit_by_lloyd(uint8_t table[FP4_TABLE_ENTRIES], fp4_sample *samples, size_t count)
{
    double entries[FP4_TABLE_ENTRIES];
    tally t;

    take_tally(&t, samples, count);
    FP4_ROLLED
    for (size_t k = 0; k < FP4_TABLE_ENTRIES; k++)
        entries[k] = quantile(&t, ((double)k + 0.5) / FP4_TABLE_ENTRIES);
    for (int step = 0; step < LLOYD_STEPS; step++)
        lloyd_step(entries, &t);
    FP4_ROLLED
    for (size_t k = 0; k < FP4_TABLE_ENTRIES; k++)
        table[k] = fp4_e4m3_encode((float)entries[k]);
}

static uint8_t candidate_code(size_t index)
{
    return (uint8_t)(index < E4M3_TOP ? 0x80 | (E4M3_TOP - index) : index - E4M3_TOP);
}

/* Tables are built upward. Each row of these is for tables with one entry more. */
typedef struct program {
    double values[CANDIDATES];
    size_t count;                 /* the candidates that can be of use come first */
    double errors[2][CANDIDATES]; /* the least, but for a constant, if this is the top entry */
    uint8_t below[FP4_TABLE_ENTRIES][CANDIDATES]; /* and the entry under it then */
} program;

/*
 * An entry `top` above an entry `low` takes the samples past their midpoint, and so lowers the
 * error by 2 (top - low) times those samples' weighted distance from it. This finds the best of
 * some lows.
 */
static void extend(program *p, const tally *t, size_t row, size_t top, size_t first, size_t last)
{
    const double *before = p->errors[(row - 1) % 2];
    double *least = &p->errors[row % 2][top];
    size_t taken = first_above(t, (p->values[first] + p->values[top]) / 2);

    for (size_t low = first; low <= last; low++) {
        const double middle = (p->values[low] + p->values[top]) / 2;

        while (taken < t->count && (double)t->samples[taken].value <= middle)
            taken++;

        const double error = before[low] - 2 * (p->values[top] - p->values[low]) *
                                               (t->moments[taken] - middle * t->weights[taken]);
        if (low == first || error < *least) {
            *least = error;
            p->below[row][top] = (uint8_t)low;
        }
    }
}

/* The best low never falls as the top rises, so tops that are settled fence in those between. */
static void fill_row(program *p, const tally *t, size_t row)
{
    const uint8_t *below = p->below[row];

    for (size_t gap = 128; gap > 0; gap /= 2)
        for (size_t top = gap - 1; top < p->count; top += 2 * gap)
            extend(p, t, row, top, top >= gap ? below[top - gap] : 0,
                   top + gap < p->count ? fp4_min_size(below[top + gap], top) : top);
}

/* Keeps those from just below the least sample to just above the greatest. Returns the first. */
static size_t list_candidates(program *p, const tally *t)
{
    size_t first = 0;

    while (first + 1 < CANDIDATES &&
           fp4_e4m3_decode(candidate_code(first + 1)) <= t->samples[0].value)
        first++;
    p->count = 0;
    do {
        p->values[p->count] = (double)fp4_e4m3_decode(candidate_code(first + p->count));
        p->count++;
    } while (first + p->count < CANDIDATES &&
             p->values[p->count - 1] < (double)t->samples[t->count - 1].value);
    return first;
}

void fp4_fit_optimally(uint8_t table[FP4_TABLE_ENTRIES], fp4_sample *samples, size_t count)
{
    program p = {0};
    tally t;
    size_t top = 0;

    take_tally(&t, samples, count);
    const size_t first = list_candidates(&p, &t);
    for (size_t i = 0; i < p.count; i++)
        p.errors[0][i] = p.values[i] * (p.values[i] * t.weights[0] - 2 * t.moments[0]);
    for (size_t row = 1; row < FP4_TABLE_ENTRIES; row++)
        fill_row(&p, &t, row);

    const double *errors = p.errors[(FP4_TABLE_ENTRIES - 1) % 2];
    for (size_t i = 1; i < p.count; i++)
        top = errors[i] < errors[top] ? i : top;
    FP4_ROLLED
    for (size_t k = FP4_TABLE_ENTRIES; k-- > 0; top = p.below[k][top])
        table[k] = candidate_code(first + top);
}
