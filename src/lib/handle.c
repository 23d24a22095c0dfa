#include "lib/handle.h"

#include "lease/held.h"

#include <signal.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct gpulease *held;

static void forget_parent(void)
{
    pthread_mutex_init(&mutex, NULL);
    held = NULL;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_parent);
}

/* Only the history is written. The lease itself must last until the process and its children are
 * really gone, which the kernel sees to. */
__attribute__((destructor)) static void log_at_exit(void)
{
    if (pthread_mutex_trylock(&mutex) != 0)
        return;
    for (struct gpulease *handle = held; handle; handle = handle->next)
        lease_log(handle->lease, &(struct outcome){.kind = OUTCOME_RELEASED});
    pthread_mutex_unlock(&mutex);
}

int handle_new(struct lease *lease, enum lease_purpose purpose, struct gpulease **handle,
               struct gpulease_error *error)
{
    *handle = malloc(sizeof **handle);
    if (!*handle) {
        lease_end(lease, NULL);
        return fail_memory(error);
    }
    **handle = (struct gpulease){lease, getpid(), pthread_self(), .purpose = purpose};
    return 0;
}

/* With no keeper to end the job, the kernel's timers do. */
static bool start_timer(struct gpulease *handle, int signal, int64_t at_ns)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = signal};
    timer_t *timer = &handle->timers[handle->timer_count];
    if (timer_create(CLOCK_MONOTONIC, &event, timer) < 0)
        return false;
    handle->timer_count++;
    return timer_settime(*timer, TIMER_ABSTIME,
                         &(struct itimerspec){.it_value = to_timespec(at_ns)}, NULL) == 0;
}

int handle_adopt(struct gpulease *handle, struct gpulease_error *error)
{
    int64_t ends_ns = lease_grant(handle->lease)->ends_ns;
    if (ends_ns != NEVER && !(start_timer(handle, SIGTERM, ends_ns) &&
                              start_timer(handle, SIGKILL, ends_ns + GRACE_NS)))
        return fail(error, GPULEASE_SYSTEM,
                    "cannot set a timer for the time limit: %m; see `ulimit -i`");
    pthread_mutex_lock(&mutex);
    handle->next = held;
    held = handle;
    pthread_mutex_unlock(&mutex);
    return 0;
}

void handle_disown(struct gpulease *handle)
{
    if (handle->owner != getpid())
        return;
    while (handle->timer_count)
        timer_delete(handle->timers[--handle->timer_count]);
    pthread_mutex_lock(&mutex);
    struct gpulease **link = &held;
    while (*link && *link != handle)
        link = &(*link)->next;
    if (*link)
        *link = handle->next;
    pthread_mutex_unlock(&mutex);
}

void handle_end(struct gpulease *handle, const struct outcome *outcome)
{
    handle_disown(handle);
    lease_end(handle->lease, outcome);
    variables_free(&handle->variables);
    free(handle);
}

bool handle_is_held_by_this_thread(uint64_t id)
{
    bool holds = false;
    pthread_mutex_lock(&mutex);
    for (const struct gpulease *handle = held; handle; handle = handle->next)
        holds |=
            lease_grant(handle->lease)->id == id && pthread_equal(handle->thread, pthread_self());
    pthread_mutex_unlock(&mutex);
    return holds;
}
