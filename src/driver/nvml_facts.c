#include "driver/nvml_facts.h"

static struct word pci_text(const struct nvml_pci *pci)
{
    const char *function = strrchr(pci->id, '.');
    return word_of("%04x:%02x:%02x%.2s", pci->domain, pci->bus, pci->device,
                   function ? function : ".0");
}

void nvml_read_identity(const struct card *card, nvml_device handle, struct gpu *gpu)
{
    const struct nvml *nvml = &card->query.nvml;
    char name[sizeof gpu->name] = "";
    struct nvml_pci pci = {0};
    unsigned number;
    int major, minor;
    unsigned long nodes = 0, cpus[LENGTH(gpu->cpus)] = {0};

    if (!NVML_CALL(nvml, DeviceGetName, handle, name, sizeof name))
        text_clean(gpu->name, sizeof gpu->name, name);
    if (!NVML_CALL(nvml, DeviceGetPciInfo_v3, card->handle, &pci))
        text_copy(gpu->pci, sizeof gpu->pci, pci_text(&pci).text);
    if (!NVML_CALL(nvml, DeviceGetMinorNumber, card->handle, &number))
        gpu->minor = (int)number;
    if (!NVML_CALL(nvml, DeviceGetCudaComputeCapability, card->handle, &major, &minor))
        gpu->capability = 100 * major + minor;
    if (gpu->mig_index == UNKNOWN && !NVML_CALL(nvml, DeviceGetNumGpuCores, card->handle, &number))
        gpu->cores = (int)number;
    if (!NVML_CALL(nvml, DeviceGetCpuAffinity, card->handle, LENGTH(cpus), cpus))
        memcpy(gpu->cpus, cpus, sizeof cpus);
    if (!NVML_CALL(nvml, DeviceGetMemoryAffinity, card->handle, 1, &nodes, 0) && nodes)
        gpu->numa_node = __builtin_ctzl(nodes);
}

void nvml_read_nvlinks(struct card *card)
{
    const struct nvml *nvml = &card->query.nvml;
    for (unsigned link = 0; link < NVML_MAX_LINKS; link++) {
        int active = 0, type = 0;
        struct nvml_pci pci = {0};
        if (NVML_CALL(nvml, DeviceGetNvLinkState, card->handle, link, &active) || !active)
            continue;
        struct nvlink *far = &card->nvlinks[card->nvlink_count++];
        NVML_CALL(nvml, DeviceGetNvLinkRemotePciInfo_v2, card->handle, link, &pci);
        text_copy(far->pci, sizeof far->pci, pci_text(&pci).text);
        far->is_gpu =
            !NVML_CALL(nvml, DeviceGetNvLinkRemoteDeviceType, card->handle, link, &type) &&
            type == NVML_REMOTE_GPU;
    }
}

struct nvlinks {
    uint8_t direct[MAX_GPUS];
    uint8_t switched; /* the far end is a switch */
};

static struct nvlinks count_nvlinks(const struct card *card, const struct machine *machine)
{
    struct nvlinks links = {0};
    for (int link = 0; link < card->nvlink_count; link++) {
        int peer = 0;
        while (peer < machine->count &&
               strcmp(machine->gpus[peer].pci, card->nvlinks[link].pci) != 0)
            peer++;
        if (peer < machine->count)
            links.direct[peer]++;
        else if (!card->nvlinks[link].is_gpu)
            links.switched++;
    }
    return links;
}

static int read_link(struct card *const *cards, const struct machine *machine,
                     const struct nvlinks *nvlinks, int a, int b)
{
    const struct card *one = cards[machine->gpus[a].index], *other = cards[machine->gpus[b].index];
    int count = nvlinks[a].direct[b], level;
    if (!count && nvlinks[a].switched && nvlinks[b].switched)
        count = MIN(nvlinks[a].switched, nvlinks[b].switched);
    if (count)
        return LINK_BOARD + count;
    if (one == other)
        return LINK_BOARD;
    if (NVML_CALL(&one->query.nvml, DeviceGetTopologyCommonAncestor, one->handle, other->handle,
                  &level))
        return LINK_UNKNOWN;
    /* NVML counts 0 for one board, 10 for PIX, and so on to 50 for SYS. */
    return MAX(LINK_BOARD - MAX(level, 0) / 10, LINK_SYS);
}

void nvml_join_cards(struct card *const *cards, struct machine *machine)
{
    struct gpu *gpus = machine->gpus;
    struct nvlinks nvlinks[MAX_GPUS] = {0};
    gpuset answering = 0;
    for (int g = 0; g < machine->count; g++)
        answering |= cards[gpus[g].index] && gpus[g].uuid[0] ? gpuset_of(g) : 0;
    for_each_gpu(g, answering)
        nvlinks[g] = count_nvlinks(cards[gpus[g].index], machine);
    for_each_gpu(a, answering)
        for_each_gpu(b, answering & gpuset_up_to(a))
            gpus[a].links[b] = gpus[b].links[a] = (uint8_t)read_link(cards, machine, nvlinks, a, b);
}
