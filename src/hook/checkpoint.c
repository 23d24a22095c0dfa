#include "hook/checkpoint.h"

#include "base/clock.h"
#include "hook/activity.h"
#include "hook/gate.h"
#include "hook/image.h"
#include "hook/imports.h"
#include "hook/restoring.h"

#include <sys/syscall.h>

#define FIRST_VERSION 12080 /* driver 570 */

/* Each of the four calls takes such a block, and only locking reads it. */
struct arguments {
    uint64_t timeout_ms;
    uint64_t reserved[7];
};

typedef int checkpoint_function(int pid, struct arguments *arguments);

static checkpoint_function *lock, *save, *restore, *unlock;
static int (*get_restorer)(int pid, int *thread);

bool checkpoint_load(void)
{
    lock = libcuda_function("cuCheckpointProcessLock");
    save = libcuda_function("cuCheckpointProcessCheckpoint");
    restore = libcuda_function("cuCheckpointProcessRestore");
    unlock = libcuda_function("cuCheckpointProcessUnlock");
    get_restorer = libcuda_function("cuCheckpointProcessGetRestoreThreadId");
    return libcuda_version() >= FIRST_VERSION && lock && save && restore && unlock && get_restorer;
}

int checkpoint_lock(int64_t timeout_ns)
{
    int self = (int)syscall(SYS_gettid), restorer = 0;
    activity_ignore(self, 0);
    int error = get_restorer(getpid(), &restorer);
    activity_ignore(self, restorer);
    activity_track_mutexes(true);
    error =
        error ? error : lock(getpid(), &(struct arguments){(uint64_t)(timeout_ns / MILLISECOND)});
    activity_track_mutexes(false);
    return error;
}

int checkpoint_save(void)
{
    gate_close();
    image_begin();
    activity_track_mutexes(true);
    int error = save(getpid(), &(struct arguments){0});
    activity_track_mutexes(false);
    image_end();
    if (error)
        gate_open();
    return error;
}

int checkpoint_restore(void)
{
    activity_forget_mutexes();
    restoring_set(true);
    image_begin();
    int error = restore(getpid(), &(struct arguments){0});
    image_end();
    restoring_set(false);
    gate_open();
    return error;
}

int checkpoint_unlock(void)
{
    activity_forget_mutexes();
    return unlock(getpid(), &(struct arguments){0});
}
