/* Reading a model's config: for a runtime, and for settings that change what the weights mean. */
#include "support/models.h"

#define WEIGHT "a.weight:2x32"

static fp4_model *model;

static void assert_number(const char *key, double expected)
{
    double number;

    assert_io_ok(fp4_model_config_number(&number, model, key, &io_error));
    if (number != expected)
        fail_msg("%s is %g, not %g", key, number, expected);
}

static void assert_text(const char *key, const char *expected)
{
    char text[32];

    assert_io_ok(fp4_model_config_text(text, sizeof text, model, key, &io_error));
    assert_string_equal(text, expected);
}

static void assert_no_number(const char *key, const char *glob)
{
    assert_refused(fp4_model_config_number(&(double){0}, model, key, &io_error),
                   FP4_ERROR_BAD_REQUEST, glob);
}

TEST(paths_lead_into_json)
{
    char text[6];

    write_model("{'model_type': 'llama', 'layers': 2, 'tied': true, 'bias': false, 'window': null, "
                "'rope': {'theta': 1e4}, 'kinds': ['full', 'sliding'], 'limit': [0, Infinity, "
                "-Infinity], 'text_config': {'layers': 3, 'heads': 4}}",
                WEIGHT);
    model = open_ok("in");
    assert_number("layers", 2);
    assert_number("text_config.layers", 3);
    assert_number("heads", 4);
    assert_number("tied", 1);
    assert_number("bias", 0);
    assert_number("rope.theta", 10000);
    assert_number("limit.1", HUGE_VAL);
    assert_number("limit.2", -HUGE_VAL);
    assert_text("kinds.1", "sliding");
    assert_no_number("window", "has no window");
    assert_no_number("limit.3", "has no limit.3");
    assert_no_number("layers.x", "has no layers.x");
    assert_no_number("rope", "rope is not a number");
    assert_no_number("model_type", "is not a number");
    assert_refused(fp4_model_config_text(text, sizeof text, model, "layers", &io_error),
                   FP4_ERROR_BAD_REQUEST, "is not text");
    assert_refused(fp4_model_config_text(text, 5, model, "model_type", &io_error), FP4_ERROR_LIMIT,
                   "needs 6 bytes");
    assert_io_ok(fp4_model_config_text(text, 6, model, "model_type", &io_error));
    assert_string_equal(text, "llama");
    assert_status(fp4_model_config_text(text, 6, model, NULL, NULL), FP4_ERROR_NULL_POINTER);
    assert_status(fp4_model_config_number(NULL, model, "layers", NULL), FP4_ERROR_NULL_POINTER);
    assert_status(fp4_model_config_number(&(double){0}, NULL, "layers", NULL),
                  FP4_ERROR_NULL_POINTER);
    fp4_model_close(model);
}

TEST(the_json_is_the_files_own_text)
{
    write_model("\xEF\xBB\xBF{ 'a':  1.50, 'b': NaN }\n", WEIGHT);
    model = open_ok("in");
    assert_string_equal(fp4_model_config_json(model), "{ \"a\":  1.50, \"b\": NaN }\n");
    fp4_model_close(model);

    model = open_ok("in/model.safetensors");
    assert_null(fp4_model_config_json(model));
    assert_no_number("a", "has no a");
    fp4_model_close(model);
    assert_null(fp4_model_config_json(NULL));

    write_model("{'dim': 1}", "tok_embeddings.weight:2x32");
    write_json("in/params.json", "{'dim': 32}");
    model = open_ok("in");
    assert_number("dim", 32);
    fp4_model_close(model);
}

TEST(gguf_keys_may_leave_out_the_architecture)
{
    write_gguf_with("in",
                    "{'general.architecture': 'llama', 'llama.block_count': 30, 'other.width': 1, "
                    "'llama.rope.freq_base': 0.5, 'llama.heads': [9, 3], 'tokenizer.ggml.tokens': "
                    "['a', 'bc', 'def']}",
                    arrays_of(WEIGHT));
    model = open_ok("in");
    assert_null(fp4_model_config_json(model));
    assert_number("llama.block_count", 30);
    assert_number("block_count", 30);
    assert_number("rope.freq_base", 0.5);
    assert_number("heads.1", 3);
    assert_text("general.architecture", "llama");
    assert_text("tokenizer.ggml.tokens.2", "def");
    assert_no_number("heads.2", "has no heads.2");
    assert_no_number("heads", "heads");
    assert_no_number("width", "has no width");
    assert_no_number("block_count.1", "has no");
    fp4_model_close(model);
}

TEST(the_dtype_is_that_of_the_largest_unquantized_tensor)
{
    write_safetensors("in", (array[]){{"a.bias", "F32", {8}, NULL},
                                      {"b.bias", "BF16", {32}, NULL},
                                      {"c.bias", "F16", {8}, NULL},
                                      {"d.weight_packed", "U8", {8, 16}, NULL},
                                      {"d.weight_scale", "U8", {8, 1}, NULL},
                                      {0}});
    model = open_ok("in");
    assert_int_equal(fp4_model_dtype(model), FP4_BF16);
    fp4_model_close(model);
    model = open_ok(unpacked("producers", "quark_mxfp4"));
    assert_int_equal(fp4_model_dtype(model), FP4_F32);
    fp4_model_close(model);
}

static void write_mxfp4(const char *config)
{
    write_model(config, "");
    write_safetensors(
        "in/model.safetensors",
        (array[]){{"a.weight", "U8", {2, 16}, NULL}, {"a.weight_scale", "U8", {2, 1}, NULL}, {0}});
}

static void assert_not_understood(const char *setting)
{
    fp4_tensor tensor;

    assert_refused(dequantize("in", "out", FP4_F32), FP4_ERROR_BAD_REQUEST, setting);
    assert_refused(convert("in", "out", FP4_LAYOUT_LIBFP4), FP4_ERROR_BAD_REQUEST, setting);
    assert_refused(quantize("in", "out", FP4_NVFP4, 0, NULL), FP4_ERROR_BAD_REQUEST, setting);
    model = open_ok("in");
    assert_refused(fp4_entry_load(&tensor, fp4_model_find(model, "a.weight"), 0, &io_error),
                   FP4_ERROR_BAD_REQUEST, setting);
    fp4_model_close(model);
    assert_listing(".", "in");
}

TEST(a_setting_that_is_not_understood_is_refused_by_name)
{
    static const char *const cases[][2] = {
        {"'quark', 'algo_config': [{'name': 'rotation', 'online_r1_rotation': true}]", "rotation"},
        {"'quark', 'algo_config': [{'name': 'awq'}, {'name': 'shuffle'}]", "shuffle"},
        {"'quark', 'global_quant_config': {'weight': {'dtype': 'int4'}}", "dtype"},
        {"'quark', 'layer_quant_config': {'a': {'weight': [{'permute': 1}]}}", "permute"},
        {"'compressed-tensors', 'transform_config': {'config_groups': {'u': {'type': 'hadamard'}}}",
         "transform_config"},
        {"'compressed-tensors', 'sparsity_config': {'format': 'sparse-24-bitmask'}",
         "sparsity_config"},
        {"'fp8', 'hadamard_size': 32", "hadamard_size"},
        {"'fp_quant'", "quant_method fp_quant"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_mxfp4(text_of("{'quantization_config': {'quant_method': %s}}", cases[i][0]));
        assert_not_understood(cases[i][1]);
    }
    write_mxfp4("{'text_config': {'quantization_config': {'quant_method': 'quark', 'twist': 1}}}");
    assert_not_understood("twist");
    write_mxfp4("{}");
    write_json("in/hf_quant_config.json", "{'quantization': {'quant_algo': 'NVFP4', 'twist': 1}}");
    assert_not_understood("twist");
}

TEST(so_is_a_tensor_beside_a_weight_that_no_config_explains)
{
    write_mxfp4("{}");
    write_safetensors("in/rest.safetensors", arrays_of("a.input_rotation:32x32"));
    assert_not_understood("a.input_rotation");
}

TEST(settings_that_are_off_or_already_folded_in_pass)
{
    write_mxfp4(
        "{'quantization_config': {'quant_method': 'quark', 'a': null, 'b': false, 'c': {}, "
        "'algo_config': [{'name': 'rotation', 'r1': true, 'r4': false}, {'name': 'gptq'}]}}");
    assert_io_ok(dequantize("in", "out", FP4_F32));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(paths_lead_into_json),
        scratch_test(the_json_is_the_files_own_text),
        scratch_test(gguf_keys_may_leave_out_the_architecture),
        scratch_test(the_dtype_is_that_of_the_largest_unquantized_tensor),
        scratch_test(a_setting_that_is_not_understood_is_refused_by_name),
        scratch_test(so_is_a_tensor_beside_a_weight_that_no_config_explains),
        scratch_test(settings_that_are_off_or_already_folded_in_pass),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
