/* The types that an array in a file can have. */
#ifndef FP4_IO_CONTAINER_TYPES_H
#define FP4_IO_CONTAINER_TYPES_H

#include <fp4/quantize.h>

#include <stdbool.h>
#include <stdint.h>

/* Those that the code refers to. The others follow, without names. */
typedef enum fp4_type {
    FP4_TYPE_F32 = FP4_F32,
    FP4_TYPE_BF16 = FP4_BF16,
    FP4_TYPE_F16 = FP4_F16,
    FP4_TYPE_F64,
    FP4_TYPE_U8,
    FP4_TYPE_U32,
    FP4_TYPE_E4M3,
    FP4_TYPE_E8M0,
    FP4_TYPE_GGML_MXFP4,
    FP4_TYPE_GGML_NVFP4,
    FP4_TYPE_GGML_Q8_0,
    FP4_TYPE_I8
} fp4_type;

typedef struct fp4_type_row {
    const char *name;
    uint16_t block_values;
    uint16_t block_bytes;
    bool in_safetensors;
    int ggml_number; /* -1 if it has none */
} fp4_type_row;

extern const fp4_type_row fp4_types[];

bool fp4_type_from_safetensors(fp4_type *type, const char *name);
bool fp4_type_from_ggml(fp4_type *type, uint32_t number);

static inline bool fp4_type_is_float(fp4_type type)
{
    return type <= FP4_TYPE_F64;
}

/* The format whose blocks a ggml type holds, or 0; and the other way round. */
fp4_format fp4_format_of_type(fp4_type type);
fp4_type fp4_type_of_format(fp4_format format);

/* Whether it holds floats of 8 bits or fewer, or blocks. */
bool fp4_type_is_quantized(fp4_type type);

/* False if the shape does not fill whole blocks, or if any product of its sides overflows. */
bool fp4_type_measure(size_t *bytes, fp4_type type, const size_t *shape, size_t rank);

#endif
