#include "policy/rules.h"

#include "policy/preempt.h"
#include "policy/reservation.h"

/* A user's waiters of one tier. They lie together in world->waiters, in their queue's order. */
struct user {
    uid_t uid;
    int tier;
    gpuset held, started; /* all that counts against them, and the part of it from this pass */
    int64_t served_ns;
    int next, end;
    bool is_held_back; /* an earlier waiter of theirs needs all that one user may have */
};

struct pass {
    struct world *world;
    struct occupancy occupancy;
    struct occupancy starts; /* without the holders; kept only if one of them may yield */
    bool someone_yields;
    struct user *users;
    int user_count;
    /* The last waiter of each class that could not start: a hash table of class_slots places. */
    struct waiter **stuck;
    size_t class_slots;
    gpuset polled;
    bool someone_starts, someone_reserves;
    int turn;
};

enum tier {
    TIER_GROWING,
    TIER_RESUMING,
    TIER_NEW,
    TIER_COUNT
};

/* What is preemptible comes after all else, and within each kind the jobs that have started come
 * first. */
static int tier_of(const struct waiter *waiter)
{
    return TIER_COUNT * waiter->is_preemptible + (waiter->extends   ? TIER_GROWING
                                                  : waiter->resumes ? TIER_RESUMING
                                                                    : TIER_NEW);
}

static int compare_waiters(const void *left, const void *right)
{
    const struct waiter *a = *(struct waiter *const *)left, *b = *(struct waiter *const *)right;
    if (tier_of(a) != tier_of(b))
        return COMPARE(tier_of(a), tier_of(b));
    if (a->uid != b->uid)
        return COMPARE(a->uid, b->uid);
    if (a->terms.priority != b->terms.priority)
        return COMPARE(b->terms.priority, a->terms.priority);
    return COMPARE(a->arrived_ns, b->arrived_ns);
}

/* The GPUs of its user's leases that had started by that time. Preemptible leases count only in the
 * order among preemptible waiters. */
static gpuset held_by(const struct world *world, const struct waiter *waiter, int64_t time_ns)
{
    gpuset held = 0;
    for (const struct holder *holder = world->holders;
         holder < world->holders + world->holder_count; holder++)
        if (holder->uid == waiter->uid && holder->started_ns <= time_ns &&
            (waiter->is_preemptible || !holder->yielding.is_preemptible))
            held |= holder->gpus;
    return held;
}

static struct user describe_user(const struct world *world, int first)
{
    struct user user = {world->waiters[first]->uid, tier_of(world->waiters[first]), .next = first,
                        .end = first};
    while (user.end < world->waiter_count && world->waiters[user.end]->uid == user.uid &&
           tier_of(world->waiters[user.end]) == user.tier)
        user.end++;
    user.held = held_by(world, world->waiters[first], NEVER);
    for (int i = 0; i < world->served_count; i++)
        if (world->served[i].uid == user.uid)
            user.served_ns = MAX(user.served_ns, world->served[i].at_ns);
    return user;
}

static bool goes_before(const struct world *world, const struct user *a, const struct user *b)
{
    if (a->tier != b->tier)
        return a->tier < b->tier;
    if (gpuset_count(a->held) != gpuset_count(b->held))
        return gpuset_count(a->held) < gpuset_count(b->held);
    if (a->served_ns != b->served_ns)
        return a->served_ns < b->served_ns;
    return world->waiters[a->next]->arrived_ns < world->waiters[b->next]->arrived_ns;
}

static struct user *next_user(const struct pass *pass)
{
    struct user *next = NULL;
    for (struct user *user = pass->users; user < pass->users + pass->user_count; user++)
        if (user->next < user->end && (!next || goes_before(pass->world, user, next)))
            next = user;
    return next;
}

/* Counts the waiter's GPUs as its own from here on. */
static void book(struct pass *pass, struct user *user, const struct waiter *waiter)
{
    gpuset gpus = waiter->verdict.gpus;
    occupancy_add(&pass->occupancy, pass->world, &waiter->terms, gpus, waiter->is_preemptible);
    if (pass->someone_yields)
        occupancy_add(&pass->starts, pass->world, &waiter->terms, gpus, waiter->is_preemptible);
    for (struct user *same = user; same < pass->users + pass->user_count; same++) {
        same->held |= same->uid == user->uid ? gpus : 0;
        same->started |= same->uid == user->uid ? gpus : 0;
    }
    user->served_ns = pass->world->now_ns + pass->turn;
}

static void start(struct pass *pass, struct user *user, struct waiter *waiter, gpuset open)
{
    struct verdict *verdict = &waiter->verdict;
    int count = MAX(verdict->needs, MIN(waiter->terms.most, gpuset_count(open)));
    verdict->kind = VERDICT_START;
    verdict->gpus = fit_choose(pass->world, &pass->occupancy.all, waiter, open, count);
    pass->someone_starts = true;
    book(pass, user, waiter);
}

static bool preempt(struct pass *pass, struct user *user, struct waiter *waiter)
{
    struct occupancy *occupancy = &pass->occupancy;
    if (!pass->someone_yields || !waiter->may_preempt)
        return false;
    occupancy_reserve(&pass->starts, occupancy->all.reserved);
    pass->starts.awaited = occupancy->awaited;
    if (!preempt_plan(pass->world, &pass->starts,
                      (struct standing){user->started, user->is_held_back}, waiter))
        return false;
    book(pass, user, waiter);
    occupancy_reserve(occupancy, waiter->verdict.gpus);
    occupancy->awaited |= waiter->verdict.gpus;
    waiter->verdict.polls = true;
    return true;
}

/* Whether the waiter cannot start until some of its user's leases on `held` have ended. */
static bool is_over_limit(const struct world *world, const struct waiter *waiter, gpuset held,
                          gpuset open)
{
    return gpuset_count(held & ~open) + waiter->verdict.needs > world->policy.most_per_user;
}

/* Reserving is no use to a waiter that is over its user's limit. It holds that user's later
 * waiters back instead, unless leases that have run for half its wait are enough to stop it: those
 * may never end. */
static bool should_hold_user_back(const struct world *world, const struct waiter *waiter,
                                  gpuset open)
{
    int64_t halfway_ns = waiter->arrived_ns + (world->now_ns - waiter->arrived_ns) / 2;
    return world->policy.keep_ns &&
           !is_over_limit(world, waiter, held_by(world, waiter, halfway_ns), open);
}

static void reserve(struct pass *pass, struct user *user, struct waiter *waiter, gpuset open)
{
    struct verdict *verdict = &waiter->verdict;
    const struct allocation *firm = &pass->occupancy.firm;
    /* A GPU that has only preemptible leases is as good as free, and is kept like a free one. */
    if (pass->someone_yields && waiter->may_preempt)
        open = occupancy_find_open(&(struct occupancy){*firm, *firm, pass->occupancy.awaited},
                                   pass->world, (struct standing){user->held, user->is_held_back},
                                   waiter);
    bool limited = is_over_limit(pass->world, waiter, user->held, open);
    reservation_decide(pass->world, firm, waiter, open,
                       !pass->someone_reserves && !limited && !user->is_held_back);
    /* Storing a new round would put it first, ahead of one that has yet to claim its GPUs. */
    if (pass->someone_starts && !reservation_is_active(pass->world, &waiter->reservation))
        verdict->reservation.since_ns = 0;
    user->is_held_back |= limited && should_hold_user_back(pass->world, waiter, open);
    pass->someone_reserves |= verdict->kind == VERDICT_RESERVE;
    occupancy_reserve(&pass->occupancy, verdict->gpus);
}

static void hold_back(struct pass *pass, struct user *user, struct waiter *waiter, gpuset open)
{
    /* Nothing new may take the memory for which a running job waits. */
    if (waiter->extends) {
        occupancy_reserve(&pass->occupancy, waiter->pool);
        pass->occupancy.awaited |= waiter->pool;
    } else if (!waiter->is_preemptible)
        reserve(pass, user, waiter, open);
    waiter->verdict.polls =
        waiter->verdict.kind == VERDICT_RESERVE || (waiter->pool & ~pass->polled);
    pass->polled |= waiter->pool;
}

static struct waiter **find_blocked_front(const struct pass *pass, uint64_t request_class)
{
    size_t slot = request_class % pass->class_slots;
    while (pass->stuck[slot] && pass->stuck[slot]->request_class != request_class)
        slot = (slot + 1) % pass->class_slots;
    return &pass->stuck[slot];
}

static void consider(struct pass *pass, struct user *user, struct waiter *waiter)
{
    struct verdict *verdict = &waiter->verdict;
    struct waiter **stuck = find_blocked_front(pass, waiter->request_class);
    *verdict = (struct verdict){.needs = fit_needs(pass->world, waiter),
                                .turn = pass->turn++,
                                .reservation = waiter->reservation};
    if (waiter->unresponsive) {
        verdict->kind = VERDICT_UNRESPONSIVE;
        return;
    }
    if (*stuck) {
        /* It fits no better than the last of its class. If it reserved while that one lets others
         * pass, nobody could pass. */
        memcpy(verdict->blocked, (*stuck)->verdict.blocked, sizeof verdict->blocked);
        verdict->behind = (*stuck)->verdict.behind + 1;
        *stuck = waiter;
        return;
    }
    gpuset open = occupancy_find_open(&pass->occupancy, pass->world,
                                      (struct standing){user->held, user->is_held_back}, waiter);
    if (gpuset_count(open) >= verdict->needs) {
        start(pass, user, waiter, open);
    } else if (!preempt(pass, user, waiter)) {
        hold_back(pass, user, waiter, open);
        *stuck = waiter;
    }
}

/* A waiter that reserves stays first among new requests, whoever's turn it would be. Only the front
 * of a class counts, since others may read no further. Returns that waiter, if there is one. */
static struct waiter *find_reserver(struct pass *pass, struct user **owner)
{
    struct waiter *reserver = NULL;
    for (struct user *user = pass->users; user < pass->users + pass->user_count; user++) {
        for (int i = user->next; i < user->end; i++) {
            struct waiter *waiter = pass->world->waiters[i];
            struct waiter **front = find_blocked_front(pass, waiter->request_class);
            if (waiter->unresponsive || user->tier != TIER_NEW || *front)
                continue;
            *front = waiter;
            /* The latest round wins: it began when the earlier ones were reserving nothing. */
            if (reservation_is_active(pass->world, &waiter->reservation) &&
                (!reserver || waiter->reservation.since_ns > reserver->reservation.since_ns)) {
                reserver = waiter;
                *owner = user;
            }
        }
    }
    memset(pass->stuck, 0, pass->class_slots * sizeof(struct waiter *));
    return reserver;
}

/* Deals with the waiters at the head of the user's queue that can change nothing. Others may not
 * have read them, so they must have no say in whose turn it is. */
static void skip_inert(struct pass *pass, struct user *user, const struct waiter *reserver)
{
    for (; user->next < user->end; user->next++) {
        struct waiter *waiter = pass->world->waiters[user->next];
        if (waiter == reserver)
            continue;
        if (!waiter->unresponsive && !*find_blocked_front(pass, waiter->request_class))
            return;
        consider(pass, user, waiter);
    }
}

/* Otherwise a waiter that goes earlier, and had no right to have the job parked, would take or
 * reserve its GPU, and one job after another would be parked in vain. */
static void note_vacated(struct world *world)
{
    memset(world->vacated_for, 0, sizeof world->vacated_for);
    for (int i = 0; i < world->waiter_count; i++)
        for_each_gpu(g, world->waiters[i]->unresponsive ? 0 : world->waiters[i]->vacated)
            world->vacated_for[g] = MAX(world->vacated_for[g], world->waiters[i]->request_class);
}

int rules_decide(struct world *world, struct gpulease_error *error)
{
    size_t count = (size_t)world->waiter_count;
    for (int i = 0; i < world->holder_count; i++)
        world->holders[i].cause = CAUSE_NONE;
    if (!count)
        return 0;
    auto_free struct user *users = malloc(count * sizeof *users);
    auto_free struct waiter **stuck = calloc(2 * count, sizeof(struct waiter *));
    if (!users || !stuck)
        return fail_memory(error);

    struct pass pass = {.world = world, .users = users, .stuck = stuck, .class_slots = 2 * count};
    for (const struct holder *holder = world->holders;
         holder < world->holders + world->holder_count; holder++) {
        occupancy_add(&pass.occupancy, world, &holder->terms, holder->gpus,
                      holder->yielding.is_preemptible);
        pass.someone_yields |= holder->yielding.how != YIELDS_NEVER;
    }
    note_vacated(world);
    qsort(world->waiters, count, sizeof(struct waiter *), compare_waiters);
    for (int first = 0; first < world->waiter_count; first = users[pass.user_count++].end)
        users[pass.user_count] = describe_user(world, first);

    struct user *owner = NULL;
    struct waiter *reserver = find_reserver(&pass, &owner);
    for (struct user *user; (user = next_user(&pass)) && user->tier < TIER_NEW;)
        consider(&pass, user, world->waiters[user->next++]);
    if (reserver)
        consider(&pass, owner, reserver);
    for (int i = 0; i < pass.user_count; i++)
        skip_inert(&pass, &users[i], reserver);
    for (struct user *user; (user = next_user(&pass));) {
        consider(&pass, user, world->waiters[user->next++]);
        skip_inert(&pass, user, reserver);
    }
    return 0;
}
