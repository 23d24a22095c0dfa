#include "lease/stopped.h"

#include "base/units.h"
#include "state/wake_fifo.h"

#define LATE_NS (300 * MILLISECOND)
#define PATIENCE_NS SECOND

bool stopped_in_proc(const struct record_head *head)
{
    return record_is_local(head) &&
           (proc_is_stopped(head->pid) || (head->flags & RECORD_HAS_KEEPER &&
                                           proc_is_stopped(proc_describe(head->pid).parent_pid)));
}

static void ping_all(const struct snapshot *snapshot)
{
    for (int i = 0; i < snapshot->queue_file.count; i++)
        if (snapshot->queue_file.tickets[i])
            wake_fifo_send(snapshot->folder, snapshot->queue_file.tickets[i] & ID_MASK,
                           WAKEUP_PING);
}

bool stopped_by_silence(struct snapshot *snapshot, uint64_t id)
{
    int64_t unread_ns = wake_fifo_unread_ns(snapshot->folder, id);
    /* Waiters are stopped in groups, so after the first there is less reason for doubt. */
    if (unread_ns > (snapshot->stopped_count ? LATE_NS : PATIENCE_NS))
        return true;
    if (unread_ns > LATE_NS && !snapshot->read_only &&
        queue_file_is_due_for_sweep(&snapshot->queue_file))
        ping_all(snapshot);
    return false;
}

bool stopped_by_signal(const struct snapshot *snapshot, const struct record_head *head)
{
    bool is_stopped = stopped_in_proc(head);
    if (is_stopped && !snapshot->read_only)
        wake_fifo_send(snapshot->folder, head->id, WAKEUP_POLL);
    return is_stopped;
}
