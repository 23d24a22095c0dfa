#include "driver/nvml_usage.h"

/* The older memory call counts the driver's reserve as used, and does not say how large it is. */
#define GUESSED_RESERVE_BYTES (512 * MIB)

static void note_result(struct gpu *gpu, int result)
{
    if (result && !nvml_is_unknown(result) && !gpu->error)
        gpu->error = result;
}

static void read_host_memory(struct gpu *gpu)
{
    int64_t total_bytes, available_bytes;
    if (!proc_host_memory(&total_bytes, &available_bytes))
        return;
    gpu->unified = true;
    gpu->total_bytes = gpu->usable_bytes = total_bytes;
    gpu->used_bytes = total_bytes - available_bytes;
}

static void read_memory(const struct nvml *nvml, nvml_device handle, struct gpu *gpu)
{
    struct nvml_memory_v2 memory = {.version = NVML_MEMORY_V2};
    int result = NVML_CALL(nvml, DeviceGetMemoryInfo_v2, handle, &memory);
    if (result) {
        struct nvml_memory old = {0};
        int old_result = NVML_CALL(nvml, DeviceGetMemoryInfo, handle, &old);
        result = old_result == NVML_FUNCTION_NOT_FOUND ? result : old_result;
        memory.total = old.total;
        memory.free = old.free;
        memory.reserved = MIN(old.used, (uint64_t)GUESSED_RESERVE_BYTES);
    }
    note_result(gpu, result);
    if (result == NVML_NOT_SUPPORTED)
        read_host_memory(gpu);
    if (result)
        return;
    gpu->total_bytes = (int64_t)memory.total;
    gpu->usable_bytes = (int64_t)(memory.total - memory.reserved);
    gpu->used_bytes = MAX(gpu->usable_bytes - (int64_t)memory.free, 0);
}

static int find_process(const struct draft *draft, pid_t pid)
{
    for (int i = 0; i < draft->process_count; i++)
        if (draft->processes[i].pid == pid)
            return i;
    return -1;
}

/* Adds a process and its ancestors. Returns its place, or -1 if there is no room. */
static int add_lineage(struct draft *draft, pid_t pid)
{
    int first = find_process(draft, pid);
    if (first >= 0)
        return first;
    first = draft->process_count;
    while (draft->process_count < MAX_PROCESSES) {
        struct process process = proc_describe(pid);
        pid = process.parent_pid;
        int known = find_process(draft, pid);
        bool is_last = pid <= 0 || known >= 0;
        process.parent = is_last ? known : draft->process_count + 1;
        draft->processes[draft->process_count++] = process;
        if (is_last)
            return first;
    }
    return -1;
}

static int add_use(struct draft *draft, int g, const struct nvml_process *listed, bool computes,
                   struct gpulease_error *error)
{
    if (!draft->uses) {
        draft->uses = malloc(MAX_USES * sizeof *draft->uses);
        draft->processes = malloc(MAX_PROCESSES * sizeof *draft->processes);
        draft->use_count = draft->process_count = 0;
    }
    if (!draft->uses || !draft->processes)
        return fail_memory(error);
    int before = draft->process_count;
    int process = add_lineage(draft, (pid_t)listed->pid);
    if (process < 0 || draft->use_count == MAX_USES)
        return fail(error, GPULEASE_DRIVER, "more than %d processes use the GPUs", MAX_USES);
    /* A process can be in several lists, with the same memory in each. */
    for (int i = 0; i < draft->use_count && process < before; i++)
        if (draft->uses[i].gpu == g && draft->uses[i].process == process)
            return 0;
    draft->uses[draft->use_count++] = (struct use){
        .gpu = g,
        .process = process,
        .computes = computes,
        .bytes = listed->bytes >> 62 ? UNKNOWN : (int64_t)listed->bytes,
    };
    return 0;
}

typedef int (*list_call)(nvml_device, unsigned *, void *);

/* The list can grow between two calls. The caller frees *records. */
static int call_list(list_call call, nvml_device handle, char **records, unsigned *count)
{
    int result = call ? NVML_BUFFER_TOO_SMALL : NVML_FUNCTION_NOT_FOUND;
    for (unsigned room = 64; result == NVML_BUFFER_TOO_SMALL && room <= 4 * MAX_USES;
         room = 2 * MAX(room, *count)) {
        free(*records);
        *records = calloc(room, NVML_WIDE_PROCESS_SIZE);
        if (!*records)
            break;
        *count = room;
        result = call(handle, count, *records);
    }
    return result;
}

static size_t v3_record_size(const struct nvml *nvml)
{
    int64_t minor = text_starts_with(nvml->version, "535.") ? number_after(nvml->version, ".") : 0;
    return minor >= 43 && minor <= 86 ? NVML_WIDE_PROCESS_SIZE : sizeof(struct nvml_process);
}

static int read_list(struct draft *draft, int g, list_call v2, list_call v3, bool computes,
                     struct gpulease_error *error)
{
    auto_free char *records = NULL;
    unsigned count = 0;
    size_t size = sizeof(struct nvml_process);
    int result = call_list(v2, draft->handles[g], &records, &count);
    if (nvml_is_unknown(result)) {
        result = call_list(v3, draft->handles[g], &records, &count);
        size = v3_record_size(draft->nvml);
    }
    note_result(&draft->machine.gpus[g], result);
    for (unsigned i = 0; i < count && result == NVML_SUCCESS; i++)
        result = add_use(draft, g, (const void *)(records + i * size), computes, error);
    return MIN(result, 0);
}

int nvml_read_usage(struct draft *draft, int g, bool with_utilization, struct gpulease_error *error)
{
    const struct nvml *nvml = draft->nvml;
    struct gpu *gpu = &draft->machine.gpus[g];
    bool is_whole = gpu->mig_index == UNKNOWN;
    int mode = 0;
    note_result(gpu, NVML_CALL(nvml, DeviceGetComputeMode, draft->cards[g], &mode));
    gpu->mode = mode == NVML_MODE_PROHIBITED ? MODE_PROHIBITED : MODE_DEFAULT;
    gpu->mode = mode == NVML_MODE_EXCLUSIVE ? MODE_EXCLUSIVE : gpu->mode;

    struct nvml_utilization rates;
    if (with_utilization && is_whole &&
        !NVML_CALL(nvml, DeviceGetUtilizationRates, draft->handles[g], &rates))
        gpu->utilization = (int)MIN(rates.gpu, 100);

    int result = read_list(draft, g, nvml->DeviceGetComputeRunningProcesses_v2,
                           nvml->DeviceGetComputeRunningProcesses_v3, true, error);
    read_memory(nvml, draft->handles[g], gpu);
    /* The other lists are as slow as the first, and an empty GPU is the case that must be quick. */
    if (result < 0 || (gpu->used_bytes != UNKNOWN && gpu->used_bytes < 2 * MIB))
        return result;
    result = read_list(draft, g, nvml->DeviceGetMPSComputeRunningProcesses_v2,
                       nvml->DeviceGetMPSComputeRunningProcesses_v3, true, error);
    return result < 0 ? result
                      : read_list(draft, g, nvml->DeviceGetGraphicsRunningProcesses_v2,
                                  nvml->DeviceGetGraphicsRunningProcesses_v3, false, error);
}
