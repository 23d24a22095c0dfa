#include "policy/rules.h"

#include "policy/reservation.h"

/* A user who has waiters. They lie together in world->waiters, in the order of their queue. */
struct user {
    uid_t uid;
    gpuset held;
    int64_t served_ns;
    int next, end;
    bool
        is_held_back; /* an earlier waiter of theirs needs all that the limit for one user allows */
};

struct pass {
    struct world *world;
    struct allocation allocation;
    struct user *users;
    int user_count;
    /* The last waiter of each class that could not start: a hash table of class_slots places. */
    struct waiter **stuck;
    size_t class_slots;
    gpuset polled;
    bool someone_starts, someone_reserves;
    int turn;
};

static int compare_waiters(const void *left, const void *right)
{
    const struct waiter *a = *(struct waiter *const *)left, *b = *(struct waiter *const *)right;
    if (a->uid != b->uid)
        return COMPARE(a->uid, b->uid);
    if (a->terms.priority != b->terms.priority)
        return COMPARE(b->terms.priority, a->terms.priority);
    return COMPARE(a->arrived_ns, b->arrived_ns);
}

/* The GPUs of the user's leases that had started by that time. */
static gpuset held_by(const struct world *world, uid_t uid, int64_t time_ns)
{
    gpuset held = 0;
    for (int i = 0; i < world->holder_count; i++)
        if (world->holders[i].uid == uid && world->holders[i].started_ns <= time_ns)
            held |= world->holders[i].gpus;
    return held;
}

static struct user describe_user(const struct world *world, int first)
{
    struct user user = {.uid = world->waiters[first]->uid, .next = first, .end = first};
    while (user.end < world->waiter_count && world->waiters[user.end]->uid == user.uid)
        user.end++;
    user.held = held_by(world, user.uid, NEVER);
    for (int i = 0; i < world->served_count; i++)
        if (world->served[i].uid == user.uid)
            user.served_ns = MAX(user.served_ns, world->served[i].at_ns);
    return user;
}

static bool goes_before(const struct world *world, const struct user *a, const struct user *b)
{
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

/* Narrows `open` so that any choice from it takes at most `allowance` GPUs beyond `taken`. */
static gpuset within(const struct pass *pass, struct waiter *waiter, gpuset open, gpuset taken,
                     int allowance, enum obstacle obstacle)
{
    gpuset fresh = open & ~taken;
    int wanted = MAX(waiter->verdict.needs, waiter->terms.most);
    if (MIN(gpuset_count(fresh), wanted) <= allowance)
        return open;
    gpuset allowed =
        allowance > 0 ? fit_choose(pass->world, &pass->allocation, waiter, fresh, allowance) : 0;
    waiter->verdict.blocked[obstacle] |= fresh & ~allowed;
    return (open & taken) | allowed;
}

/* Sorts the waiter's pool by obstacle, and returns what has none. */
static gpuset find_open(const struct pass *pass, const struct user *user, struct waiter *waiter)
{
    const struct world *world = pass->world;
    gpuset *blocked = waiter->verdict.blocked;
    for_each_gpu(g, waiter->pool & world->in_service) {
        enum obstacle obstacle = fit_obstacle(world, &pass->allocation, waiter, g);
        blocked[!obstacle && user->is_held_back ? OBSTACLE_RESERVED : obstacle] |= gpuset_of(g);
    }
    /* In this order, since every GPU without a lease is new to the user too. */
    gpuset open = within(pass, waiter, blocked[NO_OBSTACLE], pass->allocation.leased,
                         fit_spare(world, &pass->allocation), OBSTACLE_LEAVE_FREE);
    open = within(pass, waiter, open, user->held,
                  world->policy.most_per_user - gpuset_count(user->held), OBSTACLE_USER_LIMIT);
    return blocked[NO_OBSTACLE] = open;
}

static void start(struct pass *pass, struct user *user, struct waiter *waiter, gpuset open)
{
    struct verdict *verdict = &waiter->verdict;
    int count = MAX(verdict->needs, MIN(waiter->terms.most, gpuset_count(open)));
    verdict->kind = VERDICT_START;
    verdict->gpus = fit_choose(pass->world, &pass->allocation, waiter, open, count);
    allocation_add(&pass->allocation, pass->world, &waiter->terms, verdict->gpus);
    pass->someone_starts = true;
    user->held |= verdict->gpus;
    user->served_ns = pass->world->now_ns + pass->turn;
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
           !is_over_limit(world, waiter, held_by(world, waiter->uid, halfway_ns), open);
}

static void hold_back(struct pass *pass, struct user *user, struct waiter *waiter, gpuset open)
{
    struct verdict *verdict = &waiter->verdict;
    bool limited = is_over_limit(pass->world, waiter, user->held, open);
    reservation_decide(pass->world, &pass->allocation, waiter, open,
                       !pass->someone_reserves && !limited && !user->is_held_back);
    /* Storing a new round would put it first, ahead of one that has yet to claim its GPUs. */
    if (pass->someone_starts && !reservation_is_active(pass->world, &waiter->reservation))
        verdict->reservation.since_ns = 0;
    user->is_held_back |= limited && should_hold_user_back(pass->world, waiter, open);
    pass->someone_reserves |= verdict->kind == VERDICT_RESERVE;
    pass->allocation.reserved |= verdict->gpus;

    verdict->polls = verdict->kind == VERDICT_RESERVE || (waiter->pool & ~pass->polled);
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
    gpuset open = find_open(pass, user, waiter);
    if (gpuset_count(open) >= verdict->needs) {
        start(pass, user, waiter, open);
    } else {
        hold_back(pass, user, waiter, open);
        *stuck = waiter;
    }
}

/* A waiter that reserves stays first, whoever's turn it would be. Only the front of a class counts,
 * since others may read no further. Returns that waiter, if there is one. */
static struct waiter *consider_reserver(struct pass *pass)
{
    struct waiter *reserver = NULL;
    struct user *owner = NULL;
    for (struct user *user = pass->users; user < pass->users + pass->user_count; user++) {
        for (int i = user->next; i < user->end; i++) {
            struct waiter *waiter = pass->world->waiters[i];
            struct waiter **front = find_blocked_front(pass, waiter->request_class);
            if (waiter->unresponsive || *front)
                continue;
            *front = waiter;
            /* The latest round wins: it began when the earlier ones were reserving nothing. */
            if (reservation_is_active(pass->world, &waiter->reservation) &&
                (!reserver || waiter->reservation.since_ns > reserver->reservation.since_ns)) {
                reserver = waiter;
                owner = user;
            }
        }
    }
    memset(pass->stuck, 0, pass->class_slots * sizeof(struct waiter *));
    if (reserver)
        consider(pass, owner, reserver);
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

int rules_decide(struct world *world, struct gpulease_error *error)
{
    size_t count = (size_t)world->waiter_count;
    if (!count)
        return 0;
    auto_free struct user *users = malloc(count * sizeof *users);
    auto_free struct waiter **stuck = calloc(2 * count, sizeof(struct waiter *));
    if (!users || !stuck)
        return fail_memory(error);

    struct pass pass = {.world = world, .users = users, .stuck = stuck, .class_slots = 2 * count};
    for (int i = 0; i < world->holder_count; i++)
        allocation_add(&pass.allocation, world, &world->holders[i].terms, world->holders[i].gpus);
    qsort(world->waiters, count, sizeof(struct waiter *), compare_waiters);
    for (int first = 0; first < world->waiter_count; first = users[pass.user_count++].end)
        users[pass.user_count] = describe_user(world, first);

    const struct waiter *reserver = consider_reserver(&pass);
    for (int i = 0; i < pass.user_count; i++)
        skip_inert(&pass, &users[i], reserver);
    for (struct user *user; (user = next_user(&pass));) {
        consider(&pass, user, world->waiters[user->next++]);
        skip_inert(&pass, user, reserver);
    }
    return 0;
}
