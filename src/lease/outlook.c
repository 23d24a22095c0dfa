#include "lease/outlook.h"

#include "base/units.h"
#include "lease/crowd.h"
#include "lease/internal.h"
#include "lease/latest_start.h"
#include "lease/waiters.h"
#include "policy/explain.h"

#include <stddef.h>

struct published {
    int64_t starts_by_ns;
    char reason[sizeof(((struct wait_status *)NULL)->reason)];
};

static bool is_in_use(const struct snapshot *snapshot, int lease)
{
    for (int i = 0; i < snapshot->held_count; i++)
        if (snapshot->held[i].parent == lease)
            return true;
    for (int u = 0; snapshot->attributions && u < snapshot->reading->use_count; u++)
        if (snapshot->attributions[u].kind == USE_LEASED &&
            snapshot->attributions[u].lease == lease)
            return true;
    return false;
}

static uint64_t find_idle_hold(const struct snapshot *snapshot, const struct waiter *waiter)
{
    for (int i = 0; i < snapshot->held_count && !snapshot->scope; i++) {
        const struct held_entry *entry = &snapshot->held[i];
        if (entry->head.flags & RECORD_IS_HOLD && entry->uid == waiter->uid && !entry->cancelled &&
            entry->gpus & waiter->pool && !is_in_use(snapshot, i))
            return entry->head.id;
    }
    return 0;
}

/* Rounded up to the minute, and with the date unless it is today's. */
static struct word deadline_text(int64_t time_ns)
{
    struct word word = {""};
    struct tm today, then;
    time_t seconds = (time_t)roundup(epoch_ms(time_ns) / 1000 + 1, 60);
    if (!localtime_r(&(time_t){time(NULL)}, &today) || !localtime_r(&seconds, &then))
        return word;
    bool is_today = then.tm_year == today.tm_year && then.tm_yday == today.tm_yday;
    strftime(word.text, sizeof word.text, is_today ? "%R" : "%F %R", &then);
    return word;
}

static int64_t explain(const struct snapshot *snapshot, const struct queue_entry *entry,
                       bool has_whole_queue, char *reason, size_t size)
{
    const struct verdict *verdict = &entry->waiter.verdict;
    if (verdict->kind == VERDICT_START || verdict->kind == VERDICT_PREEMPT ||
        verdict->kind == VERDICT_UNRESPONSIVE)
        return NEVER;
    uint64_t hold =
        entry->head.flags & RECORD_HAS_KEEPER ? find_idle_hold(snapshot, &entry->waiter) : 0;
    if (hold)
        text_append(reason, size, "; its user's hold is idle, and `--in %s` would run there",
                    id_text(hold).text);
    int64_t start_ns = has_whole_queue ? latest_start_ns(snapshot, entry) : NEVER;
    char sentence[128] = "";
    if (start_ns != NEVER)
        snprintf(sentence, sizeof sentence,
                 "; starts by %s unless new work goes first or a limit is extended",
                 deadline_text(start_ns).text);
    /* Cut short, it would lose its condition. */
    if (strlen(reason) + strlen(sentence) < size)
        text_append(reason, size, "%s", sentence);
    return start_ns;
}

int64_t outlook_explain(const struct snapshot *snapshot, const struct queue_entry *entry,
                        char *reason, size_t size)
{
    /* Each answer costs a walk over the queue and the leases. */
    return entry->waiter.verdict.turn < FEW_RECORDS ? explain(snapshot, entry, true, reason, size)
                                                    : NEVER;
}

static int count_like_ahead(const struct queue_file *queue_file, uint64_t ticket)
{
    int count = 0;
    for (int i = 0; i < queue_file->count && queue_file->tickets[i] != ticket; i++)
        count +=
            queue_file->tickets[i] && ticket_class(queue_file->tickets[i]) == ticket_class(ticket);
    return count;
}

void outlook_update(struct snapshot *snapshot, const struct waiter *self,
                    struct wait_status *status)
{
    const struct queue_entry *entry = (const struct queue_entry *)self;
    if (self->verdict.behind) {
        struct waiter counted = *self;
        counted.verdict.behind = count_like_ahead(
            &snapshot->queue_file, ticket_of(entry->head.id, entry->head.request_class));
        explain_verdict(&snapshot->world, &counted, status->reason, sizeof status->reason);
    }
    bool has_whole_queue = latest_start_may_be_known(snapshot) &&
                           queue_file_count_waiters(&snapshot->queue_file) <= FEW_RECORDS &&
                           waiters_load_all(snapshot) == 0;
    status->starts_by_ns =
        explain(snapshot, entry, has_whole_queue, status->reason, sizeof status->reason);
}

/* 0 if the record leaves no room. */
static off_t find_offset(const struct record_head *head)
{
    size_t offset = sizeof *head + (size_t)head->gpu_count * sizeof(struct record_gpu);
    return offset + sizeof(struct published) <= sizeof(struct record) ? (off_t)offset : 0;
}

void outlook_publish(const struct lease *lease)
{
    struct published published = {lease->status.is_error ? NEVER : lease->status.starts_by_ns};
    text_copy(published.reason, sizeof published.reason, lease->status.reason);
    if (lease->record_fd >= 0 && find_offset(&lease->record.head))
        write_at(lease->record_fd, &published, sizeof published, find_offset(&lease->record.head));
}

bool outlook_read(int fd, const struct record_head *head, struct wait_status *status)
{
    struct published published;
    if (!find_offset(head) ||
        pread(fd, &published, sizeof published, find_offset(head)) != sizeof published)
        return false;
    published.reason[sizeof published.reason - 1] = '\0';
    text_clean(status->reason, sizeof status->reason, published.reason);
    bool is_sane = published.starts_by_ns > 0 && published.starts_by_ns < INT64_MAX / 2;
    status->starts_by_ns = is_sane ? published.starts_by_ns : NEVER;
    return *status->reason;
}
