/* Reservations: how a request that does not fit gathers GPUs without idling the machine for ever.
 * To users these GPUs are "kept", and the setting `keep` is the length of the first round.
 *
 * A waiter reserves for one round, then lets others pass until the leases that were running by then
 * have ended, then reserves again for twice as long. Without the doubling, jobs longer than a round
 * would starve it. */
#pragma once

#include "policy/fit.h"

/* Whether it is within a round, and so stays first. */
bool reservation_is_active(const struct world *world, const struct reservation *reservation);

/* For a waiter that does not fit: moves its verdict's reservation on, and makes the verdict RESERVE
 * or PASS where that applies. `open` is where it fits now; `may_begin` is false once another
 * reserves. */
void reservation_decide(const struct world *world, const struct allocation *allocation,
                        struct waiter *waiter, gpuset open, bool may_begin);
