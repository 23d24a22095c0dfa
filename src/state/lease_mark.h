/* What a parked job's processes tell each other, and the queue, once its record has been deleted
 * and its usage table can no longer be opened. A mark is a read lock on one byte of the file that
 * outlasts the state folder, so it ends with whoever set it. */
#pragma once

#include "state/usage_table.h"

enum lease_mark {
    /* The lease holds nothing. Its waiting resumer says so, or two such leases on one GPU would
     * wait for each other for ever. */
    MARK_PARKED,
    MARK_SUSPENDED, /* the job is in some state of parking, so no new process may start CUDA */
    MARK_WANTED     /* such a process is waiting */
};

/* Marks that were set through the same struct folder are not seen. */
void lease_mark_set(const struct folder *folder, uint64_t id, enum lease_mark mark, bool is_set);
bool lease_mark_is_set(const struct folder *folder, uint64_t id, enum lease_mark mark);

/* For whoever has the table open and follows the job's state: keeps MARK_SUSPENDED true to it, and
 * passes MARK_WANTED on. *fd holds the mark, and is -1 while there is none. */
void lease_mark_follow(const struct folder *folder, uint64_t id, struct parking *parking, int *fd);
