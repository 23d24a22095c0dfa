/* What a waiter is told beyond its verdict: when it starts at the latest, and whether it could run
 * in a hold of its user's. Each waiter also publishes its reason, so that it can be looked up
 * without reading the whole queue. */
#pragma once

#include "lease/lease.h"
#include "lease/snapshot.h"

/* Appends to the reason, and returns the latest start or NEVER. */
int64_t outlook_explain(const struct snapshot *snapshot, const struct queue_entry *entry,
                        char *reason, size_t size);

/* The same in the waiter's own pass, which has read only the front of the queue. */
void outlook_update(struct snapshot *snapshot, const struct waiter *self,
                    struct wait_status *status);

/* The reason follows the record's last GPU, in the room that a pool of MAX_GPUS would take. */
void outlook_publish(const struct lease *lease);

/* Fills in the reason and the latest start. Returns false if the waiter has published none. */
bool outlook_read(int fd, const struct record_head *head, struct wait_status *status);
