/* Passes over a whole model: writing it anew, or measuring what quantizing would cost. */
#ifndef FP4_IO_REWRITE_H
#define FP4_IO_REWRITE_H

#include <fp4/analysis.h>
#include <fp4/calibrate.h>
#include <fp4/execution.h>
#include <fp4/io/model.h>
#include <fp4/quantize.h>
#include <fp4/version.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

FP4_BEGIN_DECLS

/*
 * Which tensors to quantize: by default those of FP4_ROLE_LINEAR. Each list ends in NULL, or is
 * NULL. A pattern is a glob that matches a name, or any run of its dotted parts: "mlp",
 * "layers.[0-3]". One that matches nothing is an error.
 */
typedef struct fp4_selection {
    const char *const *include; /* if given, only the linear weights that match */
    const char *const *also;    /* matrices of any role, such as the output head */
    const char *const *exclude; /* wins over both */
} fp4_selection;

/* A format for the weights that match a pattern, in place of the call's own. */
typedef struct fp4_mix {
    const char *pattern; /* NULL ends a list */
    fp4_format format;
} fp4_mix;

/* A program that loads checkpoints. */
typedef enum fp4_reader {
    FP4_READER_ANY = 0,
    FP4_READER_TRANSFORMERS = 1,
    FP4_READER_VLLM = 2,
    FP4_READER_LLAMA_CPP = 3,
    FP4_READER_MLX = 4
} fp4_reader;

/* Returns a reader's name, such as "llama.cpp"; NULL for FP4_READER_ANY and past the last. */
FP4_API const char *fp4_reader_name(fp4_reader reader);

/* What becomes of one of the model's tensors. */
typedef struct fp4_decision {
    fp4_format format;  /* in the output; 0 unless it is quantized there */
    const char *type;   /* that format's name, or else the file's word: "BF16" */
    const char *reason; /* a phrase in static storage */
    uint64_t bytes;     /* in the output */
    /* These are false unless it has a format. */
    bool is_quantized_anew; /* its codes are not carried over from the source */
    bool has_tensor_scale;  /* readers apply one */
    bool blocks_along_outputs;
    /* The same for all weights that readers fuse, which must share a tensor scale; or NULL. */
    const fp4_entry *fused_with;
} fp4_decision;

/* What fp4_model_quantize() would do with a weight. */
typedef enum fp4_outcome {
    FP4_OUTCOME_QUANTIZED = 0,
    FP4_OUTCOME_LEFT_ALONE = 1, /* the format or the layout cannot hold it */
    FP4_OUTCOME_REFUSED = 2     /* it would be destroyed, so the call fails */
} fp4_outcome;

/* Any of the functions may be NULL. They run on the calling thread. */
typedef struct fp4_observer {
    /* For each tensor, before work starts. `skipped` says why it is left alone, or is NULL. */
    void (*decided)(void *context, const fp4_entry *entry, const char *skipped);
    /* Something that the user should know, as one printable line. */
    void (*note)(void *context, const char *text);
    /* From 0 to 1. Returning false stops the call with FP4_ERROR_CANCELLED. */
    bool (*progress)(void *context, double fraction);
    void *context;
    /* From fp4_model_compare(), for each candidate, just before a tensor is reported. */
    void (*predicted)(void *context, const fp4_entry *entry, size_t candidate, fp4_outcome outcome);
    /* For each tensor that is written, just after `decided`. */
    void (*planned)(void *context, const fp4_entry *entry, const fp4_decision *decision);
} fp4_observer;

/*
 * What is known of the layers' inputs. Either file may name tensors as Hugging Face or as GGUF
 * does. A weight that it leaves out is quantized without, and noted; if it leaves out all, that is
 * an error, as are values that are all zero, negative or not finite. Importance and GPTQ need
 * FP4_SCALE_SEARCH, and exclude each other.
 */
typedef struct fp4_statistics {
    /* NULL, or a file of each column's importance: llama.cpp's, old or new, or a calibration. */
    const char *imatrix;
    /* NULL, or a safetensors file with the F32 arrays NAME.hessian and NAME.input_amax. */
    const char *calibration;
    /*
     * fp4_gptq, to use its Hessians, on the options' parallel_for; with NULL only its maxima are
     * used.
     */
    fp4_gptq_function *gptq;
    bool weights_only; /* fail rather than write input scales */
    /*
     * Write the maxima as input scales, which make the checkpoint W4A4. The format must have a
     * tensor scale, the output be neither GGUF, MLX nor rotated, and every weight have a maximum. A
     * calibration without `gptq` implies this.
     */
    bool quantize_activations;
    /*
     * NULL, or tensors that you have solved yourself, to write in place of the model's of the same
     * names and sizes. Each is in the format that a dry run decides, or has the model's own type if
     * it is not quantized. Those with the same `fused_with` must share their tensor scale.
     * ATTENTION.k_scale and ATTENTION.v_scale, each one F32 value, add the scales of an FP8 KV
     * cache.
     */
    const fp4_model *replacements;
} fp4_statistics;

/* Each call reads the fields that apply to it. */
typedef struct fp4_model_options {
    fp4_scale_rule scale_rule; /* standard if zeroed, though the fp4 program defaults to search */
    fp4_statistics statistics;
    fp4_rotation rotation; /* only FP4_LAYOUT_LIBFP4 records one, so it implies that */
    fp4_selection selection;
    /*
     * Replace an existing output, if all that it holds is as libfp4 wrote it. The input is never
     * replaced, nor anything that it links to.
     */
    bool overwrite;
    /*
     * With `parts` above 1, write only every parts-th shard, from number `part`, which counts from
     * 0. The shards gather in PATH.fp4-parts, and the call that completes them moves them to PATH.
     */
    size_t part;
    size_t parts;
    fp4_parallel_for parallel_for;
    fp4_observer observer;
    /*
     * NULL, or a list that ends in NULL: globs or paths of files and folders in the model to copy
     * although no loader needs them. One that matches nothing is an error. A link that leads out
     * of the model is followed only if its exact name is listed.
     */
    const char *const *copy;
    /*
     * NULL, or a list for mixed precision, in which the last match wins. A pattern that matches no
     * linear weight selects what it does match, as selection.also would. One that matches only
     * linear weights that selection.include leaves out selects those.
     */
    const fp4_mix *mix;
    /*
     * The program that must load the output, which decides the layout and its conventions. With
     * FP4_READER_ANY the output is right in every program that loads it, or the call fails.
     */
    fp4_reader reader;
    /*
     * Tell the observer the plan, and write nothing. `path` may be NULL; otherwise it is checked.
     * statistics.quantize_activations then needs no calibration.
     */
    bool dry_run;
    fp4_reserved reserved;
} fp4_model_options;

typedef struct fp4_written {
    fp4_layout layout; /* of the quantized weights, if any */
    uint64_t bytes;    /* of all tensors, in all parts */
    bool is_in_place;  /* false while other parts are outstanding */
    fp4_format format; /* of most of the quantized values; 0 if there are none */
    unsigned readers;  /* the bit 1 << reader is set for each program that loads the output */
} fp4_written;

/*
 * These three write a file for a model opened from a file, and a folder for a folder, with the
 * config updated and the files that loaders need copied. The output appears at `path` whole or not
 * at all. `written` may be NULL.
 */

/*
 * Quantizes a model. FP4_LAYOUT_NONE picks a layout that suits the model, the format and
 * options->reader. The model may hold 8-bit weights, which are decoded first. A weight that lies so
 * far outside the range of the format's scales that it would be destroyed is an error.
 */
FP4_API fp4_status fp4_model_quantize(fp4_written *written, const char *path,
                                      const fp4_model *model, fp4_format format, fp4_layout layout,
                                      const fp4_model_options *options, fp4_io_error *error);

/*
 * Dequantizes a model. It restores each weight's name and orientation, and undoes any rotation.
 * Overflow is an error.
 */
FP4_API fp4_status fp4_model_dequantize(fp4_written *written, const char *path,
                                        const fp4_model *model, fp4_dtype dtype,
                                        const fp4_model_options *options, fp4_io_error *error);

/*
 * Moves codes and scales to another layout. It refuses to lose anything but the rounding of an
 * inverted tensor scale. `format` is 0 to keep each weight's, or one to which
 * fp4_mxfp4_to_nvfp4() or fp4_mxfp4_to_fp8() can rewrite MXFP4. ModelOpt's layout implies NVFP4.
 */
FP4_API fp4_status fp4_model_convert(fp4_written *written, const char *path, const fp4_model *model,
                                     fp4_format format, fp4_layout layout,
                                     const fp4_model_options *options, fp4_io_error *error);

typedef struct fp4_candidate {
    fp4_format format;
    fp4_scale_rule scale_rule;
    fp4_layout layout; /* as for fp4_model_quantize(); if it lacks the format, libfp4's own */
} fp4_candidate;

/*
 * Quantizes each selected tensor with each of `count` candidates, under the tensor scale that
 * fp4_model_quantize() would give it. Once a tensor is done, `report` gets one fp4_error_stats for
 * each candidate, on the calling thread and with the observer's context.
 */
FP4_API fp4_status fp4_model_compare(void (*report)(void *context, const fp4_entry *entry,
                                                    const fp4_error_stats *stats),
                                     const fp4_model *model, const fp4_candidate *candidates,
                                     size_t count, const fp4_model_options *options,
                                     fp4_io_error *error);

FP4_END_DECLS

#endif
