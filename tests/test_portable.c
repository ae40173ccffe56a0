/*
 * What the portable backend emulates, on the rare inputs where a shortcut would round twice. Random
 * values almost never reach those.
 */
#include "support/harness.h"
#include "support/random.h"

#if defined(TEST_WITH_SIMD) && defined(__GNUC__)
#include "base/architecture.h"
#endif

#ifdef FP4_PORTABLE

#include "codec/dtype.h"
#include "kernel/vec/portable.h"

static void check_fma(size_t lane, float a, float b, float c)
{
    vfloat operands[3] = {vf_splat(1), vf_splat(1), vf_splat(1)};

    operands[0][lane] = a;
    operands[1][lane] = b;
    operands[2][lane] = c;
    assert_same_float(vf_fma(operands[0], operands[1], operands[2])[lane], fp4_fma(a, b, c));
}

TEST(an_fma_rounds_once)
{
    for (uint32_t i = 0; i < 4096; i++) {
        const size_t lane = i % LANES;
        const float sign = i / 4 % 2 ? -1 : 1;
        const uint32_t steps = i / 8;

        /* The product is a tie, and a tiny addend breaks it. */
        check_fma(lane, float_of(0x3F800000 + steps), 3, sign * 0x1p-80F);
        /* The product falls just short of half a step of the addend, normal or subnormal. */
        check_fma(lane, sign * 0x1.000002p-24F, 0x1.fffffcp-1F, float_of(0x3F800000 + steps));
        check_fma(lane, sign * 0x1.000002p-75F, 0x1.fffffcp-76F, float_of(0x00100000 + steps));
    }
}

TEST(f16_converts_as_in_the_scalar_code)
{
    for (uint32_t code = 0; code <= UINT16_MAX; code++) {
        const float value = fp4_widen((uint16_t)code, FP4_F16);
        const float widened = vf_from_f16(vi_splat(code * 0x10001), code % 2)[code % LANES];

        if (isnan(value)) {
            assert_true(isnan(widened));
            continue;
        }
        assert_same_float(widened, value);

        /* Around the tie with the next code. The last is where Inf begins. */
        const float next = fp4_widen((uint16_t)(code + 1), FP4_F16);
        const float tie = isfinite(next) ? (value + next) / 2 : copysignf(65520, value);
        const vfloat near = {value, float_of(bits_of(tie) - 1), tie, float_of(bits_of(tie) + 1)};
        const vuhalf narrowed = (vuhalf)vf_narrow_to_f16(near, near);

        for (size_t i = 0; i < 2 * LANES; i++)
            assert_int_equal(narrowed[i], fp4_narrow(near[i % LANES], FP4_F16));
    }
}

/* A step that begins with a tiny activation, and goes on with one whose products are ties. */
TEST(activations_far_apart_round_once)
{
    enum {
        ROWS = 8,
        COLS = 256
    };
    static float weights[ROWS * COLS];
    float y[2][ROWS];
    fp4_weights *packed;
    fp4_tensor w;
    rng r = {1};

    if (!fp4_backend_available(FP4_BACKEND_PORTABLE))
        skip();
    for (size_t i = 0; i < COUNT_OF(weights); i++)
        weights[i] = 6;
    assert_ok(fp4_tensor_alloc(&w, FP4_MXFP4, ROWS, COLS));
    assert_ok(fp4_quantize(&w, weights, FP4_F32, NULL));
    assert_ok(fp4_weights_pack(&packed, &w, NULL));
    for (int i = 0; i < 1024; i++) {
        const size_t first = random_below(&r, COLS / 32) * 32 + random_below(&r, 31);
        float x[COLS] = {0};

        x[first] = ldexpf(random_below(&r, 2) ? -1 : 1, -(i % 80));
        x[first + 1] = float_of(0x3F800000 + (uint32_t)random_below(&r, 1 << 21));
        assert_ok(
            fp4_matmul(y[0], x, 1, packed, &(fp4_matmul_options){.backend = FP4_BACKEND_SCALAR}));
        assert_ok(
            fp4_matmul(y[1], x, 1, packed, &(fp4_matmul_options){.backend = FP4_BACKEND_PORTABLE}));
        assert_memory_equal(y[0], y[1], sizeof y[0]);
    }
    fp4_weights_free(packed);
    fp4_tensor_free(&w);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_fma_rounds_once),
        cmocka_unit_test(f16_converts_as_in_the_scalar_code),
        cmocka_unit_test(activations_far_apart_round_once),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

#else

int main(void)
{
    return EXIT_SKIPPED;
}

#endif
