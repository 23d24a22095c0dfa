#include "job/sampler.h"

#include "base/units.h"
#include "driver/probe.h"
#include "job/say.h"
#include "lease/measure.h"

#define SLOWEST_NS (30 * SECOND)

int64_t sampler_begin(const struct grant *grant)
{
    return grant->started_ns + (terms_have_promise(&grant->terms) ? SECOND / 2 : 2 * SECOND);
}

static bool is_news(struct outcome *outcome, enum usage_event event)
{
    bool is_known = outcome->events & event;
    outcome->events |= event;
    return !is_known;
}

int64_t sampler_take(struct lease *lease, struct outcome *outcome)
{
    struct usage_summary usage = lease_usage(lease);
    struct measurement seen = lease_measure(lease, 2 * SECOND);
    probe_stop();
    outcome->peak_bytes = MAX(outcome->peak_bytes, seen.bytes);
    if (seen.promise_bytes && is_news(outcome, USAGE_OVERRAN))
        complain("the job has %s, past its --vram of %s, where the limit cannot be enforced; "
                 "its neighbours may run out of memory",
                 size_text(seen.bytes).text, size_text(seen.promise_bytes).text);
    if (*seen.stray.text && is_news(outcome, USAGE_STRAYED))
        complain("%s, outside the job's lease; let it keep the job's CUDA_ and GPULEASE_ variables",
                 seen.stray.text);
    /* Less often as the job gets older, and seldom once the hook counts all that NVML sees. */
    bool is_counted = usage.contexts && usage.bytes >= seen.bytes;
    int64_t age_ns = now_ns() - lease_grant(lease)->started_ns;
    return now_ns() + (is_counted ? SLOWEST_NS : MIN(age_ns / 2, SLOWEST_NS));
}

void sampler_conclude(const struct lease *lease, struct outcome *outcome)
{
    const struct grant *grant = lease_grant(lease);
    bool has_failed =
        outcome->kind == OUTCOME_SIGNALLED || (outcome->kind == OUTCOME_EXITED && outcome->status);
    *outcome = lease_outcome(lease, outcome);
    if (!has_failed || !(outcome->events & USAGE_MET_LIMIT) || !terms_have_promise(&grant->terms))
        return;
    if (grant->grows) {
        complain("the job failed after it needed %s, which its GPU could not give it",
                 size_text(outcome->wanted_bytes).text);
        return;
    }
    complain(
        "the job failed after meeting its --vram limit of %s, of which each process's CUDA "
        "context takes about 0.5 GiB; ask for more",
        size_text(terms_promise(&grant->terms, &grant->machine.gpus[gpuset_first(grant->gpus)]))
            .text);
}
