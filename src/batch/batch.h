/* gpulease batch: a list of tasks, each under a lease of its own.
 *
 * The batch process (dispatch.h) reads the list and hands tasks to slots (slot.h), which lease, run
 * and record them. It holds no lease and writes no result, so killing it loses nothing.
 * In this folder, calls that return int give 0, or an exit status having said why. */
#pragma once

#include "batch/results.h"
#include "batch/source.h"
#include "policy/request.h"

#include <sched.h>
#include <signal.h>

#define DEFAULT_LOGS "gpulease-logs"
#define MAX_SLOTS 256
#define MAX_RETRIES 1000
#define MAX_ELEMENTS 10000
#define STOP_SIGNALS SIGHUP, SIGINT, SIGQUIT, SIGTERM

/* Zero and NULL are the defaults. */
struct batch_options {
    struct gpulease_request request;
    char **operands; /* a list's path, or a grid */
    const char *logs, *shell;
    int jobs;
    int retries; /* UNKNOWN if not given */
    struct part part;
    bool resumes, retries_failed, is_dry_run, detaches, kills_leftovers, is_quiet;

    bool uses_slurm;
    int elements;
    char *const *sbatch; /* each holds options for sbatch; ends with NULL */
};

struct batch {
    struct batch_options *options;
    int jobs;
    struct part part;
    char folder[PATH_MAX]; /* holds the runs */

    struct logs logs;
    struct results_cursor cursor;
    struct task_table task_table;
    struct source source;
    const char *list_path;  /* as the user gave it, for $0; NULL for a grid or stdin */
    struct task foreground; /* the last task read that did not end with &; its script is stale */

    /* Of the tasks that have ended in this run. */
    int measured_tasks;
    int64_t peak_bytes, card_bytes; /* the most that one used, and the smallest of their GPUs */

    int signals;         /* those that stop a batch, and SIGCONT if it has slots */
    sigset_t first_mask; /* before they were blocked */
};

int batch_run(struct batch_options *options);
