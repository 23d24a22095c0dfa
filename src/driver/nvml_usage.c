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

static void add_use(struct card *card, int g, const struct nvml_process *listed, bool computes)
{
    /* Drivers 535.113 to 560 give a container's processes 0 bytes, which no context has. */
    bool is_known = !(listed->bytes >> 62) && (listed->bytes || !computes);
    if (!grow(&card->uses, card->use_count, sizeof *card->uses)) {
        card->is_out_of_memory = true;
        return;
    }
    card->uses[card->use_count++] = (struct use){
        .gpu = g,
        .process = (int32_t)listed->pid,
        .computes = computes,
        .draws = !computes,
        .bytes = is_known ? (int64_t)listed->bytes : UNKNOWN,
    };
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

/* Returns whether the list has any process. */
static bool read_list(struct card *card, nvml_device handle, struct gpu *gpu, list_call v2,
                      list_call v3, bool computes)
{
    auto_free char *records = NULL;
    unsigned count = 0;
    size_t size = sizeof(struct nvml_process);
    int result = call_list(v2, handle, &records, &count);
    if (nvml_is_unknown(result)) {
        result = call_list(v3, handle, &records, &count);
        size = v3_record_size(&card->query.nvml);
    }
    note_result(gpu, result);
    for (unsigned i = 0; i < count && result == NVML_SUCCESS; i++)
        add_use(card, (int)(gpu - card->gpus), (const void *)(records + i * size), computes);
    return result == NVML_SUCCESS && count;
}

/* Under WSL, Windows has memory of its own on the GPU. On a GPU that is a NUMA node, as in a GH200
 * or GB200, the kernel's pages stay after their process has ended. */
static bool keeps_memory(const struct card *card)
{
    const struct nvml *nvml = &card->query.nvml;
    unsigned node;
    int model, pending;
    return !NVML_CALL(nvml, DeviceGetNumaNodeId, card->handle, &node) ||
           (!NVML_CALL(nvml, DeviceGetDriverModel, card->handle, &model, &pending) &&
            model == NVML_WINDOWS_DISPLAY) ||
           access("/dev/dxg", F_OK) == 0;
}

void nvml_read_usage(struct card *card, nvml_device handle, struct gpu *gpu)
{
    const struct nvml *nvml = &card->query.nvml;
    int mode = 0;
    if (NVML_CALL(nvml, DeviceGetComputeMode, handle, &mode))
        mode = 0;
    gpu->mode = mode == NVML_MODE_PROHIBITED ? MODE_PROHIBITED : MODE_DEFAULT;
    gpu->mode = mode == NVML_MODE_EXCLUSIVE ? MODE_EXCLUSIVE : gpu->mode;

    read_list(card, handle, gpu, nvml->DeviceGetComputeRunningProcesses_v2,
              nvml->DeviceGetComputeRunningProcesses_v3, true);
    read_memory(nvml, handle, gpu);
    bool is_drawn_on = false;
    /* The other lists are as slow as the first, and an empty GPU is the case that must be quick. */
    if (gpu->used_bytes == UNKNOWN || gpu->used_bytes >= 2 * MIB) {
        read_list(card, handle, gpu, nvml->DeviceGetMPSComputeRunningProcesses_v2,
                  nvml->DeviceGetMPSComputeRunningProcesses_v3, true);
        is_drawn_on = read_list(card, handle, gpu, nvml->DeviceGetGraphicsRunningProcesses_v2,
                                nvml->DeviceGetGraphicsRunningProcesses_v3, false);
        gpu->keeps_memory = keeps_memory(card);
    }
    /* Utilisation helps to tell a renderer from a desktop. */
    struct nvml_utilization rates;
    if ((card->query.with_utilization || is_drawn_on) && gpu->mig_index == UNKNOWN &&
        !NVML_CALL(nvml, DeviceGetUtilizationRates, handle, &rates))
        gpu->utilization = (int)MIN(rates.gpu, 100);
}
