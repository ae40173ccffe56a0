#include "format/table.h"

#include "format/row_limits.h"

#include <string.h>

static const fp4_format_row rows[] = {FP4_TUNED_FORMATS(FP4_FORMAT_ROW)
                                          FP4_GENERAL_FORMATS(FP4_FORMAT_ROW)};

/* NOLINTBEGIN(misc-redundant-expression): a row's constants are compared with themselves */
FP4_TUNED_FORMATS(FP4_CHECK_TUNED_ROW)
FP4_TUNED_FORMATS(FP4_CHECK_ROW)
FP4_GENERAL_FORMATS(FP4_CHECK_ROW)
/* NOLINTEND(misc-redundant-expression) */

const fp4_format_info *fp4_format_describe(fp4_format format)
{
    const size_t index = (size_t)format - FP4_MXFP4;

    return index < FP4_COUNT_OF(rows) ? &rows[index].info : NULL;
}

fp4_format fp4_format_next(fp4_format format)
{
    const fp4_format next = format ? (fp4_format)((unsigned)format + 1) : FP4_MXFP4;

    return fp4_format_find(next) ? next : (fp4_format)0;
}

fp4_status fp4_format_from_name(fp4_format *format, const char *name)
{
    if (!format || !name)
        return FP4_ERROR_NULL_POINTER;
    for (const fp4_format_row *row = rows; row < rows + FP4_COUNT_OF(rows); row++) {
        if (strcmp(row->info.name, name) == 0) {
            *format = row->format;
            return FP4_OK;
        }
    }
    return FP4_ERROR_UNKNOWN_FORMAT;
}
