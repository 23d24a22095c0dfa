#include "policy/fit.h"

#include "policy/place.h"

/* On one GPU. Past this, an MPS server refuses to make a context. */
#define MOST_MPS_CLIENTS 48
#define IDLE_PERCENT 5 /* the highest utilisation of a GPU whose shares count as idle */

void allocation_add(struct allocation *allocation, const struct world *world,
                    const struct terms *terms, gpuset gpus)
{
    allocation->leased |= gpus;
    allocation->whole |= terms->share ? 0 : gpus;
    for_each_gpu(g, gpus) {
        allocation->leases[g]++;
        if (terms->mps)
            allocation->mps_leases[g]++;
        allocation->promised_bytes[g] += terms_promise(terms, &world->machine.gpus[g]);
        if (terms->per_gpu && (!allocation->limit[g] || terms->per_gpu < allocation->limit[g]))
            allocation->limit[g] = (int16_t)terms->per_gpu;
    }
}

int64_t fit_room_bytes(const struct world *world, const struct allocation *allocation, int g)
{
    const struct gpu_usage *usage = &world->usage[g];
    gpuset group = machine_memory_group(&world->machine, g);
    int64_t bytes = world->machine.gpus[g].usable_bytes - usage->outside_bytes;
    for_each_gpu(member, group)
        bytes -= allocation->promised_bytes[member];
    return bytes - (allocation->leased & group
                        ? MAX(usage->excess_bytes - allocation->leaving_bytes[g], 0)
                        : 0);
}

/* How much more idle contexts may take before the GPU is no longer whole. */
static int64_t context_room_bytes(const struct world *world, int g)
{
    return MAX(world->machine.gpus[g].usable_bytes / 10, IDLE_CONTEXT_BYTES) -
           world->usage[g].idle_bytes;
}

/* A process keeps a context on every GPU that it has used, so a pool of workers that take turns
 * would fill every GPU with them. */
static bool is_crowded(const struct world *world, const struct waiter *waiter, int g)
{
    const struct gpu_usage *usage = &world->usage[g];
    if (!usage->idle_bytes || gpuset_has(waiter->own, g))
        return false;
    /* One that has a context elsewhere waits for that GPU rather than close this one to others. */
    gpuset serving = waiter->pool & world->in_service & ~world->drained;
    if (gpuset_count(waiter->own & serving) >= MAX(waiter->terms.least, 1))
        return context_room_bytes(world, g) < IDLE_CONTEXT_BYTES;
    if (context_room_bytes(world, g) >= 0)
        return false;
    /* A pool's new worker must run somewhere, since its siblings will not exit before it. */
    int roomy = 0;
    for_each_gpu(other, serving)
        roomy += context_room_bytes(world, other) >= 0;
    for (int i = 0; i < usage->idle_uid_count; i++)
        if (usage->idle_uids[i] == waiter->uid)
            return roomy >= fit_needs(world, waiter);
    return true;
}

static bool is_full(const struct allocation *allocation, const struct terms *terms, int g)
{
    int leases = allocation->leases[g];
    return leases >= MAX_LEASES_PER_GPU || (terms->per_gpu && leases >= terms->per_gpu) ||
           (allocation->limit[g] && leases >= allocation->limit[g]) ||
           (terms->mps && allocation->mps_leases[g] >= MOST_MPS_CLIENTS);
}

static enum obstacle outside_obstacle(const struct world *world, const struct waiter *waiter, int g,
                                      bool shares)
{
    const struct gpu_usage *usage = &world->usage[g];
    if (shares && waiter->terms.with_outsiders)
        return NO_OBSTACLE;
    if (usage->outsiders && !gpuset_has(waiter->alone, g) &&
        !(shares && usage->outsider_uid == waiter->uid))
        return OBSTACLE_OUTSIDER;
    if (usage->unexplained && !(usage->is_all_seen && terms_have_promise(&waiter->terms)))
        return OBSTACLE_UNEXPLAINED;
    if (usage->ending)
        return OBSTACLE_ENDING;
    if (world->now_ns < usage->cooldown_until_ns && usage->cooldown_uid != waiter->uid &&
        !gpuset_has(waiter->own, g))
        return OBSTACLE_COOLDOWN;
    return !waiter->terms.share && is_crowded(world, waiter, g) ? OBSTACLE_CONTEXTS : NO_OBSTACLE;
}

enum obstacle fit_obstacle(const struct world *world, const struct allocation *allocation,
                           const struct waiter *waiter, int g)
{
    const struct gpu *gpu = &world->machine.gpus[g];
    bool shares = waiter->terms.share && gpu->mode != MODE_EXCLUSIVE;
    /* A drain lets the jobs that have started finish. */
    if (gpuset_has(world->drained, g) && !waiter->resumes && !waiter->extends)
        return OBSTACLE_DRAINED;
    /* Its lease is there already, so only the memory is in question. */
    if (waiter->extends)
        return waiter->terms.vram_bytes > fit_room_bytes(world, allocation, g) ? OBSTACLE_MEMORY
                                                                               : NO_OBSTACLE;
    if ((shares ? allocation->whole : allocation->leased) &
        machine_memory_group(&world->machine, g))
        return OBSTACLE_LEASED;
    if (gpuset_has(world->unrecorded, g))
        return OBSTACLE_UNRECORDED;
    enum obstacle outside = outside_obstacle(world, waiter, g, shares);
    if (outside)
        return outside;
    if (is_full(allocation, &waiter->terms, g))
        return OBSTACLE_FULL;
    int64_t promise_bytes = terms_promise(&waiter->terms, gpu);
    if (promise_bytes && promise_bytes > fit_room_bytes(world, allocation, g))
        return OBSTACLE_MEMORY;
    return gpuset_has(allocation->reserved, g) ? OBSTACLE_RESERVED : NO_OBSTACLE;
}

gpuset fit_open(const struct world *world, const struct allocation *allocation,
                const struct waiter *waiter)
{
    gpuset open = 0;
    for_each_gpu(g, waiter->pool & world->in_service)
        open |= fit_obstacle(world, allocation, waiter, g) ? 0 : gpuset_of(g);
    return open;
}

int fit_spare(const struct world *world, const struct allocation *allocation)
{
    gpuset taken = world->drained | world->unrecorded | allocation->leased | allocation->reserved;
    return MAX(gpuset_count(world->in_service & ~taken) - world->policy.leave_free, 0);
}

/* The most of these GPUs that the machine's limits let the waiter's user have. */
static int most_allowed(const struct world *world, const struct waiter *waiter, gpuset gpus)
{
    return waiter->is_preemptible
               ? gpuset_count(gpus)
               : MIN(world->policy.most_per_user, gpuset_count(gpus) - world->policy.leave_free);
}

int fit_needs(const struct world *world, const struct waiter *waiter)
{
    if (waiter->terms.least != ALL_GPUS)
        return waiter->terms.least;
    gpuset serving = world->in_service & ~world->drained;
    int most = most_allowed(world, waiter, serving);
    int count = 0;
    for_each_gpu(g, waiter->pool & serving) {
        const struct gpu *gpu = &world->machine.gpus[g];
        count += terms_promise(&waiter->terms, gpu) <= MAX(gpu->usable_bytes, 0);
    }
    return MAX(1, MIN(count, most));
}

bool fit_beside(const struct world *world, const struct waiter *waiter,
                const struct holder *holders, int count)
{
    struct world empty = {
        .machine = world->machine, .policy = world->policy, .in_service = world->in_service};
    struct allocation allocation = {0};
    gpuset held = 0;
    for (int i = 0; i < count; i++) {
        allocation_add(&allocation, &empty, &holders[i].terms, holders[i].gpus);
        held |= holders[i].gpus;
    }
    gpuset open = fit_open(&empty, &allocation, waiter);
    int most = most_allowed(world, waiter, world->in_service);
    int fresh = MIN(gpuset_count(open & ~held), MAX(most - gpuset_count(held), 0));
    return gpuset_count(open & held) + fresh >= fit_needs(&empty, waiter);
}

static bool is_more_capable(const struct gpu *a, const struct gpu *b)
{
    /* Cards of one model differ by a few MiB. */
    if (llabs(a->total_bytes - b->total_bytes) > GIB / 2)
        return a->total_bytes > b->total_bytes;
    return a->capability != b->capability ? a->capability > b->capability : a->cores > b->cores;
}

static int64_t count_more_capable(const struct machine *machine, gpuset among, int g)
{
    int count = 0;
    for_each_gpu(other, among)
        count += is_more_capable(&machine->gpus[other], &machine->gpus[g]);
    return count;
}

/* Appends a criterion to a cost: it decides only where all earlier ones are equal. */
static int64_t then_by(int64_t cost, int bits, int64_t value)
{
    return cost << bits | MIN(MAX(value, 0), (INT64_C(1) << bits) - 1);
}

/* A share with a promise joins idle shares, which leaves the empty GPUs for whole leases. */
static bool joins_idle(const struct world *world, const struct allocation *allocation,
                       const struct waiter *waiter, int g)
{
    int percent = world->machine.gpus[g].utilization;
    return terms_have_promise(&waiter->terms) && allocation->leases[g] &&
           allocation->leases[g] == world->usage[g].started_shares && percent != UNKNOWN &&
           percent <= IDLE_PERCENT;
}

static int64_t load_of(const struct world *world, const struct allocation *allocation,
                       const struct waiter *waiter, int g)
{
    const struct gpu_usage *usage = &world->usage[g];
    int leases = joins_idle(world, allocation, waiter, g) ? 0 : allocation->leases[g];
    return leases + (gpuset_has(waiter->alone, g) ? 0 : usage->outsiders) + usage->unexplained;
}

static int64_t cost_of(const struct world *world, const struct allocation *allocation,
                       const struct waiter *waiter, gpuset open, int g)
{
    const struct machine *machine = &world->machine;
    int64_t cost = !gpuset_has(waiter->own, g);
    if (waiter->terms.share) {
        cost = then_by(cost, 9, load_of(world, allocation, waiter, g));
        cost = then_by(cost, 1, !joins_idle(world, allocation, waiter, g));
        cost = then_by(cost, 7, machine->gpus[g].utilization);
        cost = then_by(cost, 12, 4095 - fit_room_bytes(world, allocation, g) / (128 * MIB));
    } else {
        cost = then_by(cost, 6, count_more_capable(machine, open, g));
        cost = then_by(cost, 10, world->usage[g].outside_bytes / (128 * MIB));
    }
    /* Among equals, take the GPU whose loss leaves the best sets. */
    return then_by(cost, 16, place_degree(machine, open & ~allocation->leased, g));
}

/* The least loaded GPUs of `open`, with every GPU that ties with the last of them. */
static gpuset least_loaded(const struct world *world, const struct allocation *allocation,
                           const struct waiter *waiter, gpuset open, int count)
{
    gpuset chosen = 0;
    for (int64_t load = 0; gpuset_count(chosen) < count; load++)
        for_each_gpu(g, open)
            chosen |= load_of(world, allocation, waiter, g) == load ? gpuset_of(g) : 0;
    return chosen;
}

gpuset fit_choose(const struct world *world, const struct allocation *allocation,
                  const struct waiter *waiter, gpuset open, int count)
{
    if (count == gpuset_count(open))
        return open;
    int64_t costs[MAX_GPUS];
    for_each_gpu(g, open)
        costs[g] = cost_of(world, allocation, waiter, open, g);
    if (waiter->terms.share && count > 1)
        open = least_loaded(world, allocation, waiter, open, count);
    return place_best(&world->machine, open, count, costs);
}
