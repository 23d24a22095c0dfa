/* Reads a machine description: one setting a line, later lines overriding earlier ones. */
#include "machine.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\r\n"

struct word {
    const char *text;
    int value;
};

static const struct word WORDS[] = {
    {"none", 0},
    {"no", 0},
    {"yes", 1},
    {"measured", 1},
    {"hang", HANG},
    {"default", MODE_DEFAULT},
    {"prohibited", MODE_PROHIBITED},
    {"exclusive", MODE_EXCLUSIVE},
    {"compute", LIST_COMPUTE},
    {"graphics", LIST_GRAPHICS},
    {"both", LIST_COMPUTE | LIST_GRAPHICS},
    {"empty", CONTAINER_EMPTY},
    {"host-pids", CONTAINER_HOST_PIDS},
    {"own-unsized", CONTAINER_OWN_UNSIZED},
    {"own", CONTAINER_OWN},
    {NULL, 0},
};

static const struct word ANCESTORS[] = {
    {"X", 0},    {"BOARD", 0}, {"PIX", 10}, {"PXB", 20},
    {"PHB", 30}, {"NODE", 40}, {"SYS", 50}, {NULL, 0},
};

/* The settings that are one number, with where each is kept. */
static const struct word MACHINE_NUMBERS[] = {
    {"gpus", offsetof(struct machine, gpu_count)},
    {"linger", offsetof(struct machine, linger_ms)},
    {"costs", offsetof(struct machine, measured_costs)},
    {"container", offsetof(struct machine, container)},
    {"wsl", offsetof(struct machine, wsl)},
    {"pid-namespace", offsetof(struct machine, pid_namespace)},
    {NULL, 0},
};

static const struct word GPU_NUMBERS[] = {
    {"minor", offsetof(struct gpu, minor)},
    {"memory", offsetof(struct gpu, memory_mib)},
    {"reserve", offsetof(struct gpu, reserve_mib)},
    {"used", offsetof(struct gpu, used_mib)},
    {"speed", offsetof(struct gpu, speed)},
    {"cores", offsetof(struct gpu, cores)},
    {"clock", offsetof(struct gpu, clock_mhz)},
    {"numa", offsetof(struct gpu, numa)},
    {"utilisation", offsetof(struct gpu, utilisation)},
    {"nvswitch", offsetof(struct gpu, nvswitch)},
    {"lost", offsetof(struct gpu, lost)},
    {"mode", offsetof(struct gpu, mode)},
    {"unified", offsetof(struct gpu, unified)},
    {"ecc-errors", offsetof(struct gpu, ecc_errors)},
    {"remapping-failed", offsetof(struct gpu, remapping_failed)},
    {"numa-node", offsetof(struct gpu, is_numa_node)},
    {"hide-process-memory", offsetof(struct gpu, hides_process_memory)},
    {NULL, 0},
};

static const struct word *find(const struct word *words, const char *text)
{
    for (; words->text; words++)
        if (!strcmp(words->text, text))
            return words;
    return NULL;
}

static char *next_word(char **rest)
{
    char *word = *rest + strspn(*rest, BLANKS);
    char *end = word + strcspn(word, BLANKS);
    *rest = end + strspn(end, BLANKS);
    *end = '\0';
    return word;
}

static bool next_number(char **rest, long long *number)
{
    char *text = next_word(rest), *end;
    const struct word *word = find(WORDS, text);
    *number = strtoll(text, &end, 10);
    if (word)
        *number = word->value;
    return word || (end != text && !*end);
}

static bool copy_text(char to[TEXT_SIZE], const char *text)
{
    return *text && snprintf(to, TEXT_SIZE, "%s", text) < TEXT_SIZE;
}

bool parse_list(const char *text, unsigned long *bits, int limit)
{
    bool all = !strcmp(text, "all");
    while (*text) {
        char *end;
        long first = strtol(text, &end, 10);
        long last = all ? limit - 1 : *end == '-' ? strtol(end + 1, &end, 10) : first;
        if ((end == text && !all) || first < 0 || last >= limit)
            return false;
        for (long i = first; i <= last; i++)
            bits[i / WORD_BITS] |= 1UL << (i % WORD_BITS);
        text = all ? "" : end + (*end == ',');
    }
    return true;
}

static bool set_pci(struct gpu *gpu, char *text)
{
    gpu->pci = 0;
    do
        gpu->pci = gpu->pci << 8 | (unsigned)strtoul(text, &text, 16);
    while (*text++ == ':');
    return text[-1] == '.';
}

static bool set_cc(struct gpu *gpu, char *text)
{
    gpu->cc_major = (int)strtol(text, &text, 10);
    if (*text != '.')
        return false;
    gpu->cc_minor = (int)strtol(text + 1, &text, 10);
    return !*text;
}

static bool set_links(struct gpu *gpu, char *rest)
{
    for (int peer = 0; *rest && peer < MAX_GPUS; peer++) {
        const char *link = next_word(&rest);
        const struct word *ancestor = find(ANCESTORS, link);
        gpu->ancestors[peer] = ancestor ? ancestor->value : -1;
        gpu->nvlinks[peer] = strncmp(link, "NV", 2) ? 0 : (int)strtol(link + 2, NULL, 10);
        if (!ancestor && !gpu->nvlinks[peer])
            return false;
    }
    return !*rest;
}

static bool set_mig(struct gpu *gpu, char *rest)
{
    memset(gpu->instances, 0, sizeof gpu->instances);
    gpu->mig = strcmp(rest, "none") != 0;
    for (int i = 0; gpu->mig && *rest; i++) {
        char *memory = next_word(&rest);
        const char *profile = strsep(&memory, ":");
        if (!strcmp(profile, "-"))
            continue;
        if (i > 0 && i < MAX_INSTANCES && !strcmp(profile, "+")) {
            gpu->instances[i] = gpu->instances[i - 1];
            continue;
        }
        if (i >= MAX_INSTANCES || !memory || !copy_text(gpu->instances[i].profile, profile) ||
            !next_number(&memory, &gpu->instances[i].memory_mib))
            return false;
        gpu->instances[i].gpu_instance = i;
    }
    return true;
}

static bool add_processes(struct gpu *gpu, char *rest)
{
    long long lists, pid, mib, count = 1;
    if (!next_number(&rest, &lists))
        return false;
    if (!lists) {
        gpu->fake_count = 0;
        return true;
    }
    if (!next_number(&rest, &pid) || !next_number(&rest, &mib) ||
        (*rest && !next_number(&rest, &count)) || gpu->fake_count == COUNT(gpu->fakes))
        return false;
    gpu->fakes[gpu->fake_count++] =
        (struct fake_processes){(int)lists, (int)pid, (int)count, mib < 0 ? -1 : mib * MIB};
    return true;
}

static bool add_rule(struct machine *machine, int gpu, const char *key, char *rest)
{
    struct rule rule = {.gpu = gpu, .is_delay = !strcmp(key, "delay")};
    long long value;
    if ((!rule.is_delay && strcmp(key, "fault") != 0) || !copy_text(rule.call, next_word(&rest)) ||
        !next_number(&rest, &value))
        return false;
    rule.value = (int)value;
    struct rule *rules = reallocarray(machine->rules, (size_t)machine->rule_count + 1, sizeof rule);
    if (!rules)
        return false;
    machine->rules = rules;
    rules[machine->rule_count++] = rule;
    return true;
}

static bool set_number(void *base, const struct word *field, char *rest)
{
    return next_number(&rest, (void *)((char *)base + field->value)) && !*rest;
}

static bool set_on_gpu(struct machine *machine, int index, char *rest)
{
    struct gpu *gpu = &machine->gpus[index];
    const char *key = next_word(&rest);
    const struct word *field = find(GPU_NUMBERS, key);
    if (field)
        return set_number(gpu, field, rest);
    if (!strcmp(key, "name"))
        return copy_text(gpu->name, rest);
    if (!strcmp(key, "uuid"))
        return strlen(rest) == 40 && copy_text(gpu->uuid, rest);
    if (!strcmp(key, "pci"))
        return set_pci(gpu, rest);
    if (!strcmp(key, "cc"))
        return set_cc(gpu, rest);
    if (!strcmp(key, "cpus"))
        return parse_list(rest, memset(gpu->cpus, 0, sizeof gpu->cpus), MAX_CPUS);
    if (!strcmp(key, "links"))
        return set_links(gpu, rest);
    if (!strcmp(key, "mig"))
        return set_mig(gpu, rest);
    if (!strcmp(key, "process"))
        return add_processes(gpu, rest);
    return add_rule(machine, index, key, rest);
}

static bool set_on_gpus(struct machine *machine, char *rest)
{
    unsigned long chosen = 0;
    bool ok = parse_list(next_word(&rest), &chosen, MAX_GPUS);
    for (int i = 0; ok && i < MAX_GPUS; i++) {
        char copy[256];
        if (chosen >> i & 1)
            ok = snprintf(copy, sizeof copy, "%s", rest) < COUNT(copy) &&
                 set_on_gpu(machine, i, copy);
    }
    return ok;
}

static bool apply_line(struct machine *machine, char *rest)
{
    size_t length = strcspn(rest, "#");
    while (length && strchr(BLANKS, rest[length - 1]))
        length--;
    rest[length] = '\0';

    const char *key = next_word(&rest);
    const struct word *field = find(MACHINE_NUMBERS, key);
    if (field)
        return set_number(machine, field, rest) && machine->gpu_count <= MAX_GPUS;
    if (!strcmp(key, "gpu"))
        return set_on_gpus(machine, rest);
    if (!strcmp(key, "driver"))
        return copy_text(machine->driver, rest);
    return !*key || add_rule(machine, NO_GPU, key, rest);
}

static void set_defaults(struct gpu *gpu, unsigned index)
{
    *gpu = (struct gpu){
        .name = "NVIDIA H100 80GB HBM3",
        .pci = (0x1b + 0x20 * index) << 8, /* the ninth GPU starts a second domain */
        .minor = index,
        .memory_mib = 81559,
        .reserve_mib = 480,
        .cores = 16896,
        .clock_mhz = 1980,
        .cc_major = 9,
    };
    memset(gpu->ancestors, -1, sizeof gpu->ancestors);
    /* The zero byte catches code that treats a binary UUID as a string. */
    snprintf(gpu->uuid, sizeof gpu->uuid, "GPU-%08x-00c4-4e1f-9ab2-5d7e3c61f8%02x",
             0x9e3779b1U * (index + 1), index);
}

struct machine *description_read(FILE *file)
{
    struct machine *machine = calloc(1, sizeof *machine);
    if (!machine)
        die("cannot read the description", "out of memory");
    copy_text(machine->driver, "580.65.06");
    for (unsigned i = 0; i < MAX_GPUS; i++)
        set_defaults(&machine->gpus[i], i);

    char line[512], words[sizeof line];
    while (fgets(line, sizeof line, file))
        if (!apply_line(machine, memcpy(words, line, sizeof line)))
            die("bad line in the description", line);
    return machine;
}
