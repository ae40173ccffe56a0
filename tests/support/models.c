#include "support/models.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char notes[4096];

void write_sharded_model(void)
{
    const float largest[2][32] = {{21}};

    assert_shell("mkdir in");
    write_safetensors("in/" SHARD_1, (array[]){{"attn.q_proj.weight", "F32", {8, 32}, NULL},
                                               {"attn.o_proj.weight", "F32", {8, 32}, NULL},
                                               {0}});
    write_safetensors("in/" SHARD_2,
                      (array[]){{"attn.k_proj.weight", "F32", {512, 32}, NULL}, {0}});
    write_safetensors("in/" SHARD_3,
                      (array[]){{"attn.v_proj.weight", "F32", {2, 32}, largest}, {0}});
    write_text("in/" INDEX, "{\"weight_map\": {\"attn.q_proj.weight\": \"" SHARD_1 "\","
                            "\"attn.k_proj.weight\": \"" SHARD_2 "\","
                            "\"attn.v_proj.weight\": \"" SHARD_3 "\"}}");
    write_text("in/config.json", "{}");
    write_text("in/tokenizer.json", "words");
}

const array *arrays_of(const char *words)
{
    static array arrays[64];
    static char names[COUNT_OF(arrays)][256];
    char start[128] = "";
    char word[128];
    size_t count = 0;

    memset(arrays, 0, sizeof arrays);
    for (int length; sscanf(words, "%127s%n", word, &length) == 1; words += length) {
        char *sizes = strchr(word, ':');

        if (!sizes) {
            snprintf(start, sizeof start, "%s", word[0] == '/' ? "" : word);
            continue;
        }
        assert_true(count + 1 < COUNT_OF(arrays));
        snprintf(names[count], sizeof names[count], "%s%.*s", start, (int)(sizes - word), word);
        arrays[count] = (array){.name = names[count], .type = "F32"};
        for (size_t *size = arrays[count++].shape; *sizes; size++)
            *size = strtoul(sizes + 1, &sizes, 10);
    }
    return arrays;
}

void write_model(const char *config, const char *words)
{
    write_json("config", config);
    assert_shell("rm -rf in && mkdir in && mv config in/config.json");
    write_safetensors("in/model.safetensors", arrays_of(words));
}

void write_family(const char *model_type, const char *words)
{
    write_model(text_of("{'model_type': '%s'}", model_type), words);
}

fp4_status quantize_anew(fp4_format format, fp4_layout layout, fp4_model_options options)
{
    assert_shell("rm -rf out");
    notes[0] = '\0';
    options.observer.note = keep_note;
    return quantize("in", "out", format, layout, &options);
}

size_t assert_types(const char *path, const char *glob, const char *type)
{
    fp4_model *model = open_ok(path);
    size_t count = 0;

    for (size_t i = 0; i < fp4_model_count(model); i++) {
        const fp4_entry *entry = fp4_model_entry(model, i);

        if (fnmatch(glob, entry->name, 0) != 0)
            continue;
        if (strcmp(entry->type, type) != 0)
            fail_msg("%s is %s, not %s", entry->name, entry->type, type);
        count++;
    }
    fp4_model_close(model);
    if (count == 0)
        fail_msg("no tensor of %s matches %s", path, glob);
    return count;
}

void round_through(float *values, fp4_format format, size_t rows, size_t cols,
                   const fp4_quantize_options *options)
{
    fp4_tensor tensor;

    assert_ok(fp4_tensor_alloc(&tensor, format, rows, cols));
    assert_ok(fp4_quantize(&tensor, values, FP4_F32, options));
    assert_ok(fp4_dequantize(values, FP4_F32, &tensor, NULL));
    fp4_tensor_free(&tensor);
}

float largest_of(const float *values, size_t count)
{
    float largest = 0;

    for (size_t i = 0; i < count; i++)
        largest = fmaxf(largest, fabsf(values[i]));
    return largest;
}

static void assert_equal_values(const char *name, const float *actual, const float *expected,
                                size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (actual[i] != expected[i])
            fail_msg("%s[%zu] is %.9g, not %.9g", name, i, (double)actual[i], (double)expected[i]);
}

void assert_decodes_to(const char *path, const char *name, const float *expected, size_t count)
{
    fp4_model *model = open_ok(path);
    float *actual = decode(model, name);
    const fp4_entry *entry = fp4_model_find(model, name);

    assert_int_equal(entry->experts * entry->rows * entry->cols, count);
    assert_equal_values(name, actual, expected, count);
    free(actual);
    fp4_model_close(model);
}

void assert_floats(const char *path, const char *name, const float *expected, size_t count)
{
    const safetensors file = read_safetensors(path);
    size_t stored;
    float *actual = floats_in(file, name, &stored);

    assert_int_equal(stored, count);
    assert_equal_values(name, actual, expected, count);
    free(actual);
    free_safetensors(file);
}

void assert_listing(const char *folder, const char *expected)
{
    assert_shell("names=$(echo $(LC_ALL=C ls -A %s)); test \"$names\" = '%s' || ! echo \"$names\"",
                 folder, expected);
}

void keep_note(void *context, const char *note)
{
    (void)context;
    snprintf(notes + strlen(notes), sizeof notes - strlen(notes), "%s\n", note);
}
