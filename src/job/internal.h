/* The inside of a keeper, for keeper.c and the two files that it calls. */
#pragma once

#include "job/keeper.h"

struct keeper {
    struct keeper_options options;
    enum keeper_state state;
    struct keeper_result result;
    int64_t outgrown_bytes; /* what the last job needed, if it was ended for want of that */
    struct lease *lease;
    struct workers workers;
    struct relay relay;
    struct loop loop;
    /* What the user has last been told about the wait. */
    enum {
        SAID_NOTHING,
        SAID_REASON,
        SAID_ERROR
    } said;
    int wrapper_stderr; /* a slot's own goes to its task's log; -1 in other modes */
    int64_t maintain_ns, measure_ns, shed_ns; /* when each duty is next due */
};

static inline void keeper_call_on_check(const struct keeper *keeper, bool is_new)
{
    if (keeper->options.on_check)
        keeper->options.on_check(keeper->lease, is_new, keeper->options.context);
}

/* keeper_request.c */

void keeper_poll_lease(struct keeper *keeper);
void keeper_say_why_it_waits(struct keeper *keeper);

/* Sleeps before another try. Returns false if the job is to end instead. */
bool keeper_wait_out(struct keeper *keeper, const char *reason, int attempt);

/* keeper_duties.c */

/* Does what was put off until the job had started. */
void keeper_settle(struct keeper *keeper);
void keeper_maintain(struct keeper *keeper);
void keeper_end_early(struct keeper *keeper, enum outcome_kind kind);

/* When the job runs out of time; may be NEVER. */
int64_t keeper_time_limit_ns(const struct keeper *keeper);
