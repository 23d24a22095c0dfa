/* A reading: what the driver said about the GPUs at one moment, in terms that name no vendor's
 * call. */
#pragma once

#include "base/clock.h"
#include "os/proc.h"
#include "policy/gpu.h"

#define MAX_USES 8192
#define MAX_PROCESSES (4 * MAX_USES)

/* One process on one GPU. */
struct use {
    int32_t gpu;
    int32_t process;
    int32_t computes; /* it is not just drawing */
    int32_t draws;
    int64_t bytes; /* may be UNKNOWN */
};

/* One block that can be sent or stored: this header, the GPUs, their
 * uses, and the processes that use them with all their ancestors. */
struct reading {
    int64_t began_ns, ended_ns;
    int32_t has_utilization;
    int32_t gpu_count, use_count, process_count;
    char driver_version[32];
    struct gpu gpus[];
};

/* How a reading is to be taken. */
struct reading_options {
    int32_t with_utilization;
    int32_t is_patient; /* a GPU that stays behind the others is given most of the timeout */
    int64_t timeout_ns;
};

static inline struct machine reading_machine(struct reading *reading)
{
    return (struct machine){reading->gpu_count, reading->gpus};
}

static inline struct use *reading_uses(const struct reading *reading)
{
    return (struct use *)(reading->gpus + reading->gpu_count);
}

static inline struct process *reading_processes(const struct reading *reading)
{
    return (struct process *)(reading_uses(reading) + reading->use_count);
}

static inline size_t reading_size(const struct reading *reading)
{
    return (size_t)((char *)(reading_processes(reading) + reading->process_count) -
                    (const char *)reading);
}

/* Whether a process of the reading is the one with this PID and user, or descends from it. */
static inline bool reading_descends(const struct reading *reading, int process, pid_t pid,
                                    uid_t uid)
{
    const struct process *processes = reading_processes(reading);
    /* PIDs can be reused while they are read, so even a cycle is possible. */
    for (int depth = 0; process >= 0 && depth < MAX_DEPTH; depth++) {
        if (processes[process].pid == pid && process_may_belong_to(&processes[process], uid))
            return true;
        process = processes[process].parent;
    }
    return false;
}

static inline bool reading_is_within(const struct reading *reading, int64_t age_ns)
{
    return reading && now_ns() - reading->ended_ns < age_ns;
}
