/* The thread that parks this process and resumes it, in step with the rest of its job
 * (state/parking.h). It needs nothing of the keeper, so a parked job outlives that. */
#pragma once

#include "state/folder.h"

/* Call it before CUDA has started. If the job is parked, this waits until it has resumed. */
void parker_start(const struct folder *folder);
