/* The part of NVML that gpulease calls, declared here so that building needs no toolkit. */
#pragma once

#include "driver/reading.h"

enum {
    NVML_SUCCESS = 0,
    NVML_NOT_SUPPORTED = 3,
    NVML_NO_PERMISSION = 4,
    NVML_NOT_FOUND = 6,
    NVML_BUFFER_TOO_SMALL = 7,
    NVML_DRIVER_NOT_LOADED = 9,
    NVML_TIMEOUT = 10,
    NVML_FUNCTION_NOT_FOUND = 13,
    NVML_BLOCKED = 17,
    NVML_VERSION_MISMATCH = 18,
};

#define NVML_MEMORY_V2 0x02000028
#define NVML_MAX_LINKS 36
#define NVML_REMOTE_GPU 0
#define NVML_MODE_PROHIBITED 2
#define NVML_MODE_EXCLUSIVE 3
#define NVML_UNCORRECTED 1
#define NVML_SINCE_RESET 0
#define NVML_WINDOWS_DISPLAY 0

typedef struct nvml_device *nvml_device;

struct nvml_pci {
    char legacy_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char id[32];
};

struct nvml_memory {
    unsigned long long total, free, used;
};

struct nvml_memory_v2 {
    unsigned version;
    unsigned long long total, reserved, free, used;
};

struct nvml_utilization {
    unsigned gpu, memory;
};

struct nvml_process {
    unsigned pid;
    unsigned long long bytes;
    unsigned gpu_instance, compute_instance;
};

/* The size of a record in the _v3 lists of drivers 535.43 to 535.86. */
#define NVML_WIDE_PROCESS_SIZE 32

/* The first four are required. Any other may be missing or unsupported. */
#define NVML_REQUIRED_CALLS 4
#define NVML_CALLS(X)                                                                     \
    X(Init_v2, void)                                                                      \
    X(DeviceGetCount_v2, unsigned *)                                                      \
    X(DeviceGetHandleByIndex_v2, unsigned, nvml_device *)                                 \
    X(DeviceGetUUID, nvml_device, char *, unsigned)                                       \
    X(Shutdown, void)                                                                     \
    X(SystemGetDriverVersion, char *, unsigned)                                           \
    X(DeviceGetName, nvml_device, char *, unsigned)                                       \
    X(DeviceGetPciInfo_v3, nvml_device, struct nvml_pci *)                                \
    X(DeviceGetMinorNumber, nvml_device, unsigned *)                                      \
    X(DeviceGetCudaComputeCapability, nvml_device, int *, int *)                          \
    X(DeviceGetNumGpuCores, nvml_device, unsigned *)                                      \
    X(DeviceGetComputeMode, nvml_device, int *)                                           \
    X(DeviceGetMemoryInfo, nvml_device, struct nvml_memory *)                             \
    X(DeviceGetMemoryInfo_v2, nvml_device, struct nvml_memory_v2 *)                       \
    X(DeviceGetUtilizationRates, nvml_device, struct nvml_utilization *)                  \
    X(DeviceGetComputeRunningProcesses_v2, nvml_device, unsigned *, void *)               \
    X(DeviceGetComputeRunningProcesses_v3, nvml_device, unsigned *, void *)               \
    X(DeviceGetGraphicsRunningProcesses_v2, nvml_device, unsigned *, void *)              \
    X(DeviceGetGraphicsRunningProcesses_v3, nvml_device, unsigned *, void *)              \
    X(DeviceGetMPSComputeRunningProcesses_v2, nvml_device, unsigned *, void *)            \
    X(DeviceGetMPSComputeRunningProcesses_v3, nvml_device, unsigned *, void *)            \
    X(DeviceGetMigMode, nvml_device, unsigned *, unsigned *)                              \
    X(DeviceGetMaxMigDeviceCount, nvml_device, unsigned *)                                \
    X(DeviceGetMigDeviceHandleByIndex, nvml_device, unsigned, nvml_device *)              \
    X(DeviceGetGpuInstanceId, nvml_device, unsigned *)                                    \
    X(DeviceGetTotalEccErrors, nvml_device, int, int, unsigned long long *)               \
    X(DeviceGetRemappedRows, nvml_device, unsigned *, unsigned *, unsigned *, unsigned *) \
    X(DeviceGetNumaNodeId, nvml_device, unsigned *)                                       \
    X(DeviceGetDriverModel, nvml_device, int *, int *)                                    \
    X(DeviceGetTopologyCommonAncestor, nvml_device, nvml_device, int *)                   \
    X(DeviceGetNvLinkState, nvml_device, unsigned, int *)                                 \
    X(DeviceGetNvLinkRemotePciInfo_v2, nvml_device, unsigned, struct nvml_pci *)          \
    X(DeviceGetNvLinkRemoteDeviceType, nvml_device, unsigned, int *)                      \
    X(DeviceGetCpuAffinity, nvml_device, unsigned, unsigned long *)                       \
    X(DeviceGetMemoryAffinity, nvml_device, unsigned, unsigned long *, unsigned)

#define NVML_MEMBER(name, ...) int (*name)(__VA_ARGS__); // NOLINT(bugprone-macro-parentheses)

struct nvml {
    NVML_CALLS(NVML_MEMBER)
    bool started;
    char version[32];
};

#define NVML_CALL(nvml, name, ...) \
    ((nvml)->name ? (nvml)->name(__VA_ARGS__) : NVML_FUNCTION_NOT_FOUND)

/* Whether an error only means that the answer is unknown, rather than that the GPU is broken. */
static inline bool nvml_is_unknown(int result)
{
    return result == NVML_NOT_SUPPORTED || result == NVML_NO_PERMISSION ||
           result == NVML_FUNCTION_NOT_FOUND;
}
