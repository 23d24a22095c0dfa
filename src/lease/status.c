#include "lease/status.h"

#include "lease/attribution.h"
#include "lease/describe.h"
#include "lease/index_drain.h"
#include "lease/measure.h"
#include "lease/outlook.h"
#include "lease/waiters.h"
#include "policy/explain.h"
#include "policy/fit.h"
#include "state/drain.h"

static const char *const use_names[] = {
    [USE_LEASED] = "leased", [USE_IDLE] = "idle",         [USE_IGNORED] = "ignored",
    [USE_STRAY] = "stray",   [USE_RELEASED] = "released", [USE_OUTSIDE] = "outside",
    [USE_ENDING] = "ending",
};

static const char *const mode_names[] = {
    [MODE_DEFAULT] = "default", [MODE_PROHIBITED] = "prohibited", [MODE_EXCLUSIVE] = "exclusive"};

static void put_user(json_t *object, uid_t uid)
{
    json_put(object, "user", uid == SOMEONE ? json_null() : json_string(user_name(uid).text));
    json_put(object, "uid", uid == SOMEONE ? json_null() : json_integer(uid));
}

static json_t *describe_processes(const struct snapshot *snapshot, int g)
{
    json_t *list = json_array();
    for (int u = 0; u < snapshot->reading->use_count; u++) {
        const struct use *use = &reading_uses(snapshot->reading)[u];
        const struct process *process = &reading_processes(snapshot->reading)[use->process];
        struct attribution owner = snapshot->attributions[u];
        if (use->gpu != g)
            continue;
        bool has_lease = owner.kind == USE_LEASED || owner.kind == USE_STRAY;
        json_t *object = json_object();
        json_put(object, "pid", json_integer(process->pid));
        put_user(object, process->uid);
        json_put(object, "name", json_text(process->name));
        json_put(object, "used_bytes", json_known(use->bytes));
        json_put(object, "kind", json_string(use_names[owner.kind]));
        json_put(object, "lease", json_id(has_lease ? snapshot->held[owner.lease].head.id : 0));
        json_array_append_new(list, object);
    }
    return list;
}

static void explain_outsiders(const struct snapshot *snapshot, int g, char *detail, size_t size)
{
    for (int u = 0; u < snapshot->reading->use_count && !*detail; u++) {
        const struct use *use = &reading_uses(snapshot->reading)[u];
        const struct process *process = &reading_processes(snapshot->reading)[use->process];
        enum use_kind kind = snapshot->attributions[u].kind;
        if (use->gpu != g || kind < USE_STRAY)
            continue;
        snprintf(detail, size, "%s (pid %d) ", process->name[0] ? process->name : "a process",
                 process->pid);
        if (kind == USE_RELEASED)
            text_append(detail, size, "released its lease but keeps %s",
                        use->bytes == UNKNOWN ? "memory" : size_text(use->bytes).text);
        else if (kind == USE_ENDING)
            text_append(detail, size, "is dying or cannot be seen");
        else
            text_append(detail, size,
                        kind == USE_STRAY ? "strayed from its lease" : "runs outside gpulease");
    }
}

static void explain_contexts(const struct snapshot *snapshot, int g, char *detail, size_t size)
{
    const struct gpu_usage *usage = &snapshot->world.usage[g];
    if (!usage->idle_bytes)
        return;
    snprintf(detail, size, "%s in idle contexts of ", size_text(usage->idle_bytes).text);
    for (int i = 0; i < usage->idle_uid_count; i++)
        text_append(detail, size, "%s%s", i ? ", " : "", user_name(usage->idle_uids[i]).text);
}

static void explain_reservation(const struct world *world, int g, char *detail, size_t size)
{
    for (int i = 0; i < world->waiter_count; i++) {
        const struct queue_entry *entry = (struct queue_entry *)world->waiters[i];
        const struct verdict *verdict = &entry->waiter.verdict;
        if ((verdict->kind == VERDICT_RESERVE || verdict->kind == VERDICT_PREEMPT) &&
            gpuset_has(verdict->gpus, g))
            snprintf(detail, size, "kept for %s", id_text(entry->head.id).text);
    }
}

/* What a whole-GPU request of this user would run into. */
static const char *find_state(const struct snapshot *snapshot, const struct allocation *allocation,
                              int g, char detail[DRAIN_REASON_SIZE])
{
    const struct world *world = &snapshot->world;
    const struct gpu *gpu = &snapshot->gpus[g];
    if (gpu->fault) {
        snprintf(detail, DRAIN_REASON_SIZE, "it %s", gpu_fault_text(gpu));
        return "error";
    }
    if (gpu->error) {
        snprintf(detail, DRAIN_REASON_SIZE, "the driver gives error %d", gpu->error);
        return "error";
    }
    if (gpu->mode == MODE_PROHIBITED)
        return "prohibited";
    if (!gpuset_has(world->in_service, g))
        return "excluded";
    switch (fit_obstacle(
        world, allocation,
        &(struct waiter){.uid = geteuid(), .terms.least = 1, .pool = world->in_service}, g)) {
    case OBSTACLE_CONTEXTS:
        explain_contexts(snapshot, g, detail, DRAIN_REASON_SIZE);
        return "busy";
    case NO_OBSTACLE:
        explain_contexts(snapshot, g, detail, DRAIN_REASON_SIZE);
        explain_reservation(world, g, detail, DRAIN_REASON_SIZE);
        return "free";
    case OBSTACLE_DRAINED:
        drain_read(snapshot->folder, snapshot->settings->admin_gid,
                   gpu->drained_by_index
                       ? index_drain_name(
                             &(struct machine){snapshot->reading->gpu_count, snapshot->gpus}, g)
                             .text
                       : gpu->uuid,
                   detail);
        return "drained";
    case OBSTACLE_LEASED:
        return allocation->whole & machine_memory_group(&world->machine, g) ? "leased" : "shared";
    case OBSTACLE_UNRECORDED:
        text_copy(detail, DRAIN_REASON_SIZE,
                  "its lease is in another state folder (GPULEASE_DIR), or its record is missing");
        return "leased";
    case OBSTACLE_COOLDOWN:
        snprintf(detail, DRAIN_REASON_SIZE, "cooldown after outside use, %s more",
                 duration_text(world->usage[g].cooldown_until_ns - world->now_ns).text);
        return "resting";
    case OBSTACLE_UNEXPLAINED:
        snprintf(detail, DRAIN_REASON_SIZE, "%s in use has no visible owner",
                 size_text(gpu->used_bytes).text);
        return "busy";
    default:
        explain_outsiders(snapshot, g, detail, DRAIN_REASON_SIZE);
        return "busy";
    }
}

static json_t *describe_gpus(const struct snapshot *snapshot)
{
    const struct world *world = &snapshot->world;
    struct allocation allocation = {0};
    for (int i = 0; i < world->holder_count; i++)
        allocation_add(&allocation, world, &world->holders[i].terms, world->holders[i].gpus);
    json_t *list = json_array();
    for (int g = 0; g < snapshot->reading->gpu_count; g++) {
        const struct gpu *gpu = &snapshot->gpus[g];
        char detail[DRAIN_REASON_SIZE] = "";
        json_t *object = json_object();
        json_put(object, "index", json_integer(gpu->index));
        json_put(object, "mig_index", json_known(gpu->mig_index));
        json_put(object, "uuid", json_text(gpu->uuid));
        json_put(object, "name", json_text(gpu->name));
        json_put(object, "state", json_string(find_state(snapshot, &allocation, g, detail)));
        json_put(object, "detail", json_text(detail));
        json_put(object, "mode", json_string(mode_names[gpu->mode]));
        json_put(object, "total_bytes", json_known(gpu->total_bytes));
        json_put(object, "used_bytes", json_known(gpu->used_bytes));
        json_put(object, "promised_bytes", json_integer(allocation.promised_bytes[g]));
        json_put(object, "utilization", json_known(gpu->utilization));
        json_put(object, "processes", describe_processes(snapshot, g));
        json_array_append_new(list, object);
    }
    return list;
}

static json_t *describe_request(const struct record_head *head, uid_t uid, const struct gpu *gpu)
{
    json_t *object = json_object();
    json_put(object, "id", json_id(head->id));
    put_user(object, uid);
    json_put(object, "label", json_text(head->label));
    json_put(object, "parent", json_id(head->parent));
    json_put(object, "preemptible", json_boolean(head->flags & RECORD_PREEMPTIBLE));
    json_put(object, "vram_auto", json_boolean(head->flags & RECORD_GROWS));
    json_put(object, "share", json_boolean(head->terms.share));
    json_put(object, "vram_bytes", json_bytes(terms_promise(&head->terms, gpu)));
    json_put(object, "queued_ms", json_moment(head->arrived_ns));
    return object;
}

static bool encloses(const struct snapshot *snapshot, int outer, int lease)
{
    for (int depth = 0; lease >= 0 && lease != outer && depth < MAX_DEPTH; depth++)
        lease = snapshot->held[lease].parent;
    return lease == outer;
}

/* Adds "stopped" and "strays", and measures the lease together with the leases within it. */
static struct measurement put_processes(json_t *object, const struct snapshot *snapshot, int lease)
{
    struct measurement seen = {0};
    int strays = 0, stopped = 0;
    for (int u = 0; u < snapshot->reading->use_count; u++) {
        const struct use *use = &reading_uses(snapshot->reading)[u];
        struct attribution owner = snapshot->attributions[u];
        strays += owner.kind == USE_STRAY && owner.lease == lease;
        if (owner.kind != USE_LEASED || !encloses(snapshot, lease, owner.lease))
            continue;
        stopped += proc_is_stopped(reading_processes(snapshot->reading)[use->process].pid);
        measurement_add(&seen, use, &snapshot->gpus[use->gpu], &snapshot->held[lease].head.terms);
    }
    json_put(object, "stopped", json_boolean(stopped));
    json_put(object, "strays", json_integer(strays));
    return seen;
}

static void put_usage(json_t *object, const struct snapshot *snapshot,
                      const struct held_entry *entry, const struct measurement *seen)
{
    /* No process at all means no use only where the GPUs are empty: a container lists none. */
    bool is_unused = !seen->processes, is_still = true;
    for_each_gpu(g, entry->gpus) {
        is_unused &= snapshot->gpus[g].used_bytes != UNKNOWN &&
                     (snapshot->gpus[g].used_bytes < snapshot->settings->unexplained_bytes ||
                      snapshot->reading->use_count);
        is_still &= snapshot->gpus[g].utilization == 0;
    }
    int64_t bytes = is_unused || (seen->processes && !seen->has_unknown) ? seen->bytes : UNKNOWN;
    /* The hook's count stands in where the driver gives none. */
    const struct usage_summary *usage = &entry->usage;
    bool is_counted = !(usage->flags & USAGE_UNCOUNTED) && seen->processes <= usage->contexts;
    bytes = is_counted && usage->contexts ? MAX(bytes, usage->bytes) : bytes;
    json_put(object, "used_bytes", json_known(bytes));
    json_put(object, "peak_bytes",
             json_known(usage->head.peak_bytes ? MAX(usage->head.peak_bytes, bytes) : UNKNOWN));
    json_put(object, "limited",
             terms_have_promise(&entry->head.terms)
                 ? json_boolean(is_counted && entry->head.flags & RECORD_HAS_HOOK)
                 : json_null());
    json_put(object, "met_limit", json_boolean(usage->head.events & USAGE_MET_LIMIT));
    json_put(object, "idle", json_boolean(is_still || is_unused));
    json_put(object, "overrun", json_boolean(seen->promise_bytes));
}

static json_t *describe_lease(const struct snapshot *snapshot, int lease)
{
    const struct held_entry *entry = &snapshot->held[lease];
    const struct record_head *head = &entry->head;
    json_t *object = describe_request(head, entry->uid, &snapshot->gpus[gpuset_first(entry->gpus)]);
    json_t *gpus = json_array();
    for_each_gpu(g, entry->gpus)
        json_array_append_new(gpus, json_text(snapshot->gpus[g].uuid));
    json_put(object, "gpus", gpus);
    json_put(object, "mps", json_boolean(head->terms.mps));
    json_put(object, "hold", json_boolean(head->flags & RECORD_IS_HOLD));
    json_put(object, "cancelled", json_boolean(entry->cancelled));
    json_put(object, "pid", json_known(record_is_local(head) ? head->pid : UNKNOWN));
    json_put(object, "started_ms", json_moment(head->started_ns));
    json_put(object, "note", json_text(head->note));
    struct measurement seen = put_processes(object, snapshot, lease);
    put_usage(object, snapshot, entry, &seen);
    json_put(object, "state", json_string(entry->is_parked ? "parked" : "running"));
    describe_parking(object, head, snapshot->gpus[gpuset_first(entry->gpus)].uuid, &entry->usage,
                     seen.processes > entry->usage.contexts);
    return object;
}

static int compare_starts(const void *a, const void *b, void *held)
{
    int64_t left = ((struct held_entry *)held)[*(const int *)a].head.started_ns;
    int64_t right = ((struct held_entry *)held)[*(const int *)b].head.started_ns;
    return COMPARE(left, right);
}

static json_t *describe_leases(const struct snapshot *snapshot)
{
    auto_free int *order = malloc(((size_t)snapshot->held_count + 1) * sizeof *order);
    if (!order)
        return NULL;
    for (int i = 0; i < snapshot->held_count; i++)
        order[i] = i;
    qsort_r(order, (size_t)snapshot->held_count, sizeof *order, compare_starts, snapshot->held);
    json_t *list = json_array();
    for (int i = 0; i < snapshot->held_count; i++)
        if (snapshot->held[order[i]].head.kind == RECORD_HELD && snapshot->held[order[i]].gpus)
            json_array_append_new(list, describe_lease(snapshot, order[i]));
    return list;
}

static int compare_turns(const void *a, const void *b)
{
    return (*(struct waiter *const *)a)->verdict.turn - (*(struct waiter *const *)b)->verdict.turn;
}

static json_t *describe_waiter(const struct snapshot *snapshot, const struct queue_entry *entry)
{
    const struct waiter *waiter = &entry->waiter;
    char reason[320];
    text_copy(reason, sizeof reason,
              waiter->resumes   ? "to resume: "
              : waiter->extends ? "to grow: "
                                : "");
    size_t used = strlen(reason);
    explain_verdict(&snapshot->world, waiter, reason + used, sizeof reason - used);
    int64_t start_ns = outlook_explain(snapshot, entry, reason, sizeof reason);
    struct gpu unknown = {.usable_bytes = UNKNOWN};
    json_t *object =
        describe_request(&entry->head, waiter->uid,
                         waiter->pool ? &snapshot->gpus[gpuset_first(waiter->pool)] : &unknown);
    json_put(object, "needs", json_integer(waiter->verdict.needs));
    json_put(object, "behind", json_integer(waiter->verdict.behind));
    json_put(object, "priority", json_integer(waiter->terms.priority));
    json_put(object, "resumes", json_id(waiter->resumes ? id_parse(entry->head.note) : 0));
    json_put(object, "extends", json_id(waiter->extends ? id_parse(entry->head.note) : 0));
    json_put(object, "held_back", json_boolean(waiter->is_held_back));
    json_put(object, "reason", json_string(reason));
    json_put(object, "starts_by_ms", json_moment(start_ns));
    return object;
}

static json_t *describe_waiter_briefly(const struct queue_entry *entry)
{
    json_t *object = json_object();
    put_user(object, entry->waiter.uid);
    return object;
}

/* Appends the waiters of one scope, in the order of their turns. */
static int describe_queue(struct snapshot *snapshot, bool briefly, json_t *list,
                          struct gpulease_error *error)
{
    struct world *world = &snapshot->world;
    int result = waiters_decide(snapshot, NULL, error);
    if (result < 0 || !world->waiter_count)
        return result;
    qsort(world->waiters, (size_t)world->waiter_count, sizeof(struct waiter *), compare_turns);
    for (int i = 0; i < world->waiter_count; i++) {
        const struct queue_entry *entry = (struct queue_entry *)world->waiters[i];
        json_t *object = briefly && entry->waiter.verdict.behind >= BRIEF_BEHIND
                             ? describe_waiter_briefly(entry)
                             : describe_waiter(snapshot, entry);
        json_array_append_new(list, object);
    }
    return 0;
}

static bool has_nested_waiters(const struct snapshot *snapshot, uint64_t id)
{
    for (int i = 0; i < snapshot->queue_count; i++)
        if (snapshot->queue[i]->head.parent == id)
            return true;
    return false;
}

/* A read-only snapshot takes no lock, so it can catch a claim between its record and its GPU locks.
 * *is_doubtful says that it may have. */
static int describe(const struct node *node, bool briefly, json_t *status, bool *is_doubtful,
                    struct gpulease_error *error)
{
    auto_snapshot struct snapshot snapshot = {SNAPSHOT_OF(node), .read_only = true};
    auto_json json_t *queue = json_array();
    int result = snapshot_take(&snapshot, 0, error);
    if (result == 0)
        result = describe_queue(&snapshot, briefly, queue, error);
    if (result < 0)
        return result;
    json_put(status, "now_ms", json_moment(now_ns()));
    json_put(status, "gpus", describe_gpus(&snapshot));
    json_put(status, "leases", describe_leases(&snapshot));
    for (int i = 0; i < snapshot.held_count && result == 0; i++) {
        const struct record_head *head = &snapshot.held[i].head;
        if (head->kind == RECORD_HELD && has_nested_waiters(&snapshot, head->id) &&
            (result = snapshot_enter(&snapshot, head->id, error)) == 0)
            result = describe_queue(&snapshot, briefly, queue, error);
    }
    json_put(status, "queue", json_incref(queue));
    *is_doubtful = snapshot.unrecorded;
    return result;
}

static int describe_status(bool briefly, json_t **status, struct gpulease_error *error)
{
    auto_node struct node node;
    int result = node_load(&node, error);
    if (result != 0)
        return result;
    auto_json json_t *object = json_object();
    bool is_doubtful = true;
    for (int attempt = 0; attempt < 2 && is_doubtful && result == 0; attempt++)
        result = describe(&node, briefly, object, &is_doubtful, error);
    if (result < 0)
        return result;
    *status = json_incref(object);
    return object ? 0 : fail_memory(error);
}

int status_describe(json_t **status, struct gpulease_error *error)
{
    return describe_status(false, status, error);
}

int status_describe_briefly(json_t **status, struct gpulease_error *error)
{
    return describe_status(true, status, error);
}
