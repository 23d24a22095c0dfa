/* The processes that a job's workers leave running. The lease must outlast them. */
#pragma once

#include "job/keeper.h"

/* As keeper_step, for a caller with more to serve. */
struct stepper {
    bool (*step)(void *context, int64_t deadline_ns);
    void *context;
};

/* For a keeper whose messages nobody is watching: has `observer` told the names of leftovers that
 * have kept a lease for a second. */
typedef void leftovers_observer(const char *names, void *context);
void leftovers_observe(leftovers_observer *observer, void *context);

/* Once no worker runs: outlasts or ends what they left, and then calls keeper_release. A wrapper is
 * not kept waiting for that. `stepper` may be NULL. */
int leftovers_outlast_and_release(struct keeper *keeper, int status, const struct stepper *stepper);
