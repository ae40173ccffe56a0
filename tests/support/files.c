#include "support/files.h"

#include "support/random.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    GGUF_U32 = 4,
    GGUF_F32 = 6,
    GGUF_STRING = 8,
    GGUF_ARRAY = 9
};

fp4_io_error io_error;
fp4_written last_written;

int enter_scratch(void **state)
{
    char *folder = strdup(SCRATCH_DIR "/scratch-XXXXXX");

    *state = folder;
    return folder && mkdtemp(folder) ? chdir(folder) : -1;
}

int leave_scratch(void **state)
{
    const int status = chdir("..") | shell(text_of("rm -rf '%s'", (char *)*state));

    free(*state);
    return status;
}

const char *text_of(const char *format, ...)
{
    static char texts[16][4096];
    static size_t next;
    char *text = texts[next++ % COUNT_OF(texts)];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof texts[0], format, arguments);
    va_end(arguments);
    return text;
}

const char *sample(const char *name)
{
    return text_of("%s/checkpoints/%s", TEST_DATA_DIR, name);
}

const char *unpacked(const char *archive, const char *name)
{
    return text_of("%s/%s/%s", SCRATCH_DIR, archive, name);
}

int shell(const char *command)
{
    const int status = system(command); /* NOLINT(cert-env33-c): the tests' own commands */

    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void write_file(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "wb");

    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

void write_text(const char *path, const char *text)
{
    write_file(path, text, strlen(text));
}

char *read_file(size_t *size, const char *path)
{
    FILE *file = fopen(path, "rb");

    assert_non_null(file);
    fseek(file, 0, SEEK_END);
    *size = (size_t)ftell(file);
    rewind(file);

    char *bytes = calloc(*size + 1, 1);
    assert_int_equal(fread(bytes, 1, *size, file), *size);
    fclose(file);
    return bytes;
}

float *default_values(const char *name, size_t count)
{
    float *values = malloc(count * sizeof *values + 1);
    rng r = {0};

    for (const char *at = name; *at; at++)
        r.state = r.state * 31 + (uint8_t)*at;
    for (size_t i = 0; i < count; i++)
        values[i] = 0.02F * random_gaussian(&r);
    return values;
}

static size_t rank_of(const array *a)
{
    size_t rank = 0;

    while (a->shape[rank])
        rank++;
    return rank;
}

static size_t bytes_of(const array *a)
{
    size_t bytes = strstr(a->type, "32") ? 4 : 1 + (strstr(a->type, "16") != NULL);

    for (size_t i = 0; i < rank_of(a); i++)
        bytes *= a->shape[i];
    return bytes;
}

static void put_data(FILE *file, const array *a)
{
    const size_t bytes = bytes_of(a);
    void *made = NULL;

    if (!a->data)
        made = strcmp(a->type, "F32") == 0 ? (void *)default_values(a->name, bytes / 4)
                                           : memset(malloc(bytes + 1), 0x38, bytes);
    fwrite(made ? made : a->data, 1, bytes, file);
    free(made);
}

static void put_number(FILE *file, uint64_t number, size_t size)
{
    fwrite(&number, size, 1, file);
}

static void put_string(FILE *file, const char *text)
{
    put_number(file, strlen(text), 8);
    fputs(text, file);
}

/* The header is not padded, so the data is as likely as not to be misaligned. */
void write_safetensors(const char *path, const array *arrays)
{
    json_t *header = json_pack("{s:{s:s}}", "__metadata__", "author", "a test");
    FILE *file = fopen(path, "wb");
    json_int_t end = 0;

    for (const array *a = arrays; a->name; a++) {
        json_t *shape = json_array();
        for (size_t i = 0; i < rank_of(a); i++)
            json_array_append_new(shape, json_integer((json_int_t)a->shape[i]));
        json_object_set_new(header, a->name,
                            json_pack("{s:s, s:o, s:[II]}", "dtype", a->type, "shape", shape,
                                      "data_offsets", end, end + (json_int_t)bytes_of(a)));
        end += (json_int_t)bytes_of(a);
    }

    char *text = json_dumps(header, JSON_COMPACT);
    put_string(file, text);
    for (const array *a = arrays; a->name; a++)
        put_data(file, a);
    fclose(file);
    free(text);
    json_decref(header);
}

static char *with_double_quotes(const char *text)
{
    char *copy = strdup(text);

    for (char *at = strchr(copy, '\''); at; at = strchr(at, '\''))
        *at = '"';
    return copy;
}

void write_json(const char *path, const char *text)
{
    char *json = with_double_quotes(text);

    write_text(path, json);
    free(json);
}

void write_raw_safetensors(const char *path, const char *header, size_t data_bytes)
{
    FILE *file = fopen(path, "wb");
    char *text = with_double_quotes(header);

    put_string(file, text);
    for (size_t i = 0; i < data_bytes; i++)
        fputc(0, file);
    fclose(file);
    free(text);
}

static void pad_to_64(FILE *file)
{
    while (ftell(file) % 64 != 0)
        fputc(0, file);
}

/* NOLINTNEXTLINE(misc-no-recursion): one level */
static void put_gguf_value(FILE *file, const json_t *value)
{
    if (json_is_string(value)) {
        put_string(file, json_string_value(value));
    } else if (json_is_array(value)) {
        put_number(file, json_is_string(json_array_get(value, 0)) ? GGUF_STRING : GGUF_U32, 4);
        put_number(file, json_array_size(value), 8);
        for (size_t i = 0; i < json_array_size(value); i++)
            put_gguf_value(file, json_array_get(value, i));
    } else if (json_is_real(value)) {
        put_number(file, bits_of((float)json_real_value(value)), 4);
    } else {
        put_number(file, (uint64_t)json_integer_value(value), 4);
    }
}

static void put_gguf_metadata(FILE *file, const char *metadata)
{
    char *text = with_double_quotes(metadata);
    json_t *pairs = json_loads(text, 0, NULL);
    const char *key;
    json_t *value;

    assert_int_equal(json_object_set_new(pairs, "general.alignment", json_integer(64)), 0);
    put_number(file, json_object_size(pairs), 8);
    json_object_foreach (pairs, key, value) {
        const unsigned number_type = json_is_real(value) ? GGUF_F32 : GGUF_U32;
        const unsigned plain_type = json_is_string(value) ? GGUF_STRING : number_type;

        put_string(file, key);
        put_number(file, json_is_array(value) ? GGUF_ARRAY : plain_type, 4);
        put_gguf_value(file, value);
    }
    json_decref(pairs);
    free(text);
}

void write_gguf(const char *path, const array *arrays)
{
    write_gguf_with(path, "{}", arrays);
}

void write_gguf_with(const char *path, const char *metadata, const array *arrays)
{
    FILE *file = fopen(path, "wb");
    size_t count = 0;
    size_t offset = 0;

    while (arrays[count].name)
        count++;
    fputs("GGUF", file);
    put_number(file, 3, 4);
    put_number(file, count, 8);
    put_gguf_metadata(file, metadata);
    for (const array *a = arrays; a->name; a++) {
        put_string(file, a->name);
        put_number(file, rank_of(a), 4);
        for (size_t i = rank_of(a); i-- > 0;)
            put_number(file, a->shape[i], 8);
        put_number(file, 0, 4);
        put_number(file, offset, 8);
        offset += (bytes_of(a) + 63) / 64 * 64;
    }
    for (const array *a = arrays; a->name; a++) {
        pad_to_64(file);
        put_data(file, a);
    }
    fclose(file);
}

safetensors read_safetensors(const char *path)
{
    size_t size;
    uint64_t length;
    safetensors file = {.bytes = read_file(&size, path)};

    memcpy(&length, file.bytes, sizeof length);
    file.header = json_loadb(file.bytes + 8, length, JSON_REJECT_DUPLICATES, NULL);
    file.data = file.bytes + 8 + length;
    assert_non_null(file.header);
    return file;
}

const void *data_of(safetensors file, const char *name, size_t *size)
{
    json_int_t begin = 0;
    json_int_t end = 0;

    if (json_unpack(file.header, "{s:{s:[II]}}", name, "data_offsets", &begin, &end) != 0)
        fail_msg("no tensor %s", name);
    if (size)
        *size = (size_t)(end - begin);
    return file.data + begin;
}

float number_in(safetensors file, const char *name)
{
    float number;

    memcpy(&number, data_of(file, name, NULL), sizeof number);
    return number;
}

float *floats_in(safetensors file, const char *name, size_t *count)
{
    const char *type = "";
    size_t size;
    const char *data = data_of(file, name, &size);

    json_unpack(file.header, "{s:{s:s}}", name, "dtype", &type);
    assert_true(strcmp(type, "F32") == 0 || strcmp(type, "BF16") == 0);

    const size_t width = type[0] == 'F' ? 4 : 2;
    float *values = calloc(size / width + 1, sizeof *values);
    *count = size / width;
    for (size_t i = 0; i < *count; i++)
        memcpy((char *)(values + i + 1) - width, data + i * width, width);
    return values;
}

void free_safetensors(safetensors file)
{
    json_decref(file.header);
    free(file.bytes);
}

void assert_json(const json_t *value, const char *keys, const char *expected)
{
    for (const char *at = keys; *at; at += *at == '/') {
        const int length = (int)strcspn(at, "/");
        value = json_is_array(value) ? json_array_get(value, strtoul(at, NULL, 10))
                                     : json_object_get(value, text_of("%.*s", length, at));
        at += length;
    }

    char *actual = value ? json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY) : strdup("absent");
    char *wanted = with_double_quotes(expected);
    assert_string_equal(actual, wanted);
    free(actual);
    free(wanted);
}

void assert_json_file(const char *path, const char *keys, const char *expected)
{
    json_t *value = json_load_file(path, JSON_REJECT_DUPLICATES, NULL);

    assert_non_null(value);
    assert_json(value, keys, expected);
    json_decref(value);
}

void assert_matches(const char *text, const char *glob)
{
    if (fnmatch(text_of("*%s*", glob), text, 0) != 0)
        fail_msg("\"%s\" does not match \"%s\"", text, glob);
}

fp4_model *open_ok(const char *path)
{
    fp4_model *model;

    assert_io_ok(fp4_model_open(&model, path, &io_error));
    return model;
}

static fp4_status closing(fp4_model *model, fp4_status status)
{
    fp4_model_close(model);
    return status;
}

fp4_status try_open(const char *path)
{
    fp4_model *model;
    const fp4_status status = fp4_model_open(&model, path, &io_error);

    assert_int_equal(model != NULL, status == FP4_OK);
    return closing(model, status);
}

fp4_status quantize(const char *in, const char *out, fp4_format format, fp4_layout layout,
                    const fp4_model_options *options)
{
    fp4_model *model = open_ok(in);

    return closing(
        model, fp4_model_quantize(&last_written, out, model, format, layout, options, &io_error));
}

fp4_status dequantize(const char *in, const char *out, fp4_dtype dtype)
{
    fp4_model *model = open_ok(in);

    return closing(model, fp4_model_dequantize(&last_written, out, model, dtype, NULL, &io_error));
}

fp4_status convert(const char *in, const char *out, fp4_layout layout)
{
    fp4_model *model = open_ok(in);

    return closing(model, fp4_model_convert(&last_written, out, model, 0, layout, NULL, &io_error));
}

float *decode(const fp4_model *model, const char *name)
{
    const fp4_entry *entry = fp4_model_find(model, name);

    assert_non_null(entry);
    float *values = malloc(entry->experts * entry->rows * entry->cols * sizeof *values);
    for (size_t expert = 0; expert < entry->experts; expert++) {
        fp4_tensor tensor;
        assert_io_ok(fp4_entry_load(&tensor, entry, expert, &io_error));
        assert_ok(
            fp4_dequantize(values + expert * entry->rows * entry->cols, FP4_F32, &tensor, NULL));
        fp4_tensor_free(&tensor);
    }
    return values;
}
