/*
 * All that is particular to one layout of checkpoints: how to recognise and read it, what it can
 * hold, how to write it and its config, and which programs load the result.
 */
#ifndef FP4_IO_LAYOUT_LAYOUT_H
#define FP4_IO_LAYOUT_LAYOUT_H

#include "io/layout/checkpoint.h"

/* What a program does with a checkpoint. */
typedef struct fp4_verdict {
    enum {
        FP4_LOADS,
        FP4_REFUSES, /* it stops with an error, or never meets such a file */
        FP4_MISREADS /* it gives wrong results, and no error */
    } kind;
    const char *why; /* a phrase that follows the program's name; NULL if it loads */
} fp4_verdict;

#define FP4_LOADING          ((fp4_verdict){FP4_LOADS, NULL})
#define FP4_REFUSING(reason) ((fp4_verdict){FP4_REFUSES, reason})
#define FP4_MISREADING(how)  ((fp4_verdict){FP4_MISREADS, how})
#define FP4_NOT_ITS_LAYOUT   FP4_REFUSING("does not read this layout")

#define FP4_RAGGED_BLOCKS "its input size is not a whole number of blocks"

/*
 * The keys that a layout's config may have, at any depth. Any other that is set is not understood.
 */
typedef struct fp4_settings {
    const char *methods;     /* values of quant_method that mean this layout */
    const char *marker_keys; /* keys that mean it where there is no quant_method */
    const char *plain;       /* keys whose members are settings too */
    const char *lists;       /* keys whose members are named freely, and each hold settings */
    const char *opaque;      /* keys that cannot change what the weights mean, whatever they hold */
    /* NULL, or returns the name of a known key whose value is not understood. */
    const char *(*check)(const json_t *quantization);
} fp4_settings;

struct fp4_guess;

typedef struct fp4_layout_class {
    fp4_layout layout;
    const char *name;
    fp4_container container;

    /* Reading. */
    const fp4_naming *namings; /* the last has no ending for its codes */
    /* Sets the format and shape of a weight whose codes suit a naming, or leaves the format 0. */
    fp4_status (*recognise)(struct fp4_guess *guess);
    fp4_settings settings;
    const char *metadata_keys; /* that describe its weights, and so go with them */

    /* Writing. A layout that is only read has no `naming_for`. Other functions may be NULL. */
    const fp4_naming *(*naming_for)(const fp4_weight *weight);
    const fp4_format *formats; /* ending in 0; NULL for all */
    fp4_format table_format;   /* the default for token embeddings and the head; 0 for floats */
    bool takes_input_scales;
    bool takes_rotations;
    bool takes_unknown_members; /* no reader could mistake them for parts of a weight */
    bool readers_fuse;          /* layers that they join must all have one format */
    /* The name of a layer's KV cache scale, with '?' for k or v; NULL if it has none. */
    const char *cache_scale_name;

    /* Why a weight is better left in floats than given this format; NULL if it is not. */
    const char *(*skip_reason)(const fp4_checkpoint *checkpoint, const fp4_entry *entry,
                               fp4_format format);
    /* Whether readers would apply the weight's tensor scale. If this is NULL, they all do. */
    bool (*applies_scale)(const fp4_checkpoint *checkpoint, const fp4_entry *entry,
                          fp4_format format);
    /* A tensor of a float model that stands where a weight's tensor scale would go; or NULL. */
    const fp4_model_tensor *(*own_scale)(const fp4_model *model, const fp4_entry *entry);
    /* Whether the weight's blocks must run along its outputs. */
    bool (*blocks_along_outputs)(const fp4_checkpoint *checkpoint, const fp4_entry *entry);
    /* The form for experts that have `form` now. If this is NULL, they keep any form. */
    const fp4_expert_form *(*expert_form)(const fp4_checkpoint *checkpoint,
                                          const fp4_expert_form *form, bool is_packed);
    bool needs_known_experts; /* it cannot pack experts whose form we do not know */

    /* Each returns a new object, or NULL if memory is out. */
    json_t *(*make_config)(const fp4_checkpoint *checkpoint); /* members for config.json */
    const char *own_config_name;                              /* a second file, or NULL */
    json_t *(*make_own_config)(const fp4_checkpoint *checkpoint);
    /* If this is NULL, a file gets the metadata that PyTorch's loaders expect. */
    json_t *(*make_metadata)(const fp4_checkpoint *checkpoint, const fp4_file *source);

    fp4_verdict (*judge)(const fp4_checkpoint *checkpoint, fp4_reader reader);
    bool has_other_readers; /* programs that `judge` knows nothing of, such as TensorRT-LLM */
} fp4_layout_class;

/* Every layout: its enumerator, and the class that its file defines. */
#define FP4_LAYOUTS(X)                                                                             \
    X(FP4_LAYOUT_COMPRESSED_TENSORS, fp4_compressed_tensors_layout)                                \
    X(FP4_LAYOUT_MODELOPT, fp4_modelopt_layout)                                                    \
    X(FP4_LAYOUT_GPT_OSS, fp4_gpt_oss_layout)                                                      \
    X(FP4_LAYOUT_MLX, fp4_mlx_layout)                                                              \
    X(FP4_LAYOUT_GGUF, fp4_gguf_layout)                                                            \
    X(FP4_LAYOUT_LIBFP4, fp4_native_layout)                                                        \
    X(FP4_LAYOUT_FP8, fp4_fp8_layout)                                                              \
    X(FP4_LAYOUT_QUARK, fp4_quark_layout)                                                          \
    X(FP4_LAYOUT_TORCHAO, fp4_torchao_layout)                                                      \
    X(FP4_LAYOUT_COMFYUI, fp4_comfyui_layout)

#define FP4_DECLARE_LAYOUT(number, class) extern const fp4_layout_class class;
FP4_LAYOUTS(FP4_DECLARE_LAYOUT)

/* NULL for FP4_LAYOUT_NONE and past the last. */
const fp4_layout_class *fp4_layout_class_of(fp4_layout layout);

bool fp4_layout_holds(const fp4_layout_class *layout, fp4_format format);

/* The layout that holds the most in a kind of file. Floats are written in it too. */
const fp4_layout_class *fp4_most_general_layout(fp4_container container);

/* The layouts that may suit a reader, best first; NULL past the last. */
const fp4_layout_class *fp4_layout_to_try(size_t index, const fp4_model *model, fp4_reader reader);

/* Whether the weight is written with this part. */
bool fp4_weight_has_part(const fp4_checkpoint *checkpoint, const fp4_weight *weight, fp4_part part);

/* Calls `visit` with the name, type and shape of each array that the weight is written as. */
fp4_status fp4_weight_arrays(const fp4_checkpoint *checkpoint, fp4_weight *weight,
                             fp4_output_visit *visit, void *context, fp4_io_error *error);

/* What a program would do with the checkpoint. */
fp4_verdict fp4_judge(const fp4_checkpoint *checkpoint, fp4_reader reader);

/* Fills in what model->config says of quantization. */
fp4_status fp4_read_quantization(fp4_model *model, fp4_io_error *error);

/* The members of a config that describe quantization, and the files that do. */
#define FP4_QUANTIZATION_KEYS    "quantization_config compression_config quantization"
#define FP4_STALE_CONFIG_KEYS    FP4_QUANTIZATION_KEYS " expert_dtype"
#define FP4_MODELOPT_CONFIG_NAME "hf_quant_config.json"

/* Metadata that would misdescribe any output, even if the input had no weight that it fitted. */
#define FP4_COMFYUI_METADATA_KEY "_quantization_metadata"
#define FP4_STALE_METADATA_KEYS  "quantization_config " FP4_COMFYUI_METADATA_KEY

/* Makes a tensor of each quantized weight, and of each array that is part of none. */
fp4_status fp4_find_tensors(fp4_model *model, fp4_io_error *error);

/* Whether a quantized weight's unknown member may be part of how it was quantized. */
bool fp4_is_unexplained(const fp4_model_tensor *tensor);

/* A tensor that shows the model to be quantized in some way that we do not read; or NULL. */
const fp4_model_tensor *fp4_find_foreign_tensor(const fp4_model *model);

/* Whether a tensor is a scale of the KV cache, or of attention's other inputs. */
bool fp4_is_cache_scale(const char *name);

/* Writes such a scale's name as the layout has it. Returns false if it has no place for it. */
bool fp4_rename_cache_scale(fp4_name renamed, const char *name, const fp4_layout_class *layout);

/*
 * Whether FP8 weights went unread for the rows and columns that the config gives their 2-D blocks.
 */
bool fp4_has_unread_blocks(size_t block_shape[2], const fp4_model *model);

#endif
