#include "lease/attribution.h"

#include "lease/parkable.h"
#include "lease/usage.h"

#include <signal.h>

#define MPS_SERVER "nvidia-cuda-mps"

/* What the programs that draw on a GPU may hold together and still be a desktop: at rest, and while
 * they keep the GPU working. */
#define DESKTOP_BYTES (4 * GIB)
#define WORKING_DESKTOP_BYTES (512 * MIB)
#define WORKING_PERCENT 80
/* Listing the devices through EGL or Vulkan leaves a few MiB on every GPU. */
#define TRACE_BYTES (32 * MIB)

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

/* A container engine starts a lease's processes itself, so they do not descend from the lease. */
static bool may_be_container(const struct snapshot *snapshot, const struct process *process, int g)
{
    bool is_contained =
        process->uid == 0 || process->inner_pid != process->pid || process->state == PROCESS_HIDDEN;
    for (int i = 0; i < snapshot->held_count; i++) {
        const struct held_entry *entry = &snapshot->held[i];
        if (entry->head.kind == RECORD_HELD && !entry->is_parked && gpuset_has(entry->gpus, g) &&
            (is_contained || entry->uid == process->uid))
            return true;
    }
    return false;
}

static bool is_ignored_by_name(const struct snapshot *snapshot, const struct use *use)
{
    return text_lists(snapshot->settings->ignore_programs,
                      reading_processes(snapshot->reading)[use->process].name);
}

/* Whether a process that draws is no part of a desktop, whatever else is on the GPU. */
static bool draws_for_work(const struct use *use, bool has_lease)
{
    if (has_lease)
        return use->computes || use->bytes == UNKNOWN || use->bytes > TRACE_BYTES;
    return use->computes && use->bytes > IDLE_CONTEXT_BYTES;
}

static struct attribution attribute(const struct snapshot *snapshot, const struct use *use,
                                    bool renders)
{
    const struct process *process = &reading_processes(snapshot->reading)[use->process];
    const struct gpu *gpu = &snapshot->gpus[use->gpu];
    int64_t bytes = use->bytes == UNKNOWN && !gpu->unified ? gpu->used_bytes : use->bytes;
    bool is_small = bytes <= IDLE_CONTEXT_BYTES && gpu->mode != MODE_EXCLUSIVE;
    if (is_small && strcmp(process->name, MPS_SERVER) == 0)
        return (struct attribution){USE_IGNORED, -1};
    int lease = find_lease(snapshot, use);
    /* A parked job has nothing on its GPU, so the reading must be from before. */
    if (lease >= 0 && gpuset_has(snapshot->held[lease].gpus, use->gpu))
        return (struct attribution){snapshot->held[lease].is_parked ? USE_ENDING : USE_LEASED,
                                    lease};
    if (is_ignored_by_name(snapshot, use) ||
        (use->draws && !renders && !draws_for_work(use, lease >= 0)))
        return (struct attribution){USE_IGNORED, -1};
    /* A lease may have ended since the reading, and its process must not pass for an outsider. */
    if (process->state == PROCESS_GONE || (kill(process->pid, 0) < 0 && errno == ESRCH))
        return (struct attribution){USE_ENDING, -1, .may_be_leased = true};
    int idle = find_entry(snapshot, process, RECORD_IDLE, use->gpu);
    if (idle >= 0 && gpuset_has(snapshot->held[idle].gpus, use->gpu))
        return (struct attribution){is_small ? USE_IDLE : USE_RELEASED, idle};
    if (lease >= 0)
        return (struct attribution){USE_STRAY, lease};
    return (struct attribution){USE_OUTSIDE, -1, may_be_container(snapshot, process, use->gpu)};
}

static bool is_leased(const struct snapshot *snapshot, int g, bool shares_count)
{
    for (int i = 0; i < snapshot->held_count; i++)
        if (snapshot->held[i].head.kind == RECORD_HELD && !snapshot->held[i].is_parked &&
            gpuset_has(snapshot->held[i].gpus, g) &&
            (shares_count || !snapshot->held[i].head.terms.share))
            return true;
    return gpuset_has(snapshot->unrecorded, g);
}

static bool is_taken_for_desktop(const struct snapshot *snapshot, int u, int g)
{
    const struct use *use = &reading_uses(snapshot->reading)[u];
    return use->gpu == g && use->draws && snapshot->attributions[u].kind == USE_IGNORED &&
           !is_ignored_by_name(snapshot, use);
}

/* Where the programs that draw take more of a GPU than a desktop does, the larger ones are at work.
 */
static void find_renderers(struct snapshot *snapshot, int g)
{
    const struct use *uses = reading_uses(snapshot->reading);
    int64_t drawn_bytes = 0, count = 0, unlisted_bytes = snapshot->gpus[g].used_bytes;
    bool has_unknown = false, is_alone = !is_leased(snapshot, g, true);
    for (int u = 0; u < snapshot->reading->use_count; u++) {
        unlisted_bytes -= uses[u].gpu == g ? MAX(uses[u].bytes, 0) : 0;
        is_alone &= uses[u].gpu != g || uses[u].draws || snapshot->attributions[u].kind < USE_STRAY;
        if (!is_taken_for_desktop(snapshot, u, g))
            continue;
        drawn_bytes += MAX(uses[u].bytes, 0);
        has_unknown |= uses[u].bytes == UNKNOWN;
        count++;
    }
    if (has_unknown && is_alone && !snapshot->gpus[g].unified)
        drawn_bytes += MAX(unlisted_bytes, 0);
    bool is_working = is_alone && snapshot->gpus[g].utilization >= WORKING_PERCENT;
    if (drawn_bytes <= (is_working ? WORKING_DESKTOP_BYTES : DESKTOP_BYTES))
        return;
    for (int u = 0; u < snapshot->reading->use_count; u++)
        if (is_taken_for_desktop(snapshot, u, g) &&
            (uses[u].bytes == UNKNOWN || uses[u].bytes * count >= drawn_bytes))
            snapshot->attributions[u] = attribute(snapshot, &uses[u], true);
}

/* Starts the cooldown afresh. */
static void note_outsider(struct snapshot *snapshot, const struct use *use, bool may_be_leased)
{
    const struct process *process = &reading_processes(snapshot->reading)[use->process];
    const char *uuid = snapshot->gpus[use->gpu].uuid;
    struct gpu_notes notes = queue_file_notes(&snapshot->queue_file, uuid);
    int64_t seen_ns = snapshot->reading->began_ns;
    /* A lease's own process looks the same if its ancestors are hidden, if the record is missing,
     * or if a container engine started it. */
    bool doubtful = is_leased(snapshot, use->gpu, may_be_leased);
    /* The utilisation lags, so a desktop can look like a renderer just after a job. */
    doubtful |= !use->computes && use->bytes <= DESKTOP_BYTES;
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
    const struct use *uses = reading_uses(reading);
    gpuset drawn_on = 0;
    for (int u = 0; u < reading->use_count; u++) {
        snapshot->attributions[u] = attribute(snapshot, &uses[u], false);
        drawn_on |= uses[u].draws ? gpuset_of(uses[u].gpu) : 0;
    }
    for_each_gpu(g, drawn_on)
        find_renderers(snapshot, g);
    for (int u = 0; u < reading->use_count; u++)
        if (snapshot->attributions[u].kind == USE_OUTSIDE)
            note_outsider(snapshot, &uses[u], snapshot->attributions[u].may_be_leased);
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
    if (entry->head.kind != RECORD_HELD || (entry->is_parked && entry->parent < 0))
        return false;
    if (entry->parent >= 0 || !entry->head.parent)
        return parent_of(snapshot, entry) == snapshot->scope;
    const struct held_entry *outer = snapshot->scope;
    for (int depth = 0; outer && outer != entry && depth < MAX_DEPTH; depth++)
        outer = parent_of(snapshot, outer);
    return outer != entry;
}

int snapshot_competitor(const struct snapshot *snapshot, int lease)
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
    /* A GPU that has been excluded since must not strand a job that has started on it. */
    const struct held_entry *served =
        snapshot_find_lease(snapshot, snapshot->resumed_id | snapshot->extended_id);
    world->in_service |= served ? served->gpus & machine_working(&world->machine) : 0;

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
            world->holders[world->holder_count++] = (struct holder){
                entry->uid,     entry->head.terms,
                entry->gpus,    entry->head.started_ns,
                entry->head.id, parkable_yielding(&entry->head, &entry->usage.head)};
    }
    for (int g = 0; g < snapshot->reading->gpu_count; g++) {
        struct gpu_usage *usage = &world->usage[g];
        *usage = (struct gpu_usage){0};
        world->drained |= snapshot->gpus[g].drained_by_index && !snapshot->scope ? gpuset_of(g) : 0;
        if (!snapshot->is_stale)
            usage_measure(snapshot, g, entry_bytes, usage);
        usage->outside_bytes = MAX(usage->outside_bytes,
                                   snapshot->gpus[g].usable_bytes - snapshot_capacity(snapshot, g));
    }
    return 0;
}
