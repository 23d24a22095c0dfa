#include "os/loop.h"

#include "base/clock.h"

void loop_watch(struct loop *loop, const int *fd, bool (*handle)(void *context), void *context)
{
    loop->watches[loop->count++] = (struct watch){fd, handle, context};
}

enum wait_result loop_step(struct loop *loop, struct pollfd *fds, int count, int64_t deadline_ns)
{
    int watch_count = loop ? loop->count : 0;
    struct pollfd all[count + MAX_WATCHES], *watched = all + count;
    for (int i = 0; i < count; i++)
        all[i] = (struct pollfd){fds[i].fd, fds[i].events, 0};
    for (int i = 0; i < watch_count; i++)
        watched[i] = readable(*loop->watches[i].fd);
    struct timespec timeout = to_timespec(MAX(deadline_ns - now_ns(), 0));
    int ready = ppoll(all, (nfds_t)count + (nfds_t)watch_count,
                      deadline_ns == NEVER ? NULL : &timeout, loop ? loop->mask : NULL);

    enum wait_result result = ready ? WAIT_AGAIN : WAIT_TIMED_OUT;
    for (int i = 0; i < count; i++)
        if ((fds[i].revents = all[i].revents))
            result = WAIT_READY;
    for (int i = 0; i < watch_count; i++)
        if (watched[i].revents && !loop->watches[i].handle(loop->watches[i].context))
            result = WAIT_INTERRUPTED;
    return result;
}

enum wait_result loop_wait(struct loop *loop, struct pollfd wanted, int64_t deadline_ns)
{
    enum wait_result result;
    while ((result = loop_step(loop, &wanted, 1, deadline_ns)) == WAIT_AGAIN)
        continue;
    return result;
}
