/* Joins the list and the results: which tasks are still to be run. */
#pragma once

#include "batch/batch.h"

/* The next task of this batch's part that is still to be run. Its script is source_next's. */
enum source_result batch_next_task(struct batch *batch, struct task *task);

/* Whether a task may start only when an earlier one has ended. */
bool batch_must_follow(const struct batch *batch, const struct task *task,
                       const struct task *earlier);

/* Reads a list that is no stream to its end, which checks and counts it, and rewinds it. */
int batch_count_tasks(struct batch *batch);

/* Enters the results of earlier runs in the task table; and those that have come since. */
int batch_load_results(struct batch *batch);
int batch_update_results(struct batch *batch);
