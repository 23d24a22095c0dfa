#include "model/audit.h"

#include "model/yield.h"

gpuset audit_leased(const struct site *site, uid_t uid)
{
    gpuset gpus = 0;
    for (int i = 0; i < site->world.holder_count; i++)
        if ((uid == SOMEONE || site->holders[i].uid == uid) &&
            !site->holders[i].yielding.is_preemptible)
            gpus |= site->holders[i].gpus;
    return gpus;
}

static bool respects_outsiders(const struct world *world, const struct waiter *waiter, int g)
{
    const struct gpu_usage *usage = &world->usage[g];
    if (waiter->terms.with_outsiders)
        return true;
    if (usage->outsiders && !(waiter->terms.share && usage->outsider_uid == waiter->uid))
        return false;
    return !usage->ending &&
           (world->now_ns >= usage->cooldown_until_ns || usage->cooldown_uid == waiter->uid);
}

static bool may_use(const struct site *site, const struct waiter *waiter, int g, bool preempts)
{
    const struct terms *terms = &waiter->terms;
    const struct gpu *gpu = &site->gpus[g];
    int leases = 1, most = terms->per_gpu ? terms->per_gpu : MAX_LEASES_PER_GPU;
    int64_t bytes = terms_promise(terms, gpu) + site->world.usage[g].outside_bytes;
    for (int i = 0; i < site->world.holder_count; i++) {
        const struct holder *holder = &site->holders[i];
        if (!gpuset_has(holder->gpus, g) || (preempts && holder->yielding.is_preemptible))
            continue;
        if (!holder->terms.share || !terms->share)
            return false;
        leases++;
        most = holder->terms.per_gpu ? MIN(most, holder->terms.per_gpu) : most;
        bytes += terms_promise(&holder->terms, gpu);
    }
    return gpuset_has(waiter->pool, g) && leases <= most &&
           (!terms_have_promise(terms) || bytes <= gpu->usable_bytes) &&
           respects_outsiders(&site->world, waiter, g);
}

/* Whether the limits let the user lease these GPUs as well, with `kept` counted as leased. */
static bool is_within_limits(const struct site *site, uid_t uid, gpuset gpus, gpuset kept)
{
    const struct world *world = &site->world;
    gpuset leased = audit_leased(site, SOMEONE);
    return gpuset_count(audit_leased(site, uid) | gpus) <= world->policy.most_per_user &&
           (!(gpus & ~leased) ||
            gpuset_count(world->in_service & ~(leased | gpus | kept)) >= world->policy.leave_free);
}

void audit_start(const struct site *site, const struct job *job)
{
    const struct terms *terms = &job->waiter.terms;
    int count = gpuset_count(job->gpus);
    REQUIRE(terms->least == ALL_GPUS || (count >= terms->least && count <= terms->most));
    REQUIRE(job->waiter.is_preemptible || is_within_limits(site, job->waiter.uid, job->gpus, 0));
    for_each_gpu(g, job->gpus)
        REQUIRE(may_use(site, &job->waiter, g, false));
}

void audit_yield(const struct site *site, const struct job *job)
{
    const struct waiter *successor = &job->successor->waiter;
    const struct world *world = &site->world;
    if (job->cause != CAUSE_FAIR) {
        REQUIRE(job->waiter.is_preemptible && !successor->is_preemptible);
        return;
    }
    int64_t resumed_ns = job->since_ns - (job->waiter.resumes ? yield_move_ns(job->bytes) : 0);
    REQUIRE(world->policy.preempts_fairly && !successor->is_preemptible);
    REQUIRE(world->now_ns - resumed_ns >= world->policy.min_run_ns);
    REQUIRE(gpuset_count(audit_leased(site, job->waiter.uid)) > successor->verdict.needs);
}

void audit_lanes(struct site *site)
{
    static struct verdict fronts[MOST_JOBS];
    site_decide(site, NULL, false);
    for (int i = 0; i < site->queue_count; i++) {
        /* What was vacated for a waiter is closed only to those who read that far. */
        if (site->queue[i]->waiter.vacated && !site->queue[i]->is_read) {
            site_decide(site, NULL, true);
            return;
        }
        fronts[i] = site->queue[i]->waiter.verdict;
    }
    site_decide(site, NULL, true);
    for (int i = 0; i < site->queue_count; i++) {
        const struct verdict *whole = &site->queue[i]->waiter.verdict;
        REQUIRE(whole->gpus == fronts[i].gpus && whole->polls == fronts[i].polls);
        REQUIRE(whole->kind == fronts[i].kind || whole->kind == VERDICT_UNRESPONSIVE);
    }
}

/* Takes the GPUs that cost least against the limits first. */
static int count_usable(const struct site *site, const struct waiter *waiter, gpuset kept)
{
    gpuset tiers[] = {audit_leased(site, waiter->uid), audit_leased(site, SOMEONE), waiter->pool};
    gpuset usable = 0, taken = 0;
    for_each_gpu(g, waiter->pool & ~kept)
        usable |= may_use(site, waiter, g, !waiter->is_preemptible) ? gpuset_of(g) : 0;
    if (waiter->is_preemptible)
        return gpuset_count(usable);
    for (int tier = 0; tier < LENGTH(tiers); tier++)
        for_each_gpu(g, tiers[tier] & usable & ~taken)
            if (is_within_limits(site, waiter->uid, taken | gpuset_of(g), kept))
                taken |= gpuset_of(g);
    return gpuset_count(taken);
}

/* Whether a waiter that goes earlier in the same user's queue is over that user's limit. */
static bool is_behind_limited(const struct site *site, const struct waiter *waiter)
{
    int held = gpuset_count(audit_leased(site, waiter->uid));
    for (int i = 0; i < site->queue_count; i++) {
        const struct waiter *other = &site->queue[i]->waiter;
        if (other->uid == waiter->uid && other->verdict.turn < waiter->verdict.turn &&
            held + other->verdict.needs > site->world.policy.most_per_user)
            return true;
    }
    return false;
}

gpuset audit_idle(const struct site *site)
{
    const struct waiter *keeper = NULL;
    gpuset awaited = 0;
    for (int i = 0; i < site->queue_count; i++) {
        const struct waiter *waiter = &site->queue[i]->waiter;
        awaited |= waiter->unresponsive ? 0 : waiter->vacated;
        awaited |= waiter->verdict.kind == VERDICT_PREEMPT ? waiter->verdict.gpus : 0;
        if (waiter->verdict.kind == VERDICT_RESERVE) {
            REQUIRE(!keeper && gpuset_count(waiter->verdict.gpus) <= waiter->verdict.needs);
            keeper = waiter;
        }
    }
    gpuset kept = keeper ? keeper->verdict.gpus : 0;
    for (int i = 0; i < site->queue_count; i++) {
        const struct waiter *waiter = &site->queue[i]->waiter;
        gpuset closed =
            awaited | (waiter->is_preemptible || (keeper && waiter == keeper) ? 0 : kept);
        REQUIRE(waiter->unresponsive || waiter->verdict.kind == VERDICT_PREEMPT ||
                count_usable(site, waiter, closed) < waiter->verdict.needs ||
                is_behind_limited(site, waiter));
    }
    return kept;
}
