/* The file system, with errors that name the path. */
#ifndef FP4_IO_UTIL_FILES_H
#define FP4_IO_UTIL_FILES_H

#include "io/util/error.h"

#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/stat.h>

typedef char fp4_path[PATH_MAX];

FP4_PRINTF(3) fp4_status fp4_make_path(fp4_path path, fp4_io_error *error, const char *format, ...);

/* Makes "folder/name". */
fp4_status fp4_join(fp4_path path, const char *folder, const char *name, fp4_io_error *error);

const char *fp4_base_name(const char *path);

/* Whether `path` is `place` or lies under it, going by their text. */
bool fp4_is_within(const char *path, const char *place);

/* A symbolic link counts, even if its target is gone. */
bool fp4_exists(const char *path);

/* Whether there is nothing at `path`, or only an empty folder. */
bool fp4_is_vacant(const char *path);

typedef struct fp4_mapping {
    const uint8_t *bytes;
    size_t size;
} fp4_mapping;

/* A whole regular file, read-only. */
fp4_status fp4_map(fp4_mapping *mapping, const char *path, fp4_io_error *error);
void fp4_unmap(fp4_mapping *mapping);

/* Hints that mapped bytes are about to be read, or are done with. */
void fp4_will_read(const void *bytes, size_t size);
void fp4_have_read(const void *bytes, size_t size);

/* Calls `visit` with the path of each entry of a folder, in order of name. */
fp4_status fp4_list_folder(const char *folder, fp4_status (*visit)(void *context, const char *path),
                           void *context, fp4_io_error *error);

/* Deletes as much as it can of a file, or of a folder and its contents. It follows no link. */
void fp4_remove_tree(const char *path);

/* Makes a folder's entries reach the disk. The second does so for the folders in it as well. */
fp4_status fp4_flush_folder(const char *folder, fp4_io_error *error);
fp4_status fp4_flush_folders(const char *folder, fp4_io_error *error);

/* A file being written: in sequence through `stream`, then at any offset from any thread. */
typedef struct fp4_sink {
    FILE *stream;
    fp4_path path;
} fp4_sink;

/* Creates the file, which must not exist. */
fp4_status fp4_sink_open(fp4_sink *sink, const char *path, mode_t mode, fp4_io_error *error);

/* Hands what the stream has buffered to the system, so that the file can be read back. */
fp4_status fp4_sink_flush(fp4_sink *sink, fp4_io_error *error);

/* Ends the sequential writing, and extends the file with zeros to its final size. */
fp4_status fp4_sink_extend(fp4_sink *sink, uint64_t size, fp4_io_error *error);

fp4_status fp4_sink_write(const fp4_sink *sink, uint64_t offset, const void *bytes, size_t size,
                          fp4_io_error *error);

/* Closes it in any case. Returns `status`, or else whether all has reached the disk. */
fp4_status fp4_sink_close(fp4_sink *sink, fp4_status status, fp4_io_error *error);

#endif
