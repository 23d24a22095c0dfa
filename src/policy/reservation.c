#include "policy/reservation.h"

#define LAST_ROUND 40

static int64_t round_end_ns(const struct world *world, const struct reservation *reservation)
{
    int64_t length_ns = world->policy.keep_ns;
    for (int64_t i = 0; i < reservation->round && length_ns < 3650 * DAY; i++)
        length_ns *= 2;
    return reservation->since_ns + length_ns;
}

bool reservation_is_active(const struct world *world, const struct reservation *reservation)
{
    return reservation->since_ns && world->now_ns < round_end_ns(world, reservation);
}

/* Where it would fit once the leases that started after it last let others pass have ended:
 * nowhere, if that is still too few GPUs. Before the first round, this asks only about outside use.
 */
static gpuset find_attainable(const struct world *world, const struct waiter *waiter)
{
    const struct verdict *verdict = &waiter->verdict;
    struct allocation older = {0};
    for (int i = 0; i < world->holder_count && verdict->reservation.passed_ns; i++) {
        const struct holder *holder = &world->holders[i];
        if (!holder->yielding.is_preemptible &&
            holder->started_ns <= verdict->reservation.passed_ns)
            allocation_add(&older, world, &holder->terms, holder->gpus);
    }
    gpuset attainable = fit_open(world, &older, waiter);
    /* A killed job's memory is back in a moment, which must not cost what has been gathered. */
    if (verdict->reservation.since_ns)
        attainable |= verdict->blocked[OBSTACLE_ENDING];
    int unleased = MIN(gpuset_count(attainable & ~older.leased), fit_spare(world, &older));
    return gpuset_count(attainable & older.leased) + unleased >= verdict->needs ? attainable : 0;
}

/* The GPU that is nearest to empty, but not one that has had a new lease during the round if that
 * can be helped: else the choice would wander as leases come and go, and no GPU would drain. */
static int choose_closed(const struct world *world, const struct allocation *allocation,
                         int64_t since_ns, gpuset shared)
{
    gpuset draining = shared;
    for (int i = 0; i < world->holder_count && since_ns; i++)
        if (world->holders[i].started_ns > since_ns)
            draining &= ~world->holders[i].gpus;
    gpuset choices = draining ? draining : shared;
    int best = gpuset_first(choices);
    for_each_gpu(g, choices)
        best = allocation->leases[g] < allocation->leases[best] ? g : best;
    return best;
}

/* What is open now, and then shared GPUs. A GPU that is leased whole needs no closing. Where
 * leave_free is in the way, emptying any GPU helps. */
static gpuset choose_reserved(const struct world *world, const struct allocation *allocation,
                              const struct verdict *verdict, gpuset open, gpuset attainable)
{
    gpuset reserved = open, shared = allocation->leased & ~allocation->whole;
    if (!verdict->blocked[OBSTACLE_LEAVE_FREE])
        shared &= attainable;
    while ((shared & ~reserved) && gpuset_count(reserved) < verdict->needs)
        reserved |= gpuset_of(
            choose_closed(world, allocation, verdict->reservation.since_ns, shared & ~reserved));
    return reserved;
}

void reservation_decide(const struct world *world, const struct allocation *allocation,
                        struct waiter *waiter, gpuset open, bool may_begin)
{
    struct verdict *verdict = &waiter->verdict;
    struct reservation *reservation = &verdict->reservation;
    if (reservation->since_ns && !reservation_is_active(world, reservation))
        *reservation = (struct reservation){.passed_ns = round_end_ns(world, reservation),
                                            .round = MIN(reservation->round + 1, LAST_ROUND)};
    if (!may_begin || !world->policy.keep_ns)
        return;

    gpuset attainable = find_attainable(world, waiter);
    if (!attainable) {
        verdict->kind = reservation->passed_ns ? VERDICT_PASS : VERDICT_WAIT;
        return;
    }
    verdict->gpus = choose_reserved(world, allocation, verdict, open, attainable);
    /* A round begins once it costs others something. */
    if (verdict->gpus && !reservation->since_ns)
        reservation->since_ns = world->now_ns;
    if (reservation->since_ns)
        verdict->kind = VERDICT_RESERVE;
}
