/* NVML's calls about the driver, and about what a device is and how full. */
#include "contexts.h"
#include "nvml.h"

enum {
    MEMORY_V2 = 0x02000028,
    UNCORRECTED = 1,
    WDDM = 0,
};

struct nvml_memory {
    unsigned long long total, free, used;
};

struct nvml_memory_v2 {
    unsigned version;
    unsigned long long total, reserved, free, used;
};

struct nvml_utilisation {
    unsigned gpu, memory;
};

EXPORT int nvmlShutdown(void)
{
    int error = nvml_enter(__func__);
    if (error)
        return error;
    machine_spend(machine_get(), 2500);
    nvml_leave();
    return 0;
}

EXPORT const char *nvmlErrorString(int error)
{
    static const char *const texts[] = {
        [0] = "Success",
        [1] = "Uninitialized",
        [2] = "Invalid Argument",
        [3] = "Not Supported",
        [4] = "Insufficient Permissions",
        [6] = "Not Found",
        [7] = "Insufficient Size",
        [9] = "Driver Not Loaded",
        [15] = "GPU is lost",
        [17] = "GPU access blocked by the operating system",
        [18] = "Driver/library version mismatch",
    };
    return error >= 0 && error < COUNT(texts) && texts[error] ? texts[error] : "Unknown Error";
}

EXPORT int nvmlSystemGetDriverVersion(char *text, unsigned size)
{
    int error = nvml_enter(__func__);
    return error ? error : nvml_copy_text(text, size, machine_get()->driver);
}

EXPORT int nvmlDeviceGetName(nvml_handle handle, char *text, unsigned size)
{
    ENTER(target, handle, ANY_DEVICE);
    char name[TEXT_SIZE];
    device_name(target.machine, target.device, name, sizeof name);
    return nvml_copy_text(text, size, name);
}

EXPORT int nvmlDeviceGetMinorNumber(nvml_handle handle, unsigned *minor)
{
    ENTER(target, handle, GPU_ONLY);
    *minor = (unsigned)target.gpu->minor;
    return 0;
}

static int read_memory(const struct target *target, struct nvml_memory *memory)
{
    if (target->gpu->unified)
        return NVML_NOT_SUPPORTED;
    machine_spend(target->machine, 10);
    memory->total = (unsigned long long)device_total_bytes(target->machine, target->device);
    memory->free = (unsigned long long)contexts_free_bytes(target->machine, target->device);
    memory->used = memory->total - memory->free;
    return 0;
}

EXPORT int nvmlDeviceGetMemoryInfo(nvml_handle handle, struct nvml_memory *memory)
{
    ENTER(target, handle, NO_MIG_PARENT);
    return read_memory(&target, memory);
}

EXPORT int nvmlDeviceGetMemoryInfo_v2(nvml_handle handle, struct nvml_memory_v2 *memory)
{
    ENTER(target, handle, NO_MIG_PARENT);
    struct nvml_memory v1;
    int error = memory->version == MEMORY_V2 ? read_memory(&target, &v1) : NVML_VERSION_MISMATCH;
    if (error)
        return error;
    memory->total = v1.total;
    memory->free = v1.free;
    memory->reserved = (unsigned long long)device_reserve_bytes(target.machine, target.device);
    memory->used = v1.used - memory->reserved;
    return 0;
}

EXPORT int nvmlDeviceGetUtilizationRates(nvml_handle handle, struct nvml_utilisation *rates)
{
    ENTER(target, handle, GPU_ONLY);
    if (target.gpu->mig)
        return NVML_NOT_SUPPORTED;
    machine_spend(target.machine, 1700);
    rates->gpu = rates->memory = (unsigned)target.gpu->utilisation;
    return 0;
}

EXPORT int nvmlDeviceGetComputeMode(nvml_handle handle, int *mode)
{
    ENTER(target, handle, NO_MIG_PARENT);
    *mode = (int)target.gpu->mode;
    return 0;
}

EXPORT int nvmlDeviceGetCudaComputeCapability(nvml_handle handle, int *major, int *minor)
{
    ENTER(target, handle, GPU_ONLY);
    *major = target.gpu->cc_major;
    *minor = target.gpu->cc_minor;
    return 0;
}

EXPORT int nvmlDeviceGetNumGpuCores(nvml_handle handle, unsigned *cores)
{
    ENTER(target, handle, GPU_ONLY);
    *cores = (unsigned)target.gpu->cores;
    return 0;
}

EXPORT int nvmlDeviceGetMaxClockInfo(nvml_handle handle, int which, unsigned *clock_mhz)
{
    ENTER(target, handle, GPU_ONLY);
    (void)which;
    *clock_mhz = (unsigned)target.gpu->clock_mhz;
    return 0;
}

EXPORT int nvmlDeviceGetTotalEccErrors(nvml_handle handle, int type, int counter,
                                       unsigned long long *count)
{
    ENTER(target, handle, GPU_ONLY);
    (void)counter;
    *count = type == UNCORRECTED ? (unsigned long long)target.gpu->ecc_errors : 0;
    return 0;
}

EXPORT int nvmlDeviceGetRemappedRows(nvml_handle handle, unsigned *corrected, unsigned *uncorrected,
                                     unsigned *is_pending, unsigned *has_failed)
{
    ENTER(target, handle, GPU_ONLY);
    *corrected = *uncorrected = *is_pending = 0;
    *has_failed = (unsigned)target.gpu->remapping_failed;
    return 0;
}

EXPORT int nvmlDeviceGetNumaNodeId(nvml_handle handle, unsigned *node)
{
    ENTER(target, handle, GPU_ONLY);
    *node = 2 + (unsigned)target.device;
    return target.gpu->is_numa_node ? 0 : NVML_NOT_SUPPORTED;
}

EXPORT int nvmlDeviceGetDriverModel(nvml_handle handle, int *current, int *pending)
{
    ENTER(target, handle, GPU_ONLY);
    *current = *pending = WDDM;
    return target.machine->wsl ? 0 : NVML_NOT_SUPPORTED;
}

EXPORT int nvmlDeviceGetGpuInstanceId(nvml_handle handle, unsigned *id)
{
    ENTER(target, handle, ANY_DEVICE);
    *id = (unsigned)device_memory_owner(target.machine, target.device) % PARTS;
    return *id ? 0 : NVML_NOT_SUPPORTED;
}

/* MIG came with compute capability 8.0. */
static bool knows_mig(const struct gpu *gpu)
{
    return gpu->mig || (gpu->cc_major >= 8 && gpu->cc_minor == 0);
}

EXPORT int nvmlDeviceGetMigMode(nvml_handle handle, unsigned *current, unsigned *pending)
{
    ENTER(target, handle, GPU_ONLY);
    if (!knows_mig(target.gpu))
        return NVML_NOT_SUPPORTED;
    *current = *pending = target.gpu->mig;
    return 0;
}

EXPORT int nvmlDeviceGetMaxMigDeviceCount(nvml_handle handle, unsigned *count)
{
    ENTER(target, handle, GPU_ONLY);
    *count = knows_mig(target.gpu) ? MAX_INSTANCES : 0;
    return 0;
}

EXPORT int nvmlDeviceGetMigDeviceHandleByIndex(nvml_handle handle, unsigned index,
                                               nvml_handle *instance)
{
    ENTER(target, handle, GPU_ONLY);
    if (index >= MAX_INSTANCES)
        return NVML_INVALID_ARGUMENT;
    int device = target.device + 1 + (int)index;
    if (!device_exists(target.machine, device))
        return NVML_NOT_FOUND;
    *instance = nvml_handle_of(device);
    return 0;
}
