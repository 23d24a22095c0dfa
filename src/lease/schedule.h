/* A scheduling pass: take a snapshot, run the rules, act on one's own verdict, and wake whoever
 * else should act. */
#pragma once

#include "lease/lease.h"
#include "policy/freshness.h"

/* How often a waiter that is first in line runs a pass. Nothing wakes it when a holder dies or an
 * outsider leaves. */
#define POLL_NS (100 * MILLISECOND)

/* Leaves the lease held or waiting. `freshness` is that of its node's reading. */
int schedule_run(struct lease *lease, enum trigger trigger, enum freshness freshness,
                 struct gpulease_error *error);

void schedule_send_wakeups(struct lease *lease);

/* After a release, or a departure from the queue. */
void schedule_wake_successors(struct lease *lease);

/* Wakes whoever must start or poll in place of a front waiter that is stopped. */
void schedule_wake_substitute(struct lease *lease);
