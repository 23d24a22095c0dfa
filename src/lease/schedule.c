#include "lease/schedule.h"

#include "base/units.h"
#include "lease/claim.h"
#include "lease/internal.h"
#include "lease/outlook.h"
#include "lease/pool.h"
#include "lease/trouble.h"
#include "lease/waiters.h"
#include "lease/wakeups.h"
#include "policy/explain.h"
#include "policy/fit.h"

#define MOST_ROUNDS 8

struct pass {
    struct lease *lease;
    enum trigger trigger;
    enum freshness freshness;
    bool has_lost_race;
    /* Why the round that has just ended must be repeated, if it must. */
    enum reading_need need;
};

static struct evidence gather_evidence(const struct pass *pass, const struct snapshot *snapshot,
                                       gpuset gpus)
{
    struct evidence evidence = {.trigger = pass->trigger,
                                .freshness = pass->freshness,
                                .has_utilization = snapshot->reading->has_utilization,
                                .unswept = snapshot->unswept,
                                .is_last_try = now_ns() >= pass->lease->give_up_ns,
                                .since_read_ns = now_ns() - pass->lease->last_read_ns};
    for_each_gpu(g, gpus)
        if (queue_file_notes(&snapshot->queue_file, snapshot->gpus[g].uuid).dirty_ns >=
            snapshot->reading->began_ns)
            evidence.dirty |= gpuset_of(g);
    return evidence;
}

static bool blocks_itself(const struct lease *lease, const struct snapshot *snapshot,
                          const struct waiter *self)
{
    struct holder own[4 * MAX_GPUS];
    int count = 0;
    for (int i = 0; i < snapshot->held_count && count < LENGTH(own); i++) {
        const struct held_entry *entry = &snapshot->held[i];
        if (snapshot_find_lease(snapshot, entry->head.parent) == snapshot->scope &&
            lease->options.is_held_by_caller(entry->head.id))
            own[count++] = (struct holder){entry->uid, entry->head.terms, entry->gpus, 0};
    }
    return count && !fit_beside(&snapshot->world, self, own, count);
}

/* The workers of a pool outlive their tasks, and so do the leases that use() has given them. */
static bool waits_for_sibling(const struct snapshot *snapshot, const struct waiter *self)
{
    for (int i = 0; i < snapshot->held_count; i++) {
        const struct held_entry *entry = &snapshot->held[i];
        const struct record_head *head = &entry->head;
        if ((head->flags & (RECORD_LASTS_UNTIL_EXIT | RECORD_IS_AUTO)) == RECORD_LASTS_UNTIL_EXIT &&
            entry->uid == self->uid && entry->gpus & self->pool && record_is_local(head) &&
            head->pid != getpid() && proc_describe(head->pid).parent_pid == getppid())
            return true;
    }
    return false;
}

static int keep_waiting(struct lease *lease, struct snapshot *snapshot, const struct waiter *self,
                        struct gpulease_error *error)
{
    const struct verdict *verdict = &self->verdict;
    struct record_head *head = &lease->record.head;
    struct wait_status *status = &lease->status;
    explain_verdict(&snapshot->world, self, status->reason, sizeof status->reason);
    outlook_update(snapshot, self, status);
    if (lease->options.purpose != FOR_JOB && waits_for_sibling(snapshot, self))
        text_append(status->reason, sizeof status->reason,
                    "; sibling processes hold GPUs through use() until they exit, so the workers "
                    "of a pool should call acquire() for each task instead");
    if (now_ns() >= lease->give_up_ns)
        return lease_fail_timeout(lease, error);
    /* A keeper puts a deleted record back within a second. A holder without one never does, and may
     * itself be waiting for this request. */
    if (!head->parent || snapshot->scope || !verdict->blocked[OBSTACLE_UNRECORDED])
        lease->parent_seen_ns = now_ns();
    if (now_ns() - lease->parent_seen_ns > 10 * SECOND)
        return fail(error, GPULEASE_IMPOSSIBLE,
                    "the record of the enclosing lease %s was deleted; start that job again",
                    id_text(head->parent).text);
    status->blocks_itself =
        lease->options.is_held_by_caller && blocks_itself(lease, snapshot, self);

    if (memcmp(&head->reservation, &verdict->reservation, sizeof head->reservation) != 0) {
        head->reservation = verdict->reservation;
        record_write(lease->record_fd, &lease->record);
    }
    int place, result = claim_enqueue(lease, snapshot, &place, error);
    if (result < 0)
        return result;
    wakeups_plan_own(lease, snapshot, self, place);
    return 0;
}

static int decide(const struct pass *pass, struct snapshot *snapshot, struct queue_entry **self,
                  struct deferral *deferrals, struct gpulease_error *error)
{
    struct lease *lease = pass->lease;
    int result = snapshot_take(snapshot, lease->record.head.parent, error);
    if (result == 0 && lease->request.parent)
        result = pool_check_parent(snapshot, lease->request.parent, error);
    if (result < 0)
        return result;
    gpuset pool =
        snapshot_gpus(snapshot, &lease->record, false) & machine_working(&snapshot->world.machine);
    *self = waiters_add(snapshot, &lease->record, geteuid(), pool);
    if (!*self)
        return fail_memory(error);
    (*self)->waiter.is_held_back = (*self)->waiter.unresponsive = lease->is_held_back;
    do
        result = waiters_decide(snapshot, *self, error);
    while (result == 0 && !snapshot->is_stale &&
           deferral_skip_overdue(lease, snapshot, *self, deferrals));
    return result;
}

/* Fails if the request would not fit even on an idle machine. */
static int check_possible(const struct lease *lease, const struct snapshot *snapshot,
                          const struct waiter *self, struct gpulease_error *error)
{
    int result = pool_check(snapshot, self, error);
    if (result == 0 || !lease->options.is_accepted)
        return result;
    if (lease->fifo < 0)
        return trouble_blame_gpus(&snapshot->world.machine, result, error);
    /* A queued request knows its GPUs, and so whether the failing ones are among them. */
    if (gpuset_count(self->pool) < lease->record.head.gpu_count)
        result = error->code = GPULEASE_DRIVER;
    return result;
}

/* One round, under the queue's lock. The last one must leave the lease waiting if it cannot start.
 */
static int run_round(struct pass *pass, bool is_last, struct gpulease_error *error)
{
    struct lease *lease = pass->lease;
    auto_snapshot struct snapshot snapshot = {
        SNAPSHOT_OF(&lease->node),
        .is_stale = pass->freshness == READING_STALE,
        .resumed_id = lease->request.resumes,
        .extended_id = lease->request.extends,
        .checks_all_locks = pass->has_lost_race,
        .checks_pollers = pass->trigger == TRIGGER_TIMER && lease->watches,
        .is_routine = pass->trigger == TRIGGER_TIMER && !lease->watches};
    struct queue_entry *self;
    struct deferral deferrals[MAX_DEFERRALS] = {0};
    pass->need = NEEDS_NOTHING;
    pass->has_lost_race = false;
    int result = decide(pass, &snapshot, &self, deferrals, error);
    if (result < 0)
        return result;

    const struct verdict *verdict = &self->waiter.verdict;
    bool starts = verdict->kind == VERDICT_START;
    if (!starts && (result = check_possible(lease, &snapshot, &self->waiter, error)) < 0) {
        pass->need = pass->freshness == READING_NEW ? NEEDS_NOTHING : NEEDS_READING;
        return pass->need ? 0 : result;
    }
    struct evidence evidence = gather_evidence(pass, &snapshot, starts ? verdict->gpus : 0);
    pass->need = freshness_need(&snapshot.world, &self->waiter, &evidence);
    if (starts && !pass->need) {
        result = claim_gpus(lease, &snapshot, verdict->gpus, error);
        pass->has_lost_race = result == 0 && lease->state != LEASE_HELD;
        pass->need = pass->has_lost_race ? NEEDS_READING : NEEDS_NOTHING;
    }
    if (result < 0 || (pass->need && !is_last))
        return result;

    pass->need = NEEDS_NOTHING;
    wakeups_plan(lease, &snapshot, self, pass->trigger);
    memcpy(lease->deferrals, deferrals, sizeof deferrals);
    return lease->state == LEASE_HELD ? 0 : keep_waiting(lease, &snapshot, &self->waiter, error);
}

static int prepare_repeat(struct pass *pass, int round, struct gpulease_error *error)
{
    struct node *node = &pass->lease->node;
    if (pass->has_lost_race) {
        /* The rival may have withdrawn too, so each backs off at random. Or the folder was wiped.
         */
        usleep((unsigned)(random_id() % (200U << round)));
        int result = folder_open(&node->folder, error);
        if (result < 0)
            return result;
    }
    bool with_utilization = pass->need == NEEDS_UTILIZATION ||
                            (pass->freshness == READING_NEW && node->reading->has_utilization);
    int result = node_read(node, with_utilization, error);
    if (result == 0)
        pass->lease->last_read_ns = now_ns();
    pass->freshness = READING_NEW;
    return result;
}

int schedule_run(struct lease *lease, enum trigger trigger, enum freshness freshness,
                 struct gpulease_error *error)
{
    struct pass pass = {lease, trigger, freshness};
    /* At a hand-off, a reading that shows a process most likely shows the one that has just ended.
     * A polling waiter's probe is attached, so a new reading is quicker than a round in vain. */
    if (trigger == TRIGGER_WAKEUP && lease->status.polls &&
        (freshness == READING_STALE || lease->node.reading->use_count))
        pass.need = NEEDS_READING;
    for (int round = 1;; round++) {
        int result = pass.need ? prepare_repeat(&pass, round - 1, error) : 0;
        if (result == 0)
            result = run_round(&pass, round >= MOST_ROUNDS, error);
        if (result == GPULEASE_STATE && round < MOST_ROUNDS &&
            is_unlinked(lease->node.folder.held)) {
            pass.has_lost_race = true;
            pass.need = NEEDS_READING;
        } else if (result < 0 || !pass.need) {
            return result;
        }
    }
}
