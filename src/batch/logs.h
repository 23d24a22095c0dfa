/* The log folder, and the locks that keep a task from running twice.
 *
 *   LOGS/run-N/                   a batch, and every --resume of it
 *     results.jsonl               results.h
 *     results-K-of-N.jsonl        the same for one part: appends from two hosts are not atomic
 *     tasks/17.log, 17.2.log      the output of each attempt
 *     options.json                saved.h
 *     list-XXXXXX                 a list that was handed over (delegate.h)
 *     batch.lock
 *
 * A batch process locks a byte of batch.lock for its part, and so excludes any that would take the
 * same tasks. Each running task has a byte too, which it and its slot hold if the batch is killed.
 * On a file system without locks, none is taken.
 *
 * Calls that return int give 0, or an exit status having said why, unless they return a descriptor.
 */
#pragma once

#include "base/text.h"

#define MAX_PARTS 1000000
#define OPTIONS_NAME "options.json"
#define LIST_PREFIX "list-"

/* The tasks whose number leaves this remainder, counting both from 0. */
struct part {
    int index, count;
};

struct logs {
    char path[PATH_MAX]; /* of the run */
    int run, results, lock;
};

#define LOGS_CLOSED ((struct logs){.run = -1, .results = -1, .lock = -1})

/* Opens the latest run in `folder`, which may itself be a run. If there is none, `run` stays -1. */
int logs_find(struct logs *logs, const char *folder);

/* Begins a run, or joins the one that the other parts have begun. With `resume`, continues the one
 * that logs_find found, if any. Fails if another batch is at work on the same tasks. */
int logs_enter(struct logs *logs, const char *folder, struct part part, bool resume);

/* Removes a run that has no result, so that --resume finds the one before it. */
bool logs_remove_if_empty(const struct logs *logs);

bool logs_is_results(const char *name);

/* Whether the path, which may be NULL, is that of a list that was handed over with this run. */
bool logs_holds_list(const struct logs *logs, const char *path);

/* Returns a descriptor for a new file, and its name within the run; or -1 with errno. */
int logs_create_output(const struct logs *logs, int number, struct word *name);

/* Returns a descriptor of its own with which to lock tasks, or -1 with errno. */
int logs_open_lock(const struct logs *logs);
bool logs_lock_task(int lock, uint64_t key); /* false if it is running elsewhere */
void logs_unlock_task(int lock, uint64_t key);
bool logs_has_running_tasks(const struct logs *logs);
