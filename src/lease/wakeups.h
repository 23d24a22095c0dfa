/* Who runs a pass next: the waiters that are woken, and when a waiter's own timer runs out. Wakeups
 * are planned under the queue's lock and sent after it, or the woken would only block. */
#pragma once

#include "lease/lease.h"
#include "lease/snapshot.h"
#include "policy/freshness.h"

/* How often a waiter that is first in line runs a pass. Nothing wakes it when a holder dies or an
 * outsider leaves. */
#define POLL_NS (100 * MILLISECOND)

/* After the rules have run. `self` is NULL if the lease has left the queue. */
void wakeups_plan(struct lease *lease, const struct snapshot *snapshot,
                  const struct queue_entry *self, enum trigger trigger);

/* For a lease that goes on waiting, with its ticket at `place`. */
void wakeups_plan_own(struct lease *lease, const struct snapshot *snapshot,
                      const struct waiter *self, int place);

void wakeups_send(struct lease *lease);

/* After a release, or a departure from the queue. */
void wakeups_send_to_successors(struct lease *lease);

/* Wakes whoever must start or poll in place of a front waiter that is stopped. */
void wakeups_send_to_substitute(struct lease *lease);
