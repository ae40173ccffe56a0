/*
 * Small floats the slow way, sharing nothing with the library: list every value from the
 * definition, in double, and compare distances.
 */
#ifndef TESTS_ORACLE_H
#define TESTS_ORACLE_H

#include <fp4/fp4.h>

typedef struct codec_spec {
    const char *name;
    fp4_codec codec;
    int exponent_bits;
    int mantissa_bits;
    int bias;
    int max_code;
    bool is_signed;
    bool has_inf;
    bool has_nan;
} codec_spec;

#define CODEC_COUNT 7
extern const codec_spec codec_specs[CODEC_COUNT];

typedef struct oracle {
    codec_spec spec;
    double *values; /* of codes 0 to max_code + 1, as if the last were finite */
    int below;      /* where the last search ended, since inputs tend to come in order */
} oracle;

oracle oracle_for_codec(fp4_codec codec);
oracle oracle_for_dtype(fp4_dtype dtype); /* FP4_BF16 or FP4_F16 */
void oracle_free(oracle *o);

unsigned oracle_encode(oracle *o, float value, fp4_rounding rounding, bool saturate);
float oracle_decode(const oracle *o, unsigned code);

#endif
