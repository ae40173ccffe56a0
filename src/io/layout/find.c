/* Gathers a model's arrays into quantized weights, by asking each layout in turn. */
#include "io/layout/guess.h"

#include "io/arch/roles.h"

#include <stdlib.h>

#define OWN_MARK ".libfp4."

/* Arrays that belong to some quantization, wherever they stand. */
#define FOREIGN_PARTS                                                                              \
    "*weight_scale *weight_scale_2 *weight_scale_inv *weight_global_scale *weight_packed *_qdata " \
    "*.qweight *.scales *.pre_quant_scale *.quant_state.* *.SCB *.weight_g_idx *.comfy_quant "     \
    "*.svdquant_lora_a *.scale_weight"

/* What a quantized layer may hold beside its weight, without changing the meaning of that. */
#define HARMLESS_MEMBERS "weight *bias input_amax original_shape"

static void view_as_matrices(fp4_entry *entry)
{
    const size_t rank = entry->rank;

    entry->cols = rank > 0 ? entry->shape[rank - 1] : 1;
    entry->rows = rank > 1 ? entry->shape[rank - 2] : 1;
    entry->experts = 1;
    for (size_t i = 0; i + 2 < rank; i++)
        entry->experts *= entry->shape[i];
}

/* A stack of gate and up projections may have a number for each half of each expert. */
static bool has_numbers_for(const fp4_array *array, const fp4_entry *entry, bool is_by_row)
{
    const size_t count = fp4_array_count(array);

    if (array->type > FP4_TYPE_F16)
        return false;
    if (is_by_row)
        return count == entry->experts * entry->rows;
    return count == 1 || count == entry->experts ||
           (entry->rank == 3 && entry->rows % 2 == 0 && array->rank == 2 &&
            array->shape[0] == entry->experts && array->shape[1] == 2);
}

static fp4_status read_numbers(fp4_guess *guess)
{
    fp4_model_tensor *tensor = &guess->tensor;
    const fp4_format_info *format = fp4_format_describe(tensor->entry.format);
    const fp4_array **parts = tensor->parts;

    if (format->has_tensor_scale && !parts[FP4_TENSOR_SCALE])
        parts[FP4_TENSOR_SCALE] = fp4_find_part(guess, FP4_TENSOR_SCALE);
    parts[FP4_INPUT_SCALE] = fp4_find_part(guess, FP4_INPUT_SCALE);
    for (fp4_part part = FP4_TENSOR_SCALE; part <= FP4_INPUT_SCALE; part++)
        if (parts[part] && !has_numbers_for(parts[part], &tensor->entry,
                                            part == FP4_TENSOR_SCALE && format->has_row_scales))
            return fp4_misshapen_part(guess, parts[part]);
    if (format->has_tensor_scale && !parts[FP4_TENSOR_SCALE] &&
        !tensor->naming->tensor_scale_is_optional)
        return fp4_missing_part(guess, FP4_TENSOR_SCALE, "tensor scale");

    /* One that we cannot apply stays a tensor of its own, which marks the model as foreign. */
    const fp4_array *columns = fp4_find_part(guess, FP4_COLUMN_SCALES);
    if (columns && columns->type <= FP4_TYPE_F16 && fp4_array_count(columns) == tensor->entry.cols)
        parts[FP4_COLUMN_SCALES] = columns;
    return FP4_OK;
}

static fp4_status read_rotation(fp4_guess *guess)
{
    const fp4_array *array = guess->tensor.parts[FP4_ROTATION] = fp4_find_part(guess, FP4_ROTATION);
    fp4_entry *entry = &guess->tensor.entry;
    uint32_t words[FP4_ROTATION_WORDS];

    if (!array)
        return FP4_OK;
    if (array->type != FP4_TYPE_U32 || array->bytes != sizeof words)
        return fp4_misshapen_part(guess, array);
    memcpy(words, array->data, sizeof words);
    entry->rotation = (fp4_rotation){words[0], words[1] | (uint64_t)words[2] << 32};
    if (words[0] && fp4_rotation_fits(entry->rotation, entry->cols))
        return FP4_OK;
    return FP4_FAIL(guess->error, FP4_ERROR_BAD_FILE,
                    "%s: no rotation of %zu points fits weight %s", array->file->path,
                    entry->rotation.points, guess->name);
}

static fp4_status accept(fp4_model *model, fp4_guess *guess)
{
    fp4_store *store = &model->store;
    fp4_model_tensor *tensor = &guess->tensor;
    fp4_entry *entry = &tensor->entry;
    size_t *shape = fp4_arena_alloc(&store->arena, entry->rank, sizeof *shape);

    FP4_NEED(shape);
    FP4_NEED(entry->name = fp4_arena_text(&store->arena, guess->name, strlen(guess->name)));
    entry->shape = memcpy(shape, guess->shape, entry->rank * sizeof *shape);
    entry->file = fp4_file_of(tensor)->path;
    entry->type = fp4_format_describe(entry->format)->name;
    view_as_matrices(entry);
    FP4_TRY(read_numbers(guess));
    FP4_TRY(read_rotation(guess));
    tensor->model = model;
    entry->has_input_multipliers = tensor->parts[FP4_COLUMN_SCALES] != NULL;
    entry->blocks_along_outputs =
        fp4_matches_any(entry->name, fp4_file_property(fp4_file_of(tensor), FP4_TURNED_KEY));

    for (fp4_part part = 0; part < FP4_PART_COUNT; part++) {
        if (!tensor->parts[part])
            continue;
        fp4_array *array = &store->arrays[tensor->parts[part] - store->arrays];
        if (array->is_part)
            return FP4_FAIL(guess->error, FP4_ERROR_BAD_FILE, "%s: %s belongs to two weights",
                            array->file->path, array->name);
        array->is_part = true;
        entry->bytes += array->bytes;
    }
    model->tensors[model->tensor_count++] = *tensor;
    return FP4_OK;
}

static fp4_status ask_layout(fp4_guess *guess, const fp4_layout_class *layout,
                             const fp4_array *codes)
{
    for (const fp4_naming *naming = layout->namings; naming->endings[FP4_CODES]; naming++) {
        if (guess->tensor.entry.format || guess->is_foreign ||
            !fp4_name_from_codes(guess->name, codes, naming))
            continue;
        guess->tensor =
            (fp4_model_tensor){.entry.layout = layout->layout, .naming = naming, .parts = {codes}};
        FP4_TRY(layout->recognise(guess));
    }
    return FP4_OK;
}

/* Layouts share names. ComfyUI's marker settles that first, and then the config does. */
static fp4_status find_weight(fp4_model *model, fp4_guess *guess, const fp4_array *codes)
{
    guess->tensor.entry.format = 0;
    guess->is_foreign = false;
    FP4_TRY(ask_layout(guess, &fp4_comfyui_layout, codes));
    if (model->config.layout)
        FP4_TRY(ask_layout(guess, model->config.layout, codes));
    for (fp4_layout layout = 1; fp4_layout_class_of(layout); layout++)
        FP4_TRY(ask_layout(guess, fp4_layout_class_of(layout), codes));
    return guess->tensor.entry.format ? accept(model, guess) : FP4_OK;
}

static fp4_status find_weights(fp4_model *model, fp4_io_error *error)
{
    fp4_guess guess = {.model = model, .cache = json_object(), .error = error};
    fp4_status status = guess.cache ? FP4_OK : FP4_ERROR_OUT_OF_MEMORY;
    const fp4_store *store = &model->store;

    for (size_t i = 0; i < store->array_count && status == FP4_OK; i++)
        if (!store->arrays[i].is_part && !fp4_type_is_float(store->arrays[i].type))
            status = find_weight(model, &guess, &store->arrays[i]);
    json_decref(guess.cache);
    return status;
}

static void add_plain(fp4_model *model, const fp4_array *array)
{
    const bool has_dtype = array->type <= FP4_TYPE_F16;
    fp4_model_tensor *tensor = &model->tensors[model->tensor_count++];

    *tensor = (fp4_model_tensor){.entry = {.name = array->name,
                                           .file = array->file->path,
                                           .type = fp4_types[array->type].name,
                                           .rank = array->rank,
                                           .shape = array->shape,
                                           .bytes = array->bytes,
                                           .data = array->data,
                                           .has_dtype = has_dtype,
                                           .dtype = has_dtype ? (fp4_dtype)array->type : FP4_F32},
                                 .model = model,
                                 .parts = {array}};
    view_as_matrices(&tensor->entry);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const fp4_entry *)a)->name, ((const fp4_entry *)b)->name);
}

/* A layer may have a tensor that we do not know, such as a rotation of its inputs. */
static void mark_unknown_member(fp4_model *model, const char *name)
{
    const char *member = strrchr(name, '.');

    if (!member || fp4_matches_any(member + 1, HARMLESS_MEMBERS) || fp4_is_cache_scale(name))
        return;

    const fp4_entry *weight = fp4_find_sibling(model, name, member, ".weight");
    if (weight)
        model->tensors[fp4_tensor_of(weight) - model->tensors].unknown_member = name;
}

fp4_status fp4_find_tensors(fp4_model *model, fp4_io_error *error)
{
    fp4_store *store = &model->store;

    FP4_NEED(model->tensors =
                 fp4_arena_alloc(&store->arena, store->array_count, sizeof(fp4_model_tensor)));
    FP4_TRY(find_weights(model, error));
    for (size_t i = 0; i < store->array_count; i++)
        if (!store->arrays[i].is_part)
            add_plain(model, &store->arrays[i]);

    qsort(model->tensors, model->tensor_count, sizeof *model->tensors, by_name);
    for (size_t i = 0; i < model->tensor_count; i++) {
        const fp4_entry *entry = &model->tensors[i].entry;

        if (strstr(entry->name, OWN_MARK))
            return FP4_FAIL(error, FP4_ERROR_BAD_FILE,
                            "%s: %s needs a newer libfp4, or the rest of its weight is missing",
                            entry->file, entry->name);
        if (i > 0 && by_name(&model->tensors[i - 1], entry) == 0)
            return FP4_FAIL(error, FP4_ERROR_BAD_FILE, "%s holds %s in two forms", model->path,
                            entry->name);
        if (!entry->format && fp4_model_container(model) == FP4_SAFETENSORS)
            mark_unknown_member(model, entry->name);
    }
    return FP4_OK;
}

bool fp4_is_unexplained(const fp4_model_tensor *tensor)
{
    return tensor->unknown_member && tensor->entry.format &&
           !fp4_layout_class_of(tensor->entry.layout)->takes_unknown_members;
}

const fp4_model_tensor *fp4_find_foreign_tensor(const fp4_model *model)
{
    if (fp4_model_container(model) != FP4_SAFETENSORS)
        return NULL;
    for (const fp4_model_tensor *tensor = model->tensors;
         tensor < model->tensors + model->tensor_count; tensor++) {
        const char *name = tensor->entry.name;

        if (fp4_is_unexplained(tensor))
            return fp4_tensor_of(fp4_model_find(model, tensor->unknown_member));
        if (!tensor->naming && (fp4_matches_any(name, FOREIGN_PARTS) ||
                                (fp4_role_is_linear(tensor->entry.role) &&
                                 fp4_type_is_quantized(tensor->parts[FP4_CODES]->type))))
            return tensor;
    }
    return NULL;
}
