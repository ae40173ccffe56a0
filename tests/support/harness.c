#include "support/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const way ways[WAY_COUNT] = {
    {"mxfp4_floor", FP4_MXFP4, FP4_SCALE_STANDARD},
    {"mxfp4_rceil", FP4_MXFP4, FP4_SCALE_ROUND_UP},
    {"mxfp4_even", FP4_MXFP4, FP4_SCALE_EVEN},
    {"mxfp4_ceil", FP4_MXFP4, FP4_SCALE_CEIL},
    {"nvfp4", FP4_NVFP4, FP4_SCALE_STANDARD},
    {"nvfp4_46", FP4_NVFP4, FP4_SCALE_FOUR_OVER_SIX},
    {"nvint4", FP4_NVINT4, FP4_SCALE_STANDARD},
    {"if4", FP4_IF4, FP4_SCALE_STANDARD},
};

static fp4_backend chosen;

void choose_backend(int argc, char **argv)
{
    for (chosen = FP4_BACKEND_SCALAR; argc > 1 && fp4_backend_name(chosen); chosen++) {
        if (strcmp(fp4_backend_name(chosen), argv[1]) != 0)
            continue;
        if (fp4_backend_available(chosen))
            return;
        printf("skipped: the %s backend is not available\n", argv[1]);
        exit(EXIT_SKIPPED);
    }
    fprintf(stderr, "usage: %s BACKEND\n", argv[0]);
    exit(EXIT_FAILURE);
}

fp4_backend backend_under_test(void)
{
    return chosen;
}

uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

float float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static void from_little_endian(uint8_t *floats, size_t size)
{
    for (uint8_t *at = floats; at < floats + size; at += sizeof(float)) {
        const uint32_t bits =
            at[0] | (uint32_t)at[1] << 8 | (uint32_t)at[2] << 16 | (uint32_t)at[3] << 24;
        memcpy(at, &bits, sizeof bits);
    }
}

void *read_data(size_t *size, const char *folder, const char *name, const char *suffix)
{
    char path[1024];

    snprintf(path, sizeof path, "%s/%s/%s%s", TEST_DATA_DIR, folder, name, suffix);
    FILE *file = fopen(path, "rb");
    if (!file)
        return NULL;
    assert_int_equal(fseek(file, 0, SEEK_END), 0);
    *size = (size_t)ftell(file);
    rewind(file);

    uint8_t *data = calloc(*size + 1, 1);
    assert_int_equal(fread(data, 1, *size, file), *size);
    fclose(file);
    if (strstr(suffix, ".f32") || strstr(".deq .tscale", suffix))
        from_little_endian(data, *size);
    return data;
}
