#include "lease/held.h"

#include "lease/claim.h"
#include "lease/internal.h"
#include "lease/measure.h"
#include "lease/mps.h"
#include "state/gpu_lock.h"

/* A holder has signals and time limits to serve, and cannot wait out a driver that hangs. */
#define PROMPT_NS (3 * SECOND)

struct lease_fds lease_fds(const struct lease *lease)
{
    const struct folder *folder = &lease->node.folder;
    return (struct lease_fds){
        {lease->record_fd, folder->root, folder_outermost(folder), lease->mps_fd}};
}

void lease_keep_record(struct lease *lease)
{
    if (is_unlinked(lease->record_fd)) {
        lease->record.head.flags |= RECORD_REPUBLISHED;
        if (folder_open(&lease->node.folder, NULL) == 0 &&
            claim_publish(lease, &lease->record, NULL) == 0)
            gpu_locks_take(&lease->node.folder, &lease->record);
    }
    record_touch(lease->record_fd);
}

bool lease_maintain(struct lease *lease)
{
    bool is_cancelled = claim_check_record(lease) == RECORD_CANCELLED;
    lease_keep_record(lease);
    return !is_cancelled;
}

void lease_annotate(struct lease *lease, const char *note, int flags)
{
    text_copy(lease->record.head.note, sizeof lease->record.head.note, note);
    lease->record.head.flags |= flags;
    record_write(lease->record_fd, &lease->record);
}

void lease_log(struct lease *lease, const struct outcome *outcome)
{
    if (lease->record.head.flags & RECORD_LOGGED)
        return;
    struct outcome whole = lease_outcome(lease, outcome);
    history_append(&lease->node.folder, &lease->record, geteuid(), &whole);
    lease_annotate(lease, "", RECORD_LOGGED);
}

const struct node *lease_observe(struct lease *lease, int64_t max_age_ns)
{
    struct node *node = &lease->node;
    node_recall(node);
    if (reading_is_within(node->reading, max_age_ns) &&
        node->reading->began_ns > lease->grant.started_ns)
        return node;
    int64_t timeout_ns = node->settings.driver_timeout_ns;
    node->settings.driver_timeout_ns = MIN(timeout_ns, PROMPT_NS);
    int result = node_read(node, false, NULL);
    node->settings.driver_timeout_ns = timeout_ns;
    return result == 0 ? node : NULL;
}

int lease_attach_mps(struct lease *lease, gpuset gpus, struct gpulease_error *error)
{
    char uuids[UUID_LIST_SIZE];
    machine_uuids(&lease->grant.machine, gpus, uuids);
    lease->grant.mps_folder = mps_folder_for(lease->node.folder.path, uuids);
    return mps_attach(lease->grant.mps_folder.text, uuids,
                      2 * lease->node.settings.driver_timeout_ns, &lease->mps_fd, error);
}

void lease_unnest(struct lease *lease, struct terms terms, uint64_t grandparent, int64_t arrived_ns)
{
    struct record_head *head = &lease->record.head;
    terms.least = terms.most = head->gpu_count;
    terms.vram_ppm = head->terms.vram_ppm;
    terms.vram_bytes = head->terms.vram_bytes;
    head->terms = lease->grant.terms = terms;
    head->parent = lease->grant.parent = grandparent;
    head->arrived_ns = lease->grant.arrived_ns = arrived_ns;
    record_write(lease->record_fd, &lease->record);
}
