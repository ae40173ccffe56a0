/* Model files for tests, written and read without the library. */
#ifndef TESTS_FILES_H
#define TESTS_FILES_H

#include <fp4/io.h>

#include <jansson.h>

#include "support/harness.h"

/* Each test that is listed this way runs in a new, empty folder. */
int enter_scratch(void **state);
int leave_scratch(void **state);
#define scratch_test(name) cmocka_unit_test_setup_teardown(name, enter_scratch, leave_scratch)

/* The result lasts for the next 15 calls. */
__attribute__((format(printf, 1, 2))) const char *text_of(const char *format, ...);

/* The path of a folder under tests/data/checkpoints. */
const char *sample(const char *name);

/* The path of a file or folder from tests/data/ARCHIVE.tar.xz. */
const char *unpacked(const char *archive, const char *name);

/* Runs a shell command, and returns its exit status. */
int shell(const char *command);
#define assert_shell(...) assert_int_equal(shell(text_of(__VA_ARGS__)), 0)

void write_file(const char *path, const void *bytes, size_t size);
void write_text(const char *path, const char *text);
void write_json(const char *path, const char *text); /* in which ' stands for " */
char *read_file(size_t *size, const char *path);     /* with a NUL after it; the caller frees it */

typedef struct array {
    const char *name; /* NULL ends a list */
    const char *type; /* F32, U8, U32, F8_E4M3 or BF16; for GGUF only F32 */
    size_t shape[5];  /* ends in 0 */
    const void *data; /* if NULL: Gaussian values for F32, seeded by the name; else bytes of 0x38 */
} array;

/* The values that an F32 array gets by default. The caller frees them. */
float *default_values(const char *name, size_t count);

void write_safetensors(const char *path, const array *arrays);
void write_raw_safetensors(const char *path, const char *header, size_t data_bytes);
void write_gguf(const char *path, const array *arrays);

/* `metadata` is a JSON object, as for write_json(), of strings, numbers and arrays. */
void write_gguf_with(const char *path, const char *metadata, const array *arrays);

typedef struct safetensors {
    char *bytes;
    json_t *header;
    const char *data;
} safetensors;

safetensors read_safetensors(const char *path);
const void *data_of(safetensors file, const char *name, size_t *size); /* `size` may be NULL */
float number_in(safetensors file, const char *name);
/* An F32 or BF16 array. The caller frees it. */
float *floats_in(safetensors file, const char *name, size_t *count);
void free_safetensors(safetensors file);

/* Compares compact JSON, in which ' stands for ". `keys` lead into the value, as in "a/b". */
void assert_json(const json_t *value, const char *keys, const char *expected);
void assert_json_file(const char *path, const char *keys, const char *expected);

/* The error of the last io call, for the assertions below. */
extern fp4_io_error io_error;

#define assert_io_ok(call)                                                                         \
    do {                                                                                           \
        if ((call) != FP4_OK)                                                                      \
            fail_msg("%s", io_error.message);                                                      \
    } while (0)

/* The message must match a glob that is open at both ends. */
#define assert_refused(call, status, glob)                                                         \
    do {                                                                                           \
        const fp4_status got = (call);                                                             \
        assert_matches(io_error.message, glob);                                                    \
        assert_status(got, status);                                                                \
    } while (0)

void assert_matches(const char *text, const char *glob);

fp4_model *open_ok(const char *path);

/* Each opens a model, does one thing and closes it. */
extern fp4_written last_written;
fp4_status try_open(const char *path);
fp4_status quantize(const char *in, const char *out, fp4_format format, fp4_layout layout,
                    const fp4_model_options *options);
fp4_status dequantize(const char *in, const char *out, fp4_dtype dtype);
fp4_status convert(const char *in, const char *out, fp4_layout layout);

/* All experts of a weight, decoded. The caller frees them. */
float *decode(const fp4_model *model, const char *name);

#endif
