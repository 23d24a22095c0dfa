/* Whether a waiter fits, and where it fits best. */
#pragma once

#include "policy/rules.h"

/* The leases of a world, summed for each GPU. */
struct allocation {
    gpuset whole, leased, reserved;
    int16_t leases[MAX_GPUS];
    int16_t mps_leases[MAX_GPUS];
    int16_t limit[MAX_GPUS]; /* the least --per-gpu among them; 0 if none */
    int64_t promised_bytes[MAX_GPUS];
    int64_t leaving_bytes[MAX_GPUS]; /* excess memory of leases that have been left out */
};

void allocation_add(struct allocation *allocation, const struct world *world,
                    const struct terms *terms, gpuset gpus);

/* The memory that could still be promised. */
int64_t fit_room_bytes(const struct world *world, const struct allocation *allocation, int g);

enum obstacle fit_obstacle(const struct world *world, const struct allocation *allocation,
                           const struct waiter *waiter, int g);

/* The GPUs of its pool with no obstacle. */
gpuset fit_open(const struct world *world, const struct allocation *allocation,
                const struct waiter *waiter);

/* How many more GPUs may be leased before leave_free forbids it. Reserved GPUs are as good as
 * leased.
 */
int fit_spare(const struct world *world, const struct allocation *allocation);

/* The fewest GPUs that it would start with. */
int fit_needs(const struct world *world, const struct waiter *waiter);

/* Picks `count` of the `open` GPUs. */
gpuset fit_choose(const struct world *world, const struct allocation *allocation,
                  const struct waiter *waiter, gpuset open, int count);

/* Whether the waiter would fit if these leases were the only use of the machine. */
bool fit_beside(const struct world *world, const struct waiter *waiter,
                const struct holder *holders, int count);
