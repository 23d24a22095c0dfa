#include "lease/snapshot.h"

#include "base/units.h"
#include "lease/attribution.h"
#include "lease/control.h"
#include "state/drain.h"
#include "state/gpu_lock.h"
#include "state/history.h"
#include "state/lease_mark.h"
#include "state/wake_fifo.h"

int snapshot_open(struct snapshot *snapshot, struct gpulease_error *error)
{
    return queue_file_open(&snapshot->queue_file, snapshot->folder, !snapshot->read_only, error);
}

void snapshot_close(struct snapshot *snapshot)
{
    queue_file_close(&snapshot->queue_file);
    for (int i = 0; i < snapshot->queue_count; i++)
        free(snapshot->queue[i]);
    free(snapshot->queue);
    free(snapshot->classes);
    free(snapshot->held);
    free(snapshot->attributions);
    free(snapshot->gpus);
    free(snapshot->world.holders);
    free(snapshot->world.waiters);
}

static int add_foreign(struct snapshot *snapshot, const struct record_gpu *listed)
{
    struct machine *machine = &snapshot->world.machine;
    struct gpu *gpus = machine->count < MAX_GPUS
                           ? reallocarray(snapshot->gpus, (size_t)machine->count + 1, sizeof *gpus)
                           : NULL;
    if (!gpus)
        return -1;
    machine->gpus = snapshot->gpus = gpus;
    struct gpu *gpu = &gpus[machine->count];
    gpu_init(gpu);
    text_copy(gpu->uuid, sizeof gpu->uuid, listed->uuid);
    gpu->usable_bytes = listed->usable_bytes;
    snapshot->foreign |= gpuset_of(machine->count);
    return machine->count++;
}

gpuset snapshot_gpus(struct snapshot *snapshot, const struct record *record, bool add)
{
    const struct machine *machine = &snapshot->world.machine;
    gpuset gpus = 0;
    for (int i = 0; i < record->head.gpu_count; i++) {
        const char *uuid = record->gpus[i].uuid;
        bool in_step = i < machine->count && strcmp(machine->gpus[i].uuid, uuid) == 0;
        int g = in_step ? i : machine_find(machine, uuid);
        if (g < 0 && add)
            g = add_foreign(snapshot, &record->gpus[i]);
        gpus |= g < 0 ? 0 : gpuset_of(g);
    }
    return gpus;
}

/* A line that is not `lost` counts for whoever writes it, so only the owner and root write one. */
static struct outcome outcome_of_dead(const struct record *record, const struct record_file *file)
{
    bool timed_out =
        record->head.flags & RECORD_TIMED_OUT && (geteuid() == file->uid || !geteuid());
    return (struct outcome){.kind = timed_out ? OUTCOME_TIMED_OUT : OUTCOME_LOST,
                            .last_seen_ms = file->last_seen_ms};
}

/* The kernel drops a dead process's locks before the driver has its memory back, so only a reading
 * from after this moment can justify a grant. `record` is NULL if nothing of it can be read. */
static void sweep(struct snapshot *snapshot, uint64_t id, const struct record *record,
                  const struct record_file *file)
{
    const struct folder *folder = snapshot->folder;
    struct stat held;
    /* In a sticky folder it cannot be removed, and every pass would find it again. Noting the GPUs
     * as dirty each time would make every reading too old, so they are only flagged. */
    uid_t me = geteuid();
    if (me != 0 && me != file->uid && fstat(folder->held, &held) == 0 && held.st_mode & S_ISVTX &&
        me != held.st_uid) {
        snapshot->unswept |= record ? snapshot_gpus(snapshot, record, false) : ~(gpuset)0;
        return;
    }
    for (int i = 0; record && i < record->head.gpu_count; i++)
        queue_file_note_dirty(&snapshot->queue_file, record->gpus[i].uuid);
    for (int g = 0; !record && g < snapshot->reading->gpu_count; g++)
        queue_file_note_dirty(&snapshot->queue_file, snapshot->gpus[g].uuid);
    wake_fifo_unlink(folder, id);
    if (unlinkat(folder->held, id_text(id).text, 0) == 0 && record &&
        record->head.kind == RECORD_HELD && !(record->head.flags & RECORD_LOGGED)) {
        struct outcome outcome = outcome_of_dead(record, file);
        outcome_add_usage(&outcome, file->fd);
        history_append(folder, record, file->uid, &outcome);
    }
}

/* The lease around it may have no record at all. A resumer cannot see its own mark. */
static bool is_marked_parked(const struct snapshot *snapshot, const struct record_head *head)
{
    return head->flags & RECORD_REPUBLISHED &&
           (lease_mark_is_set(snapshot->folder, head->id, MARK_PARKED) ||
            (head->parent && (head->parent == snapshot->resumed_id ||
                              lease_mark_is_set(snapshot->folder, head->parent, MARK_PARKED))));
}

static int load_held(const char *name, void *context)
{
    struct snapshot *snapshot = context;
    struct record record;
    struct record_file file;
    uint64_t id = id_parse(name);
    if (!id || strcmp(name, id_text(id).text) != 0)
        return 0;
    enum record_state state = record_read(snapshot->folder->held, id, &record, &file);
    if ((state == RECORD_DEAD || state == RECORD_JUNK) && !snapshot->read_only)
        sweep(snapshot, id, state == RECORD_DEAD ? &record : NULL, &file);
    /* A job can outlive its keeper, and then nobody else notes that it still runs. */
    if (state == RECORD_LIVE && epoch_ms(now_ns() - 2 * SECOND) > file.last_seen_ms)
        record_touch(file.fd);
    struct usage_summary usage = {0};
    if (state == RECORD_LIVE && file.size > USAGE_OFFSET)
        usage = snapshot->read_only ? usage_summarize(file.fd)
                                    : (struct usage_summary){usage_read_head(file.fd)};
    close_fd(&file.fd);
    if (state != RECORD_LIVE || record.head.kind == RECORD_WAITING)
        return state == RECORD_FAILED ? -1 : 0;

    usage_apply_growth(&usage.head, &record.head.terms);
    if (!grow(&snapshot->held, snapshot->held_count, sizeof *snapshot->held))
        return -1;
    bool is_marked = is_marked_parked(snapshot, &record.head);
    snapshot->held[snapshot->held_count++] = (struct held_entry){
        .head = record.head,
        .uid = file.uid,
        .gpus = snapshot_gpus(snapshot, &record, true),
        .cancelled = control_has(file.mode, CONTROL_CANCEL),
        .is_parked = is_parked(&usage.head.parking) || id == snapshot->resumed_id || is_marked,
        .is_marked_parked = is_marked,
        .usage = usage,
    };
    return 0;
}

const struct held_entry *snapshot_find_lease(const struct snapshot *snapshot, uint64_t id)
{
    for (int i = 0; id && i < snapshot->held_count; i++)
        if (snapshot->held[i].head.id == id && snapshot->held[i].head.kind == RECORD_HELD)
            return &snapshot->held[i];
    return NULL;
}

static gpuset find_unrecorded(const struct snapshot *snapshot, gpuset gpus)
{
    auto_free uint64_t *ids = malloc(((size_t)snapshot->held_count + 1) * sizeof *ids);
    if (!ids)
        return gpus;
    gpuset unrecorded = 0;
    for_each_gpu(g, gpus) {
        int count = snapshot->resumed_id != 0;
        ids[0] = snapshot->resumed_id;
        for (int i = 0; i < snapshot->held_count; i++)
            if (gpuset_has(snapshot->held[i].gpus, g))
                ids[count++] = snapshot->held[i].head.id;
        if (gpu_lock_has_other_holder(snapshot->folder, snapshot->gpus[g].uuid, ids, count))
            unrecorded |= gpuset_of(g);
    }
    return unrecorded;
}

int snapshot_load(struct snapshot *snapshot, uint64_t parent, struct gpulease_error *error)
{
    size_t size = (size_t)snapshot->reading->gpu_count * sizeof(struct gpu);
    snapshot->gpus = malloc(size + 1);
    if (!snapshot->gpus)
        return fail_memory(error);
    memcpy(snapshot->gpus, snapshot->reading->gpus, size);
    struct machine *machine = &snapshot->world.machine;
    *machine = (struct machine){snapshot->reading->gpu_count, snapshot->gpus};

    if (directory_list(snapshot->folder->held, load_held, snapshot) < 0)
        return folder_fail(snapshot->folder, "read", error);
    for (int i = 0; i < snapshot->held_count; i++) {
        const struct held_entry *outer =
            snapshot_find_lease(snapshot, snapshot->held[i].head.parent);
        snapshot->held[i].parent = outer ? (int)(outer - snapshot->held) : -1;
    }
    for (int i = 0; i < snapshot->held_count; i++)
        for (int outer = i, depth = 0; outer >= 0 && depth < MAX_DEPTH;
             outer = snapshot->held[outer].parent, depth++)
            snapshot->held[i].is_parked |= snapshot->held[outer].is_parked;
    /* Beside other leases the check costs a call for each, and snapshot_confirm makes it anyway. */
    gpuset suspects = machine_working(machine);
    for (int i = 0; i < snapshot->held_count && !snapshot->checks_all_locks && !snapshot->read_only;
         i++)
        suspects &= snapshot->held[i].head.kind == RECORD_HELD ? ~snapshot->held[i].gpus : suspects;
    snapshot->unrecorded = find_unrecorded(snapshot, suspects);
    snapshot->drained = drain_find(snapshot->folder, snapshot->settings->admin_gid, machine);
    int result = attribute_uses(snapshot, error);
    return result < 0 ? result : snapshot_enter(snapshot, parent, error);
}

int snapshot_take(struct snapshot *snapshot, uint64_t parent, struct gpulease_error *error)
{
    int result = snapshot_open(snapshot, error);
    return result < 0 ? result : snapshot_load(snapshot, parent, error);
}

struct confirmation {
    struct snapshot *snapshot;
    const struct record *claim;
    gpuset gpus;
    bool saw_claim, saw_parent;
};

static int find_rival(const char *name, void *context)
{
    struct confirmation *confirmation = context;
    struct record record;
    struct record_file file;
    uint64_t id = id_parse(name);
    if (id == confirmation->claim->head.id)
        confirmation->saw_claim = true;
    if (!id || id == confirmation->claim->head.id)
        return 0;
    enum record_state state = record_read(confirmation->snapshot->folder->held, id, &record, &file);
    close_fd(&file.fd);
    /* A claim that is not yet written will find ours when its own turn to confirm comes. */
    if ((state != RECORD_LIVE && state != RECORD_DEAD) || record.head.kind != RECORD_HELD)
        return state == RECORD_FAILED;
    if (state == RECORD_DEAD && record.head.started_ns < confirmation->snapshot->reading->began_ns)
        return 0;
    const struct held_entry *known = snapshot_find_lease(confirmation->snapshot, id);
    if (known && known->head.started_ns == record.head.started_ns) {
        confirmation->saw_parent |= known == confirmation->snapshot->scope && state == RECORD_LIVE;
        return 0;
    }
    return (snapshot_gpus(confirmation->snapshot, &record, false) & confirmation->gpus) != 0;
}

/* The record that asks for a lease that resumes or grows goes once that has happened, and the
 * listing may have missed both. So such leases are read last. */
static bool has_taken_more(const struct snapshot *snapshot, gpuset gpus)
{
    for (const struct held_entry *entry = snapshot->held;
         entry < snapshot->held + snapshot->held_count; entry++) {
        struct stat status;
        bool was_parked = is_parked(&entry->usage.head.parking) && !snapshot->scope;
        if (entry->is_marked_parked && entry->gpus & gpus &&
            !is_marked_parked(snapshot, &entry->head))
            return true;
        if (!(was_parked || entry->head.flags & RECORD_GROWS) || !(entry->gpus & gpus))
            continue;
        auto_close int fd = folder_open_file(snapshot->folder->held, id_text(entry->head.id).text,
                                             O_RDONLY, S_IFREG, &status);
        struct usage_head now = usage_read_head(fd);
        if (now.promise_bytes > entry->usage.head.promise_bytes ||
            (was_parked && now.parking.phase != entry->usage.head.parking.phase))
            return true;
    }
    return false;
}

bool snapshot_confirm(struct snapshot *snapshot, const struct record *claim)
{
    struct confirmation confirmation = {
        .snapshot = snapshot, .claim = claim, .gpus = snapshot_gpus(snapshot, claim, false)};
    return directory_list(snapshot->folder->held, find_rival, &confirmation) == 0 &&
           confirmation.saw_claim && (confirmation.saw_parent || !snapshot->scope) &&
           !find_unrecorded(snapshot, confirmation.gpus) &&
           !has_taken_more(snapshot, confirmation.gpus);
}
