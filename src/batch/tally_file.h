/* A detached batch keeps its counts in a file of the job store, for `gpulease status ID`. */
#pragma once

#include "batch/task_table.h"

/* Opens the file that the batch's keeper has named, if any, and hides the name from the tasks. */
void tally_file_open(void);

/* `running` may be UNKNOWN. */
void tally_file_update(const struct task_table *task_table, int running);
