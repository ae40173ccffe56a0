#include "support/oracle.h"

#include <math.h>
#include <stdlib.h>

const codec_spec codec_specs[CODEC_COUNT] = {
    {"e2m1", FP4_E2M1, 2, 1, 1, 0x07, true, false, false},
    {"e2m3", FP4_E2M3, 2, 3, 1, 0x1F, true, false, false},
    {"e3m2", FP4_E3M2, 3, 2, 3, 0x1F, true, false, false},
    {"e4m3", FP4_E4M3, 4, 3, 7, 0x7E, true, false, true},
    {"e5m2", FP4_E5M2, 5, 2, 15, 0x7B, true, true, true},
    {"ue5m3", FP4_UE5M3, 5, 3, 15, 0xFE, false, false, true},
    {"e8m0", FP4_E8M0, 8, 0, 127, 0xFE, false, false, true},
};

static oracle oracle_for(codec_spec spec)
{
    const oracle o = {spec, calloc((size_t)spec.max_code + 2, sizeof(double)), 0};
    const int steps = 1 << spec.mantissa_bits;

    for (int code = 0; code <= spec.max_code + 1; code++) {
        const int exponent = code / steps;
        const double fraction = (double)(code % steps) / steps;
        o.values[code] = exponent > 0 || spec.codec == FP4_E8M0
                             ? ldexp(1 + fraction, exponent - spec.bias)
                             : ldexp(fraction, 1 - spec.bias);
    }
    return o;
}

oracle oracle_for_codec(fp4_codec codec)
{
    return oracle_for(codec_specs[codec - FP4_E2M1]);
}

oracle oracle_for_dtype(fp4_dtype dtype)
{
    return oracle_for(dtype == FP4_BF16
                          ? (codec_spec){"bf16", 0, 8, 7, 127, 0x7F7F, true, true, true}
                          : (codec_spec){"f16", 0, 5, 10, 15, 0x7BFF, true, true, true});
}

void oracle_free(oracle *o)
{
    free(o->values);
}

static unsigned sign_bit(const oracle *o)
{
    return 1U << (o->spec.exponent_bits + o->spec.mantissa_bits);
}

/* The last code whose value is at most `magnitude`, or 0. */
static int code_below(oracle *o, double magnitude)
{
    int low = 0;
    int high = o->spec.max_code;

    if (o->values[o->below] <= magnitude && magnitude < o->values[o->below + 1])
        return o->below;
    while (low < high) {
        const int middle = (low + high + 1) / 2;
        if (o->values[middle] <= magnitude)
            low = middle;
        else
            high = middle - 1;
    }
    return o->below = low;
}

static bool upper_is_nearer(const oracle *o, int below, double magnitude)
{
    const double midpoint = (o->values[below] + o->values[below + 1]) / 2;

    if (o->spec.codec == FP4_E8M0) /* the two quirks that fp4_rounding documents */
        return magnitude >= midpoint || below == 0;
    return magnitude > midpoint || (magnitude == midpoint && below % 2 == 1);
}

unsigned oracle_encode(oracle *o, float value, fp4_rounding rounding, bool saturate)
{
    if (isnan(value))
        return sign_bit(o) - 1;

    const bool negative = o->spec.is_signed && signbit(value);
    const double magnitude = fabs((double)value);
    int code = code_below(o, magnitude);

    if (isinf(value))
        code++;
    else if (magnitude > o->values[code] && rounding == FP4_ROUND_NEAREST)
        code += upper_is_nearer(o, code, magnitude);
    else if (magnitude > o->values[code] && rounding == FP4_ROUND_UP)
        code += !negative;
    if (code > o->spec.max_code && (saturate || !o->spec.has_nan))
        code = o->spec.max_code;
    return (unsigned)code | (negative ? sign_bit(o) : 0);
}

float oracle_decode(const oracle *o, unsigned code)
{
    const float sign = o->spec.is_signed && code & sign_bit(o) ? -1 : 1;
    const int magnitude = (int)(code % sign_bit(o));

    if (magnitude <= o->spec.max_code)
        return sign * (float)o->values[magnitude];
    return o->spec.has_inf && magnitude == o->spec.max_code + 1 ? sign * INFINITY : NAN;
}
