/*
 * A libFuzzer target. Input that starts with '{' is tried as a folder's index and as its config;
 * any other is a model file, and statistics. Whatever opens is read in full and rewritten, and must
 * open again.
 */
#include <fp4/io.h>

#include "io/layout/layout.h"

#include <stdlib.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char shard[] =
    "\x41\0\0\0\0\0\0\0"
    "{\"a.weight\":{\"dtype\":\"F16\",\"shape\":[1,32],\"data_offsets\":[0,64]}}";

static void require(bool condition, const fp4_io_error *error)
{
    if (!condition) {
        fprintf(stderr, "%s\n", error->message);
        abort();
    }
}

static void put(const char *path, const void *bytes, size_t size, size_t padding)
{
    FILE *file = fopen(path, "wb");

    fwrite(bytes, 1, size, file);
    while (padding-- > 0)
        fputc(1, file);
    fclose(file);
}

static void check_output(fp4_status status, const char *path)
{
    fp4_model *model;
    fp4_io_error error;

    if (status != FP4_OK)
        return;
    require(fp4_model_open(&model, path, &error) == FP4_OK, &error);
    for (size_t i = 0; i < fp4_model_count(model); i++)
        require(fp4_entry_validate(fp4_model_entry(model, i), &error) == FP4_OK, &error);
    fp4_model_close(model);
}

static void ignore(void *context, const fp4_entry *entry, const fp4_error_stats *stats)
{
    (void)context, (void)entry, (void)stats;
}

static void exercise(const fp4_model *model, const char *out, size_t seed)
{
    const fp4_model_options options = {.overwrite = true};
    const fp4_layout layout =
        model->store.files->container == FP4_GGUF ? FP4_LAYOUT_GGUF : (fp4_layout)(1 + seed % 6);
    const fp4_format format = (fp4_format)(FP4_MXFP4 + seed / 6 % (seed % 6 == 5 ? 35 : 3));
    const bool fits =
        layout != FP4_LAYOUT_GGUF && fp4_layout_holds(fp4_layout_class_of(layout), format);

    for (size_t i = 0; i < fp4_model_count(model); i++)
        fp4_entry_validate(fp4_model_entry(model, i), NULL);
    fp4_model_compare(ignore, model, &(fp4_candidate){.format = format}, 1, NULL, NULL);
    check_output(fp4_model_quantize(NULL, out, model, format, fits ? layout : 0, &options, NULL),
                 out);
    check_output(fp4_model_dequantize(NULL, out, model, FP4_BF16, &options, NULL), out);
    check_output(fp4_model_convert(NULL, out, model, 0, layout, &options, NULL), out);
}

/* From the fuzzer's own buffer, where a sanitizer sees a stray read that a mapping would allow. */
static void try_file(const uint8_t *data, size_t size)
{
    fp4_file file = {.path = "in.safetensors", .mapping = {data, size}};
    fp4_model model = {.store = {.files = &file, .last_file = &file}, .path = file.path};

    if (fp4_store_parse(&model.store, &file, NULL) == FP4_OK &&
        fp4_store_sort(&model.store, NULL) == FP4_OK &&
        fp4_understand_model(&model, NULL) == FP4_OK)
        exercise(&model, "out-file", size);
    file.mapping.size = 0; /* not ours to unmap */
    fp4_store_free(&model.store);
}

static void try_statistics(const uint8_t *data, size_t size)
{
    const fp4_model_options options = {
        FP4_SCALE_SEARCH,
        {"statistics", .calibration = size % 2 ? "statistics" : NULL},
        .overwrite = true};
    fp4_model *model;

    put("one.safetensors", shard, sizeof shard - 1, 64);
    put("statistics", data, size, 0);
    if (fp4_model_open(&model, "one.safetensors", NULL) == FP4_OK)
        check_output(fp4_model_quantize(NULL, "out-file", model, FP4_NVFP4, 0, &options, NULL),
                     "out-file");
    fp4_model_close(model);
}

static void try_folder(const char *path, const uint8_t *data, size_t size)
{
    fp4_model *model;

    mkdir("in", 0777);
    put("in/model.safetensors", shard, sizeof shard - 1, 64);
    put(path, data, size, 0);
    if (fp4_model_open(&model, "in", NULL) == FP4_OK)
        exercise(model, "out-folder", size);
    fp4_model_close(model);
    remove(path);
}

/* It writes to the current folder. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    try_file(data, size);
    try_statistics(data, size);
    if (size > 0 && data[0] == '{') {
        try_folder("in/config.json", data, size);
        try_folder("in/model.safetensors.index.json", data, size);
    }
    return 0;
}
