#include "io/layout/modules.h"

#include "io/arch/fusion.h"

bool fp4_config_module(fp4_name module, const fp4_weight *weight)
{
    fp4_expert_name parsed;

    fp4_module_of(module, weight->name);
    if (!fp4_is_routed(&parsed, weight))
        return true;
    snprintf(module, sizeof(fp4_name), "%.*sexperts", (int)parsed.block_length, weight->name);
    return parsed.expert == 0 && parsed.projection == FP4_PROJECTION_DOWN;
}

static json_t *add_with_fused(json_t *set, const char *module)
{
    const char *fused = fp4_fused_name(module);
    char name[2 * sizeof(fp4_name)];

    set = fp4_json_set(set, module, json_null());
    if (!fused)
        return set;
    snprintf(name, sizeof name, "%.*s%s", (int)fp4_parent_length(module), module, fused);
    return fp4_json_set(set, name, json_null());
}

json_t *fp4_add_module_names(json_t *set, const fp4_family *family, const char *module)
{
    const int wrappers = (int)(fp4_skip_wrappers(module) - module);
    fp4_module_path split;

    fp4_split_at_layer(&split, module);
    set = add_with_fused(set, module);
    for (size_t i = 0; family->rows[i]; i++) {
        char name[3 * sizeof(fp4_name)];
        char layer[32] = "";
        fp4_name stack;
        fp4_name path;

        if (!fp4_rename_module(stack, path, family, i, module) || strchr(path, '#'))
            continue;
        if (split.layer != SIZE_MAX)
            snprintf(layer, sizeof layer, ".%zu.", split.layer);
        snprintf(name, sizeof name, "%.*s%s%s%s", wrappers, module, stack, layer, path);
        name[FP4_MAX_NAME_BYTES] = '\0';
        set = add_with_fused(set, name);
    }
    return set;
}

json_t *fp4_append_keys(json_t *list, json_t *set)
{
    for (void *at = json_object_iter(set); at; at = json_object_iter_next(set, at))
        list = fp4_json_append(list, json_string(json_object_iter_key(at)));
    if (!set)
        list = fp4_json_append(list, NULL);
    json_decref(set);
    return list;
}

bool fp4_could_be_linear(const fp4_weight *weight)
{
    return fp4_is_routed(NULL, weight) ||
           (weight->rank == 2 && fp4_ends_with(weight->name, ".weight"));
}

json_t *fp4_cache_scheme(const fp4_checkpoint *checkpoint)
{
    if (!checkpoint->has_fp8_cache)
        return NULL;
    return json_pack("{s:i, s:s, s:s, s:b, s:b}", "num_bits", 8, "type", "float", "strategy",
                     "tensor", "symmetric", true, "dynamic", false);
}

fp4_verdict fp4_judge_for_vllm(const fp4_checkpoint *checkpoint)
{
    const fp4_family *family = checkpoint->model->family;
    fp4_verdict verdict = checkpoint->has_uneven_fusion
                              ? FP4_REFUSING("needs fused layers alike in format and tensor scale")
                              : FP4_LOADING;

    for (const fp4_weight *weight = checkpoint->weights; weight; weight = weight->next) {
        const fp4_role role = weight->source->role;
        const bool has_2d_blocks = weight->format == FP4_FP8_128X128;

        if (weight->format == FP4_NVFP4 && !weight->has_tensor_scale)
            return FP4_MISREADING(
                "can flush the small block scales that a tensor scale of 1 leaves");
        if (has_2d_blocks && fp4_has_quirk(family, FP4_VLLM_PERMUTES_QUERIES) &&
            fp4_has_part(weight->name, "q_proj"))
            return FP4_MISREADING(
                "permutes this family's queries, but not their 2-D blocks' scales");
        if (weight->format && role == FP4_ROLE_EMBEDDING)
            verdict = FP4_REFUSING("needs embeddings in floats");
        if (weight->format && role == FP4_ROLE_HEAD &&
            fp4_has_quirk(family, FP4_VLLM_NEEDS_FLOAT_HEAD))
            verdict = FP4_REFUSING("needs this family's head in floats");
        if (weight->format && (role == FP4_ROLE_ROUTER || role == FP4_ROLE_INDEXER))
            verdict = FP4_REFUSING("needs routers and indexers in floats");
        if (weight->format == FP4_NVFP4 && fp4_has_quirk(family, FP4_VLLM_LACKS_NVFP4))
            verdict = FP4_REFUSING("cannot load this family in NVFP4");
        if (!weight->format && weight->is_regrouped && weight->rank == 3)
            return FP4_MISREADING("leaves these experts unloaded once they are stacked");
    }
    return verdict;
}

const fp4_expert_form *fp4_split_if_packed(const fp4_checkpoint *checkpoint,
                                           const fp4_expert_form *form, bool is_packed)
{
    /* Where each expert is a module of its own, readers want all layers alike. */
    const bool must_split =
        is_packed || checkpoint->model->family->facts.split_experts == FP4_EXPERTS_AS_MODULES;

    return must_split && !fp4_form_is_split(form) ? &fp4_split_form : form;
}
