/* The formats beyond the main four: their bytes, against data/family.tsv, and their tiles. */
#include "support/family.h"
#include "support/inputs.h"
#include "support/operands.h"
#include "support/pool.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define INPUT_COLS 256

static fp4_quantize_options options_for(fp4_scale_rule rule)
{
    return (fp4_quantize_options){rule, .backend = backend_under_test()};
}

static void check_line(const char *line)
{
    char names[3][32];
    char hashes[40];
    fp4_format format;
    fp4_scale_rule rule;
    fp4_sizes sizes;
    fp4_tensor w;
    size_t size = 0;

    assert_int_equal(sscanf(line, "%31s %31s %31s", names[0], names[1], names[2]), 3);
    assert_ok(fp4_format_from_name(&format, names[0]));
    assert_ok(fp4_scale_rule_from_name(&rule, names[1]));

    float *values = read_data(&size, "blocks", names[2], ".f32");
    const size_t rows = size / sizeof(float) / INPUT_COLS;
    const fp4_quantize_options options = options_for(rule);
    assert_ok(fp4_tensor_sizes(&sizes, format, rows, INPUT_COLS));
    assert_ok(fp4_tensor_alloc(&w, format, rows, INPUT_COLS));
    assert_runs_on(options.backend, fp4_quantize(&w, values, FP4_F32, &options));
    assert_ok(
        fp4_dequantize(values, FP4_F32, &w, &(fp4_dequantize_options){.backend = options.backend}));

    uint64_t stored =
        hash_bytes(hash_bytes(NO_BYTES, w.codes, sizes.code_bytes), w.scales, sizes.scale_bytes);
    stored = w.row_scales ? hash_floats(stored, w.row_scales, rows)
                          : hash_floats(stored, &w.tensor_scale, 1);
    snprintf(hashes, sizeof hashes, "%016" PRIx64 "\t%016" PRIx64, stored,
             hash_floats(NO_BYTES, values, rows * INPUT_COLS));
    if (!strstr(line, hashes))
        fail_msg("%s\nis instead %s", line, hashes);
    fp4_tensor_free(&w);
    free(values);
}

TEST(every_format_writes_the_expected_bytes)
{
    size_t size;
    char *table = read_data(&size, ".", "family", ".tsv");

    for (fp4_format format = fp4_format_next(FP4_IF4); format; format = fp4_format_next(format)) {
        char start[32];

        snprintf(start, sizeof start, "\n%s\t", fp4_format_describe(format)->name);
        assert_non_null(strstr(table, start));
    }
    strtok(table, "\n"); /* the heading */
    for (const char *line = strtok(NULL, "\n"); line; line = strtok(NULL, "\n"))
        check_line(line);
    free(table);
}

TEST(storage_is_dense)
{
    static const struct {
        const char *name;
        size_t code_bytes;
        size_t scale_bytes;
    } expected[] = {
        {"mxfp3", 130UL * 84, 130UL * 7},          {"if3_bs8", 130UL * 75, 130UL * 25},
        {"nvint6", 130UL * 156, 130UL * 13},       {"mxfp8_e5m2", 130UL * 200, 130UL * 7},
        {"int4_g32", 130UL * 112, 130UL * 14},     {"fp8_row", 130UL * 200, 0},
        {"fp8_128x128", 130UL * 200, 2UL * 2 * 4}, {"lut3", 130UL * 96, 17UL * 4 * 8},
        {"lut3_e8m0", 130UL * 96, 17UL * 4 * 24},  {"int8_g32", 130UL * 200, 130UL * 14},
    };
    fp4_format format;
    fp4_sizes sizes;

    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        assert_ok(fp4_format_from_name(&format, expected[i].name));
        assert_ok(fp4_tensor_sizes(&sizes, format, 130, 200));
        assert_int_equal(sizes.code_bytes, expected[i].code_bytes);
        assert_int_equal(sizes.scale_bytes, expected[i].scale_bytes);
    }
    for (format = fp4_format_next(0); format; format = fp4_format_next(format)) {
        assert_ok(fp4_tensor_sizes(&sizes, format, 128, 128));
        assert_true((double)(sizes.code_bytes + sizes.scale_bytes) * 8 ==
                    128 * 128 * fp4_format_describe(format)->bits_per_value);
    }
}

TEST(any_rows_of_any_bytes_decode_as_described)
{
    const fp4_dequantize_options options = {.backend = backend_under_test()};
    static float values[140 * 150];
    rng r = {1};

    for (fp4_format format = fp4_format_next(0); format; format = fp4_format_next(format)) {
        const random_weights w = random_weights_new(format, 140, 150, &r);
        const size_t first = 3 + random_below(&r, 4);

        assert_runs_on(options.backend,
                       fp4_dequantize_rows(values, FP4_F32, &w.tensor, first, 130, &options));
        for (size_t i = 0; i < (size_t)130 * 150; i++) {
            const size_t row = first + i / 150;
            const float scale =
                w.tensor.row_scales ? w.tensor.row_scales[row] : w.tensor.tensor_scale;

            assert_same_float(values[i], value_at(&w.tensor, row, i % 150, scale));
        }
        random_weights_free(w);
    }
}

TEST(validation_finds_a_bad_scale_of_any_kind)
{
    static const struct {
        fp4_format format;
        size_t offset; /* in the last block's bytes */
        uint8_t byte;
        fp4_status status;
    } cases[] = {
        {FP4_INT4_G32, 1, 0x7F, FP4_ERROR_NAN_BLOCK_SCALE},
        {FP4_INT4_G32, 1, 0xBF, FP4_ERROR_NEGATIVE_BLOCK_SCALE},
        {FP4_INT8_G32, 1, 0xFC, FP4_ERROR_NAN_BLOCK_SCALE},
        {FP4_FP8_1X128, 3, 0xFF, FP4_ERROR_NEGATIVE_BLOCK_SCALE},
        {FP4_FP8_128X128, 3, 0xBF, FP4_ERROR_NEGATIVE_BLOCK_SCALE},
        {FP4_NVFP4_UE5M3, 0, 0xFF, FP4_ERROR_NAN_BLOCK_SCALE},
        {FP4_LUT3, 7, 0xFF, FP4_ERROR_NAN_BLOCK_SCALE},
        {FP4_LUT3_E8M0, 23, 0xFF, FP4_ERROR_NAN_BLOCK_SCALE},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const fp4_format_info *info = fp4_format_describe(cases[i].format);
        fp4_block_position bad;
        fp4_sizes sizes;
        fp4_tensor w;

        assert_ok(fp4_tensor_sizes(&sizes, cases[i].format, 256, 256));
        assert_ok(fp4_tensor_alloc(&w, cases[i].format, 256, 256));
        assert_ok(fp4_tensor_validate(&w, NULL));
        w.scales[sizes.scale_bytes - info->scale_bytes + cases[i].offset] = cases[i].byte;
        assert_status(fp4_tensor_validate(&w, &bad), cases[i].status);
        assert_int_equal(bad.row, 256 - info->block_rows);
        assert_int_equal(bad.block, 256 / info->block_size - 1);
        fp4_tensor_free(&w);
    }
}

TEST(tiles_cannot_be_cut)
{
    static const float zeros[20 * 64];
    fp4_tensor w;
    fp4_tensor slice;

    assert_ok(fp4_tensor_alloc(&w, FP4_LUT3, 20, 64));
    assert_status(fp4_quantize_rows(&w, 4, 8, zeros, FP4_F32, NULL), FP4_ERROR_SPLIT_TILE);
    assert_status(fp4_quantize_rows(&w, 8, 4, zeros, FP4_F32, NULL), FP4_ERROR_SPLIT_TILE);
    assert_ok(fp4_quantize_rows(&w, 8, 12, zeros, FP4_F32, NULL));
    assert_status(fp4_tensor_slice(&slice, &w, 0, 3), FP4_ERROR_SPLIT_TILE);
    assert_status(fp4_tensor_slice(&slice, &w, 4, 8), FP4_ERROR_SPLIT_TILE);
    assert_ok(fp4_tensor_slice(&slice, &w, 16, 4));
    assert_ptr_equal(slice.scales, w.scales + 16);
    w.row_scales = (float[20]){0};
    assert_status(fp4_quantize(&w, zeros, FP4_F32, NULL), FP4_ERROR_SPLIT_TILE);
    fp4_tensor_free(&w);

    assert_ok(fp4_tensor_alloc(&w, FP4_FP8_ROW, 20, 64));
    w.row_scales = NULL;
    assert_status(fp4_quantize(&w, zeros, FP4_F32, NULL), FP4_ERROR_NO_ROW_SCALES);
    fp4_tensor_free(&w);
}

TEST(the_phase_is_the_best_of_sixteen)
{
    static float x[64 * 256];
    double errors[FP4_PHASES] = {0};
    fp4_error_stats best;
    fp4_error_stats other;
    fp4_tensor w;

    generate_row(x, COUNT_OF(x), INPUT_GAUSSIAN, 1, &(rng){2});
    assert_ok(fp4_tensor_alloc(&w, FP4_MXFP4_PHASE, 64, 256));
    for (size_t half = 0; half < 2; half++)
        assert_ok(fp4_measure_phases(errors, x + half * COUNT_OF(x) / 2, FP4_F32, 32, 256, NULL));
    assert_ok(fp4_quantize(&w, x, FP4_F32, NULL));
    assert_same_float(w.tensor_scale, fp4_best_phase(errors));
    assert_ok(fp4_measure_error(&best, &w, x, FP4_F32, NULL));

    for (int phase = 0; phase < FP4_PHASES; phase++) {
        assert_ok(fp4_quantize(&w, x, FP4_F32,
                               &(fp4_quantize_options){.tensor_scale = (float)exp2(phase / 16.0)}));
        assert_ok(fp4_measure_error(&other, &w, x, FP4_F32, NULL));
        assert_true(best.error_energy <= other.error_energy);
        assert_true(fabs(errors[phase] / other.error_energy - 1) < 1e-6);
    }
    assert_status(fp4_quantize(&w, x, FP4_F32, &(fp4_quantize_options){.tensor_scale = 2}),
                  FP4_ERROR_BAD_TENSOR_SCALE);
    fp4_tensor_free(&w);
}

/* More chunks than threads take at once, and rows that end within a block. */
TEST(the_errors_of_the_phases_are_the_same_bits_everywhere)
{
    const size_t cols = 1101;
    static float x[140 * 1101];
    rng r = {4};

    for (input_kind kind = 0; kind <= INPUT_KIND_COUNT; kind++) {
        const bool searches = kind == INPUT_KIND_COUNT;
        const size_t rows = kind == INPUT_GAUSSIAN ? 140 : 3;
        fp4_quantize_options options = {searches ? FP4_SCALE_SEARCH : FP4_SCALE_STANDARD,
                                        .backend = FP4_BACKEND_SCALAR};
        double errors[3][FP4_PHASES] = {{0}};
        size_t tasks = 0;

        generate_row(x, rows * cols, searches ? INPUT_GAUSSIAN : kind, 1, &r);
        assert_ok(fp4_measure_phases(errors[0], x, FP4_F32, rows, cols, &options));
        options.backend = backend_under_test();
        assert_runs_on(options.backend,
                       fp4_measure_phases(errors[1], x, FP4_F32, rows, cols, &options));
        options.parallel_for = two_threads(&tasks);
        assert_ok(fp4_measure_phases(errors[2], x, FP4_F32, rows, cols, &options));
        assert_memory_equal(errors[1], errors[0], sizeof errors[0]);
        assert_memory_equal(errors[2], errors[0], sizeof errors[0]);
        assert_true(tasks > 16 || rows < 140);
    }
}

TEST(measured_errors_are_the_same_bits_everywhere)
{
    const size_t cols = 2201;
    static float x[3 * 2201];
    rng r = {6};

    for (fp4_format format = fp4_format_next(0); format; format = fp4_format_next(format)) {
        const input_kind kind = (input_kind)((int)format % INPUT_KIND_COUNT);
        const fp4_error_options options = {.backend = backend_under_test()};
        fp4_error_stats stats[2];
        fp4_tensor w;

        generate_row(x, COUNT_OF(x), kind, 1, &r);
        assert_ok(fp4_tensor_alloc(&w, format, 3, cols));
        assert_ok(fp4_quantize(&w, x, FP4_F32, NULL));
        assert_ok(fp4_measure_error(&stats[0], &w, x, FP4_F32,
                                    &(fp4_error_options){.backend = FP4_BACKEND_SCALAR}));
        assert_runs_on(options.backend, fp4_measure_error(&stats[1], &w, x, FP4_F32, &options));
        assert_true(stats[0].signal_energy == stats[1].signal_energy);
        assert_true(stats[0].error_energy == stats[1].error_energy);
        assert_true(stats[0].max_error == stats[1].max_error);
        assert_int_equal(stats[0].clipped_blocks, stats[1].clipped_blocks);
        assert_int_equal(stats[0].damaged_blocks, stats[1].damaged_blocks);
        assert_int_equal(stats[0].flushed_blocks, stats[1].flushed_blocks);
        fp4_tensor_free(&w);
    }
}

TEST(a_measured_tensor_scale_gives_the_bytes_of_one_call)
{
    static float x[8 * 64];

    generate_row(x, COUNT_OF(x), INPUT_GAUSSIAN, 1, &(rng){5});
    for (fp4_format format = fp4_format_next(0); format; format = fp4_format_next(format)) {
        fp4_quantize_options options = options_for(FP4_SCALE_STANDARD);
        fp4_tensor whole;
        fp4_tensor w;

        assert_ok(fp4_tensor_alloc(&whole, format, 8, 64));
        assert_ok(fp4_tensor_alloc(&w, format, 8, 64));
        assert_ok(fp4_quantize(&whole, x, FP4_F32, &options));
        assert_ok(fp4_measure_tensor_scale(&options, format, x, FP4_F32, 8, 64));
        assert_ok(fp4_quantize_prepare(&w, &options));
        assert_ok(fp4_quantize_rows(&w, 0, 8, x, FP4_F32, &options));
        assert_memory_equal(w.codes, whole.codes, 8 * w.codes_stride);
        fp4_tensor_free(&whole);
        fp4_tensor_free(&w);
    }

    fp4_quantize_options given = {.tensor_amax = 9};
    assert_ok(fp4_measure_tensor_scale(&given, FP4_NVFP4, x, FP4_F32, 8, 64));
    assert_same_float(given.tensor_amax, 9);
    assert_status(fp4_measure_tensor_scale(NULL, FP4_NVFP4, x, FP4_F32, 8, 64),
                  FP4_ERROR_NULL_POINTER);
    assert_status(fp4_measure_tensor_scale(&given, 0, x, FP4_F32, 8, 64), FP4_ERROR_UNKNOWN_FORMAT);
    x[77] = NAN;
    assert_status(fp4_measure_tensor_scale(&given, FP4_NVFP4, x, FP4_F32, 8, 64),
                  FP4_ERROR_NOT_FINITE);
}

/* Every way to choose eight of the E4M3 values from -1 to -1.875 and from 1 to 1.875. */
static double least_table_error(const float *x, size_t count)
{
    double least = HUGE_VAL;

    for (unsigned chosen = 0; chosen < 1U << 16; chosen++) {
        double error = 0;
        unsigned entries = 0;

        for (unsigned rest = chosen; rest; rest &= rest - 1)
            entries++;
        for (size_t i = 0; entries == 8 && i < count && error < least; i++) {
            double nearest = HUGE_VAL;
            for (unsigned k = 0; k < 16; k++)
                if (chosen >> k & 1)
                    nearest =
                        fmin(nearest, fabs((double)x[i] - (k < 8 ? 1 : -1) * (1 + k % 8 / 8.0)));
            error += nearest * nearest;
        }
        least = entries == 8 ? fmin(least, error) : least;
    }
    return least;
}

TEST(the_searched_table_is_the_best_there_is)
{
    fp4_quantize_options options = options_for(FP4_SCALE_SEARCH);
    static float x[32 * 2048];
    fp4_error_stats stats;
    fp4_tensor w;
    rng r = {3};

    options.tensor_scale = 1;
    assert_ok(fp4_tensor_alloc(&w, FP4_LUT3, 2, 12));
    for (int trial = 0; trial < 4; trial++) {
        for (size_t i = 0; i < 24; i++)
            x[i] = (float)((random_below(&r, 3) ? 1 : -1) * (1 + 0.875 * random_uniform(&r)));
        assert_ok(fp4_quantize(&w, x, FP4_F32, &options));
        assert_ok(fp4_measure_error(&stats, &w, x, FP4_F32, NULL));
        assert_true(fabs(stats.error_energy - least_table_error(x, 24)) < 1e-9);
    }
    fp4_tensor_free(&w);

    /* As a float64 model of the same optimum gives them, on other Gaussian values. */
    generate_row(x, COUNT_OF(x), INPUT_GAUSSIAN, 1, &r);
    for (fp4_format format = FP4_LUT3; format <= FP4_LUT3_E8M0; format++) {
        assert_ok(fp4_tensor_alloc(&w, format, 32, 2048));
        assert_ok(fp4_quantize(&w, x, FP4_F32, &options));
        assert_ok(fp4_measure_error(&stats, &w, x, FP4_F32, NULL));
        assert_true(fabs(stats.sqnr_db - (format == FP4_LUT3 ? 14.94 : 14.67)) < 0.08);
        fp4_tensor_free(&w);
    }
}

TEST(fp8_codes_that_are_no_number_are_invalid)
{
    for (fp4_format format = FP4_MXFP8_E4M3; format <= FP4_MXFP8_E5M2; format++) {
        for (int code = 0; code < 256; code++) {
            const bool is_finite = isfinite(element_value(grid_of(format, 0), (uint32_t)code));
            fp4_block_position bad = {0};
            fp4_tensor w;

            assert_ok(fp4_tensor_alloc(&w, format, 3, 70));
            w.codes[w.codes_stride + 69] = (uint8_t)code;
            assert_status(fp4_tensor_validate(&w, &bad), is_finite ? FP4_OK : FP4_ERROR_NOT_FINITE);
            assert_true(is_finite || (bad.row == 1 && bad.block == 2));
            fp4_tensor_free(&w);
        }
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_format_writes_the_expected_bytes),
        cmocka_unit_test(storage_is_dense),
        cmocka_unit_test(any_rows_of_any_bytes_decode_as_described),
        cmocka_unit_test(validation_finds_a_bad_scale_of_any_kind),
        cmocka_unit_test(tiles_cannot_be_cut),
        cmocka_unit_test(the_phase_is_the_best_of_sixteen),
        cmocka_unit_test(the_errors_of_the_phases_are_the_same_bits_everywhere),
        cmocka_unit_test(measured_errors_are_the_same_bits_everywhere),
        cmocka_unit_test(a_measured_tensor_scale_gives_the_bytes_of_one_call),
        cmocka_unit_test(the_searched_table_is_the_best_there_is),
        cmocka_unit_test(fp8_codes_that_are_no_number_are_invalid),
    };

    choose_backend(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
