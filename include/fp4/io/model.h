/* Reading a model. Once it is open, any number of threads may read it at once. */
#ifndef FP4_IO_MODEL_H
#define FP4_IO_MODEL_H

#include <fp4/quantize.h>
#include <fp4/status.h>
#include <fp4/tensor.h>
#include <fp4/weights.h>

#include <stdbool.h>
#include <stddef.h>

FP4_BEGIN_DECLS

/* Past these, a model is refused with FP4_ERROR_LIMIT. */
#define FP4_MAX_HEADER_BYTES  100000000 /* of a file's header */
#define FP4_MAX_INDEX_BYTES   400000000 /* of the index of shards */
#define FP4_MAX_CONFIG_BYTES  8000000   /* of config.json */
#define FP4_MAX_STORED_ARRAYS 2000000   /* in all files; a quantized weight takes up to five */
#define FP4_MAX_NAME_BYTES    1000
#define FP4_MAX_RANK          16

/* Why a call failed. A call that can fail takes a pointer to one, or NULL, as its last argument. */
typedef struct fp4_io_error {
    char message[2048]; /* one line that names the cause, the file and the tensor; safe to print */
} fp4_io_error;

/*
 * Copies as much of `text` as fits in `size` bytes, with control characters and invalid UTF-8 as
 * \xNN. Names come from files, so pass them through this on their way to a terminal. Returns `dst`.
 */
FP4_API char *fp4_printable(char *dst, size_t size, const char *text);

/* How a checkpoint names and stores a quantized weight's parts. */
typedef enum fp4_layout {
    FP4_LAYOUT_NONE = 0,
    FP4_LAYOUT_COMPRESSED_TENSORS = 1,
    FP4_LAYOUT_MODELOPT = 2,
    FP4_LAYOUT_GPT_OSS = 3,
    FP4_LAYOUT_MLX = 4,
    FP4_LAYOUT_GGUF = 5,
    FP4_LAYOUT_LIBFP4 = 6, /* our own, which holds every format */
    /* These four are read, and not written. */
    FP4_LAYOUT_FP8 = 7, /* DeepSeek's and Qwen's, with DeepSeek V4's MXFP4 experts */
    FP4_LAYOUT_QUARK = 8,
    FP4_LAYOUT_TORCHAO = 9,
    FP4_LAYOUT_COMFYUI = 10
} fp4_layout;

/*
 * Returns a layout's name, such as "compressed-tensors"; NULL for FP4_LAYOUT_NONE and past the
 * last.
 */
FP4_API const char *fp4_layout_name(fp4_layout layout);

/* Tells whether libfp4 writes the layout, as well as reading it. */
FP4_API bool fp4_layout_is_writable(fp4_layout layout);

/* What a tensor is for, as far as its name, its shape and the model's architecture tell. */
typedef enum fp4_role {
    FP4_ROLE_OTHER = 0,  /* norms, biases, convolutions, and matrices of unknown use */
    FP4_ROLE_LINEAR = 1, /* a linear layer of the language model, or a stack of experts */
    FP4_ROLE_EMBEDDING = 2,
    FP4_ROLE_ROUTER = 3,
    FP4_ROLE_HEAD = 4,
    /* Linear layers that do not count as the language model's. */
    FP4_ROLE_TOWER = 5,  /* of a vision or audio tower, or of its projector */
    FP4_ROLE_DRAFT = 6,  /* of a head for multi-token prediction */
    FP4_ROLE_INDEXER = 7 /* of sparse attention */
} fp4_role;

/* Returns a role's name, such as "linear"; NULL past the last. */
FP4_API const char *fp4_role_name(fp4_role role);

/* A tensor of the model. A quantized weight is one entry, whatever arrays it is stored as. */
typedef struct fp4_entry {
    const char *name;      /* as before quantizing, such as "model.layers.0.mlp.up_proj.weight" */
    const char *file;      /* the path of the file that holds it */
    const char *type;      /* the format's name, or else the file's word: "BF16", "Q4_K" */
    fp4_format format;     /* 0 unless it is quantized in one of ours */
    fp4_layout layout;     /* likewise */
    fp4_rotation rotation; /* with which it was quantized, and which its inputs need too */
    fp4_role role;
    /* The unquantized tensor has its last two dimensions the other way round: [cols, rows]. */
    bool is_transposed;
    size_t rank;
    const size_t *shape; /* outermost first; if quantized, it ends in rows, cols */
    size_t experts;      /* 1, unless it is a stack of matrices */
    size_t rows;         /* of each: the outputs */
    size_t cols;         /* the inputs, along which blocks run */
    size_t bytes;        /* as stored, with scales */
    const void *data;    /* those bytes, possibly unaligned; NULL if `format` is set */
    bool has_dtype;      /* whether `data` is values of one of the core's dtypes */
    fp4_dtype dtype;

    /* Multiplying by it needs more than the tensor holds; see fp4_entry_load_stored(). */
    bool blocks_along_outputs; /* `rows` counts the inputs, and `cols` the outputs */
    bool has_input_multipliers;
} fp4_entry;

typedef struct fp4_model fp4_model;

/*
 * Maps a safetensors, GGUF or .npy file, or a model folder, and reads the headers. Any one of a
 * split GGUF's files opens them all. A weight that lacks a part, its tensor scale included, is an
 * error. The files must not change while the model is open. On failure *model is NULL.
 */
FP4_API fp4_status fp4_model_open(fp4_model **model, const char *path, fp4_io_error *error);

/*
 * Closes a model, which ends the life of its entries and of the tensors loaded from them. `model`
 * may be NULL.
 */
FP4_API void fp4_model_close(fp4_model *model);

/* Returns the number of entries. */
FP4_API size_t fp4_model_count(const fp4_model *model);

/* Returns the type of the model's largest unquantized tensor; FP4_F32 if it has none. */
FP4_API fp4_dtype fp4_model_dtype(const fp4_model *model);

/* Returns an entry by its index in order of name; NULL past the last. */
FP4_API const fp4_entry *fp4_model_entry(const fp4_model *model, size_t index);

/* Returns the entry of that name, or NULL. */
FP4_API const fp4_entry *fp4_model_find(const fp4_model *model, const char *name);

typedef enum fp4_projection {
    FP4_PROJECTION_GATE = 0,
    FP4_PROJECTION_UP = 1,
    FP4_PROJECTION_DOWN = 2,
    FP4_PROJECTION_GATE_UP = 3 /* both: the gate's rows first, but interleaved in gpt-oss */
} fp4_projection;

/* Where a weight belongs in a mixture of experts. */
typedef struct fp4_expert_place {
    size_t block_length; /* of the start of its name, such as "model.layers.3.mlp." */
    fp4_projection projection;
    size_t expert; /* 0 for a stack of them all */
} fp4_expert_place;

/*
 * Finds the place of a routed expert's weight, under whichever scheme the checkpoint names it.
 * Returns false for any other tensor.
 */
FP4_API bool fp4_entry_expert_place(fp4_expert_place *place, const fp4_entry *entry);

/*
 * These read a setting of the model: from config.json (or Mistral's params.json), or from a GGUF
 * file's metadata. In JSON, `key` is a path such as "rope_parameters.rope_theta" or
 * "layer_types.3", and is looked up in text_config too. In GGUF it is a whole key, or one without
 * the architecture's name in front, such as "block_count"; a final ".3" picks from an array. A key
 * that is absent or null gives FP4_ERROR_BAD_REQUEST, as does a value of another kind.
 *
 * True and false are the numbers 1 and 0. Text must fit in `size` bytes with its NUL, or the result
 * is FP4_ERROR_LIMIT.
 */
FP4_API fp4_status fp4_model_config_number(double *number, const fp4_model *model, const char *key,
                                           fp4_io_error *error);
FP4_API fp4_status fp4_model_config_text(char *text, size_t size, const fp4_model *model,
                                         const char *key, fp4_io_error *error);

/*
 * Returns that JSON file's own text, for your own parser; NULL if there is none. The model owns it.
 */
FP4_API const char *fp4_model_config_json(const fp4_model *model);

/*
 * Loads a quantized weight, or one expert of a stack, validated and with its tensor scale as the
 * decode multiplier. It points into the read-only mapping, unless the layout forces a copy, as
 * GGUF's blocks and swizzled scales do. Release it with fp4_tensor_free() either way. On failure
 * *tensor is zeroed.
 *
 * A weight that was rotated or otherwise transformed is refused, as a plain matmul with it would be
 * wrong.
 */
FP4_API fp4_status fp4_entry_load(fp4_tensor *tensor, const fp4_entry *entry, size_t expert,
                                  fp4_io_error *error);

/*
 * Loads a weight likewise, for callers who apply entry->rotation, as through
 * fp4_matmul_options.rotation.
 */
FP4_API fp4_status fp4_entry_load_rotated(fp4_tensor *tensor, const fp4_entry *entry, size_t expert,
                                          fp4_io_error *error);

/*
 * Loads a weight likewise, for callers who apply every transform. Besides the rotation there are
 * two:
 *  - With entry->has_input_multipliers, first multiply each input by its own, as AWQ asks.
 *  - With entry->blocks_along_outputs, the matmul is fp4_weighted_sum(), not fp4_matmul().
 */
FP4_API fp4_status fp4_entry_load_stored(fp4_tensor *tensor, const fp4_entry *entry, size_t expert,
                                         fp4_io_error *error);

/* Writes entry->cols multipliers, which are all 1 unless entry->has_input_multipliers. */
FP4_API fp4_status fp4_entry_input_multipliers(float *multipliers, const fp4_entry *entry,
                                               fp4_io_error *error);

/*
 * Loads a weight and packs it for fp4_matmul(), whether it is quantized or in f32, bf16 or f16. The
 * result outlives the model. It refuses what fp4_entry_load() does. `options` may be NULL. On
 * failure *weights is NULL.
 */
FP4_API fp4_status fp4_entry_pack(fp4_weights **weights, const fp4_entry *entry, size_t expert,
                                  const fp4_pack_options *options, fp4_io_error *error);

/*
 * Writes any such tensor as rows * cols floats, as norms and biases are needed. Rotation is undone.
 */
FP4_API fp4_status fp4_entry_read(float *values, const fp4_entry *entry, size_t expert,
                                  fp4_io_error *error);

/* Reads the calibrated multiplier of a weight's inputs, for activation_scale; 0 if it has none. */
FP4_API fp4_status fp4_entry_input_scale(float *scale, const fp4_entry *entry, size_t expert,
                                         fp4_io_error *error);

/* Checks all of an entry's scales, in little memory. An entry that is not quantized passes. */
FP4_API fp4_status fp4_entry_validate(const fp4_entry *entry, fp4_io_error *error);

FP4_END_DECLS

#endif
