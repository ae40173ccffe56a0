/* Scale search, against trying every scale. */
#include "support/family.h"
#include "support/inputs.h"

#include <stdlib.h>

#define ROWS        ((size_t)32)
#define COLS        ((size_t)512)
#define MAX_LOSS_DB 0.02

/* Its search only samples the scales. The standard rule loses 0.7 dB or more. */
#define MAX_INT8_LOSS_DB 0.3

typedef struct sample {
    float x[ROWS][COLS];
    float importance[COLS];
    bool is_weighted;
} sample;

typedef struct levels {
    double values[128]; /* rising, from 0 */
    size_t count;
} levels;

static bool has_searched_scales(fp4_format format)
{
    return fp4_scale_rule_fits(FP4_SCALE_SEARCH, format) && !has_tables(format);
}

static levels levels_of(fp4_format format, uint32_t scale)
{
    const grid g = grid_of(format, scale);
    levels l = {.count = 1};

    for (; element_value(g, (uint32_t)l.count - 1) < g.max; l.count++)
        l.values[l.count] = (double)(element_value(g, (uint32_t)l.count) * step_of(format, scale));
    return l;
}

static double distance_to(const levels *l, double y)
{
    size_t below = 0;

    for (size_t step = 64; step > 0; step /= 2)
        if (below + step < l->count - 1 && l->values[below + step] <= y)
            below += step;
    return fmin(y - l->values[below], fabs(l->values[below + 1] - y));
}

/* Returns the smaller of that and `least`. */
static double error_under(double unit, const levels *l, const float *x, const float *importance,
                          size_t size, double least)
{
    double sum = 0;

    for (size_t i = 0; i < size && sum < least; i++) {
        const double distance = unit * distance_to(l, fabs((double)x[i]) / unit);

        sum += (double)importance[i] * distance * distance;
    }
    return fmin(sum, least);
}

static double stored_error(const fp4_tensor *w, const sample *s, size_t row, size_t first)
{
    double sum = 0;

    for (size_t col = first; col < first + fp4_format_describe(w->format)->block_size; col++)
        sum += (double)s->importance[col] *
               pow((double)value_at(w, row, col, w->tensor_scale) - (double)s->x[row][col], 2);
    return sum;
}

/* Wide scales are tried within 384 steps of the stored one: 128 to a binade, or float16's own. */
static double least_error(const fp4_tensor *w, const sample *s, size_t row, size_t col,
                          const levels grids[2])
{
    const fp4_format_info *info = fp4_format_describe(w->format);
    const uint32_t step = info->scale_bytes == 4 ? 1 << 16 : 1;
    const uint32_t stored = scale_at(w, row, col);
    const uint32_t last = info->scale_bytes == 1 ? largest_scale(w->format) : stored + 384 * step;
    double least = stored_error(w, s, row, col);

    for (uint32_t code = info->scale_bytes == 1 ? 1 : stored - 384 * step; code <= last;
         code += step)
        for (size_t i = 0; i <= has_flag(w->format); i++)
            least = error_under((double)(scale_value(w->format, code) * w->tensor_scale), &grids[i],
                                &s->x[row][col], s->importance + col, info->block_size, least);
    return least;
}

static fp4_tensor quantized(fp4_format format, const sample *s, fp4_scale_rule rule, float scale)
{
    const bool weighs = s->is_weighted && rule == FP4_SCALE_SEARCH;
    const fp4_quantize_options options = {rule, .tensor_scale = scale,
                                          .importance = weighs ? s->importance : NULL,
                                          .backend = backend_under_test()};
    fp4_tensor w;

    assert_ok(fp4_tensor_alloc(&w, format, ROWS, COLS));
    assert_runs_on(options.backend, fp4_quantize(&w, s->x, FP4_F32, &options));
    return w;
}

static double loss_db(fp4_format format, const sample *s)
{
    const levels grids[] = {levels_of(format, 0), levels_of(format, 0x80)};
    fp4_tensor w = quantized(format, s, FP4_SCALE_SEARCH, 0);
    double stored = 0;
    double least = 0;

    for (size_t at = 0; at < ROWS * COLS; at += fp4_format_describe(format)->block_size) {
        stored += stored_error(&w, s, at / COLS, at % COLS);
        least += least_error(&w, s, at / COLS, at % COLS, grids);
    }
    fp4_tensor_free(&w);
    return 10 * log10(stored / least);
}

static void weigh(sample *s, bool is_weighted, rng *r)
{
    s->is_weighted = is_weighted;
    for (size_t col = 0; col < COLS; col++)
        s->importance[col] = is_weighted ? expf(random_gaussian(r)) : 1;
}

static void assert_near_the_best(bool has_tails, bool is_weighted)
{
    static sample s;
    rng r = {7};

    weigh(&s, is_weighted, &r);
    for (size_t i = 0; i < ROWS * COLS; i++) {
        const float a = random_gaussian(&r);

        s.x[i / COLS][i % COLS] = has_tails ? a / (1 + expf(-a)) * random_gaussian(&r) : a;
    }
    for (fp4_format format = fp4_format_next(0); format; format = fp4_format_next(format)) {
        const double loss = has_searched_scales(format) ? loss_db(format, &s) : 0;

        if (!(loss <= (format == FP4_INT8_G32 ? MAX_INT8_LOSS_DB : MAX_LOSS_DB)))
            fail_msg("%s loses %.3f dB", fp4_format_describe(format)->name, loss);
    }
}

TEST(gaussian_values_get_nearly_the_best_scales)
{
    assert_near_the_best(false, false);
}

TEST(heavy_tails_get_nearly_the_best_scales)
{
    assert_near_the_best(true, false);
}

TEST(weighted_values_get_nearly_the_best_scales)
{
    assert_near_the_best(false, true);
}

static void assert_never_worse(fp4_format format, const sample *s)
{
    const fp4_format_info *info = fp4_format_describe(format);
    fp4_tensor searched = quantized(format, s, FP4_SCALE_SEARCH, 0);
    fp4_tensor standard = quantized(format, s, FP4_SCALE_STANDARD, searched.tensor_scale);

    for (size_t at = 0; at < ROWS * COLS; at += info->block_size)
        if (!(stored_error(&searched, s, at / COLS, at % COLS) <=
              stored_error(&standard, s, at / COLS, at % COLS)))
            fail_msg("%s is worse in row %zu, column %zu", info->name, at / COLS, at % COLS);
    fp4_tensor_free(&searched);
    fp4_tensor_free(&standard);
}

TEST(no_block_is_worse_than_under_the_standard_rule)
{
    static sample s;
    rng r = {11};

    for (int round = 0; round < 2 * INPUT_KIND_COUNT; round++) {
        weigh(&s, round % 2, &r);
        for (size_t row = 0; row < ROWS; row++)
            generate_row(s.x[row], COLS, (input_kind)(round / 2), 1, &r);
        for (fp4_format format = fp4_format_next(0); format; format = fp4_format_next(format))
            if (has_searched_scales(format))
                assert_never_worse(format, &s);
    }
}

/* Trying every scale gives 19.05, 21.81, 21.76 and 22.63 dB, by an independent model. */
TEST(gaussian_values_reach_the_known_limits)
{
    static const double floors[] = {19.02, 21.77, 21.72, 22.59};
    const size_t side = 1024;
    float *x = malloc(side * side * sizeof *x);
    const fp4_quantize_options options = {FP4_SCALE_SEARCH, .backend = backend_under_test()};
    rng r = {3};

    for (size_t i = 0; i < side * side; i++)
        x[i] = random_gaussian(&r);
    for (fp4_format format = FP4_MXFP4; format <= FP4_IF4; format++) {
        fp4_error_stats stats;
        fp4_tensor w;

        assert_ok(fp4_tensor_alloc(&w, format, side, side));
        assert_ok(fp4_quantize(&w, x, FP4_F32, &options));
        assert_ok(fp4_measure_error(&stats, &w, x, FP4_F32, NULL));
        assert_true(stats.sqnr_db >= floors[format - FP4_MXFP4]);
        fp4_tensor_free(&w);
    }
    free(x);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gaussian_values_get_nearly_the_best_scales),
        cmocka_unit_test(heavy_tails_get_nearly_the_best_scales),
        cmocka_unit_test(weighted_values_get_nearly_the_best_scales),
        cmocka_unit_test(no_block_is_worse_than_under_the_standard_rule),
        cmocka_unit_test(gaussian_values_reach_the_known_limits),
    };

    choose_backend(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
