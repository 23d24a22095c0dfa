/* What a keeper does while it holds its lease. */
#include "base/units.h"
#include "driver/probe.h"
#include "job/internal.h"
#include "job/sampler.h"
#include "job/say.h"
#include "lease/held.h"
#include "lease/monitor.h"

#define FIRST_MAINTENANCE_NS (100 * MILLISECOND)
#define MAINTENANCE_NS SECOND

void keeper_adopt(struct keeper *keeper, struct lease *lease)
{
    const struct grant *grant = lease_grant(lease);
    keeper->lease = lease;
    keeper->state = KEEPER_GRANTED;
    keeper->maintain_ns = grant->started_ns + FIRST_MAINTENANCE_NS;
    keeper->measure_ns = keeper->options.mode == KEEPER_HOLD ? NEVER : sampler_begin(grant);
}

void keeper_settle(struct keeper *keeper)
{
    keeper->state = KEEPER_HOLDING;
    if (keeper->options.on_grant)
        keeper->options.on_grant(lease_grant(keeper->lease), keeper->options.context);
    lease_settle(keeper->lease);
    probe_stop();
}

void keeper_end_early(struct keeper *keeper, enum outcome_kind kind)
{
    const struct grant *grant = lease_grant(keeper->lease);
    keeper->state = KEEPER_ENDING;
    /* Running out of time is how a hold is meant to end. */
    keeper->result.outcome.kind =
        kind == OUTCOME_TIMED_OUT && keeper->options.mode == KEEPER_HOLD ? OUTCOME_RELEASED : kind;
    workers_terminate(&keeper->workers);
    if (kind == OUTCOME_TIMED_OUT)
        say("the time limit of %s has run out; SIGTERM now, SIGKILL in %s",
            duration_text(grant->ends_ns - grant->started_ns).text, duration_text(GRACE_NS).text);
    else
        say("%s was cancelled", lease_id(keeper->lease));
}

void keeper_maintain(struct keeper *keeper)
{
    keeper->maintain_ns = now_ns() + MAINTENANCE_NS;
    keeper_call_on_check(keeper, false);
    if (now_ns() >= keeper->shed_ns && keeper->workers.running) {
        workers_shed_fds(&keeper->workers, STDOUT_FILENO);
        keeper->shed_ns = NEVER;
    }
    if (now_ns() >= keeper->measure_ns && keeper->workers.kill_ns == NEVER)
        keeper->measure_ns = sampler_take(keeper->lease, &keeper->result.outcome);
    if (!lease_maintain(keeper->lease) && keeper->state != KEEPER_ENDING)
        keeper_end_early(keeper, OUTCOME_CANCELLED);
    struct monitor_report report = monitor_step(keeper->lease);
    keeper->maintain_ns = MIN(keeper->maintain_ns, report.next_ns);
    if (*report.news)
        say("%s", report.news);
    if (report.must_end) {
        keeper->state = KEEPER_ENDING;
        workers_terminate(&keeper->workers);
    }
}

int64_t keeper_time_limit_ns(const struct keeper *keeper)
{
    return keeper->state == KEEPER_HOLDING ? monitor_ends_ns(keeper->lease) : NEVER;
}
