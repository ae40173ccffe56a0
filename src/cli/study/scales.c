/* What the coarseness and the range of block scales do. */
#include "study.h"

#include <math.h>
#include <stdlib.h>

#define SAWTOOTH_STEPS 64
#define DECADES        6 /* either side of 1 */
#define DECADE_POINTS  4

static void scale_matrix(matrix dst, matrix src, double factor)
{
    for (size_t i = 0; i < count_of(dst); i++)
        dst.values[i] = (float)((double)src.values[i] * factor);
}

typedef struct range {
    double least;
    double most;
    double mean;
} range;

static double extend(range *r, double value, int step)
{
    r->least = step == 0 ? value : fmin(r->least, value);
    r->most = step == 0 ? value : fmax(r->most, value);
    r->mean += value / SAWTOOTH_STEPS;
    return value;
}

/* Over one binade of the data's size. */
typedef struct sawtooth {
    range clipped;
    range floor;
    range round_up;
    range nvfp4;
} sawtooth;

static sawtooth trace_sawtooth(study *s, int set)
{
    const fp4_quantize_options round_up = {.scale_rule = FP4_SCALE_ROUND_UP};
    const matrix m = new_matrix(SAMPLE_ROWS, SAMPLE_COLS);
    sawtooth t = {0};

    for (int step = 0; step < SAWTOOTH_STEPS; step++) {
        const double exponent = (double)step / SAWTOOTH_STEPS;

        scale_matrix(m, s->sets[set].matrices[0], exp2(exponent));
        const fp4_error_stats floor = errors_of(m, FP4_MXFP4, NULL);
        const double clipped = 100 * (double)floor.clipped_blocks / (double)floor.blocks;
        add_point(s, set == GAUSSIAN ? "sawtooth" : "proxy_sawtooth",
                  json_pack("{s:f, s:f, s:f, s:f, s:f}", "exponent", exponent, "clipped_percent",
                            extend(&t.clipped, clipped, step), "floor",
                            extend(&t.floor, floor.sqnr_db, step), "round_up",
                            extend(&t.round_up, errors_of(m, FP4_MXFP4, &round_up).sqnr_db, step),
                            "nvfp4",
                            extend(&t.nvfp4, errors_of(m, FP4_NVFP4, NULL).sqnr_db, step)));
    }
    free(m.values);
    return t;
}

void study_sawtooth(study *s)
{
    const sawtooth t = trace_sawtooth(s, GAUSSIAN);
    const sawtooth proxy = trace_sawtooth(s, PROXY);

    s->section = "Gaussian data times 2^t, for t from 0 to 1";
    claim(s, 41.5, 0.05, t.clipped.mean, "mxfp4 blocks that clip, %%: mean");
    claim(s, 26.8, 1.6, t.clipped.least, "mxfp4 blocks that clip, %%: least");
    claim(s, 55.9, 1.6, t.clipped.most, "mxfp4 blocks that clip, %%: most");
    claim(s, 18.75, 0.03, t.floor.mean, "mxfp4, dB: mean");
    claim(s, 18.58, 0.09, t.floor.least, "mxfp4, dB: least");
    claim(s, 18.96, 0.09, t.floor.most, "mxfp4, dB: most");
    claim(s, 0.20, 0.07, t.floor.most - t.floor.mean, "mxfp4, dB: most less mean");
    claim(s, 18.65, 0.03, t.round_up.mean, "mxfp4 rounded up, dB: mean");
    claim(s, 18.52, 0.06, t.round_up.least, "mxfp4 rounded up, dB: least");
    claim(s, 18.79, 0.06, t.round_up.most, "mxfp4 rounded up, dB: most");
    claim(s, 20.44, 0.05, t.nvfp4.mean, "nvfp4, dB: mean");
    claim(s, 0, 0.001, t.nvfp4.most - t.nvfp4.least, "nvfp4, dB: most less least");
    claim(s, 16.69, 0.06, proxy.floor.mean, "proxy, mxfp4, dB: mean");
    claim(s, 16.19, 0.06, proxy.round_up.mean, "proxy, mxfp4 rounded up, dB: mean");
}

/* All in percent. */
typedef struct maxima {
    double share_of_error;
    double relative_error;
    double farthest_from_six; /* in NVFP4, before rounding */
} maxima;

static maxima follow_maxima(matrix m, fp4_format format)
{
    const size_t size = fp4_format_describe(format)->block_size;
    const matrix restored = new_matrix(m.rows, m.cols);
    fp4_tensor tensor = quantized(m, format, NULL);
    maxima sums = {0};
    double error_energy = 0;

    check(fp4_dequantize(restored.values, FP4_F32, &tensor, NULL));
    for (size_t first = 0, block = 0; first < count_of(m); first += size, block++) {
        size_t top = first;

        for (size_t i = first; i < first + size; i++) {
            error_energy += pow((double)(restored.values[i] - m.values[i]), 2);
            top = fabsf(m.values[i]) > fabsf(m.values[top]) ? i : top;
        }

        const double amax = fabs((double)m.values[top]);
        const double error = fabs((double)(restored.values[top] - m.values[top]));
        const double unit = (double)(fp4_e4m3_decode(tensor.scales[block]) * tensor.tensor_scale);
        sums.share_of_error += error * error;
        sums.relative_error += 100 * error / amax * (double)size / (double)count_of(m);
        sums.farthest_from_six = fmax(sums.farthest_from_six, 100 * fabs(amax / unit / 6 - 1));
    }
    sums.share_of_error *= 100 / error_energy;
    fp4_tensor_free(&tensor);
    free(restored.values);
    return sums;
}

void study_maxima(study *s)
{
    const matrix proxy = s->sets[PROXY].matrices[0];
    const maxima mx = follow_maxima(s->sets[GAUSSIAN].matrices[0], FP4_MXFP4);
    const maxima nv = follow_maxima(s->sets[GAUSSIAN].matrices[0], FP4_NVFP4);

    s->section = "A block's maximum, in percent";
    claim(s, 6, 0.3, nv.farthest_from_six, "nvfp4: how far from 6 it can land");
    claim(s, 23.1, 0.7, mx.share_of_error, "Its share of the error: Gaussian, mxfp4");
    claim(s, 2.1, 0.2, nv.share_of_error, "Its share of the error: Gaussian, nvfp4");
    claim(s, 39.9, 0.7, follow_maxima(proxy, FP4_MXFP4).share_of_error,
          "Its share of the error: proxy, mxfp4");
    claim(s, 5.5, 0.2, follow_maxima(proxy, FP4_NVFP4).share_of_error,
          "Its share of the error: proxy, nvfp4");
    claim(s, 11.9, 0.15, mx.relative_error, "Its mean relative error: mxfp4");
    claim(s, 2.25, 0.15, nv.relative_error, "Its mean relative error: nvfp4");
}

#define WINDOW_POINTS (2 * DECADES * DECADE_POINTS + 1)

static double deviation_at(int point)
{
    return pow(10, (double)point / DECADE_POINTS - DECADES);
}

/* The deviations within 0.5 dB of the best, whose SQNR goes into `mean`. */
static range find_window(const double sqnr[WINDOW_POINTS])
{
    range window = {HUGE_VAL, 0, 0};

    for (int point = 0; point < WINDOW_POINTS; point++)
        window.mean = fmax(window.mean, sqnr[point]);
    for (int point = 0; point < WINDOW_POINTS; point++) {
        if (sqnr[point] >= window.mean - 0.5) {
            window.least = fmin(window.least, deviation_at(point));
            window.most = deviation_at(point);
        }
    }
    return window;
}

void study_windows(study *s)
{
    const fp4_quantize_options unscaled = {.tensor_scale = 1};
    const matrix m = new_matrix(SAMPLE_ROWS / 4, SAMPLE_COLS);
    double narrow[WINDOW_POINTS];
    double wide[WINDOW_POINTS];

    for (int point = 0; point < WINDOW_POINTS; point++) {
        scale_matrix(m, s->sets[GAUSSIAN].matrices[0], deviation_at(point));
        narrow[point] = errors_of(m, FP4_NVFP4, &unscaled).sqnr_db;
        wide[point] = errors_of(m, FP4_NVFP4_UE5M3, NULL).sqnr_db;
        add_point(s, "windows",
                  json_pack("{s:f, s:f, s:f, s:f}", "deviation", deviation_at(point), "ue4m3",
                            narrow[point], "ue5m3", wide[point], "nvfp4",
                            errors_of(m, FP4_NVFP4, NULL).sqnr_db));
    }
    free(m.values);

    const range ue4m3 = find_window(narrow);
    const range ue5m3 = find_window(wide);
    s->section = "Deviations that need no tensor scale";
    claim(s, 0.032, 0.0005, ue4m3.least, "UE4M3 scales: from");
    claim(s, 562, 0.5, ue4m3.most, "UE4M3 scales: to");
    claim(s, 2.4, 0.15, ue4m3.mean - narrow[(size_t)(DECADES - 2) * DECADE_POINTS],
          "UE4M3 scales: loss at 0.01, dB");
    claim(s, 18, 0.5, log2((double)(fp4_e4m3_decode(0x7E) / fp4_e4m3_decode(1))),
          "UE4M3 scales: binades");
    claim(s, 1e-4, 5e-6, ue5m3.least, "UE5M3 scales: from");
    claim(s, 0, 0.5, ue5m3.mean - wide[(size_t)(DECADES + 4) * DECADE_POINTS],
          "UE5M3 scales: loss at 10000, dB");
    claim(s, 34, 0.5, log2((double)(fp4_ue5m3_decode(0xFE) / fp4_ue5m3_decode(1))),
          "UE5M3 scales: binades");
}

static bool e4m3_holds_e2m1(int shift, float least)
{
    for (uint8_t code = 1; code < 8; code++) {
        const float value = ldexpf(fp4_e2m1_decode(code), shift);

        if (value < least || fp4_e4m3_decode(fp4_e4m3_encode(value)) != value)
            return false;
    }
    return true;
}

static range exact_shifts(float least)
{
    range shifts = {HUGE_VAL, -HUGE_VAL, 0};

    for (int shift = -20; shift <= 20; shift++)
        if (e4m3_holds_e2m1(shift, least))
            shifts = (range){fmin(shifts.least, shift), shift, 0};
    return shifts;
}

/* Of 256 2-D blocks of Gaussian rows, each times a log-normal factor. */
static range block_spans(void)
{
    const matrix m = gaussian_matrix(1024, 4096, 5);
    const matrix factors = gaussian_matrix(m.rows, 1, 6);
    uint8_t spans[256];
    range all = {0};
    fp4_tensor fp8;

    for (size_t i = 0; i < count_of(m); i++)
        m.values[i] *= expf(factors.values[i / m.cols] / 2);
    fp4_tensor mxfp4 = quantized(m, FP4_MXFP4, NULL);
    check(fp4_tensor_alloc(&fp8, FP4_FP8_128X128, m.rows, m.cols));
    check(fp4_mxfp4_to_fp8(&fp8, &mxfp4, spans));
    for (size_t i = 0; i < sizeof spans; i++)
        all = (range){0, fmax(all.most, spans[i]), all.mean + spans[i] / (double)sizeof spans};
    fp4_tensor_free(&fp8);
    fp4_tensor_free(&mxfp4);
    free(factors.values);
    free(m.values);
    return all;
}

void study_fp8(study *s)
{
    const range all = exact_shifts(0);
    const range normal = exact_shifts(fp4_e4m3_decode(0x08));
    const range spans = block_spans();

    s->section = "MXFP4 as FP8";
    claim(s, -8, 0, all.least, "E4M3 holds E2M1 times 2^d: least d");
    claim(s, 6, 0, all.most, "E4M3 holds E2M1 times 2^d: greatest d");
    claim(s, 16384, 0, exp2(all.most - all.least), "The ratio of the scales that fit");
    claim(s, 11, 0, normal.most - normal.least, "The span that fits without subnormals");
    claim(s, 4.6, 0.3, spans.mean, "The span of a 128 x 128 tile: mean");
    claim(s, 6, 1, spans.most, "The span of a 128 x 128 tile: greatest");
}
