/* Restricting this process to a lease, which happens once in its life. */
#pragma once

#include "lib/handle.h"

/* The lease to which the process is restricted, or NULL. A forked child keeps it, as it keeps the
 * environment. */
struct gpulease *use_current(void);

/* Held by a thread that waits for that lease, so that other threads wait for the same one. */
void use_lock_waiting(void);
void use_unlock_waiting(void);

/* Fails if CUDA has started. */
int use_check_in_time(struct gpulease_error *error);

/* If an ancestor has called use() in just this way, changes the request to a share of all that it
 * got. Returns the key by which descendants will know the original request. */
uint64_t use_join_if_repeated(struct gpulease_request *request);

/* Hides all but `shown` from the process. `more` may be NULL. */
int use_restrict(struct gpulease *handle, gpuset shown, const struct variables *more,
                 struct gpulease_error *error);
