#include "job/idle.h"

#include "driver/probe.h"
#include "lease/held.h"
#include "lease/snapshot.h"
#include "state/history_reader.h"

#define SHORTEST_PAUSE_NS (100 * MILLISECOND)
#define LONGEST_PAUSE_NS (10 * SECOND)
#define HISTORY_TAIL_BYTES MIB /* some 3,000 leases */

static void plan_check(struct idleness *idleness)
{
    idleness->next_check_ns =
        idleness->limit_ns == NEVER
            ? NEVER
            : now_ns() + MIN(MAX(idleness->limit_ns / 8, SHORTEST_PAUSE_NS), LONGEST_PAUSE_NS);
}

void idleness_begin(struct idleness *idleness, int64_t limit_ns)
{
    *idleness = (struct idleness){.limit_ns = limit_ns, .used_ns = now_ns()};
    plan_check(idleness);
}

struct search {
    uint64_t hold;
    int64_t last_end_ms;
};

static void note_nested(const struct history_line *line, void *context)
{
    struct search *search = context;
    if (line->parent == search->hold)
        search->last_end_ms = MAX(search->last_end_ms, line->ended_ms);
}

/* A job that came and went between two checks has left only its line in the history. */
static bool has_had_job(struct idleness *idleness, const struct node *node, uint64_t hold)
{
    struct search search = {hold, idleness->last_job_ms};
    history_read_own_tail(&(struct history_reader){note_nested, &search}, &node->folder,
                          HISTORY_TAIL_BYTES);
    bool is_new = search.last_end_ms > idleness->last_job_ms;
    idleness->last_job_ms = search.last_end_ms;
    return is_new;
}

/* The owner may have started a program on it by hand, which for a share looks like an outsider. */
static bool may_be_owners(const struct snapshot *snapshot, int u, const struct held_entry *hold)
{
    const struct use *use = &reading_uses(snapshot->reading)[u];
    const struct process *process = &reading_processes(snapshot->reading)[use->process];
    struct attribution owner = snapshot->attributions[u];
    if (owner.kind == USE_IGNORED || !use->computes)
        return false;
    if (process->state != PROCESS_RUNS)
        return true;
    return process->uid == hold->uid &&
           (owner.kind != USE_LEASED || &snapshot->held[owner.lease] == hold);
}

static bool is_gpu_in_use(const struct snapshot *snapshot, int g, const struct held_entry *hold)
{
    if (g >= snapshot->reading->gpu_count || snapshot->gpus[g].error ||
        snapshot->gpus[g].used_bytes == UNKNOWN)
        return true;
    int64_t unlisted_bytes = snapshot->gpus[g].used_bytes;
    for (int u = 0; u < snapshot->reading->use_count; u++) {
        const struct use *use = &reading_uses(snapshot->reading)[u];
        if (use->gpu == g && may_be_owners(snapshot, u, hold))
            return true;
        unlisted_bytes -= use->gpu == g ? MAX(use->bytes, 0) : 0;
    }
    /* In a container no process is listed, and only the memory shows. */
    return unlisted_bytes > snapshot->settings->unexplained_bytes;
}

static bool is_in_use(const struct node *node, uint64_t id)
{
    auto_snapshot struct snapshot snapshot = {SNAPSHOT_OF(node), .read_only = true};
    const struct held_entry *hold =
        snapshot_take(&snapshot, 0, NULL) < 0 ? NULL : snapshot_find_lease(&snapshot, id);
    if (!hold)
        return true;
    for (int i = 0; i < snapshot.held_count; i++)
        if (snapshot.held[i].head.parent == hold->head.id)
            return true;
    for_each_gpu(g, hold->gpus)
        if (is_gpu_in_use(&snapshot, g, hold))
            return true;
    return false;
}

bool idleness_is_over(struct idleness *idleness, struct lease *hold)
{
    if (now_ns() < idleness->next_check_ns)
        return false;
    const struct node *node = lease_observe(hold, 2 * SECOND);
    uint64_t id = lease_grant(hold)->id;
    probe_stop();
    if (!node || has_had_job(idleness, node, id) || is_in_use(node, id))
        idleness->used_ns = now_ns();
    plan_check(idleness);
    return node && node->reading->began_ns - idleness->used_ns >= idleness->limit_ns;
}
