/* How a layout names and shapes the arrays that make up a quantized weight. */
#ifndef FP4_IO_MODEL_NAMING_H
#define FP4_IO_MODEL_NAMING_H

#include <fp4/repack.h>

#include "io/container/file.h"
#include "io/util/names.h"

typedef enum fp4_part {
    FP4_CODES,
    FP4_SCALES,
    FP4_TENSOR_SCALE, /* or the scales of rows */
    FP4_INPUT_SCALE,
    FP4_ROTATION, /* U32: the points, then the low and high halves of the seed */
    /* These are read, and never written. */
    FP4_COLUMN_SCALES, /* by which the layer multiplies its inputs first */
    FP4_MARKER,        /* which describes the other parts */
    FP4_PART_COUNT
} fp4_part;

#define FP4_WRITTEN_PARTS  FP4_COLUMN_SCALES
#define FP4_ROTATION_WORDS 3

/* The type and shape of the array of codes, for a weight [..., rows, cols]. */
typedef enum fp4_code_array {
    FP4_NIBBLES_IN_U8, /* [..., rows, cols / 2] */
    FP4_NIBBLES_IN_I8,
    FP4_CODES_IN_E4M3,   /* [..., rows, cols] */
    FP4_CODES_IN_WORDS,  /* U32 [..., rows, words] */
    FP4_CODES_IN_BLOCKS, /* U8 [..., rows, blocks, bytes] */
    FP4_CODES_IN_GGML    /* ggml's type, whose blocks hold their scales too */
} fp4_code_array;

typedef struct fp4_naming {
    fp4_code_array codes;
    /*
     * What each part adds to the weight's name; NULL if there is no such part. Spaces separate
     * alternatives, of which the first is written. After a '^' an ending takes the place of a final
     * "weight". A '%' stands for the format's name. The ending of the codes is plain text, since
     * the weight's name is found from it.
     */
    const char *endings[FP4_PART_COUNT];
    fp4_scale_meaning meaning; /* of the tensor scale and the input scale */
    bool tensor_scale_is_optional;
    bool has_typed_scales;  /* block scales are E4M3 or F32 where the format's are, and not bytes */
    bool has_flat_scales;   /* one scale has no dimensions, and those of rows have one */
    bool has_4d_scales;     /* the scales of 2-D blocks are [rows, 1, cols, 1] */
    bool may_be_transposed; /* a stack's bytes are, if its shapes say so */
    bool marks_leaf;        /* the parts of "a.weight" start with "a._weight" */
} fp4_naming;

/* A stored row is a multiple of this many values: a block, unless codes are whole bytes. */
static inline size_t fp4_stored_unit(fp4_format format)
{
    const fp4_format_info *info = fp4_format_describe(format);

    return info->element_bits == 8 ? 1 : info->block_size;
}

/* Returns false if the naming has no such part or alternative, or if the name would be too long. */
bool fp4_part_name(fp4_name name, const char *weight, const fp4_naming *naming, fp4_part part,
                   size_t alternative, fp4_format format);

/* The weight's name, if an array's name and type suit the naming's codes. */
bool fp4_name_from_codes(fp4_name weight, const fp4_array *codes, const fp4_naming *naming);

#endif
