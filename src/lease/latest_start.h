/* The latest time at which a waiter starts, as far as time limits make that known.
 *
 * It is an upper bound over every order in which the present leases may end and the present waiters
 * may be served. It cannot allow for requests that have yet to come, or limits that are extended.
 */
#pragma once

#include "lease/snapshot.h"

/* The snapshot must hold the whole queue. Returns NEVER if there is no bound. */
int64_t latest_start_ns(const struct snapshot *snapshot, const struct queue_entry *entry);

/* Whether any waiter could have one. */
bool latest_start_may_be_known(const struct snapshot *snapshot);
