/* The study command: published figures beside those that the library gives. */
#ifndef FP4_CLI_STUDY_STUDY_H
#define FP4_CLI_STUDY_STUDY_H

#include "../samples.h"

#define ROBERTA_MATRICES 48

/* Matrices that are quantized apart, and whose errors are pooled. */
typedef struct data_set {
    const char *name;
    matrix *matrices;
    size_t count; /* 0 for RoBERTa, if it was not given */
} data_set;

enum {
    GAUSSIAN,
    PROXY,
    ROBERTA,
    SET_COUNT
};

typedef struct study {
    data_set sets[SET_COUNT];
    fp4_parallel_for threads;
    const char *section;
    json_t *claims;
    json_t *curves; /* what bench/plots.py draws */
} study;

/*
 * Records a figure under the current section. `measured` must come from the library, so that a
 * fault there can put it out of tolerance.
 */
PRINTF_LIKE(5)
void claim(study *s, double published, double tolerance, double measured, const char *name, ...);

/* Appends to a curve, and releases the point. */
void add_point(study *s, const char *curve, json_t *point);

/* With `options` NULL, by the standard rule. */
fp4_error_stats pooled_errors(const study *s, data_set set, fp4_format format,
                              const fp4_quantize_options *options);
double sqnr_of(const study *s, int set, fp4_format format);

void study_formats(study *s);
void study_rotations(study *s);
void study_sawtooth(study *s);
void study_maxima(study *s);
void study_windows(study *s);
void study_fp8(study *s);
void study_arithmetic(study *s);

#endif
