#include "lease/node.h"

#include "driver/probe.h"
#include "state/cache.h"

int node_open(struct node *node, struct gpulease_error *error)
{
    node->folder = FOLDER_CLOSED;
    node->reading = NULL;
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

int node_read(struct node *node, bool with_utilization, struct gpulease_error *error)
{
    struct reading *fresh;
    int result = probe_read(node->reading, with_utilization, node->settings.driver_timeout_ns,
                            &fresh, error);
    if (result < 0)
        return result;
    free(node->reading);
    node->reading = fresh;
    cache_store(&node->folder, proc_driver_view(), fresh, reading_size(fresh));
    return 0;
}
