/*
 * SIMD backends choose between Four Over Six's or an IF format's two candidates by an estimate.
 * These blocks lie on the very border where the scalar choice flips, and at every distance from it.
 */
#include "support/harness.h"
#include "support/random.h"

#include <string.h>

#define BLOCK 16
#define STEPS ((size_t)40) /* on each side of the border */
#define COLS  (2 * STEPS * BLOCK)

static void quantize(uint8_t *codes, uint8_t *scales, const float *x, size_t cols, const way *how,
                     float tensor_amax, fp4_backend backend)
{
    const fp4_quantize_options options = {how->rule, tensor_amax, .backend = backend};
    fp4_tensor w = {.format = how->format, .rows = 1, .cols = cols};

    w.codes = codes;
    w.scales = scales;
    assert_runs_on(backend, fp4_quantize(&w, x, FP4_F32, &options));
}

/*
 * Both ends share their largest value, so only the choice of candidate can change the scale byte.
 */
static void blend(float block[BLOCK], float ends[2][BLOCK], double t)
{
    for (size_t i = 0; i < BLOCK; i++)
        block[i] = (float)((double)ends[0][i] + t * ((double)ends[1][i] - (double)ends[0][i]));
}

static uint8_t scalar_choice(float ends[2][BLOCK], double t, const way *how, float tensor_amax)
{
    float block[BLOCK];
    uint8_t codes[BLOCK];
    uint8_t scales[2]; /* where blocks are of 8, the first one decides */

    blend(block, ends, t);
    quantize(codes, scales, block, BLOCK, how, tensor_amax, FP4_BACKEND_SCALAR);
    return scales[0];
}

/* Returns whether the two random ends had a border between them. */
static bool check_a_border(const way *how, rng *r)
{
    const int exponent = random_below(r, 2) ? 0 : random_between(r, -90, 110);
    const float tensor_amax = ldexpf(1 + (float)random_uniform(r), exponent);
    const float top = ldexpf(tensor_amax * (float)random_uniform(r), -random_between(r, 0, 16));
    float ends[2][BLOCK];
    double low = 0;
    double high = 1;

    /* E3M2 beats the integers only where most values are small. */
    for (size_t i = 0; i < 2 * (size_t)BLOCK; i++) {
        const double share = 2 * random_uniform(r) - 1;
        ends[i % 2][i / 2] =
            i < 2 ? top : top * (float)pow(share, how->format == FP4_IF6_E3M2 ? 5 : 1);
    }
    const uint8_t choice = scalar_choice(ends, low, how, tensor_amax);
    if (choice == scalar_choice(ends, high, how, tensor_amax))
        return false;
    for (int i = 0; i < 30; i++) {
        const double middle = (low + high) / 2;
        *(scalar_choice(ends, middle, how, tensor_amax) == choice ? &low : &high) = middle;
    }

    float x[COLS];
    uint8_t codes[2][COLS] = {{0}};
    uint8_t scales[2][2 * COLS / BLOCK] = {{0}};
    for (size_t i = 0; i < STEPS; i++) {
        const double distance = exp2(-28 + 0.6 * (double)i);
        blend(x + 2 * i * BLOCK, ends, fmax(low - distance, 0));
        blend(x + (2 * i + 1) * BLOCK, ends, fmin(high + distance, 1));
    }
    quantize(codes[0], scales[0], x, COLS, how, tensor_amax, FP4_BACKEND_SCALAR);
    quantize(codes[1], scales[1], x, COLS, how, tensor_amax, backend_under_test());
    assert_memory_equal(scales[0], scales[1], sizeof scales[0]);
    assert_memory_equal(codes[0], codes[1], sizeof codes[0]);

    /* One block in doubt sends its whole group to the definition, so each is also tried alone. */
    for (size_t i = 0; i < COLS / BLOCK / 4; i++) {
        quantize(codes[0], scales[0], x + i * BLOCK, BLOCK, how, tensor_amax, FP4_BACKEND_SCALAR);
        quantize(codes[1], scales[1], x + i * BLOCK, BLOCK, how, tensor_amax, backend_under_test());
        assert_int_equal(scales[0][0], scales[1][0]);
    }
    return true;
}

TEST(near_ties_go_as_in_the_scalar_code)
{
    const way with_two_candidates[] = {{"nvfp4_46", FP4_NVFP4, FP4_SCALE_FOUR_OVER_SIX},
                                       {"if4", FP4_IF4, FP4_SCALE_STANDARD},
                                       {"nvfp4_bs8_46", FP4_NVFP4_BS8, FP4_SCALE_FOUR_OVER_SIX},
                                       {"if3", FP4_IF3, FP4_SCALE_STANDARD},
                                       {"if6_e2m3", FP4_IF6_E2M3, FP4_SCALE_STANDARD},
                                       {"if6_e3m2", FP4_IF6_E3M2, FP4_SCALE_STANDARD}};
    rng r = {1};

    for (size_t i = 0; i < COUNT_OF(with_two_candidates); i++) {
        const bool is_tuned = with_two_candidates[i].format <= FP4_IF4;
        int borders = 0;

        for (int attempt = 0; attempt < (is_tuned ? 10000 : 2000); attempt++)
            borders += check_a_border(&with_two_candidates[i], &r);
        assert_true(borders > (is_tuned ? 500 : 20));
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(near_ties_go_as_in_the_scalar_code)};

    choose_backend(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
