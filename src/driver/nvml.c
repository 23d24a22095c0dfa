#include "driver/nvml.h"

#include "driver/nvml_facts.h"
#include "driver/nvml_usage.h"

#include <dlfcn.h>
#include <stddef.h>

/* The name without the .1 may be the toolkit's stub. */
#define LIBRARY "libnvidia-ml.so.1"

#define NVML_SYMBOL(name, ...) {"nvml" #name, offsetof(struct nvml, name)},

static const struct {
    char name[48];
    size_t offset;
} symbols[] = {NVML_CALLS(NVML_SYMBOL)};

static int fail_start(int result, struct gpulease_error *error)
{
    const char *advice = "see whether nvidia-smi works";
    if (result == NVML_DRIVER_NOT_LOADED)
        advice = "the NVIDIA kernel module is not loaded; run `modprobe nvidia` as root";
    if (result == NVML_VERSION_MISMATCH)
        advice =
            "its library and the kernel module differ in version; reboot, or reload the module";
    if (result == NVML_NO_PERMISSION || result == NVML_BLOCKED)
        advice = "this process may not open /dev/nvidia*; check its groups and its device cgroup";
    return fail(error, GPULEASE_DRIVER, "NVML does not start (error %d): %s", result, advice);
}

static int nvml_start(struct nvml *nvml, struct gpulease_error *error)
{
    if (nvml->started)
        return 0;
    void *library = dlopen(LIBRARY, RTLD_LAZY | RTLD_LOCAL);
    if (!library)
        return fail(error, GPULEASE_DRIVER,
                    "no NVIDIA driver (%s); install it, or start this container with GPUs",
                    dlerror());
    for (int i = 0; i < LENGTH(symbols); i++) {
        void *function = dlsym(library, symbols[i].name);
        if (!function && i < NVML_REQUIRED_CALLS)
            return fail(error, GPULEASE_DRIVER, LIBRARY " has no %s; update the NVIDIA driver",
                        symbols[i].name);
        memcpy((char *)nvml + symbols[i].offset, &function, sizeof function);
    }
    int result = nvml->Init_v2();
    if (result != NVML_SUCCESS)
        return fail_start(result, error);
    nvml->started = true;
    NVML_CALL(nvml, SystemGetDriverVersion, nvml->version, sizeof nvml->version);
    return 0;
}

void nvml_stop(struct nvml *nvml)
{
    if (nvml->started && nvml->Shutdown)
        nvml->Shutdown();
    nvml->started = false;
}

/* `result` is that of the call that gave the handle. */
static bool add_gpu(struct draft *draft, int index, int mig_index, nvml_device card,
                    nvml_device handle, int result)
{
    if (draft->machine.count == MAX_GPUS)
        return false;
    int g = draft->machine.count++;
    struct gpu *gpu = &draft->machine.gpus[g];
    gpu_init(gpu);
    gpu->index = index;
    gpu->mig_index = mig_index;
    char uuid[96] = "";
    gpu->error = result ? result : draft->nvml->DeviceGetUUID(handle, uuid, sizeof uuid);
    /* Before driver 470, the UUIDs of a card's instances differ only past this length. */
    if (!gpu->error && strlen(uuid) >= UUID_SIZE)
        gpu->error = NVML_NOT_SUPPORTED;
    if (!gpu->error)
        text_copy(gpu->uuid, sizeof gpu->uuid, uuid);
    draft->handles[g] = gpu->error ? NULL : handle;
    draft->cards[g] = gpu->error ? NULL : card;
    return true;
}

/* Adds a card, or its instances if it is in MIG mode. Returns false if there is no room. */
static bool add_card(struct draft *draft, int index)
{
    const struct nvml *nvml = draft->nvml;
    nvml_device card = NULL, instance = NULL;
    unsigned mig = 0, pending, slots = 0;
    int result = nvml->DeviceGetHandleByIndex_v2((unsigned)index, &card);
    if (result || NVML_CALL(nvml, DeviceGetMigMode, card, &mig, &pending) || !mig)
        return add_gpu(draft, index, UNKNOWN, card, card, result);

    int before = draft->machine.count;
    NVML_CALL(nvml, DeviceGetMaxMigDeviceCount, card, &slots);
    for (unsigned slot = 0; slot < slots; slot++) {
        result = NVML_CALL(nvml, DeviceGetMigDeviceHandleByIndex, card, slot, &instance);
        if (result != NVML_NOT_FOUND && !add_gpu(draft, index, (int)slot, card, instance, result))
            return false;
    }
    return draft->machine.count > before ||
           add_gpu(draft, index, UNKNOWN, card, card, NVML_NOT_FOUND);
}

static bool reuse_facts(struct machine *machine, const struct machine *earlier)
{
    if (earlier->count != machine->count)
        return false;
    for (int g = 0; g < machine->count; g++)
        if (earlier->gpus[g].error || earlier->gpus[g].index != machine->gpus[g].index ||
            strcmp(earlier->gpus[g].uuid, machine->gpus[g].uuid) != 0)
            return false;
    for (int g = 0; g < machine->count; g++)
        memcpy(&machine->gpus[g], &earlier->gpus[g], offsetof(struct gpu, error));
    return true;
}

static int fill(struct draft *draft, const struct machine *earlier, bool with_utilization,
                struct gpulease_error *error)
{
    unsigned count = 0;
    int result = draft->nvml->DeviceGetCount_v2(&count);
    if (result != NVML_SUCCESS)
        return fail_start(result, error);
    for (unsigned index = 0; index < count; index++)
        if (!add_card(draft, (int)index))
            return fail(error, GPULEASE_DRIVER,
                        "this machine is past the limit of %d GPUs and MIG instances", MAX_GPUS);
    if (!reuse_facts(&draft->machine, earlier))
        nvml_read_facts(draft);
    for (int g = 0; g < draft->machine.count && result == 0; g++)
        if (draft->handles[g])
            result = nvml_read_usage(draft, g, with_utilization, error);
    return result;
}

int nvml_read(struct nvml *nvml, const struct machine *earlier, bool with_utilization,
              struct reading **reading, struct gpulease_error *error)
{
    int result = nvml_start(nvml, error);
    if (result < 0)
        return result;
    struct reading head = {.began_ns = now_ns(), .has_utilization = with_utilization};
    struct gpu gpus[MAX_GPUS];
    struct draft draft = {.nvml = nvml, .machine.gpus = gpus};
    result = fill(&draft, earlier, with_utilization, error);
    auto_free struct use *uses = draft.uses;
    auto_free struct process *processes = draft.processes;
    if (result < 0)
        return result;

    head.gpu_count = draft.machine.count;
    head.use_count = draft.use_count;
    head.process_count = draft.process_count;
    head.ended_ns = now_ns();
    text_copy(head.driver_version, sizeof head.driver_version, nvml->version);
    *reading = malloc(reading_size(&head));
    if (!*reading)
        return fail_memory(error);
    **reading = head;
    memcpy((*reading)->gpus, gpus, (size_t)head.gpu_count * sizeof *gpus);
    if (uses) {
        memcpy(reading_uses(*reading), uses, (size_t)head.use_count * sizeof *uses);
        memcpy(reading_processes(*reading), processes,
               (size_t)head.process_count * sizeof *processes);
    }
    return 0;
}
