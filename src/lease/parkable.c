#include "lease/parkable.h"

#include "os/host_memory.h"

/* A monitor that has been silent for longer is stopped or dead, and would park nothing. */
#define LONGEST_SILENCE_NS (5 * SECOND)
/* For how long a failed try stands for the next one. */
#define REFUSAL_LASTS_NS (30 * SECOND)

enum parking_obstacle parkable_by_record(const struct record_head *head, const char *uuid,
                                         const struct usage_summary *usage)
{
    const struct parking *parking = &usage->head.parking;
    if (!(head->flags & RECORD_HAS_HOOK) || head->flags & RECORD_IS_HOLD)
        return PARKING_NO_HOOK;
    if (head->gpu_count > 1)
        return PARKING_SEVERAL_GPUS;
    if (head->parent)
        return PARKING_NESTED;
    if (head->terms.mps)
        return PARKING_MPS;
    if (text_starts_with(uuid, "MIG-"))
        return PARKING_MIG;
    if (parking_obstacle_of(usage->flags))
        return parking_obstacle_of(usage->flags);
    if (usage_is_short(&usage->head))
        return PARKING_SHORT_OF_MEMORY;
    return now_ns() - parking->refused_ns < REFUSAL_LASTS_NS ? parking->refusal : CAN_PARK;
}

bool parkable_has_room(pid_t pid, int64_t bytes)
{
    return !bytes || bytes + MAX(bytes / 10, GIB) <= host_memory_room(pid);
}

int64_t parkable_idle_since_ns(const struct record_head *head, const struct usage_head *usage)
{
    int64_t active_ns = usage->active_ns, resumed_ns = usage->parking.resumed_ns;
    return MAX(head->started_ns, MAX(active_ns, resumed_ns));
}

struct yielding parkable_yielding(const struct record_head *head, const struct usage_head *usage)
{
    const struct parking *parking = &usage->parking;
    enum parking_state state = parking_state_of(parking->phase);
    int64_t watched_ns = parking->watched_ns, resumed_ns = parking->resumed_ns;
    struct yielding yielding = {
        .is_preemptible = head->flags & RECORD_PREEMPTIBLE,
        .grows = (head->flags & (RECORD_GROWS | RECORD_CAN_RERUN)) == RECORD_GROWS,
        .idle_at_ns = parking->idle_limit_ns
                          ? parkable_idle_since_ns(head, usage) + parking->idle_limit_ns
                          : 0,
        .resumed_ns = MAX(head->started_ns, resumed_ns),
        .bytes = parking->bytes};
    /* The monitor of a new lease has yet to speak, and is trusted if the lease is preemptible. */
    if (yielding.is_preemptible)
        watched_ns = MAX(watched_ns, head->started_ns);
    if (!watched_ns || now_ns() - watched_ns > LONGEST_SILENCE_NS)
        return (struct yielding){0};
    if (state == JOB_IS_LOCKING || state == JOB_IS_SAVING || parking->is_ending)
        yielding.how = YIELDS_ALREADY;
    else if (!parking->obstacle && !usage_is_short(usage))
        yielding.how = YIELDS_BY_PARKING;
    else if (yielding.is_preemptible && parking->obstacle)
        yielding.how = YIELDS_BY_ENDING;
    return yielding;
}
