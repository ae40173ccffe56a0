/* A file of named arrays, whatever its kind. */
#ifndef FP4_IO_CONTAINER_FILE_H
#define FP4_IO_CONTAINER_FILE_H

#include "io/container/types.h"
#include "io/util/arena.h"
#include "io/util/files.h"

#include <jansson.h>

typedef enum fp4_container {
    FP4_SAFETENSORS,
    FP4_GGUF,
    FP4_NPY
} fp4_container;

typedef struct fp4_file {
    struct fp4_file *next;
    size_t number; /* within the model */
    const char *path;
    fp4_mapping mapping;
    fp4_container container;
    /* safetensors' __metadata__ object, or GGUF's key-value pairs, as they stand in the file. */
    const uint8_t *metadata;
    size_t metadata_bytes;
    uint64_t pair_count; /* GGUF only, as are the next two */
    uint32_t alignment;
    uint32_t splits;    /* how many files the model is split into; 0 if it does not say */
    json_t *properties; /* safetensors' metadata again, as an object; NULL if there is none */
    bool is_transposed; /* .npy only: it is in Fortran order */
    bool is_unlisted;   /* the model's index leaves it out */
} fp4_file;

typedef struct fp4_array {
    const char *name;
    const fp4_file *file;
    const uint8_t *data;
    size_t bytes;
    const size_t *shape; /* outermost first */
    fp4_type type;
    uint8_t rank;
    bool is_part; /* of a quantized weight */
} fp4_array;

/* The files of a model, and their arrays. Zeroed, it is empty. */
typedef struct fp4_store {
    fp4_arena arena;
    fp4_file *files;
    fp4_file *last_file;
    fp4_array *arrays;
    size_t array_count;
    size_t array_capacity;
    bool takes_imatrix; /* llama.cpp's older kind, which nothing marks as such */
} fp4_store;

/* Maps a file and reads its header. It becomes store->last_file. */
fp4_status fp4_store_add_file(fp4_store *store, const char *path, fp4_io_error *error);

/* The same for bytes that are already there. */
fp4_status fp4_store_parse(fp4_store *store, fp4_file *file, fp4_io_error *error);

/* For the parsers. It copies the name and the shape, and works out `bytes`. */
fp4_status fp4_store_add_array(fp4_store *store, fp4_array array, fp4_io_error *error);

/* Sorts the arrays by name. After this they can be found. The second demands unique names. */
fp4_status fp4_store_order(fp4_store *store);
fp4_status fp4_store_sort(fp4_store *store, fp4_io_error *error);
fp4_array *fp4_store_find(const fp4_store *store, const char *name);

void fp4_store_free(fp4_store *store);

/* A value of a safetensors file's metadata; NULL if there is none. */
const char *fp4_file_property(const fp4_file *file, const char *key);

/* One number of an array of F32, BF16, F16, or of E8M0 bytes in either of their types. */
float fp4_array_number(const fp4_array *array, size_t index);

static inline size_t fp4_array_count(const fp4_array *array)
{
    return array->bytes / fp4_types[array->type].block_bytes * fp4_types[array->type].block_values;
}

/* Fails if the file is what a failed download leaves: empty, a web page, a Git LFS pointer. */
fp4_status fp4_check_download(const fp4_mapping *mapping, const char *path, fp4_io_error *error);

/* The error for a file that ends before byte `needed`. */
fp4_status fp4_truncated(const fp4_file *file, uint64_t needed, fp4_io_error *error);

/* Each checks the whole header, and adds the file's arrays. */
fp4_status fp4_parse_safetensors(fp4_store *store, fp4_file *file, fp4_io_error *error);
fp4_status fp4_parse_gguf(fp4_store *store, fp4_file *file, fp4_io_error *error);
fp4_status fp4_parse_npy(fp4_store *store, fp4_file *file, fp4_io_error *error);
fp4_status fp4_parse_imatrix(fp4_store *store, fp4_file *file, fp4_io_error *error);

/* What an importance matrix adds to a weight's name. */
#define FP4_IMPORTANCE_ENDING ".in_sum2"

#endif
