/* The compare command. */
#include "cli.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COLUMN_WIDTH 9

typedef struct table {
    fp4_candidate *candidates;
    size_t columns;
    fp4_error_stats *pooled; /* for each column */
    const fp4_entry **entries;
    size_t rows;
    double *sqnr;          /* [rows][columns] */
    fp4_outcome *outcomes; /* likewise */
} table;

static bool is_main(fp4_format format)
{
    return format <= FP4_IF4;
}

static bool is_wanted(const request *r, fp4_candidate candidate)
{
    bool is_listed = false;

    for (const char **name = r->formats; *name; name++)
        is_listed |= strcmp(*name, fp4_format_describe(candidate.format)->name) == 0;
    if (!fp4_scale_rule_fits(candidate.scale_rule, candidate.format) ||
        (r->formats[0] && !is_listed))
        return false;
    if (r->has_rule)
        return candidate.scale_rule == r->options.scale_rule;
    return is_listed || is_main(candidate.format) || candidate.scale_rule == FP4_SCALE_STANDARD;
}

/* Returns how many there are. `candidates` may be NULL. */
static size_t list_candidates(fp4_candidate *candidates, const request *r)
{
    size_t count = 0;

    for (fp4_format format = fp4_format_next(0); format; format = fp4_format_next(format)) {
        for (fp4_scale_rule rule = 0; fp4_scale_rule_name(rule); rule++) {
            const fp4_candidate candidate = {format, rule, r->layout};
            if (candidates && is_wanted(r, candidate))
                candidates[count] = candidate;
            count += is_wanted(r, candidate);
        }
    }
    return count;
}

static void add_row(void *context, const fp4_entry *entry, const fp4_error_stats *stats)
{
    table *t = context;

    for (size_t i = 0; i < t->columns; i++) {
        fp4_pool_errors(&t->pooled[i], &stats[i]);
        t->sqnr[t->rows * t->columns + i] = stats[i].sqnr_db;
    }
    t->entries[t->rows++] = entry;
}

static void add_outcome(void *context, const fp4_entry *entry, size_t column, fp4_outcome outcome)
{
    const table *t = context;

    (void)entry;
    t->outcomes[t->rows * t->columns + column] = outcome;
}

static size_t count_in_column(const table *t, size_t column, fp4_outcome outcome)
{
    size_t count = 0;

    for (size_t row = 0; row < t->rows; row++)
        count += t->outcomes[row * t->columns + column] == outcome;
    return count;
}

/* The numbers of the columns in which a tensor has this outcome; NULL if there are none. */
static json_t *columns_with(const table *t, size_t row, fp4_outcome outcome)
{
    json_t *list = NULL;

    for (size_t i = 0; i < t->columns; i++) {
        if (t->outcomes[row * t->columns + i] != outcome)
            continue;
        list = list ? list : checked(json_array());
        json_array_append_new(list, checked(json_integer((json_int_t)i)));
    }
    return list;
}

/* NULL if there are none. */
static json_t *count_of(const table *t, size_t column, fp4_outcome outcome)
{
    const size_t count = count_in_column(t, column, outcome);

    return count ? checked(json_integer((json_int_t)count)) : NULL;
}

/* Null stands for no error at all. */
static void report_in_json(const table *t, const request *r)
{
    print_json_start(json_pack("{s:o, s:I}", "input", json_path(r->in), "values",
                               (json_int_t)t->pooled[0].values));
    print_json_list("formats");
    for (size_t i = 0; i < t->columns; i++) {
        const fp4_format_info *format = fp4_format_describe(t->candidates[i].format);
        print_json_element(
            json_pack("{s:s, s:s, s:f, s:o, s:o, s:o*, s:o*}", "format", format->name, "scale_rule",
                      fp4_scale_rule_name(t->candidates[i].scale_rule), "bits",
                      format->bits_per_value, "sqnr_db", json_figure(t->pooled[i].sqnr_db), "mse",
                      json_figure(t->pooled[i].mse), "refused", count_of(t, i, FP4_OUTCOME_REFUSED),
                      "left_alone", count_of(t, i, FP4_OUTCOME_LEFT_ALONE)));
    }
    if (!r->summary)
        print_json_list("tensors");
    for (size_t row = 0; !r->summary && row < t->rows; row++) {
        const fp4_entry *entry = t->entries[row];
        json_t *figures = checked(json_array());

        for (size_t i = 0; i < t->columns; i++)
            json_array_append_new(figures, checked(json_figure(t->sqnr[row * t->columns + i])));
        print_json_element(
            json_pack("{s:s, s:I, s:o, s:o*, s:o*}", "name", entry->name, "values",
                      (json_int_t)entry->experts * (json_int_t)(entry->rows * entry->cols),
                      "sqnr_db", figures, "refused", columns_with(t, row, FP4_OUTCOME_REFUSED),
                      "left_alone", columns_with(t, row, FP4_OUTCOME_LEFT_ALONE)));
    }
    print_json_end();
}

static const char *heading(const table *t, size_t column, int line)
{
    const fp4_candidate candidate = t->candidates[column];

    return line == 0 ? fp4_format_describe(candidate.format)->name
                     : fp4_scale_rule_name(candidate.scale_rule);
}

static int column_width(const table *t, size_t column)
{
    size_t width = COLUMN_WIDTH;

    for (int line = 0; line < 2; line++)
        width = strlen(heading(t, column, line)) >= width ? strlen(heading(t, column, line)) + 1
                                                          : width;
    return (int)width;
}

static const char *const marks[] = {
    [FP4_OUTCOME_QUANTIZED] = "", [FP4_OUTCOME_LEFT_ALONE] = "*", [FP4_OUTCOME_REFUSED] = "!"};

static void list_tensors(const table *t, size_t columns)
{
    for (int line = 0; line < 2; line++) {
        for (size_t i = 0; i < columns; i++)
            printf("%*s", column_width(t, i), heading(t, i, line));
        puts(line == 0 ? "" : "  SQNR in dB of");
    }
    for (size_t row = 0; row < t->rows; row++) {
        for (size_t i = 0; i < columns; i++)
            printf("%*.2f%s", column_width(t, i) - (t->outcomes[row * t->columns + i] != 0),
                   t->sqnr[row * t->columns + i], marks[t->outcomes[row * t->columns + i]]);
        printf("  %s\n", printable(t->entries[row]->name).chars);
    }
    putchar('\n');
}

static void report(const table *t, const request *r)
{
    size_t columns = t->columns;

    while (!r->formats[0] && columns > 0 && !is_main(t->candidates[columns - 1].format))
        columns--; /* all would not fit a terminal */
    if (!r->summary && t->rows > 1)
        list_tensors(t, columns);
    printf("Pooled over %zu tensor%s, %s values:\n", t->rows, t->rows == 1 ? "" : "s",
           count_label((double)t->pooled[0].values).chars);
    printf("%-16s %-14s %6s %9s\n", "format", "scale rule", "bits", "SQNR (dB)");
    for (size_t i = 0; i < t->columns; i++) {
        const size_t refused = count_in_column(t, i, FP4_OUTCOME_REFUSED);
        const size_t left = count_in_column(t, i, FP4_OUTCOME_LEFT_ALONE);

        printf("%-16s %-14s %6.3f %9.3f", heading(t, i, 0), heading(t, i, 1),
               fp4_format_describe(t->candidates[i].format)->bits_per_value, t->pooled[i].sqnr_db);
        if (refused)
            printf("  ! destroys %zu, so quantize would stop", refused);
        if (left)
            printf("  * quantize would leave %zu in floats", left);
        putchar('\n');
    }
}

static int run_compare(const request *r)
{
    table t = {.columns = list_candidates(NULL, r)};
    fp4_io_error error;

    if (t.columns == 0) {
        check_rule(&compare_command, r->options.scale_rule, r->format); /* says why, and exits */
        return EXIT_USAGE;
    }

    fp4_model_options options = start_work(r);
    fp4_model *model = open_model(r->in);
    if (!model)
        return EXIT_FAILURE;
    t.candidates = checked(calloc(t.columns, sizeof *t.candidates));
    t.pooled = checked(calloc(t.columns, sizeof *t.pooled));
    t.entries = checked(calloc(fp4_model_count(model) + 1, sizeof(const fp4_entry *)));
    t.sqnr = checked(calloc(fp4_model_count(model) + 1, t.columns * sizeof *t.sqnr));
    t.outcomes = checked(calloc(fp4_model_count(model) + 1, t.columns * sizeof *t.outcomes));
    list_candidates(t.candidates, r);
    options.observer.predicted = add_outcome;
    options.observer.context = &t;

    const int status = end_work(
        fp4_model_compare(add_row, model, t.candidates, t.columns, &options, &error), &error);
    if (status == EXIT_SUCCESS)
        (r->json ? report_in_json : report)(&t, r);
    free(t.candidates);
    free(t.pooled);
    free(t.entries);
    free(t.sqnr);
    free(t.outcomes);
    fp4_model_close(model);
    return status;
}

const command compare_command = {
    .name = "compare",
    .summary = "measure the error of each format and rule on a model's weights",
    .operands = "IN",
    .options = OPTIONS(OPTION_FORMAT, OPTION_SCALE_RULE, OPTION_LAYOUT, OPTION_INCLUDE,
                       OPTION_EXCLUDE, OPTION_ALSO, OPTION_SUMMARY, OPTION_THREADS),
    .description =
        "Quantize the linear weights of IN in memory, and print the signal-to-noise ratio\n"
        "of each tensor and of all together. Higher is better; 6 dB is worth about one\n"
        "bit. IN may also be a .npy file. Every format is tried. The main four, or those\n"
        "that --format names, get every rule and a column for each tensor. Naming some is\n"
        "much faster. A weight that quantize would refuse, as the format would destroy\n"
        "it, is marked !, and one that it would leave in floats is marked *.\n",
    .examples = "  fp4 compare my-model --summary\n"
                "  fp4 compare activations.npy --format mxfp4 --format nvfp4 --json\n",
    .run = run_compare,
};
