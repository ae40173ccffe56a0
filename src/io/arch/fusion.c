#include "io/arch/fusion.h"

#include "base/compiler.h"
#include "io/arch/conventions.h"

#include <string.h>

/* These read a block's inner values, even where those are as many as its inputs. */
#define OUTPUT_NAMES                                                                               \
    "o_proj out_proj output_proj c_proj down_proj *_b_proj x_proj dt_proj eh_proj w2 wo wo_a "     \
    "wo_b wq_b wkv_b fc2 linear_fc2 dense dense_4h_to_h to_add_out"

/* Inputs whose names are not those of FP4_LINEAR_NAMES. */
#define OTHER_INPUT_NAMES                                                                          \
    "q k v q_lin k_lin v_lin wi_0 wi_1 fc3 c_fc_0 c_fc_1 wgate wq_du wk_dv wv_dv wr_du"

int fp4_fusion_class(const fp4_entry *entry, const char *name)
{
    /* In GGUF all of a layer's weights have one parent, so their names tell the groups apart. */
    static const char *const gguf_classes[] = {"attn_q attn_k attn_v", "ffn_gate ffn_up",
                                               "ffn_gate_exps ffn_up_exps",
                                               "ffn_gate_shexp ffn_up_shexp"};
    fp4_name module;
    const char *leaf = fp4_module_of(module, name);

    if (entry->rank < 2 || entry->role == FP4_ROLE_ROUTER || entry->role == FP4_ROLE_EMBEDDING)
        return 0;
    for (int i = 0; i < (int)FP4_COUNT_OF(gguf_classes); i++)
        if (fp4_matches_any(leaf, gguf_classes[i]))
            return i + 2;
    return fp4_matches_any(leaf, FP4_LINEAR_NAMES " " OTHER_INPUT_NAMES) &&
           !fp4_matches_any(leaf, OUTPUT_NAMES);
}

const char *fp4_fused_name(const char *name)
{
    static const char *const names[][2] = {{"q_proj query wq", "qkv_proj"},
                                           {"gate_proj w1", "gate_up_proj"},
                                           {"q_a_proj", "fused_qkv_a_proj"},
                                           {"in_proj_qkv", "in_proj_qkvz"},
                                           {"in_proj_b", "in_proj_ba"}};
    fp4_name module;
    const char *leaf = fp4_module_of(module, name);

    for (size_t i = 0; i < FP4_COUNT_OF(names); i++)
        if (fp4_matches_any(leaf, names[i][0]))
            return names[i][1];
    return NULL;
}
