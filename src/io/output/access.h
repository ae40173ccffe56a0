/* Who may read a file, so that nothing we write is more widely readable than what it came from. */
#ifndef FP4_IO_OUTPUT_ACCESS_H
#define FP4_IO_OUTPUT_ACCESS_H

#include "io/util/files.h"

typedef struct fp4_access {
    mode_t mode;
    /* The group, if its members may read and others may not. Otherwise it is FP4_ANY_GROUP. */
    gid_t group;
} fp4_access;

#define FP4_ANY_GROUP    ((gid_t)-1)
#define FP4_FULL_ACCESS  ((fp4_access){0777, FP4_ANY_GROUP})
#define FP4_OWNER_ACCESS ((fp4_access){0700, FP4_ANY_GROUP})

/* Returns `access`, less all that the file or folder at `path` denies, if there is one. */
fp4_access fp4_limit_access(fp4_access access, const char *path);

/*
 * The same for a source, which is also guarded by the folders that its resolved path leads through.
 * A folder that holds the resolved path `target` too guards both alike, so it does not count.
 */
fp4_access fp4_limit_to_source(fp4_access access, const char *source, const char *target);

/* Each creates something new, which its owner may always change. The umask applies too. */
fp4_status fp4_create_file(fp4_sink *sink, const char *path, fp4_access access,
                           fp4_io_error *error);
fp4_status fp4_create_folder(const char *path, fp4_access access, fp4_io_error *error);

#endif
