#include "lease/wakeups.h"

#include "lease/internal.h"
#include "lease/stopped.h"
#include "lease/waiters.h"

#define WATCH_NS (250 * MILLISECOND)
#define STOPPED_COST_NS (50 * MILLISECOND / 1000)
/* Among all the waiters at the back of a long queue. */
#define TIMED_PASSES_PER_SECOND 25
/* In a queue no longer than this, every waiter's timer runs out soon. */
#define SHORT_QUEUE 16
/* A waiter that was woken so recently is most likely only waiting for a CPU. */
#define JUST_WOKEN_NS (20 * MILLISECOND)

static void plan_wakeup(struct lease *lease, uint64_t id, enum wakeup kind)
{
    if (id && lease->wakeup_count < LENGTH(lease->wakeups)) {
        lease->wakeups[lease->wakeup_count].id = id;
        lease->wakeups[lease->wakeup_count++].kind = kind;
    }
}

/* Whether no other waiter of its user goes on waiting ahead of it. The rules have sorted them. */
static bool is_users_first(const struct world *world, const struct waiter *waiter)
{
    for (int i = 0; i < world->waiter_count && world->waiters[i] != waiter; i++) {
        const struct waiter *other = world->waiters[i];
        if (other->uid == waiter->uid && !other->unresponsive &&
            other->verdict.kind != VERDICT_START)
            return false;
    }
    return true;
}

/* Whoever leaves the queue tells the new front to start polling. A release that wakes a waiter
 * leaves this to that waiter, or the two would compete for a CPU during the hand-off. */
void wakeups_plan(struct lease *lease, const struct snapshot *snapshot,
                  const struct queue_entry *self, enum trigger trigger)
{
    uid_t uid = geteuid();
    bool tells_front = !self || lease->state == LEASE_HELD;
    for (int i = 0; i < snapshot->world.waiter_count; i++) {
        const struct queue_entry *entry = snapshot_waiter(snapshot, i);
        if (entry == self || entry->waiter.verdict.kind != VERDICT_START)
            continue;
        tells_front &= self != NULL;
        /* Two waiters who each think it is the other's turn must not wake each other for ever. */
        if (!self || trigger != TRIGGER_WAKEUP || !deferral_find(lease, entry->head.id))
            plan_wakeup(lease, entry->head.id, WAKEUP_SCHEDULE);
    }
    for (int i = 0; i < snapshot->world.waiter_count; i++) {
        const struct queue_entry *entry = snapshot_waiter(snapshot, i);
        const struct verdict *verdict = &entry->waiter.verdict;
        bool is_front =
            verdict->polls || (entry->waiter.uid == uid && verdict->kind == VERDICT_WAIT &&
                               is_users_first(&snapshot->world, &entry->waiter));
        if (entry != self && is_front && (tells_front || verdict->kind == VERDICT_RESERVE))
            plan_wakeup(lease, entry->head.id, WAKEUP_POLL);
    }
}

void wakeups_send(struct lease *lease)
{
    for (int i = 0; i < lease->wakeup_count; i++)
        wake_fifo_send(&lease->node.folder, lease->wakeups[i].id, lease->wakeups[i].kind);
    lease->wakeup_count = 0;
}

/* Each user's first waiter and the last of all watch the front, which may be stopped. */
static bool should_watch(const struct lease *lease, const struct snapshot *snapshot,
                         const struct waiter *self, int place)
{
    /* Read through the index, a waiter far back has few known to be ahead of it. */
    bool is_near = !snapshot->queue_file.summaries || waiters_is_front(snapshot, self);
    return self->verdict.polls || self->verdict.kind == VERDICT_START ||
           (lease->deferrals[0].id && self->verdict.behind < 2 && is_near) ||
           is_users_first(&snapshot->world, self) || place == snapshot->queue_file.count - 1;
}

/* For the rest a timed pass is only insurance against a lost wakeup. Those of all waiters add up,
 * and if they came faster than the queue's lock can serve them, they would pile up for good. So the
 * further back a waiter is, and the more records and tickets a pass reads, the longer it sleeps. */
static int64_t choose_pause_ns(const struct lease *lease, const struct snapshot *snapshot,
                               const struct verdict *verdict, int place)
{
    if (lease->watches)
        return (verdict->polls || verdict->kind == VERDICT_START ? POLL_NS : WATCH_NS) +
               snapshot->stopped_count * STOPPED_COST_NS;
    int tickets = snapshot->queue_file.count;
    int64_t longest_ns = MAX(MINUTE, tickets * SECOND / TIMED_PASSES_PER_SECOND);
    int64_t step_ns =
        (20 + snapshot->queue_count + snapshot->held_count + tickets / 20) * MILLISECOND;
    bool has_unread_ahead = verdict->behind || snapshot->queue_file.summaries;
    return MIN(SECOND + step_ns * (has_unread_ahead ? place : verdict->turn), longest_ns);
}

void wakeups_plan_own(struct lease *lease, const struct snapshot *snapshot,
                      const struct waiter *self, int place)
{
    const struct verdict *verdict = &self->verdict;
    /* The next in its class must look soon too, or nobody would notice if this one were stopped. */
    if (verdict->polls && !lease->status.polls)
        plan_wakeup(lease, waiters_next_in_class(snapshot, place), WAKEUP_POLL);
    lease->status.polls = verdict->polls;
    lease->watches = should_watch(lease, snapshot, self, place);
    lease->next_pass_ns = now_ns() + choose_pause_ns(lease, snapshot, verdict, place);
}

static void plan_for_others(struct lease *lease, struct snapshot *snapshot)
{
    if (snapshot_load(snapshot, lease->record.head.parent, NULL) == 0 &&
        waiters_decide(snapshot, NULL, NULL) == 0)
        wakeups_plan(lease, snapshot, NULL, TRIGGER_REQUEST);
}

/* Returns true if it has chosen `front` without the rules, and it matters whether that is stopped.
 */
static bool plan_successors(struct lease *lease, struct record_head *front)
{
    const struct record_head *head = &lease->record.head;
    auto_snapshot struct snapshot snapshot = {SNAPSHOT_OF(&lease->node), .is_stale = true};
    if (snapshot_open(&snapshot, NULL) < 0)
        return false;
    queue_file_remove(&snapshot.queue_file, ticket_of(head->id, head->request_class));
    if (!queue_file_has_waiters(&snapshot.queue_file)) {
        waiters_sweep_ticketless(&snapshot);
        return false;
    }
    /* With one class there is nobody else to choose, and that waiter's own pass does the rest. */
    int64_t unread_ns = waiters_sole_front(&snapshot, front)
                            ? wake_fifo_unread_ns(&lease->node.folder, front->id)
                            : UNKNOWN;
    if (unread_ns != UNKNOWN && unread_ns < JUST_WOKEN_NS) {
        plan_wakeup(lease, front->id, WAKEUP_SCHEDULE);
        int place =
            queue_file_find(&snapshot.queue_file, ticket_of(front->id, front->request_class));
        return unread_ns || snapshot.queue_file.count - place > SHORT_QUEUE;
    }
    plan_for_others(lease, &snapshot);
    return false;
}

void wakeups_send_to_successors(struct lease *lease)
{
    struct record_head front;
    bool is_unchecked = plan_successors(lease, &front);
    wakeups_send(lease);
    /* After the wakeup, so that a hand-off does not wait for /proc. */
    if (is_unchecked && stopped_in_proc(&front))
        wakeups_send_to_substitute(lease);
}

void wakeups_send_to_substitute(struct lease *lease)
{
    {
        auto_snapshot struct snapshot snapshot = {SNAPSHOT_OF(&lease->node), .is_stale = true,
                                                  .checks_pollers = true};
        if (snapshot_open(&snapshot, NULL) == 0)
            plan_for_others(lease, &snapshot);
    }
    wakeups_send(lease);
}
