/* Every encoder against the slow oracle, over a sample of all floats or over all of them. */
#include "support/family.h"
#include "support/host_mode.h"
#include "support/oracle.h"
#include "support/sweep.h"

#include <math.h>

static const struct single_encoder {
    fp4_codec codec;
    fp4_rounding rounding;
    uint8_t (*encode)(float);
} single_encoders[] = {
    {FP4_E2M1, FP4_ROUND_NEAREST, fp4_e2m1_encode},
    {FP4_E2M1, FP4_ROUND_TOWARD_ZERO, fp4_e2m1_encode_toward_zero},
    {FP4_E2M3, FP4_ROUND_NEAREST, fp4_e2m3_encode},
    {FP4_E3M2, FP4_ROUND_NEAREST, fp4_e3m2_encode},
    {FP4_E4M3, FP4_ROUND_NEAREST, fp4_e4m3_encode},
    {FP4_E5M2, FP4_ROUND_NEAREST, fp4_e5m2_encode},
    {FP4_UE5M3, FP4_ROUND_NEAREST, fp4_ue5m3_encode},
    {FP4_UE5M3, FP4_ROUND_UP, fp4_ue5m3_encode_up},
    {FP4_E8M0, FP4_ROUND_NEAREST, fp4_e8m0_encode},
    {FP4_E8M0, FP4_ROUND_TOWARD_ZERO, fp4_e8m0_encode_toward_zero},
    {FP4_E8M0, FP4_ROUND_UP, fp4_e8m0_encode_up},
};

typedef struct encoder_check {
    oracle reference;
    fp4_encode_options options;
    uint8_t (*single)(float); /* NULL if there is no one-value function for this */
    host_mode mode;
} encoder_check;

static unsigned expected_code(encoder_check *check, float value)
{
    return oracle_encode(&check->reference, value, check->options.rounding,
                         !check->options.no_saturation);
}

static void check_encoder(const float values[SWEEP_BATCH], void *context)
{
    encoder_check *check = context;
    const fp4_encode_options *options = &check->options;
    uint8_t codes[SWEEP_BATCH];
    uint8_t single_codes[SWEEP_BATCH];
    bool finite = true;

    check->mode = (check->mode + 1) % HOST_MODE_COUNT;
    enter_host_mode(check->mode);
    const fp4_status status =
        fp4_encode(codes, check->reference.spec.codec, values, SWEEP_BATCH, options);
    for (size_t i = 0; i < SWEEP_BATCH; i++)
        single_codes[i] = check->single ? check->single(values[i]) : codes[i];
    leave_host_mode();
    assert_last_backend(options->backend);

    /* Rounding keeps order, so consecutive floats share a code if the first and last do. */
    const unsigned first = expected_code(check, values[0]);
    const bool all_alike =
        is_exhaustive() && first == expected_code(check, values[SWEEP_BATCH - 1]);

    for (size_t i = 0; i < SWEEP_BATCH; i++) {
        const unsigned expected = all_alike ? first : expected_code(check, values[i]);
        if (codes[i] != expected || single_codes[i] != expected)
            fail_msg("%s, rounding %d: %a gives %#x and %#x, not %#x", check->reference.spec.name,
                     options->rounding, (double)values[i], codes[i], single_codes[i], expected);
        finite &= isfinite(values[i]) != 0;
    }
    assert_status(status, finite ? FP4_OK : FP4_ERROR_NOT_FINITE);
}

static void sweep_encoder(fp4_codec codec, fp4_rounding rounding, bool saturate)
{
    encoder_check check = {
        oracle_for_codec(codec), {rounding, !saturate, .backend = backend_under_test()}, NULL, 0};

    for (size_t i = 0; i < COUNT_OF(single_encoders); i++)
        if (single_encoders[i].codec == codec && single_encoders[i].rounding == rounding &&
            saturate && backend_under_test() == FP4_BACKEND_SCALAR)
            check.single = single_encoders[i].encode;
    sweep_floats(check_encoder, &check);
    oracle_free(&check.reference);
}

TEST(encoders_round_as_defined)
{
    for (const codec_spec *spec = codec_specs; spec < codec_specs + CODEC_COUNT; spec++) {
        for (fp4_rounding rounding = FP4_ROUND_NEAREST; rounding <= FP4_ROUND_UP; rounding++) {
            sweep_encoder(spec->codec, rounding, true);
            if (spec->has_nan || spec->codec == FP4_E2M1)
                sweep_encoder(spec->codec, rounding, false);
        }
    }
}

TEST(decoders_are_exact_in_every_host_mode)
{
    static float (*const single_decoders[CODEC_COUNT])(uint8_t) = {
        fp4_e2m1_decode, fp4_e2m3_decode,  fp4_e3m2_decode, fp4_e4m3_decode,
        fp4_e5m2_decode, fp4_ue5m3_decode, fp4_e8m0_decode,
    };
    const fp4_decode_options options = {.backend = backend_under_test()};
    uint8_t codes[256 + 5]; /* ends in less than a vector */
    float values[COUNT_OF(codes)];
    float singles[COUNT_OF(codes)];

    for (size_t i = 0; i < COUNT_OF(codes); i++)
        codes[i] = (uint8_t)i;
    for (size_t c = 0; c < CODEC_COUNT; c++) {
        oracle o = oracle_for_codec(codec_specs[c].codec);
        for (host_mode mode = 0; mode < HOST_MODE_COUNT; mode++) {
            enter_host_mode(mode);
            const fp4_status status =
                fp4_decode(values, codes, o.spec.codec, COUNT_OF(codes), &options);
            for (size_t i = 0; i < COUNT_OF(codes); i++)
                singles[i] = single_decoders[c](codes[i]);
            leave_host_mode();
            assert_runs_on(options.backend, status);
            for (size_t i = 0; i < COUNT_OF(codes); i++) {
                assert_same_float(values[i], oracle_decode(&o, codes[i]));
                assert_same_float(singles[i], values[i]);
            }
        }
        oracle_free(&o);
    }
}

/* Long runs without NaN take another way through the SIMD kernels. */
TEST(long_runs_of_fp8_decode_as_single_codes_do)
{
    const fp4_decode_options options = {.backend = backend_under_test()};
    static uint8_t codes[3 * 4096 + 5];
    static float values[COUNT_OF(codes)];

    for (fp4_codec codec = FP4_E4M3; codec <= FP4_E5M2; codec++) {
        float (*const single)(uint8_t) = codec == FP4_E4M3 ? fp4_e4m3_decode : fp4_e5m2_decode;

        for (size_t i = 0; i < COUNT_OF(codes); i++)
            codes[i] = isfinite(single((uint8_t)i)) || i / 4096 == 1 ? (uint8_t)i : 0;
        assert_runs_on(options.backend,
                       fp4_decode(values, codes, codec, COUNT_OF(codes), &options));
        for (size_t i = 0; i < COUNT_OF(codes); i++)
            assert_same_float(values[i], single(codes[i]));
    }
}

/*
 * The quantizers round by other means than the codecs. Here every 16th value pins the scale at 1,
 * so that the other 15 are rounded as they stand.
 */
#define PINNED_COUNT ((SWEEP_BATCH + 29) / 30 * 32)

typedef struct element_check {
    fp4_format format;
    float pin;
    float limit; /* the largest magnitude that leaves the scale at 1 */
    oracle e2m1;
} element_check;

static unsigned expected_element(element_check *check, float x)
{
    if (check->format == FP4_NVINT4)
        return (unsigned)lrintf(x) & 0xF;
    if (check->format == FP4_NVFP4 && x == 0)
        return 0;
    return oracle_encode(&check->e2m1, x, FP4_ROUND_NEAREST, true);
}

static void check_elements(const float values[SWEEP_BATCH], void *context)
{
    element_check *check = context;
    const fp4_quantize_options options = {.tensor_scale = 1, .backend = backend_under_test()};
    float row[PINNED_COUNT];
    uint8_t codes[PINNED_COUNT / 2];
    uint8_t scales[PINNED_COUNT / 16];
    fp4_tensor w = {.format = check->format, .rows = 1, .codes = codes, .scales = scales};

    for (size_t i = 0; i < SWEEP_BATCH; i++) {
        if (!(fabsf(values[i]) <= check->limit))
            continue;
        if (w.cols % 16 == 0)
            row[w.cols++] = check->pin;
        row[w.cols++] = values[i];
    }
    assert_runs_on(options.backend, fp4_quantize(&w, row, FP4_F32, &options));
    for (size_t i = 0; i < w.cols; i++) {
        const unsigned code = (unsigned)codes[i / 2] >> i % 2 * 4 & 0xF;
        if (code != expected_element(check, row[i]))
            fail_msg("format %d: %a gives %#x", check->format, (double)row[i], code);
    }
}

TEST(quantizers_round_elements_as_defined)
{
    oracle e2m1 = oracle_for_codec(FP4_E2M1);

    sweep_floats(check_elements, &(element_check){FP4_MXFP4, 4, nextafterf(8, 0), e2m1});
    sweep_floats(check_elements, &(element_check){FP4_NVFP4, 6, 6.375F, e2m1});
    sweep_floats(check_elements, &(element_check){FP4_NVINT4, 7, 7.4375F, e2m1});
    oracle_free(&e2m1);
}

static void compare_with_scalar(const float values[SWEEP_BATCH], void *context)
{
    const fp4_format format = *(const fp4_format *)context;
    const size_t size = fp4_format_describe(format)->block_size;
    const float top = grid_of(format, 0).max;
    static float row[2 * SWEEP_BATCH];
    static uint8_t codes[2][2 * SWEEP_BATCH];
    static uint8_t scales[2 * SWEEP_BATCH];
    fp4_tensor w = {.format = format, .rows = 1, .scales = scales};
    fp4_sizes sizes;

    for (size_t i = 0; i < SWEEP_BATCH; i++) {
        if (!(fabsf(values[i]) <= top))
            continue;
        if (w.cols % size == 0)
            row[w.cols++] = top;
        row[w.cols++] = values[i];
    }
    for (size_t i = 0; i < 2; i++) {
        const fp4_quantize_options options = {
            .tensor_scale = 1, .backend = i ? backend_under_test() : FP4_BACKEND_SCALAR};

        w.codes = codes[i];
        assert_ok(fp4_quantize(&w, row, FP4_F32, &options));
    }
    assert_ok(fp4_tensor_sizes(&sizes, format, 1, w.cols));
    assert_memory_equal(codes[0], codes[1], sizes.code_bytes);
}

/* There is a format here for each grid, and for each loop that rounds to it. */
TEST(every_grid_rounds_as_in_the_scalar_code)
{
    fp4_format formats[] = {FP4_MXFP3,      FP4_NVFP4_BS8,  FP4_NVFP4_UE5M3, FP4_MXFP6_E2M3,
                            FP4_NVFP6_E3M2, FP4_FP8_TENSOR, FP4_MXFP8_E5M2,  FP4_NVINT3,
                            FP4_INT4_G32,   FP4_NVINT6};

    for (size_t i = 0; backend_under_test() != FP4_BACKEND_SCALAR && i < COUNT_OF(formats); i++)
        sweep_floats(compare_with_scalar, &formats[i]);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(encoders_round_as_defined),
        cmocka_unit_test(decoders_are_exact_in_every_host_mode),
        cmocka_unit_test(long_runs_of_fp8_decode_as_single_codes_do),
        cmocka_unit_test(quantizers_round_elements_as_defined),
        cmocka_unit_test(every_grid_rounds_as_in_the_scalar_code),
    };

    choose_backend(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
