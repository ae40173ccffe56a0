/*
 * The FP8 checkpoints of DeepSeek, Qwen and Mistral, which are only read. DeepSeek V4's have MXFP4
 * experts, whose codes are stored as signed bytes.
 */
#include "io/layout/guess.h"
#include "io/layout/modules.h"

/* In spite of its name, weight_scale_inv is a multiplier. */
#define SCALES "_scale_inv _scale ^scale ^qscale_weight"

static const fp4_naming namings[] = {
    {FP4_CODES_IN_E4M3,
     {"", SCALES, NULL, "^input_scale ^activation_scale ^qscale_act _activation_scale"},
     .meaning = FP4_MEANS_MULTIPLIER},
    {FP4_NIBBLES_IN_I8, .endings = {"", "^scale _scale_inv"}},
    {FP4_NIBBLES_IN_U8, .endings = {"", "^scale _scale_inv"}},
    {0},
};

const fp4_layout_class fp4_fp8_layout = {
    FP4_LAYOUT_FP8,
    "fp8",
    FP4_SAFETENSORS,
    namings,
    fp4_recognise_by_shapes,
    .settings = {.methods = "fp8 mxfp8 fbgemm_fp8",
                 .marker_keys = "qformat_weight",
                 .plain = "weights",
                 .lists = "config_groups quantized_layers",
                 .opaque = "activation_scheme activation_scale_ub fmt scale_fmt weight_block_size "
                           "modules_to_not_convert modules_to_convert ignored_layers dequantize "
                           "weight_per_tensor act_per_tensor is_checkpoint_fp8_serialized "
                           "expert_dtype store_dtype mxfp4_block_size routed_experts_quant_method "
                           "engram_embed_* moe_quant_format qformat_weight qscheme_* block_size_* "
                           "use_ue8m0_for_qscales " FP4_MODELOPT_KEYS},
};
