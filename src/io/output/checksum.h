/*
 * A checksum of a whole file, which shows that it is still as we wrote it. It resists no forgery.
 */
#ifndef FP4_IO_OUTPUT_CHECKSUM_H
#define FP4_IO_OUTPUT_CHECKSUM_H

#include "io/util/files.h"

#define FP4_CHECKSUM_DIGITS 16

/*
 * An output that is a single file carries its checksum in its first metadata value, its stamp. A
 * header is written with this blank stamp, whose digits are filled in once the file is complete.
 */
#define FP4_STAMP_PREFIX "libfp4 checksum "
#define FP4_BLANK_STAMP  FP4_STAMP_PREFIX "0000000000000000"

typedef struct fp4_checksum {
    uint64_t bytes;
    /* In hexadecimal. A stamp counts as blank, so filling it in does not change them. */
    char digits[FP4_CHECKSUM_DIGITS + 1];
    size_t stamp_offset; /* of the stamp's digits; 0 if the file has no stamp */
    char stamp[FP4_CHECKSUM_DIGITS + 1];
} fp4_checksum;

fp4_status fp4_checksum_file(fp4_checksum *checksum, const char *path, fp4_io_error *error);

/* Whether a file has a stamp, right or wrong. This reads only its start. */
bool fp4_has_stamp(const char *path);

#endif
