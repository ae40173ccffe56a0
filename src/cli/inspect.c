/* The inspect command. */
#include "cli.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_NAME_COLUMN 72

/* All tensors of one type and layout. */
typedef struct group {
    const fp4_entry *first;
    size_t tensors;
    double values;
    double bytes;
} group;

typedef struct survey {
    const fp4_model *model;
    bool *is_invalid; /* for each entry */
    size_t invalid;
    group *groups;
    size_t group_count;
} survey;

static void validate(void *job, size_t index)
{
    survey *s = job;

    s->is_invalid[index] = fp4_entry_validate(fp4_model_entry(s->model, index), NULL) != FP4_OK;
}

/* Found again, as keeping every message could take much memory. NULL if it is valid. */
static const char *problem(fp4_io_error *error, const survey *s, size_t index)
{
    if (!s->is_invalid[index])
        return NULL;
    fp4_entry_validate(fp4_model_entry(s->model, index), error);
    return error->message;
}

static void add_to_group(survey *s, const fp4_entry *entry)
{
    group *g = s->groups;

    while (g < s->groups + s->group_count &&
           (g->first->layout != entry->layout || strcmp(g->first->type, entry->type) != 0))
        g++;
    if (g == s->groups + s->group_count)
        s->groups[s->group_count++].first = entry;
    g->tensors++;
    g->values += (double)(entry->experts * entry->rows * entry->cols);
    g->bytes += (double)entry->bytes;
}

static bool has_input_scale(const fp4_entry *entry)
{
    float scale;

    return entry->format && fp4_entry_input_scale(&scale, entry, 0, NULL) == FP4_OK && scale > 0;
}

static json_t *shape_in_json(const fp4_entry *entry)
{
    json_t *shape = checked(json_array());

    for (size_t i = 0; i < entry->rank; i++)
        json_array_append_new(shape, checked(json_integer((json_int_t)entry->shape[i])));
    return shape;
}

static void report_in_json(const survey *s, const char *path)
{
    fp4_io_error error;

    print_json_start(
        json_pack("{s:o, s:I}", "input", json_path(path), "invalid", (json_int_t)s->invalid));
    print_json_list("types");
    for (const group *g = s->groups; g < s->groups + s->group_count; g++)
        print_json_element(json_pack("{s:s, s:s?, s:I, s:I, s:I}", "type", g->first->type, "layout",
                                     fp4_layout_name(g->first->layout), "tensors",
                                     (json_int_t)g->tensors, "values", (json_int_t)g->values,
                                     "bytes", (json_int_t)g->bytes));
    print_json_list("tensors");
    for (size_t i = 0; i < fp4_model_count(s->model); i++) {
        const fp4_entry *entry = fp4_model_entry(s->model, i);
        print_json_element(
            json_pack("{s:s, s:s, s:s?, s:o, s:I, s:s, s:b, s:b, s:I, s:o, s:s?}", "name",
                      entry->name, "type", entry->type, "layout", fp4_layout_name(entry->layout),
                      "shape", shape_in_json(entry), "bytes", (json_int_t)entry->bytes, "role",
                      fp4_role_name(entry->role), "transposed", entry->is_transposed, "input_scale",
                      has_input_scale(entry), "rotation", (json_int_t)entry->rotation.points,
                      "file", json_path(entry->file), "problem", problem(&error, s, i)));
    }
    print_json_end();
}

static void list_tensors(const survey *s)
{
    const size_t count = fp4_model_count(s->model);
    int width = (int)strlen("tensor");

    for (size_t i = 0; i < count; i++) {
        const int length = (int)strlen(fp4_model_entry(s->model, i)->name);
        width = length > width && length <= MAX_NAME_COLUMN ? length : width;
    }
    printf("%-*s  %-11s %9s  shape\n", width, "tensor", "type", "size");
    for (size_t i = 0; i < count; i++) {
        const fp4_entry *entry = fp4_model_entry(s->model, i);

        printf("%-*s  %-11s %9s  [", width, printable(entry->name).chars, entry->type,
               size_label((double)entry->bytes).chars);
        for (size_t side = 0; side < entry->rank; side++)
            printf("%s%zu", side ? ", " : "", entry->shape[side]);
        putchar(']');
        if (has_input_scale(entry))
            printf("  with input scale");
        if (entry->rotation.points)
            printf("  rotated by %zu", entry->rotation.points);
        puts(s->is_invalid[i] ? "  INVALID" : "");
    }
    putchar('\n');
}

static void report(const survey *s, bool lists_tensors)
{
    if (lists_tensors)
        list_tensors(s);
    printf("%-11s %-18s %8s %8s %9s %6s\n", "type", "layout", "tensors", "values", "size", "bits");
    for (const group *g = s->groups; g < s->groups + s->group_count; g++)
        printf("%-11s %-18s %8zu %8s %9s %6.2f\n", g->first->type,
               g->first->layout ? fp4_layout_name(g->first->layout) : "", g->tensors,
               count_label(g->values).chars, size_label(g->bytes).chars,
               g->values > 0 ? 8 * g->bytes / g->values : 0);
}

static int run_inspect(const request *r)
{
    const fp4_parallel_for threads = start_threads(r);
    fp4_model *model = open_model(r->in);
    const size_t count = fp4_model_count(model);
    fp4_io_error error;

    if (!model)
        return EXIT_FAILURE;
    survey s = {.model = model,
                .is_invalid = checked(calloc(count + 1, sizeof(bool))),
                .groups = checked(calloc(count + 1, sizeof(group)))};
    threads.run(threads.pool, validate, &s, count);
    for (size_t i = 0; i < count; i++) {
        add_to_group(&s, fp4_model_entry(model, i));
        s.invalid += s.is_invalid[i];
    }

    if (r->json)
        report_in_json(&s, r->in);
    else
        report(&s, !r->summary);
    fflush(stdout);
    for (size_t i = 0; i < count; i++)
        if (problem(&error, &s, i))
            complain("%s", error.message);
    free(s.is_invalid);
    free(s.groups);
    fp4_model_close(model);
    return s.invalid > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

const command inspect_command = {
    .name = "inspect",
    .summary = "list a model's tensors, and check its scales",
    .operands = "IN",
    .options = OPTIONS(OPTION_SUMMARY, OPTION_THREADS),
    .description =
        "List the tensors of IN with their types, sizes and shapes, then totals for each\n"
        "type. Every scale is checked; the exit status is 1 if any is invalid.\n",
    .examples = "  fp4 inspect my-model-nvfp4\n"
                "  fp4 inspect model.gguf --json | jq '.tensors[] | select(.problem)'\n",
    .run = run_inspect,
};
