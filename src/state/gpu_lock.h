/* GPU locks keep a GPU busy for those who cannot read its lease's record: it is deleted or damaged,
 * or is in another state folder. A holder read-locks one byte for each of its GPUs, placed by the
 * UUID and its id, on three files. The state folder reaches into containers that mount it, its
 * parent outlasts it, and a file of the driver is common to all state folders. */
#pragma once

#include "state/folder.h"
#include "state/record.h"

void gpu_locks_take(const struct folder *folder, const struct record *record);
void gpu_locks_drop(const struct folder *folder, const struct record *record);

/* Once a parked lease's record is lost, only its resumer knows that it holds nothing. The resumer
 * says so with one more lock, or two such leases on one GPU would wait for each other for ever. */
void gpu_locks_mark_parked(const struct folder *folder, uint64_t id, bool is_parked);
bool gpu_locks_are_marked_parked(const struct folder *folder, uint64_t id);

/* Whether a lease other than these, and not marked as parked, has locked the GPU. Sorts `ids`.
 * Locks taken through this same struct folder are not seen. */
bool gpu_lock_has_other_holder(const struct folder *folder, const char *uuid, uint64_t *ids,
                               int count);
