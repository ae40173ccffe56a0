#ifndef FP4_BASE_VERSION_H
#define FP4_BASE_VERSION_H

#include <fp4/status.h>
#include <fp4/version.h>

#include <stddef.h>

/* Refuses options that only a later version of the library would understand. */
static inline fp4_status fp4_check_reserved(const fp4_reserved *reserved)
{
    uint64_t used = 0;

    for (size_t i = 0; i < sizeof reserved->words / sizeof *reserved->words; i++)
        used |= reserved->words[i];
    return used ? FP4_ERROR_UNKNOWN_OPTION : FP4_OK;
}

#endif
