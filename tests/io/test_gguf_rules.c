/* What llama.cpp needs of a GGUF file: a tensor scale only where its graph applies one. */
#include "support/models.h"

#include <stdlib.h>

#define COUNT ((size_t)8 * 64) /* values in each matrix */

#define ENDS "token_embd.weight:8x64 output.weight:8x64 output_norm.weight:64 "
#define BLOCK(layer)                                                                               \
    " blk." layer                                                                                  \
    ". attn_q.weight:8x64 attn_output.weight:8x64 ffn_down.weight:8x64 ffn_gate_inp.weight:8x64 "

static const fp4_model_options defaults = {0};

static void write_architecture(const char *architecture, const char *words)
{
    write_gguf_with("in", text_of("{'general.architecture': '%s'}", architecture),
                    arrays_of(words));
}

/* llama.cpp refuses a file with a scale that it did not ask for, even one of 1. */
static void assert_nvfp4(const char *module, bool has_scale)
{
    float *values = default_values(text_of("%s.weight", module), COUNT);

    round_through(values, FP4_NVFP4, 8, 64,
                  &(fp4_quantize_options){.tensor_scale = has_scale ? 0 : 1});
    assert_decodes_to("out", text_of("%s.weight", module), values, COUNT);
    assert_int_equal(shell(text_of("grep -qF %s.scale out", module)), !has_scale);
    free(values);
}

TEST(a_tensor_scale_is_written_only_where_it_is_applied)
{
    write_architecture("llama", ENDS BLOCK("0"));
    assert_io_ok(quantize_anew(FP4_NVFP4, 0, defaults));
    assert_int_equal(last_written.readers, 1U << FP4_READER_LLAMA_CPP);
    assert_nvfp4("blk.0.attn_q", true);
    assert_nvfp4("blk.0.ffn_down", true);
    assert_types("out", "*gate_inp*", "F32");

    /* This graph multiplies by attn_q directly. */
    write_architecture("deepseek2", ENDS BLOCK("0"));
    assert_io_ok(quantize_anew(FP4_NVFP4, 0, defaults));
    assert_nvfp4("blk.0.attn_q", false);
    assert_nvfp4("blk.0.ffn_down", true);
}

TEST(an_unknown_architecture_gets_no_tensor_scales)
{
    write_architecture("newer_than_the_table", ENDS BLOCK("0") "mystery.weight:8x64");
    assert_io_ok(quantize_anew(FP4_NVFP4, 0, defaults));
    assert_nvfp4("blk.0.attn_q", false);
    assert_nvfp4("blk.0.ffn_down", false);
    assert_types("out", "*mystery*", "F32");
    assert_matches(notes, "get no tensor scale");
}

TEST(draft_layers_stay_in_floats_and_never_get_a_scale)
{
    write_gguf_with("in",
                    "{'general.architecture': 'glm4moe', 'glm4moe.block_count': 2, "
                    "'glm4moe.nextn_predict_layers': 1}",
                    arrays_of(ENDS BLOCK("0") BLOCK("1")));
    assert_io_ok(quantize_anew(FP4_NVFP4, 0, defaults));
    assert_types("out", "blk.1.*", "F32");
    assert_io_ok(
        quantize_anew(FP4_NVFP4, 0, (fp4_model_options){.selection.also = PATTERNS("ffn_down")}));
    assert_nvfp4("blk.0.ffn_down", true);
    assert_nvfp4("blk.1.ffn_down", false);
}

TEST(a_models_own_factors_join_the_tensor_scale)
{
    const char *name = "blk.0.ffn_down_exps.weight";
    float factors[2] = {0.25F, 8};
    const array arrays[] = {{name, "F32", {2, 8, 64}, NULL},
                            {"blk.0.ffn_down_exps.scale", "F32", {2}, factors},
                            {"blk.0.attn_q.weight", "F32", {8, 64}, NULL},
                            {0}};
    float *values = default_values(name, 2 * COUNT);

    write_gguf_with("in", "{'general.architecture': 'gemma4'}", arrays);
    assert_io_ok(quantize_anew(FP4_NVFP4, 0, defaults));
    round_through(values, FP4_NVFP4, 8, 64, NULL);
    round_through(values + COUNT, FP4_NVFP4, 8, 64, NULL);
    for (size_t i = 0; i < 2 * COUNT; i++)
        values[i] *= factors[i / COUNT];
    assert_decodes_to("out", name, values, 2 * COUNT);
    free(values);

    /* MXFP4 has no tensor scale, so they stay a tensor of their own. */
    assert_io_ok(quantize_anew(FP4_MXFP4, 0, defaults));
    assert_types("out", name, "mxfp4");
    assert_shell("grep -q ffn_down_exps.scale out");

    factors[1] = -1;
    write_gguf_with("in", "{'general.architecture': 'gemma4'}", arrays);
    assert_io_ok(quantize_anew(FP4_NVFP4, 0, defaults));
    assert_int_equal(assert_types("out", "*_exps*", "F32"), 2);
}

TEST(embeddings_and_the_head_get_eight_bits)
{
    float *values = default_values("token_embd.weight", COUNT);

    write_architecture("llama", ENDS BLOCK("0"));
    assert_io_ok(quantize_anew(FP4_MXFP4, 0, (fp4_model_options){.scale_rule = FP4_SCALE_SEARCH}));
    assert_types("out", "output.weight", "int8_g32");
    round_through(values, FP4_INT8_G32, 8, 64, NULL);
    assert_decodes_to("out", "token_embd.weight", values, COUNT);
    free(values);

    assert_io_ok(quantize_anew(FP4_NVFP4, 0,
                               (fp4_model_options){.selection = {.also = PATTERNS("token_embd"),
                                                                 .exclude = PATTERNS("output")},
                                                   .mix = MIX({"ffn_down", FP4_INT8_G32})}));
    assert_nvfp4("token_embd", false);
    assert_types("out", "output.weight", "F32");
    assert_types("out", "*ffn_down*", "int8_g32");
}

TEST(q8_0_can_be_the_source)
{
    float *values = default_values("blk.0.ffn_down.weight", COUNT);

    write_architecture("llama", ENDS BLOCK("0"));
    assert_io_ok(quantize("in", "q8", FP4_INT8_G32, 0, NULL));
    assert_io_ok(quantize("q8", "out", FP4_NVFP4, 0, NULL));
    round_through(values, FP4_INT8_G32, 8, 64, NULL);
    round_through(values, FP4_NVFP4, 8, 64, NULL);
    assert_decodes_to("out", "blk.0.ffn_down.weight", values, COUNT);
    assert_types("out", "token_embd.weight", "int8_g32");
    free(values);
}

TEST(weights_only_files_forbid_four_bit_inputs)
{
    char name[64];
    double flag;

    write_architecture("llama", ENDS "blk.0.ffn_down.weight:8x64");
    assert_io_ok(quantize_anew(FP4_NVFP4, 0, defaults));

    fp4_model *model = open_ok("out");
    assert_io_ok(
        fp4_model_config_text(name, sizeof name, model, "general.tensor_extra.name.0", &io_error));
    assert_string_equal(name, "blk.0.ffn_down.weight");
    assert_io_ok(
        fp4_model_config_number(&flag, model, "general.tensor_extra.prec_a4.0", &io_error));
    assert_true(flag == 0);
    assert_status(fp4_model_config_number(&flag, model, "general.tensor_extra.prec_a4.1", NULL),
                  FP4_ERROR_BAD_REQUEST);
    fp4_model_close(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_tensor_scale_is_written_only_where_it_is_applied),
        scratch_test(an_unknown_architecture_gets_no_tensor_scales),
        scratch_test(draft_layers_stay_in_floats_and_never_get_a_scale),
        scratch_test(a_models_own_factors_join_the_tensor_scale),
        scratch_test(embeddings_and_the_head_get_eight_bits),
        scratch_test(q8_0_can_be_the_source),
        scratch_test(weights_only_files_forbid_four_bit_inputs),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
