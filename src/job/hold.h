/* A hold is a keeper with no worker. The process that it may adopt is watched, never signalled. */
#pragma once

#include "policy/request.h"

/* Waits for the GPUs, prints the id, and keeps them in the background: until the request's time is
 * up, its adopted process ends, or they have gone unused for idle_ns, which may be NEVER. Returns
 * only if it cannot begin, with the exit status. */
int hold_run(struct gpulease_request *request, int64_t idle_ns);
