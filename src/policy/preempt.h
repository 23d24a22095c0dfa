/* Whom to park for a waiter that cannot start as things are. */
#pragma once

#include "policy/occupancy.h"

/* `starts` holds only the waiters ahead of this one, and `standing` its user's part of those. If
 * the waiter could start once some holders had left, this marks the fewest and smallest such,
 * gives the waiter VERDICT_PREEMPT and returns true. */
bool preempt_plan(struct world *world, const struct occupancy *starts, struct standing standing,
                  struct waiter *waiter);

/* Whether there could be a waiter for which this holder would be chosen now. */
bool preempt_may_choose(const struct yielding *yielding, const struct policy *policy,
                        int64_t time_ns);
