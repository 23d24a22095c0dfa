/* What a held lease's job does on the GPUs, as the hook counts it and as the driver shows it. */
#pragma once

#include "lease/lease.h"
#include "state/usage_table.h"

struct usage_summary lease_usage(const struct lease *lease);

/* The outcome, with what the hook has noted. */
struct outcome lease_outcome(const struct lease *lease, const struct outcome *outcome);

/* By NVML, of the holder and its descendants. All zero if the driver does not answer. */
struct measurement {
    int processes;         /* on the lease's GPUs */
    int64_t bytes;         /* the most on any one GPU of the lease */
    int64_t promise_bytes; /* the promise that they exceed, or 0 */
    struct word stray;     /* a process on a GPU outside the lease, and that GPU; or "" */
};

struct measurement lease_measure(struct lease *lease, int64_t max_age_ns);
