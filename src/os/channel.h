/* A channel carries messages between two processes or threads, over a Unix socket. The receiver
 * must know each message's size; one of varying size follows another that gives it. */
#pragma once

#include "base/text.h"
#include "os/loop.h"

#include <sys/socket.h>

#define CHANNEL_MAX_FDS 4

/* Returns false with errno, and -1 in both. */
bool channel_pair(int *near, int *far);

/* Each returns a descriptor, or -1 with errno. Names are abstract, and so leave nothing behind.
 * Anyone may bind any name or connect to it: each end must check the other with channel_peer. */
int channel_listen(struct word name);
int channel_accept(int listener);
int channel_connect(struct word name);

/* For any Unix socket. If it cannot be told, the PID is 0 and the user is nobody's. */
struct ucred channel_peer(int fd);

bool channel_send(int fd, const void *message, size_t size);

/* Sends the descriptors too, apart from any that are -1. The receiver keeps them until it exits or
 * calls exec. */
bool channel_send_fds(int fd, const void *message, size_t size, const int fds[CHANNEL_MAX_FDS]);

enum channel_result {
    CHANNEL_OK,
    CHANNEL_CLOSED, /* or the message was of another size */
    CHANNEL_TIMED_OUT,
    CHANNEL_INTERRUPTED, /* by the loop; nothing has been consumed */
};

/* `loop` may be NULL. A deadline of 0 takes only what is there. */
enum channel_result channel_receive(int fd, void *message, size_t size, struct loop *loop,
                                    int64_t deadline_ns);

/* Leaves the message to be received. */
bool channel_has_message(int fd);
