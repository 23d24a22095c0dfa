#include "lease/monitor.h"

#include "base/units.h"
#include "driver/probe.h"
#include "lease/control.h"
#include "lease/held.h"
#include "lease/internal.h"
#include "lease/measure.h"
#include "lease/parkable.h"
#include "lease/waiters.h"
#include "lease/wakeups.h"
#include "policy/explain.h"
#include "policy/preempt.h"
#include "state/lease_mark.h"

#define SETTINGS_LAST_NS (5 * SECOND)
/* Every monitor's look reads every lease, so the more leases there are, the less often each looks.
 */
#define PAUSE_FOR_EACH_LEASE_NS (2 * MILLISECOND)
/* Their containers descend from a daemon, and would start CUDA without the hook. */
#define CONTAINER_CLIENTS "docker,podman,nerdctl,ctr,docker-compose,kubectl"

static struct parking *parking_of(const struct lease *lease)
{
    return &lease->monitor.table.head->parking;
}

static void note_container(pid_t pid, void *found)
{
    *(bool *)found |= text_lists(CONTAINER_CLIENTS, proc_describe(pid).name);
}

/* The checks that cost something, and so are made only when it is about to be parked. */
static enum parking_obstacle check_last(struct lease *lease)
{
    bool has_container = false;
    struct measurement seen = lease_measure(lease, SECOND);
    struct usage_summary usage = usage_summarize(lease->monitor.table.fd);
    proc_visit_descendants(note_container, &has_container);
    if (has_container || seen.processes > usage.contexts)
        return PARKING_UNSEEN_PROCESS;
    return parkable_has_room(getpid(), usage.bytes) ? CAN_PARK : PARKING_HOST_MEMORY;
}

static void refuse(struct parking *parking, enum parking_obstacle obstacle)
{
    parking->obstacle = parking->refusal = obstacle;
    parking->refused_ns = now_ns();
}

static bool begin(struct lease *lease, enum park_cause cause, uint64_t waiter)
{
    if (lease_mark_suspend(&lease->node.folder, lease->record.head.id, &lease->monitor.mark_fd))
        return parking_begin(parking_of(lease), cause, waiter);
    refuse(parking_of(lease), PARKING_UNTRACKED_PROCESS);
    return false;
}

/* What other jobs are moving to the host at this moment. */
static int64_t bytes_on_their_way(const struct snapshot *snapshot)
{
    int64_t bytes = 0;
    for (const struct held_entry *entry = snapshot->held;
         entry < snapshot->held + snapshot->held_count; entry++) {
        struct yielding yielding = parkable_yielding(&entry->head, &entry->usage.head);
        if (yielding.how == YIELDS_ALREADY && !entry->usage.head.parking.is_ending)
            bytes += yielding.bytes;
    }
    return bytes;
}

/* Runs the rules, and returns this lease with their verdict. NULL if nobody waits. */
static const struct holder *consult_rules(struct lease *lease, struct snapshot *snapshot)
{
    if (snapshot_open(snapshot, NULL) < 0 || !queue_file_has_waiters(&snapshot->queue_file) ||
        snapshot_load(snapshot, lease->record.head.parent, NULL) < 0 ||
        waiters_decide(snapshot, NULL, NULL) < 0)
        return NULL;
    lease->monitor.look_ns += snapshot->held_count * PAUSE_FOR_EACH_LEASE_NS;
    for (int i = 0; i < snapshot->world.holder_count; i++)
        if (snapshot->world.holders[i].id == lease->record.head.id)
            return &snapshot->world.holders[i];
    return NULL;
}

/* By the records alone, which is quick. They do not show outside use, so a waiter that seems to be
 * served elsewhere may need this GPU all the same: that is looked into once a second. */
static bool may_have_to_yield(struct lease *lease)
{
    auto_snapshot struct snapshot snapshot = {SNAPSHOT_OF(&lease->node), .is_stale = true};
    const struct holder *self = consult_rules(lease, &snapshot);
    for (int i = 0;
         self && i < snapshot.world.waiter_count && now_ns() > lease->monitor.read_ns + SECOND;
         i++) {
        const struct waiter *waiter = snapshot.world.waiters[i];
        bool is_served =
            waiter->verdict.kind == VERDICT_START || waiter->verdict.kind == VERDICT_PREEMPT;
        if (is_served && waiter->pool & self->gpus && now_ns() - waiter->arrived_ns > POLL_NS)
            return true;
    }
    return self && self->cause > CAUSE_UNDER_WAY;
}

/* It acts under the queue's lock, so that the next monitor sees what this one has done. */
static void yield_if_chosen(struct lease *lease, struct monitor_report *report)
{
    struct parking *parking = parking_of(lease);
    auto_snapshot struct snapshot snapshot = {SNAPSHOT_OF(&lease->node), .checks_pollers = true};
    const struct holder *self = consult_rules(lease, &snapshot);
    if (!self || self->cause <= CAUSE_UNDER_WAY)
        return;
    if (self->yielding.how == YIELDS_BY_ENDING) {
        parking->is_ending = report->must_end = true;
        lease->monitor.table.head->events |= USAGE_PREEMPTED;
        snprintf(report->news, sizeof report->news,
                 "%s is preemptible and must give way, but cannot be parked: %s; SIGTERM now, "
                 "SIGKILL in %s",
                 lease->id.text, parking_obstacle_text(parking->obstacle),
                 duration_text(GRACE_NS).text);
        return;
    }
    enum parking_obstacle obstacle = check_last(lease);
    /* If there is room for this job but not for the others too, it waits until they are done. */
    if (obstacle)
        refuse(parking, obstacle);
    else if (!parking->bytes ||
             parkable_has_room(getpid(), parking->bytes + bytes_on_their_way(&snapshot)))
        begin(lease, self->cause, ((const struct queue_entry *)self->yields_to)->head.id);
}

static void look_at_queue(struct lease *lease, struct monitor_report *report)
{
    lease->monitor.look_ns = now_ns() + POLL_NS;
    if (!may_have_to_yield(lease))
        return;
    bool has_reading = lease_observe(lease, REUSE_NS);
    probe_stop();
    if (has_reading)
        yield_if_chosen(lease, report);
    lease->monitor.read_ns = now_ns();
    lease->monitor.look_ns += REUSE_NS;
}

/* The request is withdrawn if it fails, which is how `gpulease park` learns of that. */
static void serve_owner(struct lease *lease)
{
    struct parking *parking = parking_of(lease);
    struct monitor *monitor = &lease->monitor;
    bool has_failed = monitor->serves_owner && parking->count == monitor->count_when_asked;
    enum parking_obstacle obstacle = has_failed ? CAN_PARK : parking->obstacle;
    if (!has_failed && !obstacle)
        obstacle = check_last(lease);
    probe_stop();
    monitor->count_when_asked = parking->count;
    monitor->serves_owner = !has_failed && !obstacle && begin(lease, CAUSE_OWNER, 0);
    if (obstacle)
        refuse(parking, obstacle);
    if (!monitor->serves_owner)
        control_clear(lease->record_fd, CONTROL_PARK);
}

static void end_for_rerun(struct lease *lease, struct monitor_report *report)
{
    parking_of(lease)->is_ending = report->must_end = true;
    snprintf(report->news, sizeof report->news,
             "%s needs %s, and all the jobs on its GPU wait for memory; it is ended, and run again "
             "with more",
             lease->id.text, size_text(lease->monitor.table.head->wanted_bytes).text);
}

static void publish(struct lease *lease, int64_t idle_limit_ns)
{
    struct parking *parking = parking_of(lease);
    struct usage_summary usage = usage_summarize(lease->monitor.table.fd);
    parking->obstacle =
        lease->record.head.flags & RECORD_REPUBLISHED
            ? PARKING_RECORD_LOST
            : parkable_by_record(&lease->record.head, lease->record.gpus[0].uuid, &usage);
    parking->idle_limit_ns = idle_limit_ns == NEVER ? 0 : idle_limit_ns;
    if (parking_state_of(parking->phase) == JOB_IS_RUNNING)
        parking->bytes = usage.bytes;
    parking->watched_ns = now_ns();
}

/* Tells of one change at a time, so that none is left out however quickly they come. */
static void tell(struct lease *lease, struct monitor_report *report)
{
    const struct parking *parking = parking_of(lease);
    struct monitor *monitor = &lease->monitor;
    bool is_news = parking->count != monitor->told_count;
    if (monitor->has_told_parked &&
        (is_news || parking_state_of(parking->phase) == JOB_IS_RUNNING)) {
        snprintf(report->news, sizeof report->news, "%s has resumed", lease->id.text);
        monitor->has_told_parked = false;
    } else if (is_news) {
        const char *until = parking->cause == CAUSE_OWNER  ? "after `gpulease resume`"
                            : parking->cause == CAUSE_IDLE ? "after its next CUDA call"
                                                           : "when its GPU is free again";
        snprintf(report->news, sizeof report->news, "%s is parked: %s; it carries on %s",
                 lease->id.text, explain_cause(parking->cause), until);
        monitor->told_count = parking->count;
        monitor->has_told_parked = true;
    }
}

struct monitor_report monitor_step(struct lease *lease)
{
    struct monitor *monitor = &lease->monitor;
    struct monitor_report report = {NEVER};
    struct settings *settings = &lease->node.settings;
    struct stat status;
    if (!(lease->record.head.flags & (RECORD_HAS_HOOK | RECORD_PREEMPTIBLE)) ||
        fstat(lease->record_fd, &status) < 0)
        return report;
    if (now_ns() > MAX(monitor->settings_ns, lease->grant.started_ns) + SETTINGS_LAST_NS) {
        settings_load(settings, NULL);
        monitor->settings_ns = now_ns();
    }
    int64_t idle_limit_ns = MIN(lease->request.idle_ns, settings->idle_ns);
    bool is_asked = control_has(status.st_mode, CONTROL_PARK);
    bool may_be_parked = is_asked || lease->request.preemptible || lease->grant.grows ||
                         idle_limit_ns != NEVER || settings->policy.preempts_fairly;
    if (!monitor->table.head &&
        !(may_be_parked &&
          usage_table_open(&monitor->table, &lease->node.folder, lease->record.head.id)))
        return report;

    usage_table_mend(&monitor->table);
    enum parking_state state = parking_state_of(parking_advance(&monitor->table));
    /* The owner may know that what stood in the way last time is gone. */
    if (is_asked && !monitor->serves_owner)
        parking_of(lease)->refused_ns = 0;
    monitor->serves_owner &= is_asked;
    publish(lease, idle_limit_ns);
    tell(lease, &report);
    if (monitor->table.head->events & USAGE_OUTGREW && !parking_of(lease)->is_ending)
        end_for_rerun(lease, &report);
    /* A process of the job does this, if it has one on the GPU. */
    if (state == JOB_IS_PARKED && !parking_first_process(&monitor->table))
        resumer_step(&monitor->resumer, &monitor->table, &lease->node.folder, &lease->record);
    else
        resumer_stop(&monitor->resumer);

    struct yielding yielding = parkable_yielding(&lease->record.head, monitor->table.head);
    bool looks = state == JOB_IS_RUNNING && !*report.news &&
                 preempt_may_choose(&yielding, &settings->policy, now_ns());
    if (state == JOB_IS_RUNNING && is_asked)
        serve_owner(lease);
    else if (looks && now_ns() >= monitor->look_ns)
        look_at_queue(lease, &report);
    lease_mark_follow(&lease->node.folder, lease->record.head.id, parking_of(lease),
                      &monitor->mark_fd);
    bool is_settled =
        state == parking_state_of(parking_advance(&monitor->table)) && state == JOB_IS_RUNNING;
    report.next_ns = looks || usage_is_short(monitor->table.head) || !is_settled || *report.news
                         ? now_ns() + POLL_NS
                         : NEVER;
    return report;
}

int64_t monitor_ends_ns(const struct lease *lease)
{
    int64_t ends_ns = lease->grant.ends_ns;
    if (ends_ns != NEVER)
        usage_table_mend(&lease->monitor.table);
    return ends_ns == NEVER || !lease->monitor.table.head
               ? ends_ns
               : ends_ns + parking_total_ns(parking_of(lease), now_ns());
}
