/* Runs work on the caller's threads. */
#ifndef FP4_BASE_TASKS_H
#define FP4_BASE_TASKS_H

#include <fp4/execution.h>

/* Runs every task in the default floating-point mode. A single task stays on this thread. */
void fp4_run_tasks(fp4_parallel_for parallel_for, fp4_task *task, void *job, size_t count);

#endif
