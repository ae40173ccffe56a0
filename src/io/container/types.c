#include "io/container/types.h"

#include "base/compiler.h"
#include "base/size.h"

#include <string.h>

const fp4_type_row fp4_types[] = {
    [FP4_TYPE_F32] = {"F32", 1, 4, true, 0},
    [FP4_TYPE_BF16] = {"BF16", 1, 2, true, 30},
    [FP4_TYPE_F16] = {"F16", 1, 2, true, 1},
    [FP4_TYPE_F64] = {"F64", 1, 8, true, 28},
    [FP4_TYPE_U8] = {"U8", 1, 1, true, -1},
    [FP4_TYPE_U32] = {"U32", 1, 4, true, -1},
    [FP4_TYPE_E4M3] = {"F8_E4M3", 1, 1, true, 43},
    [FP4_TYPE_E8M0] = {"F8_E8M0", 1, 1, true, -1},
    [FP4_TYPE_GGML_MXFP4] = {"MXFP4", 32, 17, false, 39},
    [FP4_TYPE_GGML_NVFP4] = {"NVFP4", 64, 36, false, 40},
    [FP4_TYPE_GGML_Q8_0] = {"Q8_0", 32, 34, false, 8},
    [FP4_TYPE_I8] = {"I8", 1, 1, true, 24},
    {"F4", 2, 1, true, -1},
    {"BOOL", 1, 1, true, -1},
    {"I16", 1, 2, true, 25},
    {"I32", 1, 4, true, 26},
    {"I64", 1, 8, true, 27},
    {"U16", 1, 2, true, -1},
    {"U64", 1, 8, true, -1},
    {"C64", 1, 8, true, -1},
    {"F8_E5M2", 1, 1, true, -1},
    {"F8_E4M3FNUZ", 1, 1, true, -1},
    {"F8_E5M2FNUZ", 1, 1, true, -1},
    {"F6_E2M3", 4, 3, true, -1},
    {"F6_E3M2", 4, 3, true, -1},
    {"Q4_0", 32, 18, false, 2},
    {"Q4_1", 32, 20, false, 3},
    {"Q5_0", 32, 22, false, 6},
    {"Q5_1", 32, 24, false, 7},
    {"Q8_1", 32, 36, false, 9},
    {"Q2_K", 256, 84, false, 10},
    {"Q3_K", 256, 110, false, 11},
    {"Q4_K", 256, 144, false, 12},
    {"Q5_K", 256, 176, false, 13},
    {"Q6_K", 256, 210, false, 14},
    {"Q8_K", 256, 292, false, 15},
    {"IQ2_XXS", 256, 66, false, 16},
    {"IQ2_XS", 256, 74, false, 17},
    {"IQ3_XXS", 256, 98, false, 18},
    {"IQ1_S", 256, 50, false, 19},
    {"IQ4_NL", 32, 18, false, 20},
    {"IQ3_S", 256, 110, false, 21},
    {"IQ2_S", 256, 82, false, 22},
    {"IQ4_XS", 256, 136, false, 23},
    {"IQ1_M", 256, 56, false, 29},
    {"TQ1_0", 256, 54, false, 34},
    {"TQ2_0", 256, 66, false, 35},
    {"Q1_0", 128, 18, false, 41},
    {"Q2_0", 64, 18, false, 42},
};

bool fp4_type_from_safetensors(fp4_type *type, const char *name)
{
    for (*type = 0; *type < FP4_COUNT_OF(fp4_types); ++*type)
        if (fp4_types[*type].in_safetensors && strcmp(fp4_types[*type].name, name) == 0)
            return true;
    return false;
}

bool fp4_type_from_ggml(fp4_type *type, uint32_t number)
{
    for (*type = 0; *type < FP4_COUNT_OF(fp4_types); ++*type)
        if (fp4_types[*type].ggml_number == (int64_t)number)
            return true;
    return false;
}

fp4_format fp4_format_of_type(fp4_type type)
{
    static const fp4_format formats[] = {[FP4_TYPE_GGML_MXFP4] = FP4_MXFP4,
                                         [FP4_TYPE_GGML_NVFP4] = FP4_NVFP4,
                                         [FP4_TYPE_GGML_Q8_0] = FP4_INT8_G32};

    return type < FP4_COUNT_OF(formats) ? formats[type] : 0;
}

fp4_type fp4_type_of_format(fp4_format format)
{
    fp4_type type = FP4_TYPE_GGML_MXFP4;

    while (type < FP4_TYPE_GGML_Q8_0 && fp4_format_of_type(type) != format)
        type++;
    return type;
}

bool fp4_type_is_quantized(fp4_type type)
{
    return fp4_types[type].block_values > 1 || strncmp(fp4_types[type].name, "F8", 2) == 0;
}

bool fp4_type_measure(size_t *bytes, fp4_type type, const size_t *shape, size_t rank)
{
    const fp4_type_row *row = &fp4_types[type];
    size_t values = 1;
    size_t bound = 8; /* room for any value's bytes, or a word's codes */

    for (size_t i = 0; i < rank; i++) {
        if (fp4_multiply_sizes(&bound, bound, shape[i] ? shape[i] : 1) || bound > PTRDIFF_MAX)
            return false;
        values *= shape[i];
    }
    *bytes = values / row->block_values * row->block_bytes;

    /* ggml's blocks stay within a row. */
    const size_t run = row->in_safetensors || rank == 0 ? values : shape[rank - 1];
    return run % row->block_values == 0;
}
