#include "policy/visible.h"

#include <ctype.h>

static bool comes_before(const struct gpu *a, const struct gpu *b)
{
    return a->pci[0] && b->pci[0] && strcmp(a->pci, b->pci) < 0;
}

struct order order_by_pci(const struct machine *machine)
{
    struct order order = {0};
    for (int g = 0; g < machine->count; g++) {
        const struct gpu *gpu = &machine->gpus[g];
        if (gpu->index == UNKNOWN || (g > 0 && gpu->index == gpu[-1].index))
            continue;
        int at = order.count++;
        for (; at > 0 && comes_before(gpu, &machine->gpus[order.gpus[at - 1]]); at--)
            order.gpus[at] = order.gpus[at - 1];
        order.gpus[at] = (int8_t)g;
    }
    return order;
}

bool order_is_pci(const struct machine *machine, const char *device_order)
{
    bool by_pci = device_order && strcmp(device_order, "PCI_BUS_ID") == 0;
    for (int g = 0; g < machine->count; g++) {
        const struct gpu *gpu = &machine->gpus[g];
        if (gpu->index == UNKNOWN)
            continue;
        if (gpu->error || gpu->mig_index != UNKNOWN)
            return false;
        /* The default is fastest first, which leaves equal GPUs in PCI order. */
        bool alike = gpu->name[0] && strcmp(gpu->name, machine->gpus[0].name) == 0;
        if (!by_pci && g > 0 && !alike)
            return false;
    }
    return true;
}

gpuset order_set(const struct order *order)
{
    gpuset set = 0;
    for (int i = 0; i < order->count; i++)
        set |= order->gpus[i] >= 0 ? gpuset_of(order->gpus[i]) : 0;
    return set;
}

int order_find(const struct order *order, int g)
{
    for (int i = 0; i < order->count; i++)
        if (order->gpus[i] == g)
            return i;
    return -1;
}

static int find_by_uuid(const struct machine *machine, const char *entry, size_t length)
{
    int found = -1;
    for (int g = 0; g < machine->count; g++) {
        if (!gpu_has_uuid_prefix(&machine->gpus[g], entry, length))
            continue;
        if (found >= 0)
            return -1;
        found = g;
    }
    return found;
}

/* CUDA reads the number as strtoul does, and ignores what follows it. */
static int find_by_number(const struct order *all, const char *entry, size_t length,
                          struct visible *visible)
{
    char *end;
    unsigned long number = strtoul(entry, &end, 10);
    if (end == entry || number >= (unsigned long)all->count)
        return -1;
    if (end + strspn(end, " \t\r\n") < entry + length && !visible->flaw[0])
        snprintf(visible->flaw, sizeof visible->flaw,
                 "CUDA reads '%.*s' as %lu; list each GPU, with commas between",
                 (int)MIN(length, 48), entry, number);
    return all->gpus[number];
}

struct visible visible_parse(const struct machine *machine, const char *value)
{
    struct order all = order_by_pci(machine);
    struct visible visible = {.by_number = !text_starts_with(value, "GPU-") &&
                                           !text_starts_with(value, "MIG-")};
    if (!*value)
        text_copy(visible.flaw, sizeof visible.flaw, "it is empty");
    for (const char *entry = value; *entry;) {
        size_t length = strcspn(entry, ",");
        int shown = (int)MIN(length, 48);
        int g = visible.by_number ? find_by_number(&all, entry, length, &visible)
                                  : find_by_uuid(machine, entry, length);
        if (g < 0) {
            snprintf(visible.flaw, sizeof visible.flaw,
                     "CUDA stops reading at '%.*s', which is not the %s of a GPU here", shown,
                     entry, visible.by_number ? "number" : "UUID");
            break;
        }
        if (order_find(&visible.order, g) >= 0) {
            snprintf(visible.flaw, sizeof visible.flaw,
                     "CUDA rejects a list that names '%.*s' twice", shown, entry);
            visible.order.count = 0;
            break;
        }
        visible.order.gpus[visible.order.count++] = (int8_t)g;
        entry += length + (entry[length] == ',');
    }
    return visible;
}
