/* The stand-in's checkpoint calls, with the real ones' ways of losing a process. */
#include "cuda.h"
#include "job_log.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The image stands for all the memory, and is large enough for a hook to take an interest. */
#define IMAGE_BYTES (34 * MIB)
#define PAGE_BYTES 4096
#define STAGING_BYTES (2 * MIB)

static enum {
    RUNNING,
    LOCKED,
    CHECKPOINTED,
    LOST
} state;
static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
/* NVML waits for this, through none of libcuda's imports. */
EXPORT pthread_mutex_t simNvmlMutex = PTHREAD_MUTEX_INITIALIZER;
/* Where a GPU would note its progress. It cannot be read while the process is checkpointed. */
static _Alignas(PAGE_BYTES) volatile char progress[PAGE_BYTES];
static char *image;
static char staging[STAGING_BYTES];
/* Through an import, as the real driver's copies go. */
static void *(*volatile copy)(void *to, const void *from, size_t size) = memcpy;

void checkpoint_pass_gate(void)
{
    pthread_rwlock_rdlock(&gate);
    pthread_rwlock_unlock(&gate);
}

/* Like the real one, it takes no lock. */
EXPORT int cuStreamQuery(void *stream)
{
    return stream ? CUDA_INVALID_VALUE : progress[0];
}

/* Tells the checker of double bookings when the process is away from its GPU. */
static void log_event(const char *event)
{
    /* It is never closed, since that would drop the locks that simjob has on the file. */
    static int log = -1;
    log = log < 0 ? open_shared("jobs.log", O_WRONLY | O_APPEND) : log;
    dprintf(log, "{\"event\":\"%s\",\"pid\":%d,\"tag\":%u,\"ns\":%lld}\n", event, getpid(),
            process_tag(), now_ns());
}

static int enter(const char *call, int pid, int expected)
{
    if (strtol(machine_get()->driver, NULL, 10) < 570)
        return CUDA_NOT_SUPPORTED;
    if (pid != getpid() || !cuda_describe().has_started)
        return CUDA_NOT_INITIALIZED;
    if (state == LOST)
        return CUDA_OPERATING_SYSTEM;
    return (int)state == expected ? machine_fault(call, NO_GPU) : CUDA_ILLEGAL_STATE;
}

EXPORT int cuCheckpointProcessGetRestoreThreadId(int pid, int *thread)
{
    *thread = 0;
    return enter(__func__, pid, (int)state);
}

EXPORT int cuCheckpointProcessLock(int pid, const unsigned *timeout_ms)
{
    int error = enter(__func__, pid, RUNNING);
    if (error || cuda_describe().under_mps)
        return error ? error : CUDA_NOT_SUPPORTED;
    long long deadline_ns = now_ns() + *timeout_ms * 1000000LL;
    pthread_rwlock_wrlock(&gate);
    while (now_ns() < cuda_describe().busy_until_ns && now_ns() < deadline_ns)
        sleep_us(1000);
    if (now_ns() < cuda_describe().busy_until_ns || !cuda_exclude(deadline_ns)) {
        pthread_rwlock_unlock(&gate);
        return CUDA_NOT_READY;
    }
    state = LOCKED;
    return 0;
}

EXPORT int cuCheckpointProcessCheckpoint(int pid)
{
    int error = enter(__func__, pid, LOCKED);
    if (error || cuda_describe().has_managed)
        return error ? error : CUDA_NOT_SUPPORTED;
    image = mmap(NULL, IMAGE_BYTES, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (image == MAP_FAILED)
        return CUDA_OUT_OF_MEMORY;
    for (long long at = 0; at < IMAGE_BYTES; at += STAGING_BYTES)
        copy(image + at, memset(staging, (int)(at / MIB) + 1, STAGING_BYTES), STAGING_BYTES);
    machine_spend(machine_get(), cuda_describe().bytes / 15000);
    pthread_mutex_lock(&simNvmlMutex);
    mprotect((void *)progress, PAGE_BYTES, PROT_NONE);
    log_event("checkpointed");
    cuda_evict();
    state = CHECKPOINTED;
    return 0;
}

static bool is_image_intact(void)
{
    bool is_intact = true;
    for (long long at = 0; at < IMAGE_BYTES; at += STAGING_BYTES) {
        copy(staging, image + at, STAGING_BYTES);
        is_intact &=
            staging[0] == at / MIB + 1 && memcmp(staging, staging + 1, STAGING_BYTES - 1) == 0;
    }
    return is_intact;
}

EXPORT int cuCheckpointProcessRestore(int pid)
{
    int error = enter(__func__, pid, CHECKPOINTED);
    if (error)
        return error;
    state = LOST;
    if (cuda_describe().has_imported || !is_image_intact())
        return CUDA_OPERATING_SYSTEM;
    log_event("restoring");
    if (!cuda_reload())
        return CUDA_OUT_OF_MEMORY;
    munmap(image, IMAGE_BYTES);
    mprotect((void *)progress, PAGE_BYTES, PROT_READ | PROT_WRITE);
    pthread_mutex_unlock(&simNvmlMutex);
    machine_spend(machine_get(), cuda_describe().bytes / 15000);
    state = LOCKED;
    return 0;
}

EXPORT int cuCheckpointProcessUnlock(int pid)
{
    int error = enter(__func__, pid, LOCKED);
    if (error)
        return error;
    state = RUNNING;
    cuda_admit();
    pthread_rwlock_unlock(&gate);
    return 0;
}
