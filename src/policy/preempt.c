#include "policy/preempt.h"

struct candidate {
    struct holder *holder;
    enum park_cause cause;
    int rank;      /* victims of a lower rank are taken first */
    int user_gpus; /* how many its user holds, if the cause is fairness */
    bool is_admitted, is_victim;
};

struct plan {
    struct world *world;
    struct waiter waiter; /* a copy, whose verdict each trial overwrites */
    /* These have all but the candidates. */
    struct occupancy base;
    struct standing standing;
    struct candidate *candidates;
    int count;
    bool is_for_first_gpu; /* the waiter's user holds none, and it asks for one */
};

/* The GPUs that count against the user, and that they are not about to lose. */
static gpuset kept_by(const struct world *world, uid_t uid)
{
    gpuset gpus = 0;
    for (const struct holder *holder = world->holders;
         holder < world->holders + world->holder_count; holder++)
        if (holder->uid == uid && !holder->yielding.is_preemptible && !holder->cause &&
            holder->yielding.how != YIELDS_ALREADY)
            gpus |= holder->gpus;
    return gpus;
}

static bool is_idle(const struct yielding *yielding, int64_t time_ns)
{
    return yielding->idle_at_ns && time_ns >= yielding->idle_at_ns;
}

static bool has_had_its_run(const struct yielding *yielding, const struct policy *policy,
                            int64_t time_ns)
{
    return policy->preempts_fairly && time_ns - yielding->resumed_ns >= policy->min_run_ns;
}

bool preempt_may_choose(const struct yielding *yielding, const struct policy *policy,
                        int64_t time_ns)
{
    if (yielding->how != YIELDS_BY_PARKING)
        return yielding->how == YIELDS_BY_ENDING;
    return yielding->is_preemptible || yielding->grows || is_idle(yielding, time_ns) ||
           has_had_its_run(yielding, policy, time_ns);
}

static enum park_cause find_cause(const struct world *world, const struct holder *holder,
                                  const struct waiter *waiter)
{
    const struct yielding *yielding = &holder->yielding;
    bool can_park = yielding->how == YIELDS_BY_PARKING;
    if (holder->cause || yielding->how == YIELDS_NEVER || !(holder->gpus & waiter->pool))
        return CAUSE_NONE;
    if (yielding->how == YIELDS_ALREADY)
        return CAUSE_UNDER_WAY;
    if (can_park && is_idle(yielding, world->now_ns))
        return CAUSE_IDLE;
    /* Were this one to need more too, both would wait inside CUDA, where neither can be parked. */
    if (can_park && yielding->grows && waiter->extends && !waiter->can_rerun &&
        yielding->is_preemptible == waiter->is_preemptible)
        return CAUSE_GROWTH;
    if (waiter->is_preemptible)
        return CAUSE_NONE;
    if (yielding->is_preemptible)
        return CAUSE_PREEMPTIBLE;
    bool is_fair =
        holder->uid != waiter->uid && has_had_its_run(yielding, &world->policy, world->now_ns);
    return can_park && is_fair ? CAUSE_FAIR : CAUSE_NONE;
}

static void add_holder(const struct plan *plan, const struct holder *holder,
                       struct occupancy *occupancy, struct standing *standing)
{
    occupancy_add(occupancy, plan->world, &holder->terms, holder->gpus,
                  holder->yielding.is_preemptible);
    if (holder->uid == plan->waiter.uid && !holder->yielding.is_preemptible)
        standing->held |= holder->gpus;
}

/* What would be open to the waiter if the victims had left. */
static gpuset try_victims(struct plan *plan, struct occupancy *occupancy)
{
    struct standing standing = plan->standing;
    *occupancy = plan->base;
    for (const struct candidate *each = plan->candidates; each < plan->candidates + plan->count;
         each++) {
        const struct holder *holder = each->holder;
        if (!each->is_victim) {
            add_holder(plan, holder, occupancy, &standing);
            continue;
        }
        /* The memory that it has beyond its promise would be free too. */
        int g = gpuset_first(holder->gpus);
        int64_t excess_bytes =
            holder->yielding.bytes - terms_promise(&holder->terms, &plan->world->machine.gpus[g]);
        occupancy->all.leaving_bytes[g] += MAX(excess_bytes, 0);
        /* A reserver closes shared GPUs, which must not shield them from a user who has none. */
        if (each->cause == CAUSE_FAIR && plan->is_for_first_gpu)
            occupancy->firm.reserved = occupancy->all.reserved &=
                ~holder->gpus | occupancy->awaited;
    }
    return occupancy_find_open(occupancy, plan->world, standing, &plan->waiter);
}

static bool victims_suffice(struct plan *plan)
{
    struct occupancy occupancy;
    return gpuset_count(try_victims(plan, &occupancy)) >= plan->waiter.verdict.needs;
}

/* Makes victims of the admitted candidates up to this rank, and of no others. */
static void take_all(struct plan *plan, int rank)
{
    for (struct candidate *each = plan->candidates; each < plan->candidates + plan->count; each++)
        each->is_victim = each->is_admitted && each->rank <= rank;
}

/* A user must be left with as many GPUs as the waiter's user then has, or the two would park each
 * other in turn. So of each user's leases only the first few may be taken, on GPUs where that
 * helps. */
static void limit_fairness(struct plan *plan, int waiter_gpus)
{
    struct occupancy occupancy;
    take_all(plan, INT_MAX);
    try_victims(plan, &occupancy);
    gpuset clearable = fit_open(plan->world, &occupancy.all, &plan->waiter);
    for (struct candidate *each = plan->candidates; each < plan->candidates + plan->count; each++) {
        if (each->cause != CAUSE_FAIR)
            continue;
        gpuset lost = each->holder->gpus;
        for (const struct candidate *other = plan->candidates; other < each; other++)
            if (other->cause == CAUSE_FAIR && other->is_admitted &&
                other->holder->uid == each->holder->uid)
                lost |= other->holder->gpus;
        each->is_admitted =
            each->holder->gpus & clearable && each->user_gpus - gpuset_count(lost) >= waiter_gpus;
    }
}

static bool take_one(struct plan *plan, int rank)
{
    take_all(plan, -1);
    for (struct candidate *each = plan->candidates; each < plan->candidates + plan->count; each++) {
        each->is_victim = each->is_admitted && each->rank <= rank;
        if (each->is_victim && victims_suffice(plan))
            return true;
        each->is_victim = false;
    }
    return false;
}

static int count_victims_on(const struct plan *plan, int g)
{
    int count = 0;
    for (const struct candidate *each = plan->candidates; each < plan->candidates + plan->count;
         each++)
        count +=
            each->is_victim && each->cause != CAUSE_UNDER_WAY && gpuset_has(each->holder->gpus, g);
    return count;
}

/* Spares the victims on these GPUs, or else this one, if the rest suffice. */
static void try_sparing(struct plan *plan, gpuset gpus, const struct candidate *only)
{
    for (struct candidate *each = plan->candidates; each < plan->candidates + plan->count; each++) {
        each->is_admitted = each->is_victim;
        each->is_victim &= each != only && !(each->holder->gpus & gpus);
    }
    if (!victims_suffice(plan))
        take_all(plan, INT_MAX);
}

/* Spares whole GPUs, those with the most victims and the highest rank first. Then single victims,
 * smallest first, which leaves the fewest. */
static void minimize_victims(struct plan *plan)
{
    for (gpuset tried = 0, worst;; tried |= worst) {
        int most = 0;
        worst = 0;
        for (int i = plan->count - 1; i >= 0; i--) {
            const struct candidate *each = &plan->candidates[i];
            gpuset gpus = each->holder->gpus & ~tried;
            int count = each->is_victim && gpus ? count_victims_on(plan, gpuset_first(gpus)) : 0;
            worst = count > most ? gpuset_of(gpuset_first(gpus)) : worst;
            most = MAX(most, count);
        }
        if (!worst)
            break;
        try_sparing(plan, worst, NULL);
    }
    for (int rank = plan->candidates[plan->count - 1].rank; rank >= 0; rank--)
        for (struct candidate *each = plan->candidates; each < plan->candidates + plan->count;
             each++)
            if (each->is_victim && each->rank == rank)
                try_sparing(plan, 0, each);
}

static bool choose_victims(struct plan *plan)
{
    for (int rank = 0; rank <= plan->candidates[plan->count - 1].rank; rank++) {
        take_all(plan, rank);
        if (!victims_suffice(plan))
            continue;
        /* Where some are leaving already, one more victim may be more than is needed. */
        if (plan->candidates[0].cause == CAUSE_UNDER_WAY || !take_one(plan, rank)) {
            take_all(plan, rank);
            minimize_victims(plan);
        }
        return true;
    }
    return false;
}

static int compare_candidates(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    if (a->rank != b->rank)
        return COMPARE(a->rank, b->rank);
    if (a->cause != b->cause)
        return COMPARE(a->cause, b->cause);
    if (a->user_gpus != b->user_gpus)
        return COMPARE(b->user_gpus, a->user_gpus);
    if (a->holder->yielding.bytes != b->holder->yielding.bytes)
        return COMPARE(a->holder->yielding.bytes, b->holder->yielding.bytes);
    return COMPARE(b->holder->started_ns, a->holder->started_ns);
}

/* Those who have agreed come before those who have not, and parking before ending. */
static int rank_of(const struct holder *holder, enum park_cause cause)
{
    if (cause == CAUSE_UNDER_WAY || cause >= CAUSE_GROWTH)
        return cause == CAUSE_UNDER_WAY ? 0 : 3;
    return holder->yielding.how == YIELDS_BY_ENDING ? 2 : 1;
}

static void find_candidates(struct plan *plan)
{
    struct world *world = plan->world;
    int waiter_gpus = gpuset_count(kept_by(world, plan->waiter.uid) | plan->standing.held) +
                      plan->waiter.verdict.needs;
    plan->is_for_first_gpu = waiter_gpus == 1;
    for (struct holder *holder = world->holders; holder < world->holders + world->holder_count;
         holder++) {
        enum park_cause cause = find_cause(world, holder, &plan->waiter);
        int user_gpus = cause == CAUSE_FAIR ? gpuset_count(kept_by(world, holder->uid)) : 0;
        if (cause && (cause != CAUSE_FAIR || user_gpus > waiter_gpus))
            plan->candidates[plan->count++] = (struct candidate){
                holder, cause, rank_of(holder, cause), user_gpus, .is_admitted = true};
        else
            add_holder(plan, holder, &plan->base, &plan->standing);
    }
    qsort(plan->candidates, (size_t)plan->count, sizeof *plan->candidates, compare_candidates);
    if (plan->count && plan->candidates[plan->count - 1].cause == CAUSE_FAIR)
        limit_fairness(plan, waiter_gpus);
}

bool preempt_plan(struct world *world, const struct occupancy *starts, struct standing standing,
                  struct waiter *waiter)
{
    auto_free struct candidate *candidates =
        malloc((size_t)world->holder_count * sizeof *candidates);
    struct plan plan = {world, *waiter, *starts, standing, candidates};
    if (!candidates)
        return false;
    find_candidates(&plan);
    if (!plan.count || !choose_victims(&plan))
        return false;

    struct occupancy occupancy;
    struct verdict *verdict = &waiter->verdict;
    gpuset open = try_victims(&plan, &occupancy);
    verdict->kind = VERDICT_PREEMPT;
    verdict->gpus = fit_choose(world, &occupancy.all, waiter, open, verdict->needs);
    for (const struct candidate *each = candidates; each < candidates + plan.count; each++) {
        if (!each->is_victim)
            continue;
        each->holder->cause = each->cause;
        each->holder->yields_to = waiter;
        verdict->vacated |= each->holder->gpus;
    }
    return true;
}
