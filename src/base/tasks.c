#include "base/tasks.h"

#include "base/fpmode.h"

typedef struct task_range {
    fp4_task *task;
    void *job;
    size_t first;
    size_t end;
} task_range;

static void run_range(void *argument)
{
    const task_range *range = argument;

    for (size_t index = range->first; index < range->end; index++)
        range->task(range->job, index);
}

/* The mode belongs to the thread, so each of the pool's must set its own. */
static void run_one(void *argument, size_t index)
{
    const task_range *all = argument;

    fp4_with_default_fpmode(run_range, &(task_range){all->task, all->job, index, index + 1});
}

void fp4_run_tasks(fp4_parallel_for parallel_for, fp4_task *task, void *job, size_t count)
{
    task_range all = {task, job, 0, count};

    if (parallel_for.run && count > 1)
        parallel_for.run(parallel_for.pool, run_one, &all, count);
    else
        fp4_with_default_fpmode(run_range, &all);
}
