/*
 * A libFuzzer target. Input that starts with "== " describes a folder, as folder.h explains. Input
 * that starts with '{' is tried as a folder's index and as its config; any other is a model file,
 * and statistics. Whatever opens is read in full and rewritten, and must open again.
 */
#include <fp4/io.h>

#include "folder.h"
#include "io/layout/layout.h"
#include "io/load/understand.h"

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

/* Nothing in what we have quantized ourselves may look like another program's scheme. */
static void check_quantized(fp4_status status, const char *path)
{
    fp4_model *model;
    fp4_io_error error;

    check_output(status, path);
    if (status != FP4_OK)
        return;
    require(fp4_model_open(&model, path, &error) == FP4_OK, &error);
    snprintf(error.message, sizeof error.message, "%s is not understood",
             model->foreign ? model->foreign->entry.name : "the config");
    require(!model->foreign && !model->config.unknown_setting, &error);
    fp4_model_close(model);
}

static void ignore(void *context, const fp4_entry *entry, const fp4_error_stats *stats)
{
    (void)context, (void)entry, (void)stats;
}

static void read_model(const fp4_model *model)
{
    static const char *const keys[] = {"model_type",
                                       "block_count",
                                       "a.b.1",
                                       "a.0",
                                       "",
                                       ".",
                                       "general.architecture",
                                       "tokenizer.ggml.tokens.1"};
    char text[16];

    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        fp4_model_config_number(&(double){0}, model, keys[i], NULL);
        fp4_model_config_text(text, sizeof text, model, keys[i], NULL);
    }
    for (size_t i = 0; i < fp4_model_count(model); i++) {
        const fp4_entry *entry = fp4_model_entry(model, i);
        fp4_tensor tensor;

        fp4_entry_validate(entry, NULL);
        fp4_entry_load_rotated(&tensor, entry, entry->experts - 1, NULL);
        fp4_tensor_free(&tensor);
    }
}

/* Takes the next digit of the seed, in some base. */
static unsigned pick(uint64_t *seed, unsigned count)
{
    const unsigned digit = (unsigned)(*seed % count);

    *seed /= count;
    return digit;
}

static fp4_format pick_format(uint64_t *seed)
{
    static const fp4_format usual[] = {FP4_MXFP4,   FP4_NVFP4,       FP4_MXFP4,
                                       FP4_NVFP4,   FP4_MXFP8_E4M3,  FP4_FP8_TENSOR,
                                       FP4_FP8_ROW, FP4_FP8_128X128, FP4_INT8_G32};
    const unsigned count = sizeof usual / sizeof *usual;
    const unsigned digit = pick(seed, count + 2);
    unsigned formats = 1;

    while (fp4_format_describe((fp4_format)(FP4_MXFP4 + formats)))
        formats++;
    return digit < count ? usual[digit] : (fp4_format)(FP4_MXFP4 + pick(seed, formats));
}

static const char *pick_name(uint64_t *seed, const fp4_model *model)
{
    const fp4_entry *entry =
        fp4_model_entry(model, pick(seed, 3 * (unsigned)fp4_model_count(model) + 1));

    return entry ? entry->name : NULL;
}

static void exercise(const fp4_model *model, const char *out, uint64_t seed)
{
    const fp4_format format = pick_format(&seed);
    const fp4_layout layout = (fp4_layout)pick(&seed, FP4_LAYOUT_LIBFP4 + 1);
    const fp4_reader reader = (fp4_reader)pick(&seed, FP4_READER_MLX + 1);
    const char *also[2] = {pick_name(&seed, model)};
    const char *exclude[2] = {pick_name(&seed, model)};
    fp4_mix mix[2] = {{.pattern = pick_name(&seed, model)}};
    fp4_model_options options = {.overwrite = true, .selection = {NULL, also, exclude}, .mix = mix};

    mix->format = pick_format(&seed);
    read_model(model);
    fp4_model_compare(ignore, model, &(fp4_candidate){.format = format}, 1, NULL, NULL);
    check_quantized(fp4_model_quantize(NULL, out, model, format, 0, &options, NULL), out);
    check_output(fp4_model_dequantize(NULL, out, model, FP4_BF16, &options, NULL), out);

    /* Most pairs of a layout and a reader are refused, so one of them is often left open. */
    options.reader = !layout || pick(&seed, 2) ? reader : FP4_READER_ANY;

    const fp4_layout given = options.reader && pick(&seed, 4) ? FP4_LAYOUT_NONE : layout;
    check_quantized(fp4_model_quantize(NULL, out, model, format, given, &options, NULL), out);
    check_output(fp4_model_convert(NULL, out, model, 0, given, &options, NULL), out);
}

static uint64_t seed_of(const uint8_t *data, size_t size)
{
    uint64_t hash = FP4_EMPTY_HASH;

    fp4_hash(&hash, data, size);
    return hash;
}

/* From the fuzzer's own buffer, where a sanitizer sees a stray read that a mapping would allow. */
static void try_file(const uint8_t *data, size_t size)
{
    fp4_file file = {.path = "in.safetensors", .mapping = {data, size}};
    fp4_model model = {.store = {.files = &file, .last_file = &file}, .path = file.path};

    if (fp4_store_parse(&model.store, &file, NULL) == FP4_OK &&
        fp4_store_sort(&model.store, NULL) == FP4_OK &&
        fp4_understand_model(&model, NULL) == FP4_OK)
        exercise(&model, "out-file", seed_of(data, size));
    file.mapping.size = 0; /* not ours to unmap */
    fp4_config_free(&model.config);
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
        exercise(model, "out-folder", seed_of(data, size));
    fp4_model_close(model);
    remove(path);
}

static void try_described(const uint8_t *data, size_t size)
{
    fp4_model *model;

    write_described_folder("described", (const char *)data, size);
    if (fp4_model_open(&model, "described", NULL) == FP4_OK)
        exercise(model, "out-described", seed_of(data, size));
    fp4_model_close(model);
}

/* It writes to the current folder. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size >= 3 && memcmp(data, "== ", 3) == 0) {
        try_described(data, size);
        return 0;
    }
    try_file(data, size);
    try_statistics(data, size);
    if (size > 0 && data[0] == '{') {
        try_folder("in/config.json", data, size);
        try_folder("in/model.safetensors.index.json", data, size);
    }
    return 0;
}
