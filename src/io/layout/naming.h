/* How each layout names and shapes the parts of a quantized weight. */
#ifndef FP4_IO_MODEL_SPELLING_H
#define FP4_IO_MODEL_SPELLING_H

#include <fp4/repack.h>

#include "io/container/file.h"
#include "io/util/names.h"

typedef enum fp4_part {
    FP4_CODES,
    FP4_SCALES,
    FP4_TENSOR_SCALE,
    FP4_INPUT_SCALE,
    FP4_ROTATION, /* U32: the points, then the low and high halves of the seed */
    FP4_PART_COUNT
} fp4_part;

#define FP4_ROTATION_WORDS 3

typedef struct fp4_spelling {
    fp4_layout layout;
    /*
     * What each part adds to the weight's name; NULL if there is no such part. After a '^' it takes
     * the place of a final "weight". A '%' stands for the format's name.
     */
    const char *endings[FP4_PART_COUNT];
    fp4_scale_meaning meaning; /* of the tensor scale and the input scale */
    bool tensor_scale_is_optional;
    bool codes_are_words;  /* U32, not U8 */
    bool codes_are_blocks; /* their shape ends in blocks, bytes */
    bool is_transposed;    /* the bytes of codes and scales are */
} fp4_spelling;

/* NULL past the last. */
const fp4_spelling *fp4_spelling_at(size_t index);

/* The one in which a layout writes a weight of this name. */
const fp4_spelling *fp4_spelling_for(fp4_layout layout, const char *name);

/* Whether weights of the format can be written in the layout. */
bool fp4_layout_holds(fp4_layout layout, fp4_format format);

/* A stored row is a multiple of this many values: a block, unless codes are whole bytes. */
static inline size_t fp4_stored_unit(fp4_format format)
{
    const fp4_format_info *info = fp4_format_describe(format);

    return info->element_bits == 8 ? 1 : info->block_size;
}

/* These two have typed scales, one scheme in their config, and a weight for each expert. */
static inline bool fp4_is_vllm_layout(fp4_layout layout)
{
    return layout == FP4_LAYOUT_COMPRESSED_TENSORS || layout == FP4_LAYOUT_MODELOPT;
}

/* False if the spelling has no such part, or the name would be too long. */
bool fp4_part_name(fp4_name name, const char *weight, const fp4_spelling *spelling, fp4_part part,
                   fp4_format format);

/* Every part of ours that is not the codes has this in its name. */
#define FP4_OWN_MARK ".libfp4."

#endif
