/* Writes the header of a safetensors or GGUF file, and places its arrays. */
#ifndef FP4_IO_CONTAINER_HEADER_H
#define FP4_IO_CONTAINER_HEADER_H

#include "io/container/file.h"
#include "io/util/names.h"

/* An array to be written. */
typedef struct fp4_output {
    fp4_name name;
    fp4_type type;
    size_t rank;
    size_t shape[FP4_MAX_RANK];
    size_t bytes;
    uint64_t *offset; /* receives its place, counted from the start of the data */
} fp4_output;

typedef fp4_status fp4_output_visit(void *context, const fp4_output *output);

/* A file's arrays, which are listed afresh for each pass so that none need be kept. */
typedef struct fp4_outputs {
    fp4_status (*for_each)(const void *list, fp4_output_visit *visit, void *context);
    const void *list;
} fp4_outputs;

typedef struct fp4_header {
    fp4_outputs outputs;
    const fp4_file *source; /* whose metadata is kept, but for the keys of the next two */
    /*
     * The first metadata of the new file. Values are text, or in GGUF also integers, and lists of
     * text or of booleans.
     */
    json_t *properties;
    const char *stale_keys;      /* for fp4_matches_any() */
    size_t arrays_in_all_splits; /* for GGUF; 0 if the new file stands alone */
} fp4_header;

static inline bool fp4_header_keeps(const fp4_header *header, const char *key)
{
    return !json_object_get(header->properties, key) && !fp4_matches_any(key, header->stale_keys);
}

/* Each extends the file to its full size, and gives the offset of its data. */
fp4_status fp4_write_safetensors_header(uint64_t *data_offset, fp4_sink *sink,
                                        const fp4_header *header, fp4_io_error *error);
fp4_status fp4_write_gguf_header(uint64_t *data_offset, fp4_sink *sink, const fp4_header *header,
                                 fp4_io_error *error);

#endif
