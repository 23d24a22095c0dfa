/* A detached batch's own entry in the job store, through which `status ID` learns of its progress
 * and `set` reaches its tasks. For any other batch these calls do nothing. */
#pragma once

#include "batch/task_table.h"
#include "lease/lease.h"

/* Opens the job that the batch's keeper has named, and hides the name from the tasks. */
void own_job_open(void);

/* `running` may be UNKNOWN. */
void own_job_note_progress(const struct task_table *task_table, int running);

/* For a slot's keeper_options.on_check. */
void own_job_follow_changes(struct lease *lease, bool is_new, void *unused);
