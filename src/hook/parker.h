/* The thread that parks this process and resumes it, in step with the rest of its job
 * (state/parking.h). It needs nothing of the keeper, so a parked job outlives that. */
#pragma once

#include "state/folder.h"

/* Call it before CUDA has started. If the job is parked, this waits until it has resumed. */
void parker_start(const struct folder *folder);

/* The same wait for a lease in whose usage table the process has no slot, or for none if `id` is 0.
 * The process could not follow a parking, so this also prevents one for as long as it lives. */
void parker_enter_untracked(const struct folder *folder, uint64_t id);
