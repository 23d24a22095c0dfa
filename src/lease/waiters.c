#include "lease/waiters.h"

#include "base/units.h"
#include "lease/control.h"
#include "lease/family.h"
#include "lease/stopped.h"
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

static gpuset find_vacated(const struct snapshot *snapshot, uint64_t id)
{
    gpuset gpus = 0;
    for (int i = 0; i < snapshot->held_count; i++) {
        const struct parking *parking = &snapshot->held[i].usage.head.parking;
        enum parking_state state = parking_state_of(parking->phase);
        if (parking->waiter == id && state != JOB_IS_RUNNING && state != JOB_IS_RESUMING &&
            snapshot->world.now_ns - parking->changed_ns < VACATED_NS)
            gpus |= snapshot->held[i].gpus;
    }
    return gpus;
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
    /* It goes first only for a lease of its own user, on that lease's GPUs. */
    const struct held_entry *lease = head->flags & (RECORD_RESUMES | RECORD_EXTENDS)
                                         ? snapshot_find_lease(snapshot, id_parse(head->note))
                                         : NULL;
    bool is_for_lease = lease && lease->uid == uid && !(pool & ~lease->gpus);
    entry->head = *head;
    entry->is_responsive = false;
    entry->waiter = (struct waiter){
        .uid = uid,
        .is_preemptible = head->flags & RECORD_PREEMPTIBLE,
        .resumes = is_for_lease && head->flags & RECORD_RESUMES,
        .extends = is_for_lease && head->flags & RECORD_EXTENDS,
        .can_rerun = head->flags & RECORD_CAN_RERUN,
        .may_preempt = head->flags & RECORD_MAY_PREEMPT,
        .terms = head->terms,
        /* Whatever a record claims, it shares no class with another user's. */
        .request_class = head->request_class ^ uid,
        .pool = pool,
        .own = own,
        .alone = find_alone(snapshot, head, uid, own),
        .vacated = find_vacated(snapshot, head->id) & pool,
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

static struct queue_entry *find_loaded(const struct snapshot *snapshot, uint64_t id)
{
    for (int i = 0; i < snapshot->queue_count && !snapshot->read_only; i++)
        if (snapshot->queue[i]->head.id == id)
            return snapshot->queue[i];
    return NULL;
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
    if (!snapshot->queue_file.locked || !queue_file_is_due_for_sweep(&snapshot->queue_file))
        return;
    directory_list(snapshot->folder->live, sweep_name, snapshot);
    queue_file_remove_index(snapshot->folder);
}

/* Reads the record of the ticket at `place`, and keeps the queue and its index true to it. Only a
 * waiter that still wants its turn is RECORD_LIVE. */
static enum record_state read_ticket(struct snapshot *snapshot, int place, struct record *record,
                                     struct record_file *file)
{
    struct queue_file *queue_file = &snapshot->queue_file;
    uint64_t ticket = queue_file->tickets[place];
    enum record_state state = read_or_sweep(snapshot, ticket & ID_MASK, record, file);
    if (state == RECORD_ABSENT)
        queue_file_remove(queue_file, ticket);
    close_fd(&file->fd);
    if (state != RECORD_LIVE)
        return state;
    if (queue_file->summaries)
        queue_file_summarize(queue_file, place, family_summarize(ticket, record, file->uid));
    bool waits = record->head.kind == RECORD_WAITING && !control_has(file->mode, CONTROL_CANCEL);
    return waits ? RECORD_LIVE : RECORD_ABSENT;
}

void waiters_sweep_tickets(struct snapshot *snapshot)
{
    struct record record;
    struct record_file file;
    for (int i = 0; i < snapshot->queue_file.count; i++)
        if (snapshot->queue_file.tickets[i])
            read_ticket(snapshot, i, &record, &file);
}

/* Gives the ticket's entry, or NULL if it is not a live waiter. Once a stopped waiter has been
 * found, further ones are left out here, which spares a run of the rules for each. Returns -1 on
 * failure. */
static int load_ticket(struct snapshot *snapshot, int place, struct queue_entry **entry)
{
    struct record record;
    struct record_file file = {.uid = SOMEONE};
    uint64_t id = snapshot->queue_file.tickets[place] & ID_MASK;
    if ((*entry = find_loaded(snapshot, id)))
        return 0;
    bool is_suspect = snapshot->stopped_count && stopped_search_goes_on(snapshot);
    bool is_stopped = is_suspect && stopped_by_silence(snapshot, id);
    if (!is_stopped) {
        enum record_state state = read_ticket(snapshot, place, &record, &file);
        if (state != RECORD_LIVE)
            return state == RECORD_FAILED ? -1 : 0;
    }
    if (is_stopped || (is_suspect && stopped_by_signal(snapshot, &record.head))) {
        snapshot->stopped_count++;
        return 0;
    }
    *entry = waiters_add(snapshot, &record, file.uid,
                         snapshot_gpus(snapshot, &record, !has_nameless_gpu(snapshot)));
    if (*entry)
        (*entry)->waiter.is_held_back = (*entry)->waiter.unresponsive =
            control_has(file.mode, CONTROL_PARK);
    return *entry ? 0 : -1;
}

/* Loads the family's next waiter that asks for at most this much memory, if it has one. */
static int advance(struct snapshot *snapshot, struct class_cursor *cursor, int64_t most_vram)
{
    cursor->last = NULL;
    /* A forged index could otherwise be walked for ever, since reading a record corrects it. */
    for (int left = snapshot->queue_file.count;
         left && !cursor->last && family_advance(&snapshot->queue_file, cursor, most_vram); left--)
        if (load_ticket(snapshot, cursor->place, &cursor->last) < 0)
            return -1;
    return 0;
}

/* Brings the index up to date, the caller's own entry included. It also loads the waiters that
 * reserve, since they go first wherever they stand in their families. */
static int load_index(struct snapshot *snapshot, const struct queue_entry *self)
{
    struct queue_file *queue_file = &snapshot->queue_file;
    struct queue_entry *entry;
    struct record record;
    struct record_file file;
    uint64_t own = self ? ticket_of(self->head.id, self->head.request_class) : 0;
    if (!queue_file_load_index(queue_file, snapshot->folder))
        return -1;
    for (int i = 0; i < queue_file->count; i++) {
        const struct ticket_summary *summary = &queue_file->summaries[i];
        uint64_t ticket = queue_file->tickets[i];
        if (!ticket)
            continue;
        if ((summary->ticket != ticket || ticket == own) &&
            read_ticket(snapshot, i, &record, &file) == RECORD_FAILED)
            return -1;
        if (summary->reserves && queue_file->tickets[i] && load_ticket(snapshot, i, &entry) < 0)
            return -1;
    }
    return 0;
}

static int load_fronts(struct snapshot *snapshot, const struct queue_entry *self)
{
    const struct queue_file *queue_file = &snapshot->queue_file;
    if (family_needs_index(queue_file) && load_index(snapshot, self) < 0)
        return -1;
    for (int i = 0, at = 0; i < queue_file->count; i++) {
        uint32_t family = family_at(queue_file, i);
        if (!queue_file->tickets[i] ||
            (snapshot->classes && snapshot->classes[at].family == family))
            continue;
        for (at = 0; snapshot->classes && at < snapshot->class_count &&
                     snapshot->classes[at].family != family;)
            at++;
        if (at < snapshot->class_count)
            continue;
        if (!grow(&snapshot->classes, snapshot->class_count, sizeof *snapshot->classes))
            return -1;
        struct class_cursor *cursor = &snapshot->classes[snapshot->class_count++];
        *cursor = (struct class_cursor){.family = family, .place = -1};
        if (advance(snapshot, cursor, ANY_VRAM) < 0)
            return -1;
    }
    return 0;
}

int waiters_load_all(struct snapshot *snapshot)
{
    struct queue_entry *entry;
    for (int i = 0; i < snapshot->queue_file.count; i++)
        if (snapshot->queue_file.tickets[i] && load_ticket(snapshot, i, &entry) < 0)
            return -1;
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

/* Asking /proc costs too much for every pass, so a waiter that only polls is mostly spared it. */
static bool is_stopped(struct snapshot *snapshot, const struct queue_entry *entry)
{
    int kind = entry->waiter.verdict.kind;
    if (!stopped_search_goes_on(snapshot))
        return false;
    if (kind == VERDICT_START || kind == VERDICT_RESERVE)
        return stopped_in_its_turn(snapshot, &entry->head);
    return stopped_by_silence(snapshot, entry->head.id) ||
           ((snapshot->checks_pollers || snapshot->stopped_count) &&
            stopped_by_signal(snapshot, &entry->head));
}

/* Flags the stopped among those on whom the decision relies, and after the first, among all.
 * Returns whether there were any. */
static bool find_unresponsive(struct snapshot *snapshot, const struct queue_entry *self)
{
    int before = snapshot->stopped_count;
    /* Those ahead were checked when they were woken, and cost nothing to one that gets its fill. */
    const struct verdict *own = self && !snapshot->checks_pollers ? &self->waiter.verdict : NULL;
    bool has_fill =
        own && own->kind == VERDICT_START && gpuset_count(own->gpus) == self->waiter.terms.most;
    for (int i = 0; i < snapshot->world.waiter_count; i++) {
        struct queue_entry *entry = snapshot_waiter(snapshot, i);
        const struct verdict *verdict = &entry->waiter.verdict;
        if (has_fill && verdict->kind == VERDICT_START && verdict->turn < own->turn)
            continue;
        if (entry == self || entry->is_responsive || entry->waiter.unresponsive ||
            !(verdict->kind == VERDICT_START || verdict->polls || snapshot->stopped_count))
            continue;
        entry->waiter.unresponsive = is_stopped(snapshot, entry);
        entry->is_responsive = !entry->waiter.unresponsive;
        snapshot->stopped_count += entry->waiter.unresponsive;
    }
    return snapshot->stopped_count > before;
}

/* Reads on in each family where a later waiter might start, and sets *found if there was one. */
static int read_on(struct snapshot *snapshot, bool *found)
{
    for (int i = 0; i < snapshot->class_count; i++) {
        struct class_cursor *cursor = &snapshot->classes[i];
        const struct waiter *last = cursor->last ? &cursor->last->waiter : NULL;
        int64_t most_vram = 0;
        if (last && (last->unresponsive || last->verdict.kind == VERDICT_START ||
                     last->verdict.kind == VERDICT_PREEMPT))
            most_vram = ANY_VRAM;
        else if (last && snapshot->queue_file.summaries)
            most_vram = family_vram_that_fits(&snapshot->world, last);
        if (most_vram && advance(snapshot, cursor, most_vram) < 0)
            return -1;
        *found |= most_vram && cursor->last;
    }
    return 0;
}

int waiters_decide(struct snapshot *snapshot, const struct queue_entry *self,
                   struct gpulease_error *error)
{
    if (!snapshot->has_queue &&
        (snapshot->read_only ? waiters_load_all(snapshot) : load_fronts(snapshot, self)) < 0)
        return folder_fail(snapshot->folder, "read", error);
    snapshot->has_queue = true;
    /* Each round finds a stopped waiter or loads one more, unless the index is forged. */
    bool has_changed = true;
    for (int left = 2 * snapshot->queue_file.count + 1; has_changed; left--) {
        int result = apply_rules(snapshot, error);
        if (result < 0)
            return result;
        has_changed = find_unresponsive(snapshot, self);
        if (!has_changed && left > 0 && read_on(snapshot, &has_changed) < 0)
            return folder_fail(snapshot->folder, "read", error);
    }
    return 0;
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

bool waiters_is_front(const struct snapshot *snapshot, const struct waiter *waiter)
{
    for (int i = 0; i < snapshot->class_count; i++)
        if (snapshot->classes[i].last && &snapshot->classes[i].last->waiter == waiter)
            return true;
    return false;
}

uint64_t waiters_next_in_class(const struct snapshot *snapshot, int place)
{
    const uint64_t *tickets = snapshot->queue_file.tickets;
    for (int i = place + 1; i < snapshot->queue_file.count; i++)
        if (tickets[i] && ticket_class(tickets[i]) == ticket_class(tickets[place]))
            return tickets[i] & ID_MASK;
    return 0;
}

bool waiters_sole_front(struct snapshot *snapshot, struct record_head *front)
{
    uint64_t first = 0;
    for (int i = 0; i < snapshot->queue_file.count; i++) {
        uint64_t ticket = snapshot->queue_file.tickets[i];
        first = first ? first : ticket;
        if (ticket && ticket_class(ticket) != ticket_class(first))
            return false;
    }
    struct record record;
    struct record_file file;
    bool is_live =
        record_read(snapshot->folder->live, first & ID_MASK, &record, &file) == RECORD_LIVE;
    close_fd(&file.fd);
    if (is_live)
        *front = record.head;
    return is_live && !control_has(file.mode, CONTROL_CANCEL) &&
           !control_has(file.mode, CONTROL_PARK);
}
