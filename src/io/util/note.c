#include "io/util/note.h"

void fp4_note(const fp4_observer *observer, const char *format, ...)
{
    fp4_io_error note;
    va_list arguments;

    va_start(arguments, format);
    fp4_format_message(&note, format, arguments);
    va_end(arguments);
    if (observer->note)
        observer->note(observer->context, note.message);
}
