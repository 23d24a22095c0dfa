/* Cancelling asks over the control channel, and then waits for the end. Only where nobody listens
 * are the processes that hold the lock signalled. A detached job that has no record at the moment
 * is reached in the same way, through its file in the store. */
#pragma once

#include "base/base.h"

/* Cancels what the ids name and, with `all_own`, all that is the caller's. Returns the exit status.
 */
int cancel_all(char *const *ids, bool all_own);
