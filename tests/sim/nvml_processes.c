/* NVML's three process lists. With ONLY_WIDE_V3: no _v2 calls, and _v3 records of 32 bytes. */
#include "contexts.h"
#include "nvml.h"

struct nvml_process {
    unsigned pid;
    unsigned long long used_bytes;
    unsigned gpu_instance, compute_instance;
#ifdef ONLY_WIDE_V3
    unsigned long long protected_bytes;
#endif
};

struct listing {
    const struct target *target;
    int list;
    struct nvml_process *records;
    unsigned capacity, count, visited;
};

/* The host's PID of a process is not to be had in a container, so this stands for it. */
#define FIRST_HOST_PID 4100000

static void add_record(const struct process *process, void *data)
{
    struct listing *listing = data;
    const struct machine *machine = listing->target->machine;
    bool is_inside = !machine_shows_processes(machine);
    int pid = process->pid;
    if (is_inside && machine->container == CONTAINER_HOST_PIDS)
        pid = FIRST_HOST_PID + (int)listing->visited++;
    else if (is_inside)
        pid = machine->container == CONTAINER_EMPTY ? 0 : process->local_pid;
    if (machine->wsl || (is_inside && !pid) || !(process->lists & listing->list) ||
        listing->count++ >= listing->capacity)
        return;
    unsigned part = (unsigned)listing->target->device % PARTS;
    unsigned owner = (unsigned)device_memory_owner(machine, listing->target->device) % PARTS;
    long long bytes = is_inside && machine->container == CONTAINER_OWN_UNSIZED ? 0 : process->bytes;
    listing->records[listing->count - 1] = (struct nvml_process){
        .pid = (unsigned)pid,
        .used_bytes =
            listing->target->gpu->hides_process_memory ? ~0ULL : (unsigned long long)bytes,
        .gpu_instance = part ? owner : ~0U,
        .compute_instance = part ? part - owner : ~0U,
    };
}

static int list_processes(const struct target *target, int list, unsigned *count,
                          struct nvml_process *records)
{
    struct listing listing = {target, list, records, records ? *count : 0, 0, 0};
    machine_spend(target->machine, 300);
    contexts_visit(target->machine, target->device, add_record, &listing);
    *count = listing.count;
    return *count > listing.capacity ? NVML_INSUFFICIENT_SIZE : 0;
}

#define LIST_CALL(name, list)                                                          \
    EXPORT int name(nvml_handle handle, unsigned *count, struct nvml_process *records) \
    {                                                                                  \
        ENTER(target, handle, NO_MIG_PARENT);                                          \
        return list_processes(&target, list, count, records);                          \
    }

#ifndef ONLY_WIDE_V3
LIST_CALL(nvmlDeviceGetComputeRunningProcesses_v2, LIST_COMPUTE)
LIST_CALL(nvmlDeviceGetGraphicsRunningProcesses_v2, LIST_GRAPHICS)
LIST_CALL(nvmlDeviceGetMPSComputeRunningProcesses_v2, LIST_MPS)
#endif
LIST_CALL(nvmlDeviceGetComputeRunningProcesses_v3, LIST_COMPUTE)
LIST_CALL(nvmlDeviceGetGraphicsRunningProcesses_v3, LIST_GRAPHICS)
LIST_CALL(nvmlDeviceGetMPSComputeRunningProcesses_v3, LIST_MPS)
