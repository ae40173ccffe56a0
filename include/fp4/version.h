/* The version, and what lets a program outlive the one that it was compiled against. */
#ifndef FP4_VERSION_H
#define FP4_VERSION_H

#include <fp4/linkage.h>

#include <stdint.h>

FP4_BEGIN_DECLS

#define FP4_VERSION_MAJOR 0
#define FP4_VERSION_MINOR 2
#define FP4_VERSION_PATCH 0

/* Returns the version of the library that is running, as "MAJOR.MINOR.PATCH" in static storage. */
FP4_API const char *fp4_version(void);

/*
 * Ends every struct of options. Later versions take their new fields out of it, so the struct keeps
 * its size, and a zero keeps today's behaviour. Leave it zeroed, as any initializer does. A call
 * that finds it in use returns FP4_ERROR_UNKNOWN_OPTION, so an old library never ignores a new
 * option.
 */
typedef struct fp4_reserved {
    uint64_t words[8];
} fp4_reserved;

FP4_END_DECLS

#endif
