/* A scheduling pass: take a snapshot, run the rules, act on one's own verdict, and wake whoever
 * else should act. */
#pragma once

#include "lease/lease.h"
#include "policy/freshness.h"

/* Leaves the lease held or waiting. `freshness` is that of its node's reading. */
int schedule_run(struct lease *lease, enum trigger trigger, enum freshness freshness,
                 struct gpulease_error *error);
