/* Reading the checkpoints of other producers, against what their own code decodes. */
#include "support/models.h"

#include <stdlib.h>
#include <string.h>

#define UP     LAYER_0 "mlp.up_proj.weight"
#define DOWN   LAYER_0 "mlp.down_proj.weight"
#define OUTPUT "out/model.safetensors"

typedef struct checkpoint {
    const char *name;
    const char *layout;
    const char *formats; /* of its quantized weights, in the order of their names */
    double tolerance;    /* relative */
} checkpoint;

static const checkpoint checkpoints[] = {
    {"comfy_mxfp8", "comfyui", "mxfp8_e4m3 fp8_tensor", 0},
    {"comfy_nvfp4", "comfyui", "nvfp4", 0},
    {"comfy_nvfp4_header", "comfyui", "nvfp4 fp8_tensor", 0},
    {"ct_fp8_block", "compressed-tensors", "fp8_128x128 fp8_128x128", 0},
    {"ct_fp8_channel", "compressed-tensors", "fp8_row", 0},
    {"ct_fp8_tensor", "compressed-tensors", "fp8_tensor", 0},
    {"ct_mixed", "compressed-tensors", "fp8_row nvfp4", 0x1p-8},
    {"ct_mxfp8", "compressed-tensors", "mxfp8_e4m3", 0},
    {"deepseek_v4", "fp8", "fp8_128x128 fp8_128x128 mxfp4", 0},
    {"deepseek_v41", "fp8", "mxfp8_e4m3 mxfp4 mxfp8_e4m3", 0},
    {"fp8_block", "fp8", "fp8_128x128 fp8_128x128", 0},
    {"fp8_mistral", "fp8", "fp8_tensor", 0},
    {"fp8_tensor", "fp8", "fp8_tensor", 0},
    {"modelopt_fp8", "modelopt", "fp8_tensor", 0},
    {"modelopt_fp8_block", "modelopt", "fp8_128x128", 0},
    {"modelopt_fp8_channel", "modelopt", "fp8_row", 0},
    {"modelopt_mixed", "modelopt", "fp8_tensor nvfp4", 0},
    {"modelopt_mxfp8", "modelopt", "mxfp8_e4m3", 0},
    {"modelopt_stacked", "modelopt", "nvfp4 nvfp4", 0},
    {"modelopt_stacked_transposed", "modelopt", "nvfp4 nvfp4", 0},
    {"modelopt_w4a8", "modelopt", "nvfp4", 0},
    {"quark_fp8", "quark", "fp8_tensor", 0},
    {"quark_fp8_channel", "quark", "fp8_row", 0},
    {"quark_mxfp4", "quark", "mxfp4", 0},
    {"quark_nvfp4", "quark", "nvfp4", 0},
    {"torchao_fp8", "torchao", "fp8_tensor fp8_row", 0},
    {"torchao_mxfp4", "torchao", "mxfp4 mxfp4", 0},
    {"torchao_mxfp8", "torchao", "mxfp8_e4m3 mxfp8_e4m3", 0},
    {"torchao_nvfp4", "torchao", "nvfp4 nvfp4", 0},
    {"torchao_nvfp4_swizzled", "torchao", "nvfp4", 0},
};

static const char *folder(const char *name)
{
    return unpacked("producers", name);
}

/* `file` is such as "fp8_block.expected". The caller frees the result. */
static float *expected_values(const char *file, const char *name, size_t *count)
{
    const safetensors expected = read_safetensors(folder(file));
    float *values = floats_in(expected, name, count);

    free_safetensors(expected);
    return values;
}

static void assert_near(const char *file, const char *name, float actual, float expected,
                        double tolerance)
{
    if (!(fabs((double)actual - (double)expected) <= tolerance * fabs((double)expected)))
        fail_msg("%s: %s has %.9g, not %.9g", file, name, (double)actual, (double)expected);
}

static void assert_dequantizes_to(const char *in, const char *file, double tolerance)
{
    const safetensors expected = read_safetensors(folder(file));
    const char *name;
    json_t *description;

    assert_io_ok(dequantize(in, "floats", FP4_F32));
    assert_shell(
        "mv floats/*.safetensors result && ! grep -qs quant floats/*.json && rm -r floats");

    const safetensors result = read_safetensors("result");
    json_object_foreach (expected.header, name, description) {
        size_t count;

        if (name[0] == '_')
            continue;
        float *wanted = floats_in(expected, name, &count);
        float *actual = floats_in(result, name, &count);
        assert_true(json_equal(json_object_get(description, "shape"),
                               json_object_get(json_object_get(result.header, name), "shape")));
        for (size_t i = 0; i < count; i++)
            assert_near(file, name, actual[i], wanted[i], tolerance);
        free(wanted);
        free(actual);
    }
    json_object_foreach (result.header, name, description) {
        if (name[0] != '_' && !strstr(name, "norm") && !json_object_get(expected.header, name))
            fail_msg("%s: %s is left over", file, name);
    }
    free_safetensors(result);
    free_safetensors(expected);
}

TEST(each_weight_has_its_format_and_layout)
{
    for (const checkpoint *c = checkpoints; c < checkpoints + COUNT_OF(checkpoints); c++) {
        fp4_model *model = open_ok(folder(c->name));
        const char *formats = c->name;

        for (size_t i = 0; i < fp4_model_count(model); i++) {
            const fp4_entry *entry = fp4_model_entry(model, i);

            if (strcmp(entry->name, "model.norm.weight") == 0)
                continue;
            formats = text_of("%s %s", formats, entry->type);
            assert_int_not_equal(entry->format, 0);
            assert_string_equal(fp4_layout_name(entry->layout), c->layout);
            assert_io_ok(fp4_entry_validate(entry, &io_error));
        }
        assert_string_equal(formats, text_of("%s %s", c->name, c->formats));
        fp4_model_close(model);
    }
}

static void assert_loads(const checkpoint *c, const fp4_model *model, const fp4_entry *entry)
{
    const size_t each = entry->rows * entry->cols;
    size_t count;
    float *expected = expected_values(text_of("%s.expected", c->name), entry->name, &count);
    float *actual = decode(model, entry->name);

    assert_int_equal(count, entry->experts * each);
    for (size_t i = 0; i < count; i++) {
        const size_t turned =
            i / each * each + i % entry->cols * entry->rows + i % each / entry->cols;
        assert_near(c->name, entry->name, actual[i], expected[entry->is_transposed ? turned : i],
                    c->tolerance);
    }
    free(expected);
    free(actual);
}

TEST(a_runtime_loads_the_producers_values)
{
    for (const checkpoint *c = checkpoints; c < checkpoints + COUNT_OF(checkpoints); c++) {
        fp4_model *model = open_ok(folder(c->name));

        for (size_t i = 0; i < fp4_model_count(model); i++)
            if (fp4_model_entry(model, i)->format)
                assert_loads(c, model, fp4_model_entry(model, i));
        fp4_model_close(model);
    }
}

TEST(dequantizing_gives_the_producers_values)
{
    for (const checkpoint *c = checkpoints; c < checkpoints + COUNT_OF(checkpoints); c++)
        assert_dequantizes_to(folder(c->name), text_of("%s.expected", c->name), c->tolerance);
}

TEST(converting_keeps_the_producers_values)
{
    for (const checkpoint *c = checkpoints; c < checkpoints + COUNT_OF(checkpoints); c++) {
        /* Its inputs are FP8 under NVFP4 weights, which no config of ours can say. */
        if (strcmp(c->name, "modelopt_w4a8") == 0) {
            assert_refused(convert(folder(c->name), c->name, FP4_LAYOUT_LIBFP4),
                           FP4_ERROR_BAD_REQUEST, "no place for its input scale");
            continue;
        }
        assert_io_ok(convert(folder(c->name), c->name, FP4_LAYOUT_LIBFP4));
        assert_dequantizes_to(c->name, text_of("%s.expected", c->name), c->tolerance);
    }
}

TEST(padding_is_read_as_part_of_the_weight)
{
    const char *name = "blocks.0.attn.to_q.weight";
    float padded[32][48] = {{0}};
    size_t count;
    float *corner = expected_values("comfy_nvfp4_padded.expected", name, &count);

    for (size_t i = 0; i < count; i++)
        padded[i / 40][i % 40] = corner[i];
    assert_decodes_to(folder("comfy_nvfp4_padded"), name, (const float *)padded,
                      sizeof padded / sizeof(float));
    free(corner);
}

TEST(the_scales_of_columns_are_folded_in_or_refused)
{
    static const char *const names[] = {"modelopt_awq", "comfy_nvfp4_prescale"};

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        fp4_model *model = open_ok(folder(names[i]));
        fp4_tensor tensor;

        assert_refused(fp4_entry_load(&tensor, fp4_model_entry(model, 0), 0, &io_error),
                       FP4_ERROR_BAD_REQUEST, "inputs scaled first");
        fp4_model_close(model);
        assert_refused(convert(folder(names[i]), "out", FP4_LAYOUT_LIBFP4), FP4_ERROR_BAD_REQUEST,
                       "columns would be lost");
        assert_dequantizes_to(folder(names[i]), text_of("%s.folded", names[i]), 0);
    }
}

TEST(what_cannot_be_decoded_is_refused_by_name)
{
    static const char *const cases[][2] = {
        {"ct_int8_channel", "up_proj.weight_scale*does not read"},
        {"fp8_block_stacked", "blocks of 16 x 32"}};

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_refused(dequantize(folder(cases[i][0]), "out", FP4_F32), FP4_ERROR_BAD_REQUEST,
                       cases[i][1]);
        assert_refused(quantize(folder(cases[i][0]), "out", FP4_MXFP4, 0, NULL),
                       FP4_ERROR_BAD_REQUEST, cases[i][1]);
    }
    assert_listing(".", "");
}

TEST(comfyuis_list_of_layers_is_never_copied)
{
    write_raw_safetensors("in",
                          "{'__metadata__': {'_quantization_metadata': '{}'}, 'a.weight': "
                          "{'dtype': 'F32', 'shape': [1, 32], 'data_offsets': [0, 128]}}",
                          128);
    assert_io_ok(quantize("in", "out", FP4_NVFP4, FP4_LAYOUT_MODELOPT, NULL));
    assert_types("out", "*", "nvfp4");
}

TEST(input_scales_survive_conversion)
{
    const safetensors torchao =
        read_safetensors(folder("torchao_nvfp4_swizzled/model.safetensors"));

    assert_io_ok(convert(folder("torchao_nvfp4_swizzled"), "out", FP4_LAYOUT_MODELOPT));
    assert_floats(OUTPUT, LAYER_0 "mlp.up_proj.input_scale",
                  &(float){number_in(torchao, LAYER_0 "mlp.up_proj._weight_act_per_tensor_scale")},
                  1);
    free_safetensors(torchao);

    write_model("{'quantization_config': {'quant_method': 'quark'}}", "");
    write_safetensors("in/model.safetensors",
                      (array[]){{"a.weight", "U8", {2, 8}, NULL},
                                {"a.weight_scale", "F8_E4M3", {2, 1}, NULL},
                                {"a.weight_scale_2", "F32", {1}, &(float){2}},
                                {"a.input_scale_2", "F32", {1}, &(float){0.125F}},
                                {0}});
    assert_io_ok(convert("in", "ct", FP4_LAYOUT_COMPRESSED_TENSORS));
    assert_floats("ct/model.safetensors", "a.input_global_scale", &(float){8}, 1);
    assert_shell("! grep -q input_scale_2 ct/model.safetensors");
}

TEST(eight_bit_weights_are_decoded_and_quantized)
{
    static const struct {
        const char *folder;
        const char *name;
        size_t rows;
    } cases[] = {{"ct_mxfp8", UP, 5},
                 {"torchao_mxfp8", UP, 34},
                 {"torchao_fp8", UP, 6},
                 {"torchao_fp8", DOWN, 5}};

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        size_t count;
        float *values =
            expected_values(text_of("%s.expected", cases[i].folder), cases[i].name, &count);

        round_through(values, FP4_NVFP4, cases[i].rows, count / cases[i].rows, NULL);
        assert_io_ok(quantize(folder(cases[i].folder), "out", FP4_NVFP4, FP4_LAYOUT_LIBFP4,
                              &(fp4_model_options){.overwrite = true}));
        assert_decodes_to("out", cases[i].name, values, count);
        free(values);
    }
}

TEST(each_tile_of_block_fp8_has_its_own_scale)
{
    enum {
        ROWS = 130,
        COLS = 256,
        COUNT = ROWS * COLS
    };
    static const float scales[2][2] = {{0x1p-9F, 0x1.8p-8F}, {0x1p-7F, 0x1.4p-10F}};
    static uint8_t codes[COUNT];
    static float values[COUNT];

    /* The E4M3 codes from 0x38 are 1, 1.125 and so on. */
    for (size_t i = 0; i < COUNT; i++) {
        codes[i] = (uint8_t)(0x38 + i % 7);
        values[i] = (1 + (float)(i % 7) / 8) * scales[i / COLS / 128][i % COLS / 128];
    }
    write_model("{'model_type': 'llama', 'quantization_config': {'quant_method': 'fp8', "
                "'weight_block_size': [128, 128]}}",
                "");
    write_safetensors("in/model.safetensors", (array[]){{DOWN, "F8_E4M3", {ROWS, COLS}, codes},
                                                        {DOWN "_scale_inv", "F32", {2, 2}, scales},
                                                        {0}});
    assert_io_ok(quantize("in", "out", FP4_NVFP4, FP4_LAYOUT_MODELOPT, NULL));
    round_through(values, FP4_NVFP4, ROWS, COLS, NULL);
    assert_decodes_to("out", DOWN, values, COUNT);
    assert_shell("! grep -q 'weight_block_size\\|scale_inv' out/*");
}

TEST(a_mixed_source_keeps_its_four_bit_weights)
{
    const fp4_model_options options = {.selection.also = PATTERNS("engram.embed")};
    const char *expert = "layers.0.ffn.experts.0.w1.weight";
    const char *table = "layers.1.engram.embed.weight";
    size_t count;

    assert_io_ok(quantize(folder("deepseek_v41"), "out", FP4_MXFP4, FP4_LAYOUT_LIBFP4, &options));

    float *values = expected_values("deepseek_v41.expected", expert, &count);
    assert_decodes_to("out", expert, values, count);
    free(values);
    values = expected_values("deepseek_v41.expected", table, &count);
    round_through(values, FP4_MXFP4, 5, 64, NULL);
    assert_decodes_to("out", table, values, count);
    free(values);

    assert_refused(quantize(folder("deepseek_v41"), "again", FP4_IF4, 0, &options),
                   FP4_ERROR_BAD_REQUEST, "already quantized*w1.weight, in mxfp4");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(each_weight_has_its_format_and_layout),
        scratch_test(a_runtime_loads_the_producers_values),
        scratch_test(dequantizing_gives_the_producers_values),
        scratch_test(converting_keeps_the_producers_values),
        scratch_test(padding_is_read_as_part_of_the_weight),
        scratch_test(the_scales_of_columns_are_folded_in_or_refused),
        scratch_test(what_cannot_be_decoded_is_refused_by_name),
        scratch_test(comfyuis_list_of_layers_is_never_copied),
        scratch_test(input_scales_survive_conversion),
        scratch_test(eight_bit_weights_are_decoded_and_quantized),
        scratch_test(each_tile_of_block_fp8_has_its_own_scale),
        scratch_test(a_mixed_source_keeps_its_four_bit_weights),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
