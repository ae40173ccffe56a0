/* The library's own exponential, and its sums that are rounded only once. */
#include "support/harness.h"
#include "support/random.h"
#include "support/sweep.h"

#include "base/exact_sum.h"
#include "base/exp.h"

#include <float.h>
#include <stdlib.h>

#define MAX_EXP_ULPS 0.94

typedef struct worst_case {
    double ulps;
    float x;
} worst_case;

static void check_exp(const float values[SWEEP_BATCH], void *context)
{
    worst_case *worst = context;

    for (const float *x = values; x < values + SWEEP_BATCH; x++) {
        if (*x < -87 || *x > 88) {
            if (bits_of(fp4_exp(*x)) != bits_of(*x < 0 ? 0 : INFINITY))
                fail_msg("exp(%a) is %a", (double)*x, (double)fp4_exp(*x));
        } else if (!isnan(*x)) {
            const double exact = exp((double)*x);
            const double last_place = ldexp(1, ilogb(exact) - (FLT_MANT_DIG - 1));
            const double ulps = fabs((double)fp4_exp(*x) - exact) / last_place;

            if (!(ulps <= MAX_EXP_ULPS))
                fail_msg("exp(%a) is off by %.3f units in the last place", (double)*x, ulps);
            if (ulps > worst->ulps)
                *worst = (worst_case){ulps, *x};
        }
    }
}

TEST(exp_is_as_close_as_it_claims)
{
    worst_case worst = {0};

    sweep_floats(check_exp, &worst);
    print_message("at most %.4f units in the last place, at %a\n", worst.ulps, (double)worst.x);
    assert_same_float(fp4_exp(0), 1);
}

/* In every rotation of the terms, forwards and backwards, and with either sign. */
static void assert_sum(const double terms[4], float expected)
{
    for (size_t i = 0; i < 16; i++) {
        const double sign = i < 8 ? 1 : -1;
        double copy[4];

        for (size_t j = 0; j < 4; j++)
            copy[j] = sign * terms[(i + (i & 4 ? 4 - j : j)) % 4];
        assert_same_float(fp4_round_exact_sum(copy, 4), (float)sign * expected + 0.0F);
    }
}

TEST(ties_go_to_even_unless_anything_at_all_breaks_them)
{
    assert_sum((const double[4]){1, 0x1p-24}, 1);
    assert_sum((const double[4]){1, 0x1p-24, 0x1p-23}, 1 + 0x1p-22F);
    assert_sum((const double[4]){1, 0x1p-24, 0x1p-200}, 1 + 0x1p-23F);
    assert_sum((const double[4]){1, 0x1p-24, 0x1p-23, -0x1p-200}, 1 + 0x1p-23F);
    assert_sum((const double[4]){1, 0x1p-24, 0x1p-200, -0x1p-200}, 1);
    assert_sum((const double[4]){1, 0x1p-24, 0x1p-100, -0x1p-200}, 1 + 0x1p-23F);
    assert_sum((const double[4]){1, -0x1p-25}, 1);
    assert_sum((const double[4]){1, -0x1p-25, -0x1p-200}, 1 - 0x1p-24F);
}

TEST(cancellation_loses_nothing)
{
    assert_sum((const double[4]){0x1p140, 0x1p-128, -0x1p140}, 0x1p-128F);
    assert_sum((const double[4]){0x1p140, 0x1p70, -0x1p140, 3}, 0x1p70F);
    assert_sum((const double[4]){0x1p140, 3, -0x1p140, -3}, 0);
    assert_sum((const double[4]){-0.0, -0.0, -0.0, -0.0}, 0);
    assert_same_float(fp4_round_exact_sum(NULL, 0), 0);
}

TEST(sums_reach_both_ends_of_the_range)
{
    assert_sum((const double[4]){0x1p-149, 0x1p-150}, 0x1p-148F);
    assert_sum((const double[4]){0x1p-149, 0x1p-150, -0x1p-300}, 0x1p-149F);
    assert_sum((const double[4]){(double)FLT_MAX, 0x1p103, -1}, FLT_MAX);
    assert_sum((const double[4]){(double)FLT_MAX, 0x1p103}, INFINITY);
}

/* Four integers of few bits, whose sum often ties, among two pairs of any size that cancel. */
TEST(random_sums_match_integers)
{
    rng r = {1};

    for (size_t n = 0; n < 100000; n++) {
        double terms[8];
        int64_t sum = 0;

        for (size_t i = 0; i < 4; i++) {
            const int64_t term = random_between(&r, -7, 7) * ((int64_t)1 << random_below(&r, 58));

            terms[i] = (double)term;
            sum += term;
        }
        for (size_t i = 4; i < 8; i += 2) {
            terms[i] = ldexp(random_uniform(&r), random_between(&r, -130, 130));
            terms[i + 1] = -terms[i];
        }
        for (size_t i = 1; i < 8; i++) {
            const size_t other = random_below(&r, i + 1);
            const double kept = terms[i];

            terms[i] = terms[other];
            terms[other] = kept;
        }
        /* A 32-bit target may convert through a double, so this rounds to odd first. */
        if (llabs(sum) >> 50)
            sum = (int64_t)(((uint64_t)sum & ~UINT64_C(0xFFF)) | (sum % 0x1000 ? 0x800 : 0));
        assert_same_float(fp4_round_exact_sum(terms, 8), (float)sum);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exp_is_as_close_as_it_claims),
        cmocka_unit_test(ties_go_to_even_unless_anything_at_all_breaks_them),
        cmocka_unit_test(cancellation_loses_nothing),
        cmocka_unit_test(sums_reach_both_ends_of_the_range),
        cmocka_unit_test(random_sums_match_integers),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
