/* A task, as a list or a grid gives it. */
#pragma once

#include "base/base.h"

struct task {
    uint64_t key;
    int number;
    char *script;        /* the lines of the list that set the shell up, and then the command */
    size_t setup_length; /* of those lines */

    int64_t line; /* where it begins in a list */

    int waits_for;      /* the last task before the latest `wait`, or 0 */
    bool is_background; /* its line ended with & */
    bool is_file_step;  /* it only makes, moves or removes files, which other tasks may need */
    bool is_vital;      /* under `set -e`, its failure ends the list */
};

static inline const char *task_command(const struct task *task)
{
    return task->script + task->setup_length;
}
