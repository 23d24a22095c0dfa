#include "lease/attribution.h"

#include <signal.h>

#define MPS_SERVER "nvidia-cuda-mps"

static bool is_process_of(const struct held_entry *entry, const struct process *process)
{
    if (record_is_local(&entry->head))
        return entry->head.pid == process->pid && process_may_belong_to(process, entry->uid);
    return entry->head.pid == process->inner_pid && process->inner_pid != process->pid &&
           entry->uid == process->uid;
}

/* The process's own record of this kind: the innermost that has the GPU, else any. */
static int find_entry(const struct snapshot *snapshot, const struct process *process, int kind,
                      int g)
{
    int found = -1;
    for (int i = 0; i < snapshot->held_count; i++) {
        const struct held_entry *entry = &snapshot->held[i];
        if (entry->head.kind != kind || !is_process_of(entry, process))
            continue;
        if (found < 0 || !gpuset_has(snapshot->held[found].gpus, g) ||
            (gpuset_has(entry->gpus, g) && entry->parent == found))
            found = i;
    }
    return found;
}

/* The nearest lease above the process that has the GPU; else the nearest at all; else -1. */
static int find_lease(const struct snapshot *snapshot, const struct use *use)
{
    const struct process *processes = reading_processes(snapshot->reading);
    int nearest = -1;
    for (int p = use->process, depth = 0; p >= 0 && depth < MAX_DEPTH;
         p = processes[p].parent, depth++) {
        int lease = find_entry(snapshot, &processes[p], RECORD_HELD, use->gpu);
        if (lease >= 0 && gpuset_has(snapshot->held[lease].gpus, use->gpu))
            return lease;
        nearest = nearest < 0 ? lease : nearest;
    }
    return nearest;
}

static struct attribution attribute(const struct snapshot *snapshot, const struct use *use)
{
    const struct process *process = &reading_processes(snapshot->reading)[use->process];
    const struct gpu *gpu = &snapshot->gpus[use->gpu];
    int64_t bytes = use->bytes == UNKNOWN && !gpu->unified ? gpu->used_bytes : use->bytes;
    bool is_small = bytes <= IDLE_CONTEXT_BYTES && gpu->mode != MODE_EXCLUSIVE;
    if (is_small && strcmp(process->name, MPS_SERVER) == 0)
        return (struct attribution){USE_IGNORED, -1};
    int lease = find_lease(snapshot, use);
    if (lease >= 0 && gpuset_has(snapshot->held[lease].gpus, use->gpu))
        return (struct attribution){USE_LEASED, lease};
    if (!use->computes || text_lists(snapshot->settings->ignore_programs, process->name))
        return (struct attribution){USE_IGNORED, -1};
    /* A lease may have ended since the reading, and its process must not pass for an outsider. */
    if (process->state == PROCESS_GONE || (kill(process->pid, 0) < 0 && errno == ESRCH))
        return (struct attribution){USE_ENDING, -1};
    int idle = find_entry(snapshot, process, RECORD_IDLE, use->gpu);
    if (idle >= 0 && gpuset_has(snapshot->held[idle].gpus, use->gpu))
        return (struct attribution){is_small ? USE_IDLE : USE_RELEASED, idle};
    return (struct attribution){lease >= 0 ? USE_STRAY : USE_OUTSIDE, lease};
}

static bool is_leased(const struct snapshot *snapshot, int g, bool shares_count)
{
    for (int i = 0; i < snapshot->held_count; i++)
        if (snapshot->held[i].head.kind == RECORD_HELD && gpuset_has(snapshot->held[i].gpus, g) &&
            (shares_count || !snapshot->held[i].head.terms.share))
            return true;
    return gpuset_has(snapshot->unrecorded, g);
}

/* Starts the cooldown afresh. */
static void note_outsider(struct snapshot *snapshot, const struct use *use)
{
    const struct process *process = &reading_processes(snapshot->reading)[use->process];
    const char *uuid = snapshot->gpus[use->gpu].uuid;
    struct gpu_notes notes = queue_file_notes(&snapshot->queue_file, uuid);
    int64_t seen_ns = snapshot->reading->began_ns;
    /* A lease's own process looks the same if its ancestors are hidden, if the record is missing,
     * or if a container engine started it. */
    bool doubtful = is_leased(snapshot, use->gpu, process->state == PROCESS_HIDDEN);
    bool cools_for_another = notes.seen_ns && notes.seen_uid != process->uid &&
                             seen_ns < notes.seen_ns + snapshot->settings->cooldown_ns / 2;
    if (seen_ns > MAX(notes.seen_ns, notes.dirty_ns) && !doubtful && !cools_for_another)
        queue_file_note_outsider(&snapshot->queue_file, uuid, process->uid, seen_ns);
}

int attribute_uses(struct snapshot *snapshot, struct gpulease_error *error)
{
    const struct reading *reading = snapshot->reading;
    if (snapshot->is_stale || !reading->use_count)
        return 0;
    snapshot->attributions = malloc((size_t)reading->use_count * sizeof *snapshot->attributions);
    if (!snapshot->attributions)
        return fail_memory(error);
    for (int u = 0; u < reading->use_count; u++) {
        snapshot->attributions[u] = attribute(snapshot, &reading_uses(reading)[u]);
        if (snapshot->attributions[u].kind == USE_OUTSIDE)
            note_outsider(snapshot, &reading_uses(reading)[u]);
    }
    return 0;
}

static const struct held_entry *parent_of(const struct snapshot *snapshot,
                                          const struct held_entry *entry)
{
    return entry->parent < 0 ? NULL : &snapshot->held[entry->parent];
}

/* Whether a lease competes in the scope. One that has outlived its parent competes in all, except
 * those within itself. */
static bool competes(const struct snapshot *snapshot, const struct held_entry *entry)
{
    if (entry->head.kind != RECORD_HELD)
        return false;
    if (entry->parent >= 0 || !entry->head.parent)
        return parent_of(snapshot, entry) == snapshot->scope;
    const struct held_entry *outer = snapshot->scope;
    for (int depth = 0; outer && outer != entry && depth < MAX_DEPTH; depth++)
        outer = parent_of(snapshot, outer);
    return outer != entry;
}

/* The place of the lease that competes in the scope and is, or encloses, this one; or -1. */
static int competitor_of(const struct snapshot *snapshot, int lease)
{
    for (int depth = 0; lease >= 0 && depth < MAX_DEPTH; depth++) {
        if (competes(snapshot, &snapshot->held[lease]))
            return lease;
        lease = snapshot->held[lease].parent;
    }
    return -1;
}

int64_t snapshot_capacity(const struct snapshot *snapshot, int g)
{
    const struct held_entry *outer = snapshot->scope;
    for (int depth = 0; outer && depth < MAX_DEPTH; depth++, outer = parent_of(snapshot, outer))
        if (outer->head.terms.share)
            return terms_promise(&outer->head.terms, &snapshot->gpus[g]);
    return snapshot->gpus[g].usable_bytes;
}

/* The memory on one GPU, by owner. */
struct tally {
    int64_t *entry_bytes; /* for each held entry; UNKNOWN if no process of it was measured */
    int64_t listed_bytes;
    bool has_unknown;
};

static void tally_use(const struct snapshot *snapshot, int u, struct tally *tally,
                      struct gpu_usage *usage)
{
    const struct use *use = &reading_uses(snapshot->reading)[u];
    struct attribution owner = snapshot->attributions[u];
    uid_t uid = reading_processes(snapshot->reading)[use->process].uid;
    int entry = owner.kind == USE_LEASED ? competitor_of(snapshot, owner.lease) : -1;
    if (owner.kind == USE_IDLE || owner.kind == USE_RELEASED)
        entry = owner.lease;
    if (use->bytes == UNKNOWN)
        tally->has_unknown = true;
    else if (entry >= 0)
        tally->entry_bytes[entry] = MAX(tally->entry_bytes[entry], 0) + use->bytes;
    tally->listed_bytes += MAX(use->bytes, 0);

    usage->ending |= owner.kind == USE_ENDING;
    /* What was beside the enclosing lease when that started is no obstacle within it. */
    if (!snapshot->scope && owner.kind >= USE_STRAY && owner.kind != USE_ENDING)
        usage->outsider_uid = usage->outsiders++ && usage->outsider_uid != uid ? SOMEONE : uid;
}

/* Memory that no listed process explains is put down first to the leases and idle contexts whose
 * use cannot be told, as in a container. */
static void settle_memory(const struct snapshot *snapshot, int g, const struct tally *tally,
                          struct gpu_usage *usage)
{
    const struct gpu *gpu = &snapshot->gpus[g];
    int64_t rest_bytes = MAX(gpu->used_bytes - tally->listed_bytes, 0);
    int64_t leased_bytes = 0;
    for (int i = 0; i < snapshot->held_count; i++) {
        const struct held_entry *entry = &snapshot->held[i];
        bool is_idle = entry->head.kind == RECORD_IDLE;
        if (!gpuset_has(entry->gpus, g) || !(is_idle || competes(snapshot, entry)))
            continue;
        int64_t promise_bytes =
            is_idle ? IDLE_CONTEXT_BYTES : terms_promise(&entry->head.terms, gpu);
        int64_t bytes = tally->entry_bytes[i];
        if (bytes == UNKNOWN) {
            bytes = promise_bytes ? MIN(rest_bytes, promise_bytes) : rest_bytes;
            rest_bytes -= is_idle && gpu->mode == MODE_EXCLUSIVE ? 0 : bytes;
            /* That was only a guess, so its promise still counts as wholly untaken. */
            promise_bytes = 0;
        }
        leased_bytes += is_idle ? 0 : bytes;
        usage->excess_bytes += is_idle ? 0 : MAX(bytes - promise_bytes, 0);
    }
    usage->outside_bytes = MAX(gpu->used_bytes - leased_bytes, 0);
    usage->unexplained = !snapshot->scope && !gpu->unified && !tally->has_unknown &&
                         rest_bytes > snapshot->settings->unexplained_bytes;
}

static void measure_usage(const struct snapshot *snapshot, int g, int64_t *entry_bytes,
                          struct gpu_usage *usage)
{
    struct tally tally = {.entry_bytes = entry_bytes};
    for (int i = 0; i < snapshot->held_count; i++)
        entry_bytes[i] = UNKNOWN;
    for (int u = 0; u < snapshot->reading->use_count; u++)
        if (reading_uses(snapshot->reading)[u].gpu == g)
            tally_use(snapshot, u, &tally, usage);
    settle_memory(snapshot, g, &tally, usage);

    struct gpu_notes notes = queue_file_notes(&snapshot->queue_file, snapshot->gpus[g].uuid);
    if (notes.seen_ns && !snapshot->scope) {
        usage->cooldown_until_ns = notes.seen_ns + snapshot->settings->cooldown_ns;
        usage->cooldown_uid = (uid_t)notes.seen_uid;
    }
}

int snapshot_enter(struct snapshot *snapshot, uint64_t parent, struct gpulease_error *error)
{
    struct world *world = &snapshot->world;
    size_t room = (size_t)snapshot->held_count + 1;
    auto_free int64_t *entry_bytes = malloc(room * sizeof *entry_bytes);
    if (!world->holders)
        world->holders = malloc(room * sizeof *world->holders);
    if (!world->holders || !entry_bytes)
        return fail_memory(error);

    snapshot->scope = snapshot_find_lease(snapshot, parent);
    world->now_ns = now_ns();
    world->in_service = machine_working(&world->machine) | snapshot->foreign;
    world->in_service &= snapshot->scope ? snapshot->scope->gpus
                                         : ~settings_excluded(snapshot->settings, &world->machine);

    world->served = snapshot->queue_file.head.served;
    world->served_count = LENGTH(snapshot->queue_file.head.served);
    world->unrecorded = snapshot->unrecorded;
    /* The machine's limits were met by the enclosing lease, and a drain lets it finish. */
    world->drained = snapshot->scope ? 0 : snapshot->drained;
    world->policy = snapshot->settings->policy;
    if (snapshot->scope)
        world->policy =
            (struct policy){.keep_ns = world->policy.keep_ns, .most_per_user = NO_LIMIT};

    world->holder_count = 0;
    for (int i = 0; i < snapshot->held_count; i++) {
        const struct held_entry *entry = &snapshot->held[i];
        if (competes(snapshot, entry))
            world->holders[world->holder_count++] =
                (struct holder){entry->uid, entry->head.terms, entry->gpus, entry->head.started_ns};
    }
    for (int g = 0; g < snapshot->reading->gpu_count; g++) {
        struct gpu_usage *usage = &world->usage[g];
        *usage = (struct gpu_usage){0};
        if (!snapshot->is_stale)
            measure_usage(snapshot, g, entry_bytes, usage);
        usage->outside_bytes = MAX(usage->outside_bytes,
                                   snapshot->gpus[g].usable_bytes - snapshot_capacity(snapshot, g));
    }
    return 0;
}
