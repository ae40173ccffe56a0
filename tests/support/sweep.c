#include "support/sweep.h"

#include "support/harness.h"
#include "support/random.h"

#include <stdlib.h>

/* No codec keeps over three mantissa bits, so every tie has a zero lower half. */
static uint32_t sample(uint64_t index, rng *r)
{
    static const uint32_t offsets[] = {0, 1, UINT32_MAX, 0x8000};
    const uint32_t upper = (uint32_t)(index / 8) << 16;

    return upper + (index % 8 < 4 ? offsets[index % 8] : (uint32_t)random_below(r, 0x10000));
}

bool is_exhaustive(void)
{
    return getenv("FP4_EXHAUSTIVE") != NULL;
}

void sweep_floats(void (*check)(const float values[SWEEP_BATCH], void *context), void *context)
{
    const bool exhaustive = is_exhaustive();
    const uint64_t count = exhaustive ? UINT64_C(1) << 32 : 8 * UINT64_C(0x10000);
    float values[SWEEP_BATCH];
    rng r = {1};

    for (uint64_t start = 0; start < count; start += SWEEP_BATCH) {
        for (size_t i = 0; i < SWEEP_BATCH; i++)
            values[i] = float_of(exhaustive ? (uint32_t)(start + i) : sample(start + i, &r));
        check(values, context);
    }
}
