/* GPU locks keep a GPU busy for those who cannot read its lease's record: it is deleted or damaged,
 * or is in another state folder. A holder read-locks one byte for each of its GPUs, placed by the
 * UUID and its id, on three files. The state folder reaches into containers that mount it, its
 * parent outlasts it, and a file of the driver is common to all state folders. */
#pragma once

#include "state/folder.h"
#include "state/record.h"

#define GPU_LOCK_SPAN (INT64_C(1) << 30) /* of one GPU's bytes */
#define GPU_LOCKS_END (((INT64_C(1) << 32) + 1) * GPU_LOCK_SPAN)

void gpu_locks_take(const struct folder *folder, const struct record *record);
void gpu_locks_drop(const struct folder *folder, const struct record *record);

/* Whether a lease other than these, and not marked as parked (lease_mark.h), has locked the GPU.
 * Sorts `ids`. Locks taken through this same struct folder are not seen. */
bool gpu_lock_has_other_holder(const struct folder *folder, const char *uuid, uint64_t *ids,
                               int count);
