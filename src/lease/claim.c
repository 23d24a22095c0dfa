#include "lease/claim.h"

#include "base/units.h"
#include "lease/change.h"
#include "lease/hook_setup.h"
#include "lease/internal.h"
#include "lease/port.h"
#include "lease/waiters.h"
#include "policy/freshness.h"
#include "state/gpu_lock.h"

#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/timerfd.h>

/* Requests that arrive together count as arriving in the order of their tickets. Otherwise a
 * release would wake the first ticket's waiter, only for that one to find that it is another's
 * turn. */
#define SAME_MOMENT_NS (100 * MILLISECOND)

static int folder_for(const struct lease *lease, const struct record *record)
{
    return record->head.kind == RECORD_HELD ? lease->node.folder.held : lease->node.folder.live;
}

int claim_publish(struct lease *lease, struct record *record, struct gpulease_error *error)
{
    int fd = record_create(folder_for(lease, record), record);
    if (fd < 0 && errno == EEXIST)
        return fail(error, GPULEASE_STATE, "the id %s is taken; try again",
                    id_text(record->head.id).text);
    if (fd < 0)
        return folder_fail(&lease->node.folder, "write to", error);
    close_fd(&lease->record_fd);
    lease->record_fd = fd;
    return 0;
}

void claim_unpublish(struct lease *lease)
{
    if (lease->record_fd < 0)
        return;
    /* The GPU locks go first: one with no record would keep its GPU busy. */
    if (lease->record.head.kind == RECORD_HELD)
        gpu_locks_drop(&lease->node.folder, &lease->record);
    record_unlink(folder_for(lease, &lease->record), lease->record.head.id);
    flock(lease->record_fd, LOCK_UN);
}

enum record_health claim_check_record(struct lease *lease)
{
    struct stat status;
    if (fstat(lease->record_fd, &status) < 0)
        return lease->record_fd < 0 ? RECORD_REMOVED : RECORD_IN_PLACE;
    if (control_has(status.st_mode, CONTROL_CANCEL))
        return RECORD_CANCELLED;
    lease->is_held_back = control_has(status.st_mode, CONTROL_PARK);
    if (status.st_nlink == 0)
        return RECORD_REMOVED;
    if (control_has(status.st_mode, CONTROL_SET))
        lease_take_change(lease);
    record_repair(lease->record_fd, &lease->record);
    return RECORD_IN_PLACE;
}

static bool listen_to(int events, int fd)
{
    return fd >= 0 &&
           epoll_ctl(events, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) == 0;
}

bool claim_open_timer(struct lease *lease)
{
    if (lease->events < 0)
        lease->events = epoll_create1(EPOLL_CLOEXEC);
    if (lease->timer < 0 && lease->events >= 0) {
        lease->timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
        if (!listen_to(lease->events, lease->timer))
            close_fd(&lease->timer);
    }
    return lease->timer >= 0;
}

static bool open_events(struct lease *lease)
{
    if (!claim_open_timer(lease))
        return false;
    if (lease->fifo >= 0 && !is_unlinked(lease->fifo))
        return true;
    if (lease->fifo >= 0)
        epoll_ctl(lease->events, EPOLL_CTL_DEL, lease->fifo, NULL);
    close_fd(&lease->fifo);
    lease->fifo = wake_fifo_create(&lease->node.folder, lease->record.head.id);
    return listen_to(lease->events, lease->fifo);
}

int claim_enqueue(struct lease *lease, struct snapshot *snapshot, int *place,
                  struct gpulease_error *error)
{
    /* The ticket comes first, so that whatever a crash leaves behind can be found and swept. */
    uint64_t ticket = ticket_of(lease->record.head.id, lease->record.head.request_class);
    *place = queue_file_find(&snapshot->queue_file, ticket);
    bool has_ticket = *place >= 0 || queue_file_append(&snapshot->queue_file, ticket);
    if (!has_ticket && errno == E2BIG) {
        if (queue_file_is_due_for_sweep(&snapshot->queue_file))
            waiters_sweep_tickets(snapshot);
        has_ticket = queue_file_append(&snapshot->queue_file, ticket);
    }
    if (!has_ticket) {
        if (errno != E2BIG)
            return folder_fail(&lease->node.folder, "write to", error);
        return fail(error, GPULEASE_STATE,
                    "the queue is at its limit of %d waiters; `gpulease batch` runs any number of "
                    "tasks from one place in it",
                    MAX_WAITERS);
    }
    if (lease->state == LEASE_NEW && now_ns() - lease->record.head.arrived_ns < SAME_MOMENT_NS)
        lease->record.head.arrived_ns = now_ns();
    if (lease->record_fd < 0 || is_unlinked(lease->record_fd)) {
        int result = claim_publish(lease, &lease->record, error);
        if (result < 0)
            return result;
    }
    if (!open_events(lease))
        return folder_fail(&lease->node.folder, "wait in", error);
    lease_set_state(lease, LEASE_WAITING);
    *place = *place < 0 ? snapshot->queue_file.count - 1 : *place;
    return 0;
}

static void write_claim(const struct lease *lease, const struct snapshot *snapshot, gpuset gpus,
                        struct record *claim)
{
    int64_t time_ns = lease_time_limit_ns(lease);
    claim->head = lease->record.head;
    claim->head.kind = RECORD_HELD;
    if ((lease->options.purpose == FOR_JOB || lease->options.purpose == FOR_USE) &&
        !lease->request.no_hook && *hook_path())
        claim->head.flags |= RECORD_HAS_HOOK;
    claim->head.parent = snapshot->scope ? snapshot->scope->head.id : 0;
    claim->head.started_ns = now_ns();
    claim->head.ends_ns = time_ns == NEVER ? NEVER : claim->head.started_ns + time_ns;
    claim->head.gpu_count = 0;
    for_each_gpu(g, gpus)
        claim->gpus[claim->head.gpu_count++] =
            *record_find_gpu(&lease->record, snapshot->gpus[g].uuid);
}

static struct grant make_grant(const struct lease *lease, struct machine machine, gpuset gpus)
{
    const struct record_head *head = &lease->record.head;
    struct grant grant = {head->id,
                          head->parent,
                          head->terms,
                          machine,
                          gpus,
                          .wants_uuids = lease->request.uuid,
                          .grows = head->flags & RECORD_GROWS,
                          .has_hook = head->flags & RECORD_HAS_HOOK,
                          .folder = folder_identity(&lease->node.folder),
                          .arrived_ns = head->arrived_ns,
                          .started_ns = head->started_ns,
                          .ends_ns = head->ends_ns};
    for_each_gpu(g, gpus)
        grant.ordinals[g] = (int8_t)record_find_gpu(&lease->record, machine.gpus[g].uuid)->ordinal;
    return grant;
}

/* Moves the file to where a record of this kind belongs, and writes the record there. */
static bool move_record(struct lease *lease, struct record *record)
{
    int to = folder_for(lease, record);
    int from = to == lease->node.folder.held ? lease->node.folder.live : lease->node.folder.held;
    struct word name = id_text(record->head.id);
    return renameat(from, name.text, to, name.text) == 0 && record_write(lease->record_fd, record);
}

static void withdraw(struct lease *lease, const struct record *claim)
{
    gpu_locks_drop(&lease->node.folder, claim);
    if (lease->state == LEASE_WAITING && lease->fifo >= 0 && move_record(lease, &lease->record))
        return;
    record_unlink(lease->node.folder.held, claim->head.id);
    record_unlink(lease->node.folder.live, claim->head.id);
    flock(lease->record_fd, LOCK_UN);
    close_fd(&lease->record_fd);
}

int claim_gpus(struct lease *lease, struct snapshot *snapshot, gpuset gpus,
               struct gpulease_error *error)
{
    /* Before the claim, which could not be undone as easily. */
    struct machine machine = reading_machine(lease->node.reading);
    size_t size = (size_t)machine.count * sizeof *machine.gpus;
    machine.gpus = realloc(lease->grant.machine.gpus, size);
    if (!machine.gpus)
        return fail_memory(error);
    lease->grant.machine.gpus = memcpy(machine.gpus, snapshot->gpus, size);

    struct record claim;
    write_claim(lease, snapshot, gpus, &claim);
    bool was_queued = lease->record_fd >= 0;
    int result = was_queued ? 0 : claim_publish(lease, &claim, error);
    if (result < 0)
        return result;
    bool is_public = !was_queued || move_record(lease, &claim);
    if (is_public)
        gpu_locks_take(&lease->node.folder, &claim);
    if (!is_public || folder_check_format(&lease->node.folder, NULL) < 0 ||
        !snapshot_confirm(snapshot, &claim) ||
        !reading_is_within(lease->node.reading, OLDEST_CLAIM_NS)) {
        withdraw(lease, &claim);
        return 0;
    }
    queue_file_remove(&snapshot->queue_file, ticket_of(claim.head.id, claim.head.request_class));
    if (!lease->request.preemptible && !lease->request.extends)
        queue_file_note_served(&snapshot->queue_file, geteuid());
    lease->record.head = claim.head;
    memcpy(lease->record.gpus, claim.gpus, (size_t)claim.head.gpu_count * sizeof *claim.gpus);
    lease->grant = make_grant(lease, machine, gpus);
    if (lease->request.port)
        lease->grant.port = port_join(&lease->node.folder, lease->request.port);
    else if (lease->options.purpose != FOR_ORDINALS)
        lease->grant.port = port_take(&lease->node.folder, claim.head.id);
    lease_set_state(lease, LEASE_HELD);
    return 0;
}
