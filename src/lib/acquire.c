#include "lib/acquire.h"

#include "lib/use.h"
#include "os/loop.h"

/* The program's name and its script's, as the command would label them. */
static void label_after_process(struct gpulease_request *request)
{
    static __thread char label[LABEL_SIZE];
    if (!label[0] && !request->label[0]) {
        char line[2048], *argv[16] = {0};
        ssize_t length = read_text_file("/proc/self/cmdline", line, sizeof line);
        for (ssize_t at = 0, i = 0; at < length && i < LENGTH(argv) - 1;
             at += (ssize_t)strlen(line + at) + 1)
            argv[i++] = line + at;
        request_default_label(request, argv);
        text_copy(label, sizeof label, request->label);
    }
    if (!request->label[0])
        text_copy(request->label, sizeof request->label, label);
}

int acquire_prepare(const struct gpulease_request *request, enum lease_purpose purpose,
                    struct gpulease_request *own, struct gpulease_error *error)
{
    if (request)
        *own = *request;
    else
        request_init(own);
    if (own->late)
        return fail(error, GPULEASE_INVALID,
                    "late is for commands; a program asks when it is ready");
    if (own->terms.mps && purpose != FOR_USE)
        return fail(error, GPULEASE_INVALID,
                    "mps works through the environment, which acquire() leaves alone; call use()");
    if ((own->preemptible || own->idle_ns != NEVER) && purpose != FOR_USE)
        return fail(
            error, GPULEASE_INVALID,
            "preemptible and idle need the hook, which acquire() does not load; call use()");
    label_after_process(own);
    return purpose == FOR_USE ? use_check_in_time(error) : 0;
}

/* After a call that may have granted the lease. Returns as gpulease_poll. */
static int complete_grant(struct gpulease *handle, struct gpulease_error *error)
{
    struct gpulease_error cause;
    if (lease_state(handle->lease) == LEASE_WAITING)
        return GPULEASE_WAITING;
    lease_settle(handle->lease);
    if (handle_adopt(handle, &cause) == 0 &&
        (handle->purpose != FOR_USE ||
         use_restrict(handle, lease_grant(handle->lease)->gpus, NULL, &cause) == 0))
        return GPULEASE_OK;
    handle_disown(handle);
    return lease_fail(handle->lease, &cause, error);
}

static int release_if_failed(int result, struct gpulease **handle)
{
    if (result < 0) {
        gpulease_release(*handle);
        *handle = NULL;
    }
    return result;
}

/* If the lease that it joins ends just then, it must ask for what it wanted in the first place. */
static int ask_to_use(const struct gpulease_request *request, struct lease_options options,
                      uint64_t *use_key, struct lease **lease, struct gpulease_error *error)
{
    struct gpulease_request first = *request, second = *request;
    *use_key = use_join_if_repeated(&first);
    int result = lease_ask(&first, options, lease, error);
    if (result < 0 || lease_grant(*lease)->parent)
        return result;
    use_join_if_repeated(&second);
    if (memcmp(&first.terms, &second.terms, sizeof first.terms) == 0)
        return result;
    lease_end(*lease, NULL);
    return lease_ask(&second, options, lease, error);
}

static int ask(const struct gpulease_request *request, enum lease_purpose purpose,
               struct gpulease **handle, struct gpulease_error *error)
{
    struct gpulease_request own;
    struct lease *lease;
    *handle = NULL;
    int result = acquire_prepare(request, purpose, &own, error);
    if (result < 0)
        return result;
    uint64_t use_key = 0;
    struct lease_options options = {purpose, handle_is_held_by_this_thread};
    result = purpose == FOR_USE ? ask_to_use(&own, options, &use_key, &lease, error)
                                : lease_ask(&own, options, &lease, error);
    if (result < 0 || (result = handle_new(lease, purpose, handle, error)) < 0)
        return result;
    (*handle)->use_key = use_key;
    return release_if_failed(complete_grant(*handle, error), handle);
}

int gpulease_ask(const struct gpulease_request *request, struct gpulease **lease,
                 struct gpulease_error *error)
{
    return ask(request, FOR_ORDINALS, lease, error);
}

int gpulease_ask_to_use(const struct gpulease_request *request, struct gpulease **lease,
                        struct gpulease_error *error)
{
    *lease = use_current();
    return *lease ? GPULEASE_OK : ask(request, FOR_USE, lease, error);
}

int gpulease_poll(struct gpulease *lease, struct gpulease_error *error)
{
    if (lease_state(lease->lease) == LEASE_HELD)
        return GPULEASE_OK;
    int result = lease_poll(lease->lease, error);
    return result < 0 ? result : complete_grant(lease, error);
}

int gpulease_wait(struct gpulease *lease, int timeout_ms, struct gpulease_error *error)
{
    int64_t deadline_ns = timeout_ms < 0 ? NEVER : now_ns() + timeout_ms * MILLISECOND;
    int result;
    while ((result = gpulease_poll(lease, error)) == GPULEASE_WAITING) {
        if (lease_wait_status(lease->lease)->blocks_itself)
            return fail(error, GPULEASE_DEADLOCK,
                        "this thread would wait for GPUs that it holds itself; release them first, "
                        "or ask for all at once");
        struct pollfd events = readable(lease_fd(lease->lease));
        if (loop_step(NULL, &events, 1, deadline_ns) != WAIT_READY)
            break;
    }
    return result;
}

static int wait_or_release(int result, struct gpulease **handle, struct gpulease_error *error)
{
    while (result == GPULEASE_WAITING)
        result = gpulease_wait(*handle, -1, error);
    return release_if_failed(result, handle);
}

int gpulease_acquire(const struct gpulease_request *request, struct gpulease **lease,
                     struct gpulease_error *error)
{
    return wait_or_release(gpulease_ask(request, lease, error), lease, error);
}

int gpulease_use(const struct gpulease_request *request, struct gpulease **lease,
                 struct gpulease_error *error)
{
    struct gpulease *own;
    use_lock_waiting();
    int result = wait_or_release(gpulease_ask_to_use(request, &own, error), &own, error);
    use_unlock_waiting();
    if (lease)
        *lease = own;
    return result;
}

void gpulease_release(struct gpulease *lease)
{
    if (lease && lease != use_current())
        handle_end(lease, &(struct outcome){.kind = OUTCOME_RELEASED});
}
