#include "lease/control.h"

#include "base/units.h"
#include "os/lock_holders.h"
#include "state/queue_file.h"
#include "state/wake_fifo.h"

#include <signal.h>

struct control control_open(const struct folder *folder, uint64_t id)
{
    /* The record may be moving either way. */
    const int folders[] = {folder->live, folder->held, folder->live};
    struct control control = {.id = id, .file.fd = -1};
    for (int i = 0; i < LENGTH(folders) && id; i++) {
        struct record record;
        const struct record_head *head = &record.head;
        if (record_read(folders[i], id, &record, &control.file) == RECORD_LIVE &&
            head->kind != RECORD_IDLE) {
            control.head = *head;
            control.pid = record_is_local(head) ? head->pid : 0;
            control.recipient =
                head->flags & RECORD_HAS_KEEPER ? RECIPIENT_KEEPER : RECIPIENT_PROGRAM;
            if (head->kind == RECORD_WAITING)
                control.recipient = RECIPIENT_WAITER;
            break;
        }
        control_close(&control);
    }
    return control;
}

void control_close(struct control *control)
{
    close_fd(&control->file.fd);
}

/* Anyone can write any PID into a record, so the process must be seen to hold the record's lock. */
static void wake_keeper(const struct lock_holder *holder, void *context)
{
    const struct stat *record = context;
    if (holder->took_it && holder->inode == record->st_ino && holder->device == record->st_dev)
        lock_holder_signal(holder, SIGCONT);
}

bool control_mark(int fd, enum control_request request)
{
    struct stat status;
    return fstat(fd, &status) == 0 && fchmod(fd, (status.st_mode & 0777) | request) == 0;
}

bool control_send(const struct control *control, enum control_request request)
{
    return control_mark(control->file.fd, request);
}

bool control_clear(int record_fd, enum control_request request)
{
    struct stat status;
    return fstat(record_fd, &status) == 0 &&
           fchmod(record_fd, status.st_mode & 0777 & ~(mode_t)request) == 0;
}

void control_wake(const struct folder *folder, const struct control *control)
{
    struct stat record;
    if (control->recipient == RECIPIENT_WAITER)
        wake_fifo_send(folder, control->id, WAKEUP_SCHEDULE);
    else if (control->recipient == RECIPIENT_KEEPER && control->pid > 0 &&
             fstat(control->file.fd, &record) == 0)
        lock_holders_visit(control->pid, wake_keeper, &record);
}

static int compare_ids(const void *left, const void *right)
{
    return COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

void control_withdraw_waiters(const struct folder *folder, uint64_t *ids, int count)
{
    struct queue_file queue;
    qsort(ids, (size_t)count, sizeof *ids, compare_ids);
    if (queue_file_open(&queue, folder, true, NULL) == 0)
        for (int i = 0; i < queue.count; i++)
            if (bsearch(&(uint64_t){queue.tickets[i] & ID_MASK}, ids, (size_t)count, sizeof *ids,
                        compare_ids))
                queue_file_remove(&queue, queue.tickets[i]);
    queue_file_close(&queue);
}
