#include "policy/occupancy.h"

void occupancy_add(struct occupancy *occupancy, const struct world *world,
                   const struct terms *terms, gpuset gpus, bool is_preemptible)
{
    allocation_add(&occupancy->all, world, terms, gpus);
    if (!is_preemptible)
        allocation_add(&occupancy->firm, world, terms, gpus);
}

void occupancy_reserve(struct occupancy *occupancy, gpuset gpus)
{
    occupancy->all.reserved |= gpus;
    occupancy->firm.reserved |= gpus;
}

/* Narrows `open` so that any choice from it takes at most `allowance` GPUs beyond `taken`. */
static gpuset within(const struct occupancy *occupancy, const struct world *world,
                     struct waiter *waiter, gpuset open, gpuset taken, int allowance,
                     enum obstacle obstacle)
{
    gpuset fresh = open & ~taken;
    int wanted = MAX(waiter->verdict.needs, waiter->terms.most);
    if (MIN(gpuset_count(fresh), wanted) <= allowance)
        return open;
    gpuset allowed =
        allowance > 0 ? fit_choose(world, &occupancy->all, waiter, fresh, allowance) : 0;
    waiter->verdict.blocked[obstacle] |= fresh & ~allowed;
    return (open & taken) | allowed;
}

gpuset occupancy_find_open(const struct occupancy *occupancy, const struct world *world,
                           struct standing standing, struct waiter *waiter)
{
    gpuset *blocked = memset(waiter->verdict.blocked, 0, sizeof waiter->verdict.blocked);
    for_each_gpu(g, waiter->pool & world->in_service) {
        enum obstacle obstacle = fit_obstacle(world, &occupancy->all, waiter, g);
        bool is_own = world->vacated_for[g] && world->vacated_for[g] == waiter->request_class;
        if (obstacle == OBSTACLE_RESERVED && (waiter->is_preemptible || is_own) &&
            !gpuset_has(occupancy->awaited, g))
            obstacle = NO_OBSTACLE;
        bool is_anothers = world->vacated_for[g] && !is_own;
        blocked[!obstacle && (standing.is_held_back || is_anothers) ? OBSTACLE_RESERVED
                                                                    : obstacle] |= gpuset_of(g);
    }
    if (waiter->is_preemptible || waiter->extends)
        return blocked[NO_OBSTACLE];
    /* In this order, since every GPU without a lease is new to the user too. */
    gpuset open = within(occupancy, world, waiter, blocked[NO_OBSTACLE], occupancy->firm.leased,
                         fit_spare(world, &occupancy->firm), OBSTACLE_LEAVE_FREE);
    open = within(occupancy, world, waiter, open, standing.held,
                  world->policy.most_per_user - gpuset_count(standing.held), OBSTACLE_USER_LIMIT);
    return blocked[NO_OBSTACLE] = open;
}
