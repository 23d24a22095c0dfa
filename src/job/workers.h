/* The processes that a keeper has started, and all their descendants. */
#pragma once

#include "lease/lease.h"
#include "os/child.h"

#include <termios.h>

#define MAX_WORKERS 256

/* Only argv is required. */
struct launch {
    char *const *argv;
    const struct variables *variables;
    const int *stdio; /* three descriptors, each -1 to inherit */
    const cpu_set_t *cpus;
};

struct workers {
    struct signal_state signals; /* what each starts with */
    int started, running;
    pid_t pids[MAX_WORKERS]; /* in the order of their start; 0 once reaped */
    int failed;              /* the first that failed, */
    int status;              /* and its status; 0 if none has */
    int64_t kill_ns;         /* when SIGKILL follows SIGTERM; NEVER unless they are being ended */
    int terminal;            /* -1, or the terminal that the job found with these modes */
    struct termios modes;
};

/* Makes ready for another job. */
void workers_reset(struct workers *workers);

#define WORKER_NOT_FORKED (-1) /* see errno */

/* Returns 0; WORKER_NOT_FORKED; or else the status to end with, having said why. `lease` may be
 * NULL. */
int workers_spawn(struct workers *workers, const struct launch *launch, const struct lease *lease);

/* Reaps every child that has ended. Returns whether this process has any left. */
bool workers_reap(struct workers *workers);

/* Sends every descendant SIGTERM now; and SIGKILL, once workers_kill_if_due finds that it is time.
 */
void workers_terminate(struct workers *workers);
void workers_kill_if_due(struct workers *workers);

/* Closes this process's copies of the descriptors that the job has inherited, up to
 * `last_standard`, so that a pipe ends when the job closes it. The terminal is kept unless that
 * includes stderr. */
void workers_shed_fds(struct workers *workers, int last_standard);
