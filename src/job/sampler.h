/* The keeper's look at its job through NVML. It finds what the hook cannot prevent, in a process
 * that the hook has not reached: an overrun, or a stray. */
#pragma once

#include "lease/lease.h"

/* When to take the first sample. */
int64_t sampler_begin(const struct grant *grant);

/* Adds what it sees to the outcome, and tells the job anything new. Returns when to call again. */
int64_t sampler_take(struct lease *lease, struct outcome *outcome);

/* Completes the outcome of a job that has ended, and says so if its limit may have been the cause.
 */
void sampler_conclude(const struct lease *lease, struct outcome *outcome);
