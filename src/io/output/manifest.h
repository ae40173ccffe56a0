/*
 * The list of what we wrote into a folder. It is a JSON object with a member for each path within
 * the folder: {"bytes": N, "checksum": "DIGITS"} for a file, and {} for a folder.
 */
#ifndef FP4_IO_OUTPUT_MANIFEST_H
#define FP4_IO_OUTPUT_MANIFEST_H

#include "io/output/access.h"
#include "io/output/checksum.h"

#include <jansson.h>

#define FP4_MANIFEST_NAME ".fp4-manifest"

/* A file's name need not be UTF-8, as a JSON key must be. */
typedef char fp4_escaped_path[4 * sizeof(fp4_path)];

/* Lists a file, or with a NULL checksum a folder. */
fp4_status fp4_manifest_add(json_t *manifest, const char *name, const fp4_checksum *checksum);

/* Reads a JSON object from a regular file in a folder. Returns NULL if there is no valid one. */
json_t *fp4_load_object(const char *folder, const char *name);

/* Writes a JSON object to a new file in a folder, and flushes it. */
fp4_status fp4_save_object(const json_t *object, const char *folder, const char *name,
                           fp4_access access, fp4_io_error *error);

/* How a folder's contents compare with a manifest. */
typedef struct fp4_audit {
    fp4_path stranger; /* the first path that is not as listed; empty if all are */
    bool is_changed;   /* whether that path is listed, but with other contents */
    size_t matches;    /* how many paths are as listed */
} fp4_audit;

/*
 * Compares a folder with a manifest, which may be NULL. A file of more than `checksum_limit` bytes
 * is judged by its size alone.
 */
fp4_status fp4_audit_folder(fp4_audit *audit, const char *folder, const json_t *manifest,
                            uint64_t checksum_limit, fp4_io_error *error);

#endif
