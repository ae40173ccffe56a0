/* A model's settings: its folder's config.json, or a GGUF file's metadata. */
#ifndef FP4_IO_MODEL_CONFIG_H
#define FP4_IO_MODEL_CONFIG_H

#include "io/container/file.h"
#include "io/util/json.h"

#define FP4_CONFIG_NAME "config.json"
#define FP4_PARAMS_NAME "params.json" /* Mistral's own */

/* A JSON file of settings. Zeroed, it stands for one that is absent. */
typedef struct fp4_config_file {
    const char *text; /* as it was written */
    fp4_json json;    /* over a copy that Jansson can read, with every byte in the same place */
    json_t *root;
} fp4_config_file;

typedef struct fp4_config {
    fp4_config_file main; /* config.json, or else params.json */
    const fp4_file *gguf; /* or NULL */
    /* What the layouts have found in it. */
    const struct fp4_layout_class *layout; /* the one that it names, or NULL */
    json_t *quantization;                  /* NULL unless it says that the model is quantized */
    const char *unknown_setting;           /* one that may change what the weights mean, or NULL */
    const char *cache_setting;             /* one that no other layout's config can hold, or NULL */
    bool has_fp8_cache;
    bool quantizes_activations;
} fp4_config;

/* Reads a file of a folder, if it is there. The caller releases file->root in any case. */
fp4_status fp4_read_config_file(fp4_config_file *file, fp4_arena *arena, const char *folder,
                                const char *name, fp4_io_error *error);

void fp4_config_free(fp4_config *config);

/* The value for a key as fp4_model_config_number() takes it, or NULL. The caller releases it. */
json_t *fp4_config_value(const fp4_config *config, const char *key);

/* That value as a number; 0 if it is none. */
double fp4_config_number(const fp4_config *config, const char *key);

/* The key of the settings of a multimodal model's language model. */
#define FP4_TEXT_CONFIG_KEY "text_config"

#endif
