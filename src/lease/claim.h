/* Moving a lease's record into the queue, into held/, and out again. */
#pragma once

#include "lease/lease.h"
#include "lease/snapshot.h"

/* Makes the record's file and locks it: among the waiters, or among the leases. */
int claim_publish(struct lease *lease, struct record *record, struct gpulease_error *error);

/* Takes the record away, and frees its locks even where a child has inherited them. */
void claim_unpublish(struct lease *lease);

enum record_health {
    RECORD_IN_PLACE, /* and repaired, if it was damaged */
    RECORD_CANCELLED,
    RECORD_REMOVED
};

enum record_health claim_check_record(struct lease *lease);

/* Gives the lease its timer, which is all that it needs in order to wait without a record. */
bool claim_open_timer(struct lease *lease);

/* Puts the record in the queue, or back there, and gives its place among the tickets. */
int claim_enqueue(struct lease *lease, struct snapshot *snapshot, int *place,
                  struct gpulease_error *error);

/* Publishes a claim to the GPUs, and withdraws it if a rival appears. The lease's state tells
 * which. */
int claim_gpus(struct lease *lease, struct snapshot *snapshot, gpuset gpus,
               struct gpulease_error *error);
