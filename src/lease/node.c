#include "lease/node.h"

#include "driver/probe.h"
#include "lease/index_drain.h"
#include "lease/pool.h"
#include "state/cache.h"

/* What a reading is given even at the deadline, so that the last try is a real one. */
#define SHORTEST_TIMEOUT_NS (1500 * MILLISECOND)

int node_open(struct node *node, struct gpulease_error *error)
{
    node->folder = FOLDER_CLOSED;
    node->reading = NULL;
    node->request = NULL;
    node->deadline_ns = 0;
    int result = settings_load(&node->settings, error);
    if (result == 0)
        result = folder_open(&node->folder, error);
    if (result == 0)
        node_recall(node);
    return result;
}

int node_load(struct node *node, struct gpulease_error *error)
{
    int result = node_open(node, error);
    return result < 0 ? result : node_read(node, true, error);
}

void node_close(struct node *node)
{
    folder_close(&node->folder);
    free(node->reading);
}

void node_recall(struct node *node)
{
    size_t size;
    struct reading *stored = cache_load(&node->folder, proc_driver_view(), &size);
    bool is_newer = stored && size >= sizeof *stored && size == reading_size(stored) &&
                    stored->ended_ns <= now_ns() &&
                    (!node->reading || stored->began_ns > node->reading->began_ns);
    free(is_newer ? node->reading : stored);
    if (is_newer)
        node->reading = stored;
}

static int take_reading(struct node *node, bool with_utilization, bool is_patient,
                        struct gpulease_error *error)
{
    int64_t timeout_ns = node->settings.driver_timeout_ns, began_ns = now_ns();
    if (node->deadline_ns)
        timeout_ns = MIN(timeout_ns, MAX(node->deadline_ns - began_ns, SHORTEST_TIMEOUT_NS));
    struct reading_options options = {with_utilization, is_patient, timeout_ns};
    struct reading *fresh;
    int result = probe_read(node->reading, options, &fresh, error);
    if (result == GPULEASE_DRIVER && timeout_ns < node->settings.driver_timeout_ns &&
        now_ns() - began_ns >= timeout_ns)
        return fail(error, GPULEASE_TIMEOUT, "no GPU in time: the NVIDIA driver has not answered");
    if (result < 0)
        return result;
    free(node->reading);
    node->reading = fresh;
    struct machine machine = reading_machine(fresh);
    for_each_gpu(g, index_drain_find(&node->folder, node->settings.admin_gid, &machine))
        fresh->gpus[g].drained_by_index = true;
    cache_store(&node->folder, proc_driver_view(), fresh, reading_size(fresh));
    return 0;
}

static gpuset find_silent(const struct node *node)
{
    return node->reading
               ? machine_silent(&(struct machine){node->reading->gpu_count, node->reading->gpus})
               : 0;
}

/* A silent GPU may only be slow, as while it frees a large job's memory. */
static bool needs_silent_gpu(const struct node *node, gpuset silent_before)
{
    struct view view;
    gpuset pool, silent = find_silent(node);
    if (!node->request || !silent)
        return false;
    return (node->request->terms.least == ALL_GPUS && silent & ~silent_before) ||
           pool_find(node->request, node, false, &view, &pool, NULL) < 0;
}

int node_read(struct node *node, bool with_utilization, struct gpulease_error *error)
{
    gpuset silent_before = find_silent(node);
    int result = take_reading(node, with_utilization, false, error);
    if (result == 0 && needs_silent_gpu(node, silent_before))
        result = take_reading(node, with_utilization, true, error);
    return result;
}
