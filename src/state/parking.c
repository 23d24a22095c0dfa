#include "state/parking.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#define LONGEST_LOCKING_NS (LOCK_TIMEOUT_NS + 2 * SECOND)
#define LONGEST_SAVING_NS (5 * MINUTE)

const char *const parking_state_names[] = {[JOB_IS_RUNNING] = "running",
                                           [JOB_IS_LOCKING] = "parking",
                                           [JOB_IS_SAVING] = "parking",
                                           [JOB_IS_PARKED] = "parked",
                                           [JOB_IS_RESUMING] = "resuming"};

const char *parking_obstacle_text(enum parking_obstacle obstacle)
{
    static const char *const texts[PARKING_OBSTACLE_COUNT] = {
        [CAN_PARK] = "",
        [PARKING_NO_HOOK] = "it has no hook, as with hold, acquire() and --no-hook",
        [PARKING_SEVERAL_GPUS] = "it has more than one GPU",
        [PARKING_NESTED] = "it runs inside another lease, which can only be parked whole",
        [PARKING_MPS] = "it runs under MPS",
        [PARKING_MIG] = "it runs on a MIG instance",
        [PARKING_DRIVER] = "the driver is older than 570, or is not one that the hook recognises",
        [PARKING_SHARED_MEMORY] = "a process has shared GPU memory with another",
        [PARKING_MANAGED_MEMORY] = "a process uses managed memory",
        [PARKING_UNSEEN_PROCESS] = "it has a process or a container that the hook has not reached",
        [PARKING_HOST_MEMORY] = "the host or the job's cgroup has too little memory for it",
        [PARKING_REFUSED] = "the driver refuses, as it does under a profiler or a debugger",
        [PARKING_NO_ANSWER] = "a process is stopped, or its kernels do not end",
        [PARKING_RECORD_LOST] = "the state folder was deleted while it ran",
        [PARKING_NO_RESUMER] = "it could not start the helper process that would resume it",
        [PARKING_SHORT_OF_MEMORY] = "it waits for memory in the middle of a CUDA call",
        [PARKING_UNTRACKED_PROCESS] =
            "a process could not record itself in the state folder, which may have been full",
    };
    return texts[obstacle < PARKING_OBSTACLE_COUNT ? obstacle : PARKING_REFUSED];
}

enum parking_obstacle parking_obstacle_of(uint32_t flags)
{
    if (flags & (USAGE_UNCOUNTED | USAGE_CANNOT_PARK))
        return PARKING_DRIVER;
    if (flags & USAGE_SHARES_MEMORY)
        return PARKING_SHARED_MEMORY;
    return flags & USAGE_MANAGED_MEMORY ? PARKING_MANAGED_MEMORY : CAN_PARK;
}

int64_t parking_total_ns(const struct parking *parking, int64_t time_ns)
{
    int64_t present_ns = is_parked(parking) ? time_ns - parking->changed_ns : 0;
    return parking->parked_ns + MAX(present_ns, 0);
}

void parking_wake(struct parking *parking)
{
    parking->wakeups++;
    syscall(SYS_futex, &parking->wakeups, FUTEX_WAKE, INT_MAX, NULL);
}

void parking_sleep(struct parking *parking, uint32_t wakeups, int64_t duration_ns)
{
    struct timespec timeout = to_timespec(duration_ns);
    syscall(SYS_futex, &parking->wakeups, FUTEX_WAIT, wakeups, &timeout);
}

bool parking_change(struct parking *parking, uint32_t phase, enum parking_state next)
{
    if (parking->phase != phase)
        return false;
    /* The times come first, so that nobody sees the new state with the old ones: they would take it
     * for overdue, or the job for out of time. */
    int64_t now = now_ns(), last_ns = atomic_exchange(&parking->changed_ns, now);
    if (parking_state_of(phase) == JOB_IS_PARKED) {
        parking->parked_ns += now - last_ns;
        parking->resumed_ns = now;
    }
    if (!atomic_compare_exchange_strong(&parking->phase, &phase, (phase | 0xff) + 1 + next))
        return false;
    parking->count += next == JOB_IS_PARKED;
    parking_wake(parking);
    return true;
}

bool parking_begin(struct parking *parking, enum park_cause cause, uint64_t waiter)
{
    uint32_t phase = parking->phase;
    if (parking_state_of(phase) != JOB_IS_RUNNING)
        return false;
    parking->cause = cause;
    parking->waiter = waiter;
    parking->is_wanted = cause != CAUSE_IDLE;
    return parking_change(parking, phase, JOB_IS_LOCKING);
}

void parking_call_off(struct parking *parking, enum parking_obstacle obstacle)
{
    for (uint32_t phase; phase = parking->phase, parking_state_of(phase) == JOB_IS_LOCKING ||
                                                     parking_state_of(phase) == JOB_IS_SAVING;) {
        parking->refusal = obstacle;
        parking->refused_ns = now_ns();
        parking_change(parking, phase, JOB_IS_RESUMING);
    }
}

/* Memory that only a forked child keeps alive cannot be saved, so such a slot never arrives. */
static bool have_all_reached(const struct usage_table *table, enum parking_stage stage)
{
    for (int i = 0; i < usage_table_count_slots(table); i++)
        if (table->slots[i].stage < stage && usage_slot_is_live(table->fd, i))
            return false;
    return true;
}

bool parking_has_process_at(const struct usage_table *table, enum parking_stage stage)
{
    for (int i = 0; i < usage_table_count_slots(table); i++)
        if (table->slots[i].stage == stage && usage_slot_is_attended(table->fd, i))
            return true;
    return false;
}

const struct usage_slot *parking_first_process(const struct usage_table *table)
{
    for (int i = 0; i < usage_table_count_slots(table); i++)
        if (usage_slot_is_attended(table->fd, i))
            return &table->slots[i];
    return NULL;
}

/* In one look at each: between two, a process could go from the stage that is asked about second to
 * the first. The job could then be parked again while that process is being restored. */
static bool are_all_back(const struct usage_table *table)
{
    for (int i = 0; i < usage_table_count_slots(table); i++)
        if (table->slots[i].stage != STAGE_RUNNING && usage_slot_is_attended(table->fd, i))
            return false;
    return true;
}

static bool advance_once(struct usage_table *table, uint32_t phase)
{
    struct parking *parking = &table->head->parking;
    enum parking_state state = parking_state_of(phase);
    bool is_locking = state == JOB_IS_LOCKING;
    if (state == JOB_IS_RESUMING)
        return are_all_back(table) && parking_change(parking, phase, JOB_IS_RUNNING);
    if (!is_locking && state != JOB_IS_SAVING)
        return false;
    if (have_all_reached(table, is_locking ? STAGE_LOCKED : STAGE_SAVED))
        return parking_change(parking, phase, is_locking ? JOB_IS_SAVING : JOB_IS_PARKED);
    if (now_ns() - parking->changed_ns < (is_locking ? LONGEST_LOCKING_NS : LONGEST_SAVING_NS))
        return false;
    parking_call_off(parking, PARKING_NO_ANSWER);
    return true;
}

uint32_t parking_advance(struct usage_table *table)
{
    while (advance_once(table, table->head->parking.phase))
        continue;
    return table->head->parking.phase;
}
