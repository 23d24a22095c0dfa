#include "driver/nvml.h"

#include "driver/cuda.h"
#include "driver/nvml_facts.h"
#include "driver/nvml_merge.h"
#include "driver/nvml_threads.h"

#include <dlfcn.h>
#include <stddef.h>

/* The name without the .1 may be the toolkit's stub. */
#define LIBRARY "libnvidia-ml.so.1"

/* How long a card may stay behind the others. */
#define PATIENCE_NS SECOND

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
    /* A hung call may yet return into what this would free. */
    if (nvml->started && nvml->Shutdown && !cards_are_being_read())
        nvml->Shutdown();
    nvml->started = false;
}

static bool has_facts(const struct machine *machine)
{
    for (int g = 0; g < machine->count; g++)
        if (machine->gpus[g].error)
            return false;
    return machine->count;
}

static bool reuse_facts(struct machine *machine, const struct machine *earlier)
{
    if (earlier->count != machine->count)
        return false;
    for (int g = 0; g < machine->count; g++)
        if (earlier->gpus[g].index != machine->gpus[g].index ||
            strcmp(earlier->gpus[g].uuid, machine->gpus[g].uuid) != 0)
            return false;
    for (int g = 0; g < machine->count; g++)
        memcpy(&machine->gpus[g], &earlier->gpus[g], offsetof(struct gpu, error));
    return true;
}

static bool read_in_turn(const struct card_query *query, int count, struct card **cards)
{
    for (int i = 0; i < count; i++) {
        cards[i] = card_new(query, i);
        if (!cards[i])
            return false;
        card_read(cards[i]);
    }
    return true;
}

static int read_cards(struct card_query *query, int count, struct patience patience,
                      const struct machine *earlier, struct reading **reading,
                      struct gpulease_error *error)
{
    struct card *cards[MAX_GPUS] = {0};
    int64_t began_ns = now_ns();
    query->with_links = query->with_facts && count > 1;
    bool has_memory = count < 2 || cuda_is_starting()
                          ? read_in_turn(query, count, cards)
                          : cards_read_apart(query, count, patience, cards);
    int result =
        has_memory ? cards_merge(cards, count, earlier, reading, error) : fail_memory(error);
    if (result == 0) {
        struct machine machine = reading_machine(*reading);
        if (query->with_facts)
            nvml_join_cards(cards, &machine);
        (*reading)->began_ns = began_ns;
        (*reading)->ended_ns = now_ns();
        (*reading)->has_utilization = query->with_utilization;
        memcpy((*reading)->driver_version, query->nvml.version, sizeof query->nvml.version);
    }
    for (int i = 0; i < count; i++)
        card_free(cards[i]);
    return result;
}

static gpuset find_silent_cards(const struct machine *machine)
{
    gpuset cards = 0;
    for_each_gpu(g, machine_silent(machine))
        cards |= gpuset_of(machine->gpus[g].index);
    return cards;
}

int nvml_read(struct nvml *nvml, const struct machine *earlier, struct reading_options options,
              struct reading **reading, struct gpulease_error *error)
{
    unsigned count = 0;
    int result = nvml_start(nvml, error);
    if (result < 0)
        return result;
    if ((result = nvml->DeviceGetCount_v2(&count)) != NVML_SUCCESS)
        return fail_start(result, error);
    if (count > MAX_GPUS)
        return fail(error, GPULEASE_DRIVER, TOO_MANY_GPUS, MAX_GPUS);

    struct card_query query = {.nvml = *nvml,
                               .with_facts = !has_facts(earlier),
                               .with_utilization = options.with_utilization};
    /* What the other cards say must arrive before the time is up. */
    struct patience patience = {.wait_ns = options.timeout_ns / 3 * 2};
    if (!options.is_patient)
        patience =
            (struct patience){MIN(patience.wait_ns, PATIENCE_NS), find_silent_cards(earlier)};
    result = read_cards(&query, (int)count, patience, earlier, reading, error);
    if (result < 0)
        return result;
    /* During the wait for a silent card, what the others said has grown old. */
    struct machine machine = reading_machine(*reading);
    gpuset silent = find_silent_cards(&machine);
    if (!(silent & ~patience.suspects) && (query.with_facts || reuse_facts(&machine, earlier)))
        return 0;
    free(*reading);
    *reading = NULL;
    query.with_facts = true;
    patience.suspects = silent;
    return read_cards(&query, (int)count, patience, earlier, reading, error);
}
