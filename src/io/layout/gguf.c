/* GGUF as llama.cpp reads it: ggml's blocks, with any tensor scale in an array beside them. */
#include "io/layout/guess.h"

#define QUANTIZATION_VERSION 2

/* llama.cpp's numbers for general.file_type. */
enum {
    ALL_F32 = 0,
    MOSTLY_F16 = 1,
    MOSTLY_Q8_0 = 7,
    MOSTLY_BF16 = 32,
    MOSTLY_MXFP4 = 38,
    MOSTLY_NVFP4 = 39
};

static const fp4_naming namings[] = {
    {FP4_CODES_IN_GGML,
     {"", NULL, "^scale", "^input_scale"},
     FP4_MEANS_MULTIPLIER,
     .tensor_scale_is_optional = true},
    {0},
};

static fp4_status recognise(fp4_guess *guess)
{
    const fp4_array *codes = guess->tensor.parts[FP4_CODES];

    guess->tensor.entry.format = fp4_format_of_type(codes->type);
    guess->tensor.entry.rank = codes->rank;
    memcpy(guess->shape, codes->shape, codes->rank * sizeof *guess->shape);
    return codes->bytes > 0 ? FP4_OK : fp4_misshapen_part(guess, codes);
}

static const fp4_naming *naming_for(const fp4_weight *weight)
{
    (void)weight;
    return namings;
}

/* Some models have a learned factor there, such as Gemma 4 for each expert. */
static const fp4_model_tensor *own_scale(const fp4_model *model, const fp4_entry *entry)
{
    return fp4_tensor_of(fp4_find_sibling(model, entry->name, ".weight", ".scale"));
}

static bool can_be_tensor_scale(const fp4_model_tensor *factors, size_t experts)
{
    const fp4_array *array = factors->parts[FP4_CODES];
    float scale;

    if (array->type != FP4_TYPE_F32 || fp4_array_count(array) != experts)
        return false;
    for (size_t i = 0; i < experts; i++)
        if (fp4_restate_scale(&scale, FP4_MEANS_MULTIPLIER, fp4_array_number(array, i),
                              FP4_MEANS_MULTIPLIER) != FP4_OK)
            return false;
    return true;
}

static const char *skip_reason(const fp4_checkpoint *checkpoint, const fp4_entry *entry,
                               fp4_format format)
{
    const fp4_family *family = checkpoint->model->family;
    const fp4_model_tensor *factors = own_scale(checkpoint->model, entry);

    if (entry->cols % fp4_types[fp4_type_of_format(format)].block_values != 0)
        return format == FP4_NVFP4 ? "GGUF's NVFP4 needs an input size that is a multiple of 64"
                                   : FP4_RAGGED_BLOCKS;
    if (format == FP4_NVFP4 && factors && !can_be_tensor_scale(factors, entry->experts))
        return "it has a scale of its own, which cannot be a tensor scale";
    if (family->is_known && fp4_gguf_use_of(family, entry->name) == FP4_GGUF_NEEDS_FLOATS)
        return "llama.cpp needs it in floats";
    return NULL;
}

static bool applies_scale(const fp4_checkpoint *checkpoint, const fp4_entry *entry,
                          fp4_format format)
{
    (void)format;
    return entry->role != FP4_ROLE_EMBEDDING &&
           fp4_gguf_use_of(checkpoint->model->family, entry->name) == FP4_GGUF_TAKES_SCALE;
}

static int file_type(const fp4_checkpoint *checkpoint)
{
    static const int unquantized[] = {
        [FP4_F32] = ALL_F32, [FP4_BF16] = MOSTLY_BF16, [FP4_F16] = MOSTLY_F16};

    if (checkpoint->format == FP4_INT8_G32)
        return MOSTLY_Q8_0;
    if (checkpoint->format)
        return checkpoint->format == FP4_MXFP4 ? MOSTLY_MXFP4 : MOSTLY_NVFP4;
    for (const fp4_weight *weight = checkpoint->weights; weight; weight = weight->next)
        if (!weight->is_copy)
            return unquantized[weight->type];
    return ALL_F32;
}

/* Unless a weight is listed so, llama.cpp rounds its inputs to 4 bits on Blackwell GPUs. */
static json_t *forbid_4_bit_inputs(json_t *metadata, const fp4_checkpoint *checkpoint)
{
    json_t *names = json_array();
    json_t *flags = json_array();

    for (const fp4_weight *weight = checkpoint->weights; weight; weight = weight->next) {
        if (fp4_is_fp4(weight->format) && !weight->has_input_scale) {
            names = fp4_json_append(names, json_string(weight->name));
            flags = fp4_json_append(flags, json_false());
        }
    }
    if (names && json_array_size(names) == 0) {
        json_decref(names);
        json_decref(flags);
        return metadata;
    }
    return fp4_json_set(fp4_json_set(metadata, "general.tensor_extra.name", names),
                        "general.tensor_extra.prec_a4", flags);
}

static json_t *make_metadata(const fp4_checkpoint *checkpoint, const fp4_file *source)
{
    if (source->number > 0)
        return json_object();
    return forbid_4_bit_inputs(json_pack("{s:i, s:i}", "general.quantization_version",
                                         QUANTIZATION_VERSION, "general.file_type",
                                         file_type(checkpoint)),
                               checkpoint);
}

static fp4_verdict judge(const fp4_checkpoint *checkpoint, fp4_reader reader)
{
    (void)checkpoint;
    return reader == FP4_READER_LLAMA_CPP ? FP4_LOADING : FP4_NOT_ITS_LAYOUT;
}

const fp4_layout_class fp4_gguf_layout = {
    FP4_LAYOUT_GGUF,
    "gguf",
    FP4_GGUF,
    namings,
    recognise,
    .metadata_keys = "general.file_type general.quantization_version general.tensor_extra.*",
    .naming_for = naming_for,
    .formats = (const fp4_format[]){FP4_MXFP4, FP4_NVFP4, FP4_INT8_G32, 0},
    .table_format = FP4_INT8_G32,
    .skip_reason = skip_reason,
    .own_scale = own_scale,
    .applies_scale = applies_scale,
    .make_metadata = make_metadata,
    .judge = judge,
};
