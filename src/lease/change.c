#include "lease/change.h"

#include "base/units.h"
#include "lease/crowd.h"
#include "lease/internal.h"

#include <stddef.h>

/* A holder that is not woken checks its record once a second. */
#define HOLDER_PATIENCE_NS (3 * SECOND)
#define WAITER_PATIENCE_NS SECOND

/* Each field is written on its own, so changes to different ones do not undo each other. */
struct mailbox {
    int64_t time_ns;
    int32_t priority;
    uint8_t has_priority;
    uint8_t sent, taken; /* counts of changes, which differ while one is waiting */
    char label[LABEL_SIZE];
};

#define MAILBOX_OFFSET ((off_t)(USAGE_OFFSET - sizeof(struct mailbox)))
#define WRITE_FIELD(fd, field, value)                            \
    write_at(fd, value, sizeof(((struct mailbox *)NULL)->field), \
             MAILBOX_OFFSET + (off_t)offsetof(struct mailbox, field))

_Static_assert(sizeof(struct record) <= MAILBOX_OFFSET, "the mailbox follows the largest record");

static struct mailbox read_mailbox(int fd)
{
    struct mailbox mailbox = {0};
    (void)!pread(fd, &mailbox, sizeof mailbox, MAILBOX_OFFSET);
    return mailbox;
}

static struct change change_of(const struct mailbox *mailbox)
{
    struct change change = {MIN(MAX(mailbox->time_ns, 0), LONGEST_DURATION), mailbox->has_priority,
                            mailbox->priority};
    memcpy(change.label, mailbox->label, sizeof change.label - 1);
    return change;
}

void change_foresee(int fd, struct record_head *head)
{
    struct mailbox mailbox = read_mailbox(fd);
    struct change change = change_of(&mailbox);
    if (mailbox.taken == mailbox.sent)
        return;
    if (change.time_ns)
        head->ends_ns = head->started_ns + change.time_ns;
    if (change.has_priority)
        head->terms.priority = change.priority;
    if (*change.label)
        text_clean(head->label, sizeof head->label, change.label);
}

int change_set(struct change *change, const char *name, const char *what, const char *value,
               struct gpulease_error *error)
{
    struct gpulease_request request;
    request_init(&request);
    if (!text_lists(CHANGE_OPTIONS, name))
        return fail(error, GPULEASE_INVALID,
                    "%.64s cannot be changed; only time, priority and label can", what);
    int result = request_set(&request, name, what, value, error);
    if (result < 0)
        return result;
    if (request.time_ns != NEVER) {
        change->time_ns = request.time_ns;
    } else if (*request.label) {
        text_copy(change->label, sizeof change->label, request.label);
    } else {
        change->has_priority = true;
        change->priority = request.terms.priority;
    }
    return 0;
}

void change_apply(const struct change *change, struct gpulease_request *request)
{
    if (change->time_ns > 0)
        request->time_ns = change->time_ns;
    if (change->has_priority)
        request->terms.priority = change->priority;
    if (*change->label)
        text_copy(request->label, sizeof request->label, change->label);
}

int change_check(const struct control *control, const struct change *change,
                 struct gpulease_error *error)
{
    const struct record_head *head = &control->head;
    struct word id = id_text(control->id);
    if (control->file.uid != geteuid() && geteuid() != 0)
        return fail(error, GPULEASE_IMPOSSIBLE, "%s belongs to %s; only they or root can change it",
                    id.text, user_name(control->file.uid).text);
    if (!(head->flags & RECORD_TAKES_CHANGES))
        return fail(error, GPULEASE_IMPOSSIBLE,
                    "%s was started by an older gpulease, which takes no changes", id.text);
    if (head->kind != RECORD_HELD || !change->time_ns)
        return 0;
    struct usage_head usage = usage_read_head(control->file.fd);
    int64_t running_ns = now_ns() - parking_total_ns(&usage.parking, now_ns());
    if (running_ns >= head->ends_ns)
        return fail(error, GPULEASE_IMPOSSIBLE, "%s has already run out of time", id.text);
    if (running_ns - head->started_ns >= change->time_ns)
        return fail(error, GPULEASE_IMPOSSIBLE,
                    "%s has run for %s, and its time counts from its start; give it more than "
                    "that, or cancel it",
                    id.text, duration_text(running_ns - head->started_ns).text);
    return 0;
}

/* The count wraps round, and would say that nothing is waiting if it met the recipient's. */
static bool count_as_sent(int fd)
{
    struct mailbox mailbox = read_mailbox(fd);
    while (++mailbox.sent == mailbox.taken)
        continue;
    return WRITE_FIELD(fd, sent, &mailbox.sent);
}

static bool post(const struct control *control, const struct change *change)
{
    /* By descriptor, since the record may be moving between the folders. */
    auto_close int fd = reopen_file(control->file.fd, O_RDWR);
    return fd >= 0 && (!change->time_ns || WRITE_FIELD(fd, time_ns, &change->time_ns)) &&
           (!change->has_priority || (WRITE_FIELD(fd, priority, &change->priority) &&
                                      WRITE_FIELD(fd, has_priority, &(uint8_t){true}))) &&
           (!*change->label || WRITE_FIELD(fd, label, change->label)) && count_as_sent(fd) &&
           control_send(control, CONTROL_SET);
}

/* A waiter takes a change before it starts, and a holder that runs does so within a second. */
static bool is_sure_to_take(const struct control *control)
{
    return control->recipient == RECIPIENT_WAITER ||
           (control->pid && control->head.ends_ns > now_ns() + HOLDER_PATIENCE_NS &&
            proc_describe(control->pid).state == PROCESS_RUNS && !proc_is_stopped(control->pid));
}

/* Waking a keeper takes a search of its descriptors in /proc, and then a CPU from the sender. A
 * holder can do without, unless its time is nearly up or its history could miss a new label. */
static bool is_urgent(const struct control *control, const struct change *change)
{
    return control->recipient == RECIPIENT_WAITER || *change->label ||
           control->head.ends_ns < now_ns() + MINUTE;
}

int change_send(const struct folder *folder, const struct control *control,
                const struct change *change, struct gpulease_error *error)
{
    struct word id = id_text(control->id);
    bool waits = control->recipient == RECIPIENT_WAITER;
    if (!post(control, change))
        return fail(error, GPULEASE_STATE, "cannot change %s: %m", id.text);
    /* In a crowd the recipient may wait long for the queue's lock or a CPU. */
    bool awaits_answer = !crowd_is_large(folder) || !is_sure_to_take(control);
    if (awaits_answer || is_urgent(control, change))
        control_wake(folder, control);
    if (!awaits_answer)
        return 0;
    for (int64_t began_ns = now_ns(), waited_ns = 0;
         waited_ns < (waits ? WAITER_PATIENCE_NS : HOLDER_PATIENCE_NS);
         waited_ns = now_ns() - began_ns) {
        struct mailbox mailbox = read_mailbox(control->file.fd);
        if (mailbox.taken == mailbox.sent)
            return 0;
        if (is_unlinked(control->file.fd))
            return fail(error, GPULEASE_IMPOSSIBLE, "%s has just ended", id.text);
        usleep((useconds_t)(50 + waited_ns / 8000));
    }
    /* A waiter that is stopped or busy takes the change before it can start. */
    return waits ? 0
                 : fail(error, GPULEASE_TIMEOUT,
                        "%s has not taken the change: its holder is stopped, and will take it "
                        "when it goes on, or its keeper was killed",
                        id.text);
}

/* The priority is part of the request class, which is on the ticket. The new ticket has the old
 * one's place, since each class is read in order of arrival. The index follows from the tickets. */
static void reclassify(struct lease *lease)
{
    struct record_head *head = &lease->record.head;
    struct queue_file queue_file;
    uint64_t old = ticket_of(head->id, head->request_class);
    head->request_class = lease_request_class(&lease->record);
    head->reservation = (struct reservation){0};
    if (queue_file_open(&queue_file, &lease->node.folder, true, NULL) == 0)
        queue_file_replace(&queue_file, old, ticket_of(head->id, head->request_class));
    record_write(lease->record_fd, &lease->record);
    queue_file_close(&queue_file);
    wake_fifo_send(&lease->node.folder, head->id, WAKEUP_SCHEDULE);
}

void lease_change(struct lease *lease, const struct change *change)
{
    struct record_head *head = &lease->record.head;
    struct settings settings;
    change_apply(change, &lease->request);
    if (change->time_ns && settings_load(&settings, NULL) == 0)
        lease->node.settings.max_time_ns = settings.max_time_ns;
    if (change->time_ns > 0)
        head->ends_ns = lease->grant.ends_ns = head->started_ns + lease_time_limit_ns(lease);
    bool moves = head->terms.priority != lease->request.terms.priority;
    head->terms.priority = lease->request.terms.priority;
    text_copy(head->label, sizeof head->label, lease->request.label);
    record_write(lease->record_fd, &lease->record);
    if (moves && lease->state == LEASE_WAITING && lease->fifo >= 0)
        reclassify(lease);
}

bool lease_take_change(struct lease *lease)
{
    struct mailbox mailbox = read_mailbox(lease->record_fd);
    if (mailbox.taken == mailbox.sent)
        return false;
    struct change change = change_of(&mailbox);
    lease_change(lease, &change);
    WRITE_FIELD(lease->record_fd, taken, &mailbox.sent);
    return true;
}
