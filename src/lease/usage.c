#include "lease/usage.h"

#include "lease/attribution.h"

/* The kernel gives the machine's own PID namespace this inode number. */
#define HOST_PID_NAMESPACE UINT64_C(0xEFFFFFFC)
#define SMALLEST_BASELINE_BYTES (16 * MIB)
/* A share with no context may still be importing its libraries. */
#define START_UP_NS (20 * SECOND)

/* The memory on one GPU, or on the compute instances that share it, by owner. */
struct tally {
    gpuset group;
    int64_t *entry_bytes; /* for each held entry; UNKNOWN if no process of it was measured */
    int64_t owned_bytes;  /* of the processes whose owner is certain */
    int64_t others_bytes; /* of those, the ones under no lease */
    int64_t doubtful_bytes;
    bool has_unknown, has_doubtful_unknown;
};

/* Under WSL the processes of Windows are in no list. */
static bool sees_all(const struct gpu *gpu)
{
    return proc_pid_namespace() == HOST_PID_NAMESPACE && !gpu->keeps_memory;
}

int64_t usage_allowance_bytes(const struct settings *settings, const struct gpu *gpu)
{
    if (settings->sets_unexplained || !(gpu->keeps_memory || sees_all(gpu)))
        return settings->unexplained_bytes;
    return MAX(gpu->usable_bytes / 20, gpu->keeps_memory ? 4 * GIB : GIB);
}

static void note_idle_user(struct gpu_usage *usage, uid_t uid)
{
    for (int i = 0; i < usage->idle_uid_count; i++)
        if (usage->idle_uids[i] == uid)
            return;
    if (usage->idle_uid_count < LENGTH(usage->idle_uids))
        usage->idle_uids[usage->idle_uid_count++] = uid;
}

static void tally_use(const struct snapshot *snapshot, int u, struct tally *tally)
{
    int64_t bytes = reading_uses(snapshot->reading)[u].bytes;
    struct attribution owner = snapshot->attributions[u];
    if (owner.may_be_leased) {
        tally->has_doubtful_unknown |= bytes == UNKNOWN;
        tally->doubtful_bytes += MAX(bytes, 0);
        return;
    }
    int entry = owner.kind == USE_LEASED ? snapshot_competitor(snapshot, owner.lease) : -1;
    tally->others_bytes += entry < 0 ? MAX(bytes, 0) : 0;
    if (owner.kind == USE_IDLE || owner.kind == USE_RELEASED)
        entry = owner.lease;
    if (bytes == UNKNOWN)
        tally->has_unknown = true;
    else if (entry >= 0)
        tally->entry_bytes[entry] = MAX(tally->entry_bytes[entry], 0) + bytes;
    tally->owned_bytes += MAX(bytes, 0);
}

static bool competes_on(const struct snapshot *snapshot, int i, gpuset gpus)
{
    return snapshot->held[i].gpus & gpus && snapshot_competitor(snapshot, i) == i;
}

/* What was in use when the GPU last had no lease, and so is no lease's. It is kept in the queue
 * file, as the note of an outsider under a key of its own, with MiB in place of the user. */
static int64_t track_baseline(struct snapshot *snapshot, int g, gpuset group)
{
    const struct gpu *gpu = &snapshot->gpus[g];
    struct word key = word_of("baseline %s", gpu->uuid);
    struct gpu_notes notes = queue_file_notes(&snapshot->queue_file, key.text);
    bool is_leased = snapshot->unrecorded & group;
    for (int i = 0; i < snapshot->held_count; i++)
        is_leased |= snapshot->held[i].head.kind == RECORD_HELD && !snapshot->held[i].is_parked &&
                     snapshot->held[i].gpus & group;
    uid_t mib = gpu->used_bytes < SMALLEST_BASELINE_BYTES ? 0 : (uid_t)(gpu->used_bytes / MIB);
    if (is_leased)
        return (uid_t)notes.seen_uid * MIB;
    if (mib != notes.seen_uid && snapshot->reading->began_ns >= notes.seen_ns)
        queue_file_note_outsider(&snapshot->queue_file, key.text, mib, snapshot->reading->began_ns);
    return mib * MIB;
}

/* Puts memory with no certain owner down to the leases whose use could not be measured: first to
 * promises, up to their size, then to a lease without one. Returns how much they take, or UNKNOWN
 * if there is no such lease. */
static int64_t charge_leases(const struct snapshot *snapshot, int g, struct tally *tally,
                             int64_t bytes)
{
    int64_t charged_bytes = UNKNOWN;
    for (int promised = 1; promised >= 0; promised--) {
        for (int i = 0; i < snapshot->held_count; i++) {
            const struct terms *terms = &snapshot->held[i].head.terms;
            if (tally->entry_bytes[i] != UNKNOWN || terms_have_promise(terms) != promised ||
                !competes_on(snapshot, i, tally->group))
                continue;
            tally->entry_bytes[i] =
                promised ? MIN(bytes, terms_promise(terms, &snapshot->gpus[g])) : bytes;
            bytes -= tally->entry_bytes[i];
            charged_bytes = MAX(charged_bytes, 0) + tally->entry_bytes[i];
        }
    }
    return charged_bytes;
}

/* The same for idle contexts. Returns how much they take of `bytes`. */
static int64_t charge_contexts(const struct snapshot *snapshot, int g, const struct tally *tally,
                               int64_t bytes, struct gpu_usage *usage)
{
    int64_t charged_bytes = 0;
    for (int i = 0; i < snapshot->held_count; i++) {
        const struct held_entry *entry = &snapshot->held[i];
        if (entry->head.kind != RECORD_IDLE || !(entry->gpus & tally->group))
            continue;
        int64_t own_bytes = tally->entry_bytes[i];
        if (own_bytes == UNKNOWN && snapshot->gpus[g].mode != MODE_EXCLUSIVE) {
            own_bytes = MIN(bytes - charged_bytes, IDLE_CONTEXT_BYTES);
            charged_bytes += own_bytes;
        }
        /* On a GPU that shares the host's memory, what is unlisted is the host's. */
        if (snapshot->scope || (tally->entry_bytes[i] == UNKNOWN && snapshot->gpus[g].unified))
            continue;
        usage->idle_bytes += MAX(own_bytes, 0);
        note_idle_user(usage, entry->uid);
    }
    return charged_bytes;
}

static void sum_leases(const struct snapshot *snapshot, int g, const struct tally *tally,
                       struct gpu_usage *usage)
{
    int64_t leased_bytes = 0;
    for (int i = 0; i < snapshot->held_count; i++) {
        const struct record_head *head = &snapshot->held[i].head;
        int64_t bytes = tally->entry_bytes[i];
        if (!competes_on(snapshot, i, tally->group))
            continue;
        leased_bytes += bytes;
        usage->excess_bytes += MAX(bytes - terms_promise(&head->terms, &snapshot->gpus[g]), 0);
        usage->started_shares += gpuset_has(snapshot->held[i].gpus, g) && head->terms.share &&
                                 (bytes || snapshot->world.now_ns - head->started_ns > START_UP_NS);
    }
    usage->outside_bytes = MAX(snapshot->gpus[g].used_bytes - leased_bytes, 0);
}

/* Returns whether the processes that may be a lease's all fit in what the leases were charged. */
static bool settle_memory(struct snapshot *snapshot, int g, struct tally *tally,
                          struct gpu_usage *usage)
{
    const struct gpu *gpu = &snapshot->gpus[g];
    int64_t unowned_bytes = MAX(gpu->used_bytes - tally->owned_bytes, tally->doubtful_bytes);
    int64_t older_bytes = track_baseline(snapshot, g, tally->group) - tally->others_bytes;
    int64_t charged_bytes =
        charge_leases(snapshot, g, tally, MAX(unowned_bytes - MAX(older_bytes, 0), 0));
    bool has_unmeasured_lease = charged_bytes != UNKNOWN;
    charged_bytes = MAX(charged_bytes, 0);
    charged_bytes += charge_contexts(snapshot, g, tally, unowned_bytes - charged_bytes, usage);
    sum_leases(snapshot, g, tally, usage);

    int64_t allowance_bytes = usage_allowance_bytes(snapshot->settings, gpu);
    int64_t rest_bytes = unowned_bytes - MAX(charged_bytes, tally->doubtful_bytes);
    bool is_too_much = !gpu->unified && rest_bytes > allowance_bytes;
    usage->unexplained =
        is_too_much && !snapshot->scope && !tally->has_unknown && !tally->has_doubtful_unknown;
    usage->is_all_seen = sees_all(gpu);
    return (has_unmeasured_lease || charged_bytes) && charged_bytes >= tally->doubtful_bytes &&
           !(tally->has_doubtful_unknown && is_too_much);
}

static void count_outsider(const struct snapshot *snapshot, int u, struct gpu_usage *usage)
{
    enum use_kind kind = snapshot->attributions[u].kind;
    uid_t uid =
        reading_processes(snapshot->reading)[reading_uses(snapshot->reading)[u].process].uid;
    usage->ending |= kind == USE_ENDING;
    /* What was beside the enclosing lease when that started is no obstacle within it. */
    if (!snapshot->scope && kind >= USE_STRAY && kind != USE_ENDING)
        usage->outsider_uid = usage->outsiders++ && usage->outsider_uid != uid ? SOMEONE : uid;
}

void usage_measure(struct snapshot *snapshot, int g, int64_t *entry_bytes, struct gpu_usage *usage)
{
    const struct use *uses = reading_uses(snapshot->reading);
    struct tally tally = {machine_memory_group(&snapshot->world.machine, g), entry_bytes};
    for (int i = 0; i < snapshot->held_count; i++)
        entry_bytes[i] = UNKNOWN;
    for (int u = 0; u < snapshot->reading->use_count; u++)
        if (gpuset_has(tally.group, uses[u].gpu))
            tally_use(snapshot, u, &tally);
    bool are_leased = settle_memory(snapshot, g, &tally, usage);
    for (int u = 0; u < snapshot->reading->use_count; u++)
        if (gpuset_has(tally.group, uses[u].gpu) &&
            !(are_leased && snapshot->attributions[u].may_be_leased))
            count_outsider(snapshot, u, usage);

    struct gpu_notes notes = queue_file_notes(&snapshot->queue_file, snapshot->gpus[g].uuid);
    if (notes.seen_ns && !snapshot->scope) {
        usage->cooldown_until_ns = notes.seen_ns + snapshot->settings->cooldown_ns;
        usage->cooldown_uid = (uid_t)notes.seen_uid;
    }
}
