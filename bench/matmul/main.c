/*
 * Times matmul against its targets, its peers and the machine's limits. docs/benchmarks.md explains
 * the method.
 *
 *     bench_matmul [BACKEND] [NAME...]
 *
 * Without names it times everything. A name selects targets, such as gemm/mxfp4/peak, or rows of a
 * table, such as '4096x4096/ik Q4_K_R4'. It may stop at a slash or a space, and may hold the
 * shell's wildcards: gemv, 'gemm/?xfp4', 4096x4096/ggml.
 */
#include "heap.h"
#include "peers.h"
#include "targets.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

static bool selects(const char *argument, const char *name)
{
    char start[256];

    snprintf(start, sizeof start, "%s[/ ]*", argument);
    return fnmatch(argument, name, 0) == 0 || fnmatch(start, name, 0) == 0;
}

static void want_row(const table *t, row *r)
{
    for (size_t j = 0; j < t->column_count; j++)
        if (r->contender.only_m == 0 || r->contender.only_m == t->columns[j].m)
            r->cells[j].is_wanted = true;
}

/* Marks the cells that an argument needs, and returns whether it names anything. */
static bool want(const char *argument)
{
    bool is_known = false;

    for (size_t i = 0; target_at(i); i++) {
        if (selects(argument, target_at(i)->name)) {
            want_cells_of(target_at(i));
            is_known = true;
        }
    }
    for (size_t i = 0; table_at(i); i++) {
        table *t = table_at(i);

        for (row *r = t->rows; r < t->rows + t->row_count; r++) {
            char name[128];

            snprintf(name, sizeof name, "%s/%.64s", t->name, r->contender.name);
            if (selects(argument, name)) {
                want_row(t, r);
                is_known = true;
            }
        }
    }
    return is_known;
}

_Noreturn static void reject(const char *argument)
{
    fprintf(stderr, "Usage: bench_matmul [BACKEND] [NAME...]\nTargets:");
    for (size_t i = 0; target_at(i); i++)
        fprintf(stderr, " %s", target_at(i)->name);
    fprintf(stderr, "\nTables, whose rows are TABLE/ROW:");
    for (size_t i = 0; table_at(i); i++)
        fprintf(stderr, " %s", table_at(i)->name);
    fprintf(stderr, "\nNothing is named '%s'.\n", argument);
    exit(EXIT_FAILURE);
}

static void print_targets(char **names)
{
    bool has_heading = false;

    for (size_t i = 0; target_at(i); i++) {
        bool is_selected = false;

        for (char **name = names; *name; name++)
            is_selected |= selects(*name, target_at(i)->name);
        if (!is_selected)
            continue;
        if (!has_heading)
            print_target_heading();
        has_heading = true;
        print_target(target_at(i));
    }
}

int main(int argc, char **argv)
{
    const bool has_backend = argc > 1 && backend_named(argv[1]) != FP4_BACKEND_AUTO;
    const int first_name = has_backend ? 2 : 1;
    char *everything[] = {"*", NULL};
    char **names = argc > first_name ? argv + first_name : everything;

    prepare_heap();
    start_benchmark(first_name, argv);
    open_peers();
    build_tables();
    build_targets();
    for (char **name = names; *name; name++)
        if (!want(*name))
            reject(*name);

    for (size_t i = 0; table_at(i); i++)
        measure(table_at(i));
    print_targets(names);
    for (size_t i = 0; table_at(i); i++)
        print_rates(table_at(i));
    return EXIT_SUCCESS;
}
