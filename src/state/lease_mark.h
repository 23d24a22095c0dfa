/* What a job's processes tell each other, and the queue, when its usage table cannot serve: the
 * record has been deleted, or the disk is full. A mark is a read lock on one byte of the file that
 * outlasts the state folder, so it needs no space and ends with whoever set it. */
#pragma once

#include "state/usage_table.h"

enum lease_mark {
    /* The lease holds nothing. Its waiting resumer says so, or two such leases on one GPU would
     * wait for each other for ever. */
    MARK_PARKED,
    /* The job is in some state of parking, so no process without a slot may start CUDA. */
    MARK_SUSPENDED,
    /* Such a process has started CUDA or waits to, so the job must resume and not be parked again.
     * Each of these two is set before the other is tested, so they cannot both be missed. */
    MARK_UNTRACKED
};

/* Marks that were set through the same struct folder are not seen. */
void lease_mark_set(const struct folder *folder, uint64_t id, enum lease_mark mark, bool is_set);
bool lease_mark_is_set(const struct folder *folder, uint64_t id, enum lease_mark mark);

/* Sets MARK_SUSPENDED, and returns false if MARK_UNTRACKED is set too. *fd holds the mark, and is
 * -1 while there is none. */
bool lease_mark_suspend(const struct folder *folder, uint64_t id, int *fd);

/* For whoever has the table open and follows the job's state: keeps MARK_SUSPENDED true to it, and
 * asks for the GPU on behalf of an untracked process. */
void lease_mark_follow(const struct folder *folder, uint64_t id, struct parking *parking, int *fd);
