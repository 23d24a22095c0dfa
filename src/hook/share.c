#include "hook/share.h"

#include "hook/python.h"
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

/* Returns NULL, having said so, if the wait was interrupted. */
static struct gpulease *wait_for_lease(const struct gpulease_request *request)
{
    struct gpulease_error error;
    struct gpulease *lease = NULL;
    int result = gpulease_ask_to_use(request, &lease, &error);
    if (result >= 0 && gpulease_warning(lease))
        say("%s", gpulease_warning(lease));
    if (result == GPULEASE_WAITING)
        say("waiting as %s: %s", gpulease_id(lease), gpulease_reason(lease));
    while (result == GPULEASE_WAITING && wait_for(gpulease_fd(lease)))
        result = gpulease_poll(lease, &error);
    if (result == 0)
        return lease;
    gpulease_release(lease);
    if (result < 0)
        end_program(complain_of(&error));
    return NULL;
}

static void *answer_descendants(void *context)
{
    const struct gpulease *handle = context;
    /* The program may close descriptors that it does not know, and then reuse the number. */
    while (loop_wait(NULL, readable(listener), NEVER) == WAIT_READY) {
        errno = 0;
        auto_close int fd = link_accept(listener);
        if (fd >= 0) {
            handle_lock_all();
            link_answer(fd, handle->lease, &handle->variables);
            handle_unlock_all();
        } else if (errno == EBADF || errno == ENOTSOCK || errno == EINVAL) {
            break;
        } else {
            usleep(10000);
        }
    }
    return NULL;
}

static void stop_listening(void)
{
    close_fd(&listener);
}

static enum finding take(const struct gpulease_request *request, const char *note)
{
    /* Listen first, so that a descendant that starts CUDA meanwhile waits for the same lease. */
    listener = link_listen();
    pthread_atfork(NULL, NULL, stop_listening);
    struct gpulease *handle = wait_for_lease(request);
    if (handle) {
        handle_lock_all();
        lease_annotate(handle->lease, note, RECORD_IS_AUTO);
        handle_unlock_all();
        python_refresh_environ(&handle->variables);
    }
    if (!handle || listener < 0 || !thread_start(answer_descendants, handle))
        stop_listening();
    return handle ? FOUND_LEASE : FOUND_INTERRUPTED;
}

enum finding share_take(const char *options)
{
    struct gpulease_request request;
    struct gpulease_error error;
    if (read_options(options, &request, &error) < 0)
        end_program(complain_of(&error));
    return take(&request, "taken by auto");
}

enum finding share_take_again(const struct hook_note *note)
{
    struct gpulease_request request;
    struct confinement confinement;
    const char *promise = getenv("GPULEASE_VRAM");
    request_init(&request);
    confine(getenv(VISIBLE_VARIABLE), note->gpus, false, &confinement);
    setenv(VISIBLE_VARIABLE, confinement.uuids, 1);
    request.terms.least = request.terms.most = text_count_listed(confinement.uuids);
    request.terms.share = note->is_share;
    if (promise && note->is_share)
        request_set(&request, "vram", "GPULEASE_VRAM", word_of("%sB", promise).text, NULL);
    say("the lease %s has ended, so %s asks for its GPUs again", getenv("GPULEASE_ID"),
        program_invocation_short_name);
    return take(&request, "taken again after its lease had ended");
}
