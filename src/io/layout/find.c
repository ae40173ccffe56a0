/* Gathers a model's arrays into quantized weights. */
#include "io/model/model.h"

#include "io/util/names.h"

#include <stdlib.h>

/* A guess that an array is the codes of a weight, in one spelling. */
typedef struct guess {
    fp4_item item;
    fp4_name name;
    size_t shape[FP4_MAX_RANK];
    fp4_store *store;
    fp4_io_error *error;
} guess;

static const fp4_array *find_part(const guess *g, fp4_part part)
{
    fp4_name name;

    if (!fp4_part_name(name, g->name, g->item.spelling, part, g->item.entry.format))
        return NULL;
    return fp4_store_find(g->store, name);
}

static fp4_status missing(const guess *g, fp4_part part, const char *what)
{
    const fp4_file *file = fp4_item_file(&g->item);
    fp4_name name = "";

    fp4_part_name(name, g->name, g->item.spelling, part, g->item.entry.format);
    return FP4_FAIL(g->error, FP4_ERROR_BAD_FILE, "%s: weight %s has no %s: %s is missing%s",
                    file->path, g->name, what, name,
                    g->store->files->next ? ""
                                          : " (if this is one shard, name the model's folder)");
}

static fp4_status misshapen(const guess *g, const fp4_array *part)
{
    return FP4_FAIL(g->error, FP4_ERROR_BAD_FILE,
                    "%s: the type or shape of %s does not fit weight %s", part->file->path,
                    part->name, g->name);
}

/* Whether the array's name and type suit the spelling's codes. Sets the weight's name. */
static bool could_be_codes(guess *g)
{
    const fp4_spelling *spelling = g->item.spelling;
    const fp4_array *codes = g->item.parts[FP4_CODES];
    const char *ending = spelling->endings[FP4_CODES];
    const bool is_ggml = codes->type == FP4_TYPE_GGML_MXFP4 || codes->type == FP4_TYPE_GGML_NVFP4;

    if (spelling->layout == FP4_LAYOUT_GGUF
            ? !is_ggml
            : codes->type != (spelling->codes_are_words ? FP4_TYPE_U32 : FP4_TYPE_U8) ||
                  codes->rank < 2 + spelling->codes_are_blocks ||
                  !fp4_ends_with(codes->name, ending))
        return false;
    snprintf(g->name, sizeof g->name, "%.*s", (int)(strlen(codes->name) - strlen(ending)),
             codes->name);
    return true;
}

/* Leaves the format 0 if the scales are those of some other scheme, such as FP8 or MLX's affine. */
static fp4_status read_shape(guess *g)
{
    fp4_entry *entry = &g->item.entry;
    const fp4_spelling *spelling = g->item.spelling;
    const fp4_array *codes = g->item.parts[FP4_CODES];
    const fp4_array *scales = g->item.parts[FP4_SCALES];

    if (scales->type != FP4_TYPE_U8 && scales->type != FP4_TYPE_E4M3 &&
        scales->type != FP4_TYPE_E8M0)
        return FP4_OK;
    if (scales->rank != codes->rank - spelling->codes_are_blocks || scales->bytes == 0 ||
        codes->bytes % scales->bytes != 0)
        return misshapen(g, scales);

    const size_t block_bytes = codes->bytes / scales->bytes;
    if (spelling->layout == FP4_LAYOUT_MLX && block_bytes == 32) /* MXFP8 */
        return FP4_OK;
    entry->format =
        block_bytes == 16 || spelling->layout == FP4_LAYOUT_GPT_OSS ? FP4_MXFP4 : FP4_NVFP4;

    const fp4_format_info *format = fp4_format_describe(entry->format);
    const size_t along_row = scales->rank - 1U - spelling->is_transposed;
    bool fits = block_bytes == format->block_size * format->element_bits / 8 &&
                scales->type != (entry->format == FP4_MXFP4 ? FP4_TYPE_E4M3 : FP4_TYPE_E8M0);
    for (size_t i = 0; i < scales->rank; i++)
        fits &=
            scales->shape[i] == codes->shape[i] || (i == along_row && !spelling->codes_are_blocks);
    if (!fits)
        return misshapen(g, scales);

    entry->rank = scales->rank;
    memcpy(g->shape, scales->shape, scales->rank * sizeof *g->shape);
    g->shape[entry->rank - 2] = scales->shape[entry->rank - 2 + spelling->is_transposed];
    g->shape[entry->rank - 1] = scales->shape[along_row] * format->block_size;
    return FP4_OK;
}

static fp4_status read_own_shape(guess *g)
{
    fp4_entry *entry = &g->item.entry;
    const fp4_format_info *format = fp4_format_describe(entry->format);
    const fp4_array *codes = g->item.parts[FP4_CODES];
    const fp4_array *scales = g->item.parts[FP4_SCALES];
    const size_t rank = codes->rank - 1U;
    const size_t unit = fp4_stored_unit(entry->format);
    fp4_sizes sizes;

    if (codes->bytes == 0 || codes->shape[rank] != unit * format->element_bits / 8)
        return misshapen(g, codes);
    entry->rank = rank;
    memcpy(g->shape, codes->shape, rank * sizeof *g->shape);
    g->shape[rank - 1] *= unit;
    FP4_TRY(fp4_tensor_sizes(&sizes, entry->format, g->shape[rank - 2], g->shape[rank - 1]));

    const bool fits = scales->type == FP4_TYPE_U8 && scales->rank == rank &&
                      memcmp(scales->shape, g->shape, (rank - 2) * sizeof *g->shape) == 0 &&
                      scales->shape[rank - 2] == sizes.scale_rows &&
                      scales->shape[rank - 1] == sizes.row_scale_bytes;
    return fits ? FP4_OK : misshapen(g, scales);
}

/* ComfyUI's files have ModelOpt's names, over bytes that may be in another order. */
static bool is_for_comfyui(const guess *g)
{
    fp4_name name;

    snprintf(name, sizeof name, "%.*s.comfy_quant", (int)fp4_module_length(g->name), g->name);
    return fp4_item_file(&g->item)->is_for_comfyui || fp4_store_find(g->store, name);
}

/* Leaves the format 0 if the guess is wrong. */
static fp4_status read_blocks(guess *g)
{
    fp4_item *item = &g->item;
    const fp4_array *codes = item->parts[FP4_CODES];

    if (item->spelling->layout == FP4_LAYOUT_GGUF) {
        item->entry.format = codes->type == FP4_TYPE_GGML_MXFP4 ? FP4_MXFP4 : FP4_NVFP4;
        item->entry.rank = codes->rank;
        memcpy(g->shape, codes->shape, codes->rank * sizeof *g->shape);
        return codes->bytes > 0 ? FP4_OK : misshapen(g, codes);
    }
    if (item->spelling->layout == FP4_LAYOUT_LIBFP4) {
        while (!item->parts[FP4_SCALES] &&
               (item->entry.format = fp4_format_next(item->entry.format)))
            item->parts[FP4_SCALES] = find_part(g, FP4_SCALES);
        return item->parts[FP4_SCALES] ? read_own_shape(g) : FP4_OK;
    }

    item->parts[FP4_SCALES] = find_part(g, FP4_SCALES);
    if (item->parts[FP4_SCALES])
        return is_for_comfyui(g) ? FP4_OK : read_shape(g);
    const bool is_named_as_codes =
        item->spelling->endings[FP4_CODES][0] != '\0' && fp4_matches_any(g->name, "*weight *_proj");
    if (is_named_as_codes || find_part(g, FP4_TENSOR_SCALE))
        return missing(g, FP4_SCALES, "block scales");
    return FP4_OK;
}

static void view_as_matrices(fp4_entry *entry)
{
    const size_t rank = entry->rank;

    entry->cols = rank > 0 ? entry->shape[rank - 1] : 1;
    entry->rows = rank > 1 ? entry->shape[rank - 2] : 1;
    entry->experts = 1;
    for (size_t i = 0; i + 2 < rank; i++)
        entry->experts *= entry->shape[i];
}

static fp4_status read_numbers(guess *g)
{
    fp4_item *item = &g->item;
    const fp4_format_info *format = fp4_format_describe(item->entry.format);

    for (fp4_part part = FP4_TENSOR_SCALE; part <= FP4_INPUT_SCALE; part++) {
        const fp4_array *array = item->parts[part] = find_part(g, part);
        const bool is_by_row = part == FP4_TENSOR_SCALE && format->has_row_scales;
        const size_t count = item->entry.experts * (is_by_row ? item->entry.rows : 1);

        if (array &&
            (array->type != FP4_TYPE_F32 || (array->bytes != count * sizeof(float) &&
                                             (is_by_row || array->bytes != sizeof(float)))))
            return misshapen(g, array);
    }
    if (!item->parts[FP4_TENSOR_SCALE] && !item->spelling->tensor_scale_is_optional &&
        format->has_tensor_scale)
        return missing(g, FP4_TENSOR_SCALE, "tensor scale");
    return FP4_OK;
}

static fp4_status read_rotation(guess *g)
{
    const fp4_array *array = g->item.parts[FP4_ROTATION] = find_part(g, FP4_ROTATION);
    fp4_entry *entry = &g->item.entry;
    uint32_t words[FP4_ROTATION_WORDS];

    if (!array)
        return FP4_OK;
    if (array->type != FP4_TYPE_U32 || array->bytes != sizeof words)
        return misshapen(g, array);
    memcpy(words, array->data, sizeof words);
    entry->rotation = (fp4_rotation){words[0], words[1] | (uint64_t)words[2] << 32};
    if (words[0] && fp4_rotation_fits(entry->rotation, entry->cols))
        return FP4_OK;
    return FP4_FAIL(g->error, FP4_ERROR_BAD_FILE, "%s: no rotation of %zu points fits weight %s",
                    array->file->path, entry->rotation.points, g->name);
}

static fp4_status accept(fp4_item *item, guess *g)
{
    fp4_arena *arena = &g->store->arena;
    fp4_entry *entry = &g->item.entry;
    size_t *shape = fp4_arena_alloc(arena, entry->rank, sizeof *shape);

    FP4_NEED(shape);
    FP4_NEED(entry->name = fp4_arena_text(arena, g->name, strlen(g->name)));
    entry->shape = memcpy(shape, g->shape, entry->rank * sizeof *shape);
    entry->file = fp4_item_file(&g->item)->path;
    entry->type = fp4_format_describe(entry->format)->name;
    entry->layout = g->item.spelling->layout;
    view_as_matrices(entry);
    FP4_TRY(read_numbers(g));
    FP4_TRY(read_rotation(g));

    for (fp4_part part = 0; part < FP4_PART_COUNT; part++) {
        if (!g->item.parts[part])
            continue;
        fp4_array *array = &g->store->arrays[g->item.parts[part] - g->store->arrays];
        if (array->is_part)
            return FP4_FAIL(g->error, FP4_ERROR_BAD_FILE, "%s: %s belongs to two weights",
                            array->file->path, array->name);
        array->is_part = true;
        entry->bytes += array->bytes;
    }
    *item = g->item;
    return FP4_OK;
}

static fp4_status find_weight(fp4_model *model, const fp4_array *codes, fp4_io_error *error)
{
    guess g;

    g.store = &model->store;
    g.error = error;
    for (size_t i = 0; fp4_spelling_at(i); i++) {
        g.item = (fp4_item){.spelling = fp4_spelling_at(i),
                            .parts = {codes},
                            .depends_on = model->config.weight_setting};
        if (!could_be_codes(&g))
            continue;
        FP4_TRY(read_blocks(&g));
        if (g.item.entry.format)
            return accept(&model->items[model->item_count++], &g);
    }
    return FP4_OK;
}

static void add_plain(fp4_model *model, const fp4_array *array)
{
    const bool has_dtype = array->type <= FP4_TYPE_F16;
    fp4_item *item = &model->items[model->item_count++];

    *item = (fp4_item){.entry = {.name = array->name,
                                 .file = array->file->path,
                                 .type = fp4_types[array->type].name,
                                 .rank = array->rank,
                                 .shape = array->shape,
                                 .bytes = array->bytes,
                                 .data = array->data,
                                 .has_dtype = has_dtype,
                                 .dtype = has_dtype ? (fp4_dtype)array->type : FP4_F32},
                       .parts = {array}};
    view_as_matrices(&item->entry);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const fp4_entry *)a)->name, ((const fp4_entry *)b)->name);
}

fp4_status fp4_find_items(fp4_model *model, fp4_io_error *error)
{
    fp4_store *store = &model->store;

    FP4_NEED(model->items = fp4_arena_alloc(&store->arena, store->array_count, sizeof(fp4_item)));
    for (size_t i = 0; i < store->array_count; i++)
        if (!store->arrays[i].is_part)
            FP4_TRY(find_weight(model, &store->arrays[i], error));
    for (size_t i = 0; i < store->array_count; i++)
        if (!store->arrays[i].is_part)
            add_plain(model, &store->arrays[i]);

    qsort(model->items, model->item_count, sizeof *model->items, by_name);
    for (size_t i = 0; i < model->item_count; i++) {
        const fp4_entry *entry = &model->items[i].entry;

        if (strstr(entry->name, FP4_OWN_MARK))
            return FP4_FAIL(error, FP4_ERROR_BAD_FILE,
                            "%s: %s needs a newer libfp4, or the rest of its weight is missing",
                            entry->file, entry->name);
        if (i > 0 && by_name(&model->items[i - 1], entry) == 0)
            return FP4_FAIL(error, FP4_ERROR_BAD_FILE, "%s holds %s in two forms", model->path,
                            entry->name);
    }
    return FP4_OK;
}
