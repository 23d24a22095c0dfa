#include "driver/nvml_merge.h"

#include <stddef.h>

/* A reading in the making. */
struct draft {
    struct machine machine;
    struct use *uses;
    struct process *processes;
    int use_count, process_count;
};

static int find_process(const struct draft *draft, pid_t pid)
{
    for (int i = 0; i < draft->process_count; i++)
        if (draft->processes[i].pid == pid)
            return i;
    return -1;
}

/* Adds a process and its ancestors. Returns its place, or -1 if there is no room. */
static int add_lineage(struct draft *draft, pid_t pid)
{
    int first = find_process(draft, pid);
    if (first >= 0)
        return first;
    first = draft->process_count;
    while (draft->process_count < MAX_PROCESSES) {
        struct process process = proc_describe(pid);
        pid = process.parent_pid;
        int known = find_process(draft, pid);
        bool is_last = pid <= 0 || known >= 0;
        process.parent = is_last ? known : draft->process_count + 1;
        draft->processes[draft->process_count++] = process;
        if (is_last)
            return first;
    }
    return -1;
}

static int add_use(struct draft *draft, struct use use, struct gpulease_error *error)
{
    if (!draft->uses) {
        draft->uses = malloc(MAX_USES * sizeof *draft->uses);
        draft->processes = malloc(MAX_PROCESSES * sizeof *draft->processes);
        draft->use_count = draft->process_count = 0;
    }
    if (!draft->uses || !draft->processes)
        return fail_memory(error);
    int before = draft->process_count;
    use.process = add_lineage(draft, use.process);
    if (use.process < 0 || draft->use_count == MAX_USES)
        return fail(error, GPULEASE_DRIVER, "more than %d processes use the GPUs", MAX_USES);
    /* A process can be in several lists, with the same memory in each. */
    for (int i = 0; i < draft->use_count && use.process < before; i++) {
        if (draft->uses[i].gpu == use.gpu && draft->uses[i].process == use.process) {
            draft->uses[i].draws |= use.draws;
            return 0;
        }
    }
    draft->uses[draft->use_count++] = use;
    return 0;
}

static int add_card(struct draft *draft, const struct card *card, struct gpulease_error *error)
{
    int first = draft->machine.count, result = card->is_out_of_memory ? fail_memory(error) : 0;
    for (int g = 0; g < card->count; g++) {
        draft->machine.gpus[first + g] = card->gpus[g];
        draft->machine.gpus[first + g].siblings <<= first;
    }
    draft->machine.count += card->count;
    for (int u = 0; u < card->use_count && result == 0; u++) {
        struct use use = card->uses[u];
        use.gpu += first;
        result = add_use(draft, use, error);
    }
    return result;
}

static void add_silent(struct machine *machine, int index, const struct gpu *earlier)
{
    struct gpu *gpu = &machine->gpus[machine->count++];
    gpu_init(gpu);
    if (earlier)
        memcpy(gpu, earlier, offsetof(struct gpu, error));
    gpu->index = index;
    gpu->error = NVML_TIMEOUT;
    gpu->fault = FAULT_SILENT;
}

/* The earlier GPUs of a card. Indices mean the same only while there are as many cards. */
static gpuset find_earlier(const struct machine *earlier, int index, int card_count)
{
    gpuset found = 0;
    if (earlier->count && earlier->gpus[earlier->count - 1].index == card_count - 1)
        for (int g = 0; g < earlier->count; g++)
            found |= earlier->gpus[g].index == index ? gpuset_of(g) : 0;
    return found;
}

static int fill(struct draft *draft, struct card *const *cards, int count,
                const struct machine *earlier, struct gpulease_error *error)
{
    int result = 0;
    for (int i = 0; i < count && result == 0; i++) {
        gpuset known = cards[i] ? 0 : find_earlier(earlier, i, count);
        int added = cards[i] ? cards[i]->count : MAX(gpuset_count(known), 1);
        if (draft->machine.count + added > MAX_GPUS)
            return fail(error, GPULEASE_DRIVER, TOO_MANY_GPUS, MAX_GPUS);
        if (cards[i])
            result = add_card(draft, cards[i], error);
        else if (!known)
            add_silent(&draft->machine, i, NULL);
        for_each_gpu(g, known)
            add_silent(&draft->machine, i, &earlier->gpus[g]);
    }
    return result;
}

int cards_merge(struct card *const *cards, int count, const struct machine *earlier,
                struct reading **reading, struct gpulease_error *error)
{
    struct gpu gpus[MAX_GPUS];
    struct draft draft = {.machine.gpus = gpus};
    int result = fill(&draft, cards, count, earlier, error);
    auto_free struct use *uses = draft.uses;
    auto_free struct process *processes = draft.processes;
    if (result < 0)
        return result;

    struct reading head = {.gpu_count = draft.machine.count,
                           .use_count = draft.use_count,
                           .process_count = draft.process_count};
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
