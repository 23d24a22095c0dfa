#include "hook/copiers.h"

#include "base/clock.h"
#include "os/child.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#define MOST_THREADS 14
#define PIECE_BYTES ((size_t)64 << 10)
#define SMALLEST_SHARED_BYTES (512 << 10)
#define FAULT_BYTES (2 * MIB)
#define SMALL_PAGE_BYTES 4096
/* After so long with nothing to do, as while the driver waits for memory, they sleep between looks.
 */
#define LONGEST_SPIN_NS (2 * MILLISECOND)
#define NAP_US 200
/* Work in numbered pieces. A thread takes one by counting `left` down, and only then reads the
 * rest, which does not change until `unfinished` is zero. */
struct work {
    _Alignas(64) atomic_long left;
    _Alignas(64) atomic_long unfinished;
    _Alignas(64) char *to;
    const char *from;
    size_t size;
    long count;
};

static struct work copying, faulting;
static pthread_mutex_t copying_mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_running;
static atomic_int thread_count;

static void post(struct work *work, char *to, const char *from, size_t size, size_t piece_size)
{
    work->to = to;
    work->from = from;
    work->size = size;
    work->count = (long)howmany(size, piece_size);
    work->unfinished = work->count;
    work->left = work->count;
}

/* The number of the next piece, or -1. */
static long take_piece(struct work *work)
{
    long left = work->left;
    while (left > 0 && !atomic_compare_exchange_weak(&work->left, &left, left - 1))
        continue;
    return left > 0 ? work->count - left : -1;
}

static void await(struct work *work)
{
    for (int spins = 0; work->unfinished; spins++)
        if (spins > 10000)
            sched_yield();
}

static bool copy_piece(void)
{
    long piece = take_piece(&copying);
    if (piece < 0)
        return false;
    size_t offset = (size_t)piece * PIECE_BYTES;
    memcpy(copying.to + offset, copying.from + offset, MIN(PIECE_BYTES, copying.size - offset));
    copying.unfinished--;
    return true;
}

static bool fault_piece(void)
{
    long piece = take_piece(&faulting);
    if (piece < 0)
        return false;
    size_t offset = (size_t)piece * FAULT_BYTES, end = MIN(offset + FAULT_BYTES, faulting.size);
    /* A write that changes nothing, since the copy may have got there first. */
    for (; offset < end; offset += SMALL_PAGE_BYTES)
        __atomic_fetch_or((volatile char *)&faulting.to[offset], 0, __ATOMIC_RELAXED);
    faulting.unfinished--;
    return true;
}

static void *help(void *unused)
{
    for (int64_t worked_ns = now_ns(); is_running;) {
        if (copy_piece() || fault_piece())
            worked_ns = now_ns();
        else if (now_ns() - worked_ns > LONGEST_SPIN_NS)
            usleep(NAP_US);
    }
    thread_count--;
    return unused;
}

void copiers_start(void)
{
    cpu_set_t cpus;
    int count = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) * 7 / 8 : 0;
    is_running = true;
    for (int i = 0; i < MIN(count, MOST_THREADS); i++)
        thread_count += thread_start(help, NULL);
}

void copiers_stop(void)
{
    copiers_fault_in(NULL, 0);
    is_running = false;
    while (thread_count)
        usleep(NAP_US);
}

void *copiers_copy(void *to, const void *from, size_t size)
{
    if (size < SMALLEST_SHARED_BYTES || pthread_mutex_trylock(&copying_mutex) != 0)
        return memcpy(to, from, size);
    post(&copying, to, from, size, PIECE_BYTES);
    while (copy_piece())
        continue;
    await(&copying);
    pthread_mutex_unlock(&copying_mutex);
    return to;
}

void copiers_fault_in(char *start, size_t size)
{
    faulting.unfinished -= atomic_exchange(&faulting.left, 0);
    await(&faulting);
    post(&faulting, start, NULL, size, FAULT_BYTES);
}
