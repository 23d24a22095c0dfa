/* A grant is what a lease has been given, as a plain value. A job's environment follows from it. */
#pragma once

#include "os/variables.h"
#include "policy/request.h"

struct grant {
    uint64_t id;
    uint64_t parent; /* the lease that it is nested in, or 0 */
    struct terms terms;
    struct machine machine; /* as it was at the grant */
    gpuset gpus;
    int8_t ordinals[MAX_GPUS]; /* CUDA's in the asking process, by position; for FOR_ORDINALS */
    bool wants_uuids;
    bool has_hook;
    bool grows;      /* so frameworks must not be told its promise */
    uint64_t folder; /* folder_identity of the state folder */
    int64_t arrived_ns, started_ns;
    int64_t ends_ns;        /* may be NEVER */
    struct word mps_folder; /* "" without MPS */
    int port;               /* port.h; 0 if it has none */
};

/* The variables that restrict a job to some of the grant's GPUs. */
void grant_variables(const struct grant *grant, gpuset gpus, struct variables *variables);

/* The part of those that tells frameworks how much memory to take. It holds for any of `gpus`, and
 * so can be worked out from a request's pool before there is a grant. */
void memory_variables(const struct terms *terms, bool grows, bool is_nested,
                      const struct machine *machine, gpuset gpus, struct variables *variables);
