/* The thread that parks this process and resumes it, in step with the rest of its job
 * (state/parking.h). It needs nothing of the keeper, so a parked job outlives that. */
#pragma once

#include "state/folder.h"

/* Call it before CUDA has started. If the job is parked, this waits until it has resumed. */
void parker_start(const struct folder *folder);

/* The same wait for a lease whose usage table the process cannot reach, or for none if `id` is 0.
 * Such a job is not parked again, so the process needs no thread for it. */
void parker_await_unreachable(const struct folder *folder, uint64_t id);
