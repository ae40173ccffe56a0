/* A table of rates for one layer: a row for each contender, and a column for each batch. */
#ifndef BENCH_TABLE_H
#define BENCH_TABLE_H

#include "contender.h"

#define MAX_ROWS    64
#define MAX_COLUMNS 32

typedef struct column {
    size_t m;
    int threads;
} column;

typedef struct cell {
    bool is_wanted;
    double rate;    /* the best so far, in billions a second; 0 if it did not run */
    double seconds; /* spent on it so far */
} cell;

typedef struct row {
    contender contender;
    bool is_loaded;
    bool is_eliminated; /* a peer that was timed only briefly, being far from its library's best */
    cell cells[MAX_COLUMNS];
} row;

typedef struct table {
    const char *name;
    const char *title;
    layer layer;
    int rounds;
    size_t column_count;
    column columns[MAX_COLUMNS];
    size_t row_count;
    row rows[MAX_ROWS];
} table;

/* The formats that have targets. Each list ends with 0. */
extern const fp4_format main_formats[];
extern const fp4_format wide_formats[];
extern const fp4_format lookup_formats[];

/* tables.c. The peers must be open before the tables are built. */
void build_tables(void);
table *table_at(size_t index); /* NULL after the last */
table *table_named(const char *name);

/* measure.c. Checks and times the cells that are wanted. */
void measure(table *t);

/* rates.c */
void print_rates(const table *t);

#endif
