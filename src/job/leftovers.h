/* The processes that a job's workers leave running. The lease must outlast them. */
#pragma once

#include "job/keeper.h"

/* As keeper_step, for a caller with more to serve. */
struct stepper {
    bool (*step)(void *context, int64_t deadline_ns);
    void *context;
};

/* Once no worker runs: outlasts or ends what they left, and then calls keeper_release. A wrapper is
 * not kept waiting for that. `stepper` may be NULL. */
int leftovers_outlast_and_release(struct keeper *keeper, int status, const struct stepper *stepper);
