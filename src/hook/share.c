#include "hook/share.h"

#include "hook/wait.h"
#include "job/late_link.h"
#include "job/say.h"
#include "lease/held.h"
#include "lib/handle.h"
#include "os/child.h"

static int listener = -1;

static int read_options(const char *options, struct gpulease_request *request,
                        struct gpulease_error *error)
{
    auto_free char *copy = strdup(options);
    int result = copy ? 0 : fail_memory(error);
    request_init(request);
    for (char *rest = copy; rest && result == 0;) {
        char *value = strsep(&rest, AUTO_SEPARATOR), *name = strsep(&value, "=");
        if (strcmp(name, "quiet") == 0)
            say_be_quiet(true);
        else
            result = gpulease_request_set(request, name, value, error);
    }
    return result;
}

/* Returns NULL, having said why, if there is no lease. */
static struct gpulease *wait_for_lease(const char *options)
{
    struct gpulease_request request;
    struct gpulease_error error;
    struct gpulease *lease = NULL;
    int result = read_options(options, &request, &error);
    if (result == 0)
        result = gpulease_ask_to_use(&request, &lease, &error);
    if (result >= 0 && gpulease_warning(lease))
        say("%s", gpulease_warning(lease));
    if (result == GPULEASE_WAITING)
        say("waiting as %s: %s", gpulease_id(lease), gpulease_reason(lease));
    while (result == GPULEASE_WAITING && wait_for(gpulease_fd(lease)))
        result = gpulease_poll(lease, &error);
    if (result == 0)
        return lease;
    if (result < 0)
        complain("%s; " NO_GPU, error.message);
    gpulease_release(lease);
    return NULL;
}

static void *answer_descendants(void *context)
{
    const struct gpulease *handle = context;
    /* The program may close descriptors that it does not know, and then reuse the number. */
    while (loop_wait(NULL, readable(listener), NEVER) == WAIT_READY) {
        errno = 0;
        auto_close int fd = link_accept(listener);
        if (fd >= 0)
            link_answer(fd, handle->lease, &handle->variables);
        else if (errno == EBADF || errno == ENOTSOCK || errno == EINVAL)
            break;
        else
            usleep(10000);
    }
    return NULL;
}

static void stop_listening(void)
{
    close_fd(&listener);
}

enum finding take_share(const char *options)
{
    /* Listen first, so that a descendant that starts CUDA meanwhile waits for the same lease. */
    listener = link_listen();
    pthread_atfork(NULL, NULL, stop_listening);
    struct gpulease *lease = wait_for_lease(options);
    if (lease)
        lease_annotate(lease->lease, "taken by auto", RECORD_IS_AUTO);
    if (!lease || listener < 0 || !thread_start(answer_descendants, lease))
        stop_listening();
    return lease ? FOUND_LEASE : FOUND_NO_GPU;
}
