#include "report.h"

#include <stdio.h>
#include <string.h>

#define NAMES_SHOWN     3 /* for each reason to skip */
#define MAX_NAME_COLUMN 72

static bool loads_in(const outcome *o, fp4_reader reader)
{
    return (o->written.readers & 1U << reader) != 0;
}

static bool has_result(const outcome *o, fp4_format format)
{
    for (const decision *d = o->decisions; d < o->decisions + o->count; d++)
        if (!d->skipped && d->plan.format == format)
            return true;
    return false;
}

/* A layout may imply a format that nobody asked for, and the report must then name it. */
static bool names_formats(const outcome *o)
{
    for (const decision *d = o->decisions; d < o->decisions + o->count; d++)
        if (!d->skipped && d->plan.format && d->plan.format != d->entry->format)
            return true;
    return o->request->format != 0;
}

/* The format that was asked for, if anything got it. */
static fp4_format main_format(const outcome *o)
{
    const fp4_format asked = o->request->format;

    return asked && has_result(o, asked) ? asked : o->written.format;
}

static json_t *readers_in_json(const outcome *o)
{
    json_t *readers = checked(json_array());

    for (fp4_reader reader = FP4_READER_TRANSFORMERS; fp4_reader_name(reader); reader++)
        if (loads_in(o, reader))
            json_array_append_new(readers, checked(json_string(fp4_reader_name(reader))));
    return readers;
}

void report_in_json(const outcome *o)
{
    const request *r = o->request;
    const char *type = o->dtype           ? o->dtype
                       : names_formats(o) ? fp4_format_describe(main_format(o))->name
                                          : NULL;

    print_json_start(json_pack("{s:o, s:o?, s:b, s:s?, s:s?, s:s?, s:o, s:I, s:I, s:O}", "input",
                               json_path(r->in), "output", r->out ? json_path(r->out) : NULL,
                               "complete", o->written.is_in_place, "type", type, "method",
                               o->method, "layout", fp4_layout_name(o->written.layout), "readers",
                               readers_in_json(o), "input_bytes", (json_int_t)o->input_bytes,
                               "output_bytes", (json_int_t)o->written.bytes, "notes", o->notes));
    print_json_list(o->verb);
    for (const decision *d = o->decisions; d < o->decisions + o->count; d++)
        if (!d->skipped)
            print_json_element(json_string(d->entry->name));
    print_json_list("skipped");
    for (const decision *d = o->decisions; d < o->decisions + o->count; d++)
        if (d->skipped)
            print_json_element(
                json_pack("{s:s, s:s}", "name", d->entry->name, "reason", d->skipped));
    if (r->options.dry_run)
        print_json_list("plan");
    for (const decision *d = o->decisions; r->options.dry_run && d < o->decisions + o->count; d++)
        print_json_element(json_pack("{s:s, s:s, s:s, s:s, s:I}", "name", d->entry->name, "role",
                                     fp4_role_name(d->entry->role), "format", d->plan.type,
                                     "reason", d->plan.reason, "bytes", (json_int_t)d->plan.bytes));
    print_json_end();
}

static void list_plan(const outcome *o)
{
    int width = (int)strlen("tensor");

    for (const decision *d = o->decisions; d < o->decisions + o->count; d++) {
        const int length = (int)strlen(d->entry->name);
        width = length > width && length <= MAX_NAME_COLUMN ? length : width;
    }
    printf("%-*s  %-9s  %-11s  %s\n", width, "tensor", "role", "format", "reason");
    for (const decision *d = o->decisions; d < o->decisions + o->count; d++)
        printf("%-*s  %-9s  %-11s  %s\n", width, printable(d->entry->name).chars,
               fp4_role_name(d->entry->role), d->plan.type, d->plan.reason);
    putchar('\n');
}

/* Lists the tensors that were skipped for the first one's reason. */
static void list_skipped_like(const outcome *o, const decision *first)
{
    size_t count = 0;
    double bytes = 0;

    printf("  %s:\n", first->skipped);
    for (const decision *d = first; d < o->decisions + o->count; d++) {
        if (!d->skipped || strcmp(d->skipped, first->skipped) != 0)
            continue;
        if (++count <= NAMES_SHOWN || o->request->verbose)
            printf("    %s\n", printable(d->entry->name).chars);
        bytes += (double)d->plan.bytes;
    }
    if (count > NAMES_SHOWN && !o->request->verbose)
        printf("    and %zu more, %s in all\n", count - NAMES_SHOWN, size_label(bytes).chars);
}

static void list_skipped(const outcome *o)
{
    json_t *seen = checked(json_object());

    for (const decision *d = o->decisions; d < o->decisions + o->count; d++) {
        if (!d->skipped || json_object_get(seen, d->skipped))
            continue;
        if (json_object_size(seen) == 0)
            puts("Left alone:");
        json_object_set_new(seen, d->skipped, json_null());
        list_skipped_like(o, d);
    }
    json_decref(seen);
}

static void print_formats(const outcome *o)
{
    const request *r = o->request;
    const fp4_format first = main_format(o);
    const bool has_formats = names_formats(o);

    if (o->dtype || has_formats)
        printf(" to %s", o->dtype ? o->dtype : fp4_format_describe(first)->name);
    if (o->method)
        printf(" (%s%s)", o->method,
               r->no_gptq || r->options.statistics.quantize_activations ? ", W4A4" : "");
    for (fp4_format format = fp4_format_next(0); has_formats && format;
         format = fp4_format_next(format))
        if (format != first && has_result(o, format))
            printf(" and %s", fp4_format_describe(format)->name);
}

static void print_readers(const outcome *o)
{
    const char *separator = "Loads in ";

    for (fp4_reader reader = FP4_READER_TRANSFORMERS; fp4_reader_name(reader); reader++) {
        if (loads_in(o, reader)) {
            const unsigned later = o->written.readers >> reader >> 1;

            printf("%s%s", separator, fp4_reader_name(reader));
            separator = (later & (later - 1)) != 0 ? ", " : " and ";
        }
    }
    puts(o->written.readers ? "." : "No reader but libfp4 is known to load it.");
}

void report_in_words(const outcome *o)
{
    const request *r = o->request;
    const bool is_dry = r->options.dry_run;
    size_t done = 0;

    if (!o->written.is_in_place && !is_dry) {
        printf("Part %zu/%zu is done. %s will appear once all parts are.\n", r->options.part + 1,
               r->options.parts, printable(r->out).chars);
        return;
    }
    if (is_dry)
        list_plan(o);
    else if (r->verbose || o->method)
        list_skipped(o);

    for (size_t i = 0; i < o->count; i++)
        done += !o->decisions[i].skipped;
    if (is_dry)
        printf("Nothing was written. This would have %s", o->verb);
    else
        printf("%s: %s", printable(r->out).chars, o->verb);
    printf(" %zu of %zu tensors", done, o->count);
    print_formats(o);
    if (o->written.layout)
        printf(", in the %s layout", fp4_layout_name(o->written.layout));
    printf("; %s %s %s\n", size_label(o->input_bytes).chars, is_dry ? "would become" : "became",
           size_label((double)o->written.bytes).chars);
    if (o->written.layout)
        print_readers(o);
}
