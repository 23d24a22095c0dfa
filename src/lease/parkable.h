/* Whether a lease can be parked without risk to its job. When in doubt, it cannot. */
#pragma once

#include "state/parking.h"
#include "state/record.h"

/* What the record and the usage table show, which is quick to tell. `uuid` is of its first GPU. */
enum parking_obstacle parkable_by_record(const struct record_head *head, const char *uuid,
                                         const struct usage_summary *usage);

/* Whether the host and the process's cgroups can take so much GPU memory, with a margin. */
bool parkable_has_room(pid_t pid, int64_t bytes);

/* What the rules may expect of the lease. */
struct yielding parkable_yielding(const struct record_head *head, const struct usage_head *usage);

/* Since when the job has made no CUDA call. */
int64_t parkable_idle_since_ns(const struct record_head *head, const struct usage_head *usage);
