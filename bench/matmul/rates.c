/* Prints a table's rates, without the rows and columns that were not timed. */
#include "table.h"

#include <stdio.h>
#include <string.h>

#define NAME_WIDTH 28

static void print_heading(const table *t, const bool *has_column)
{
    printf("\n%s: %s, %zu x %zu weights\n\n| Rows of activations |", t->name, t->title,
           t->layer.rows, t->layer.cols);
    for (size_t j = 0; j < t->column_count; j++)
        if (has_column[j])
            printf(" %zu%s |", t->columns[j].m, t->columns[j].threads > 1 ? ", 2 threads" : "");
    printf("\n|---|");
    for (size_t j = 0; j < t->column_count; j++)
        if (has_column[j])
            printf("--:|");
    printf("\n");
}

static void print_row(const row *r, const bool *has_column)
{
    const char *note = r->is_eliminated ? "(brief)" : "";

    printf("| %-*s%s |", NAME_WIDTH - (int)strlen(note), r->contender.name, note);
    for (size_t j = 0; j < MAX_COLUMNS; j++) {
        const double rate = r->cells[j].rate;

        if (rate > 0)
            printf(" %4.*f |", (rate < 100) + (rate < 10), rate);
        else if (has_column[j])
            printf("      |");
    }
    printf("\n");
}

void print_rates(const table *t)
{
    bool has_row[MAX_ROWS] = {false};
    bool has_column[MAX_COLUMNS] = {false};
    bool has_any = false;

    for (size_t i = 0; i < t->row_count; i++)
        for (size_t j = 0; j < t->column_count; j++)
            if (t->rows[i].cells[j].rate > 0)
                has_any = has_row[i] = has_column[j] = true;
    if (has_any)
        print_heading(t, has_column);
    for (size_t i = 0; i < t->row_count; i++)
        if (has_row[i])
            print_row(&t->rows[i], has_column);
}
