#include "lease/lease.h"

#include "base/hash.h"
#include "base/units.h"
#include "driver/cuda.h"
#include "lease/claim.h"
#include "lease/estimate.h"
#include "lease/held.h"
#include "lease/hook_setup.h"
#include "lease/idle_contexts.h"
#include "lease/internal.h"
#include "lease/measure.h"
#include "lease/mps.h"
#include "lease/outlook.h"
#include "lease/pool.h"
#include "lease/schedule.h"
#include "lease/trouble.h"
#include "lease/wakeups.h"

#include <assert.h>
#include <stddef.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

void lease_set_state(struct lease *lease, enum lease_state state)
{
    assert(state != LEASE_NEW && (lease->state != LEASE_ENDED || state == LEASE_ENDED));
    lease->state = state;
    if (state != LEASE_WAITING) {
        lease->node.request = NULL;
        lease->node.deadline_ns = 0;
    }
    if (state == LEASE_HELD)
        lease->status = (struct wait_status){""};
    else
        lease->grant.gpus = 0;
}

static int flags_of(const struct gpulease_request *request)
{
    return (request->preemptible ? RECORD_PREEMPTIBLE : 0) |
           (request->resumes ? RECORD_RESUMES : 0) | (request->extends ? RECORD_EXTENDS : 0) |
           (request->can_rerun ? RECORD_CAN_RERUN : 0);
}

/* Makes the record that of a request which has just arrived. */
static void arrive(struct lease *lease, uint64_t id)
{
    static const int flags[] = {
        [FOR_USE] = RECORD_LASTS_UNTIL_EXIT, [FOR_JOB] = RECORD_HAS_KEEPER, [FOR_ANOTHER] = 0};
    const struct gpulease_request *request = &lease->request;
    int64_t now = lease->parent_seen_ns = now_ns();
    lease->give_up_ns = request->wait_ns == NEVER ? NEVER : now + request->wait_ns;
    lease->id = id_text(id);
    lease->record.head = (struct record_head){
        .id = id,
        .parent = request_parent(request),
        .kind = RECORD_WAITING,
        .flags = flags[lease->options.purpose] | RECORD_TAKES_CHANGES | RECORD_MAY_PREEMPT |
                 flags_of(request),
        .terms = request->terms,
        .arrived_ns = now,
        .ends_ns = NEVER,
        .pid_namespace = proc_pid_namespace(),
        .pid = request->adopt ? request->adopt : lease->owner,
    };
    text_copy(lease->record.head.label, LABEL_SIZE, request->label);
    if (request->resumes || request->extends)
        text_copy(lease->record.head.note, NOTE_SIZE,
                  id_text(request->resumes | request->extends).text);
}

/* The GPUs on which the job, before it has a lease, already has a context. */
static gpuset find_contexts(const struct lease *lease)
{
    const struct reading *reading = lease->node.reading;
    struct machine machine = reading_machine(lease->node.reading);
    bool picks = lease->options.purpose == FOR_ORDINALS;
    gpuset contexts = 0;
    if (picks && cuda_has_started(&machine, NULL, &contexts))
        idle_contexts_publish(&lease->node.folder, &machine, contexts);
    for (int u = 0; u < reading->use_count && (lease->request.adopt || picks); u++) {
        const struct use *use = &reading_uses(reading)[u];
        if (reading_descends(reading, use->process, lease->record.head.pid, geteuid()))
            contexts |= gpuset_of(use->gpu);
    }
    return contexts;
}

uint64_t lease_request_class(const struct record *record)
{
    const struct record_head *head = &record->head;
    uint64_t class =
        hash_bytes(proc_driver_view() ^ head->parent, &head->terms, sizeof head->terms);
    uid_t who[] = {geteuid(), 0,
                   head->flags & (RECORD_PREEMPTIBLE | RECORD_RESUMES | RECORD_EXTENDS)};
    for (int i = 0; i < head->gpu_count; i++) {
        class = hash_text(class, record->gpus[i].uuid);
        who[1] = record->gpus[i].has_context ? (uid_t)head->pid : who[1];
    }
    return hash_bytes(class, who, sizeof who);
}

static void write_pool(struct lease *lease, gpuset pool, const struct order *order)
{
    struct record_head *head = &lease->record.head;
    gpuset contexts = find_contexts(lease);
    head->ends_ns = lease_time_limit_ns(lease);
    head->gpu_count = 0;
    for_each_gpu(g, pool) {
        struct record_gpu *listed = record_add_gpu(&lease->record, &lease->node.reading->gpus[g]);
        listed->has_context = gpuset_has(contexts, g);
        listed->ordinal = order_find(order, g);
    }
    head->request_class = lease_request_class(&lease->record);
}

static void warn_if_unparkable(struct lease *lease)
{
    const struct gpulease_request *request = &lease->request;
    const char *option = request->terms.least > 1 ? "several GPUs"
                         : request->terms.mps     ? "--mps"
                         : request->no_hook       ? "--no-hook"
                                                  : NULL;
    if (option && (request->preemptible || request->idle_ns != NEVER))
        snprintf(lease->warning, sizeof lease->warning, "a job with %s cannot be parked, so %s",
                 option,
                 request->preemptible ? "it gets SIGTERM when it must give way"
                                      : "--idle has no effect");
}

static int find_pool(struct lease *lease, struct gpulease_error *error)
{
    struct machine machine = reading_machine(lease->node.reading);
    struct view view;
    gpuset pool = 0;
    int result = pool_find(&lease->request, &lease->node, lease->options.purpose == FOR_ORDINALS,
                           &view, &pool, error);
    if (result < 0)
        return lease->options.is_accepted ? trouble_blame_gpus(&machine, result, error) : result;
    if (view.flaw[0]) {
        char warning[sizeof lease->warning];
        snprintf(warning, sizeof warning, "CUDA_VISIBLE_DEVICES='%.48s' allows only GPU %s: %s",
                 view.value, gpuset_text(&machine, view.gpus).text, view.flaw);
        text_clean(lease->warning, sizeof lease->warning, warning);
    }
    warn_if_unparkable(lease);
    if (lease->request.grows)
        estimate_settle(lease, pool);
    write_pool(lease, pool, &view.order);
    lease->working_count = gpuset_count(machine_working(&machine));
    return 0;
}

static int first_pass(struct lease *lease, struct gpulease_error *error)
{
    const struct gpulease_request *request = &lease->request;
    /* A reused reading may lack a card, so it is never the ground for a refusal. */
    if (!request->adopt && request->terms.least != ALL_GPUS &&
        reading_is_within(lease->node.reading, REUSE_NS) && find_pool(lease, NULL) == 0)
        return schedule_run(lease, TRIGGER_REQUEST, READING_REUSED, error);
    int result = node_read(&lease->node, false, error);
    if (result == 0)
        result = find_pool(lease, error);
    return result < 0 ? result : schedule_run(lease, TRIGGER_REQUEST, READING_NEW, error);
}

int lease_fail_timeout(const struct lease *lease, struct gpulease_error *error)
{
    if (lease->request.wait_ns == 0)
        return fail(error, GPULEASE_TIMEOUT, "no GPU now: %s", lease->status.reason);
    return fail(error, GPULEASE_TIMEOUT, "no GPU within %s: %s",
                duration_text(lease->request.wait_ns).text, lease->status.reason);
}

static void set_timer(struct lease *lease, int64_t time_ns)
{
    lease->next_pass_ns = MIN(time_ns, lease->give_up_ns);
    struct itimerspec at = {.it_value = to_timespec(MAX(lease->next_pass_ns, 1))};
    timerfd_settime(lease->timer, TFD_TIMER_ABSTIME, &at, NULL);
}

/* Gives up the GPUs or the place in the queue, and wakes whoever is next. */
static void leave(struct lease *lease, enum lease_state next)
{
    bool was_public =
        lease->record_fd >= 0 || (lease->state == LEASE_WAITING && lease->node.reading);
    claim_unpublish(lease);
    if (lease->fifo >= 0)
        wake_fifo_unlink(&lease->node.folder, lease->record.head.id);
    if (was_public && lease->state != LEASE_ENDED)
        wakeups_send_to_successors(lease);
    close_fd(&lease->record_fd);
    mps_detach(&lease->mps_fd);
    lease_set_state(lease, next);
}

int lease_fail(struct lease *lease, const struct gpulease_error *cause,
               struct gpulease_error *error)
{
    lease->failure = *cause;
    leave(lease, LEASE_ENDED);
    if (error)
        *error = lease->failure;
    return lease->failure.code;
}

/* Acts on the result of a scheduling pass, whose error is in lease->failure. */
static int conclude(struct lease *lease, int result, struct gpulease_error *error)
{
    if (result == 0 && lease->state == LEASE_HELD && lease->request.terms.mps)
        result = lease_attach_mps(lease, lease->grant.gpus, &lease->failure);
    if (result < 0)
        return lease_fail(lease, &lease->failure, error);
    if (lease->state == LEASE_WAITING) {
        lease->options.is_accepted = true;
        outlook_publish(lease);
        set_timer(lease, lease->next_pass_ns);
        wakeups_send(lease);
    }
    return 0;
}

/* Trouble that may pass must not cost a waiter its place. */
static int tolerate(struct lease *lease, int result)
{
    lease->status.is_error = trouble_may_pass(result);
    if (!lease->status.is_error && result != ERROR_INTERRUPTED)
        return result;
    if (lease->status.is_error)
        text_copy(lease->status.reason, sizeof lease->status.reason, lease->failure.message);
    lease->next_pass_ns = now_ns() + (lease->status.is_error ? TROUBLE_RETRY_NS : 0);
    if (result == GPULEASE_STATE)
        folder_open(&lease->node.folder, NULL);
    return now_ns() < lease->give_up_ns ? 0 : lease_fail_timeout(lease, &lease->failure);
}

/* The first pass of a request that has just arrived. */
static int begin(struct lease *lease)
{
    bool has_deadline = lease->request.wait_ns && lease->give_up_ns != NEVER;
    lease->node.request = &lease->request;
    lease->node.deadline_ns = has_deadline ? lease->give_up_ns : 0;
    int result = first_pass(lease, &lease->failure);
    if (!lease->options.is_accepted || !trouble_may_pass(result) || !claim_open_timer(lease))
        return result;
    lease_set_state(lease, LEASE_WAITING);
    return tolerate(lease, result);
}

int lease_ask(const struct gpulease_request *request, struct lease_options options,
              struct lease **lease, struct gpulease_error *error)
{
    struct lease *made = *lease = malloc(sizeof *made);
    if (!made)
        return fail_memory(error);
    memset(made, 0, offsetof(struct lease, record));
    made->request = *request;
    made->options = options;
    made->owner = getpid();
    made->record_fd = made->events = made->fifo = made->timer = made->mps_fd = -1;
    made->monitor.mark_fd = -1;
    arrive(made, request->id ? request->id : random_id());

    /* Found now, so that it is not searched for under the queue's lock or during a hand-off. */
    hook_path();
    int result = node_open(&made->node, &made->failure);
    if (result == 0)
        result = pool_check_time(request, &made->node.settings, &made->failure);
    result = conclude(made, result < 0 ? result : begin(made), error);
    if (result < 0) {
        lease_end(made, NULL);
        *lease = NULL;
    }
    return result;
}

/* A GPU that was slow or lost when the request arrived is missing from its pool. The request class
 * stays, since it is on the ticket. */
static void widen_pool(struct lease *lease)
{
    struct machine machine = reading_machine(lease->node.reading);
    uint64_t request_class = lease->record.head.request_class;
    if (gpuset_count(machine_working(&machine)) <= lease->working_count ||
        find_pool(lease, NULL) < 0)
        return;
    lease->record.head.request_class = request_class;
    record_write(lease->record_fd, &lease->record);
}

static int next_pass(struct lease *lease, enum trigger trigger, struct gpulease_error *error)
{
    struct node *node = &lease->node;
    enum record_health health = claim_check_record(lease);
    if (health == RECORD_CANCELLED)
        return fail(error, GPULEASE_CANCELLED, "%s was cancelled", lease->id.text);
    if (health == RECORD_REMOVED) {
        close_fd(&lease->record_fd);
        int result = folder_open(&node->folder, error);
        if (result < 0)
            return result;
    }
    if (trigger == TRIGGER_TIMER)
        settings_load(&node->settings, NULL);
    if (lease->fifo < 0)
        return first_pass(lease, error);
    if (freshness_of(0, trigger, lease->status.polls) == READING_REUSED)
        node_recall(node);
    widen_pool(lease);
    return schedule_run(
        lease, trigger,
        freshness_of(now_ns() - node->reading->ended_ns, trigger, lease->status.polls), error);
}

int lease_poll(struct lease *lease, struct gpulease_error *error)
{
    if (lease->state == LEASE_HELD)
        return 0;
    if (lease->owner != getpid())
        return fail(error, GPULEASE_INVALID, "only the process that asked can wait for a lease");
    if (lease->state == LEASE_ENDED)
        return lease_fail(lease, &lease->failure, error);

    enum wakeup wakeup = wake_fifo_drain(lease->fifo);
    /* A thread that blocked itself may have released its other lease since. */
    if (wakeup != WAKEUP_SCHEDULE && now_ns() < lease->next_pass_ns &&
        !lease->status.blocks_itself) {
        lease->watches |= wakeup == WAKEUP_POLL;
        if (wakeup == WAKEUP_POLL)
            set_timer(lease, MIN(lease->next_pass_ns, now_ns() + POLL_NS));
        return 0;
    }
    int result = next_pass(lease, wakeup == WAKEUP_SCHEDULE ? TRIGGER_WAKEUP : TRIGGER_TIMER,
                           &lease->failure);
    return conclude(lease, tolerate(lease, result), error);
}

void lease_settle(struct lease *lease)
{
    wakeups_send(lease);
    if (lease->state != LEASE_HELD || lease->timer < 0)
        return;
    wake_fifo_unlink(&lease->node.folder, lease->record.head.id);
    epoll_ctl(lease->events, EPOLL_CTL_DEL, lease->fifo, NULL);
    epoll_ctl(lease->events, EPOLL_CTL_DEL, lease->timer, NULL);
    close_fd(&lease->fifo);
    close_fd(&lease->timer);
}

void lease_stand_aside(struct lease *lease)
{
    if (lease->status.polls)
        wakeups_send_to_substitute(lease);
    lease->status.polls = false;
}

/* Where memory may outlast the lease, only a later reading can justify the next grant. */
static void note_lingering_memory(struct lease *lease, enum outcome_kind kind)
{
    const struct grant *grant = &lease->grant;
    bool is_job = lease->options.purpose == FOR_JOB;
    gpuset contexts = grant->gpus;
    bool lives_on = !is_job && cuda_has_started(&grant->machine, NULL, &contexts);
    if (lives_on)
        idle_contexts_publish(&lease->node.folder, &grant->machine, contexts);
    if ((kind == OUTCOME_EXITED || (kind == OUTCOME_RELEASED && !is_job)) && !lives_on &&
        !grant->terms.mps)
        return;
    struct queue_file queue_file;
    if (queue_file_open(&queue_file, &lease->node.folder, false, NULL) == 0)
        for_each_gpu(g, grant->gpus)
            queue_file_note_dirty(&queue_file, grant->machine.gpus[g].uuid);
    queue_file_close(&queue_file);
}

static void release(struct lease *lease, const struct outcome *outcome, enum lease_state next)
{
    bool was_held = lease->state == LEASE_HELD;
    if (is_unlinked(lease->node.folder.held))
        folder_open(&lease->node.folder, NULL);
    wakeups_send(lease);
    if (was_held && lease->options.purpose != FOR_ANOTHER)
        note_lingering_memory(lease, outcome ? outcome->kind : OUTCOME_EXITED);
    bool logs = was_held && outcome && !(lease->record.head.flags & RECORD_LOGGED);
    struct outcome whole = logs ? lease_outcome(lease, outcome) : (struct outcome){0};
    leave(lease, next);
    if (logs)
        history_append(&lease->node.folder, &lease->record, geteuid(), &whole);
}

void lease_end(struct lease *lease, const struct outcome *outcome)
{
    if (!lease)
        return;
    if (lease->owner == getpid())
        resumer_stop(&lease->monitor.resumer);
    usage_table_close(&lease->monitor.table);
    close_fd(&lease->monitor.mark_fd);
    if (lease->owner == getpid() && lease->state != LEASE_ENDED)
        release(lease, outcome, LEASE_ENDED);
    close_fd(&lease->record_fd);
    close_fd(&lease->events);
    close_fd(&lease->fifo);
    close_fd(&lease->timer);
    close_fd(&lease->mps_fd);
    node_close(&lease->node);
    free(lease->grant.machine.gpus);
    free(lease);
}

enum lease_state lease_state(const struct lease *lease)
{
    return lease ? lease->state : LEASE_ENDED;
}

const struct gpulease_request *lease_request(const struct lease *lease)
{
    return &lease->request;
}

const char *lease_id(const struct lease *lease)
{
    return lease->id.text;
}

const char *lease_warning(const struct lease *lease)
{
    return lease->warning[0] ? lease->warning : NULL;
}

const struct wait_status *lease_wait_status(const struct lease *lease)
{
    return &lease->status;
}

const struct grant *lease_grant(const struct lease *lease)
{
    return &lease->grant;
}

int lease_fd(const struct lease *lease)
{
    return lease->events;
}
