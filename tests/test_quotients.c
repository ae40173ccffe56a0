/*
 * NVFP4 is defined by a division, which SIMD backends replace with a multiplication where that
 * gives the same codes. Only a divisor's significand bears on that, so every one can be tried.
 */
#include "support/harness.h"
#include "support/sweep.h"

#include <math.h>

#define BLOCK  ((size_t)16)
#define BLOCKS 16 /* a full vector of blocks on any backend */
#define COLS   (BLOCKS * BLOCK)

/* Each block starts with 6 times `divisor`, which makes its scale 1. */
static void check_divisor(float divisor, const float *dividends, size_t count)
{
    const fp4_quantize_options options = {.tensor_scale = divisor, .backend = backend_under_test()};
    float x[COLS];
    uint8_t codes[COLS / 2];
    uint8_t scales[BLOCKS];
    fp4_tensor w = {.format = FP4_NVFP4, .rows = 1, .cols = COLS, .codes = codes, .scales = scales};

    for (size_t i = 0, next = 0; i < COLS; i++)
        x[i] = i % BLOCK == 0 ? 6 * divisor : dividends[next++ % count];
    assert_runs_on(backend_under_test(), fp4_quantize(&w, x, FP4_F32, &options));

    for (size_t i = 0; i < 2 * count; i++) {
        const float y = x[i] / divisor;
        const unsigned expected = fp4_e2m1_encode(fabsf(y)) | (y < 0 ? 8U : 0);

        if (scales[i / BLOCK] != 0x38 || (codes[i / 2] >> i % 2 * 4 & 0xF) != expected)
            fail_msg("%a / %a should have code %u", (double)x[i], (double)divisor, expected);
    }
}

static void check_ties(float divisor)
{
    static const float ties[] = {0.25F, -0.75F, 1.25F, -1.75F, 2.5F, -3.5F, 5};
    float dividends[5 * COUNT_OF(ties)];

    for (uint32_t i = 0; i < COUNT_OF(dividends); i++)
        dividends[i] = float_of(bits_of(ties[i / 5] * divisor) + i % 5 - 2);
    check_divisor(divisor, dividends, COUNT_OF(dividends));
}

TEST(quotients_beside_a_tie_round_as_by_division)
{
    const uint32_t significands = 1U << 23;

    /* A quotient comes closest to a rounding boundary for divisors beside 1, 1.5 and 2. */
    for (uint32_t i = 0; i < significands; i++)
        if (is_exhaustive() || i % 509 == 0 || (i + 256) % (significands / 2) < 512)
            check_ties(float_of(bits_of(1) + i));
}

TEST(divisors_of_any_size_round_alike)
{
    for (int exponent = -140; exponent < 119; exponent++)
        for (int i = 0; i < 16; i++)
            check_ties(ldexpf(1 + (float)i / 17, exponent));
}

TEST(a_negative_quotient_loses_its_sign_only_by_underflowing)
{
    float tiny[32];

    for (uint32_t i = 0; i < COUNT_OF(tiny); i++)
        tiny[i] = -float_of(i);
    for (uint32_t whole = 1; whole < 64; whole++)
        for (uint32_t i = 0; i < 3; i++)
            check_divisor(float_of(bits_of((float)whole) + i - 1), tiny, COUNT_OF(tiny));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quotients_beside_a_tie_round_as_by_division),
        cmocka_unit_test(divisors_of_any_size_round_alike),
        cmocka_unit_test(a_negative_quotient_loses_its_sign_only_by_underflowing),
    };

    choose_backend(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
