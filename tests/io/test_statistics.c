/* Quantizing a model with importance, a calibration or a rotation. */
#include "support/models.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ROWS  ((size_t)40)
#define COLS  ((size_t)64)
#define UP    "model.layers.3.mlp.up_proj.weight"
#define DOWN  "model.layers.3.mlp.down_proj.weight"
#define MODEL "in/model.safetensors"

static float energies[2 * COLS];
static float hessian[COLS * COLS];
static const float amax = 21;

static void write_inputs(void)
{
    for (size_t col = 0; col < COLS; col++)
        hessian[col * COLS + col] = energies[col] = col % 5 == 0 ? 300 : (float)(col % 3);
    assert_shell("mkdir in");
    write_safetensors(
        MODEL, (array[]){{UP, "F32", {ROWS, COLS}, NULL}, {DOWN, "F32", {ROWS, COLS}, NULL}, {0}});
    write_safetensors("cal", (array[]){{UP ".hessian", "F32", {COLS, COLS}, hessian},
                                       {UP ".input_amax", "F32", {1}, &amax},
                                       {DOWN ".input_amax", "F32", {1}, &(float){2688}},
                                       {0}});
}

static void write_old_imatrix(const char *path, const char *name, uint32_t count)
{
    FILE *file = fopen(path, "wb");

    fwrite((uint32_t[]){1, (uint32_t)strlen(name)}, sizeof(uint32_t), 2, file);
    fputs(name, file);
    fwrite((uint32_t[]){9, count}, sizeof(uint32_t), 2, file);
    fwrite(energies, sizeof(float), count, file);
    fclose(file);
}

static fp4_status quantize_with(const char *in, fp4_layout layout, fp4_statistics statistics)
{
    notes[0] = '\0';
    return quantize(in, "out", FP4_NVFP4, layout,
                    &(fp4_model_options){FP4_SCALE_SEARCH, statistics, .overwrite = true,
                                         .observer.note = keep_note});
}

static void assert_quantized_as(const char *name, size_t expert,
                                const fp4_quantize_options *options)
{
    fp4_model *model = open_ok("out");
    const fp4_entry *entry = fp4_model_find(model, name);
    float *values = default_values(name, entry->experts * ROWS * COLS);
    fp4_tensor expected;
    fp4_tensor written;

    assert_ok(fp4_tensor_alloc(&expected, FP4_NVFP4, ROWS, COLS));
    assert_ok(fp4_quantize(&expected, values + expert * ROWS * COLS, FP4_F32, options));
    assert_io_ok(fp4_entry_load_rotated(&written, entry, expert, &io_error));
    assert_memory_equal(written.scales, expected.scales, ROWS * COLS / 16);
    assert_memory_equal(written.codes, expected.codes, ROWS * COLS / 2);
    fp4_tensor_free(&expected);
    fp4_tensor_free(&written);
    fp4_model_close(model);
    free(values);
}

/* As the docs have it: a share of the mean, plus 1%. */
static void assert_weighted(const char *name, size_t expert)
{
    float importance[COLS];
    double sum = 0;

    for (size_t col = 0; col < COLS; col++)
        sum += (double)energies[col];
    for (size_t col = 0; col < COLS; col++)
        importance[col] = (float)((double)energies[col] / sum * COLS + 0.01);
    assert_quantized_as(name, expert,
                        &(fp4_quantize_options){FP4_SCALE_SEARCH, .importance = importance});
}

TEST(importance_comes_from_three_kinds_of_file_under_either_name)
{
    static const char *const files[] = {"cal", "old.dat", "new.gguf"};

    write_inputs();
    write_old_imatrix("old.dat", "blk.3.ffn_up.weight", COLS);
    write_gguf("new.gguf",
               (array[]){{"blk.3.ffn_up.weight.in_sum2", "F32", {1, COLS}, energies}, {0}});
    write_gguf("in.gguf", (array[]){{"blk.3.ffn_up.weight", "F32", {ROWS, COLS}, NULL}, {0}});
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        assert_io_ok(quantize_with(MODEL, 0, (fp4_statistics){.imatrix = files[i]}));
        assert_weighted(UP, 0);
        assert_quantized_as(DOWN, 0, &(fp4_quantize_options){.scale_rule = FP4_SCALE_SEARCH});
        assert_matches(notes, "no importance for 1 of 2 weights, such as " DOWN);
        assert_io_ok(quantize_with("in.gguf", 0, (fp4_statistics){.imatrix = files[i]}));
        assert_weighted("blk.3.ffn_up.weight", 0);
    }
}

TEST(an_expert_that_got_no_token_weighs_columns_alike)
{
    const char *name = "blk.0.ffn_up_exps.weight";

    write_inputs();
    write_old_imatrix("old.dat", name, 2 * COLS);
    write_gguf("in.gguf", (array[]){{name, "F32", {2, ROWS, COLS}, NULL}, {0}});
    assert_io_ok(quantize_with("in.gguf", 0, (fp4_statistics){.imatrix = "old.dat"}));
    assert_weighted(name, 0);
    assert_quantized_as(name, 1, &(fp4_quantize_options){.scale_rule = FP4_SCALE_SEARCH});
}

static fp4_status stand_in_for_gptq(fp4_tensor *dst, const void *src, fp4_dtype dtype,
                                    const float *given, const fp4_gptq_options *options)
{
    assert_memory_equal(given, hessian, sizeof hessian);
    assert_int_equal((uintptr_t)given % sizeof(float), 0);
    return fp4_quantize(dst, src, dtype,
                        &(fp4_quantize_options){FP4_SCALE_FOUR_OVER_SIX, options->tensor_amax,
                                                .rotation = options->rotation});
}

TEST(a_calibration_gives_hessians_and_input_scales)
{
    fp4_statistics statistics = {.calibration = "cal", .gptq = stand_in_for_gptq};

    write_inputs();
    assert_io_ok(quantize_with("in", FP4_LAYOUT_MODELOPT, statistics));
    assert_json_file("out/hf_quant_config.json", "quantization/quant_algo", "'W4A16_NVFP4'");
    assert_shell("! grep -q input_scale out/model.safetensors");

    statistics.quantize_activations = true;
    assert_refused(quantize_with("in", FP4_LAYOUT_MLX, statistics), FP4_ERROR_BAD_REQUEST,
                   "input scales need");
    assert_io_ok(quantize_with("in", FP4_LAYOUT_MODELOPT, statistics));
    assert_quantized_as(UP, 0, &(fp4_quantize_options){.scale_rule = FP4_SCALE_FOUR_OVER_SIX});
    assert_matches(notes, "no Hessian for 1 of 2");
    assert_json_file("out/hf_quant_config.json", "quantization/quant_algo", "'NVFP4'");

    safetensors out = read_safetensors("out/model.safetensors");
    assert_same_float(number_in(out, "model.layers.3.mlp.up_proj.input_scale"), 21.0F / 2688);
    assert_same_float(number_in(out, "model.layers.3.mlp.down_proj.input_scale"), 1);
    free_safetensors(out);

    assert_shell("cp cal in/inputs.safetensors");
    assert_io_ok(quantize_with("in", 0, (fp4_statistics){.calibration = "cal"}));
    assert_shell("test ! -e out/inputs.safetensors");
    assert_quantized_as(UP, 0, &(fp4_quantize_options){.scale_rule = FP4_SCALE_SEARCH});
    out = read_safetensors("out/model.safetensors");
    assert_same_float(number_in(out, "model.layers.3.mlp.up_proj.input_global_scale"), 128);
    free_safetensors(out);

    statistics.weights_only = true;
    assert_refused(quantize_with("in", 0, statistics), FP4_ERROR_BAD_REQUEST, "excludes");
}

static void assert_bad_calibration(array bad, const char *glob)
{
    write_safetensors("bad", (array[]){bad, {DOWN ".hessian", "F32", {COLS, COLS}, hessian}, {0}});
    assert_refused(
        quantize_with(MODEL, 0, (fp4_statistics){.calibration = "bad", .gptq = stand_in_for_gptq}),
        FP4_ERROR_BAD_FILE, text_of("bad: %s %s", bad.name, glob));
}

TEST(statistics_that_cannot_be_right_are_refused_by_name)
{
    static float square[COLS * COLS];

    write_inputs();
    assert_bad_calibration((array){UP ".hessian", "F32", {COLS, COLS}, square}, "is all zeros");
    assert_bad_calibration((array){UP ".hessian", "F32", {COLS / 2, 2 * COLS}, hessian},
                           "does not fit");
    assert_bad_calibration((array){UP ".input_amax", "F32", {1}, square}, "is all zeros");
    square[0] = -1;
    assert_bad_calibration((array){UP ".hessian", "F32", {COLS, COLS}, square}, "holds -1");
    square[0] = INFINITY;
    assert_bad_calibration((array){UP ".input_amax", "F32", {1}, square}, "holds inf");

    write_gguf("i", (array[]){{UP ".in_sum2", "F32", {1, COLS}, square + 1}, {0}});
    assert_refused(quantize_with(MODEL, 0, (fp4_statistics){.imatrix = "i"}), FP4_ERROR_BAD_FILE,
                   "in_sum2 is all zeros");
}

static void assert_bad_imatrix(const char *path, fp4_status status, const char *glob)
{
    assert_refused(quantize_with(MODEL, 0, (fp4_statistics){.imatrix = path}), status, glob);
    assert_shell("test ! -e out");
}

TEST(statistics_that_do_not_fit_are_refused)
{
    write_inputs();
    assert_bad_imatrix("absent", FP4_ERROR_SYSTEM, "absent");
    write_text("text", "Some calibration text, by mistake.");
    assert_bad_imatrix("text", FP4_ERROR_BAD_FILE, "text is neither");
    write_old_imatrix("i", "blk.4.ffn_up.weight", COLS);
    assert_bad_imatrix("i", FP4_ERROR_BAD_REQUEST, "no importance for any");
    write_old_imatrix("i", UP, COLS - 1);
    assert_bad_imatrix("i", FP4_ERROR_BAD_FILE, "has 64 inputs; is it of another model");
    assert_shell("truncate -s -1 i");
    assert_bad_imatrix("i", FP4_ERROR_BAD_FILE, "truncated");
    energies[COLS - 1] = NAN;
    write_old_imatrix("i", UP, COLS);
    assert_bad_imatrix("i", FP4_ERROR_BAD_FILE, "holds nan");

    write_safetensors("half", (array[]){{UP ".input_amax", "F32", {1}, &amax}, {0}});
    assert_refused(quantize_with(MODEL, 0, (fp4_statistics){.calibration = "half"}),
                   FP4_ERROR_BAD_REQUEST, "no input maximum for " DOWN);
    assert_refused(
        quantize_with(MODEL, 0, (fp4_statistics){"cal", "cal", .gptq = stand_in_for_gptq}),
        FP4_ERROR_BAD_REQUEST, "GPTQ takes no importance");
    assert_refused(
        quantize(MODEL, "out", FP4_NVFP4, 0, &(fp4_model_options){.statistics.imatrix = "cal"}),
        FP4_ERROR_BAD_REQUEST, "only with the scale rule 'search'");
    assert_shell("cp cal out");
    assert_refused(quantize_with(MODEL, 0, (fp4_statistics){.imatrix = "out"}),
                   FP4_ERROR_BAD_REQUEST, "out is the input");
}

TEST(a_rotation_is_recorded_and_never_ignored)
{
    const fp4_model_options options = {.rotation = {32, 0x1234567890}};
    fp4_tensor w;

    write_inputs();
    assert_refused(quantize("in", "out", FP4_NVFP4, FP4_LAYOUT_MODELOPT, &options),
                   FP4_ERROR_BAD_REQUEST, "would not apply a rotation");
    assert_io_ok(quantize("in", "first", FP4_NVFP4, 0, &options));
    assert_refused(convert("first", "out", FP4_LAYOUT_COMPRESSED_TENSORS), FP4_ERROR_BAD_REQUEST,
                   "no place for its rotation");
    assert_io_ok(convert("first", "out", FP4_LAYOUT_LIBFP4));
    assert_quantized_as(UP, 0, &(fp4_quantize_options){.rotation = options.rotation});

    fp4_model *model = open_ok("out");
    assert_refused(fp4_entry_load(&w, fp4_model_find(model, UP), 0, &io_error),
                   FP4_ERROR_BAD_REQUEST, "is rotated");
    assert_int_equal(fp4_model_find(model, UP)->rotation.sign_seed, options.rotation.sign_seed);
    fp4_model_close(model);

    assert_io_ok(dequantize("out", "back", FP4_F32));
    const safetensors back = read_safetensors("back/model.safetensors");
    float *original = default_values(UP, ROWS * COLS);
    float restored[ROWS * COLS];
    float noise = 0;
    float signal = 0;
    memcpy(restored, data_of(back, UP, NULL), sizeof restored);
    for (size_t i = 0; i < ROWS * COLS; i++) {
        noise += (restored[i] - original[i]) * (restored[i] - original[i]);
        signal += original[i] * original[i];
    }
    assert_true(noise < 0.011F * signal);
    free(original);
    free_safetensors(back);
}

TEST(weights_under_another_programs_transform_do_not_load)
{
    fp4_tensor w;

    write_inputs();
    assert_io_ok(quantize("in", "out", FP4_NVFP4, 0, NULL));
    write_text("out/config.json", "{\"quantization_config\": {\"transform_config\": {\"a\": 1}}}");

    fp4_model *model = open_ok("out");
    assert_refused(fp4_entry_load_rotated(&w, fp4_model_find(model, UP), 0, &io_error),
                   FP4_ERROR_BAD_REQUEST, "depends on the config's transform_config");
    fp4_model_close(model);
}

#define GATE "model.layers.3.mlp.gate_proj.weight"
#define NORM "model.norm.weight"

/* Quantizes `arrays` in the libfp4 layout, and offers them in place of those of "in". */
static fp4_status replace_with(const array *arrays, fp4_format format, fp4_layout layout)
{
    write_safetensors("floats", arrays);
    assert_io_ok(quantize("floats", "solved", format, FP4_LAYOUT_LIBFP4,
                          &(fp4_model_options){.overwrite = true}));

    fp4_model *solved = open_ok("solved");
    const fp4_status status = quantize_with("in", layout, (fp4_statistics){.replacements = solved});
    fp4_model_close(solved);
    return status;
}

TEST(solved_tensors_replace_the_models_own)
{
    float *values = default_values("other", ROWS * COLS);
    const array gate = {GATE, "F32", {ROWS, COLS}, NULL};
    const array up = {UP, "F32", {ROWS, COLS}, NULL};
    const array down = {DOWN, "F32", {ROWS, COLS}, values};
    float norm[COLS];
    fp4_tensor written;
    fp4_error_stats errors;

    write_safetensors(
        "in",
        (array[]){gate, up, {DOWN, "F32", {ROWS, COLS}, NULL}, {NORM, "F32", {COLS}, NULL}, {0}});
    assert_io_ok(replace_with((array[]){down, {NORM, "F32", {COLS}, values}, {0}}, FP4_NVFP4,
                              FP4_LAYOUT_MODELOPT));
    fp4_model *out = open_ok("out");
    assert_io_ok(fp4_entry_read(norm, fp4_model_find(out, NORM), 0, &io_error));
    assert_memory_equal(norm, values, sizeof norm);
    assert_io_ok(fp4_entry_load(&written, fp4_model_find(out, DOWN), 0, &io_error));
    assert_ok(fp4_measure_error(&errors, &written, values, FP4_F32, NULL));
    assert_true(errors.sqnr_db > 19);
    fp4_tensor_free(&written);
    fp4_model_close(out);

    assert_refused(replace_with((array[]){down, {0}}, FP4_MXFP4, 0), FP4_ERROR_BAD_REQUEST,
                   "down_proj*another format");
    assert_refused(replace_with((array[]){{DOWN, "F32", {COLS, COLS}, NULL}, {0}}, FP4_NVFP4, 0),
                   FP4_ERROR_BAD_REQUEST, "shapes differ");
    assert_refused(replace_with((array[]){down, {NORM, "BF16", {COLS}, NULL}, {0}}, FP4_NVFP4, 0),
                   FP4_ERROR_BAD_REQUEST, "types differ");
    assert_refused(replace_with((array[]){down, {"extra", "F32", {1}, NULL}, {0}}, FP4_NVFP4, 0),
                   FP4_ERROR_BAD_REQUEST, "extra*none of that name");
    assert_refused(replace_with((array[]){up, {0}}, FP4_NVFP4, 0), FP4_ERROR_BAD_REQUEST,
                   "up_proj*not replaced");
    assert_refused(replace_with((array[]){gate, up, {0}}, FP4_NVFP4, FP4_LAYOUT_MLX),
                   FP4_ERROR_BAD_REQUEST, "must be 1");
    free(values);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(importance_comes_from_three_kinds_of_file_under_either_name),
        scratch_test(an_expert_that_got_no_token_weighs_columns_alike),
        scratch_test(a_calibration_gives_hessians_and_input_scales),
        scratch_test(statistics_that_cannot_be_right_are_refused_by_name),
        scratch_test(statistics_that_do_not_fit_are_refused),
        scratch_test(a_rotation_is_recorded_and_never_ignored),
        scratch_test(weights_under_another_programs_transform_do_not_load),
        scratch_test(solved_tensors_replace_the_models_own),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
