#include "lib/handle.h"

#include "lease/held.h"
#include "lease/monitor.h"
#include "lib/tell.h"
#include "os/child.h"

/* Between touches of the record. A killed holder's time in the history is short by one at most. */
#define SHORTEST_PAUSE_NS (100 * MILLISECOND)
#define LONGEST_PAUSE_NS SECOND

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_new_limit;
static struct gpulease *held;
static bool is_watched;

static void start_afresh(void)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&has_new_limit, &attributes);
    pthread_mutex_init(&mutex, NULL);
    held = NULL;
    is_watched = false;
}

/* Early, since a constructor of a statically linked program may take a lease. */
__attribute__((constructor(101))) static void watch_forks(void)
{
    start_afresh();
    pthread_atfork(NULL, NULL, start_afresh);
}

/* Only the history is written. The lease itself must last until the process and its children are
 * really gone, which the kernel sees to. */
__attribute__((destructor)) static void log_at_exit(void)
{
    /* A signal handler may have called exit while this very thread had the mutex. */
    struct timespec deadline = to_timespec(clock_ns(CLOCK_REALTIME) + SECOND);
    if (pthread_mutex_timedlock(&mutex, &deadline) != 0)
        return;
    for (struct gpulease *handle = held; handle; handle = handle->next)
        lease_log(handle->lease,
                  time_limit_outcome(&handle->limit, &(struct outcome){.kind = OUTCOME_RELEASED}));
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

/* Returns when to call it again. */
static int64_t monitor(struct gpulease *handle)
{
    struct monitor_report report = monitor_step(handle->lease);
    if (*report.news)
        tell_program("%s", report.news);
    if (report.must_end)
        handle->limit.preempted_ns = now_ns();
    return report.next_ns;
}

/* Does what a keeper would, for all the process's leases, and ends when there are none. */
static void *watch(void *unused)
{
    pthread_mutex_lock(&mutex);
    while (held) {
        int64_t next_ns = NEVER;
        for (struct gpulease *handle = held; handle; handle = handle->next) {
            int64_t now = now_ns(), age_ns = now - lease_grant(handle->lease)->started_ns;
            lease_keep_record(handle->lease);
            time_limit_follow_changes(&handle->limit, handle->lease);
            int64_t monitor_ns = monitor(handle);
            int64_t due_ns =
                time_limit_enforce(&handle->limit, handle->lease, handle->purpose == FOR_USE);
            int64_t pause_ns = MIN(MAX(age_ns / 20, SHORTEST_PAUSE_NS), LONGEST_PAUSE_NS);
            next_ns = MIN(next_ns, MIN(MIN(due_ns, monitor_ns), now + pause_ns));
        }
        struct timespec next = to_timespec(next_ns);
        pthread_cond_timedwait(&has_new_limit, &mutex, &next);
    }
    is_watched = false;
    pthread_mutex_unlock(&mutex);
    return unused;
}

int handle_adopt(struct gpulease *handle, struct gpulease_error *error)
{
    bool has_limit = lease_grant(handle->lease)->ends_ns != NEVER;
    int result = has_limit ? time_limit_start(&handle->limit, handle->lease, error) : 0;
    if (result < 0)
        return result;
    pthread_mutex_lock(&mutex);
    handle->next = held;
    held = handle;
    is_watched = is_watched || thread_start(watch, NULL);
    if (has_limit && !is_watched)
        result = fail(error, GPULEASE_SYSTEM,
                      "cannot start a thread for the time limit: %m; see `ulimit -u`");
    if (has_limit)
        pthread_cond_signal(&has_new_limit);
    pthread_mutex_unlock(&mutex);
    return result;
}

void handle_disown(struct gpulease *handle)
{
    if (handle->owner != getpid())
        return;
    pthread_mutex_lock(&mutex);
    struct gpulease **link = &held;
    while (*link && *link != handle)
        link = &(*link)->next;
    if (*link)
        *link = handle->next;
    time_limit_stop(&handle->limit);
    pthread_mutex_unlock(&mutex);
}

void handle_end(struct gpulease *handle, const struct outcome *outcome)
{
    handle_disown(handle);
    lease_end(handle->lease, outcome ? time_limit_outcome(&handle->limit, outcome) : NULL);
    variables_free(&handle->variables);
    free(handle);
}

void handle_lock_all(void)
{
    pthread_mutex_lock(&mutex);
}

void handle_unlock_all(void)
{
    pthread_mutex_unlock(&mutex);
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
