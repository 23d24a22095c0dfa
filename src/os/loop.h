/* The event loop. Every wait for a descriptor goes through it.
 *
 * A caller passes the descriptors that it waits for, and reads their `revents` afterwards. What
 * must be served during every wait of a process, such as its signals, is a standing watch of a
 * loop. So a wait deep inside a library call can still be interrupted, if it is given that loop. */
#pragma once

#include "base/base.h"

#include <poll.h>
#include <signal.h>

#define MAX_WATCHES 4

/* Starts as all zeros. */
struct loop {
    int count;
    struct watch {
        const int *fd; /* read before each wait; -1 suspends the watch */
        /* Runs inside any wait, so it must not wait itself. Returns false to interrupt the wait. */
        bool (*handle)(void *context);
        void *context;
    } watches[MAX_WATCHES];
    const sigset_t *mask; /* the signal mask while asleep; NULL for the thread's own */
};

enum wait_result {
    WAIT_READY, /* one of the caller's descriptors is */
    WAIT_AGAIN, /* only a watch was served, or a signal handler ran */
    WAIT_TIMED_OUT,
    WAIT_INTERRUPTED, /* by a watch */
};

static inline struct pollfd readable(int fd)
{
    return (struct pollfd){.fd = fd, .events = POLLIN};
}

void loop_watch(struct loop *loop, const int *fd, bool (*handle)(void *context), void *context);

/* Sleeps once. `loop` may be NULL, and the deadline NEVER. */
enum wait_result loop_step(struct loop *loop, struct pollfd *fds, int count, int64_t deadline_ns);

/* Steps until the result is other than WAIT_AGAIN. */
enum wait_result loop_wait(struct loop *loop, struct pollfd wanted, int64_t deadline_ns);
