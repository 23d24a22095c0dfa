#include "driver/nvml_card.h"

#include "driver/nvml_facts.h"
#include "driver/nvml_usage.h"

struct card *card_new(const struct card_query *query, int index)
{
    struct card *card = calloc(1, sizeof *card);
    if (card) {
        card->query = *query;
        card->index = index;
    }
    return card;
}

void card_free(struct card *card)
{
    if (card)
        free(card->uses);
    free(card);
}

/* `result` is that of the call that gave the handle. */
static struct gpu *add_gpu(struct card *card, int mig_index, nvml_device handle, int result)
{
    struct gpu *gpu = &card->gpus[card->count++];
    gpu_init(gpu);
    gpu->index = card->index;
    gpu->mig_index = mig_index;
    char uuid[96] = "";
    gpu->error = result ? result : card->query.nvml.DeviceGetUUID(handle, uuid, sizeof uuid);
    /* Before driver 470, the UUIDs of a card's instances differ only past this length. */
    if (!gpu->error && strlen(uuid) >= UUID_SIZE)
        gpu->error = NVML_NOT_SUPPORTED;
    if (gpu->error)
        return gpu;
    text_copy(gpu->uuid, sizeof gpu->uuid, uuid);
    if (card->query.with_facts)
        nvml_read_identity(card, handle, gpu);
    nvml_read_usage(card, handle, gpu);
    return gpu;
}

static void add_instances(struct card *card)
{
    const struct nvml *nvml = &card->query.nvml;
    unsigned slots = 0, ids[MAX_INSTANCES];
    gpuset known = 0;
    NVML_CALL(nvml, DeviceGetMaxMigDeviceCount, card->handle, &slots);
    for (unsigned slot = 0; slot < MIN(slots, MAX_INSTANCES); slot++) {
        nvml_device handle = NULL;
        int g = card->count;
        int result = NVML_CALL(nvml, DeviceGetMigDeviceHandleByIndex, card->handle, slot, &handle);
        if (result == NVML_NOT_FOUND || add_gpu(card, (int)slot, handle, result)->error ||
            NVML_CALL(nvml, DeviceGetGpuInstanceId, handle, &ids[g]))
            continue;
        for_each_gpu(other, known) {
            card->gpus[g].siblings |= ids[other] == ids[g] ? gpuset_of(other) : 0;
            card->gpus[other].siblings |= ids[other] == ids[g] ? gpuset_of(g) : 0;
        }
        known |= gpuset_of(g);
    }
    if (!card->count)
        add_gpu(card, UNKNOWN, card->handle, NVML_NOT_FOUND)->fault = FAULT_NO_INSTANCES;
}

static enum gpu_fault find_memory_fault(const struct card *card)
{
    const struct nvml *nvml = &card->query.nvml;
    unsigned corrected, uncorrected, is_pending, has_failed = 0;
    unsigned long long errors = 0;
    if (!NVML_CALL(nvml, DeviceGetRemappedRows, card->handle, &corrected, &uncorrected, &is_pending,
                   &has_failed) &&
        has_failed)
        return FAULT_REMAPPING;
    int result = NVML_CALL(nvml, DeviceGetTotalEccErrors, card->handle, NVML_UNCORRECTED,
                           NVML_SINCE_RESET, &errors);
    return !result && errors ? FAULT_ECC : FAULT_NONE;
}

void card_read(struct card *card)
{
    const struct nvml *nvml = &card->query.nvml;
    unsigned mig = 0, pending;
    int result = nvml->DeviceGetHandleByIndex_v2((unsigned)card->index, &card->handle);
    if (!result && !NVML_CALL(nvml, DeviceGetMigMode, card->handle, &mig, &pending) && mig)
        add_instances(card);
    else if (!add_gpu(card, UNKNOWN, card->handle, result)->error && card->query.with_links)
        nvml_read_nvlinks(card);
    enum gpu_fault fault = result ? FAULT_NONE : find_memory_fault(card);
    for (int g = 0; g < card->count && fault; g++)
        card->gpus[g].fault = fault;
}
