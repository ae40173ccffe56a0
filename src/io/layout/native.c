/* libfp4's own layout, version 1, which holds every format. */
#include "io/layout/guess.h"
#include "io/layout/modules.h"

#define OWN ".libfp4.v1."

/* The codes keep the weight's name, so that other loaders stop at their shape. */
static const fp4_naming namings[] = {
    {FP4_CODES_IN_BLOCKS,
     {"", OWN "%.scales", OWN "tensor_scale", OWN "input_scale", OWN "rotation"},
     .meaning = FP4_MEANS_MULTIPLIER},
    {0},
};

static fp4_status read_shape(fp4_guess *guess)
{
    fp4_entry *entry = &guess->tensor.entry;
    const fp4_format_info *format = fp4_format_describe(entry->format);
    const fp4_array *codes = guess->tensor.parts[FP4_CODES];
    const fp4_array *scales = guess->tensor.parts[FP4_SCALES];
    const size_t rank = codes->rank - 1U;
    const size_t unit = fp4_stored_unit(entry->format);
    size_t *shape = guess->shape;
    fp4_sizes sizes;

    if (codes->bytes == 0 || codes->shape[rank] != unit * format->element_bits / 8)
        return fp4_misshapen_part(guess, codes);
    entry->rank = rank;
    memcpy(shape, codes->shape, rank * sizeof *shape);
    shape[rank - 1] *= unit;
    FP4_TRY(fp4_tensor_sizes(&sizes, entry->format, shape[rank - 2], shape[rank - 1]));

    const bool fits = scales->type == FP4_TYPE_U8 && scales->rank == rank &&
                      memcmp(scales->shape, shape, (rank - 2) * sizeof *shape) == 0 &&
                      scales->shape[rank - 2] == sizes.scale_rows &&
                      scales->shape[rank - 1] == sizes.row_scale_bytes;
    return fits ? FP4_OK : fp4_misshapen_part(guess, scales);
}

/* The name of the scales' array gives the format. */
static fp4_status recognise(fp4_guess *guess)
{
    fp4_model_tensor *tensor = &guess->tensor;

    while (!tensor->parts[FP4_SCALES] &&
           (tensor->entry.format = fp4_format_next(tensor->entry.format)))
        tensor->parts[FP4_SCALES] = fp4_find_part(guess, FP4_SCALES);
    return tensor->parts[FP4_SCALES] ? read_shape(guess) : FP4_OK;
}

static const fp4_naming *naming_for(const fp4_weight *weight)
{
    (void)weight;
    return namings;
}

static json_t *make_config(const fp4_checkpoint *checkpoint)
{
    return json_pack("{s:{s:s, s:i, s:s, s:o*}}", "quantization_config", "quant_method", "libfp4",
                     "version", 1, "format", fp4_format_describe(checkpoint->format)->name,
                     "kv_cache_scheme", fp4_cache_scheme(checkpoint));
}

const fp4_layout_class fp4_native_layout = {
    FP4_LAYOUT_LIBFP4,
    "libfp4",
    FP4_SAFETENSORS,
    namings,
    recognise,
    {.methods = "libfp4", .opaque = "version format kv_cache_scheme"},
    .naming_for = naming_for,
    .takes_input_scales = true,
    .takes_rotations = true,
    .takes_unknown_members = true,
    .cache_scale_name = "?_scale",
    .make_config = make_config,
};
