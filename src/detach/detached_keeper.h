/* The keeper of a detached job. Until the job has its place, the caller is its wrapper: errors go
 * to the caller's terminal, Ctrl-C ends both, and nothing is left in the store. */
#pragma once

#include "detach/store.h"
#include "job/keeper.h"

struct detached {
    struct keeper *keeper;
    struct store store;
    struct stored_job job; /* locked */
    struct spec spec;
    bool is_new;
};

/* Ends the caller with a status of waitpid's, and leaves the store as it was. */
_Noreturn void detached_refuse(struct detached *detached, int status);

/* Queues the job, prints its id, lets the caller go, runs it, and stores the result. */
_Noreturn void detached_keep(struct detached *detached);
