#include "lease/waiters.h"

#include "base/units.h"
#include "lease/control.h"
#include "state/wake_fifo.h"

/* The GPUs among `own` on which every outsider is the waiter's own process. */
static gpuset find_alone(const struct snapshot *snapshot, const struct record_head *head, uid_t uid,
                         gpuset own)
{
    if (!own || !record_is_local(head))
        return 0;
    for (int u = 0; snapshot->attributions && u < snapshot->reading->use_count; u++) {
        const struct use *use = &reading_uses(snapshot->reading)[u];
        if (snapshot->attributions[u].kind >= USE_STRAY &&
            !reading_descends(snapshot->reading, use->process, head->pid, uid))
            own &= ~gpuset_of(use->gpu);
    }
    return own;
}

struct queue_entry *waiters_add(struct snapshot *snapshot, const struct record *record, uid_t uid,
                                gpuset pool)
{
    const struct record_head *head = &record->head;
    if (!grow(&snapshot->queue, snapshot->queue_count, sizeof(struct queue_entry *)) ||
        !grow(&snapshot->world.waiters, snapshot->queue_count, sizeof(struct waiter *)))
        return NULL;
    struct queue_entry *entry = malloc(sizeof *entry);
    if (!entry)
        return NULL;
    gpuset own = 0;
    for (int i = 0; i < head->gpu_count; i++) {
        int g = record->gpus[i].has_context
                    ? machine_find(&snapshot->world.machine, record->gpus[i].uuid)
                    : -1;
        own |= g < 0 ? 0 : gpuset_of(g);
    }
    entry->head = *head;
    entry->is_responsive = false;
    entry->waiter = (struct waiter){
        .uid = uid,
        .terms = head->terms,
        /* Whatever a record claims, it shares no class with another user's. */
        .request_class = head->request_class ^ uid,
        .pool = pool,
        .own = own,
        .alone = find_alone(snapshot, head, uid, own),
        .arrived_ns = head->arrived_ns,
        .reservation = head->reservation,
    };
    return snapshot->queue[snapshot->queue_count++] = entry;
}

/* A GPU that is in a waiter's pool and not in our reading is another container's, unless one of
 * ours has stopped answering. */
static bool has_nameless_gpu(const struct snapshot *snapshot)
{
    return machine_find(&snapshot->world.machine, "") >= 0;
}

static bool is_loaded(const struct snapshot *snapshot, uint64_t id)
{
    for (int i = 0; i < snapshot->queue_count && !snapshot->read_only; i++)
        if (snapshot->queue[i]->head.id == id)
            return true;
    return false;
}

/* Reads a waiter's record, and removes its files if it is dead. The caller closes file->fd. */
static enum record_state read_or_sweep(const struct snapshot *snapshot, uint64_t id,
                                       struct record *record, struct record_file *file)
{
    enum record_state state = record_read(snapshot->folder->live, id, record, file);
    bool is_dead = state == RECORD_DEAD || state == RECORD_JUNK;
    if (is_dead && !snapshot->read_only)
        record_unlink(snapshot->folder->live, id);
    /* Without the lock, a missing record may be one whose owner is about to make it. */
    if (is_dead ? !snapshot->read_only : state == RECORD_ABSENT && snapshot->queue_file.locked)
        wake_fifo_unlink(snapshot->folder, id);
    return is_dead ? RECORD_ABSENT : state;
}

static int sweep_name(const char *name, void *snapshot)
{
    struct record record;
    struct record_file file = {.fd = -1};
    uint64_t id = id_parse(word_of("%.8s", name).text);
    if (id)
        read_or_sweep(snapshot, id, &record, &file);
    close_fd(&file.fd);
    return 0;
}

void waiters_sweep_ticketless(struct snapshot *snapshot)
{
    if (snapshot->queue_file.locked && queue_file_is_due_for_sweep(&snapshot->queue_file))
        directory_list(snapshot->folder->live, sweep_name, snapshot);
}

void waiters_sweep_tickets(struct snapshot *snapshot)
{
    for (int i = 0; i < snapshot->queue_file.count; i++) {
        struct record record;
        struct record_file file = {.fd = -1};
        uint64_t ticket = snapshot->queue_file.tickets[i];
        if (ticket && read_or_sweep(snapshot, ticket & ID_MASK, &record, &file) == RECORD_ABSENT)
            queue_file_remove(&snapshot->queue_file, ticket);
        close_fd(&file.fd);
    }
}

/* Gives the ticket's entry, or NULL if it is not a live waiter. Returns -1 on failure. */
static int load_ticket(struct snapshot *snapshot, uint64_t ticket, struct queue_entry **entry)
{
    struct record record;
    struct record_file file;
    *entry = NULL;
    if (is_loaded(snapshot, ticket & ID_MASK))
        return 0;
    enum record_state state = read_or_sweep(snapshot, ticket & ID_MASK, &record, &file);
    if (state == RECORD_ABSENT)
        queue_file_remove(&snapshot->queue_file, ticket);
    close_fd(&file.fd);
    if (state != RECORD_LIVE || record.head.kind != RECORD_WAITING ||
        control_has(file.mode, CONTROL_CANCEL))
        return state == RECORD_FAILED ? -1 : 0;
    *entry = waiters_add(snapshot, &record, file.uid,
                         snapshot_gpus(snapshot, &record, !has_nameless_gpu(snapshot)));
    return *entry ? 0 : -1;
}

/* Loads the class's next waiter, if it has one. */
static int advance(struct snapshot *snapshot, struct class_cursor *class,
                   const struct queue_entry *self)
{
    const struct queue_file *queue_file = &snapshot->queue_file;
    class->last = NULL;
    while (!class->last && class->cursor < queue_file->count) {
        uint64_t ticket = queue_file->tickets[class->cursor++];
        if (!ticket || ticket_class(ticket) != class->key)
            continue;
        if (self && (ticket & ID_MASK) == self->head.id)
            class->last = (struct queue_entry *)self;
        else if (load_ticket(snapshot, ticket, &class->last) < 0)
            return -1;
    }
    return 0;
}

static int load_fronts(struct snapshot *snapshot, const struct queue_entry *self)
{
    for (int i = 0, at = 0; i < snapshot->queue_file.count; i++) {
        uint64_t ticket = snapshot->queue_file.tickets[i], key = ticket_class(ticket);
        if (!ticket || (snapshot->classes && snapshot->classes[at].key == key))
            continue;
        for (at = 0;
             snapshot->classes && at < snapshot->class_count && snapshot->classes[at].key != key;)
            at++;
        if (at < snapshot->class_count)
            continue;
        if (!grow(&snapshot->classes, snapshot->class_count, sizeof *snapshot->classes))
            return -1;
        struct class_cursor *class = &snapshot->classes[snapshot->class_count++];
        *class = (struct class_cursor){.key = key, .cursor = i};
        do {
            if (advance(snapshot, class, self) < 0)
                return -1;
        } while (snapshot->read_only && class->last);
    }
    return 0;
}

static int apply_rules(struct snapshot *snapshot, struct gpulease_error *error)
{
    struct world *world = &snapshot->world;
    world->waiter_count = 0;
    for (int i = 0; i < snapshot->queue_count; i++)
        if (snapshot_find_lease(snapshot, snapshot->queue[i]->head.parent) == snapshot->scope)
            world->waiters[world->waiter_count++] = &snapshot->queue[i]->waiter;
    return rules_decide(world, error);
}

/* Flags those on whom the decision relies, and who have not answered a wakeup. Returns whether
 * there were any. */
static bool find_unresponsive(struct snapshot *snapshot, const struct queue_entry *self)
{
    bool found = false;
    for (int i = 0; i < snapshot->world.waiter_count; i++) {
        struct queue_entry *entry = snapshot_waiter(snapshot, i);
        const struct verdict *verdict = &entry->waiter.verdict;
        if (entry == self || entry->is_responsive ||
            !(verdict->kind == VERDICT_START || verdict->polls))
            continue;
        entry->waiter.unresponsive = wake_fifo_is_ignored(snapshot->folder, entry->head.id);
        entry->is_responsive = !entry->waiter.unresponsive;
        found |= entry->waiter.unresponsive;
    }
    return found;
}

/* Reads on in each class whose last known waiter is out of the way, and sets *found if there was
 * more. */
static int read_on(struct snapshot *snapshot, const struct queue_entry *self, bool *found)
{
    for (struct class_cursor *class = snapshot->classes;
         class < snapshot->classes + snapshot->class_count; class ++) {
        const struct waiter *last = class->last ? &class->last->waiter : NULL;
        if (!last || !(last->unresponsive || last->verdict.kind == VERDICT_START))
            continue;
        if (advance(snapshot, class, self) < 0)
            return -1;
        *found |= class->last != NULL;
    }
    return 0;
}

int waiters_decide(struct snapshot *snapshot, const struct queue_entry *self,
                   struct gpulease_error *error)
{
    if (!snapshot->classes && load_fronts(snapshot, self) < 0)
        return folder_fail(snapshot->folder, "read", error);
    for (bool has_changed = true; has_changed;) {
        int result = apply_rules(snapshot, error);
        if (result < 0)
            return result;
        has_changed = find_unresponsive(snapshot, self);
        if (read_on(snapshot, self, &has_changed) < 0)
            return folder_fail(snapshot->folder, "read", error);
    }
    return 0;
}

void waiters_wake_behind_unresponsive(const struct snapshot *snapshot)
{
    int unresponsive = 0;
    for (int i = 0; i < snapshot->queue_count; i++)
        unresponsive += snapshot->queue[i]->waiter.unresponsive;
    for (int l = 0; l < snapshot->class_count && unresponsive; l++) {
        const struct class_cursor *class = &snapshot->classes[l];
        for (int i = class->cursor, left = unresponsive; i < snapshot->queue_file.count && left;
             i++) {
            uint64_t ticket = snapshot->queue_file.tickets[i];
            if (ticket && ticket_class(ticket) == class->key && left--)
                wake_fifo_send(snapshot->folder, ticket & ID_MASK, WAKEUP_POLL);
        }
    }
}

void waiters_skip_class(struct snapshot *snapshot, const struct queue_entry *entry)
{
    for (int i = 0; i < snapshot->queue_count; i++)
        snapshot->queue[i]->waiter.unresponsive |=
            snapshot->queue[i]->waiter.request_class == entry->waiter.request_class;
    for (int l = 0; l < snapshot->class_count; l++)
        if (snapshot->classes[l].last &&
            snapshot->classes[l].last->waiter.request_class == entry->waiter.request_class)
            snapshot->classes[l].last = NULL;
}

uint64_t waiters_next_in_class(const struct snapshot *snapshot, int place)
{
    const uint64_t *tickets = snapshot->queue_file.tickets;
    for (int i = place + 1; i < snapshot->queue_file.count; i++)
        if (tickets[i] && ticket_class(tickets[i]) == ticket_class(tickets[place]))
            return tickets[i] & ID_MASK;
    return 0;
}

uint64_t waiters_sole_front(struct snapshot *snapshot)
{
    uint64_t first = 0;
    for (int i = 0; i < snapshot->queue_file.count; i++) {
        uint64_t ticket = snapshot->queue_file.tickets[i];
        first = first ? first : ticket;
        if (ticket && ticket_class(ticket) != ticket_class(first))
            return 0;
    }
    struct record record;
    struct record_file file;
    bool is_live =
        record_read(snapshot->folder->live, first & ID_MASK, &record, &file) == RECORD_LIVE;
    close_fd(&file.fd);
    return is_live && !control_has(file.mode, CONTROL_CANCEL) ? first & ID_MASK : 0;
}
