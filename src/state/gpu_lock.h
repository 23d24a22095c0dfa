/* GPU locks keep a GPU busy even if its lease's record is deleted or damaged. A holder read-locks
 * one byte for each of its GPUs, placed by the UUID and its id, on the state folder and on that
 * folder's parent: the first reaches across containers, the second outlasts the folder. */
#pragma once

#include "state/folder.h"
#include "state/record.h"

void gpu_locks_take(const struct folder *folder, const struct record *record);
void gpu_locks_drop(const struct folder *folder, const struct record *record);

/* Whether a lease other than these has locked the GPU. Sorts `ids`. Locks taken through this same
 * struct folder are not seen. */
bool gpu_lock_has_other_holder(const struct folder *folder, const char *uuid, uint64_t *ids,
                               int count);
