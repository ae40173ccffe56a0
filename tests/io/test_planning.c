/* Which format each tensor gets: roles, patterns, fused groups, mixed precision and dry runs. */
#include "support/models.h"

#include <stdlib.h>
#include <string.h>

#define OUTPUT "out/model.safetensors"
#define TOWER  "vision_tower.encoder.layers.0."

#define EXPERT(layer, number)                                                                      \
    " " layer "mlp.experts." number                                                                \
    ". gate_proj.weight:32x64 up_proj.weight:32x64 down_proj.weight:64x32 "

#define MULTIMODAL_CONFIG                                                                          \
    "{'model_type': 'newer_than_the_table', 'vision_config': {}, 'text_config': "                  \
    "{'num_hidden_layers': 1, 'num_nextn_predict_layers': 1}}"

static const fp4_model_options defaults = {0};

static const struct {
    const char *name;
    const char *role;
} matrices[] = {
    {LAYER_0 "self_attn.q_proj.weight", "linear"},
    {LAYER_0 "self_attn.kv_a_proj_with_mqa.weight", "linear"},
    {LAYER_0 "mlp.shared_experts.down_proj.weight", "linear"},
    {LAYER_0 "mlp.fc1.weight", "linear"},
    {LAYER_0 "mlp.gate.weight", "router"},
    {LAYER_0 "mlp.shared_expert_gate.weight", "router"},
    {LAYER_0 "mlp.gate.dense.weight", "router"},
    {LAYER_0 "moe.experts.0.gate.weight", "other"},
    {"model.mtp0.layers.0.mlp.up_proj.weight", "draft"},
    {"draft_model.layers.0.mlp.up_proj.weight", "draft"},
    {LAYER_0 "self_attn.indexer.wq_b.weight", "indexer"},
    {LAYER_0 "mixer.dt_proj.weight", "other"},
    {LAYER_0 "mystery.weight", "other"},
    {"model.layers.1.self_attn.o_proj.weight", "draft"},
    {"model.layers.1.eh_proj.weight", "draft"},
    {"mtp.layers.0.mlp.down_proj.weight", "draft"},
    {"model.embed_tokens.weight", "embedding"},
    {"model.codes.embed_tokens.3.weight", "embedding"},
    {"lm_head.weight", "head"},
    {"lm_heads.2.weight", "head"},
    {TOWER "mlp.fc1.weight", "tower"},
    {"vision_tower.position_embedding.weight", "embedding"},
    {"audio_tower.layers.0.fc2.weight", "tower"},
    {"multi_modal_projector.linear_1.weight", "tower"},
    {"eyes.blocks.0.attn.qkv.weight", "tower"},
};

static void write_multimodal_model(void)
{
    const char *words = "";

    for (size_t i = 0; i < COUNT_OF(matrices); i++)
        words = text_of("%s %s:8x64", words, matrices[i].name);
    write_model(MULTIMODAL_CONFIG, words);
}

TEST(only_the_language_models_linear_layers_are_quantized)
{
    write_multimodal_model();
    assert_io_ok(quantize_anew(FP4_MXFP4, 0, defaults));

    fp4_model *model = open_ok("in");
    for (size_t i = 0; i < COUNT_OF(matrices); i++) {
        const char *name = matrices[i].name;
        const char *role = fp4_role_name(fp4_model_find(model, name)->role);

        assert_string_equal(text_of("%s: %s", name, role),
                            text_of("%s: %s", name, matrices[i].role));
        assert_types("out", name, strcmp(role, "linear") == 0 ? "mxfp4" : "F32");
    }
    fp4_model_close(model);
}

TEST(the_rest_can_be_asked_for)
{
    write_multimodal_model();
    assert_io_ok(quantize_anew(
        FP4_MXFP4, FP4_LAYOUT_LIBFP4,
        (fp4_model_options){.selection.also = PATTERNS("vision_tower", "indexer", "lm_head")}));
    assert_types("out", TOWER "*", "mxfp4");
    assert_types("out", "*indexer*", "mxfp4");
    assert_types("out", "lm_head.weight", "mxfp4");
    assert_types("out", "*q_proj*", "mxfp4");
    assert_types("out", "*position_embedding*", "F32");
    assert_types("out", "audio_tower*", "F32");

    assert_io_ok(quantize_anew(FP4_MXFP4, FP4_LAYOUT_LIBFP4,
                               (fp4_model_options){.selection.include = PATTERNS("mtp", "fc1")}));
    assert_types("out", "mtp.*", "mxfp4");
    assert_types("out", LAYER_0 "mlp.fc1.weight", "mxfp4");
    assert_types("out", TOWER "*", "F32");
    assert_types("out", "*q_proj*", "F32");

    assert_io_ok(quantize_anew(
        FP4_MXFP4, FP4_LAYOUT_LIBFP4,
        (fp4_model_options){.mix = MIX({"audio_tower", FP4_FP8_ROW}, {"fc1", FP4_NVFP4})}));
    assert_types("out", "audio_tower*", "fp8_row");
    assert_types("out", LAYER_0 "mlp.fc1.weight", "nvfp4");
    assert_types("out", TOWER "*", "F32");

    assert_refused(quantize_anew(FP4_MXFP4, 0,
                                 (fp4_model_options){.selection.also = PATTERNS("indexer"),
                                                     .reader = FP4_READER_VLLM}),
                   FP4_ERROR_BAD_REQUEST, "vllm needs routers and indexers in floats");
}

TEST(a_model_that_is_all_tower_is_quantized)
{
    write_family("newer_than_the_table", TOWER " mlp.fc1.weight:8x64 mystery.weight:8x64");
    assert_io_ok(quantize_anew(FP4_MXFP4, 0, defaults));
    assert_types("out", "*fc1*", "mxfp4");
    assert_types("out", "*mystery*", "F32");
}

TEST(a_layer_with_an_unknown_tensor_is_packed_only_in_our_own_layout)
{
    write_family("llama", DECODER "down_proj.alpha:64 up_proj.bias:128");
    assert_io_ok(quantize_anew(FP4_MXFP4, 0, defaults));
    assert_types("out", "*down_proj*", "F32");
    assert_types("out", "*up_proj.weight", "mxfp4");
    assert_io_ok(quantize_anew(FP4_MXFP4, FP4_LAYOUT_LIBFP4, defaults));
    assert_types("out", "*down_proj.weight", "mxfp4");
    assert_io_ok(dequantize("out", "back", FP4_F32));
    assert_refused(convert("out", "mlx", FP4_LAYOUT_MLX), FP4_ERROR_BAD_REQUEST, "of unknown use");
}

static float largest_in(const char *module, size_t count)
{
    float *values = default_values(text_of("%s.weight", module), count);
    const float largest = largest_of(values, count);

    free(values);
    return largest;
}

TEST(siblings_with_one_input_share_a_tensor_scale)
{
    /* The last two read something else: a block's inner values, and fewer of them. */
    static const char *const leaves[] = {"q_proj",   "k_proj", "b_proj",
                                         "f_a_proj", "o_proj", "g_proj"};
    float largest[COUNT_OF(leaves)];

    write_family(
        "newer_than_the_table", LAYER_0
        "attn. q_proj.weight:8x64 k_proj.weight:8x64 b_proj.weight:8x64 f_a_proj.weight:8x64 "
        "o_proj.weight:8x64 g_proj.weight:16x32" ATTENTION("model.layers.1."));
    assert_io_ok(quantize_anew(FP4_NVFP4, FP4_LAYOUT_MODELOPT, defaults));
    for (size_t i = 0; i < COUNT_OF(leaves); i++)
        largest[i] = largest_in(text_of(LAYER_0 "attn.%s", leaves[i]), 512);
    for (size_t i = 0; i < COUNT_OF(leaves); i++)
        assert_floats(OUTPUT, text_of(LAYER_0 "attn.%s.weight_scale_2", leaves[i]),
                      &(float){(i < 4 ? largest_of(largest, 4) : largest[i]) / (6 * 448)}, 1);
}

TEST(a_fused_group_is_quantized_whole_or_not_at_all)
{
    const fp4_model_options without_v = {.selection.exclude = PATTERNS("v_proj")};

    write_family("llama", DECODER);
    assert_io_ok(quantize_anew(FP4_NVFP4, 0, without_v));
    assert_int_equal(assert_types("out", "*.[qkv]_proj.weight", "F32"), 3);
    assert_types("out", "*o_proj*", "nvfp4");
    assert_matches(notes, "2 more weights stay in floats");

    assert_io_ok(
        quantize_anew(FP4_NVFP4, 0, (fp4_model_options){.mix = MIX({"up_proj", FP4_FP8_ROW})}));
    assert_types("out", "*gate_proj*", "fp8_row");
    assert_types("out", "*down_proj*", "nvfp4");

    /* No reader of our own layout fuses anything. */
    assert_io_ok(quantize_anew(FP4_NVFP4, FP4_LAYOUT_LIBFP4, without_v));
    assert_types("out", "*.[qk]_proj.weight", "nvfp4");

    write_family("qwen3_moe", MOE);
    assert_io_ok(quantize_anew(FP4_MXFP4, 0,
                               (fp4_model_options){.selection.exclude = PATTERNS("down_proj")}));
    assert_int_equal(assert_types("out", "*experts*", "F32"), 2);
}

static void assert_rounded(const char *name, fp4_format format, size_t rows, size_t cols)
{
    float *values = default_values(name, rows * cols);

    round_through(values, format, rows, cols, NULL);
    assert_types("out", name, fp4_format_describe(format)->name);
    assert_decodes_to("out", name, values, rows * cols);
    free(values);
}

TEST(each_layout_mixes_the_formats_that_it_holds)
{
    static const struct {
        fp4_layout layout;
        fp4_format main;
        fp4_format other;
    } cases[] = {
        {FP4_LAYOUT_COMPRESSED_TENSORS, FP4_MXFP4, FP4_FP8_128X128},
        {FP4_LAYOUT_COMPRESSED_TENSORS, FP4_MXFP4, FP4_FP8_TENSOR},
        {FP4_LAYOUT_COMPRESSED_TENSORS, FP4_MXFP4, FP4_FP8_ROW},
        {FP4_LAYOUT_COMPRESSED_TENSORS, FP4_MXFP4, FP4_MXFP8_E4M3},
        {FP4_LAYOUT_MODELOPT, FP4_NVFP4, FP4_FP8_128X128},
        {FP4_LAYOUT_MODELOPT, FP4_NVFP4, FP4_FP8_TENSOR},
        {FP4_LAYOUT_MODELOPT, FP4_NVFP4, FP4_FP8_ROW},
        {FP4_LAYOUT_MODELOPT, FP4_NVFP4, FP4_MXFP8_E4M3},
        {FP4_LAYOUT_MLX, FP4_MXFP4, FP4_MXFP8_E4M3},
        {FP4_LAYOUT_LIBFP4, FP4_IF4, FP4_INT8_G32},
    };

    write_family("llama", DECODER);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_io_ok(quantize_anew(cases[i].main, cases[i].layout,
                                   (fp4_model_options){.mix = MIX({"down_proj", cases[i].other})}));
        assert_int_equal(last_written.format, cases[i].main);
        assert_rounded(LAYER_0 "self_attn.o_proj.weight", cases[i].main, 64, 64);
        assert_rounded(LAYER_0 "mlp.down_proj.weight", cases[i].other, 64, 128);
    }
}

TEST(the_last_pattern_wins_and_a_wrong_one_is_refused)
{
    write_family("llama", DECODER);
    assert_io_ok(
        quantize_anew(FP4_NVFP4, 0,
                      (fp4_model_options){.mix = MIX({"mlp", FP4_FP8_ROW}, {"down_proj", FP4_MXFP4},
                                                     {"o_proj", FP4_MXFP4}),
                                          .selection.exclude = PATTERNS("o_proj")}));
    assert_types("out", "*up_proj*", "fp8_row");
    assert_types("out", "*down_proj*", "mxfp4");
    assert_types("out", "*o_proj*", "F32");

    assert_refused(
        quantize_anew(FP4_NVFP4, 0, (fp4_model_options){.mix = MIX({"mpl", FP4_FP8_ROW})}),
        FP4_ERROR_BAD_REQUEST, "'mpl' matches no tensor");
    assert_refused(quantize_anew(FP4_NVFP4, FP4_LAYOUT_MLX,
                                 (fp4_model_options){.mix = MIX({"mlp", FP4_FP8_ROW})}),
                   FP4_ERROR_BAD_REQUEST, "mlx layout cannot hold fp8_row");
    assert_status(quantize_anew(FP4_NVFP4, 0, (fp4_model_options){.mix = MIX({"mlp", 0})}),
                  FP4_ERROR_UNKNOWN_FORMAT);
}

static void add_bytes(void *total, const fp4_entry *entry, const fp4_decision *decision)
{
    assert_non_null(decision->reason);
    assert_true(decision->format || decision->bytes == entry->bytes);
    *(uint64_t *)total += decision->bytes;
}

TEST(a_dry_run_writes_nothing_and_gets_the_size_right)
{
    write_family("qwen3_moe", MOE);
    for (fp4_layout layout = 0; layout <= FP4_LAYOUT_LIBFP4; layout++) {
        const fp4_format format = layout == FP4_LAYOUT_MODELOPT ? FP4_NVFP4 : FP4_MXFP4;
        uint64_t total = 0;
        const fp4_model_options dry = {.dry_run = true,
                                       .observer = {.planned = add_bytes, .context = &total}};
        size_t size;

        if (layout == FP4_LAYOUT_GGUF)
            continue;
        assert_io_ok(quantize_anew(format, layout, dry));
        assert_listing(".", "in");
        assert_false(last_written.is_in_place);
        assert_int_equal(last_written.bytes, total);

        const fp4_written planned = last_written;
        assert_io_ok(quantize_anew(format, layout, defaults));
        assert_int_equal(planned.layout, last_written.layout);
        assert_int_equal(planned.readers, last_written.readers);

        const safetensors out = read_safetensors(OUTPUT);
        free(read_file(&size, OUTPUT));
        assert_int_equal(total, size - (size_t)(out.data - out.bytes));
        free_safetensors(out);
    }
    assert_io_ok(quantize("in", NULL, FP4_MXFP4, 0, &(fp4_model_options){.dry_run = true}));
}

TEST(a_dry_run_refuses_what_writing_would)
{
    fp4_model_options dry = {.dry_run = true, .overwrite = true};

    write_family("llama", DECODER);
    assert_shell("mkdir out && echo mine >out/notes");
    assert_refused(quantize("in", "out", FP4_NVFP4, 0, &dry), FP4_ERROR_BAD_REQUEST, "out/notes");
    assert_refused(quantize("in", "in", FP4_NVFP4, 0, &dry), FP4_ERROR_BAD_REQUEST, "is the input");
    assert_listing(".", "in out");

    dry.statistics.quantize_activations = true;
    assert_io_ok(quantize("in", "new", FP4_NVFP4, 0, &dry));
    assert_refused(quantize("in", "new", FP4_MXFP4, 0, &dry), FP4_ERROR_BAD_REQUEST,
                   "input scales");
}

TEST(a_tower_is_found_by_any_setting_and_whatever_its_size)
{
    static const char *const settings[] = {"'mm_vision_tower': 'siglip'", "'vit_config': {}",
                                           "'thinker_config': {'audio_config': {}}",
                                           "'image_encoder': {}"};
    const char *words = DECODER ATTENTION("model.eyes.layers.0.") MLP("model.eyes.layers.0.")
        MLP("model.eyes.layers.1.") "/ model.eyes.embed_tokens.weight:8x64";

    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        write_model(text_of("{'model_type': 'newer_than_the_table', %s}", settings[i]), words);
        assert_io_ok(quantize_anew(FP4_MXFP4, 0, defaults));
        assert_types("out", "model.eyes.*", "F32");
        assert_types("out", "model.layers.*", "mxfp4");
    }
    write_model("{'model_type': 'newer_than_the_table', 'revision': 1, 'vision_config': null}",
                words);
    assert_io_ok(quantize_anew(FP4_MXFP4, 0, defaults));
    assert_types("out", "*_proj.weight", "mxfp4");
    write_model(
        "{'model_type': 'newer_than_the_table', 'speech_layers': 1, 'is_encoder_decoder': true}",
        words);
    assert_io_ok(quantize_anew(FP4_MXFP4, 0, defaults));
    assert_types("out", "*_proj.weight", "mxfp4");
}

TEST(layers_past_the_language_models_count_are_drafts)
{
    static const struct {
        const char *settings;
        const char *second_layer;
    } cases[] = {
        {"'num_hidden_layers': 1", "F32"},
        {"'num_hidden_layers': 9, 'llm_config': {'num_hidden_layers': 1}", "F32"},
        {"'num_hidden_layers': 1, 'llm_config': {'num_hidden_layers': 2}", "mxfp4"},
        {"'vision_config': {'num_hidden_layers': 1}", "mxfp4"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_model(text_of("{'model_type': 'newer_than_the_table', %s}", cases[i].settings),
                    DECODER MLP("model.layers.1."));
        assert_io_ok(quantize_anew(FP4_MXFP4, 0, defaults));
        assert_types("out", LAYER_0 "*", "mxfp4");
        assert_types("out", "model.layers.1.*", cases[i].second_layer);
    }

    /* Here the count is the encoder's. */
    write_model("{'model_type': 'newer_than_the_table', 'num_hidden_layers': 1}",
                MLP("encoder.layers.0.") MLP("decoder.layers.0.") MLP("decoder.layers.1."));
    assert_io_ok(quantize_anew(FP4_MXFP4, 0, defaults));
    assert_types("out", "*", "mxfp4");
}

TEST(much_of_unknown_use_gets_a_note)
{
    static const char *const experts[] = {"experts.w1:4x64x64", "experts.0.gate.weight:256x64"};

    for (size_t i = 0; i < COUNT_OF(experts); i++) {
        write_family("newer_than_the_table",
                     text_of(ATTENTION(LAYER_0) LAYER_0 "mlp. %s", experts[i]));
        assert_io_ok(quantize_anew(FP4_NVFP4, 0, defaults));
        assert_matches(notes, "57% of the model*unknown use*mlp.experts.*--also");
    }
    notes[0] = '\0';
    assert_io_ok(
        quantize_anew(FP4_NVFP4, 0, (fp4_model_options){.selection.exclude = PATTERNS("experts")}));
    write_family("newer_than_the_table", DECODER "mystery.weight:8x64");
    assert_io_ok(quantize_anew(FP4_NVFP4, 0, defaults));
    assert_null(strstr(notes, "unknown use"));
}

TEST(a_family_that_is_not_in_the_tables_gets_a_note)
{
    notes[0] = '\0';
    write_family("llama", DECODER);
    assert_io_ok(quantize_anew(FP4_NVFP4, 0, defaults));
    assert_null(strstr(notes, "only assumed"));
    write_family("newer_than_the_table", DECODER);
    assert_io_ok(quantize_anew(FP4_NVFP4, 0, defaults));
    assert_matches(notes, "not in the tables, so it is only assumed to load");
}

TEST(a_pattern_has_an_effect_or_gets_a_note)
{
    write_family("llama", DECODER);
    assert_io_ok(quantize_anew(
        FP4_NVFP4, 0,
        (fp4_model_options){.selection.include = PATTERNS("mlp"),
                            .selection.also = PATTERNS("lm_head"),
                            .mix = MIX({"self_attn", FP4_FP8_ROW}, {"lm_head", FP4_FP8_ROW})}));
    assert_types("out", "*self_attn*", "fp8_row");
    assert_types("out", "*mlp*", "nvfp4");
    assert_null(strstr(notes, "changes nothing"));

    assert_io_ok(quantize_anew(
        FP4_NVFP4, 0,
        (fp4_model_options){.selection.also = PATTERNS("norm"),
                            .mix = MIX({"q_proj", FP4_MXFP4}, {"down_proj", FP4_NVFP4})}));
    assert_matches(notes, "--also norm changes nothing");
    assert_matches(notes, "--mix q_proj changes nothing*is in nvfp4 (readers join it");
    assert_matches(notes, "--mix down_proj changes nothing");
}

TEST(stacks_in_floats_that_vllm_would_skip_stop_the_default)
{
    fp4_model_options options = {.selection.exclude = PATTERNS("layers.0.mlp.experts.1")};

    write_family("qwen3_moe", ATTENTION(LAYER_0) EXPERT(LAYER_0, "0") EXPERT(LAYER_0, "1")
                                  EXPERT("model.layers.1.", "0") EXPERT("model.layers.1.", "1"));
    assert_refused(quantize_anew(FP4_MXFP4, 0, options), FP4_ERROR_BAD_REQUEST,
                   "choose --for transformers, or --for vllm");
    for (options.reader = FP4_READER_TRANSFORMERS; options.reader <= FP4_READER_VLLM;
         options.reader++) {
        assert_io_ok(quantize_anew(FP4_MXFP4, 0, options));
        assert_int_equal(last_written.readers, 1U << options.reader);
    }
}

TEST(nvfp4_experts_with_no_config_default_to_modelopt)
{
    write_safetensors("in.safetensors", arrays_of(EXPERT(LAYER_0, "0") EXPERT(LAYER_0, "1")));
    assert_io_ok(quantize("in.safetensors", "out.safetensors", FP4_NVFP4, 0, NULL));
    assert_int_equal(last_written.layout, FP4_LAYOUT_MODELOPT);
}

TEST(fp8_tiles_that_cannot_be_read_are_refused_by_their_size)
{
    static const uint8_t codes[128 * 128];
    static const float scales[] = {1, 1, 1, 1};

    write_model("{'model_type': 'llama', 'quantization_config': {'quant_method': 'fp8', "
                "'weight_block_size': [64, 64]}}",
                EMBEDDING);
    write_safetensors("in/model.safetensors",
                      (array[]){{LAYER_0 "mlp.up_proj.weight", "F8_E4M3", {128, 128}, codes},
                                {LAYER_0 "mlp.up_proj.weight_scale_inv", "F32", {2, 2}, scales},
                                {0}});
    assert_refused(quantize_anew(FP4_NVFP4, 0, defaults), FP4_ERROR_BAD_REQUEST,
                   "blocks of 64 x 64");
    assert_refused(dequantize("in", "back", FP4_F32), FP4_ERROR_BAD_REQUEST, "blocks of 64 x 64");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(only_the_language_models_linear_layers_are_quantized),
        scratch_test(the_rest_can_be_asked_for),
        scratch_test(a_model_that_is_all_tower_is_quantized),
        scratch_test(a_layer_with_an_unknown_tensor_is_packed_only_in_our_own_layout),
        scratch_test(siblings_with_one_input_share_a_tensor_scale),
        scratch_test(a_fused_group_is_quantized_whole_or_not_at_all),
        scratch_test(each_layout_mixes_the_formats_that_it_holds),
        scratch_test(the_last_pattern_wins_and_a_wrong_one_is_refused),
        scratch_test(a_dry_run_writes_nothing_and_gets_the_size_right),
        scratch_test(a_dry_run_refuses_what_writing_would),
        scratch_test(a_tower_is_found_by_any_setting_and_whatever_its_size),
        scratch_test(layers_past_the_language_models_count_are_drafts),
        scratch_test(much_of_unknown_use_gets_a_note),
        scratch_test(a_family_that_is_not_in_the_tables_gets_a_note),
        scratch_test(a_pattern_has_an_effect_or_gets_a_note),
        scratch_test(stacks_in_floats_that_vllm_would_skip_stop_the_default),
        scratch_test(nvfp4_experts_with_no_config_default_to_modelopt),
        scratch_test(fp8_tiles_that_cannot_be_read_are_refused_by_their_size),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
