/* One worker's part of a lease, under `each` and `rank` alike. */
#pragma once

#include "os/variables.h"
#include "policy/gpu.h"

#include <sched.h>

struct assignment {
    int rank, size;
    gpuset own;
    gpuset shown; /* its own, or the whole job's */
};

/* What a worker is told besides grant_variables. */
void assignment_variables(const struct assignment *assignment, struct variables *variables);

/* The CPUs that this thread may use and that are nearest to the worker's own GPUs. Returns false if
 * there are none, and the worker should stay where it is. */
bool assignment_cpus(const struct assignment *assignment, const struct machine *machine,
                     cpu_set_t *cpus);
