/* Which files of a folder make up its model. */
#include "support/models.h"

#include <stdlib.h>
#include <string.h>

#define UP    LAYER_0 "mlp.up_proj.weight"
#define DOWN  LAYER_0 "mlp.down_proj.weight"
#define DRAFT "mtp.layers.0.mlp.down_proj.weight"

static const fp4_model_options defaults = {0};

static void write_indexed(const char *down_shard)
{
    write_family("llama", UP ":2x32 " DOWN ":2x32");
    assert_shell("mv in/model.safetensors in/main.safetensors");
    write_json(
        "in/" INDEX,
        text_of("{'weight_map': {'" UP "': 'main.safetensors', '" DOWN "': '%s'}}", down_shard));
}

TEST(the_index_says_which_copy_of_a_tensor_counts)
{
    static const char *const overlays[] = {"before.safetensors", "overlay.safetensors"};
    const float values[64] = {6, -3, 0.5F};

    for (size_t i = 0; i < COUNT_OF(overlays); i++) {
        write_indexed(overlays[i]);
        write_safetensors(text_of("in/%s", overlays[i]),
                          (array[]){{DOWN, "F32", {2, 32}, values}, {0}});
        assert_io_ok(quantize_anew(FP4_MXFP4, 0, defaults));
        assert_decodes_to("out", DOWN, values, COUNT_OF(values));
        assert_json_file("out/" INDEX, "weight_map/" DOWN "_packed", text_of("'%s'", overlays[i]));
        assert_shell("! grep -q down_proj out/main.safetensors");
    }
}

TEST(a_shard_that_the_index_leaves_out_is_part_of_the_model)
{
    write_indexed("main.safetensors");
    write_safetensors("in/extra.safetensors", arrays_of(DRAFT ":2x32"));
    write_safetensors("in/more.safetensors", arrays_of("model.layers.1.mlp.up_proj.weight:2x32"));
    assert_io_ok(quantize_anew(FP4_MXFP4, 0, defaults));
    assert_types("out", DRAFT, "F32");
    assert_int_equal(assert_types("out", "model.*", "mxfp4"), 3);
    assert_json_file("out/config.json", "quantization_config/ignore/0",
                     "'mtp.layers.0.mlp.down_proj'");
}

TEST(copies_adapters_and_statistics_are_not)
{
    write_indexed("main.safetensors");
    write_safetensors("in/copy.safetensors", arrays_of(UP ":2x32 model.norm.weight:32"));
    write_safetensors("in/adapter.safetensors",
                      arrays_of(LAYER_0 "mlp.up_proj.lora_A.weight:2x32"));
    write_safetensors("in/inputs.safetensors", arrays_of(UP ".hessian:32x32"));
    write_safetensors("in/other.safetensors", arrays_of("decoder.fc1.weight:2x32"));
    write_text("in/broken.safetensors", "broken");
    assert_int_equal(assert_types("in", "*", "F32"), 2);
}

TEST(shards_with_no_index_are_joined_under_a_config)
{
    write_family("llama", UP ":2x32");
    assert_shell("mv in/model.safetensors in/layers.safetensors");
    write_safetensors("in/down.safetensors", arrays_of(DOWN ":2x32"));
    write_safetensors("in/head.safetensors", arrays_of(HEAD));
    assert_io_ok(quantize_anew(FP4_MXFP4, 0, defaults));
    assert_listing(
        "out", ".fp4-manifest config.json down.safetensors head.safetensors layers.safetensors");
    assert_int_equal(assert_types("out", "model.*", "mxfp4"), 2);
    assert_types("out", "lm_head.weight", "F32");

    write_safetensors("in/again.safetensors", arrays_of(DOWN ":2x32"));
    assert_refused(try_open("in"), FP4_ERROR_BAD_FILE, "down_proj.weight");
    write_text("in/again.safetensors", "broken");
    assert_refused(try_open("in"), FP4_ERROR_BAD_FILE, "again.safetensors");
    assert_shell("rm in/again.safetensors in/config.json");
    assert_refused(try_open("in"), FP4_ERROR_BAD_REQUEST, "no index to join them");
}

TEST(a_diffusers_pipeline_stands_for_its_denoiser)
{
    static const char *const denoisers[] = {"transformer", "unet"};

    for (size_t i = 0; i < COUNT_OF(denoisers); i++) {
        const char *denoiser = denoisers[i];

        assert_shell("rm -rf in && mkdir -p in/vae in/%s", denoiser);
        write_json("in/model_index.json", "{'_class_name': 'FluxPipeline'}");
        write_json(text_of("in/%s/config.json", denoiser), "{'num_layers': 1}");
        write_safetensors("in/vae/diffusion_pytorch_model.safetensors",
                          arrays_of("fc1.weight:2x32"));
        write_safetensors(text_of("in/%s/diffusion_pytorch_model.safetensors", denoiser),
                          arrays_of("blocks.0.attn.to_q.weight:2x32"));
        write_safetensors(text_of("in/%s/diffusion_pytorch_model.fp16.safetensors", denoiser),
                          arrays_of("blocks.0.attn.to_q.weight:2x32"));
        assert_io_ok(quantize_anew(FP4_MXFP4, 0, defaults));
        assert_matches(notes, text_of("pipeline's %s alone", denoiser));
        assert_listing("out", ".fp4-manifest config.json diffusion_pytorch_model.safetensors");
        assert_json_file("out/config.json", "num_layers", "1");
        assert_types("out", "blocks.0.attn.to_q.weight", "mxfp4");
    }
}

TEST(a_numbered_series_is_joined_whatever_the_index_says)
{
    write_family("llama", UP ":2x32");
    assert_shell("mv in/model.safetensors in/" SHARD_1);
    write_json("in/" INDEX, "{'weight_map': {'" UP "': '" SHARD_1 "'}}");
    write_safetensors("in/" SHARD_2, arrays_of(HEAD));
    write_safetensors("in/" SHARD_3, arrays_of("mystery:4 " UP ":4x32"));
    assert_io_ok(quantize_anew(FP4_MXFP4, 0, defaults));
    assert_int_equal(assert_types("out", "[lm][my][_s]*", "F32"), 2);
    assert_json_file("out/" INDEX, "weight_map/lm_head.weight", "'" SHARD_2 "'");
    assert_json_file("out/" INDEX, "weight_map/" UP "_packed", "'" SHARD_1 "'");
}

TEST(heads_towers_and_drafts_join_and_the_index_wins_for_repeats)
{
    write_indexed("main.safetensors");
    write_safetensors("in/head.safetensors", arrays_of(HEAD));
    write_safetensors("in/vision.safetensors", arrays_of("visual.blocks.0.attn.qkv.weight:2x32"));
    write_safetensors("in/mtp.safetensors", arrays_of(DRAFT ":2x32 " UP ":4x32"));
    write_safetensors("in/next.safetensors",
                      arrays_of("model.layers.1.eh_proj.weight:2x32 " UP ":4x32"));
    assert_io_ok(quantize_anew(FP4_MXFP4, 0, defaults));
    assert_types("out", "lm_head.weight", "F32");
    assert_types("out", "visual.*", "F32");
    assert_types("out", DRAFT, "F32");
    assert_types("out", "*eh_proj*", "F32");
    assert_null(strstr(notes, "is not read"));

    fp4_model *model = open_ok("out");
    assert_int_equal(fp4_model_find(model, UP)->rows, 2);
    fp4_model_close(model);
}

TEST(tensors_that_cannot_be_placed_are_named)
{
    write_indexed("main.safetensors");
    write_safetensors("in/eyes.safetensors", arrays_of("eyes.fc1.weight:2x32"));
    write_safetensors("in/fp8.safetensors", arrays_of(UP ":2x32 " UP "_scale:1"));
    write_safetensors("in/copy.safetensors", arrays_of(UP ":2x32"));
    assert_io_ok(quantize_anew(FP4_MXFP4, 0, defaults));
    assert_matches(notes, "eyes.safetensors is not read*1, such as eyes.fc1.weight");
    assert_matches(notes, "fp8.safetensors is not read*weight_scale");
    assert_null(strstr(notes, "copy.safetensors is not read"));
    assert_listing("out", ".fp4-manifest config.json main.safetensors " INDEX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(the_index_says_which_copy_of_a_tensor_counts),
        scratch_test(a_shard_that_the_index_leaves_out_is_part_of_the_model),
        scratch_test(copies_adapters_and_statistics_are_not),
        scratch_test(shards_with_no_index_are_joined_under_a_config),
        scratch_test(a_diffusers_pipeline_stands_for_its_denoiser),
        scratch_test(a_numbered_series_is_joined_whatever_the_index_says),
        scratch_test(heads_towers_and_drafts_join_and_the_index_wins_for_repeats),
        scratch_test(tensors_that_cannot_be_placed_are_named),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
