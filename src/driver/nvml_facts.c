#include "driver/nvml_facts.h"

static struct word pci_text(const struct nvml_pci *pci)
{
    const char *function = strrchr(pci->id, '.');
    return word_of("%04x:%02x:%02x%.2s", pci->domain, pci->bus, pci->device,
                   function ? function : ".0");
}

static void read_identity(const struct draft *draft, int g)
{
    const struct nvml *nvml = draft->nvml;
    struct gpu *gpu = &draft->machine.gpus[g];
    nvml_device card = draft->cards[g];
    char name[sizeof gpu->name] = "";
    struct nvml_pci pci = {0};
    unsigned number;
    int major, minor;
    unsigned long nodes = 0, cpus[LENGTH(gpu->cpus)] = {0};

    if (!NVML_CALL(nvml, DeviceGetName, draft->handles[g], name, sizeof name))
        text_clean(gpu->name, sizeof gpu->name, name);
    if (!NVML_CALL(nvml, DeviceGetPciInfo_v3, card, &pci))
        text_copy(gpu->pci, sizeof gpu->pci, pci_text(&pci).text);
    if (!NVML_CALL(nvml, DeviceGetMinorNumber, card, &number))
        gpu->minor = (int)number;
    if (!NVML_CALL(nvml, DeviceGetCudaComputeCapability, card, &major, &minor))
        gpu->capability = 100 * major + minor;
    if (gpu->mig_index == UNKNOWN && !NVML_CALL(nvml, DeviceGetNumGpuCores, card, &number))
        gpu->cores = (int)number;
    if (!NVML_CALL(nvml, DeviceGetCpuAffinity, card, LENGTH(cpus), cpus))
        memcpy(gpu->cpus, cpus, sizeof cpus);
    if (!NVML_CALL(nvml, DeviceGetMemoryAffinity, card, 1, &nodes, 0) && nodes)
        gpu->numa_node = __builtin_ctzl(nodes);
}

struct nvlinks {
    uint8_t direct[MAX_GPUS];
    uint8_t switched; /* the far end is a switch */
};

static struct nvlinks count_nvlinks(const struct draft *draft, int g)
{
    struct nvlinks links = {0};
    for (unsigned link = 0; link < NVML_MAX_LINKS; link++) {
        int active = 0, peer = 0, type = 0;
        struct nvml_pci pci = {0};
        if (NVML_CALL(draft->nvml, DeviceGetNvLinkState, draft->cards[g], link, &active) || !active)
            continue;
        NVML_CALL(draft->nvml, DeviceGetNvLinkRemotePciInfo_v2, draft->cards[g], link, &pci);
        struct word address = pci_text(&pci);
        while (peer < draft->machine.count &&
               strcmp(draft->machine.gpus[peer].pci, address.text) != 0)
            peer++;
        if (peer < draft->machine.count)
            links.direct[peer]++;
        else if (NVML_CALL(draft->nvml, DeviceGetNvLinkRemoteDeviceType, draft->cards[g], link,
                           &type) ||
                 type != NVML_REMOTE_GPU)
            links.switched++;
    }
    return links;
}

static int read_link(const struct draft *draft, const struct nvlinks *nvlinks, int a, int b)
{
    int count = nvlinks[a].direct[b], level;
    if (!count && nvlinks[a].switched && nvlinks[b].switched)
        count = MIN(nvlinks[a].switched, nvlinks[b].switched);
    if (count)
        return LINK_BOARD + count;
    if (draft->cards[a] == draft->cards[b])
        return LINK_BOARD;
    if (NVML_CALL(draft->nvml, DeviceGetTopologyCommonAncestor, draft->cards[a], draft->cards[b],
                  &level))
        return LINK_UNKNOWN;
    /* NVML counts 0 for one board, 10 for PIX, and so on to 50 for SYS. */
    return MAX(LINK_BOARD - MAX(level, 0) / 10, LINK_SYS);
}

void nvml_read_facts(struct draft *draft)
{
    struct gpu *gpus = draft->machine.gpus;
    struct nvlinks nvlinks[MAX_GPUS] = {0};
    gpuset answering = 0;
    for (int g = 0; g < draft->machine.count; g++)
        answering |= draft->handles[g] ? gpuset_of(g) : 0;
    for_each_gpu(g, answering)
        read_identity(draft, g);
    if (gpuset_count(answering) < 2)
        return;
    for_each_gpu(g, answering)
        if (gpus[g].mig_index == UNKNOWN)
            nvlinks[g] = count_nvlinks(draft, g);
    for_each_gpu(a, answering)
        for_each_gpu(b, answering & (gpuset_of(a) - 1))
            gpus[a].links[b] = gpus[b].links[a] = (uint8_t)read_link(draft, nvlinks, a, b);
}
