/* Dividing one lease's GPUs among the ranks of a job. Pure. */
#pragma once

#include "policy/request.h"

#include <sched.h>

#define MAX_RANKS MAX_LEASES_PER_GPU /* on one machine */

struct rank_group {
    int ranks;
    int per_rank;          /* GPUs; 0: as many as go round evenly, and at least one */
    const cpu_set_t *cpus; /* where each rank may run; NULL if that is not to count */
};

/* Sets how many GPUs the ranks ask for together, out of `allowed`. A count that the user gave is
 * the total, less what no rank would get; with none, every rank must have GPUs of its own. */
int partition_count(const struct rank_group *group, int allowed, struct gpulease_request *request,
                    struct gpulease_error *error);

/* Cuts the GPUs into well-connected sets and assigns those in turn, each to ranks that run near it.
 * Returns the GPUs that were assigned: none if they are too few for one set. */
gpuset partition_gpus(const struct rank_group *group, const struct machine *machine, gpuset gpus,
                      gpuset sets[]);

/* The CPUs among `cpus` that are nearest to any of the GPUs. */
cpu_set_t partition_near_cpus(const struct machine *machine, gpuset gpus, const cpu_set_t *cpus);

/* The GPUs of the pool that are near any of the ranks. */
gpuset partition_near_gpus(const struct rank_group *group, const struct machine *machine,
                           gpuset pool);

/* `count` GPUs of the pool, picked by the ranks in turn, each taking one near itself if it can. */
gpuset partition_preferred(const struct rank_group *group, const struct machine *machine,
                           gpuset pool, int count);
