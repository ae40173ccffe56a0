/* Tells the user something that is not a failure. */
#ifndef FP4_IO_UTIL_NOTE_H
#define FP4_IO_UTIL_NOTE_H

#include <fp4/io/rewrite.h>

#include "io/util/error.h"

/* The text is made printable, so any name may go into it. */
FP4_PRINTF(2) void fp4_note(const fp4_observer *observer, const char *format, ...);

#endif
