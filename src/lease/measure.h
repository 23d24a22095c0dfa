/* What a held lease's job does on the GPUs, as the hook counts it and as the driver shows it. */
#pragma once

#include "driver/reading.h"
#include "lease/lease.h"
#include "state/usage_table.h"

struct usage_summary lease_usage(const struct lease *lease);

/* The outcome, with what the hook has noted. */
struct outcome lease_outcome(const struct lease *lease, const struct outcome *outcome);

/* What NVML shows of a job's processes. Starts as all zeros. */
struct measurement {
    int processes;         /* on the lease's GPUs */
    int64_t bytes;         /* the most on any one GPU of the lease */
    int64_t promise_bytes; /* the promise that they exceed, or 0 */
    bool has_unknown;      /* the driver gives no size for one of them */
    bool is_elsewhere;     /* a process is on a GPU outside the lease */
    struct word stray;     /* such a process that has no lease there, and its GPU; or "" */
    int64_t gpu_bytes[MAX_GPUS];
};

/* Counts one process on one of the GPUs of a lease with these terms. */
void measurement_add(struct measurement *measurement, const struct use *use, const struct gpu *gpu,
                     const struct terms *terms);

/* Of the record's process and its descendants. It does not look for a stray. */
struct measurement measure_descendants(const struct reading *reading, const struct record *record,
                                       const struct terms *terms, uid_t uid);

/* Of the holder and its descendants. All zero if the driver does not answer. */
struct measurement lease_measure(struct lease *lease, int64_t max_age_ns);
