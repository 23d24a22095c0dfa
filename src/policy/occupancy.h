/* Which GPUs are open to a waiter, given who has them and the machine's limits. */
#pragma once

#include "policy/fit.h"

struct occupancy {
    struct allocation all;
    struct allocation firm; /* without what is preemptible; the limits count only this */
    gpuset awaited;         /* kept for waiters that preempt, and so closed to all others */
};

void occupancy_add(struct occupancy *occupancy, const struct world *world,
                   const struct terms *terms, gpuset gpus, bool is_preemptible);
void occupancy_reserve(struct occupancy *occupancy, gpuset gpus);

/* Where a waiter's user stands. */
struct standing {
    gpuset held;
    bool is_held_back; /* an earlier waiter of theirs needs all that one user may have */
};

/* Sorts the waiter's pool by obstacle, in its verdict, and returns what has none. */
gpuset occupancy_find_open(const struct occupancy *occupancy, const struct world *world,
                           struct standing standing, struct waiter *waiter);
