/* The fp4 program, from a shell. */
#include "support/models.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Its output goes to the files "stdout" and "stderr". $SAMPLES is the folder of checkpoints. */
static int fp4(const char *arguments)
{
    return shell(
        text_of("SAMPLES='%s'; '%s' %s >stdout 2>stderr", sample(""), FP4_PROGRAM, arguments));
}

static void assert_printed(const char *stream, const char *glob)
{
    size_t size;
    char *text = read_file(&size, stream);

    assert_matches(text, glob);
    assert_int_equal(size == 0, glob[0] == '\0');
    assert_null(strchr(text, '\033'));
    free(text);
}

TEST(help_and_version)
{
    static const char *const commands[] = {"",        "quantize", "dequantize", "convert",
                                           "inspect", "compare",  "advise",     "study"};

    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        assert_int_equal(fp4(text_of("%s --help", commands[i])), 0);
        assert_printed("stdout",
                       text_of("Usage: fp4 %s*Examples:\n  fp4 %s", commands[i], commands[i]));
        assert_shell("! grep -q '.\\{81\\}' stdout");
    }
    assert_int_equal(fp4("--version"), 0);
    assert_printed(
        "stdout", text_of("fp4 %d.%d.%d", FP4_VERSION_MAJOR, FP4_VERSION_MINOR, FP4_VERSION_PATCH));
}

TEST(mistakes_exit_with_2)
{
    static const char *const cases[][2] = {
        {"", "Usage"},
        {"quantise", "unknown command 'quantise'"},
        {"quantize a", "OUT is missing"},
        {"quantize a b", "--format is missing"},
        {"quantize a b c", "unexpected operand 'c'"},
        {"quantize a b --format", "--format needs a value"},
        {"quantize a b --format fp5", "choose from mxfp4, nvfp4"},
        {"quantize a b --format nvfp4 --scale-rule even", "does not fit"},
        {"quantize a b --format nvfp4 --part 0/2", "from 1 to N"},
        {"quantize a b --format nvfp4 --part 3/2", "from 1 to N"},
        {"quantize a b --format nvfp4 --rotate 48", "choose from 16, 32"},
        {"quantize a b --format nvfp4 --no-gptq", "goes with --calibration"},
        {"quantize a b --format nvfp4 --for sglang", "choose from transformers, vllm"},
        {"quantize a b --format nvfp4 --mix mlp", "--mix takes PATTERN=FORMAT"},
        {"quantize a b --format nvfp4 --mix =mxfp4", "--mix takes PATTERN=FORMAT"},
        {"quantize a b --format nvfp4 --mix mlp=fp5", "choose from mxfp4, nvfp4"},
        {"quantize --format nvfp4 --dry-run", "IN is missing"},
        {"convert a b", "--layout or --for is missing"},
        {"inspect a --force", "no option --force"},
        {"inspect a -f", "no option -f"},
        {"inspect a -j x", "--threads takes"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(fp4(cases[i][0]), 2);
        assert_printed("stderr", cases[i][1]);
        assert_printed("stdout", "");
    }
}

TEST(quantize_searches_by_default_and_calibrates_on_request)
{
    static float hessian[64 * 64];

    for (size_t i = 0; i < COUNT_OF(hessian); i++)
        hessian[i] = i % 65 == 0 ? 1 : 0.9F;
    write_safetensors("in", (array[]){{"a.weight", "F32", {8, 64}, NULL}, {0}});
    write_safetensors("cal", (array[]){{"a.weight.hessian", "F32", {64, 64}, hessian},
                                       {"a.weight.input_amax", "F32", {1}, hessian},
                                       {0}});
    assert_io_ok(quantize("in", "searched", FP4_NVFP4, 0,
                          &(fp4_model_options){.scale_rule = FP4_SCALE_SEARCH}));
    assert_int_equal(fp4("quantize in default --format nvfp4"), 0);
    assert_shell("cmp default searched");
    assert_int_equal(fp4("quantize in w4a4 --format nvfp4 --calibration cal --no-gptq"), 0);
    assert_shell("grep -q input_global_scale w4a4");
    assert_int_equal(fp4("quantize in rotated --format mxfp4 --rotate 32"), 0);
    assert_int_equal(fp4("inspect rotated"), 0);
    assert_printed("stdout", "rotated by 32");

    assert_int_equal(fp4("quantize in fed --format nvfp4 --calibration cal"), !HAS_GPTQ);
    assert_shell(HAS_GPTQ ? "! cmp -s fed searched && ! grep -q input_ fed"
                          : "grep -q OpenBLAS stderr");
    if (!HAS_GPTQ)
        return;
    assert_int_equal(fp4("quantize in same --format nvfp4 --calibration cal --weights-only"), 0);
    assert_int_equal(
        fp4("quantize in both --format nvfp4 --calibration cal --quantize-activations"), 0);
    assert_printed("stdout", "W4A4");
    assert_shell("cmp fed same && grep -q input_global_scale both");
}

TEST(a_model_goes_through_every_command)
{
    assert_int_equal(fp4("quantize \"$SAMPLES/source_bf16\" q --format nvfp4 --exclude o_proj"), 0);
    assert_printed("stdout", "the output head:*lm_head.weight*excluded:*o_proj.weight*quantized 6 "
                             "of 12 tensors to nvfp4");
    assert_printed("stderr", "");
    assert_int_equal(fp4("quantize \"$SAMPLES/source_bf16\" q --format nvfp4"), 1);
    assert_printed("stderr", "q already exists; --force");
    assert_int_equal(fp4("quantize -f -j1 --json --format=nvfp4 --scale-rule four-over-six "
                         "\"$SAMPLES/source_bf16\" q"),
                     0);
    assert_json_file("stdout", "skipped/0", "{'name':'lm_head.weight','reason':'the output head'}");
    assert_json_file("stdout", "quantized/0", "'model.layers.0.mlp.down_proj.weight'");

    assert_int_equal(fp4("convert q m --layout modelopt --quiet"), 0);
    assert_printed("stdout", "");
    assert_int_equal(fp4("inspect m --json"), 0);
    assert_json_file(
        "stdout", "types/1",
        "{'type':'nvfp4','layout':'modelopt','tensors':7,'values':36864,'bytes':20764}");
    assert_int_equal(fp4("dequantize m d"), 0);
    assert_int_equal(fp4("inspect d"), 0);
    assert_printed("stdout", "down_proj.weight * BF16 * 16.4 kB  ?64, 128]");
    assert_int_equal(fp4("dequantize m d --force --dtype f32 --json"), 0);
    assert_json_file("stdout", "output_bytes", "156032");
}

TEST(the_summary_says_which_readers_load_the_output)
{
    write_family("qwen3_moe", MOE);
    assert_int_equal(fp4("quantize in a --format nvfp4"), 0);
    assert_printed("stdout", "in the modelopt layout*Loads in vllm.");
    assert_int_equal(fp4("quantize in b --format mxfp4"), 0);
    assert_printed("stdout", "Loads in transformers and vllm.");
    assert_int_equal(fp4("quantize in c --format if4"), 0);
    assert_printed("stdout", "No reader but libfp4");
    assert_int_equal(fp4("quantize in d --format nvfp4 --for transformers --json"), 0);
    assert_json_file("stdout", "layout", "'compressed-tensors'");
    assert_json_file("stdout", "readers", "['transformers']");
    assert_int_equal(fp4("convert b e --for mlx"), 0);
    assert_printed("stdout", "tensors, in the mlx layout*Loads in mlx.");
    assert_int_equal(fp4("convert b g --layout modelopt"), 0);
    assert_printed("stdout", "tensors to nvfp4, in the modelopt layout");
    assert_int_equal(fp4("quantize in f --format nvfp4 --for mlx --layout modelopt"), 1);
    assert_printed("stderr", "mlx does not read this layout; choose --for vllm");
}

TEST(a_dry_run_prints_the_plan)
{
    const char *mixed = "--format mxfp4 --mix self_attn=mxfp8_e4m3 --mix o_proj=fp8_row";

    write_family("llama", DECODER);
    assert_int_equal(fp4(text_of("quantize in %s --dry-run", mixed)), 0);
    assert_printed(
        "stdout",
        "lm_head.weight * head * F32 * the output head\n*up_proj.weight * linear * mxfp4 *"
        "o_proj.weight * fp8_row *v_proj.weight * mxfp8_e4m3 *Nothing was written*7 of 10*would "
        "become 30.2 kB");

    /* 1,088 floats, 24,576 values of 4.25 bits, 8,192 of 8.25, and 4,096 bytes under 64 floats. */
    assert_int_equal(fp4(text_of("quantize in out %s --dry-run --json", mixed)), 0);
    assert_json_file("stdout", "output_bytes", "30208");
    assert_json_file("stdout", "complete", "false");
    assert_json_file("stdout", "plan/2",
                     "{'name':'" LAYER_0 "mlp.down_proj.weight','role':'linear','format':'mxfp4','"
                     "reason':'a linear weight','bytes':4352}");
    assert_listing(".", "in stderr stdout");

    assert_int_equal(fp4("quantize in out --format mxfp4 --mix o_proj=fp8_row"), 0);
    assert_printed("stdout", "to mxfp4 (search) and fp8_row");
    assert_types("out", "*o_proj*", "fp8_row");
    assert_int_equal(fp4("dequantize out --dry-run"), 0);
    assert_printed("stdout", "o_proj.weight * F32 *would have dequantized 7 of 10");
}

TEST(parts_may_run_at_once)
{
    assert_int_equal(fp4("dequantize \"$SAMPLES/gguf\" whole"), 0);
    assert_shell("for i in 1 2 3 4; do '%s' dequantize '%s' out -q --part $i/4 & done; wait",
                 FP4_PROGRAM, sample("gguf"));
    assert_shell("diff -r whole out && test ! -e out.fp4-parts");
}

TEST(inspect_reports_each_invalid_scale_and_keeps_names_harmless)
{
    const uint8_t nan_scale[] = {0xFF};

    write_safetensors("m", (array[]){{"\033[2J\"层.weight_packed", "U8", {1, 16}, NULL},
                                     {"\033[2J\"层.weight_scale", "U8", {1, 1}, nan_scale},
                                     {"b.weight_packed", "U8", {1, 16}, NULL},
                                     {"b.weight_scale", "U8", {1, 1}, nan_scale},
                                     {0}});
    assert_int_equal(fp4("inspect m"), 1);
    assert_printed("stdout", "x1B?2J\"层.weight*INVALID");
    assert_printed("stderr", "层.weight, row 0, block 0: a block scale is NaN*b.weight");
    assert_int_equal(fp4("inspect m --json"), 1);
    assert_printed("stdout", "problem");
    assert_json_file("stdout", "invalid", "2");
    assert_json_file("stdout", "tensors/0/name", "'\\u001B[2J\\'层.weight'");
}

TEST(compare_pools_energies)
{
    /* Under MXFP4 each 5 becomes 4, and the rest is exact. */
    const float lossy[32] = {5, 5, 3};
    const float exact[32] = {6, 4, 4, 4, 4, 4, 4, 3};

    write_safetensors("m",
                      (array[]){{"a", "F32", {1, 32}, lossy}, {"b", "F32", {1, 32}, exact}, {0}});
    assert_int_equal(fp4("compare m --format mxfp4 --scale-rule standard --json"), 0);
    assert_json_file(
        "stdout", "formats",
        "[{'format':'mxfp4','scale_rule':'standard','bits':4.25,'sqnr_db':20.0,'mse':0.03125}]");
    assert_json_file("stdout", "tensors/1", "{'name':'b','values':32,'sqnr_db':[null]}");
    assert_int_equal(fp4("compare m"), 0);
    assert_printed("stdout", " 14.70 * a\n*mxfp4 * standard * 4.250 * 20.000*four-over-six*if4");
}

TEST(compare_marks_what_quantize_would_refuse)
{
    float *k = default_values("k", 4096);

    k[0] = 6e4F;
    write_safetensors("m", (array[]){{"k_proj.weight", "F32", {64, 64}, k},
                                     {"q_proj.weight", "F32", {64, 64}, NULL},
                                     {0}});
    assert_int_equal(fp4("compare m --format mxfp4 --format nvfp4 --scale-rule search"), 0);
    assert_printed("stdout", "!  k_proj*!  q_proj*nvfp4*! destroys 2");
    assert_int_equal(fp4("compare m --format mxfp4 --format nvfp4 --scale-rule search --json"), 0);
    assert_json_file("stdout", "tensors/1/refused", "[1]");
    free(k);
}

TEST(the_study_reproduces)
{
    assert_int_equal(fp4("study --json"), 0);
    assert_json_file("stdout", "failures", "0");
    assert_printed("stdout", "sawtooth*Gaussian, nvfp4*published\": 20.43*ok\": true");
    assert_int_equal(fp4("study $SAMPLES/source_bf16"), 1);
    assert_printed("stderr", "not the study's set");
}

TEST(advice_gives_the_published_figures)
{
    assert_int_equal(fp4("advise --params 70B --gpu gb200 --format nvfp4"), 0);
    assert_printed("stdout", "nvfp4 * 39.4 GB * 203 * 352 * yes * +4.7% * +6.9%*estimate");
    assert_int_equal(fp4("advise --params 7e10 --flops 17.5P --bandwidth 22T --format lut3 --json"),
                     0);
    assert_printed("stdout", "lut3*second\": 804.*batch\": 155.*native\": null");
    assert_int_equal(fp4("advise --params 70B"), 2);
    assert_int_equal(fp4("advise --params 70X --gpu h100"), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(help_and_version),
        scratch_test(mistakes_exit_with_2),
        scratch_test(quantize_searches_by_default_and_calibrates_on_request),
        scratch_test(a_model_goes_through_every_command),
        scratch_test(the_summary_says_which_readers_load_the_output),
        scratch_test(a_dry_run_prints_the_plan),
        scratch_test(parts_may_run_at_once),
        scratch_test(inspect_reports_each_invalid_scale_and_keeps_names_harmless),
        scratch_test(compare_pools_energies),
        scratch_test(compare_marks_what_quantize_would_refuse),
        scratch_test(the_study_reproduces),
        scratch_test(advice_gives_the_published_figures),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
