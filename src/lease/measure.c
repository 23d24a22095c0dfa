#include "lease/measure.h"

#include "lease/held.h"
#include "lease/internal.h"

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
    if (snapshot_take(&snapshot, 0, NULL) < 0)
        return (struct word){""};
    for (int u = reading->use_count - 1; u >= 0; u--) {
        const struct use *use = &reading_uses(reading)[u];
        const struct process *process = &reading_processes(reading)[use->process];
        struct attribution owner = snapshot.attributions[u];
        if (owner.kind == USE_STRAY && snapshot.held[owner.lease].head.id == lease->record.head.id)
            return word_of("%s (pid %d) is on GPU %s", process->name, process->pid,
                           gpuset_text(&snapshot.world.machine, gpuset_of(use->gpu)).text);
    }
    return (struct word){""};
}

void measurement_add(struct measurement *measurement, const struct use *use, const struct gpu *gpu,
                     const struct terms *terms)
{
    int64_t bytes = measurement->gpu_bytes[use->gpu] += MAX(use->bytes, 0);
    int64_t promise_bytes = terms_promise(terms, gpu);
    measurement->processes++;
    measurement->has_unknown |= use->bytes == UNKNOWN;
    measurement->bytes = MAX(measurement->bytes, bytes);
    if (promise_bytes && bytes > promise_bytes)
        measurement->promise_bytes = promise_bytes;
}

struct measurement measure_descendants(const struct reading *reading, const struct record *record,
                                       const struct terms *terms, uid_t uid)
{
    struct measurement measurement = {0};
    for (int u = 0; u < reading->use_count; u++) {
        const struct use *use = &reading_uses(reading)[u];
        const struct gpu *gpu = &reading->gpus[use->gpu];
        if (!reading_descends(reading, use->process, record->head.pid, uid))
            continue;
        if (record_find_gpu(record, gpu->uuid))
            measurement_add(&measurement, use, gpu, terms);
        else
            measurement.is_elsewhere = true;
    }
    return measurement;
}

struct measurement lease_measure(struct lease *lease, int64_t max_age_ns)
{
    const struct node *node = lease_observe(lease, max_age_ns);
    if (!node)
        return (struct measurement){0};
    struct terms terms = lease->record.head.terms;
    struct usage_head usage = usage_read_head(lease->record_fd);
    usage_apply_growth(&usage, &terms);
    struct measurement seen = measure_descendants(node->reading, &lease->record, &terms, geteuid());
    if (seen.is_elsewhere)
        seen.stray = find_stray(lease);
    return seen;
}
