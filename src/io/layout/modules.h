/* Names a checkpoint's modules in a config, under each name by which some reader knows them. */
#ifndef FP4_IO_LAYOUT_MODULES_H
#define FP4_IO_LAYOUT_MODULES_H

#include "io/layout/layout.h"

/*
 * The module that a weight stands for in a config. That is its own, or for the first of a layer's
 * routed experts the module of them all. Returns false for the other experts.
 */
bool fp4_config_module(fp4_name module, const fp4_weight *weight);

/*
 * Adds to a set a module's name, the names that readers give it, and those of the layer that it is
 * fused into. A set is a JSON object. This returns it, or releases it and returns NULL.
 */
json_t *fp4_add_module_names(json_t *set, const fp4_family *family, const char *module);

/* Turns a set into a list of its keys, or appends them to one. It releases the set. */
json_t *fp4_append_keys(json_t *list, json_t *set);

/* Whether a reader might take this tensor in floats for a linear layer's weight. */
bool fp4_could_be_linear(const fp4_weight *weight);

/*
 * The setting of compressed-tensors for the KV cache, which ModelOpt shares; NULL if there is none.
 */
json_t *fp4_cache_scheme(const fp4_checkpoint *checkpoint);

/* What vLLM does with a checkpoint in either of those layouts, as far as they are alike. */
fp4_verdict fp4_judge_for_vllm(const fp4_checkpoint *checkpoint);

/* Both have a weight for each expert, unless the family's cannot be split. */
const fp4_expert_form *fp4_split_if_packed(const fp4_checkpoint *checkpoint,
                                           const fp4_expert_form *form, bool is_packed);

/* The harmless keys of ModelOpt's configs. NVIDIA's DeepSeek checkpoints have them beside FP8's. */
#define FP4_MODELOPT_KEYS                                                                          \
    "producer quant_library quant_algo moe_quant_algo group_size exclude_modules ignore "          \
    "kv_cache_* pre_quant_scale targets input_activations dynamic num_bits type strategy "         \
    "block_structure symmetric"

#endif
