/* The time limit of a lease that has no keeper. The process ends itself, with no signal handler. */
#pragma once

#include "lease/lease.h"

/* All zero if there is none. */
struct time_limit {
    bool is_set, has_run_out;
    int64_t preempted_ns; /* when it was chosen to be ended for a waiter; else 0 */
    timer_t timer;        /* kills a process that is stopped, and so cannot end itself */
};

int time_limit_start(struct time_limit *limit, const struct lease *lease,
                     struct gpulease_error *error);
void time_limit_stop(struct time_limit *limit);

/* Takes what `gpulease set` has sent, unless time has run out. */
void time_limit_follow_changes(struct time_limit *limit, struct lease *lease);

/* Sends the signal that is due, if any. Returns when to call it again. */
int64_t time_limit_enforce(struct time_limit *limit, struct lease *lease, bool with_descendants);

/* What the history is to say of a lease that ends in this way. */
const struct outcome *time_limit_outcome(const struct time_limit *limit,
                                         const struct outcome *outcome);
