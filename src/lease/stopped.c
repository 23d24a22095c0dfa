#include "lease/stopped.h"

#include "base/units.h"
#include "state/wake_fifo.h"

#define LATE_NS (300 * MILLISECOND)
#define PATIENCE_NS SECOND
#define LONG_QUEUE 200
#define MOST_IN_ROUTINE_PASS 32

bool stopped_in_proc(const struct record_head *head)
{
    return record_is_local(head) && (head->flags & RECORD_HAS_KEEPER ? proc_or_parent_is_stopped
                                                                     : proc_is_stopped)(head->pid);
}

static void ping_all(const struct snapshot *snapshot)
{
    for (int i = 0; i < snapshot->queue_file.count; i++)
        if (snapshot->queue_file.tickets[i])
            wake_fifo_send(snapshot->folder, snapshot->queue_file.tickets[i] & ID_MASK,
                           WAKEUP_PING);
}

static int64_t patience_ns(const struct snapshot *snapshot)
{
    /* Waiters are stopped in groups, so after the first there is less reason for doubt. */
    return snapshot->stopped_count ? LATE_NS : PATIENCE_NS;
}

bool stopped_by_silence(const struct snapshot *snapshot, uint64_t id)
{
    return wake_fifo_unread_ns(snapshot->folder, id) > patience_ns(snapshot);
}

/* A process that /proc shows to be running may be frozen, but is more likely busy. Pinging a long
 * queue would then make it busier still. */
static bool is_suspect(const struct snapshot *snapshot, const struct record_head *head)
{
    return snapshot->queue_file.count <= LONG_QUEUE || !record_is_local(head) ||
           proc_describe(head->pid).state == PROCESS_HIDDEN;
}

bool stopped_in_its_turn(struct snapshot *snapshot, const struct record_head *head)
{
    if (stopped_by_signal(snapshot, head))
        return true;
    int64_t unread_ns = wake_fifo_unread_ns(snapshot->folder, head->id);
    if (!snapshot->read_only && unread_ns > LATE_NS && is_suspect(snapshot, head) &&
        queue_file_is_due_for_search(&snapshot->queue_file))
        ping_all(snapshot);
    return unread_ns > patience_ns(snapshot);
}

bool stopped_search_goes_on(struct snapshot *snapshot)
{
    if (snapshot->is_routine && snapshot->stopped_count >= MOST_IN_ROUTINE_PASS)
        snapshot->is_routine = !queue_file_is_due_for_search(&snapshot->queue_file);
    return !snapshot->is_routine || snapshot->stopped_count < MOST_IN_ROUTINE_PASS;
}

bool stopped_by_signal(const struct snapshot *snapshot, const struct record_head *head)
{
    bool is_stopped = stopped_in_proc(head);
    if (is_stopped && !snapshot->read_only)
        wake_fifo_send(snapshot->folder, head->id, WAKEUP_POLL);
    return is_stopped;
}
