/* Error statistics, against OpenBLAS and against published figures. */
#include "support/harness.h"
#include "support/host_mode.h"
#include "support/inputs.h"

#include <stdlib.h>

static fp4_error_stats stats_for(fp4_tensor *w, const void *x, fp4_dtype dtype, size_t stride,
                                 fp4_quantize_options options)
{
    const fp4_error_options measuring = {stride, .backend = backend_under_test()};
    fp4_error_stats stats;

    options.stride = stride;
    options.backend = backend_under_test();
    assert_runs_on(options.backend, fp4_quantize(w, x, dtype, &options));
    assert_runs_on(options.backend, fp4_measure_error(&stats, w, x, dtype, &measuring));
    return stats;
}

/* Cook et al. print 13.2, 9.0, 7.5, 7.4 and 6.2; the further digit is from a float64 model. */
TEST(gaussian_error_is_as_published)
{
    static const struct {
        fp4_format format;
        fp4_scale_rule rule;
        double mse;
    } published[] = {
        {FP4_MXFP4, FP4_SCALE_STANDARD, 13.23e-3},     {FP4_NVFP4, FP4_SCALE_STANDARD, 9.04e-3},
        {FP4_NVFP4, FP4_SCALE_FOUR_OVER_SIX, 7.56e-3}, {FP4_NVINT4, FP4_SCALE_STANDARD, 7.44e-3},
        {FP4_IF4, FP4_SCALE_STANDARD, 6.16e-3},
    };
    const size_t side = 1024;
    float *x = malloc(side * side * sizeof *x);

    generate_row(x, side * side, INPUT_GAUSSIAN, 1, &(rng){1});
    for (size_t i = 0; i < COUNT_OF(published); i++) {
        fp4_tensor w;
        assert_ok(fp4_tensor_alloc(&w, published[i].format, side, side));

        const fp4_error_stats stats =
            stats_for(&w, x, FP4_F32, 0, (fp4_quantize_options){.scale_rule = published[i].rule});
        assert_close(stats.mse, published[i].mse, 0.007);
        assert_int_equal(stats.overflowed_blocks + stats.flushed_blocks, 0);
        if (w.format == FP4_MXFP4) /* P(1.5 < max < 2) + P(3 < max < 4) + ..., for 32 normals */
            assert_close((double)stats.clipped_blocks / (double)stats.blocks, 0.2960, 0.06);
        fp4_tensor_free(&w);
    }
    free(x);
}

#ifdef TEST_WITH_OPENBLAS
#include <cblas.h>

static void check_sums(const fp4_error_stats *stats, const double *signal, const double *error,
                       int count)
{
    const double signal_norm = cblas_dnrm2(count, signal, 1);
    const double error_norm = cblas_dnrm2(count, error, 1);

    assert_close(stats->signal_energy, signal_norm * signal_norm, 1e-12);
    assert_close(stats->error_energy, error_norm * error_norm, 1e-12);
    assert_close(stats->mse, error_norm * error_norm / count, 1e-12);
    assert_close(stats->sqnr_db, 20 * log10(signal_norm / error_norm), 1e-12);
    assert_close(stats->max_error, fabs(error[cblas_idamax(count, error, 1)]), 0);
}
#else
#define check_sums(stats, signal, error, count)                                                    \
    do {                                                                                           \
        (void)(signal);                                                                            \
        (void)(error);                                                                             \
        skip();                                                                                    \
    } while (0)
#endif

TEST(statistics_agree_with_blas)
{
    enum {
        ROWS = 5,
        COLS = 2077,
        PITCH = 2080,
        COUNT = ROWS * COLS
    };
    static float x[ROWS][PITCH];
    static uint8_t halves[ROWS][PITCH * 2];
    static float restored[COUNT];
    static double signal[COUNT];
    static double error[COUNT];
    rng r = {2};

    for (size_t i = 0; i < COUNT; i++) { /* integers, which all three types hold exactly */
        x[i / COLS][i % COLS] = rintf(40 * random_gaussian(&r));
        signal[i] = (double)x[i / COLS][i % COLS];
    }
    for (size_t i = 0; i < WAY_COUNT; i++) {
        const fp4_dtype dtype = (fp4_dtype)(i % 3);
        const void *src = dtype == FP4_F32 ? (void *)x : (void *)halves;
        fp4_tensor w;

        if (dtype != FP4_F32)
            store_as(halves[0], dtype, x[0], (size_t)ROWS * PITCH);
        assert_ok(fp4_tensor_alloc(&w, ways[i].format, ROWS, COLS));
        const fp4_error_stats stats = stats_for(&w, src, dtype, PITCH * size_of_dtype(dtype),
                                                (fp4_quantize_options){.scale_rule = ways[i].rule});
        assert_ok(fp4_dequantize(restored, FP4_F32, &w, NULL));
        for (size_t j = 0; j < COUNT; j++)
            error[j] = (double)restored[j] - signal[j];

        check_sums(&stats, signal, error, COUNT);
        assert_int_equal(stats.values, COUNT);
        assert_int_equal(stats.blocks, ROWS * w.scales_stride);
        fp4_tensor_free(&w);
    }
}

TEST(blocks_are_counted_by_what_befell_them)
{
    const float x[][16] = {
        {0},           /* zero already */
        {6, 3},        /* exact */
        {6.25F},       /* clipped: the scale rounds down to 1 */
        {2700},        /* clipped: the scale rounds down to 448 */
        {3000},        /* clipped, and wants a scale of 500 */
        {1e-4F, 1e-5F} /* flushed */
    };
    const fp4_error_options options = {.backend = backend_under_test()};
    fp4_tensor w;

    assert_ok(fp4_tensor_alloc(&w, FP4_NVFP4, COUNT_OF(x), 16));
    const fp4_error_stats stats =
        stats_for(&w, x, FP4_F32, 0, (fp4_quantize_options){.tensor_scale = 1});
    assert_int_equal(stats.clipped_blocks, 3);
    assert_int_equal(stats.overflowed_blocks, 1);
    assert_int_equal(stats.flushed_blocks, 1);
    assert_int_equal(stats.zero_blocks, 1);
    assert_int_equal(stats.damaged_blocks, 1); /* 3000 as 2688 still has 19.7 dB */

    for (host_mode mode = 0; mode < HOST_MODE_COUNT; mode++) {
        fp4_error_stats again;
        enter_host_mode(mode);
        const fp4_status status = fp4_measure_error(&again, &w, x, FP4_F32, &options);
        leave_host_mode();
        assert_ok(status);
        assert_memory_equal(&again, &stats, sizeof stats);
    }
    fp4_tensor_free(&w);
}

TEST(exact_and_spoiled_tensors)
{
    float x[16] = {6, -3};
    fp4_tensor w;

    assert_ok(fp4_tensor_alloc(&w, FP4_NVFP4, 1, 16));
    fp4_error_stats stats = stats_for(&w, x, FP4_F32, 0, (fp4_quantize_options){.tensor_scale = 1});
    assert_true(stats.mse == 0 && stats.sqnr_db == HUGE_VAL);

    x[5] = NAN;
    assert_status(fp4_measure_error(&stats, &w, x, FP4_F32, NULL), FP4_ERROR_NOT_FINITE);
    w.scales[0] = 0x7F;
    assert_status(fp4_measure_error(&stats, &w, x, FP4_F32, NULL), FP4_ERROR_NAN_BLOCK_SCALE);
    fp4_tensor_free(&w);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gaussian_error_is_as_published),
        cmocka_unit_test(statistics_agree_with_blas),
        cmocka_unit_test(blocks_are_counted_by_what_befell_them),
        cmocka_unit_test(exact_and_spoiled_tensors),
    };

    choose_backend(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
