/* The options of all commands, and their help. */
#ifndef FP4_CLI_OPTION_TABLE_H
#define FP4_CLI_OPTION_TABLE_H

#include "cli.h"

typedef const char *namer(size_t index); /* NULL past the last */

typedef struct option_row {
    const char *name;
    char letter;          /* of its short form; 0 if it has none */
    const char *argument; /* NULL if it takes none */
    const char *help;
    namer *choices; /* NULL if the argument is free */
} option_row;

extern const option_row option_rows[OPTION_COUNT];

bool takes_option(const command *c, option_id id);

/* The layout that --layout has as its index-th choice. */
fp4_layout writable_layout(size_t index);

/* These make lists of words with commas between. */
void extend_list(text *list, const char *word);
text list_choices(namer *choices);

_Noreturn void print_help(const command *c);

#endif
