#include "io/arch/roles.h"

#include "base/compiler.h"
#include "io/arch/conventions.h"
#include "io/arch/experts.h"
#include "io/arch/stacks.h"

#include <ctype.h>

/* Weights that GPT-2 stores as [inputs, outputs]. */
#define CONV1D_WEIGHTS "*c_attn.weight *q_attn.weight *c_fc.weight *c_proj.weight"

const char *fp4_role_name(fp4_role role)
{
    static const char *const names[] = {
        [FP4_ROLE_OTHER] = "other",   [FP4_ROLE_LINEAR] = "linear",
        [FP4_ROLE_ROUTER] = "router", [FP4_ROLE_EMBEDDING] = "embedding",
        [FP4_ROLE_HEAD] = "head",     [FP4_ROLE_TOWER] = "tower",
        [FP4_ROLE_DRAFT] = "draft",   [FP4_ROLE_INDEXER] = "indexer"};

    return (size_t)role < FP4_COUNT_OF(names) ? names[role] : NULL;
}

bool fp4_is_attachment_name(const char *name)
{
    return fp4_has_part(name, FP4_HEAD_NAMES " " FP4_TOWER_NAMES " " FP4_DRAFT_NAMES);
}

bool fp4_is_beside_model(const char *name)
{
    return fp4_has_part(name, FP4_ADAPTER_NAMES " " FP4_STATISTIC_NAMES);
}

size_t fp4_submodel_length(const fp4_entry *entry)
{
    fp4_module_path split;

    if (entry->role == FP4_ROLE_TOWER)
        return fp4_end_of_part(entry->name, FP4_TOWER_NAMES);
    if (entry->role != FP4_ROLE_DRAFT)
        return 0;
    fp4_split_at_layer(&split, entry->name);

    const size_t named = fp4_end_of_part(entry->name, FP4_DRAFT_NAMES);
    return named > 0 || split.layer == SIZE_MAX ? named : (size_t)(split.rest - entry->name) - 1;
}

bool fp4_is_token_table(const fp4_entry *entry)
{
    return entry->rank == 2 && fp4_matches_any(entry->name, "*token_embd.weight output.weight");
}

bool fp4_mlx_needs_floats(const fp4_entry *entry)
{
    return fp4_has_part(entry->name, "kv_b_proj shared_mlp");
}

bool fp4_has_bias(const fp4_model *model, const char *name)
{
    return fp4_find_sibling(model, name, "_proj", "_proj_bias") ||
           fp4_find_sibling(model, name, "weight", "bias");
}

/*
 * The last part of a module's name, or the one before if that is a number, as in a list of tables.
 */
static const char *leaf_of(fp4_name module, const char *name)
{
    const char *leaf = fp4_module_of(module, name);

    if (leaf == module || leaf[strspn(leaf, "0123456789")] != '\0')
        return leaf;
    module[leaf - module - 1] = '\0';
    return module + fp4_parent_length(module);
}

/* A router may have layers of its own. Within one expert, `gate` is the gate projection. */
static bool is_router(const char *name, const char *leaf, const fp4_module_path *split)
{
    const char *experts = strstr(name, "experts.");

    if (experts && isdigit((unsigned char)experts[strlen("experts.")]))
        return false;
    return fp4_matches_any(leaf, FP4_ROUTER_NAMES) || fp4_has_part(split->path, FP4_ROUTER_NAMES) ||
           strstr(name, ".router.");
}

/* What a matrix's name says that it is. FP4_ROLE_LINEAR means that it says nothing against that. */
static fp4_role role_by_name(const char *name, const fp4_module_path *split)
{
    fp4_name module;
    const char *leaf = leaf_of(module, name);

    if (fp4_matches_any(leaf, FP4_HEAD_NAMES) || fp4_matches_any(module, FP4_HEAD_MODULES))
        return FP4_ROLE_HEAD;
    if (fp4_matches_any(leaf, FP4_EMBEDDING_NAMES) && !fp4_matches_any(leaf, "*_proj *projection"))
        return FP4_ROLE_EMBEDDING;
    if (is_router(name, leaf, split))
        return FP4_ROLE_ROUTER;
    if (fp4_matches_any(leaf, FP4_NORM_NAMES) || fp4_has_part(name, FP4_ADAPTER_NAMES))
        return FP4_ROLE_OTHER;
    return FP4_ROLE_LINEAR;
}

/* Which part of the model a linear layer is in. */
static fp4_role role_by_place(const fp4_family *family, const char *name,
                              const fp4_module_path *split)
{
    if (fp4_has_part(name, FP4_TOWER_NAMES))
        return FP4_ROLE_TOWER;
    if (fp4_has_part(name, FP4_DRAFT_NAMES) ||
        (split->layer != SIZE_MAX && split->layer >= family->first_draft_layer))
        return FP4_ROLE_DRAFT;
    return fp4_has_part(name, FP4_INDEXER_NAMES) ? FP4_ROLE_INDEXER : FP4_ROLE_LINEAR;
}

static bool is_listed(const fp4_family *family, const char *path, bool as_linear)
{
    for (const fp4_family_row *const *row = family->rows; *row; row++)
        if (fp4_matches_any(path, as_linear ? (*row)->linears : (*row)->floats))
            return true;
    return false;
}

/* A wrong guess must leave a layer in floats, so a family's layers need a name that we know. */
static bool is_known_linear(const fp4_model *model, const char *name, const fp4_module_path *split)
{
    const fp4_family *family = model->family;
    const bool is_in_layer = split->layer != SIZE_MAX;
    fp4_name module;
    const char *leaf = fp4_module_of(module, name);

    if (fp4_model_container(model) == FP4_GGUF)
        return (!family->is_named && !is_in_layer) ||
               (is_in_layer && fp4_matches_any(leaf, FP4_GGUF_LINEAR_NAMES) &&
                !fp4_matches_any(leaf, FP4_GGUF_DELICATE_NAMES) &&
                fp4_gguf_use_of(family, name) != FP4_GGUF_NEEDS_FLOATS);
    if (!family->is_named)
        return true;
    return is_in_layer && fp4_matches_any(leaf, FP4_LINEAR_NAMES) &&
           !fp4_matches_any(leaf, FP4_FLOAT_LINEAR_NAMES) && !is_listed(family, split->path, false);
}

static fp4_role role_of(const fp4_model *model, const fp4_entry *entry, bool names_end_in_weight)
{
    const char *name = entry->name;
    const bool is_gguf = fp4_model_container(model) == FP4_GGUF;
    fp4_module_path split;

    if (fp4_model_container(model) == FP4_NPY)
        return FP4_ROLE_LINEAR;
    fp4_split_at_layer(&split, name);

    const fp4_role place = is_gguf && fp4_matches_any(name, FP4_GGUF_TOWER_WEIGHTS)
                               ? FP4_ROLE_TOWER
                               : role_by_place(model->family, name, &split);
    if (fp4_is_expert_stack(name, entry->rank))
        return is_gguf && !is_known_linear(model, name, &split) ? FP4_ROLE_OTHER : place;
    if (entry->rank != 2 || fp4_ends_with(name, "bias") ||
        (names_end_in_weight && !fp4_matches_any(name, "*.weight weight")))
        return FP4_ROLE_OTHER;
    if (is_listed(model->family, split.path, true) && !is_listed(model->family, split.path, false))
        return place;

    const fp4_role named = role_by_name(name, &split);
    if (named != FP4_ROLE_LINEAR)
        return named;
    return place != FP4_ROLE_LINEAR || is_known_linear(model, name, &split) ? place
                                                                            : FP4_ROLE_OTHER;
}

bool fp4_is_of_unknown_use(const fp4_model *model, const fp4_entry *entry)
{
    const fp4_family *family = model->family;
    fp4_module_path split;

    if (entry->role != FP4_ROLE_OTHER || entry->rank < 2 || entry->rank > 3 ||
        (family->gguf && fp4_gguf_use_of(family, entry->name) == FP4_GGUF_NEEDS_FLOATS))
        return false;
    fp4_split_at_layer(&split, entry->name);
    return split.layer != SIZE_MAX && !fp4_ends_with(entry->name, "bias") &&
           !is_listed(family, split.path, false) &&
           !fp4_has_part(entry->name, FP4_FLOAT_LINEAR_NAMES) &&
           role_by_name(entry->name, &split) == FP4_ROLE_LINEAR &&
           role_by_place(family, entry->name, &split) == FP4_ROLE_LINEAR;
}

/* In a model that is all tower, such as a vision transformer, that tower's layers are the model. */
static void promote_lone_tower(fp4_model *model)
{
    for (size_t i = 0; i < model->tensor_count; i++)
        if (model->tensors[i].entry.role == FP4_ROLE_LINEAR)
            return;
    for (fp4_model_tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
         tensor++) {
        fp4_module_path split;

        fp4_split_at_layer(&split, tensor->entry.name);
        if (tensor->entry.role == FP4_ROLE_TOWER &&
            is_known_linear(model, tensor->entry.name, &split))
            tensor->entry.role = FP4_ROLE_LINEAR;
    }
}

/*
 * Other families use GPT-2's names for weights the usual way round. A bias is as long as the
 * outputs.
 */
static bool is_conv1d(const fp4_model *model, const fp4_entry *entry)
{
    if (entry->rank != 2 || !fp4_matches_any(entry->name, CONV1D_WEIGHTS))
        return false;
    if (model->family->is_known || entry->rows == entry->cols)
        return model->family->facts.has_conv1d;

    const fp4_entry *bias = fp4_find_sibling(model, entry->name, "weight", "bias");
    if (bias)
        return bias->cols == entry->cols;
    return fp4_matches_any(entry->name, "*c_attn.weight *c_fc.weight") &&
           entry->cols >= 3 * entry->rows;
}

static const char *find_transposed(const fp4_model *model)
{
    const char *recorded = fp4_model_property(model, FP4_TRANSPOSED_KEY);

    if (recorded || fp4_model_container(model) == FP4_GGUF)
        return recorded;
    if (model->store.files->is_transposed)
        return "*";
    for (const fp4_model_tensor *tensor = model->tensors;
         tensor < model->tensors + model->tensor_count; tensor++) {
        const char *stacks = tensor->naming || tensor->entry.rank != 3
                                 ? NULL
                                 : fp4_transposed_stacks(&model->store, tensor->entry.name);
        if (stacks)
            return stacks;
        if (!tensor->naming && is_conv1d(model, &tensor->entry))
            return CONV1D_WEIGHTS;
        if (tensor->naming &&
            (tensor->storage.is_transposed || model->family->facts.stacks_are_transposed))
            return FP4_STACK_NAMES;
    }
    return NULL;
}

void fp4_assign_roles(fp4_model *model)
{
    bool names_end_in_weight = false; /* if none does, any matrix may be a weight */

    for (size_t i = 0; i < model->tensor_count; i++)
        names_end_in_weight |= fp4_ends_with(model->tensors[i].entry.name, ".weight");
    model->transposed = find_transposed(model);

    for (fp4_model_tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
         tensor++) {
        fp4_entry *entry = &tensor->entry;

        entry->role = role_of(model, entry, names_end_in_weight);
        model->has_expert_stacks |= entry->role == FP4_ROLE_LINEAR && entry->rank > 2;
        entry->is_transposed = entry->rank >= 2 && fp4_matches_any(entry->name, model->transposed);
        if (entry->is_transposed && !tensor->naming) {
            entry->rows = entry->shape[entry->rank - 1];
            entry->cols = entry->shape[entry->rank - 2];
        }
    }
    if (model->family->is_multimodal)
        fp4_keep_to_language_model(model);
    if (fp4_model_container(model) != FP4_SAFETENSORS)
        return;
    if (!model->family->has_submodels)
        promote_lone_tower(model);
    fp4_mark_extra_layers(model);
}
