/* The four NVML calls that every driver has. Alone, they make the library in sim/minimal. */
#include "nvml.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

static const char handles[MAX_DEVICES];
static atomic_int started_pid, references;
static atomic_uint attached_gpus;

nvml_handle nvml_handle_of(int device)
{
    return &handles[device];
}

static bool is_started(void)
{
    return started_pid == getpid() && references > 0;
}

int nvml_enter(const char *call)
{
    return is_started() ? machine_fault(call, NO_GPU) : NVML_UNINITIALIZED;
}

int nvml_enter_device(const char *call, nvml_handle handle, enum accepts accepts,
                      struct target *target)
{
    uintptr_t number = (uintptr_t)handle - (uintptr_t)handles;
    if (!is_started())
        return NVML_UNINITIALIZED;
    if (number >= MAX_DEVICES || (accepts == GPU_ONLY && number % PARTS))
        return NVML_INVALID_ARGUMENT;
    int device = (int)number;
    int error = machine_fault(call, device / PARTS);
    const struct machine *machine = machine_get();
    *target = (struct target){machine, &machine->gpus[device / PARTS], device};
    if (target->gpu->lost || !device_exists(machine, device))
        return NVML_GPU_IS_LOST;
    if (accepts == NO_MIG_PARENT && target->gpu->mig && device % PARTS == 0)
        return NVML_NO_PERMISSION;
    return error;
}

int nvml_copy_text(char *to, unsigned size, const char *text)
{
    return (unsigned)snprintf(to, size, "%s", text) < size ? 0 : NVML_INSUFFICIENT_SIZE;
}

void nvml_leave(void)
{
    if (--references == 0)
        attached_gpus = 0;
}

/* NVML blocks in a process that is checkpointed. */
static void wait_for_restore(void)
{
    void *libcuda = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    pthread_mutex_t *mutex = libcuda ? dlsym(libcuda, "simNvmlMutex") : NULL;
    if (mutex && pthread_mutex_lock(mutex) == 0)
        pthread_mutex_unlock(mutex);
}

EXPORT int nvmlInit_v2(void)
{
    wait_for_restore();
    int error = machine_get() ? machine_fault(__func__, NO_GPU) : NVML_DRIVER_NOT_LOADED;
    if (error)
        return error;
    /* What a forked child inherited does not count. */
    int before = atomic_exchange(&started_pid, getpid());
    if (before && before != getpid()) {
        references = 0;
        attached_gpus = 0;
    }
    if (references++ == 0)
        machine_spend(machine_get(), 8000);
    return 0;
}

EXPORT int nvmlDeviceGetCount_v2(unsigned *count)
{
    int gpus[MAX_GPUS];
    int error = nvml_enter(__func__);
    if (!error)
        *count = (unsigned)machine_open_gpus(machine_get(), gpus);
    return error;
}

EXPORT int nvmlDeviceGetHandleByIndex_v2(unsigned index, nvml_handle *handle)
{
    if (!is_started())
        return NVML_UNINITIALIZED;
    const struct machine *machine = machine_get();
    int gpus[MAX_GPUS];
    if (index >= (unsigned)machine_open_gpus(machine, gpus))
        return NVML_INVALID_ARGUMENT;
    int gpu = gpus[index];
    int error =
        machine->gpus[gpu].lost ? (int)machine->gpus[gpu].lost : machine_fault(__func__, gpu);
    if (error)
        return error;
    if (!(atomic_fetch_or(&attached_gpus, 1U << gpu) >> gpu & 1))
        machine_spend(machine, 6000);
    *handle = nvml_handle_of(gpu * PARTS);
    return 0;
}

EXPORT int nvmlDeviceGetUUID(nvml_handle handle, char *text, unsigned size)
{
    ENTER(target, handle, ANY_DEVICE);
    char uuid[TEXT_SIZE];
    device_uuid(target.machine, target.device, uuid);
    return nvml_copy_text(text, size, uuid);
}
