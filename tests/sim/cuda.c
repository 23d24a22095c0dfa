/* The stand-in libcuda.so.1: devices, primary contexts and memory. Nothing computes. */
#include "cuda.h"
#include "kernel.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CONTEXT_BYTES (520 * MIB)

struct allocation {
    struct allocation *next;
    long long bytes;
    uint32_t handle;
};

struct primary {
    struct device_handles device;
    uint32_t context;
    int references;
    struct allocation *allocations;
    long long allocated_bytes, limit_bytes;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_int started_pid;
static int start_error;
static bool under_mps, has_managed, has_imported;
static _Atomic long long busy_until_ns;
static struct devices seen;
static struct primary primaries[MAX_DEVICES];
static _Thread_local struct primary *current;

static void unlock(pthread_mutex_t **locked)
{
    pthread_mutex_unlock(*locked);
}

#define LOCK_SCOPE()                                                           \
    __attribute__((cleanup(unlock), unused)) pthread_mutex_t *locked = &mutex; \
    pthread_mutex_lock(&mutex)

/* Begins a call that concerns the device at `ordinal`, returning early if it must fail. */
#define ENTER(ordinal)                          \
    do {                                        \
        int refusal = enter(__func__, ordinal); \
        if (refusal)                            \
            return refusal;                     \
    } while (0)

static int enter(const char *call, long ordinal)
{
    if (started_pid != getpid() || start_error)
        return CUDA_NOT_INITIALIZED;
    checkpoint_pass_gate();
    if (ordinal < 0 || ordinal >= seen.count)
        return CUDA_INVALID_DEVICE;
    int gpu = seen.at[ordinal] / PARTS;
    return machine_get()->gpus[gpu].lost ? CUDA_UNKNOWN : machine_fault(call, gpu);
}

static long current_ordinal(void)
{
    return current ? current - primaries : 0;
}

static void run_injection(void)
{
    const char *path = getenv("CUDA_INJECTION64_PATH");
    void *library = path && *path ? dlopen(path, RTLD_NOW) : NULL;
    int (*initialize)(void) = NULL;
    if (library)
        *(void **)&initialize = dlsym(library, "InitializeInjection");
    if (initialize)
        initialize();
}

static void open_devices(void)
{
    kernel_open_client(LIST_COMPUTE | (under_mps ? LIST_MPS : 0));
    for (int i = 0; i < seen.count; i++)
        primaries[i].device = kernel_open_device(seen.at[i]);
}

EXPORT int cuDriverGetVersion(int *version)
{
    static const int versions[][2] = {{615, 13040}, {595, 13020}, {590, 13010}, {580, 13000},
                                      {570, 12080}, {550, 12040}, {535, 12020}, {0, 12000}};
    long branch = machine_get() ? strtol(machine_get()->driver, NULL, 10) : 0;
    int i = 0;
    while (branch < versions[i][0])
        i++;
    *version = versions[i][1];
    return 0;
}

static int start(void)
{
    if (!machine_get())
        return CUDA_NO_DEVICE;
    run_injection();
    int error = machine_fault("cuInit", NO_GPU);
    if (error)
        return error;
    const struct machine *machine = machine_get();
    machine_spend(machine, 100000);

    struct devices all;
    under_mps = mps_ask(MPS_JOIN, &all, sizeof all) == (long)sizeof all;
    if (under_mps && !all.count)
        return CUDA_MPS_CONNECTION_FAILED;
    if (!under_mps)
        visible_enumerate(machine, &all);
    error = visible_select(machine, &all, &seen);
    for (int i = 0; i < seen.count; i++)
        primaries[i].limit_bytes = under_mps ? mps_limit_bytes(machine, &seen, seen.at[i]) : -1;
    open_devices();
    return error;
}

EXPORT int cuInit(unsigned flags)
{
    /* Set from the first moment, so that a child forked by the hook fails rather than hangs. */
    static atomic_int starting_pid;
    static _Thread_local bool inside;
    if (flags)
        return CUDA_INVALID_VALUE;
    if (inside || (starting_pid && starting_pid != getpid()))
        return CUDA_NOT_INITIALIZED;
    starting_pid = getpid();

    LOCK_SCOPE();
    if (!started_pid) {
        inside = true;
        start_error = start();
        inside = false;
        started_pid = getpid();
    }
    return start_error;
}

EXPORT int cuDeviceGetCount(int *count)
{
    if (started_pid != getpid() || start_error)
        return CUDA_NOT_INITIALIZED;
    *count = seen.count;
    return machine_fault(__func__, NO_GPU);
}

EXPORT int cuDeviceGet(int *device, int ordinal)
{
    ENTER(ordinal);
    *device = ordinal;
    return 0;
}

static int binary_uuid(int device, unsigned char bytes[16])
{
    char uuid[TEXT_SIZE];
    device_uuid(machine_get(), device, uuid);
    const char *digits = uuid + strlen("GPU");
    for (int i = 0; i < 16; i++, digits += 2) {
        digits += *digits == '-';
        bytes[i] = (unsigned char)strtoul((char[]){digits[0], digits[1], '\0'}, NULL, 16);
    }
    return 0;
}

/* For a MIG instance, this older call names the GPU that it is part of. */
EXPORT int cuDeviceGetUuid(unsigned char bytes[16], int ordinal)
{
    ENTER(ordinal);
    return binary_uuid(seen.at[ordinal] / PARTS * PARTS, bytes);
}

EXPORT int cuDeviceGetUuid_v2(unsigned char bytes[16], int ordinal)
{
    ENTER(ordinal);
    return binary_uuid(seen.at[ordinal], bytes);
}

EXPORT int cuDeviceGetName(char *name, int size, int ordinal)
{
    ENTER(ordinal);
    device_name(machine_get(), seen.at[ordinal], name, (size_t)size);
    return 0;
}

EXPORT int cuDeviceGetPCIBusId(char *text, int size, int ordinal)
{
    ENTER(ordinal);
    unsigned pci = machine_get()->gpus[seen.at[ordinal] / PARTS].pci;
    snprintf(text, (size_t)size, "%04X:%02X:%02X.0", pci >> 16, pci >> 8 & 0xff, pci & 0xff);
    return 0;
}

static size_t total_bytes_of(long ordinal)
{
    const struct machine *machine = machine_get();
    int device = seen.at[ordinal];
    return (size_t)(device_total_bytes(machine, device) - device_reserve_bytes(machine, device));
}

EXPORT int cuDeviceTotalMem_v2(size_t *bytes, int ordinal)
{
    ENTER(ordinal);
    *bytes = total_bytes_of(ordinal);
    return 0;
}

EXPORT int cuDevicePrimaryCtxRetain(struct primary **retained, int ordinal)
{
    ENTER(ordinal);
    LOCK_SCOPE();
    struct primary *primary = &primaries[ordinal];
    if (!primary->references) {
        machine_spend(machine_get(), 100000);
        uint32_t status = kernel_allocate(primary->device, CONTEXT_BYTES, &primary->context);
        if (status)
            return status == STATUS_NO_MEMORY ? CUDA_OUT_OF_MEMORY : CUDA_DEVICE_UNAVAILABLE;
    }
    primary->references++;
    *retained = primary;
    return 0;
}

static void free_allocation(struct primary *primary, struct allocation **link)
{
    struct allocation *allocation = *link;
    *link = allocation->next;
    primary->allocated_bytes -= allocation->bytes;
    kernel_free(allocation->handle);
    free(allocation);
}

EXPORT int cuDevicePrimaryCtxRelease_v2(int ordinal)
{
    ENTER(ordinal);
    LOCK_SCOPE();
    struct primary *primary = &primaries[ordinal];
    if (!primary->references)
        return CUDA_INVALID_CONTEXT;
    if (--primary->references)
        return 0;
    while (primary->allocations)
        free_allocation(primary, &primary->allocations);
    kernel_free(primary->context);
    return 0;
}

EXPORT int cuDevicePrimaryCtxGetState(int ordinal, unsigned *flags, int *active)
{
    ENTER(ordinal);
    LOCK_SCOPE();
    *flags = 0;
    *active = primaries[ordinal].references > 0;
    return 0;
}

EXPORT int cuCtxSetCurrent(struct primary *primary)
{
    ENTER(primary ? primary - primaries : 0);
    current = primary;
    return 0;
}

EXPORT int cuMemAlloc_v2(unsigned long long *address, size_t size)
{
    ENTER(current_ordinal());
    LOCK_SCOPE();
    long long bytes = (long long)size;
    if (!current || !current->references)
        return CUDA_INVALID_CONTEXT;
    if (bytes <= 0)
        return CUDA_INVALID_VALUE;
    if (current->limit_bytes >= 0 && bytes > current->limit_bytes - current->allocated_bytes)
        return CUDA_OUT_OF_MEMORY;
    struct allocation *allocation = malloc(sizeof *allocation);
    uint32_t handle;
    if (!allocation || kernel_allocate(current->device, bytes, &handle)) {
        free(allocation);
        return CUDA_OUT_OF_MEMORY;
    }
    *allocation = (struct allocation){current->allocations, bytes, handle};
    current->allocations = allocation;
    current->allocated_bytes += bytes;
    *address = (uintptr_t)allocation;
    return 0;
}

EXPORT int cuMemFree_v2(unsigned long long address)
{
    ENTER(current_ordinal());
    LOCK_SCOPE();
    for (struct primary *primary = primaries; primary < primaries + seen.count; primary++) {
        for (struct allocation **link = &primary->allocations; *link; link = &(*link)->next) {
            if ((uintptr_t)*link == address) {
                free_allocation(primary, link);
                return 0;
            }
        }
    }
    return CUDA_INVALID_VALUE;
}

/* Like the real one, it does not wait for a process that is locked. */
EXPORT int cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
    int error = started_pid == getpid() ? machine_fault(__func__, NO_GPU) : CUDA_NOT_INITIALIZED;
    if (error)
        return error;
    if (!current || !current->references)
        return CUDA_INVALID_CONTEXT;
    long long bytes = kernel_free_bytes(current->device);
    long long allowed = current->limit_bytes - current->allocated_bytes;
    *free_bytes = (size_t)(current->limit_bytes >= 0 && allowed < bytes ? allowed : bytes);
    *total_bytes = total_bytes_of(current_ordinal());
    return bytes < 0 ? CUDA_OPERATING_SYSTEM : 0;
}

EXPORT int cuMemAllocManaged(unsigned long long *address, size_t size, unsigned flags)
{
    ENTER(current_ordinal());
    kernel_manage();
    has_managed = true;
    *address = 0;
    return size && flags ? 0 : CUDA_INVALID_VALUE;
}

EXPORT int cuIpcGetMemHandle(char handle[64], unsigned long long address)
{
    ENTER(current_ordinal());
    kernel_export((uint32_t)address);
    memset(handle, 0, 64);
    return 0;
}

EXPORT int cuIpcOpenMemHandle_v2(unsigned long long *address)
{
    ENTER(current_ordinal());
    kernel_import();
    has_imported = true;
    *address = 0;
    return 0;
}

/* The stand-in's only kernel is a wait, of as many milliseconds as the grid is wide. */
EXPORT int cuLaunchKernel(void *function, unsigned grid_width)
{
    ENTER(current_ordinal());
    busy_until_ns = now_ns() + grid_width * 1000000LL;
    return function ? CUDA_INVALID_VALUE : 0;
}

struct process_state cuda_describe(void)
{
    struct process_state state = {started_pid == getpid(), under_mps, has_managed, has_imported,
                                  busy_until_ns,           0};
    for (int i = 0; i < seen.count; i++)
        state.bytes += primaries[i].references ? CONTEXT_BYTES + primaries[i].allocated_bytes : 0;
    return state;
}

bool cuda_exclude(long long deadline_ns)
{
    while (pthread_mutex_trylock(&mutex) != 0) {
        if (now_ns() > deadline_ns)
            return false;
        sleep_us(1000);
    }
    return true;
}

void cuda_admit(void)
{
    pthread_mutex_unlock(&mutex);
}

void cuda_evict(void)
{
    kernel_close_client();
}

bool cuda_reload(void)
{
    open_devices();
    for (struct primary *primary = primaries; primary < primaries + seen.count; primary++) {
        if (primary->references &&
            kernel_allocate(primary->device, CONTEXT_BYTES, &primary->context))
            return false;
        for (struct allocation *each = primary->allocations; each; each = each->next)
            if (kernel_allocate(primary->device, each->bytes, &each->handle))
                return false;
    }
    return true;
}
