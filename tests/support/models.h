/* Small models, and what tests ask about outputs. */
#ifndef TESTS_MODELS_H
#define TESTS_MODELS_H

#include "support/files.h"

#define SHARD_1 "model-00001-of-00003.safetensors"
#define SHARD_2 "model-00002-of-00003.safetensors"
#define SHARD_3 "model-00003-of-00003.safetensors"
#define INDEX   "model.safetensors.index.json"

/* What an output of that model holds, as assert_listing() wants it. */
#define OUTPUT_LISTING                                                                             \
    ".fp4-manifest config.json " SHARD_1 " " SHARD_2 " " SHARD_3 " " INDEX " tokenizer.json"

/* Writes the folder "in". Its q, k and v lie in different shards, and v has the largest value. */
void write_sharded_model(void);

#define LAYER_0 "model.layers.0."

/* Parts of a decoder, for arrays_of(). */
#define EMBEDDING " / model.embed_tokens.weight:8x64 model.norm.weight:64 "
#define HEAD      " / lm_head.weight:8x64 "
#define ATTENTION(layer)                                                                           \
    " " layer                                                                                      \
    "self_attn. q_proj.weight:64x64 k_proj.weight:32x64 v_proj.weight:32x64 o_proj.weight:64x64 "
#define MLP(layer)                                                                                 \
    " " layer "mlp. gate_proj.weight:128x64 up_proj.weight:128x64 down_proj.weight:64x128 "
#define STACKS(layer)                                                                              \
    " " layer "mlp. gate.weight:3x64 experts.gate_up_proj:3x64x64 experts.down_proj:3x64x32 "
#define DECODER EMBEDDING HEAD ATTENTION(LAYER_0) MLP(LAYER_0)
#define MOE     EMBEDDING HEAD ATTENTION(LAYER_0) STACKS(LAYER_0)

/*
 * F32 arrays with their default values, from words such as "up_proj.weight:128x64". A word that
 * ends in a dot goes before the names that follow it, and "/" ends that. They last until the next
 * call.
 */
const array *arrays_of(const char *words);

/* Writes the folder "in" anew, with one shard and a config, as for write_json(). */
void write_model(const char *config, const char *words);

/* The same, with a config that has only a model_type. */
void write_family(const char *model_type, const char *words);

/* Removes any "out", and quantizes "in" to it. */
fp4_status quantize_anew(fp4_format format, fp4_layout layout, fp4_model_options options);

/* Lists for those options. */
#define PATTERNS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define MIX(...)      ((const fp4_mix[]){__VA_ARGS__, {0}})

/* Each tensor of a model whose name matches the glob must have the type. Returns their number. */
size_t assert_types(const char *path, const char *glob, const char *type);

/* Replaces values with what the core makes of them. Options may be NULL. */
void round_through(float *values, fp4_format format, size_t rows, size_t cols,
                   const fp4_quantize_options *options);

float largest_of(const float *values, size_t count);

/* Asserts that a weight decodes to values that are equal to these. */
void assert_decodes_to(const char *path, const char *name, const float *expected, size_t count);

/* The same for an array of floats in a safetensors file. */
void assert_floats(const char *path, const char *name, const float *expected, size_t count);

/* `expected` has the names in the order of their bytes, with spaces between them. */
void assert_listing(const char *folder, const char *expected);

/* An observer's `note`, which appends lines to `notes`. */
extern char notes[4096];
void keep_note(void *context, const char *note);

#endif
