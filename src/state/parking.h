/* How a job's processes agree to leave the GPU together, and to come back.
 *
 *     RUNNING ----> LOCKING ----> SAVING ----> PARKED
 *        ^             |            |            |
 *        +-------- RESUMING <-------+------------+
 *
 * The job's state is one word of its usage table, changed only by compare-and-swap. Each process
 * follows it, and says in its slot how far it has come. Whoever sees that all have arrived moves
 * the state on, so there is no leader whose death could strand the rest. The lease holds its GPU in
 * every state but PARKED, and leaves that one only through lease/resumer.h. */
#pragma once

#include "policy/rules.h"
#include "state/usage_table.h"

enum parking_state {
    JOB_IS_RUNNING,
    JOB_IS_LOCKING, /* its processes finish their work on the GPU, and take on no more */
    JOB_IS_SAVING,  /* they move their GPU memory to the host */
    JOB_IS_PARKED,
    JOB_IS_RESUMING
};

/* Of one process. */
enum parking_stage {
    STAGE_RUNNING,
    STAGE_LOCKED,
    STAGE_SAVED
};

enum parking_obstacle {
    CAN_PARK,
    PARKING_NO_HOOK,
    PARKING_SEVERAL_GPUS,
    PARKING_NESTED,
    PARKING_MPS,
    PARKING_MIG,
    PARKING_DRIVER,
    PARKING_SHARED_MEMORY,
    PARKING_MANAGED_MEMORY,
    PARKING_UNSEEN_PROCESS,
    PARKING_HOST_MEMORY,
    PARKING_REFUSED,
    PARKING_NO_ANSWER,
    PARKING_RECORD_LOST,
    PARKING_NO_RESUMER,
    PARKING_SHORT_OF_MEMORY,
    PARKING_UNTRACKED_PROCESS,
    PARKING_OBSTACLE_COUNT
};

/* How long a process may take to finish its work on the GPU. */
#define LOCK_TIMEOUT_NS (10 * SECOND)

static inline enum parking_state parking_state_of(uint32_t phase)
{
    return MIN(phase & 0xff, JOB_IS_RESUMING);
}

static inline bool is_parked(const struct parking *parking)
{
    return parking_state_of(parking->phase) == JOB_IS_PARKED;
}

extern const char *const parking_state_names[];

const char *parking_obstacle_text(enum parking_obstacle obstacle);

/* What these flags of enum usage_flag put in the way. */
enum parking_obstacle parking_obstacle_of(uint32_t flags);

/* All the time for which the job had been parked by then. */
int64_t parking_total_ns(const struct parking *parking, int64_t time_ns);

/* The one way to change the state. It fails if that is no longer `phase`. */
bool parking_change(struct parking *parking, uint32_t phase, enum parking_state next);

/* Starts to park a running job. */
bool parking_begin(struct parking *parking, enum park_cause cause, uint64_t waiter);

/* Calls off a parking that is under way. CAN_PARK says that the job was not idle after all. */
void parking_call_off(struct parking *parking, enum parking_obstacle obstacle);

/* Moves the state on as far as the processes have come. Returns the new phase. */
uint32_t parking_advance(struct usage_table *table);

/* Whether a process that has its thread is at this stage. */
bool parking_has_process_at(const struct usage_table *table, enum parking_stage stage);

/* The first slot whose process has its thread, or NULL. */
const struct usage_slot *parking_first_process(const struct usage_table *table);

void parking_wake(struct parking *parking);

/* Sleeps unless there has been a wakeup since `wakeups` was read. */
void parking_sleep(struct parking *parking, uint32_t wakeups, int64_t duration_ns);
