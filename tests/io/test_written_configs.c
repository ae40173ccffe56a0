/* The configs and the model card of an output agree with its weights. */
#include "support/models.h"

#include <fnmatch.h>
#include <regex.h>
#include <stdlib.h>
#include <string.h>

#define CONFIG   "out/config.json"
#define SETTINGS "quantization_config/"
#define CARD     "---\nlicense: mit\n---\n# A model\n"

static const fp4_model_options defaults = {0};

/* As compressed-tensors has it: a module's name, or "re:" and an expression for its start. */
static bool is_target(const char *entry, const char *module)
{
    char expression[1024] = "^(";
    regex_t compiled;

    if (strncmp(entry, "re:", 3) != 0)
        return strcmp(entry, module) == 0;
    for (const char *at = entry + 3; *at; at++) {
        const size_t used = strlen(expression);
        const bool is_class = at[0] == '\\' && (at[1] == 'd' || at[1] == 'w');

        if (is_class)
            snprintf(expression + used, sizeof expression - used, "%s",
                     *++at == 'd' ? "[0-9]" : "[[:alnum:]_]");
        else
            snprintf(expression + used, sizeof expression - used, "%c", *at);
    }
    snprintf(expression + strlen(expression), sizeof expression - strlen(expression), ")");
    assert_int_equal(regcomp(&compiled, expression, REG_EXTENDED | REG_NOSUB), 0);

    const bool is_match = regexec(&compiled, module, 0, NULL, 0) == 0;
    regfree(&compiled);
    return is_match;
}

/* As vLLM reads ModelOpt's list: a glob, or any part of the name. */
static bool is_exclusion(const char *entry, const char *module)
{
    return strstr(module, entry) || fnmatch(entry, module, 0) == 0;
}

static bool is_in(const json_t *list, bool (*matches)(const char *, const char *),
                  const char *module)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (matches(json_string_value(json_array_get(list, i)), module))
            return true;
    return false;
}

/* The bits of a module's weights as the output's config has them: 32 if it is in floats. */
static unsigned bits_in_config(const char *module)
{
    json_t *config = json_load_file(CONFIG, 0, NULL);
    const json_t *settings = json_object_get(config, "quantization_config");
    const json_t *ignore = json_object_get(settings, "ignore");
    unsigned bits = 0;
    const char *key;
    json_t *group;

    if (last_written.layout == FP4_LAYOUT_MODELOPT) {
        bits = is_in(ignore, is_exclusion, module) ? 32 : 4;
    } else {
        bits = is_in(ignore, is_target, module) ? 32 : 0;
        json_object_foreach (json_object_get(settings, "config_groups"), key, group) {
            /* `ignore` overrules a target, but only the head may rely on that. */
            if (is_in(json_object_get(group, "targets"), is_target, module) &&
                !(bits == 32 && strcmp(module, "lm_head") == 0))
                bits += (unsigned)json_integer_value(
                    json_object_get(json_object_get(group, "weights"), "num_bits"));
        }
    }
    json_decref(config);
    return bits;
}

static void assert_config_agrees(void)
{
    fp4_model *model = open_ok("out");

    for (size_t i = 0; i < fp4_model_count(model); i++) {
        const fp4_entry *entry = fp4_model_entry(model, i);
        const unsigned bits =
            entry->format ? (unsigned)fp4_format_describe(entry->format)->element_bits : 32;

        if (entry->rank < 2 || strstr(entry->name, "embed"))
            continue;

        /* vLLM asks about a stack under the name of its first expert. */
        const char *module =
            entry->rank == 2
                ? text_of("%.*s", (int)(strlen(entry->name) - strlen(".weight")), entry->name)
                : text_of("%.*s.0.gate_proj", (int)(strrchr(entry->name, '.') - entry->name),
                          entry->name);
        if (bits_in_config(module) != bits)
            fail_msg("%s has %u bits, but %u in the config", module, bits, bits_in_config(module));
    }
    fp4_model_close(model);
}

TEST(the_config_names_exactly_the_packed_modules)
{
    fp4_model_options options = {.selection.exclude = PATTERNS("layers.1")};

    write_family("qwen3_moe", MOE ATTENTION("model.layers.1.") STACKS("model.layers.1.") ATTENTION(
                                  "model.layers.10.") MLP("model.layers.10.") "gate.weight:3x64");
    assert_io_ok(quantize_anew(FP4_MXFP4, FP4_LAYOUT_COMPRESSED_TENSORS, options));
    assert_config_agrees();
    assert_io_ok(quantize_anew(FP4_NVFP4, FP4_LAYOUT_MODELOPT, options));
    assert_config_agrees();
    assert_int_equal(bits_in_config("model.layers.1.self_attn.qkv_proj"), 32);
    assert_int_equal(bits_in_config("model.layers.10.mlp.gate_up_proj"), 4);

    options.mix = MIX({"self_attn", FP4_FP8_ROW});
    assert_io_ok(quantize_anew(FP4_MXFP4, FP4_LAYOUT_COMPRESSED_TENSORS, options));
    assert_config_agrees();
    assert_json_file(CONFIG, SETTINGS "format", "'mixed-precision'");
    assert_json_file(CONFIG, SETTINGS "config_groups/group_0/format", "'mxfp4-pack-quantized'");
}

TEST(modules_are_named_as_readers_rename_them)
{
    write_model("{'model_type': 'gemma3', 'text_config': {}, 'vision_config': {}}",
                ATTENTION("language_model.model.layers.0.") "/ "
                                                            "vision_tower.vision_model.encoder."
                                                            "layers.0.mlp.fc1.weight:8x64");
    assert_io_ok(quantize_anew(FP4_MXFP4, 0, defaults));
    assert_config_agrees();
    assert_int_equal(bits_in_config("model.language_model.layers.0.self_attn.q_proj"), 4);
    assert_int_equal(bits_in_config("model.vision_tower.encoder.layers.0.mlp.fc1"), 32);
    assert_int_equal(bits_in_config("lm_head"), 32);
}

/* vLLM 0.36 builds its layers without their prefix, and raises an error on such a model. */
TEST(a_mixed_paligemma_is_not_written_for_vllm_in_modelopt)
{
    fp4_model_options options = {.reader = FP4_READER_VLLM};

    write_model("{'model_type': 'paligemma', 'text_config': {}, 'vision_config': {}}",
                ATTENTION("language_model.model.layers.0."));
    assert_io_ok(quantize_anew(FP4_NVFP4, FP4_LAYOUT_MODELOPT, options));
    options.mix = MIX({"o_proj", FP4_FP8_ROW});
    assert_refused(quantize_anew(FP4_NVFP4, FP4_LAYOUT_MODELOPT, options), FP4_ERROR_BAD_REQUEST,
                   "has other names");
}

TEST(modelopt_and_mlx_list_each_layer_of_a_mixed_model)
{
    const fp4_model_options options = {.mix = MIX({"o_proj", FP4_MXFP8_E4M3})};
    const char *own = "out/hf_quant_config.json";

    write_family("llama", DECODER);
    assert_io_ok(quantize_anew(FP4_NVFP4, FP4_LAYOUT_MODELOPT, options));
    assert_json_file(CONFIG, SETTINGS "quant_algo", "'MIXED_PRECISION'");
    assert_json_file(CONFIG, SETTINGS "quantized_layers/" LAYER_0 "self_attn.o_proj/quant_algo",
                     "'MXFP8'");
    assert_json_file(own, "quantization/quant_algo", "'MIXED_PRECISION'");
    assert_json_file(own, "quantization/quantized_layers/" LAYER_0 "mlp.up_proj",
                     "{'quant_algo':'W4A16_NVFP4','group_size':16}");
    assert_json_file(own, "quantization/quantized_layers/lm_head", "absent");
    assert_io_ok(dequantize("out", "back", FP4_F32));
    assert_listing("back", ".fp4-manifest config.json model.safetensors");
    assert_json_file("back/config.json", "", "{'model_type':'llama'}");

    assert_io_ok(quantize_anew(FP4_MXFP4, FP4_LAYOUT_MLX, options));
    assert_json_file(CONFIG, "quantization",
                     "{'group_size':32,'bits':4,'mode':'mxfp4','" LAYER_0
                     "self_attn.o_proj':{'group_size':32,'bits':8,'mode':'mxfp8'}}");
}

TEST(mistrals_settings_go_into_params_json)
{
    assert_shell("mkdir in");
    write_safetensors("in/consolidated.safetensors",
                      arrays_of("tok_embeddings.weight:8x64 output.weight:8x64 layers.0. "
                                "attention.wq.weight:64x64 feed_forward.w2.weight:64x64"));
    write_json("in/params.json", "{'dim': 64}");
    assert_io_ok(quantize_anew(FP4_NVFP4, 0, defaults));
    assert_int_equal(last_written.readers, 1U << FP4_READER_VLLM);
    assert_listing("out", ".fp4-manifest consolidated.safetensors params.json");
    assert_json_file("out/params.json", "dim", "64");
    assert_json_file("out/params.json", SETTINGS "quant_method", "'compressed-tensors'");
    assert_shell("cp out/params.json " CONFIG);
    assert_int_equal(bits_in_config("model.layers.0.mlp.down_proj"), 4);
    assert_int_equal(bits_in_config("model.layers.0.self_attn.q_proj"), 32);
    assert_io_ok(dequantize("out", "back", FP4_F32));
    assert_json_file("back/params.json", "", "{'dim':64}");
}

TEST(a_packed_head_is_untied)
{
    const fp4_model_options with_head = {.selection.also = PATTERNS("lm_head")};

    write_model("{'model_type': 'llama', 'tie_word_embeddings': true, 'text_config': "
                "{'tie_word_embeddings': true}}",
                DECODER);
    assert_io_ok(quantize_anew(FP4_MXFP4, 0, defaults));
    assert_json_file(CONFIG, "tie_word_embeddings", "true");
    assert_io_ok(quantize_anew(FP4_MXFP4, 0, with_head));
    assert_json_file(CONFIG, "tie_word_embeddings", "false");
    assert_json_file(CONFIG, "text_config/tie_word_embeddings", "false");
    assert_int_equal(bits_in_config("lm_head"), 4);

    write_family("llama", EMBEDDING MLP(LAYER_0));
    assert_refused(quantize_anew(FP4_MXFP4, 0, with_head), FP4_ERROR_BAD_REQUEST,
                   "tied to the embeddings");
}

/* The card must be the original, and then one section that matches the glob. */
static void assert_card(const char *folder, const char *glob)
{
    size_t size;
    char *card = read_file(&size, text_of("%s/README.md", folder));

    assert_memory_equal(card, CARD, strlen(CARD));
    assert_matches(card, glob);
    assert_shell("test $(grep -c '^## Quantization' %s/README.md) = 1", folder);
    free(card);
}

TEST(the_model_card_has_one_section_that_is_up_to_date)
{
    write_family("llama", DECODER);
    write_text("in/README.md", CARD);
    assert_io_ok(quantize("in", "fp8", FP4_FP8_ROW, FP4_LAYOUT_COMPRESSED_TENSORS, NULL));
    assert_card("fp8", "fp8_row: 7*'standard'*compressed-tensors");
    assert_io_ok(
        quantize("fp8", "out", FP4_NVFP4, 0, &(fp4_model_options){.scale_rule = FP4_SCALE_SEARCH}));
    assert_card("out", "nvfp4: 7*'search'*Loads in transformers*Loads in vllm");
    assert_shell("! grep -q fp8_row out/README.md");
    assert_io_ok(convert("out", "converted", FP4_LAYOUT_MODELOPT));
    assert_card("converted", "nvfp4: 7*modelopt\n- Loads in vllm");
    assert_io_ok(dequantize("converted", "back", FP4_F32));
    assert_shell("cmp in/README.md back/README.md");
}

TEST(a_card_may_be_empty_or_have_windows_line_ends)
{
    write_family("llama", DECODER);
    write_text("in/README.md", "");
    assert_io_ok(quantize_anew(FP4_MXFP4, 0, defaults));
    assert_shell("grep -q 'mxfp4: 7' out/README.md");

    /* As Git checks it out on Windows. */
    assert_shell("awk '{printf \"%%s\\r\\n\", $0}' out/README.md >card && mv card out/README.md");
    assert_io_ok(dequantize("out", "back", FP4_F32));
    assert_shell("test -f back/README.md && test ! -s back/README.md");
}

TEST(a_model_can_be_loaded_without_its_head)
{
    write_family("newer_than_the_table",
                 HEAD ATTENTION("trunk.layers.0.") ATTENTION("trunk.layers.1."));
    assert_io_ok(quantize_anew(FP4_MXFP4, 0,
                               (fp4_model_options){.selection.exclude = PATTERNS("layers.1")}));
    assert_config_agrees();
    assert_int_equal(bits_in_config("layers.0.self_attn.q_proj"), 4);
    assert_int_equal(bits_in_config("layers.1.self_attn.q_proj"), 32);
}

TEST(shorter_names_never_reach_another_part_of_the_model)
{
    static const char *const others[] = {"vision_model.layers.0.", "model.layers.0."};

    for (size_t i = 0; i < COUNT_OF(others); i++) {
        write_model("{'model_type': 'newer_than_the_table', 'vision_config': {}}",
                    text_of(ATTENTION("text_model.layers.0.") ATTENTION("%s"), others[i]));
        assert_io_ok(quantize_anew(FP4_MXFP4, 0, defaults));
        assert_types("out", "text_model.*", "mxfp4");
        assert_config_agrees();
        assert_int_equal(bits_in_config("layers.0.self_attn.q_proj") % 32, 0);
    }
}

TEST(the_expression_matches_a_head_only_if_that_is_ignored)
{
    write_family("llama", DECODER);
    assert_io_ok(quantize_anew(FP4_MXFP4, 0, defaults));
    assert_shell("grep -qF '|lm_[h]ead$' " CONFIG);
    assert_json_file(CONFIG, SETTINGS "ignore/0", "'lm_head'");
    assert_io_ok(
        quantize_anew(FP4_MXFP4, 0, (fp4_model_options){.mix = MIX({"lm_head", FP4_FP8_ROW})}));
    assert_int_equal(bits_in_config("lm_head"), 8);
}

TEST(a_head_is_untied_wherever_the_language_models_settings_are)
{
    write_model("{'model_type': 'llama', 'llm_config': {'tie_word_embeddings': true}, "
                "'thinker_config': {'text_config': {'tie_word_embeddings': true}}}",
                DECODER);
    assert_io_ok(
        quantize_anew(FP4_MXFP4, 0, (fp4_model_options){.selection.also = PATTERNS("lm_head")}));
    assert_json_file(CONFIG, "llm_config/tie_word_embeddings", "false");
    assert_json_file(CONFIG, "thinker_config/text_config/tie_word_embeddings", "false");
}

TEST(transformers_cannot_tie_a_head_to_an_fp8_embedding)
{
    const fp4_model_options options = {.mix = MIX({"embed_tokens", FP4_FP8_ROW}),
                                       .reader = FP4_READER_TRANSFORMERS};

    write_model("{'model_type': 'llama', 'tie_word_embeddings': true}", EMBEDDING MLP(LAYER_0));
    assert_refused(quantize_anew(FP4_NVFP4, 0, options), FP4_ERROR_BAD_REQUEST,
                   "cannot tie the head");
    assert_io_ok(quantize_anew(FP4_NVFP4, 0, (fp4_model_options){.mix = options.mix}));
    assert_int_equal(last_written.readers, 0);
    write_model("{'model_type': 'llama', 'tie_word_embeddings': true}", DECODER);
    assert_io_ok(quantize_anew(FP4_NVFP4, 0, options));
    write_model("{'model_type': 'llama', 'tie_word_embeddings': false}", EMBEDDING MLP(LAYER_0));
    assert_io_ok(quantize_anew(FP4_NVFP4, 0, options));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(the_config_names_exactly_the_packed_modules),
        scratch_test(modules_are_named_as_readers_rename_them),
        scratch_test(a_mixed_paligemma_is_not_written_for_vllm_in_modelopt),
        scratch_test(modelopt_and_mlx_list_each_layer_of_a_mixed_model),
        scratch_test(mistrals_settings_go_into_params_json),
        scratch_test(a_packed_head_is_untied),
        scratch_test(the_model_card_has_one_section_that_is_up_to_date),
        scratch_test(a_card_may_be_empty_or_have_windows_line_ends),
        scratch_test(a_model_can_be_loaded_without_its_head),
        scratch_test(shorter_names_never_reach_another_part_of_the_model),
        scratch_test(the_expression_matches_a_head_only_if_that_is_ignored),
        scratch_test(a_head_is_untied_wherever_the_language_models_settings_are),
        scratch_test(transformers_cannot_tie_a_head_to_an_fp8_embedding),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
