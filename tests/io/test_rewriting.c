/* What quantizing, dequantizing and converting write. */
#include "support/files.h"
#include "support/pool.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LAYER "model.layers.0."

/* Each array of `ours` must be the same in `theirs`. Returns how many there are. */
static size_t assert_tensors_in(const char *ours, const char *theirs)
{
    const safetensors a = read_safetensors(text_of("%s/model.safetensors", ours));
    const safetensors b = read_safetensors(text_of("%s/model.safetensors", theirs));
    const char *name;
    json_t *description;
    size_t count = 0;

    json_object_foreach (a.header, name, description) {
        size_t size;

        if (name[0] == '_')
            continue;
        const void *data = data_of(a, name, &size);
        const json_t *other = json_object_get(b.header, name);
        assert_true(
            json_equal(json_object_get(description, "dtype"), json_object_get(other, "dtype")));
        assert_true(
            json_equal(json_object_get(description, "shape"), json_object_get(other, "shape")));
        assert_memory_equal(data, data_of(b, name, NULL), size);
        count++;
    }
    free_safetensors(a);
    free_safetensors(b);
    return count;
}

TEST(the_standard_rule_gives_modelopts_bytes)
{
    assert_io_ok(quantize(sample("source_bf16"), "out", FP4_NVFP4, FP4_LAYOUT_MODELOPT, NULL));
    assert_int_equal(assert_tensors_in("out", sample("modelopt_nvfp4")), 5 + 7 * 3);
    assert_json_file("out/hf_quant_config.json", "quantization",
                     "{'quant_algo':'W4A16_NVFP4','kv_cache_quant_algo':null,'group_size':16,"
                     "'exclude_modules':['lm_head','model.embed_tokens']}");
    assert_json_file("out/config.json", "quantization_config/quant_method", "'modelopt'");
}

TEST(the_even_rule_gives_compressed_tensors_bytes)
{
    assert_io_ok(quantize(sample("source_bf16"), "out", FP4_MXFP4, 0,
                          &(fp4_model_options){.scale_rule = FP4_SCALE_EVEN}));
    assert_int_equal(assert_tensors_in("out", sample("ct_mxfp4")), 5 + 7 * 2);
    assert_json_file("out/config.json", "quantization_config/config_groups/group_0/weights",
                     "{'num_bits':4,'type':'float','symmetric':true,'dynamic':false,"
                     "'strategy':'group','group_size':32,'scale_dtype':'torch.uint8'}");
    assert_json_file("out/config.json", "quantization_config/format", "'mxfp4-pack-quantized'");
}

TEST(conversion_moves_bytes_and_inverts_scales)
{
    assert_io_ok(convert(sample("modelopt_nvfp4"), "ct", FP4_LAYOUT_COMPRESSED_TENSORS));

    const safetensors before = read_safetensors(sample("modelopt_nvfp4/model.safetensors"));
    const safetensors after = read_safetensors("ct/model.safetensors");
    assert_same_float(number_in(after, LAYER "mlp.up_proj.weight_global_scale"),
                      1 / number_in(before, LAYER "mlp.up_proj.weight_scale_2"));
    assert_same_float(number_in(after, LAYER "mlp.up_proj.input_global_scale"),
                      1 / number_in(before, LAYER "mlp.up_proj.input_scale"));
    assert_memory_equal(data_of(after, LAYER "mlp.up_proj.weight_packed", NULL),
                        data_of(before, LAYER "mlp.up_proj.weight", NULL), 4096);
    assert_json_file("ct/config.json",
                     "quantization_config/config_groups/group_0/input_activations/dynamic",
                     "'local'");
    assert_shell("test ! -e ct/hf_quant_config.json");
    free_safetensors(before);
    free_safetensors(after);
}

TEST(there_and_back_restores_every_byte)
{
    static const struct {
        const char *sample;
        fp4_layout by;
        fp4_layout back;
        size_t arrays;
    } trips[] = {
        {"modelopt_nvfp4", FP4_LAYOUT_LIBFP4, FP4_LAYOUT_MODELOPT, 33},
        {"ct_nvfp4", FP4_LAYOUT_COMPRESSED_TENSORS, FP4_LAYOUT_COMPRESSED_TENSORS, 33},
        {"ct_mxfp4", FP4_LAYOUT_GPT_OSS, FP4_LAYOUT_COMPRESSED_TENSORS, 19},
        {"ct_mxfp4", FP4_LAYOUT_MLX, FP4_LAYOUT_COMPRESSED_TENSORS, 19},
        {"gptoss_mxfp4", FP4_LAYOUT_MLX, FP4_LAYOUT_GPT_OSS, 4},
        {"mlx", FP4_LAYOUT_LIBFP4, FP4_LAYOUT_MLX, 4},
    };

    for (size_t i = 0; i < COUNT_OF(trips); i++) {
        assert_io_ok(convert(sample(trips[i].sample), "there", trips[i].by));
        assert_io_ok(convert("there", "back", trips[i].back));
        assert_int_equal(assert_tensors_in("back", sample(trips[i].sample)), trips[i].arrays);
        assert_shell("rm -r there back");
    }
}

TEST(conversion_refuses_to_lose_anything)
{
    uint8_t scales[2] = {127, 109};

    assert_refused(convert(sample("ct_nvfp4"), "out", FP4_LAYOUT_GPT_OSS), FP4_ERROR_BAD_REQUEST,
                   "does not have its format");
    assert_refused(convert(sample("ct_nvfp4"), "out", FP4_LAYOUT_MLX), FP4_ERROR_BAD_REQUEST,
                   "its input scale");
    assert_refused(convert(sample("ct_nvfp4"), "out", FP4_LAYOUT_GGUF), FP4_ERROR_BAD_REQUEST,
                   "not GGUF");
    assert_refused(convert(sample("source_bf16"), "out", FP4_LAYOUT_MLX), FP4_ERROR_BAD_REQUEST,
                   "no weight in any");
    assert_io_ok(quantize(sample("source_bf16"), "nvfp4", FP4_NVFP4, 0, NULL));
    assert_refused(convert("nvfp4", "out", FP4_LAYOUT_MLX), FP4_ERROR_BAD_REQUEST,
                   "its tensor scale");
    assert_io_ok(quantize(sample("source_bf16"), "if4", FP4_IF4, 0, NULL));
    assert_refused(convert("if4", "out", FP4_LAYOUT_MODELOPT), FP4_ERROR_BAD_REQUEST,
                   "if4 weight*does not have its format");
    assert_refused(quantize(sample("source_bf16"), "out", FP4_IF4, FP4_LAYOUT_MODELOPT, NULL),
                   FP4_ERROR_BAD_REQUEST, "cannot hold if4");

    write_safetensors("wide", (array[]){{"a.weight_packed", "U8", {2, 16}, NULL},
                                        {"a.weight_scale", "U8", {2, 1}, scales},
                                        {0}});
    assert_refused(convert("wide", "out", FP4_LAYOUT_MODELOPT), FP4_ERROR_INEXACT,
                   "a.weight*values would change");
    assert_shell("test ! -e out");
}

TEST(mxfp4_becomes_nvfp4_with_the_same_values)
{
    assert_io_ok(convert(sample("ct_mxfp4"), "nvfp4", FP4_LAYOUT_MODELOPT));
    assert_io_ok(dequantize("nvfp4", "after", FP4_F32));
    assert_io_ok(dequantize(sample("ct_mxfp4"), "before", FP4_F32));
    assert_shell("diff -r before after");
    assert_json_file("nvfp4/config.json", "quantization_config/quant_algo", "'W4A16_NVFP4'");
}

TEST(an_fp8_cache_is_converted_too)
{
    assert_shell("mkdir in");
    write_text("in/hf_quant_config.json", "{\"quantization\": {\"kv_cache_quant_algo\": \"FP8\"}}");
    write_safetensors("in/model.safetensors",
                      (array[]){{"attn.k_proj.weight", "U8", {2, 8}, NULL},
                                {"attn.k_proj.weight_scale", "F8_E4M3", {2, 1}, NULL},
                                {"attn.k_proj.weight_scale_2", "F32", {0}, &(float){0.5F}},
                                {"attn.k_proj.k_scale", "F32", {0}, &(float){3}},
                                {0}});
    assert_io_ok(convert("in", "ct", FP4_LAYOUT_COMPRESSED_TENSORS));
    assert_shell("grep -q '\"attn.k_scale\"' ct/model.safetensors");
    assert_json_file("ct/config.json", "quantization_config/kv_cache_scheme/num_bits", "8");
    assert_io_ok(convert("ct", "back", FP4_LAYOUT_MODELOPT));
    assert_int_equal(assert_tensors_in("back", "in"), 4);
    assert_io_ok(dequantize("in", "floats", FP4_F32));
    assert_shell("! grep -q k_scale floats/model.safetensors");
}

/* What the core makes of one whole matrix, given as [cols][rows] if it is transposed. */
static void quantize_in_place(float *values, fp4_format format, size_t rows, size_t cols,
                              bool is_transposed)
{
    float *upright = malloc(rows * cols * sizeof *upright);
    fp4_tensor tensor;

    for (size_t i = 0; i < rows * cols; i++)
        upright[i] = values[is_transposed ? i % cols * rows + i / cols : i];
    assert_ok(fp4_tensor_alloc(&tensor, format, rows, cols));
    assert_ok(fp4_quantize(&tensor, upright, FP4_F32, NULL));
    assert_ok(fp4_dequantize(upright, FP4_F32, &tensor, NULL));
    for (size_t i = 0; i < rows * cols; i++)
        values[is_transposed ? i % cols * rows + i / cols : i] = upright[i];
    fp4_tensor_free(&tensor);
    free(upright);
}

/* Quantizes "in" on two threads, dequantizes that, and checks the array against the core. */
static void check_round_trip(const array *a, fp4_format format, fp4_layout layout,
                             bool is_transposed)
{
    const bool is_stack = a->shape[2] != 0;
    const size_t experts = is_stack ? a->shape[0] : 1;
    const size_t rows = a->shape[is_stack + is_transposed];
    const size_t cols = a->shape[is_stack + !is_transposed];
    float *expected = default_values(a->name, experts * rows * cols);
    size_t tasks = 0;

    assert_io_ok(quantize("in", "quantized", format, layout,
                          &(fp4_model_options){.parallel_for = two_threads(&tasks)}));
    assert_io_ok(dequantize("quantized", "restored", FP4_F32));
    for (size_t expert = 0; expert < experts; expert++)
        quantize_in_place(expected + expert * rows * cols, format, rows, cols, is_transposed);

    fp4_model *model = open_ok("restored");
    const fp4_entry *entry = fp4_model_find(model, a->name);
    assert_memory_equal(entry->shape, a->shape, (2U + is_stack) * sizeof(size_t));
    assert_int_equal(memcmp(entry->data, expected, entry->bytes), 0);
    assert_true(tasks > 0);
    fp4_model_close(model);
    free(expected);
    assert_shell("rm quantized restored");
}

TEST(pieces_join_up_whatever_the_shape)
{
    const array arrays[] = {{"tall.weight", "F32", {4200, 128}, NULL},
                            {"long.weight", "F32", {2, 524288 + 192}, NULL},
                            {"blk.0.ffn_down_exps.weight", "F32", {3, 5, 64}, NULL}};

    for (size_t i = 0; i < COUNT_OF(arrays); i++) {
        write_safetensors("in", (array[]){arrays[i], {0}});
        check_round_trip(&arrays[i], FP4_MXFP4, FP4_LAYOUT_MLX, false);
        check_round_trip(&arrays[i], i % 2 ? FP4_IF4 : FP4_NVINT4, 0, false);
        write_gguf("in", (array[]){arrays[i], {0}});
        check_round_trip(&arrays[i], FP4_MXFP4, 0, false);
        check_round_trip(&arrays[i], FP4_NVFP4, 0, false);
    }
}

/* This loops over the tables, so that it covers a new layout or format too. */
TEST(each_layout_reads_back_every_format_that_it_writes)
{
    const array weights[] = {{LAYER "mlp.up_proj.weight", "F32", {128, 256}, NULL},
                             {LAYER "mlp.experts.down_proj", "F32", {2, 128, 128}, NULL}};

    for (fp4_layout layout = 1; fp4_layout_name(layout); layout++) {
        const array *weight = &weights[layout == FP4_LAYOUT_GPT_OSS];
        size_t formats = 0;

        (layout == FP4_LAYOUT_GGUF ? write_gguf : write_safetensors)("in", (array[]){*weight, {0}});
        for (fp4_format format = fp4_format_next(0); format; format = fp4_format_next(format)) {
            if (quantize("in", "quantized", format, layout, NULL) != FP4_OK)
                continue;

            fp4_model *model = open_ok("quantized");
            assert_int_equal(fp4_model_entry(model, 0)->format, format);
            fp4_model_close(model);
            assert_io_ok(dequantize("quantized", "restored", FP4_F32));
            assert_shell("rm quantized restored");
            formats++;
        }
        assert_int_equal(formats > 0, fp4_layout_is_writable(layout));
    }
}

TEST(every_format_is_stored)
{
    const array stack = {"mlp.experts.up_proj", "F32", {2, 139, 192}, NULL};
    const array large[] = {{"tall.weight", "F32", {4200, 200}, NULL},
                           {"long.weight", "F32", {9, 65536 + 64}, NULL}};
    const array gpt2[] = {{"h.0.mlp.c_fc.weight", "F32", {192, 4230}, NULL}, {0}};

    write_safetensors("in", (array[]){stack, {0}});
    for (fp4_format format = fp4_format_next(0); format; format = fp4_format_next(format))
        check_round_trip(&stack, format, FP4_LAYOUT_LIBFP4, false);

    for (size_t i = 0; i < COUNT_OF(large); i++) {
        write_safetensors("in", (array[]){large[i], {0}});
        check_round_trip(&large[i], FP4_FP8_ROW, 0, false);
        check_round_trip(&large[i], FP4_FP8_128X128, 0, false);
    }
    check_round_trip(&large[1], FP4_LUT3_E8M0, 0, false);
    write_safetensors("in", gpt2);
    check_round_trip(&gpt2[0], FP4_LUT3, 0, true);
    check_round_trip(&gpt2[0], FP4_MXFP4_PHASE, 0, true);
}

TEST(mxfp4_becomes_fp8_with_the_same_values)
{
    fp4_model *model = open_ok(sample("gptoss_mxfp4"));

    assert_io_ok(
        fp4_model_convert(NULL, "fp8", model, FP4_FP8_128X128, FP4_LAYOUT_LIBFP4, NULL, &io_error));
    assert_io_ok(dequantize("fp8", "after", FP4_F32));
    assert_io_ok(dequantize(sample("gptoss_mxfp4"), "before", FP4_F32));
    assert_int_equal(assert_tensors_in("after", "before"), 2);
    fp4_model_close(model);
}

TEST(transposed_weights_are_quantized_along_their_inputs)
{
    const array gpt2[] = {{"h.0.mlp.c_fc.weight", "F32", {160, 4224}, NULL},
                          {"h.0.mlp.c_fc.bias", "F32", {4224}, NULL},
                          {"h.0.attn.c_proj.weight", "F32", {32, 32}, NULL},
                          {0}};
    const array starcoder[] = {{"h.0.mlp.c_fc.weight", "F32", {128, 32}, NULL},
                               {"h.0.mlp.c_fc.bias", "F32", {128}, NULL},
                               gpt2[2],
                               {0}};
    const array gpt_oss[] = {{"mlp.experts.gate_up_proj", "F32", {2, 32, 128}, NULL},
                             {"mlp.experts.down_proj", "F32", {2, 64, 32}, NULL},
                             {0}};
    const array qwen[] = {{"mlp.experts.gate_up_proj", "F32", {2, 128, 32}, NULL},
                          {"mlp.experts.down_proj", "F32", {2, 32, 64}, NULL},
                          {0}};

    write_safetensors("in", gpt2);
    check_round_trip(&gpt2[0], FP4_NVFP4, FP4_LAYOUT_MODELOPT, true);
    check_round_trip(&gpt2[2], FP4_MXFP4, 0, true);
    write_safetensors("in", starcoder);
    check_round_trip(&starcoder[2], FP4_MXFP4, 0, false);
    write_safetensors("in", gpt_oss);
    check_round_trip(&gpt_oss[1], FP4_MXFP4, FP4_LAYOUT_GPT_OSS, true);
    write_safetensors("in", qwen);
    check_round_trip(&qwen[1], FP4_MXFP4, FP4_LAYOUT_GPT_OSS, false);
}

TEST(gguf_keeps_its_metadata_and_its_splits)
{
    assert_io_ok(dequantize(sample("gguf"), "folder", FP4_F32));
    assert_io_ok(dequantize(sample("gguf/model-00001-of-00002.gguf"), "one.gguf", FP4_F32));
    assert_io_ok(try_open("folder/model-00002-of-00002.gguf"));
    assert_shell(
        "grep -q tokenizer.ggml.tokens one.gguf && ! grep -q 'split\\.\\|exps.scale' one.gguf");

    fp4_model *model = open_ok("one.gguf");
    assert_int_equal(fp4_model_count(model), 3);
    assert_string_equal(fp4_model_find(model, "token_embd.weight")->type, "F32");
    fp4_model_close(model);
}

static void note_decision(void *context, const fp4_entry *entry, const char *skipped)
{
    json_object_set_new(context, entry->name, json_string(skipped ? skipped : "quantized"));
}

/* `cases` are pairs of a name and how its decision starts. */
static void check_decisions(bool as_gguf, fp4_selection selection, const char *const (*cases)[2],
                            size_t count)
{
    const size_t awkward_size = as_gguf ? 32 : 40;
    array arrays[32] = {{0}};
    json_t *decisions = json_object();

    for (size_t i = 0; i < count; i++)
        arrays[i] =
            (array){cases[i][0], "F32", {2, strstr(cases[i][1], "size") ? awkward_size : 64}, NULL};
    (as_gguf ? write_gguf : write_safetensors)("in", arrays);
    assert_io_ok(quantize(
        "in", "out", FP4_NVFP4, 0,
        &(fp4_model_options){.selection = selection,
                             .overwrite = true,
                             .observer = {.decided = note_decision, .context = decisions}}));

    fp4_model *model = open_ok("out");
    for (size_t i = 0; i < count; i++) {
        assert_matches(json_string_value(json_object_get(decisions, cases[i][0])), cases[i][1]);
        assert_int_equal(fp4_model_find(model, cases[i][0])->format != 0,
                         strcmp(cases[i][1], "quantized") == 0);
    }
    fp4_model_close(model);
    json_decref(decisions);
}

TEST(only_linear_weights_are_chosen)
{
    static const char *const hugging_face[][2] = {
        {"model.embed_tokens.weight", "embedding"},
        {"transformer.wpe.weight", "embedding"},
        {"shared.weight", "embedding"},
        {"lm_head.weight", "head"},
        {"output.weight", "head"},
        {"l.mlp.gate.weight", "router"},
        {"l.mlp.router.weight", "router"},
        {"l.mlp.shared_expert_gate.weight", "router"},
        {"l.q_norm.weight", "not known to be"},
        {"l.mixer.A_log", "not known to be"},
        {"l.mlp.gate_proj.weight", "quantized"},
        {"l.mha.output.weight", "quantized"},
        {"l.mlp.shared_expert.up_proj.weight", "quantized"},
        {"l.odd.weight", "input size"}};
    static const char *const gguf[][2] = {
        {"token_embd.weight", "quantized"},        {"output.weight", "quantized"},
        {"blk.0.ffn_gate_inp.weight", "router"},   {"blk.0.time_mix_w1.weight", "not known to be"},
        {"blk.0.attn_q_a.weight", "quantized"},    {"blk.0.ffn_up.weight", "size*64"},
        {"blk.10.attn_output.weight", "quantized"}};

    check_decisions(false, (fp4_selection){0}, hugging_face, COUNT_OF(hugging_face));
    check_decisions(true, (fp4_selection){0}, gguf, COUNT_OF(gguf));
}

TEST(patterns_narrow_and_widen_the_choice)
{
    static const char *const cases[][2] = {{"layers.1.mlp.up_proj.weight", "excluded"},
                                           {"layers.10.mlp.up_proj.weight", "quantized"},
                                           {"layers.10.mlp.gate.weight", "router"},
                                           {"layers.10.attn.o_proj.weight", "not included"},
                                           {"lm_head.weight", "quantized"}};
    const fp4_selection selection = {.include = (const char *[]){"mlp", NULL},
                                     .also = (const char *[]){"lm_head*", NULL},
                                     .exclude = (const char *[]){"layers.[01]", NULL}};

    check_decisions(false, selection, cases, COUNT_OF(cases));
    assert_refused(
        quantize("in", "x", FP4_NVFP4, 0,
                 &(fp4_model_options){.selection.exclude = (const char *[]){"mpl", NULL}}),
        FP4_ERROR_BAD_REQUEST, "'mpl' matches no tensor");
    assert_refused(
        quantize("in", "x", FP4_NVFP4, 0,
                 &(fp4_model_options){.selection.include = (const char *[]){"lm_head", NULL}}),
        FP4_ERROR_BAD_REQUEST, "nothing*lm_head.weight: the output head");
}

TEST(the_config_keeps_its_text)
{
    static const char config[] =
        "{\n  \"limit\": [0.0, Infinity],\n  \"eps\": 1e-06,\n  \"cap\": NaN,\n  "
        "\"text_config\": {\n    \"é\": \"NaN\"\n  }\n}\n";
    size_t size;

    assert_shell("mkdir in && cp '%s' in", sample("source_bf16/model.safetensors"));
    write_text("in/config.json", config);
    assert_io_ok(quantize("in", "out", FP4_IF4, 0, NULL));
    assert_shell("grep -q '\"quant_method\": \"libfp4\"' out/config.json && ! grep -q "
                 "'weight_scale\\|weight_packed' out/model.safetensors");
    assert_io_ok(dequantize("out", "back", FP4_BF16));

    char *text = read_file(&size, "back/config.json");
    assert_string_equal(text, config);
    free(text);
}

TEST(extreme_weights_stay_finite_or_are_refused)
{
    const float zeros[32] = {0};
    const float tiny[32] = {0x1p-126F};
    const float large[32] = {1e5F};

    write_safetensors("in", (array[]){{"a.weight", "F32", {1, 32}, zeros},
                                      {"b.weight", "F32", {1, 32}, tiny},
                                      {"c.weight", "F32", {1, 32}, large},
                                      {0}});
    assert_io_ok(quantize("in", "out", FP4_NVFP4, 0, NULL));
    assert_io_ok(dequantize("out", "bf16", FP4_BF16));
    assert_refused(dequantize("out", "f16", FP4_F16), FP4_ERROR_NOT_FINITE,
                   "c.weight has values too large for F16");

    const safetensors out = read_safetensors("out");
    assert_same_float(number_in(out, "a.weight_global_scale"), 1);
    assert_json(out.header, "__metadata__/format", "'pt'");
    assert_json(out.header, "__metadata__/author", "'a test'");
    assert_int_equal((out.data - out.bytes) % 8, 0);
    assert_json(out.header, "c.weight_global_scale/data_offsets",
                "[8,12]"); /* the widest come first */
    free_safetensors(out);
}

TEST(no_name_comes_to_stand_for_two_tensors)
{
    write_safetensors(
        "twins", (array[]){{"a", "F32", {1, 64}, NULL}, {"a_global", "F32", {1, 64}, NULL}, {0}});
    assert_refused(quantize("twins", "out", FP4_NVFP4, 0, NULL), FP4_ERROR_BAD_REQUEST,
                   "the name a_global_scale would stand for both");
}

TEST(a_multimodal_model_ignores_modules_under_any_wrapper)
{
    assert_shell("mkdir in");
    write_text("in/config.json", "{\"vision_config\": {}}");
    write_safetensors("in/model.safetensors",
                      (array[]){{"language_model.lm_head.weight", "F32", {4, 64}, NULL},
                                {"language_model.model.up_proj.weight", "F32", {4, 64}, NULL},
                                {0}});
    assert_io_ok(quantize("in", "out", FP4_NVFP4, 0, NULL));
    assert_json_file("out/config.json", "quantization_config/ignore",
                     "['language_model.lm_head',"
                     "'re:(model\\\\.|language_model\\\\.)*(lm_head)$']");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(the_standard_rule_gives_modelopts_bytes),
        scratch_test(the_even_rule_gives_compressed_tensors_bytes),
        scratch_test(conversion_moves_bytes_and_inverts_scales),
        scratch_test(there_and_back_restores_every_byte),
        scratch_test(conversion_refuses_to_lose_anything),
        scratch_test(mxfp4_becomes_nvfp4_with_the_same_values),
        scratch_test(an_fp8_cache_is_converted_too),
        scratch_test(pieces_join_up_whatever_the_shape),
        scratch_test(every_format_is_stored),
        scratch_test(each_layout_reads_back_every_format_that_it_writes),
        scratch_test(mxfp4_becomes_fp8_with_the_same_values),
        scratch_test(transposed_weights_are_quantized_along_their_inputs),
        scratch_test(gguf_keeps_its_metadata_and_its_splits),
        scratch_test(only_linear_weights_are_chosen),
        scratch_test(patterns_narrow_and_widen_the_choice),
        scratch_test(the_config_keeps_its_text),
        scratch_test(extreme_weights_stay_finite_or_are_refused),
        scratch_test(no_name_comes_to_stand_for_two_tensors),
        scratch_test(a_multimodal_model_ignores_modules_under_any_wrapper),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
