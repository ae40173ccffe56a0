/* The codecs against the host conversions in the CUDA toolkit's headers. No GPU is involved. */
#include "support/harness.h"
#include "support/nvidia.h"
#include "support/oracle.h"
#include "support/sweep.h"

#include <math.h>

typedef struct conversion {
    oracle reference; /* only to tell which codes are NaN */
    fp4_encode_options options;
} conversion;

static void compare(const float values[SWEEP_BATCH], void *context)
{
    const conversion *c = context;
    const fp4_codec codec = c->reference.spec.codec;
    uint8_t ours[SWEEP_BATCH];
    uint8_t theirs[SWEEP_BATCH];

    const fp4_status status = fp4_encode(ours, codec, values, SWEEP_BATCH, &c->options);
    assert_true(status == FP4_OK || status == FP4_ERROR_NOT_FINITE);
    nvidia_encode(theirs, codec, values, SWEEP_BATCH, c->options.rounding,
                  !c->options.no_saturation);
    for (size_t i = 0; i < SWEEP_BATCH; i++) {
        if (ours[i] == theirs[i] || (isnan(oracle_decode(&c->reference, ours[i])) &&
                                     isnan(oracle_decode(&c->reference, theirs[i]))))
            continue;
        fail_msg("%s, rounding %d, no_saturation %d: %a gives %#x; NVIDIA gives %#x",
                 c->reference.spec.name, c->options.rounding, c->options.no_saturation,
                 (double)values[i], ours[i], theirs[i]);
    }
}

/* Returns how many of the codec's conversions NVIDIA has. */
static int compare_codec(fp4_codec codec)
{
    conversion c = {oracle_for_codec(codec), {0}};
    int compared = 0;

    for (int i = 0; i < 6; i++) {
        c.options = (fp4_encode_options){.rounding = (fp4_rounding)(i / 2), .no_saturation = i % 2};
        if (nvidia_encode(NULL, codec, NULL, 0, c.options.rounding, !c.options.no_saturation)) {
            sweep_floats(compare, &c);
            compared++;
        }
    }
    oracle_free(&c.reference);
    return compared;
}

TEST(encoders_agree_with_nvidia)
{
    for (fp4_codec codec = FP4_E2M1; codec <= FP4_E5M2; codec++)
        assert_int_equal(compare_codec(codec), 2);
    assert_int_equal(compare_codec(FP4_E8M0), 4);
}

TEST(ue5m3_agrees_with_nvidia)
{
    if (!nvidia_has_ue5m3())
        skip();
    assert_int_equal(compare_codec(FP4_UE5M3), 6);
    for (uint8_t code = 0; code < 0xFF; code++)
        assert_same_float(fp4_ue5m3_decode(code), nvidia_ue5m3_decode(code));
    assert_true(isnan(fp4_ue5m3_decode(0xFF)));
    assert_true(isnan(nvidia_ue5m3_decode(0xFF)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(encoders_agree_with_nvidia),
        cmocka_unit_test(ue5m3_agrees_with_nvidia),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
