/* Checkpoints that other software wrote, and the ways in which they are laid out on disk. */
#include "support/files.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define K_PROJ    "model.layers.0.self_attn.k_proj"
#define DOWN_PROJ "model.layers.0.mlp.down_proj"

static const struct {
    const char *folder;
    const char *module;
    const char *ending;
    fp4_layout layout;
    fp4_format format;
    size_t shape[3];
    int ulps; /* compressed-tensors divides by the tensor scale */
} samples[] = {
    {"modelopt_nvfp4", K_PROJ, ".weight", FP4_LAYOUT_MODELOPT, FP4_NVFP4, {1, 32, 64}, 0},
    {"modelopt_nvfp4", DOWN_PROJ, ".weight", FP4_LAYOUT_MODELOPT, FP4_NVFP4, {1, 64, 128}, 0},
    {"ct_nvfp4", K_PROJ, ".weight", FP4_LAYOUT_COMPRESSED_TENSORS, FP4_NVFP4, {1, 32, 64}, 3},
    {"ct_nvfp4", DOWN_PROJ, ".weight", FP4_LAYOUT_COMPRESSED_TENSORS, FP4_NVFP4, {1, 64, 128}, 3},
    {"ct_mxfp4", K_PROJ, ".weight", FP4_LAYOUT_COMPRESSED_TENSORS, FP4_MXFP4, {1, 32, 64}, 0},
    {"ct_mxfp4", DOWN_PROJ, ".weight", FP4_LAYOUT_COMPRESSED_TENSORS, FP4_MXFP4, {1, 64, 128}, 0},
    {"gptoss_mxfp4", "block.0.mlp.mlp1_weight", "", FP4_LAYOUT_GPT_OSS, FP4_MXFP4, {2, 64, 96}, 0},
    {"gptoss_mxfp4",
     "model.layers.0.mlp.experts.down_proj",
     "",
     FP4_LAYOUT_GPT_OSS,
     FP4_MXFP4,
     {2, 96, 32},
     0},
    {"mlx", "mxfp4", ".weight", FP4_LAYOUT_MLX, FP4_MXFP4, {1, 32, 64}, 0},
    {"mlx", "nvfp4", ".weight", FP4_LAYOUT_MLX, FP4_NVFP4, {1, 32, 64}, 0},
    {"gguf", "blk.0.attn_q", ".weight", FP4_LAYOUT_GGUF, FP4_MXFP4, {1, 4, 256}, 0},
    {"gguf", "blk.0.ffn_up_exps", ".weight", FP4_LAYOUT_GGUF, FP4_NVFP4, {2, 4, 256}, 0},
};

TEST(weights_decode_as_their_own_software_decodes_them)
{
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        fp4_model *model = open_ok(sample(samples[i].folder));
        const char *name = text_of("%s%s", samples[i].module, samples[i].ending);
        float *values = decode(model, name);
        const fp4_entry *entry = fp4_model_find(model, name);
        size_t size;
        float *expected =
            read_data(&size, text_of("decoded/%s", samples[i].folder), samples[i].module, ".f32");

        assert_int_equal(entry->layout, samples[i].layout);
        assert_int_equal(entry->format, samples[i].format);
        assert_memory_equal(((size_t[]){entry->experts, entry->rows, entry->cols}),
                            samples[i].shape, sizeof samples[i].shape);
        assert_int_equal(size, entry->experts * entry->rows * entry->cols * sizeof(float));
        for (size_t k = 0; k < size / sizeof(float); k++)
            if (values[k] != expected[k])
                assert_in_range(llabs((int64_t)bits_of(values[k]) - bits_of(expected[k])), 0,
                                samples[i].ulps);
        free(values);
        free(expected);
        fp4_model_close(model);
    }
}

/* Both ways of reading it must give `expected`, which this frees. */
static void check_entry(const fp4_model *model, const char *name, float *expected)
{
    const fp4_entry *entry = fp4_model_find(model, name);
    const size_t row_bytes = entry->cols * sizeof(float);
    float *values = malloc(entry->rows * row_bytes);
    fp4_weights *weights;

    assert_io_ok(fp4_entry_read(values, entry, 0, &io_error));
    assert_memory_equal(values, expected, entry->rows * row_bytes);
    assert_io_ok(fp4_entry_pack(&weights, entry, 0, NULL, &io_error));
    assert_ok(fp4_weights_lookup(values, FP4_F32, weights, &(int32_t){(int32_t)entry->rows - 1}, 1,
                                 NULL));
    assert_memory_equal(values, expected + (entry->rows - 1) * entry->cols, row_bytes);
    fp4_weights_free(weights);
    assert_refused(fp4_entry_pack(&weights, entry, 1, NULL, &io_error), FP4_ERROR_BAD_REQUEST,
                   "no expert 1");
    assert_null(weights);
    free(values);
    free(expected);
}

TEST(any_entry_can_be_packed_or_read_as_floats)
{
    fp4_model *model = open_ok(sample("modelopt_nvfp4"));
    const safetensors file = read_safetensors(sample("modelopt_nvfp4/model.safetensors"));
    size_t size;

    check_entry(model, K_PROJ ".weight", decode(model, K_PROJ ".weight"));
    check_entry(model, "lm_head.weight", floats_in(file, "lm_head.weight", &size));
    check_entry(model, "model.norm.weight", floats_in(file, "model.norm.weight", &size));
    free_safetensors(file);
    fp4_model_close(model);
}

TEST(a_loaded_weight_is_not_copied_and_can_be_multiplied)
{
    fp4_model *model = open_ok(sample("modelopt_nvfp4"));
    const safetensors file = read_safetensors(sample("modelopt_nvfp4/model.safetensors"));
    const fp4_entry *entry = fp4_model_find(model, K_PROJ ".weight");
    size_t size;
    float *expected = read_data(&size, "decoded/modelopt_nvfp4", K_PROJ, ".f32");
    const float x[64] = {[5] = 1};
    float y[32];
    float input_scale;
    fp4_tensor tensor;
    fp4_weights *weights;

    assert_int_equal(fp4_model_count(model), 12);
    assert_io_ok(fp4_entry_load(&tensor, entry, 0, &io_error));
    assert_null(tensor.allocation);
    assert_ok(fp4_weights_borrow(&weights, &tensor));
    assert_ok(fp4_matmul(y, x, 1, weights, NULL));
    for (size_t row = 0; row < 32; row++)
        assert_true(fabsf(y[row] - expected[row * 64 + 5]) < 1e-8F);
    assert_io_ok(fp4_entry_input_scale(&input_scale, entry, 0, &io_error));
    assert_same_float(input_scale, number_in(file, K_PROJ ".input_scale"));

    assert_refused(fp4_entry_load(&tensor, entry, 1, &io_error), FP4_ERROR_BAD_REQUEST,
                   "no expert 1");
    assert_refused(fp4_entry_load(&tensor, fp4_model_find(model, "lm_head.weight"), 0, &io_error),
                   FP4_ERROR_BAD_REQUEST, "lm_head.weight is BF16");
    assert_refused(fp4_entry_load(&tensor, fp4_model_find(model, "none"), 0, &io_error),
                   FP4_ERROR_NULL_POINTER, "no tensor has that name");
    fp4_weights_free(weights);
    free(expected);
    free_safetensors(file);
    fp4_model_close(model);
}

static void assert_first_value(const char *path, const char *name, float expected)
{
    fp4_model *model = open_ok(path);
    float *values = decode(model, name);

    assert_true(fabsf(values[0] - expected) <= 0x1p-23F * expected);
    free(values);
    fp4_model_close(model);
}

TEST(each_layout_has_its_own_meaning_of_the_tensor_scale)
{
    const uint8_t codes[8] = {7};
    const uint8_t *scale = (const uint8_t[]){0x7E};

    write_safetensors("m", (array[]){{"a.weight", "U8", {1, 8}, codes},
                                     {"a.weight_scale", "F8_E4M3", {1, 1}, scale},
                                     {"a.weight_scale_2", "F32", {0}, &(float){1.0F / 3584}},
                                     {"b.weight_packed", "U8", {1, 8}, codes},
                                     {"b.weight_scale", "F8_E4M3", {1, 1}, scale},
                                     {"b.weight_global_scale", "F32", {1}, &(float){3584}},
                                     {"c.weight", "U32", {1, 2}, codes},
                                     {"c.scales", "U8", {1, 1}, scale},
                                     {"c.global_scale", "F32", {0}, &(float){0.75F}},
                                     {0}});
    assert_first_value("m", "a.weight", 0.75F);
    assert_first_value("m", "b.weight", 0.75F);
    assert_first_value("m", "c.weight", 0.75F);
}

TEST(modelopt_stores_stacked_experts_transposed)
{
    uint8_t codes[2][8][3] = {0}; /* [expert][byte][row] */
    const uint8_t scales[2][1][3] = {{{0x38, 0x38, 0x38}}, {{0x38, 0x38, 0x40}}};

    codes[1][4][2] = 0x70;
    write_safetensors(
        "m", (array[]){{"ff.experts.down_proj", "U8", {2, 8, 3}, codes},
                       {"ff.experts.down_proj_weight_scale", "F8_E4M3", {2, 1, 3}, scales},
                       {"ff.experts.down_proj_weight_scale_2", "F32", {0}, &(float){0.25F}},
                       {0}});
    assert_io_ok(dequantize("m", "out", FP4_F32));

    const safetensors out = read_safetensors("out");
    float expected[2][16][3] = {0};
    expected[1][9][2] = 3;
    assert_json(out.header, "ff.experts.down_proj/shape", "[2,16,3]");
    assert_memory_equal(data_of(out, "ff.experts.down_proj", NULL), expected, sizeof expected);
    free_safetensors(out);
}

TEST(version_1_of_our_own_layout_stays_readable)
{
    const uint8_t codes[8] = {0x57, 0x1D};

    write_safetensors("m",
                      (array[]){{"a.weight", "U8", {1, 1, 8}, codes},
                                {"a.weight.libfp4.v1.if4.scales", "U8", {1, 1}, (uint8_t[]){0xCE}},
                                {"a.weight.libfp4.v1.tensor_scale", "F32", {1}, &(float){0.5F}},
                                {0}});
    assert_first_value("m", "a.weight", 21);

    write_safetensors("m", (array[]){{"a.weight", "U8", {1, 1, 8}, codes},
                                     {"a.weight.libfp4.v2.if4.scales", "U8", {1, 1}, NULL},
                                     {0}});
    assert_refused(try_open("m"), FP4_ERROR_BAD_FILE, "needs a newer libfp4");
}

TEST(every_dtype_has_its_size)
{
    fp4_model *model = open_ok(sample("dtypes"));
    const fp4_entry *nibbles = fp4_model_find(model, "f4");

    assert_int_equal(fp4_model_count(model), 5);
    assert_null(fp4_model_entry(model, 5));
    assert_string_equal(nibbles->type, "F4");
    assert_int_equal(nibbles->bytes, 8);
    assert_memory_equal(nibbles->data, "\0\1\2\3\4\5\6\7", 8);
    assert_int_equal(fp4_model_find(model, "scalar")->rank, 0);
    fp4_model_close(model);
}

static size_t count_tensors(const char *path)
{
    fp4_model *model = open_ok(path);
    const size_t count = fp4_model_count(model);

    fp4_model_close(model);
    return count;
}

TEST(any_split_of_a_gguf_opens_them_all)
{
    assert_int_equal(count_tensors(sample("gguf/model-00001-of-00002.gguf")), 3);
    assert_int_equal(count_tensors(sample("gguf/model-00002-of-00002.gguf")), 3);
    assert_shell("cp '%s' .", sample("gguf/model-00001-of-00002.gguf"));
    assert_refused(try_open("model-00001-of-00002.gguf"), FP4_ERROR_BAD_FILE,
                   "model-00002-of-00002.gguf is missing");
    assert_shell("mv model-* renamed.gguf");
    assert_refused(try_open("renamed.gguf"), FP4_ERROR_BAD_FILE, "renamed.gguf*2 splits");
}

TEST(a_weight_may_straddle_shards)
{
    assert_shell("mkdir m");
    write_safetensors("m/x-00001-of-00002.safetensors",
                      (array[]){{"é.weight_packed", "U8", {2, 16}, NULL}, {0}});
    write_safetensors("m/x-00002-of-00002.safetensors",
                      (array[]){{"é.weight_scale", "U8", {2, 1}, NULL}, {0}});
    assert_int_equal(count_tensors("m/"), 1);
    assert_refused(try_open("m/x-00001-of-00002.safetensors"), FP4_ERROR_BAD_FILE,
                   "é.weight_scale is missing*folder");

    write_safetensors("m/stray.safetensors", (array[]){{0}});
    assert_refused(try_open("m"), FP4_ERROR_BAD_REQUEST, "both stray.safetensors and x-0000");
    write_text("m/model.safetensors.index.json",
               "{\"weight_map\": {\"\\u00e9.weight_packed\": \"x-00001-of-00002.safetensors\","
               "\"é.weight_scale\": \"x-00002-of-00002.safetensors\"}}");
    assert_int_equal(count_tensors("m"), 1);

    assert_shell("rm m/x-00002*");
    assert_refused(try_open("m"), FP4_ERROR_BAD_FILE,
                   "shard m/x-00002-of-00002.safetensors is missing");
    assert_shell(
        "mv m/stray.safetensors m/model.safetensors"); /* merged, and the index forgotten */
    assert_int_equal(count_tensors("m"), 0);
}

static void keep_sqnr(void *context, const fp4_entry *entry, const fp4_error_stats *stats)
{
    assert_int_equal(entry->rows, 4);
    assert_int_equal(entry->cols, 48);
    *(double *)context = stats->sqnr_db;
}

TEST(npy_files_of_any_order_and_float_type_compare_alike)
{
    static const char *const names[] = {"npy/half.npy", "npy/fortran_double.npy"};
    double sqnr[2] = {0};

    for (size_t i = 0; i < 2; i++) {
        fp4_model *model = open_ok(sample(names[i]));
        const fp4_model_options options = {.observer.context = &sqnr[i]};
        assert_io_ok(fp4_model_compare(keep_sqnr, model, &(fp4_candidate){.format = FP4_MXFP4}, 1,
                                       &options, &io_error));
        fp4_model_close(model);
    }
    assert_true(sqnr[0] == sqnr[1]);
    assert_true(fabs(sqnr[0] - 17.62688) < 1e-4); /* from NumPy */
}

TEST(names_are_made_safe_for_a_terminal)
{
    char safe[64];

    assert_string_equal(fp4_printable(safe, sizeof safe, "层.é😀"), "层.é😀");
    assert_string_equal(fp4_printable(safe, sizeof safe, "a\033[2J\n\x7F"), "a\\x1B[2J\\x0A\\x7F");
    assert_string_equal(fp4_printable(safe, sizeof safe, "\xC2\x9B\xC0\x80\xFF\xE4\xB8"),
                        "\\xC2\\x9B\\xC0\\x80\\xFF\\xE4\\xB8");
    assert_string_equal(fp4_printable(safe, sizeof safe, (const char[]){'\xE2', '\x80', '\xAE', 0}),
                        "\\xE2\\x80\\xAE");
    assert_string_equal(fp4_printable(safe, 4, "ab层"), "ab");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(weights_decode_as_their_own_software_decodes_them),
        scratch_test(any_entry_can_be_packed_or_read_as_floats),
        scratch_test(a_loaded_weight_is_not_copied_and_can_be_multiplied),
        scratch_test(each_layout_has_its_own_meaning_of_the_tensor_scale),
        scratch_test(modelopt_stores_stacked_experts_transposed),
        scratch_test(version_1_of_our_own_layout_stays_readable),
        scratch_test(every_dtype_has_its_size),
        scratch_test(any_split_of_a_gguf_opens_them_all),
        scratch_test(a_weight_may_straddle_shards),
        scratch_test(npy_files_of_any_order_and_float_type_compare_alike),
        scratch_test(names_are_made_safe_for_a_terminal),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
