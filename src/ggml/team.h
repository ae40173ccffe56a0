/*
 * Keeps OpenMP's threads, which ggml uses too, together over many short parallel loops. Opening a
 * parallel region for each loop takes system calls, and a small model has hundreds to a token.
 */
#ifndef GGML_FP4_TEAM_H
#define GGML_FP4_TEAM_H

#include <fp4/execution.h>

typedef struct team team;

/* NULL if memory is out. Give it back with free(). */
team *team_new(void);

/* Calls `lead` on this thread, while up to `threads` - 1 others wait for its loops. */
void team_gather(team *t, int threads, void (*lead)(void *argument), void *argument);

/* For use within `lead` only. */
fp4_parallel_for team_loops(team *t);

#endif
