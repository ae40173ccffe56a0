/*
 * What is known of a model's architecture, from tables that are read off the programs that run it.
 */
#ifndef FP4_IO_ARCH_FAMILY_H
#define FP4_IO_ARCH_FAMILY_H

#include "io/model/model.h"
#include "io/util/names.h"

/* How transformers loads a checkpoint that has a weight for each expert. */
typedef enum fp4_split_experts {
    FP4_EXPERTS_UNLOADED,  /* it does not, and says nothing */
    FP4_EXPERTS_MERGED,    /* it decodes them into stacks, without their tensor scales */
    FP4_EXPERTS_AS_MODULES /* as linear layers */
} fp4_split_experts;

/* What only a few families' readers do. */
typedef enum fp4_quirk {
    FP4_NOT_IN_TRANSFORMERS = 1 << 0,
    FP4_CONVERTS_STACKS = 1 << 1,   /* transformers rearranges them as it loads them */
    FP4_INTERLEAVES_GATES = 1 << 2, /* a stack's even rows are the gate's, so it cannot be split */
    FP4_NOT_IN_VLLM = 1 << 3,
    FP4_VLLM_NEEDS_FLOAT_HEAD = 1 << 4,
    FP4_VLLM_MISSES_TARGETS = 1 << 5, /* its names for the layers have no rule that we can follow */
    FP4_VLLM_LACKS_NVFP4 = 1 << 6,
    FP4_VLLM_PERMUTES_QUERIES = 1 << 7, /* which it cannot do under scales for several rows */
    FP4_VLLM_RENAMES = 1 << 8,          /* it looks layers up in a config by their new names */
    FP4_VLLM_DROPS_PREFIX = 1 << 9      /* of the language model, so a list of whole names misses */
} fp4_quirk;

/*
 * A row for some model types of Hugging Face. Lists are for fp4_matches_any(). A path is the part
 * of a module's name after its layer number, with '#' for any further number.
 */
typedef struct fp4_family_row {
    const char *model_types;
    const char *linears; /* paths of linear layers that the conventions miss */
    const char *floats;  /* paths that they take for linear, but that some reader needs in floats */
    /*
     * Readers' names for modules: words FROM>TO for a path, or ^FROM>TO for all before the number.
     */
    const char *renames;

    /* Of transformers. */
    fp4_split_experts split_experts;
    bool has_expert_stacks;     /* its parameters are experts.gate_up_proj and experts.down_proj */
    bool stacks_are_transposed; /* those are [experts, inputs, outputs] */
    bool has_conv1d;
    bool reads_weights_at_init;
    bool takes_no_packed_weights;

    unsigned quirks; /* of fp4_quirk */

    /* Of MLX. */
    const char *mlx_experts; /* the name of an fp4_expert_form, if it is not the usual one */
} fp4_family_row;

/* A row for an architecture of GGUF. llama_cpp.inc explains the lists. */
typedef struct fp4_gguf_row {
    const char *architecture;
    const char *scaled;
    const char *unscaled;
    const char *floats;
} fp4_gguf_row;

#define FP4_FAMILY_ROWS 8

typedef struct fp4_family {
    bool is_named; /* the config gives a type or an architecture; if not, this is a bag of matrices
                    */
    bool is_known; /* it is in a generated table */
    bool has_submodels; /* the config has a part for the language model or for a tower */
    bool is_multimodal; /* that, or some setting is of a tower */
    bool mentions_drafts;
    bool may_tie_head;        /* the config does not say that the head has weights of its own */
    size_t layer_count;       /* of the language model, without draft layers; 0 if unknown */
    size_t first_draft_layer; /* SIZE_MAX if no numbered layer is for multi-token prediction */
    /* The rows for the model and for its language model, and all of their flags together. */
    const fp4_family_row *rows[FP4_FAMILY_ROWS + 1];
    fp4_family_row facts;
    const fp4_gguf_row *gguf; /* or NULL */
} fp4_family;

void fp4_identify_family(fp4_family *family, const fp4_model *model);

static inline bool fp4_has_quirk(const fp4_family *family, fp4_quirk quirk)
{
    return (family->facts.quirks & (unsigned)quirk) != 0;
}

/* Whether the arrays have the names of Mistral's own checkpoints. */
bool fp4_has_mistral_names(const fp4_store *store);

/* A module's name, cut at its layer number: "model.layers", 3, "mlp.up_proj". */
typedef struct fp4_module_path {
    size_t stack_length; /* of all before the number, without its dot */
    size_t layer;        /* SIZE_MAX if there is no number; then all of the name is the path */
    const char *rest;    /* all after the number, within the name, with any ".weight" */
    fp4_name path;       /* the same without ".weight", and with '#' for each number */
} fp4_module_path;

void fp4_split_at_layer(fp4_module_path *split, const char *name);

/* A name without the wrappers at its start, such as "model.". */
const char *fp4_skip_wrappers(const char *name);

/*
 * Writes what some reader calls a weight's stack of layers (without wrappers) and its path, if its
 * `variant`-th row renames either. Returns false if it renames neither.
 */
bool fp4_rename_module(fp4_name stack, fp4_name path, const fp4_family *family, size_t variant,
                       const char *name);

/* How llama.cpp uses a tensor. */
typedef enum fp4_gguf_use {
    FP4_GGUF_NEEDS_FLOATS,
    FP4_GGUF_TAKES_BLOCKS, /* it may be quantized, but has no tensor scale */
    FP4_GGUF_TAKES_SCALE
} fp4_gguf_use;

fp4_gguf_use fp4_gguf_use_of(const fp4_family *family, const char *name);

#endif
