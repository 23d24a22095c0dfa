#include "policy/gpu.h"

#include <ctype.h>
#include <strings.h>

void gpu_init(struct gpu *gpu)
{
    *gpu = (struct gpu){
        .index = UNKNOWN,
        .mig_index = UNKNOWN,
        .minor = UNKNOWN,
        .numa_node = UNKNOWN,
        .capability = UNKNOWN,
        .cores = UNKNOWN,
        .utilization = UNKNOWN,
        .total_bytes = UNKNOWN,
        .usable_bytes = UNKNOWN,
        .used_bytes = UNKNOWN,
    };
}

struct word gpu_number(const struct gpu *gpu)
{
    if (gpu->index == UNKNOWN)
        return word_of("%.12s", gpu->uuid);
    if (gpu->mig_index == UNKNOWN)
        return word_of("%d", gpu->index);
    return word_of("%d:%d", gpu->index, gpu->mig_index);
}

static const struct {
    const char *text, *remedy;
} faults[] = {
    [FAULT_SILENT] = {"is not answering", "look for Xid errors in dmesg"},
    [FAULT_ECC] = {"has uncorrectable ECC errors", "reset it with `nvidia-smi -r` as root"},
    [FAULT_REMAPPING] = {"has failed row remapping", "have it replaced"},
    [FAULT_NO_INSTANCES] = {"is in MIG mode with no instances",
                            "create instances with `nvidia-smi mig -cgi PROFILE -C` as root"},
};

const char *gpu_fault_text(const struct gpu *gpu)
{
    return faults[gpu->fault].text;
}

const char *gpu_fault_remedy(const struct gpu *gpu)
{
    return faults[gpu->fault].remedy;
}

struct word link_text(int link)
{
    static const char *const names[] = {"?", "SYS", "NODE", "PHB", "PXB", "PIX", "BOARD"};
    return link > LINK_BOARD ? word_of("NV%d", link - LINK_BOARD) : word_of("%s", names[link]);
}

bool gpu_has_uuid_prefix(const struct gpu *gpu, const char *prefix, size_t length)
{
    return length > 4 && strncmp(gpu->uuid, prefix, 4) == 0 &&
           strncasecmp(gpu->uuid, prefix, length) == 0;
}

int machine_find(const struct machine *machine, const char *uuid)
{
    for (int g = 0; g < machine->count; g++)
        if (strcmp(machine->gpus[g].uuid, uuid) == 0)
            return g;
    return -1;
}

gpuset machine_silent(const struct machine *machine)
{
    gpuset set = 0;
    for (int g = 0; g < machine->count; g++)
        set |= machine->gpus[g].fault == FAULT_SILENT ? gpuset_of(g) : 0;
    return set;
}

gpuset machine_working(const struct machine *machine)
{
    gpuset set = 0;
    for (int g = 0; g < machine->count; g++) {
        const struct gpu *gpu = &machine->gpus[g];
        if (gpu->index != UNKNOWN && !gpu->error && !gpu->fault && gpu->mode != MODE_PROHIBITED)
            set |= gpuset_of(g);
    }
    return set;
}

void machine_uuids(const struct machine *machine, gpuset gpus, char list[UUID_LIST_SIZE])
{
    list[0] = '\0';
    for_each_gpu(g, gpus)
        text_append(list, UUID_LIST_SIZE, "%s%s", *list ? "," : "", machine->gpus[g].uuid);
}

/* One entry of a list of GPUs. */
struct selector {
    enum {
        BY_INDEX,
        BY_INSTANCE,
        BY_PCI,
        BY_UUID
    } kind;
    int first, last; /* a range; or the parent and the instance */
    struct word text;
};

static bool is_made_of(const char *text, const char *characters)
{
    return !text[strspn(text, characters)];
}

/* Reads numbers joined by the given separators, such as ":." for "3b:00.0". */
static bool read_numbers(const char *text, int base, const char *separators, int *numbers)
{
    for (;; separators++) {
        char *end;
        unsigned long number = strtoul(text, &end, base);
        if (!isxdigit((unsigned char)*text) || end == text || *end != *separators ||
            number > 0xffffff)
            return false;
        *numbers++ = (int)number;
        if (!*end)
            return true;
        text = end + 1;
    }
}

static bool read_selector(const char *text, struct selector *selector)
{
    static const char uuid_characters[] = "0123456789abcdefABCDEF-";
    int n[4] = {0};
    /* Eight digits are the start of a UUID, not an index. */
    bool is_short = strlen(text) < 8;
    bool tagged = strncasecmp(text, "GPU-", 4) == 0 || strncasecmp(text, "MIG-", 4) == 0;
    if (is_short && read_numbers(text, 10, "", n))
        *selector = (struct selector){.kind = BY_INDEX, .first = n[0], .last = n[0]};
    else if (is_short && read_numbers(text, 10, "-", n) && n[0] <= n[1])
        *selector = (struct selector){.kind = BY_INDEX, .first = n[0], .last = n[1]};
    else if (read_numbers(text, 10, ":", n))
        *selector = (struct selector){.kind = BY_INSTANCE, .first = n[0], .last = n[1]};
    else if (read_numbers(text, 16, ":.", n))
        *selector =
            (struct selector){.kind = BY_PCI, .text = word_of(":%02x:%02x.%x", n[0], n[1], n[2])};
    else if (read_numbers(text, 16, "::.", n))
        *selector = (struct selector){.kind = BY_PCI,
                                      .text = word_of("%04x:%02x:%02x.%x", n[0], n[1], n[2], n[3])};
    else if (tagged && text[4] && is_made_of(text + 4, uuid_characters))
        *selector = (struct selector){.kind = BY_UUID, .text = word_of("%s", text + 4)};
    else if (strspn(text, "0123456789abcdefABCDEF") >= 4 && is_made_of(text, uuid_characters))
        *selector = (struct selector){.kind = BY_UUID, .text = word_of("%s", text)};
    else
        return false;
    return true;
}

static bool selects(const struct selector *selector, const struct gpu *gpu)
{
    const char *text = selector->text.text;
    switch (selector->kind) {
    case BY_INDEX:
        return gpu->index >= selector->first && gpu->index <= selector->last;
    case BY_INSTANCE:
        return gpu->index == selector->first && gpu->mig_index == selector->last;
    case BY_PCI:
        return strstr(gpu->pci, text);
    default:
        return gpu->uuid[0] && strncasecmp(gpu->uuid + 4, text, strlen(text)) == 0;
    }
}

static bool is_ambiguous(const struct machine *machine, const struct selector *selector,
                         gpuset found)
{
    if (selector->kind == BY_PCI)
        for_each_gpu(g, found)
            if (machine->gpus[g].index != machine->gpus[gpuset_first(found)].index)
                return true;
    return selector->kind == BY_UUID && gpuset_count(found) > 1;
}

static int select_entry(const struct machine *machine, const char *what, const char *entry,
                        bool absent_ok, gpuset *set, struct gpulease_error *error)
{
    struct selector selector;
    if (!read_selector(entry, &selector))
        return fail(error, GPULEASE_INVALID,
                    "%s: '%.64s' names no GPU; write indices (0,2 or 0-2), UUIDs or PCI addresses",
                    what, entry);
    gpuset found = 0, all = 0;
    bool reaches_last = selector.kind != BY_INDEX;
    for (int g = 0; g < machine->count; g++) {
        all |= gpuset_of(g);
        found |= selects(&selector, &machine->gpus[g]) ? gpuset_of(g) : 0;
        reaches_last |= machine->gpus[g].index >= selector.last;
    }
    if (!absent_ok && !(found && reaches_last))
        return fail(error, GPULEASE_IMPOSSIBLE,
                    "%s: there is no GPU '%.64s'; this machine has %s (see `gpulease devices`)",
                    what, entry, gpuset_text(machine, all).text);
    if (!absent_ok && is_ambiguous(machine, &selector, found))
        return fail(error, GPULEASE_INVALID, "%s: '%.64s' could be any of %s; write it in full",
                    what, entry, gpuset_text(machine, found).text);
    *set |= found;
    return 0;
}

/* Copies a list without the spaces around dashes: "0 - 2" is a range, and "0 2" two GPUs. */
static char *close_ranges(const char *list)
{
    char *copy = malloc(strlen(list) + 1), *end = copy;
    if (!copy)
        return NULL;
    for (const char *next = list; *next; next++)
        if (*next != ' ' || !(next[strspn(next, " ")] == '-' || (end > copy && end[-1] == '-')))
            *end++ = *next;
    *end = '\0';
    return copy;
}

int machine_select(const struct machine *machine, const char *what, const char *list,
                   bool absent_ok, gpuset *set, struct gpulease_error *error)
{
    auto_free char *copy = close_ranges(list);
    if (!copy)
        return fail_memory(error);
    *set = 0;
    char *rest, *entry = strtok_r(copy, ", \t\r\n", &rest);
    if (!entry)
        return fail(error, GPULEASE_INVALID, "%s: the list of GPUs is empty", what);
    for (; entry; entry = strtok_r(NULL, ", \t\r\n", &rest)) {
        int result = select_entry(machine, what, entry, absent_ok, set, error);
        if (result < 0)
            return result;
    }
    return 0;
}

/* Whether the GPU after position g is in the set too, with the next index. */
static bool continues_run(const struct machine *machine, gpuset set, int g)
{
    if (g < 0 || g >= MAX_GPUS - 1 || g + 1 >= machine->count || !gpuset_has(set, g) ||
        !gpuset_has(set, g + 1))
        return false;
    const struct gpu *gpu = &machine->gpus[g], *next = gpu + 1;
    return gpu->index != UNKNOWN && next->index == gpu->index + 1 && gpu->mig_index == UNKNOWN &&
           next->mig_index == UNKNOWN;
}

struct word gpuset_text(const struct machine *machine, gpuset set)
{
    struct word word = {""};
    for_each_gpu(g, set) {
        bool follows = continues_run(machine, set, g - 1);
        if (follows && continues_run(machine, set, g))
            continue;
        if (strlen(word.text) > sizeof word.text - 20) {
            text_append(word.text, sizeof word.text, "...");
            return word;
        }
        const char *joint = follows && continues_run(machine, set, g - 2) ? "-" : ",";
        text_append(word.text, sizeof word.text, "%s%s", word.text[0] ? joint : "",
                    gpu_number(&machine->gpus[g]).text);
    }
    return word;
}
