#include "hook/activity.h"

#include "hook/imports.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/syscall.h>

#define MOST_MUTEXES 64

typedef int lock_function(pthread_rwlock_t *lock);
typedef int mutex_function(pthread_mutex_t *mutex);

static lock_function *next_rdlock = pthread_rwlock_rdlock, *next_wrlock = pthread_rwlock_wrlock;
static atomic_bool is_active;
static _Atomic pid_t ignored[2];

static mutex_function *next_lock = pthread_mutex_lock, *next_unlock = pthread_mutex_unlock;
static pthread_mutex_t *_Atomic held[MOST_MUTEXES];

bool activity_is_ignored(void)
{
    pid_t thread = (pid_t)syscall(SYS_gettid);
    return thread == ignored[0] || thread == ignored[1];
}

void activity_note(void)
{
    if (!atomic_load_explicit(&is_active, memory_order_relaxed) && !activity_is_ignored())
        is_active = true;
}

static int hooked_rdlock(pthread_rwlock_t *lock)
{
    activity_note();
    return next_rdlock(lock);
}

static int hooked_wrlock(pthread_rwlock_t *lock)
{
    activity_note();
    return next_wrlock(lock);
}

bool activity_watch(void)
{
    imports_replace("pthread_rwlock_wrlock", hooked_wrlock, &next_wrlock);
    return imports_replace("pthread_rwlock_rdlock", hooked_rdlock, &next_rdlock);
}

void activity_ignore(pid_t parker, pid_t restorer)
{
    ignored[0] = parker;
    ignored[1] = restorer;
}

static void replace_held(pthread_mutex_t *from, pthread_mutex_t *to)
{
    for (int i = 0; i < MOST_MUTEXES; i++)
        if (held[i] == from &&
            atomic_compare_exchange_strong(&held[i], &(pthread_mutex_t *){from}, to))
            return;
}

static int hooked_lock(pthread_mutex_t *mutex)
{
    int error = next_lock(mutex);
    if (!error && activity_is_ignored())
        replace_held(NULL, mutex);
    return error;
}

static int hooked_unlock(pthread_mutex_t *mutex)
{
    replace_held(mutex, NULL);
    return next_unlock(mutex);
}

void activity_track_mutexes(bool tracks)
{
    void *replaced;
    imports_replace("pthread_mutex_unlock", tracks ? hooked_unlock : next_unlock,
                    tracks ? (void *)&next_unlock : &replaced);
    imports_replace("pthread_mutex_lock", tracks ? hooked_lock : next_lock,
                    tracks ? (void *)&next_lock : &replaced);
}

void activity_forget_mutexes(void)
{
    for (int i = 0; i < MOST_MUTEXES; i++)
        held[i] = NULL;
}

bool activity_take(void)
{
    bool is_awaited = false;
    /* The C library marks a mutex with 2 once a thread waits for it. */
    for (int i = 0; i < MOST_MUTEXES; i++)
        is_awaited |= held[i] && __atomic_load_n(&held[i]->__data.__lock, __ATOMIC_RELAXED) == 2;
    return atomic_exchange(&is_active, false) || is_awaited;
}
