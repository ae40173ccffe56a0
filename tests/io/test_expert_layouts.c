/* Experts are split or stacked as each reader needs, and dequantizing puts them back. */
#include "support/models.h"

#include <stdlib.h>
#include <string.h>

/* The sizes in STACKS(). */
#define EXPERTS ((size_t)3)
#define HIDDEN  ((size_t)64)
#define INNER   ((size_t)32)
#define EACH    (HIDDEN * INNER) /* values in one expert's gate, up or down projection */

#define BLOCK   LAYER_0 "mlp."
#define GATE_UP BLOCK "experts.gate_up_proj"
#define DOWN    BLOCK "experts.down_proj"
#define OUTPUT  "out/model.safetensors"
#define BACK    "back/model.safetensors"

#define TRANSFORMERS (1U << FP4_READER_TRANSFORMERS)
#define VLLM         (1U << FP4_READER_VLLM)

/* Stacks of [experts, inputs, outputs], as in Llama 4 and gpt-oss. */
#define TRANSPOSED_MOE                                                                             \
    EMBEDDING ATTENTION(LAYER_0) BLOCK " experts.gate_up_proj:3x64x64 experts.down_proj:3x32x64"

static const fp4_model_options defaults = {0};
static const fp4_quantize_options unit_scale = {.tensor_scale = 1};

static float gate_up[EXPERTS][2 * EACH];
static float down[EXPERTS][EACH];

static void take_values(const char *gate_up_name, const char *down_name)
{
    float *first = default_values(gate_up_name, EXPERTS * 2 * EACH);
    float *second = default_values(down_name, EXPERTS * EACH);

    memcpy(gate_up, first, sizeof gate_up);
    memcpy(down, second, sizeof down);
    free(first);
    free(second);
}

static void transpose(float *values, size_t rows, size_t cols)
{
    float copy[2 * EACH];

    memcpy(copy, values, rows * cols * sizeof *values);
    for (size_t i = 0; i < rows * cols; i++)
        values[i % cols * rows + i / cols] = copy[i];
}

/* `down` has `down_rows` rows beforehand. */
static void transpose_experts(size_t down_rows)
{
    for (size_t e = 0; e < EXPERTS; e++) {
        transpose(gate_up[e], HIDDEN, HIDDEN);
        transpose(down[e], down_rows, EACH / down_rows);
    }
}

/* An expert's gate and up projections share a tensor scale, so they are rounded as one matrix. */
static void round_experts(fp4_format format, const fp4_quantize_options *options)
{
    for (size_t e = 0; e < EXPERTS; e++) {
        round_through(gate_up[e], format, 2 * INNER, HIDDEN, options);
        round_through(down[e], format, HIDDEN, INNER, options);
    }
}

static void assert_split(const char *path, const char *block)
{
    for (size_t e = 0; e < EXPERTS; e++) {
        assert_decodes_to(path, text_of("%sexperts.%zu.gate_proj.weight", block, e), gate_up[e],
                          EACH);
        assert_decodes_to(path, text_of("%sexperts.%zu.up_proj.weight", block, e),
                          gate_up[e] + EACH, EACH);
        assert_decodes_to(path, text_of("%sexperts.%zu.down_proj.weight", block, e), down[e], EACH);
    }
}

static void dequantize_output(void)
{
    assert_shell("rm -rf back");
    assert_io_ok(dequantize("out", "back", FP4_F32));
}

static void assert_restacked(const char *gate_up_name, const char *down_name)
{
    dequantize_output();
    assert_floats(BACK, gate_up_name, (const float *)gate_up, EXPERTS * 2 * EACH);
    assert_floats(BACK, down_name, (const float *)down, EXPERTS * EACH);
    assert_int_equal(assert_types("back", "*", "F32"), assert_types("in", "*", "F32"));
}

static void assert_written(fp4_layout layout, unsigned readers)
{
    assert_string_equal(fp4_layout_name(last_written.layout), fp4_layout_name(layout));
    assert_int_equal(last_written.readers, readers);
}

TEST(nvfp4_experts_default_to_modelopt)
{
    write_family("qwen3_moe", MOE);
    assert_io_ok(quantize_anew(FP4_NVFP4, 0, defaults));
    assert_written(FP4_LAYOUT_MODELOPT, VLLM);
    assert_types("out", BLOCK "gate.weight", "F32");
    take_values(GATE_UP, DOWN);
    round_experts(FP4_NVFP4, NULL);
    assert_split("out", BLOCK);
    assert_restacked(GATE_UP, DOWN);
}

TEST(mxfp4_experts_suit_both_readers)
{
    write_family("qwen3_moe", MOE);
    assert_io_ok(quantize_anew(FP4_MXFP4, 0, defaults));
    assert_written(FP4_LAYOUT_COMPRESSED_TENSORS, TRANSFORMERS | VLLM);
    take_values(GATE_UP, DOWN);
    round_experts(FP4_MXFP4, NULL);
    assert_split("out", BLOCK);
    assert_restacked(GATE_UP, DOWN);
}

TEST(transformers_gets_tensor_scales_of_1_for_experts_alone)
{
    write_family("qwen3_moe", MOE);
    assert_io_ok(
        quantize_anew(FP4_NVFP4, 0, (fp4_model_options){.reader = FP4_READER_TRANSFORMERS}));
    assert_written(FP4_LAYOUT_COMPRESSED_TENSORS, TRANSFORMERS);
    assert_matches(notes, "tensor scale of 1");
    take_values(GATE_UP, DOWN);
    round_experts(FP4_NVFP4, &unit_scale);
    assert_split("out", BLOCK);

    const safetensors out = read_safetensors(OUTPUT);
    assert_same_float(number_in(out, BLOCK "experts.2.up_proj.weight_global_scale"), 1);
    assert_true(number_in(out, LAYER_0 "self_attn.o_proj.weight_global_scale") > 1000);
    free_safetensors(out);
}

TEST(vllm_may_have_tensor_scales_that_transformers_would_drop)
{
    write_family("qwen3_moe", MOE);
    assert_io_ok(quantize_anew(FP4_NVFP4, FP4_LAYOUT_COMPRESSED_TENSORS,
                               (fp4_model_options){.reader = FP4_READER_VLLM}));
    assert_written(FP4_LAYOUT_COMPRESSED_TENSORS, VLLM);
    take_values(GATE_UP, DOWN);

    const safetensors out = read_safetensors(OUTPUT);
    for (size_t e = 0; e < EXPERTS; e++)
        assert_close(
            (double)number_in(out, text_of(BLOCK "experts.%zu.up_proj.weight_global_scale", e)),
            6 * 448 / (double)largest_of(gate_up[e], 2 * EACH), 1e-6);
    free_safetensors(out);
}

TEST(refusals_name_the_choices)
{
    write_family("qwen3_moe", MOE);
    assert_refused(quantize_anew(FP4_NVFP4, FP4_LAYOUT_MODELOPT,
                                 (fp4_model_options){.reader = FP4_READER_TRANSFORMERS}),
                   FP4_ERROR_BAD_REQUEST,
                   "transformers does not read this layout; choose --for vllm");
    assert_refused(quantize_anew(FP4_NVFP4, 0, (fp4_model_options){.reader = FP4_READER_LLAMA_CPP}),
                   FP4_ERROR_BAD_REQUEST, "convert_hf_to_gguf.py");

    assert_io_ok(quantize_anew(FP4_NVFP4, 0, defaults));
    assert_refused(convert("out", "ct", FP4_LAYOUT_COMPRESSED_TENSORS), FP4_ERROR_BAD_REQUEST,
                   "transformers ignores the tensor scales of NVFP4 experts; choose --for vllm");

    write_family("qwen3_moe", MOE BLOCK " experts.down_proj_bias:3x64");
    assert_refused(quantize_anew(FP4_NVFP4, 0, defaults), FP4_ERROR_BAD_REQUEST,
                   "they have biases; choose *--layout libfp4");
    write_family("dbrx", DECODER "/ transformer.blocks.0.ffn.experts.mlp.w1:96x64");
    assert_refused(quantize_anew(FP4_MXFP4, 0, defaults), FP4_ERROR_BAD_REQUEST,
                   "mlp.w1, which no layout holds packed; --exclude experts");
    assert_io_ok(
        quantize_anew(FP4_MXFP4, 0, (fp4_model_options){.selection.exclude = PATTERNS("experts")}));
}

TEST(granites_stacks_are_split_and_get_their_names_back)
{
    const char *input = LAYER_0 "block_sparse_moe.input_linear.weight";
    const char *output = LAYER_0 "block_sparse_moe.output_linear.weight";

    write_family("granitemoe", EMBEDDING ATTENTION(LAYER_0) LAYER_0
                 "block_sparse_moe. input_linear.weight:3x64x64 output_linear.weight:3x64x32 "
                 "router.layer.weight:3x64");
    assert_io_ok(quantize_anew(FP4_NVFP4, 0, defaults));
    assert_written(FP4_LAYOUT_MODELOPT, VLLM);
    assert_types("out", "*router*", "F32");
    take_values(input, output);
    round_experts(FP4_NVFP4, NULL);
    assert_split("out", LAYER_0 "block_sparse_moe.");
    assert_restacked(input, output);

    /* transformers has no way to load them split, and decodes no stacks but MXFP4's. */
    assert_io_ok(
        quantize_anew(FP4_NVFP4, 0, (fp4_model_options){.reader = FP4_READER_TRANSFORMERS}));
    assert_written(FP4_LAYOUT_GPT_OSS, TRANSFORMERS);
    assert_int_equal(last_written.format, FP4_MXFP4);
    assert_matches(notes, "the experts get mxfp4");
    assert_types("out", "*experts.gate_up_proj", "mxfp4");
}

TEST(transposed_stacks_are_split_along_their_outputs)
{
    write_family("llama4_text", TRANSPOSED_MOE);
    assert_io_ok(quantize_anew(FP4_NVFP4, FP4_LAYOUT_MODELOPT, defaults));
    take_values(GATE_UP, DOWN);
    transpose_experts(INNER);
    round_experts(FP4_NVFP4, NULL);
    assert_split("out", BLOCK);
    transpose_experts(HIDDEN);
    assert_restacked(GATE_UP, DOWN);
}

TEST(gpt_oss_keeps_its_stacks)
{
    write_family("gpt_oss", TRANSPOSED_MOE);
    assert_io_ok(quantize_anew(FP4_MXFP4, 0, defaults));
    assert_written(FP4_LAYOUT_GPT_OSS, TRANSFORMERS | VLLM | 1U << FP4_READER_MLX);
    assert_types("out", "*self_attn*", "F32");
    take_values(GATE_UP, DOWN);
    transpose_experts(INNER);
    round_experts(FP4_MXFP4, NULL);
    assert_decodes_to("out", DOWN, (const float *)down, EXPERTS * EACH);
    transpose_experts(HIDDEN);
    assert_restacked(GATE_UP, DOWN);

    assert_refused(quantize_anew(FP4_NVFP4, 0, defaults), FP4_ERROR_BAD_REQUEST,
                   "interleaved*--format mxfp4");
}

/* transformers transposes what it decodes from this layout, whatever the family. */
TEST(other_families_get_turned_blocks_in_the_gpt_oss_layout)
{
    write_family("qwen3_moe", MOE);
    assert_io_ok(quantize_anew(FP4_MXFP4, FP4_LAYOUT_GPT_OSS, defaults));
    assert_written(FP4_LAYOUT_GPT_OSS, TRANSFORMERS);
    assert_json_file("out/config.json", "quantization_config/dequantize", "true");

    const safetensors out = read_safetensors(OUTPUT);
    assert_json(out.header, DOWN "_blocks/shape", "[3,32,2,16]");
    free_safetensors(out);

    take_values(GATE_UP, DOWN);
    transpose_experts(HIDDEN);
    for (size_t e = 0; e < EXPERTS; e++) {
        round_through(gate_up[e], FP4_MXFP4, HIDDEN, 2 * INNER, NULL);
        round_through(down[e], FP4_MXFP4, INNER, HIDDEN, NULL);
    }
    transpose_experts(INNER);
    assert_restacked(GATE_UP, DOWN);
    assert_refused(convert("out", "ct", FP4_LAYOUT_COMPRESSED_TENSORS), FP4_ERROR_BAD_REQUEST,
                   "along its outputs");
}

TEST(mlx_gets_a_stack_for_each_projection)
{
    float halves[2][EXPERTS][EACH];

    write_family("qwen3_moe", MOE);
    assert_io_ok(quantize_anew(FP4_NVFP4, 0, (fp4_model_options){.reader = FP4_READER_MLX}));
    assert_written(FP4_LAYOUT_MLX, 1U << FP4_READER_MLX);
    take_values(GATE_UP, DOWN);
    round_experts(FP4_NVFP4, &unit_scale);
    for (size_t i = 0; i < 2 * EXPERTS; i++)
        memcpy(halves[i % 2][i / 2], gate_up[i / 2] + i % 2 * EACH, sizeof halves[0][0]);
    assert_decodes_to("out", BLOCK "switch_mlp.gate_proj.weight", (const float *)halves[0],
                      EXPERTS * EACH);
    assert_decodes_to("out", BLOCK "switch_mlp.up_proj.weight", (const float *)halves[1],
                      EXPERTS * EACH);
    assert_decodes_to("out", BLOCK "switch_mlp.down_proj.weight", (const float *)down,
                      EXPERTS * EACH);
    assert_restacked(GATE_UP, DOWN);
}

/* By name, expert 10 comes before expert 2. */
TEST(split_experts_are_stacked_in_the_order_of_their_numbers)
{
    const size_t count = 11;
    const char *words = BLOCK "experts.";
    float ups[11][EACH];

    for (size_t e = 0; e < count; e++) {
        float *values = default_values(text_of(BLOCK "experts.%zu.w3.weight", e), EACH);

        round_through(values, FP4_MXFP4, INNER, HIDDEN, NULL);
        memcpy(ups[e], values, sizeof ups[e]);
        free(values);
        words = text_of("%s %zu.w1.weight:32x64 %zu.w3.weight:32x64 %zu.w2.weight:64x32", words, e,
                        e, e);
    }
    write_family("mixtral", words);
    assert_io_ok(quantize_anew(FP4_MXFP4, FP4_LAYOUT_MLX, defaults));
    assert_decodes_to("out", BLOCK "switch_mlp.up_proj.weight", (const float *)ups, count * EACH);
    dequantize_output();
    assert_floats(BACK, BLOCK "experts.10.w3.weight", ups[10], EACH);
    assert_int_equal(assert_types("back", "*", "F32"), 3 * count);

    write_family("mixtral", BLOCK "experts. 0.w1.weight:32x64 0.w2.weight:64x32 1.w1.weight:32x64");
    assert_refused(quantize_anew(FP4_MXFP4, FP4_LAYOUT_MLX, defaults), FP4_ERROR_BAD_REQUEST,
                   "experts");
}

TEST(converting_regroups_experts_and_changes_no_value)
{
    write_family("qwen3_moe", MOE);
    assert_io_ok(quantize("in", "own", FP4_MXFP4, FP4_LAYOUT_LIBFP4, NULL));
    assert_types("own", GATE_UP, "mxfp4");
    assert_io_ok(convert("own", "mlx", FP4_LAYOUT_MLX));
    assert_io_ok(convert("mlx", "out", FP4_LAYOUT_COMPRESSED_TENSORS));
    take_values(GATE_UP, DOWN);
    round_experts(FP4_MXFP4, NULL);
    assert_split("out", BLOCK);
    assert_restacked(GATE_UP, DOWN);
}

TEST(a_calibration_may_have_a_maximum_for_each_expert_of_a_stack)
{
    write_family("qwen3_moe", STACKS(LAYER_0));
    write_safetensors("cal",
                      (array[]){{GATE_UP ".input_amax", "F32", {3, 1}, (float[]){2688, 5376, 1344}},
                                {DOWN ".input_amax", "F32", {1}, &(float){672}},
                                {0}});
    assert_io_ok(quantize_anew(FP4_NVFP4, 0, (fp4_model_options){.statistics.calibration = "cal"}));
    assert_floats(OUTPUT, BLOCK "experts.1.gate_proj.input_scale", &(float){2}, 1);
    assert_floats(OUTPUT, BLOCK "experts.2.up_proj.input_scale", &(float){0.5F}, 1);
    assert_floats(OUTPUT, BLOCK "experts.2.down_proj.input_scale", &(float){0.25F}, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(nvfp4_experts_default_to_modelopt),
        scratch_test(mxfp4_experts_suit_both_readers),
        scratch_test(transformers_gets_tensor_scales_of_1_for_experts_alone),
        scratch_test(vllm_may_have_tensor_scales_that_transformers_would_drop),
        scratch_test(refusals_name_the_choices),
        scratch_test(granites_stacks_are_split_and_get_their_names_back),
        scratch_test(transposed_stacks_are_split_along_their_outputs),
        scratch_test(gpt_oss_keeps_its_stacks),
        scratch_test(other_families_get_turned_blocks_in_the_gpt_oss_layout),
        scratch_test(mlx_gets_a_stack_for_each_projection),
        scratch_test(split_experts_are_stacked_in_the_order_of_their_numbers),
        scratch_test(converting_regroups_experts_and_changes_no_value),
        scratch_test(a_calibration_may_have_a_maximum_for_each_expert_of_a_stack),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
