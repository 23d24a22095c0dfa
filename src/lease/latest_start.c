#include "lease/latest_start.h"

#include "lease/lease.h"
#include "policy/fit.h"

/* From the end of a time limit until the next job has the GPU. */
#define HANDOVER_NS (GRACE_NS + 5 * SECOND)
/* A sum of limits that comes to more than this counts as no bound, and so cannot overflow. */
#define HORIZON_NS (3650 * DAY)

/* The waiters that may be served before the one in question. */
struct rivals {
    int count;
    int64_t total_ns;  /* of their time limits; may be NEVER */
    bool take_several; /* one of them may take, or keep idle, more than one GPU */
    bool reach_beyond; /* one of them may wait for a GPU outside the pool */
};

static int64_t add_ns(int64_t time_ns, int64_t span_ns)
{
    return time_ns == NEVER || span_ns > HORIZON_NS || time_ns > now_ns() + HORIZON_NS
               ? NEVER
               : time_ns + span_ns;
}

/* A lease that is overdue has lost its keeper, and the end of a hold leaves an adopted process. */
static int64_t find_end_ns(const struct world *world, const struct held_entry *entry)
{
    const struct record_head *head = &entry->head;
    /* The time of a parked job stands still. */
    int64_t end_ns = entry->is_parked
                         ? NEVER
                         : add_ns(head->ends_ns, entry->usage.head.parking.parked_ns + HANDOVER_NS);
    return end_ns < world->now_ns || (head->flags & RECORD_IS_HOLD && *head->note) ? NEVER : end_ns;
}

/* When the last of the present leases on these GPUs is gone. One that is nested in a job ends with
 * that job, but one in a hold outlasts the hold. */
static int64_t find_empty_ns(const struct snapshot *snapshot, gpuset gpus)
{
    int64_t empty_ns = snapshot->world.now_ns;
    for (int i = 0; i < snapshot->held_count; i++) {
        const struct held_entry *entry = &snapshot->held[i];
        if (entry->head.kind == RECORD_HELD && entry->gpus & gpus &&
            (entry->parent < 0 || snapshot->held[entry->parent].head.flags & RECORD_IS_HOLD))
            empty_ns = MAX(empty_ns, find_end_ns(&snapshot->world, entry));
    }
    return empty_ns;
}

static int64_t served_ns(const struct world *world, uid_t uid)
{
    int64_t at_ns = 0;
    for (int i = 0; i < world->served_count; i++)
        at_ns = world->served[i].uid == uid ? MAX(at_ns, world->served[i].at_ns) : at_ns;
    return at_ns;
}

/* Whether the waiter is all that its user has, so that nothing can cost that user their turn. */
static bool is_users_only(const struct snapshot *snapshot, const struct waiter *waiter)
{
    for (int i = 0; i < snapshot->world.holder_count; i++)
        if (snapshot->world.holders[i].uid == waiter->uid)
            return false;
    for (int i = 0; i < snapshot->queue_count; i++) {
        const struct waiter *other = &snapshot->queue[i]->waiter;
        if (other->uid == waiter->uid && (other->request_class != waiter->request_class ||
                                          other->arrived_ns < waiter->arrived_ns))
            return false;
    }
    return true;
}

/* Whether `other` can neither have its turn before the waiter, nor fit where the waiter does not.
 */
static bool stays_behind(const struct world *world, const struct waiter *waiter, bool is_only,
                         const struct waiter *other)
{
    bool is_later = other->arrived_ns > waiter->arrived_ns;
    if (other->request_class == waiter->request_class)
        return is_later;
    struct terms like = other->terms;
    like.priority = waiter->terms.priority;
    bool is_like = other->pool == waiter->pool && !memcmp(&like, &waiter->terms, sizeof like);
    if (other->reservation.since_ns ||
        !(is_like || (waiter->verdict.needs == 1 && !other->terms.share)))
        return false;
    if (other->uid == waiter->uid)
        return other->terms.priority == waiter->terms.priority
                   ? is_later
                   : other->terms.priority < waiter->terms.priority;
    int order = COMPARE(served_ns(world, other->uid), served_ns(world, waiter->uid));
    return is_only && (order ? order > 0 : is_later);
}

static struct rivals find_rivals(const struct snapshot *snapshot, const struct waiter *waiter,
                                 gpuset contested)
{
    struct rivals rivals = {0};
    bool is_only = is_users_only(snapshot, waiter);
    for (int i = 0; i < snapshot->queue_count; i++) {
        const struct queue_entry *entry = snapshot->queue[i];
        const struct waiter *other = &entry->waiter;
        if (other == waiter || !(other->pool & contested) ||
            stays_behind(&snapshot->world, waiter, is_only, other))
            continue;
        rivals.count++;
        rivals.total_ns =
            add_ns(add_ns(rivals.total_ns, HANDOVER_NS), record_limit_ns(&entry->head));
        rivals.take_several |= other->terms.most != 1;
        rivals.reach_beyond |= (other->pool & ~contested) != 0;
    }
    return rivals;
}

static int compare_times(const void *a, const void *b)
{
    return COMPARE(*(const int64_t *)a, *(const int64_t *)b);
}

/* For requests of one GPU each. Until the waiter starts, every GPU that has come free runs a rival,
 * so it starts once the rivals have run out, in number or in time. */
static int64_t outlast_rivals(const int64_t *empty_ns, int count, const struct rivals *rivals)
{
    int64_t start_ns = rivals->count < count ? empty_ns[rivals->count] : NEVER;
    int64_t sum_ns = rivals->total_ns;
    for (int i = 0; i < count && empty_ns[i] != NEVER; i++) {
        if ((sum_ns = add_ns(sum_ns, empty_ns[i] - empty_ns[0])) != NEVER)
            start_ns = MIN(start_ns, MAX(empty_ns[0] + sum_ns / (i + 1), empty_ns[i]));
    }
    return start_ns;
}

int64_t latest_start_ns(const struct snapshot *snapshot, const struct queue_entry *entry)
{
    const struct world *world = &snapshot->world;
    const struct waiter *waiter = &entry->waiter;
    const struct allocation nothing = {0};
    int needs = waiter->verdict.needs, count = 0;
    gpuset open = fit_open(world, &nothing, waiter), contested = 0;
    if (!latest_start_may_be_known(snapshot) || waiter->unresponsive || needs < 1 ||
        MIN(gpuset_count(open), fit_spare(world, &nothing)) < needs)
        return NEVER;
    int64_t empty_ns[MAX_GPUS];
    for_each_gpu(g, open) {
        contested |= machine_memory_group(&world->machine, g);
        empty_ns[count++] = find_empty_ns(snapshot, machine_memory_group(&world->machine, g));
    }
    qsort(empty_ns, (size_t)count, sizeof *empty_ns, compare_times);
    /* Under these settings, a lease on any GPU can be in the way. */
    bool is_rationed = world->policy.leave_free || world->policy.most_per_user != NO_LIMIT;
    contested = is_rationed ? world->in_service : contested;
    struct rivals rivals = find_rivals(snapshot, waiter, contested);
    if (!is_rationed && !rivals.count)
        return empty_ns[needs - 1];
    if (!is_rationed && needs == 1 && !rivals.take_several)
        return outlast_rivals(empty_ns, count, &rivals);
    /* At worst, they run one after another. */
    return rivals.reach_beyond ? NEVER
                               : add_ns(find_empty_ns(snapshot, contested), rivals.total_ns);
}

bool latest_start_may_be_known(const struct snapshot *snapshot)
{
    for (int i = 0; i < snapshot->held_count && !snapshot->scope; i++)
        if (snapshot->held[i].head.kind == RECORD_HELD && snapshot->held[i].head.ends_ns != NEVER)
            return true;
    return false;
}
