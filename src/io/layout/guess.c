#include "io/layout/guess.h"

#include "base/size.h"

#define USUAL_BLOCK ((size_t)128)
#define MX_BLOCK    ((size_t)32)
#define MAX_BLOCK   ((size_t)4096)

const fp4_array *fp4_find_part(const fp4_guess *guess, fp4_part part)
{
    const fp4_model_tensor *tensor = &guess->tensor;
    const fp4_array *found = NULL;
    fp4_name name;

    for (size_t i = 0;
         !found && fp4_part_name(name, guess->name, tensor->naming, part, i, tensor->entry.format);
         i++)
        found = fp4_store_find(&guess->model->store, name);
    return found;
}

fp4_status fp4_missing_part(const fp4_guess *guess, fp4_part part, const char *what)
{
    fp4_name name = "";

    fp4_part_name(name, guess->name, guess->tensor.naming, part, 0, guess->tensor.entry.format);
    return FP4_FAIL(
        guess->error, FP4_ERROR_BAD_FILE, "%s: weight %s has no %s: %s is missing%s",
        fp4_file_of(&guess->tensor)->path, guess->name, what, name,
        guess->model->store.files->next ? "" : " (if this is one shard, name the model's folder)");
}

fp4_status fp4_misshapen_part(const fp4_guess *guess, const fp4_array *part)
{
    return FP4_FAIL(guess->error, FP4_ERROR_BAD_FILE,
                    "%s: the type or shape of %s does not fit weight %s", part->file->path,
                    part->name, guess->name);
}

static void set_shape(fp4_guess *guess, size_t rank, size_t rows, size_t cols)
{
    guess->tensor.entry.rank = rank;
    memcpy(guess->shape, guess->tensor.parts[FP4_CODES]->shape, rank * sizeof *guess->shape);
    guess->shape[rank - 2] = rows;
    guess->shape[rank - 1] = cols;
}

static bool is_exponent(const fp4_array *scales)
{
    return scales->type == FP4_TYPE_U8 || scales->type == FP4_TYPE_E8M0;
}

/* The format whose blocks have this many bytes of codes, under such scales; 0 if there is none. */
static fp4_format format_of_blocks(fp4_guess *guess, size_t block_bytes)
{
    const fp4_array *scales = guess->tensor.parts[FP4_SCALES];
    const fp4_code_array codes = guess->tensor.naming->codes;

    if (block_bytes == 16 && is_exponent(scales))
        return FP4_MXFP4;
    if (block_bytes == 32 && is_exponent(scales) && codes == FP4_CODES_IN_WORDS)
        return FP4_MXFP8_E4M3;
    if (scales->type == FP4_TYPE_E8M0 || codes == FP4_CODES_IN_BLOCKS ||
        !guess->tensor.naming->endings[FP4_TENSOR_SCALE])
        return 0;

    /* ModelOpt's W4A8 has one scale for each two of NVFP4's blocks. */
    if (block_bytes == 16) {
        guess->tensor.storage.scale_rows = 1;
        guess->tensor.storage.scale_cols = 32;
    }
    return block_bytes == 8 || block_bytes == 16 ? FP4_NVFP4 : 0;
}

/* Leaves the format 0 if the scales are those of some other scheme, such as MLX's affine one. */
static fp4_status recognise_packed(fp4_guess *guess)
{
    fp4_model_tensor *tensor = &guess->tensor;
    const fp4_array *codes = tensor->parts[FP4_CODES];
    const fp4_array *scales = tensor->parts[FP4_SCALES];
    const bool has_block_axis = tensor->naming->codes == FP4_CODES_IN_BLOCKS;
    const size_t rank = scales->rank;

    if (!is_exponent(scales) && scales->type != FP4_TYPE_E4M3)
        return FP4_OK;
    if (rank + has_block_axis != codes->rank || codes->bytes == 0 || scales->bytes == 0 ||
        codes->bytes % scales->bytes != 0)
        return fp4_misshapen_part(guess, scales);

    /* Codes and scales differ in shape only along the weight's rows. */
    const bool is_transposed =
        tensor->naming->may_be_transposed && codes->shape[rank - 1] == scales->shape[rank - 1];
    const size_t along_row = rank - 1 - is_transposed;
    const size_t block_bytes = codes->bytes / scales->bytes;
    const fp4_format format = format_of_blocks(guess, block_bytes);
    bool fits = format != 0;

    for (size_t i = 0; i < rank; i++)
        fits &= scales->shape[i] == codes->shape[i] || (i == along_row && !has_block_axis);
    if (!fits)
        return fp4_misshapen_part(guess, scales);

    tensor->entry.format = format;
    tensor->storage.is_transposed = is_transposed;
    set_shape(guess, rank, scales->shape[rank - 2 + is_transposed],
              scales->shape[along_row] * block_bytes * 8 /
                  fp4_format_describe(format)->element_bits);
    return FP4_OK;
}

/*
 * Whether there is a scale for each 2-D block of the codes as they are stored, ragged ones
 * included.
 */
static bool covers_blocks(const fp4_array *scales, const fp4_array *codes, size_t rows, size_t cols)
{
    const size_t rank = codes->rank;
    const size_t down = fp4_divide_up(codes->shape[rank - 2], rows);
    const size_t across = fp4_divide_up(codes->shape[rank - 1], cols);

    if (rank == 2 && scales->rank == 4)
        return memcmp(scales->shape, (size_t[]){down, 1, across, 1}, 4 * sizeof(size_t)) == 0;
    return scales->rank == rank && scales->shape[rank - 2] == down &&
           scales->shape[rank - 1] == across &&
           memcmp(scales->shape, codes->shape, (rank - 2) * sizeof(size_t)) == 0;
}

/* Sets the format whose scales can repeat those of the stored 2-D blocks, if there is one. */
static bool try_2d_blocks(fp4_guess *guess, size_t rows, size_t cols)
{
    fp4_model_tensor *tensor = &guess->tensor;
    const fp4_array *scales = tensor->parts[FP4_SCALES];
    const size_t height = tensor->storage.is_transposed ? cols : rows;
    const size_t width = tensor->storage.is_transposed ? rows : cols;

    if (rows - 1 >= MAX_BLOCK || cols - 1 >= MAX_BLOCK ||
        !covers_blocks(scales, tensor->parts[FP4_CODES], rows, cols))
        return false;
    if (width % USUAL_BLOCK == 0)
        tensor->entry.format = height % USUAL_BLOCK == 0 ? FP4_FP8_128X128 : FP4_FP8_1X128;
    else if (width % MX_BLOCK == 0 && is_exponent(scales))
        tensor->entry.format = FP4_MXFP8_E4M3;
    else
        return false;
    tensor->storage.scale_rows = (uint16_t)height;
    tensor->storage.scale_cols = (uint16_t)width;
    return true;
}

fp4_status fp4_recognise_fp8(fp4_guess *guess, size_t block_rows, size_t block_cols)
{
    fp4_model_tensor *tensor = &guess->tensor;
    const fp4_array *codes = tensor->parts[FP4_CODES];
    const fp4_array *scales = tensor->parts[FP4_SCALES] = fp4_find_part(guess, FP4_SCALES);
    const size_t rank = codes->rank;

    if (!scales || codes->bytes == 0 || (scales->type > FP4_TYPE_F16 && !is_exponent(scales)))
        return FP4_OK;

    const bool is_transposed = fp4_transposed_stacks(&guess->model->store, codes->name) != NULL;
    const size_t rows = codes->shape[rank - 2 + is_transposed];
    const size_t cols = codes->shape[rank - 1 - is_transposed];
    const size_t experts = codes->bytes / rows / cols;
    const size_t count = fp4_array_count(scales);

    tensor->storage.is_transposed = is_transposed;
    set_shape(guess, rank, rows, cols);
    /* Scales of rank 4 are ModelOpt's for 2-D blocks, even if there is only one. */
    if ((block_rows && try_2d_blocks(guess, block_rows, block_cols)) ||
        (!block_rows && scales->rank == 4 && try_2d_blocks(guess, USUAL_BLOCK, USUAL_BLOCK)) ||
        (is_exponent(scales) && try_2d_blocks(guess, 1, MX_BLOCK)))
        return FP4_OK;

    const bool is_by_row = count == experts * rows && scales->rank > 0 &&
                           covers_blocks(scales, codes, is_transposed ? cols : 1,
                                         is_transposed ? 1 : cols) == (scales->rank == rank);
    if (is_exponent(scales) || (count != 1 && count != experts && !is_by_row)) {
        if (!block_rows && !try_2d_blocks(guess, USUAL_BLOCK, USUAL_BLOCK))
            try_2d_blocks(guess, 1, USUAL_BLOCK);
        return FP4_OK;
    }
    tensor->entry.format = count == 1 || count == experts ? FP4_FP8_TENSOR : FP4_FP8_ROW;
    tensor->parts[FP4_TENSOR_SCALE] = scales;
    tensor->parts[FP4_SCALES] = NULL;
    return FP4_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the JSON, whose nesting is limited */
static const json_t *find_block_shape(json_t *settings)
{
    const json_t *found = NULL;

    for (void *at = json_object_iter(settings); at && !found;
         at = json_object_iter_next(settings, at)) {
        const char *key = json_object_iter_key(at);
        json_t *value = json_object_iter_value(at);

        if (json_array_size(value) == 2 &&
            fp4_matches_any(key, "weight_block_size block_structure block_size"))
            found = value;
        else if (fp4_matches_any(key, "config_groups group_* global_quant_config weight weights"))
            found = find_block_shape(value);
    }
    return found;
}

static size_t side_of(const json_t *block_shape, size_t index)
{
    const double side = json_number_value(json_array_get(block_shape, index));

    return side >= 1 && side <= MAX_BLOCK ? (size_t)side : 0;
}

bool fp4_has_unread_blocks(size_t block_shape[2], const fp4_model *model)
{
    const json_t *size = find_block_shape(model->config.quantization);
    bool has_plain_fp8 = false;

    block_shape[0] = side_of(size, 0);
    block_shape[1] = side_of(size, 1);
    for (const fp4_model_tensor *tensor = model->tensors;
         tensor < model->tensors + model->tensor_count; tensor++)
        has_plain_fp8 |= !tensor->naming && tensor->parts[FP4_CODES]->type == FP4_TYPE_E4M3;
    return has_plain_fp8 && block_shape[0] > 0 && block_shape[1] % USUAL_BLOCK != 0;
}

fp4_status fp4_recognise_by_shapes(fp4_guess *guess)
{
    fp4_model_tensor *tensor = &guess->tensor;

    if (tensor->naming->codes == FP4_CODES_IN_E4M3) {
        /* Edge 2-D blocks are ragged, so only the config can tell their size for certain. */
        const json_t *block_shape = find_block_shape(guess->model->config.quantization);
        return fp4_recognise_fp8(guess, side_of(block_shape, 0), side_of(block_shape, 1));
    }
    tensor->parts[FP4_SCALES] = fp4_find_part(guess, FP4_SCALES);
    if (tensor->parts[FP4_SCALES])
        return recognise_packed(guess);

    const bool is_named_as_codes = tensor->naming->endings[FP4_CODES][0] != '\0' &&
                                   fp4_matches_any(guess->name, "*weight *_proj");
    if (is_named_as_codes || fp4_find_part(guess, FP4_TENSOR_SCALE))
        return fp4_missing_part(guess, FP4_SCALES, "block scales");
    return FP4_OK;
}

fp4_status fp4_recognise_swizzled(fp4_guess *guess, fp4_format format, bool pads_each_expert)
{
    fp4_model_tensor *tensor = &guess->tensor;
    const fp4_format_info *info = fp4_format_describe(format);
    const fp4_array *codes = tensor->parts[FP4_CODES];
    const fp4_array *scales = tensor->parts[FP4_SCALES] = fp4_find_part(guess, FP4_SCALES);
    const size_t rows = codes->shape[codes->rank - 2];
    const size_t row_bytes = codes->shape[codes->rank - 1];
    const size_t cols = row_bytes * 8 / info->element_bits;
    size_t bytes = 0;

    if (!scales)
        return fp4_missing_part(guess, FP4_SCALES, "block scales");
    if (codes->bytes == 0 || cols % info->block_size != 0 ||
        (codes->type == FP4_TYPE_E4M3) != (info->element_bits == 8))
        return fp4_misshapen_part(guess, codes);

    tensor->storage.swizzled_rows =
        pads_each_expert ? fp4_divide_up(rows, FP4_SWIZZLE_ROWS) * FP4_SWIZZLE_ROWS : rows;
    if (fp4_export_size(&bytes, FP4_PACKING_TILED_SCALES, format,
                        codes->bytes / row_bytes / rows * tensor->storage.swizzled_rows,
                        cols) != FP4_OK ||
        scales->bytes != bytes || fp4_array_count(scales) != bytes)
        return fp4_misshapen_part(guess, scales);
    tensor->entry.format = format;
    set_shape(guess, codes->rank, rows, cols);
    return FP4_OK;
}
