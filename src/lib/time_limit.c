#include "lib/time_limit.h"

#include "base/units.h"
#include "lease/change.h"
#include "lease/held.h"
#include "lease/monitor.h"
#include "lib/tell.h"

#include <signal.h>

static const struct outcome timed_out = {.kind = OUTCOME_TIMED_OUT};

static bool set_timer(const struct time_limit *limit, int64_t ends_ns)
{
    struct itimerspec at = {.it_value = to_timespec(ends_ns + GRACE_NS + SECOND)};
    return limit->is_set && timer_settime(limit->timer, TIMER_ABSTIME, &at, NULL) == 0;
}

int time_limit_start(struct time_limit *limit, const struct lease *lease,
                     struct gpulease_error *error)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    limit->is_set = timer_create(CLOCK_MONOTONIC, &event, &limit->timer) == 0;
    if (set_timer(limit, monitor_ends_ns(lease)))
        return 0;
    return fail(error, GPULEASE_SYSTEM,
                "cannot set a timer for the time limit: %m; see `ulimit -i`");
}

void time_limit_stop(struct time_limit *limit)
{
    if (limit->is_set)
        timer_delete(limit->timer);
    limit->is_set = false;
}

void time_limit_follow_changes(struct time_limit *limit, struct lease *lease)
{
    if (limit->has_run_out || !lease_take_change(lease))
        return;
    time_limit_stop(limit);
    if (lease_grant(lease)->ends_ns != NEVER)
        time_limit_start(limit, lease, NULL);
}

static void announce(const struct lease *lease)
{
    const struct grant *grant = lease_grant(lease);
    tell_program("the time limit of %s has run out for %s; SIGTERM now, SIGKILL in %s",
                 duration_text(grant->ends_ns - grant->started_ns).text, lease_id(lease),
                 duration_text(GRACE_NS).text);
}

/* A process that outlives the signal writes its history when it ends, which gives its true time. */
static void end_process(const struct time_limit *limit, struct lease *lease, int number,
                        bool with_descendants)
{
    struct sigaction action;
    if (sigaction(number, NULL, &action) < 0 || action.sa_handler == SIG_DFL)
        lease_log(lease, time_limit_outcome(limit, &(struct outcome){OUTCOME_SIGNALLED, number}));
    if (with_descendants)
        proc_signal_descendants(number);
    kill(getpid(), number);
}

int64_t time_limit_enforce(struct time_limit *limit, struct lease *lease, bool with_descendants)
{
    int64_t ends_ns = limit->preempted_ns ? limit->preempted_ns : monitor_ends_ns(lease);
    if (ends_ns != lease_grant(lease)->ends_ns)
        set_timer(limit, ends_ns);
    if (now_ns() < ends_ns)
        return ends_ns;
    if (!limit->has_run_out) {
        limit->has_run_out = true;
        if (!limit->preempted_ns) {
            announce(lease);
            lease_annotate(lease, "out of time", RECORD_TIMED_OUT);
        }
        end_process(limit, lease, SIGTERM, with_descendants);
    }
    if (now_ns() < ends_ns + GRACE_NS)
        return ends_ns + GRACE_NS;
    end_process(limit, lease, SIGKILL, with_descendants);
    return NEVER;
}

const struct outcome *time_limit_outcome(const struct time_limit *limit,
                                         const struct outcome *outcome)
{
    return limit->has_run_out && !limit->preempted_ns ? &timed_out : outcome;
}
