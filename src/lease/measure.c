#include "lease/measure.h"

#include "lease/held.h"
#include "lease/internal.h"
#include "lease/snapshot.h"

struct usage_summary lease_usage(const struct lease *lease)
{
    return usage_summarize(lease->record_fd);
}

struct outcome lease_outcome(const struct lease *lease, const struct outcome *outcome)
{
    struct outcome whole = *outcome;
    outcome_add_usage(&whole, lease->record_fd);
    return whole;
}

/* A descendant on another GPU may have a lease of its own there, which only the records show. */
static struct word find_stray(const struct lease *lease)
{
    auto_snapshot struct snapshot snapshot = {SNAPSHOT_OF(&lease->node), .read_only = true};
    const struct reading *reading = lease->node.reading;
    for (int u = snapshot_take(&snapshot, 0, NULL) == 0 ? reading->use_count - 1 : -1; u >= 0;
         u--) {
        const struct use *use = &reading_uses(reading)[u];
        const struct process *process = &reading_processes(reading)[use->process];
        struct attribution owner = snapshot.attributions[u];
        if (owner.kind == USE_STRAY && snapshot.held[owner.lease].head.id == lease->record.head.id)
            return word_of("%s (pid %d) is on GPU %s", process->name, process->pid,
                           gpuset_text(&snapshot.world.machine, gpuset_of(use->gpu)).text);
    }
    return (struct word){""};
}

struct measurement lease_measure(struct lease *lease, int64_t max_age_ns)
{
    struct measurement measurement = {0};
    const struct node *node = lease_observe(lease, max_age_ns);
    struct terms terms = lease->record.head.terms;
    struct usage_head usage = usage_read_head(lease->record_fd);
    usage_apply_growth(&usage, &terms);
    int64_t bytes[MAX_GPUS] = {0};
    bool is_elsewhere = false;
    for (int u = 0; node && u < node->reading->use_count; u++) {
        const struct use *use = &reading_uses(node->reading)[u];
        const struct gpu *gpu = &node->reading->gpus[use->gpu];
        if (!reading_descends(node->reading, use->process, lease->record.head.pid, geteuid()))
            continue;
        if (!record_find_gpu(&lease->record, gpu->uuid)) {
            is_elsewhere = true;
            continue;
        }
        int64_t promise_bytes = terms_promise(&terms, gpu);
        measurement.processes++;
        bytes[use->gpu] += MAX(use->bytes, 0);
        measurement.bytes = MAX(measurement.bytes, bytes[use->gpu]);
        if (promise_bytes && bytes[use->gpu] > promise_bytes)
            measurement.promise_bytes = promise_bytes;
    }
    if (is_elsewhere)
        measurement.stray = find_stray(lease);
    return measurement;
}
