/* The error of each format, with and without rotation. */
#include "study.h"

#include <math.h>
#include <stdlib.h>

/* 0 where nothing is published. */
static const struct published {
    fp4_format format;
    fp4_scale_rule rule;
    double sqnr[SET_COUNT];
    double gaussian_mse; /* times 1000 */
} table[] = {
    {FP4_MXFP4, 0, {18.79, 16.69, 18.58}, 13.23},
    {FP4_NVFP4, 0, {20.43, 20.90, 20.51}, 9.04},
    {FP4_NVFP4, FP4_SCALE_FOUR_OVER_SIX, {21.21, 21.20, 21.23}, 7.56},
    {FP4_NVINT4, 0, {21.29, 18.55, 20.87}, 7.44},
    {FP4_IF4, 0, {22.11, 21.27, 21.98}, 6.16},
    {FP4_INT4_G32, 0, {20.26, 16.64, 0}, 0},
    {FP4_NVFP3, 0, {14.31, 13.86, 14.21}, 0},
    {FP4_MXFP6_E2M3, 0, {0, 28.97, 0}, 0},
    {FP4_FP8_ROW, 0, {0, 31.69, 0}, 0},
};

static const double tolerances[SET_COUNT] = {0.05, 0.06, 0.01};

static const char *name_of(const struct published *row)
{
    return row->rule ? "Four Over Six" : fp4_format_describe(row->format)->name;
}

static void compare_with_table(study *s, int set)
{
    static const double leads[SET_COUNT] = {1.64, 4.21, 1.94};
    const data_set data = s->sets[set];
    fp4_error_stats stats[COUNT_OF(table)] = {{0}};

    for (size_t i = 0; i < COUNT_OF(table); i++) {
        if (table[i].sqnr[set] == 0)
            continue;
        stats[i] = pooled_errors(s, data, table[i].format,
                                 &(fp4_quantize_options){.scale_rule = table[i].rule});
        claim(s, table[i].sqnr[set], tolerances[set], stats[i].sqnr_db, "%s, %s", data.name,
              name_of(&table[i]));
    }
    claim(s, leads[set], tolerances[set], stats[1].sqnr_db - stats[0].sqnr_db,
          "%s, nvfp4 less mxfp4", data.name);
    for (size_t i = 0; set == GAUSSIAN && table[i].gaussian_mse > 0; i++)
        claim(s, table[i].gaussian_mse, 0.007 * table[i].gaussian_mse, 1000 * stats[i].mse,
              "Gaussian, %s: MSE x 1000", name_of(&table[i]));
}

typedef struct moments {
    double deviation;
    double kurtosis;
    double largest;
} moments;

static moments moments_of(data_set set)
{
    double sums[5] = {0};
    double largest = 0;

    for (const matrix *m = set.matrices; m < set.matrices + set.count; m++) {
        for (size_t i = 0; i < count_of(*m); i++) {
            const double x = (double)m->values[i];

            sums[0]++;
            sums[2] += x * x;
            sums[4] += x * x * x * x;
            largest = fabs(x) > largest ? fabs(x) : largest;
        }
    }
    return (moments){sqrt(sums[2] / sums[0]), sums[0] * sums[4] / (sums[2] * sums[2]), largest};
}

static void describe_roberta(study *s)
{
    const data_set set = s->sets[ROBERTA];
    const moments m = moments_of(set);
    double least = HUGE_VAL;
    double most = 0;

    for (size_t i = 0; i < set.count; i++) {
        const double lead = errors_of(set.matrices[i], FP4_NVFP4, NULL).sqnr_db -
                            errors_of(set.matrices[i], FP4_MXFP4, NULL).sqnr_db;
        least = fmin(least, lead);
        most = fmax(most, lead);
    }
    s->section = "RoBERTa, as the library reads it";
    claim(s, 0.053, 0.0005, m.deviation, "RoBERTa's deviation");
    claim(s, 6.0, 0.05, m.kurtosis, "RoBERTa's kurtosis");
    claim(s, 27, 0.5, m.largest / m.deviation, "RoBERTa's largest weight, in deviations");
    claim(s, 1.67, 0.01, least, "nvfp4's least lead on a RoBERTa matrix, dB");
    claim(s, 2.55, 0.01, most, "nvfp4's greatest lead on a RoBERTa matrix, dB");
}

static void study_tables(study *s)
{
    s->section = "Lookup tables, SQNR in dB";
    claim(s, 14.76, 0.04, sqnr_of(s, GAUSSIAN, FP4_LUT3), "Gaussian, lut3");
    claim(s, 11.73, 0.15, sqnr_of(s, PROXY, FP4_LUT3), "proxy, lut3");
    if (s->sets[ROBERTA].count) {
        claim(s, 13.87, 0.02, sqnr_of(s, ROBERTA, FP4_LUT3), "RoBERTa, lut3");
        claim(s, 14.23, 0.06, sqnr_of(s, ROBERTA, FP4_LUT3_E8M0), "RoBERTa, lut3_e8m0");
    }
}

void study_formats(study *s)
{
    s->section = "SQNR by format, dB";
    for (int set = 0; set < SET_COUNT && s->sets[set].count; set++)
        compare_with_table(s, set);

    if (s->sets[ROBERTA].count)
        describe_roberta(s);
    study_tables(s);

    for (fp4_format format = fp4_format_next(0); format; format = fp4_format_next(format)) {
        const fp4_format_info *info = fp4_format_describe(format);

        add_point(s, "formats",
                  json_pack("{s:s, s:f, s:f, s:f}", "format", info->name, "bits",
                            info->bits_per_value, "gaussian", sqnr_of(s, GAUSSIAN, format), "proxy",
                            sqnr_of(s, PROXY, format)));
    }
}

static double rotated_sqnr(const study *s, data_set set, fp4_format format, size_t points)
{
    return pooled_errors(s, set, format, &(fp4_quantize_options){.rotation = {points, 0}}).sqnr_db;
}

static void compare_gains(study *s, data_set set, const double published[3], double tolerance)
{
    static const fp4_format formats[] = {FP4_NVFP4, FP4_MXFP4, FP4_NVINT4};

    for (size_t i = 0; set.count && i < COUNT_OF(formats); i++)
        claim(s, published[i], tolerance,
              rotated_sqnr(s, set, formats[i], 16) - rotated_sqnr(s, set, formats[i], 0), "%s, %s",
              set.name, fp4_format_describe(formats[i])->name);
}

void study_rotations(study *s)
{
    const data_set proxy = s->sets[PROXY];
    const double nvint4 = rotated_sqnr(s, proxy, FP4_NVINT4, 16);
    const double nvfp4 = sqnr_of(s, PROXY, FP4_NVFP4);
    matrix outliers = gaussian_matrix(SAMPLE_ROWS, SAMPLE_COLS, 4);

    for (size_t i = 0; i < count_of(outliers); i += SAMPLE_COLS / 8)
        outliers.values[i + i % SAMPLE_COLS / 64] *= 20;

    s->section = "Gain from a 16-point rotation, dB";
    compare_gains(s, s->sets[GAUSSIAN], (const double[]){0, 0, 0}, 0.05);
    compare_gains(s, proxy, (const double[]){-0.88, 2.13, 4.07}, 0.08);
    compare_gains(s, s->sets[ROBERTA], (const double[]){-0.09, 0.16, 0.42}, 0.01);
    compare_gains(s, (data_set){"8 columns x 20", &outliers, 1},
                  (const double[]){-1.03, 2.27, 3.21}, 0.25);
    claim(s, -0.51, 0.07, rotated_sqnr(s, proxy, FP4_NVFP4, 128) - nvfp4,
          "proxy, nvfp4, with 128 points");
    claim(s, 22.63, 0.07, nvint4, "proxy, rotated nvint4: its SQNR");
    claim(s, 1.74, 0.07, nvint4 - nvfp4, "proxy, rotated nvint4: lead on plain nvfp4");
    claim(s, 1.36, 0.07, nvint4 - sqnr_of(s, PROXY, FP4_IF4),
          "proxy, rotated nvint4: lead on plain if4");
    free(outliers.values);
}
