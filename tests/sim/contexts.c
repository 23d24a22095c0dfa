/*
 * Contexts are slots in the mapped file SIM_DIR/contexts. A slot's owner holds a POSIX lock on the
 * byte with the slot's number: the kernel drops it at any death, a forked child does not inherit
 * it, and asking about it gives the owner's PID as the asker's namespace numbers it.
 * Readers take no lock. Writers take turns, so that two cannot both have the last of the memory.
 */
#include "contexts.h"
#include "cuda.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    WRITERS_BYTE = MAX_CONTEXTS
};

struct context {
    /* 0: empty. Positive: when it was opened. Negative: when its owner was first seen dead. */
    atomic_llong state_ns;
    atomic_llong bytes;
    atomic_int device, lists, pid;
};

static struct {
    atomic_int used_slots;
    struct context slots[MAX_CONTEXTS];
} * table;

static int table_fd;

static void map_table(void)
{
    /* Never closed: that would drop the locks that the other library holds in this process. */
    table_fd = open_shared("contexts", O_RDWR);
    if (lseek(table_fd, 0, SEEK_END) == 0 && ftruncate(table_fd, sizeof *table))
        die("cannot size the table of contexts", strerror(errno));
    table = mmap(NULL, sizeof *table, PROT_READ | PROT_WRITE, MAP_SHARED, table_fd, 0);
    if (table == MAP_FAILED)
        die("cannot map the table of contexts", strerror(errno));
}

/* Once in each process, since a forked child may have closed its parent's descriptors. */
static void attach(void)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static atomic_int attached_pid;
    if (attached_pid == getpid())
        return;
    pthread_mutex_lock(&mutex);
    if (attached_pid != getpid())
        map_table();
    attached_pid = getpid();
    pthread_mutex_unlock(&mutex);
}

static bool lock_byte(long byte, int command, short type)
{
    struct flock lock = {.l_type = type, .l_start = byte, .l_len = 1};
    int result;
    do
        result = fcntl(table_fd, command, &lock);
    while (result < 0 && errno == EINTR);
    return result == 0;
}

/* Whether a slot still takes memory. Empties it once its owner has been dead for long enough. */
static bool is_present(const struct machine *machine, struct context *slot, int *local_pid)
{
    long long state = slot->state_ns;
    if (state > 0) {
        /* The OFD form of the question also sees this process's own locks. */
        struct flock lock = {.l_type = F_WRLCK, .l_start = slot - table->slots, .l_len = 1};
        if (fcntl(table_fd, F_OFD_GETLK, &lock) || lock.l_type != F_UNLCK) {
            if (lock.l_pid > 0 && lock.l_pid != slot->pid && machine_shows_processes(machine))
                slot->pid = lock.l_pid;
            *local_pid = lock.l_type != F_UNLCK && lock.l_pid > 0 ? lock.l_pid : 0;
            return true;
        }
        atomic_compare_exchange_strong(&slot->state_ns, &state, -now_ns());
        state = slot->state_ns;
    }
    if (state < 0 && now_ns() + state >= machine->linger_ms * 1000000)
        atomic_compare_exchange_strong(&slot->state_ns, &state, 0);
    return slot->state_ns != 0;
}

void contexts_visit(const struct machine *machine, int device,
                    void (*visit)(const struct process *process, void *data), void *data)
{
    const struct gpu *gpu = &machine->gpus[device / PARTS];
    for (int i = 0; device % PARTS == 0 && i < gpu->fake_count; i++) {
        const struct fake_processes *fake = &gpu->fakes[i];
        for (int n = 0; n < fake->count; n++)
            visit(&(struct process){fake->first_pid + n, fake->lists, fake->each_bytes, 0}, data);
    }
    attach();
    for (int i = 0; i < table->used_slots; i++) {
        struct context *slot = &table->slots[i];
        int local_pid = 0;
        if (slot->device == device && is_present(machine, slot, &local_pid) &&
            slot->device == device)
            visit(&(struct process){slot->pid, slot->lists, slot->bytes, local_pid}, data);
    }
}

static void subtract_bytes(const struct process *process, void *free_bytes)
{
    if (process->bytes > 0)
        *(long long *)free_bytes -= process->bytes;
}

long long contexts_free_bytes(const struct machine *machine, int device)
{
    long long bytes = device_total_bytes(machine, device) - device_reserve_bytes(machine, device);
    if (device % PARTS == 0)
        bytes -= machine->gpus[device / PARTS].used_mib * MIB;
    for (int other = device / PARTS * PARTS; other < (device / PARTS + 1) * PARTS; other++)
        if (device_memory_owner(machine, other) == device_memory_owner(machine, device) &&
            (other == device || device % PARTS))
            contexts_visit(machine, other, subtract_bytes, &bytes);
    return bytes > 0 ? bytes : 0;
}

static void collect_lists(const struct process *process, void *lists)
{
    *(int *)lists |= process->lists;
}

static bool mode_allows(const struct machine *machine, int device, int lists)
{
    long long mode = machine->gpus[device / PARTS].mode;
    /* MPS clients work through their server, which counts as the one process. */
    if (mode != MODE_EXCLUSIVE || lists & LIST_MPS)
        return mode != MODE_PROHIBITED;
    int present = 0;
    contexts_visit(machine, device, collect_lists, &present);
    return !(present & LIST_COMPUTE);
}

static struct context *take_slot(void)
{
    for (int i = 0; i < MAX_CONTEXTS; i++) {
        if (table->slots[i].state_ns || !lock_byte(i, F_SETLK, F_WRLCK))
            continue;
        if (table->used_slots <= i)
            table->used_slots = i + 1;
        return &table->slots[i];
    }
    return NULL;
}

int context_open(const struct machine *machine, int device, int lists, long long bytes,
                 struct context **opened)
{
    attach();
    lock_byte(WRITERS_BYTE, F_SETLKW, F_WRLCK);
    bool allowed = mode_allows(machine, device, lists);
    bool fits = allowed && contexts_free_bytes(machine, device) >= bytes;
    struct context *slot = fits ? take_slot() : NULL;
    if (slot) {
        slot->device = device;
        slot->lists = lists;
        slot->bytes = bytes;
        slot->pid = machine_shows_processes(machine) ? getpid() : 0;
        slot->state_ns = now_ns();
    }
    lock_byte(WRITERS_BYTE, F_SETLK, F_UNLCK);
    *opened = slot;
    if (!allowed)
        return CUDA_DEVICE_UNAVAILABLE;
    return slot ? 0 : CUDA_OUT_OF_MEMORY;
}

int context_grow(const struct machine *machine, struct context *context, long long bytes)
{
    lock_byte(WRITERS_BYTE, F_SETLKW, F_WRLCK);
    bool fits = contexts_free_bytes(machine, context->device) >= bytes;
    if (fits)
        context->bytes += bytes;
    lock_byte(WRITERS_BYTE, F_SETLK, F_UNLCK);
    return fits ? 0 : CUDA_OUT_OF_MEMORY;
}

void context_close(struct context *context)
{
    context->state_ns = 0;
    lock_byte(context - table->slots, F_SETLK, F_UNLCK);
}
