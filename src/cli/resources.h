/* What the limits on this process, such as ulimit's, leave room for. */
#ifndef FP4_CLI_RESOURCES_H
#define FP4_CLI_RESOURCES_H

#include <stdbool.h>
#include <stddef.h>

#define MIB ((size_t)1 << 20)

/* Returns whether this much more memory could be mapped now. */
bool has_room_for(size_t bytes);

/*
 * Returns how many threads, from 1 to `wanted`, can run at once with `bytes_each` to spare for
 * each. The count includes the calling thread. OpenMP ends the program when it cannot start a
 * thread, so it must not be asked for more than this.
 */
int count_possible_threads(int wanted, size_t bytes_each);

/* Returns words to add to a message, such as " (ulimit -v is 150000)", or "" without a limit. */
const char *memory_limits(void);

#endif
