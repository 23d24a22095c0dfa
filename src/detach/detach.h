/* Detached jobs: those that are stored, outlive their caller, and answer to logs, wait, cancel and
 * requeue. Each has a keeper in a session of its own. */
#pragma once

#include "detach/store.h"

struct detach_options {
    /* With a request, argv is any command, and runs under that lease. Without, it is the arguments
     * of another gpulease, which takes what leases it needs and gets SIGTERM on `cancel`. */
    const struct gpulease_request *request;
    char *const *argv;
    const char *label;
    char *const *after;     /* the jobs that must succeed first; ends with NULL, or is NULL */
    char *const *after_any; /* the same for those that must only have ended */
    bool kills_leftovers, is_quiet;
};

/* Stores and starts a job, and prints its id. It runs in this folder and environment, and reads
 * /dev/null. Returns the exit status, unless this process has already exited with it. */
int detach(const struct detach_options *options);

/* The same for a stored job that no longer runs. This always returns. */
int detach_again(uint64_t id, bool is_forced);

/* Opens the job whose id the user typed. Returns 0, or else the exit status, having said why. */
int detached_open_named(const struct store *store, const char *name, struct stored_job *job);

/* Says why a job that is interrupted or elsewhere has no result. Returns the exit status. */
int detached_complain_of(const struct stored_job *job);
