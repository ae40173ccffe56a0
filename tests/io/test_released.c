/* Files that an earlier release wrote in version 1 of the libfp4 layout keep their meaning. */
#include "support/models.h"

#include <stdlib.h>
#include <string.h>

static const char *released(const char *name)
{
    return unpacked("released", name);
}

/* `shard` is the path of the tensors within an output, or "" if that is a file. */
static void assert_means_the_same(const char *name, const char *shard)
{
    const safetensors expected = read_safetensors(released(text_of("%s.expected", name)));
    fp4_model *model = open_ok(released(name));

    assert_io_ok(fp4_model_dequantize(NULL, name, model, FP4_F32, NULL, &io_error));

    const safetensors result = read_safetensors(text_of("%s%s", name, shard));
    assert_int_equal(json_object_size(result.header), json_object_size(expected.header));
    assert_int_equal(fp4_model_count(model) + 1, json_object_size(expected.header));
    for (size_t i = 0; i < fp4_model_count(model); i++) {
        const fp4_entry *entry = fp4_model_entry(model, i);
        size_t size;
        const void *bytes = data_of(expected, entry->name, &size);

        assert_io_ok(fp4_entry_validate(entry, &io_error));
        assert_true(
            json_equal(json_object_get(json_object_get(result.header, entry->name), "shape"),
                       json_object_get(json_object_get(expected.header, entry->name), "shape")));
        assert_memory_equal(data_of(result, entry->name, NULL), bytes, size);
    }
    fp4_model_close(model);
    free_safetensors(expected);
    free_safetensors(result);
}

TEST(every_format_decodes_as_it_did)
{
    for (fp4_format format = FP4_MXFP4; format <= FP4_LUT3_E8M0; format++) {
        const char *name = fp4_format_describe(format)->name;
        const safetensors expected = read_safetensors(released(text_of("%s.expected", name)));
        size_t count;
        float *values = floats_in(expected, "a.weight", &count);

        assert_types(released(name), "*", name);
        assert_decodes_to(released(name), "a.weight", values, count);
        assert_means_the_same(name, "");
        free(values);
        free_safetensors(expected);
    }
}

TEST(a_rotation_is_still_undone)
{
    fp4_model *model = open_ok(released("rotated"));

    assert_int_equal(fp4_model_entry(model, 0)->rotation.points, 32);
    fp4_model_close(model);
    assert_means_the_same("rotated", "");
}

TEST(an_input_scale_is_still_found)
{
    fp4_model *model = open_ok(released("input_scale"));
    float scale;

    assert_io_ok(fp4_entry_input_scale(&scale, fp4_model_entry(model, 0), 0, &io_error));
    assert_same_float(scale, 21.0F / (6 * 448));
    fp4_model_close(model);
    assert_means_the_same("input_scale", "");
}

TEST(experts_and_transposed_weights_come_back_as_they_did)
{
    static const char *const names[] = {"experts", "split_experts", "transposed_experts", "gpt2"};

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_means_the_same(names[i], "/model.safetensors");
        assert_json_file(text_of("%s/config.json", names[i]), "quantization_config", "absent");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(every_format_decodes_as_it_did),
        scratch_test(a_rotation_is_still_undone),
        scratch_test(an_input_scale_is_still_found),
        scratch_test(experts_and_transposed_weights_come_back_as_they_did),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
