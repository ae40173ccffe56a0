/* What tensors are for. Files do not say, so this knows the model families' names. */
#include "io/model/model.h"

#include "io/util/names.h"

/* Of a module: its last part, unless it says otherwise. */
#define HEADS                                                                                      \
    "lm_head *_lm_head head embed_out unembedding output_layer score classifier qa_outputs"
#define WHOLE_HEADS "output proj_out cls cls.output *predictions.decoder *lm_head.decoder"
#define EMBEDDINGS                                                                                 \
    "*embed* *embd* emb *_emb wte wpe shared token_types relative_attention_bias attn_rel_b"
#define ROUTERS       "gate wg *expert_gate *gate_inp* *router*"
#define WHOLE_ROUTERS "*.router.*"
#define OTHERS        "*norm* ln ln_* *conv*"

/* In GGUF's layers, many matrices are no operand of a product. These are. */
#define GGUF_LINEARS                                                                               \
    "attn_* cross_attn_* ffn_* ssm_in ssm_out ssm_x ssm_dt *_proj *_mix_key *_mix_value "          \
    "*_mix_receptance *_mix_gate *_mix_output"

#define STACKS "*expert* *_exps.weight *switch_mlp* *moe* *mlp1_weight *mlp2_weight"

/* Weights that some families store as [inputs, outputs]. */
#define CONV1D_WEIGHTS "*c_attn.weight *q_attn.weight *c_fc.weight *c_proj.weight"
#define BMM_WEIGHTS    "*experts.gate_up_proj *experts.down_proj"

#define FOREIGN_PARTS                                                                              \
    "*weight_scale *weight_scale_2 *weight_scale_inv *weight_global_scale *weight_packed "         \
    "*.qweight *.scales *.pre_quant_scale *.quant_state.* *.SCB *.weight_g_idx *.comfy_quant "     \
    "*.svdquant_lora_a"

int fp4_fusion_class(const char *name)
{
    static const char *const classes[] = {
        ("q_proj k_proj v_proj b_proj f_a_proj g_proj q_a_proj kv_a_proj_with_mqa kv_proj "
         "wq wk wv wq_a wkv wkv_a_with_mqa query key value q k v q_lin k_lin v_lin to_q to_k to_v "
         "attn_q attn_k attn_v"),
        "gate_proj up_proj w1 w3 wi_0 wi_1 ffn_gate ffn_up",
        "ffn_gate_exps ffn_up_exps",
        "ffn_gate_shexp ffn_up_shexp",
        "in_proj_qkv in_proj_z",
        "in_proj_b in_proj_a",
    };
    fp4_name module;
    const char *leaf = fp4_module_of(module, name);

    for (int i = 0; i < (int)(sizeof classes / sizeof *classes); i++)
        if (fp4_matches_any(leaf, classes[i]))
            return i + 1;
    return 0;
}

static fp4_role role_of(const fp4_item *item, bool names_end_in_weight)
{
    const fp4_entry *entry = &item->entry;
    const fp4_container container = fp4_item_file(item)->container;
    fp4_name module;
    const char *leaf = fp4_module_of(module, entry->name);

    if (container == FP4_NPY)
        return FP4_ROLE_LINEAR;
    if (entry->rank == 3 && fp4_matches_any(entry->name, STACKS))
        return fp4_matches_any(entry->name, "*weight *_proj") ? FP4_ROLE_LINEAR : FP4_ROLE_OTHER;
    if (entry->rank != 2 || fp4_ends_with(entry->name, "bias") ||
        (names_end_in_weight && !fp4_matches_any(entry->name, "*.weight weight")))
        return FP4_ROLE_OTHER;

    if (fp4_matches_any(leaf, HEADS) || fp4_matches_any(module, WHOLE_HEADS))
        return FP4_ROLE_HEAD;
    if (fp4_matches_any(leaf, EMBEDDINGS))
        return FP4_ROLE_EMBEDDING;
    if (fp4_matches_any(leaf, ROUTERS) || fp4_matches_any(module, WHOLE_ROUTERS))
        return FP4_ROLE_ROUTER;
    if (fp4_matches_any(leaf, OTHERS) ||
        (container == FP4_GGUF && strstr(module, "blk.") && !fp4_matches_any(leaf, GGUF_LINEARS)))
        return FP4_ROLE_OTHER;
    return FP4_ROLE_LINEAR;
}

/* The tensor whose name has `theirs` in place of the final `ours`; NULL if there is none. */
static const fp4_entry *sibling(const fp4_model *model, const fp4_entry *entry, const char *ours,
                                const char *theirs)
{
    fp4_name name;

    if (!fp4_ends_with(entry->name, ours))
        return NULL;
    snprintf(name, sizeof name, "%.*s%s", (int)(strlen(entry->name) - strlen(ours)), entry->name,
             theirs);
    return fp4_model_find(model, name);
}

/*
 * Other families use the same names for weights the usual way round, so shapes decide. A bias is
 * as long as the outputs, and gate_up_proj has twice as many as down_proj has inputs.
 */
static const char *transposed_by_shape(const fp4_model *model, const fp4_entry *entry)
{
    const fp4_entry *down = sibling(model, entry, "experts.gate_up_proj", "experts.down_proj");

    if (down && entry->cols == 2 * down->rows && entry->rows == down->cols)
        return BMM_WEIGHTS;
    if (entry->rank != 2 || entry->rows == entry->cols ||
        !fp4_matches_any(entry->name, CONV1D_WEIGHTS))
        return NULL;

    const fp4_entry *bias = sibling(model, entry, "weight", "bias");
    if (bias)
        return bias->cols == entry->cols ? CONV1D_WEIGHTS : NULL;
    return fp4_matches_any(entry->name, "*c_attn.weight *c_fc.weight") &&
                   entry->cols >= 3 * entry->rows
               ? CONV1D_WEIGHTS
               : NULL;
}

static const char *find_transposed(const fp4_model *model)
{
    for (const fp4_file *file = model->store.files; file; file = file->next)
        if (file->transposed)
            return file->transposed;
    for (size_t i = 0; i < model->item_count; i++) {
        const fp4_item *item = &model->items[i];

        if (fp4_item_file(item)->container == FP4_GGUF)
            return NULL;

        const char *names = item->spelling ? NULL : transposed_by_shape(model, &item->entry);
        if (names)
            return names;
        if (item->spelling && (item->spelling->is_transposed || model->config.is_gpt_oss))
            return BMM_WEIGHTS;
    }
    return NULL;
}

static bool is_foreign(const fp4_item *item)
{
    if (item->spelling || fp4_item_file(item)->container != FP4_SAFETENSORS)
        return false;
    return fp4_matches_any(item->entry.name, FOREIGN_PARTS) ||
           (item->entry.role == FP4_ROLE_LINEAR &&
            fp4_type_is_quantized(item->parts[FP4_CODES]->type));
}

void fp4_classify_items(fp4_model *model)
{
    bool names_end_in_weight = false; /* if none does, this is a bag of matrices, not a network */

    for (size_t i = 0; i < model->item_count; i++)
        names_end_in_weight |= fp4_ends_with(model->items[i].entry.name, ".weight");
    model->transposed = find_transposed(model);

    for (size_t i = 0; i < model->item_count; i++) {
        fp4_item *item = &model->items[i];
        fp4_entry *entry = &item->entry;

        entry->role = role_of(item, names_end_in_weight);
        entry->is_transposed = model->transposed && entry->rank >= 2 &&
                               fp4_matches_any(entry->name, model->transposed);
        if (entry->is_transposed && !item->spelling) {
            entry->rows = entry->shape[entry->rank - 1];
            entry->cols = entry->shape[entry->rank - 2];
        }
        if (!model->foreign && is_foreign(item))
            model->foreign = item;
    }
}
