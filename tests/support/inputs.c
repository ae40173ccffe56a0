#include "support/inputs.h"

#include "support/harness.h"
#include "support/oracle.h"

#include <float.h>
#include <string.h>

#define BLOCK 16

static float with_random_sign(float value, rng *r)
{
    return random_below(r, 2) ? -value : value;
}

static float nudged(float value, rng *r)
{
    const int steps = random_between(r, -2, 2);

    return bits_of(value) < 2 ? value : float_of(bits_of(value) + (uint32_t)steps);
}

/* One element fixes the scale; the others are multiples of a quarter of it, or of IF4's 3/7. */
static void generate_ties(float block[BLOCK], float unit, rng *r)
{
    static const float tops[] = {4, 6, 7};
    const float top = tops[random_below(r, COUNT_OF(tops))];
    const float mantissa = random_below(r, 3) ? (float)random_between(r, 16, 31) : 16;
    const float scale = ldexpf(mantissa, random_between(r, -15, 4)) * unit;
    const float step = random_below(r, 4) ? 0.25F : 3.0F / 7;

    for (size_t i = 0; i < BLOCK; i++) {
        const float y = step * (float)random_between(r, 0, (int)(top / step));
        block[i] = with_random_sign(nudged(y * scale, r), r);
    }
    block[random_below(r, BLOCK)] = with_random_sign(nudged(top * scale, r), r);
}

static float generate_value(input_kind kind, int band, rng *r)
{
    static const float rare[] = {0, 0, 0, 0x1p-149F, 0x1p-140F, 0x1p-126F};

    switch (kind) {
    case INPUT_WIDE:
        return ldexpf(random_gaussian(r), band % 30 - 20);
    case INPUT_ANY_BITS:
        return float_of(((uint32_t)random_bits(r) & 0x807FFFFF) |
                        (uint32_t)random_between(r, band > 4 ? band - 4 : 0, band) << 23);
    case INPUT_SPARSE:
        return random_below(r, 24) ? with_random_sign(rare[random_below(r, COUNT_OF(rare))], r)
                                   : ldexpf(random_gaussian(r), band % 20);
    case INPUT_FEW:
        return (float)(random_between(r, -band % 4 - 1, band % 4 + 1) * (band % 13 + 1));
    default:
        return random_gaussian(r);
    }
}

void generate_row(float *row, size_t cols, input_kind kind, float unit, rng *r)
{
    int band = 0;

    for (size_t start = 0; start < cols; start += BLOCK) {
        float block[BLOCK];

        if (start % 32 == 0)
            band = random_between(r, 0, 254);
        if (kind == INPUT_TIES)
            generate_ties(block, unit, r);
        for (size_t i = 0; i < BLOCK && start + i < cols; i++) {
            const float value = kind == INPUT_TIES ? block[i] : generate_value(kind, band, r);
            row[start + i] = isfinite(value) ? value : FLT_MAX;
        }
    }
}

void store_as(uint8_t *dst, fp4_dtype dtype, const float *values, size_t count)
{
    static oracle oracles[3]; /* made once and kept */

    if (dtype == FP4_F32) {
        memcpy(dst, values, count * sizeof *values);
        return;
    }
    if (!oracles[dtype].values)
        oracles[dtype] = oracle_for_dtype(dtype);
    for (size_t i = 0; i < count; i++) {
        const uint16_t half =
            (uint16_t)oracle_encode(&oracles[dtype], values[i], FP4_ROUND_NEAREST, true);
        memcpy(dst + i * sizeof half, &half, sizeof half);
    }
}

size_t size_of_dtype(fp4_dtype dtype)
{
    return dtype == FP4_F32 ? 4 : 2;
}
