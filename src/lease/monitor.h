/* The monitor parks its own lease when the rules or the owner say so.
 *
 * Nobody can park another user's job. A waiter only queues, and each lease that may be parked runs
 * the same rules to see whether it is the one. The keeper does that, or a thread after use(). */
#pragma once

#include "lease/lease.h"

struct monitor_report {
    int64_t next_ns; /* when to call again, at the latest */
    bool must_end;   /* it must yield and cannot be parked, or must be run again with more memory */
    char news[256];  /* for the job's stderr; may be "" */
};

/* For the holder of a lease, at least once a second. */
struct monitor_report monitor_step(struct lease *lease);

/* When the time limit runs out, as things stand: parked time does not count. May be NEVER. */
int64_t monitor_ends_ns(const struct lease *lease);
