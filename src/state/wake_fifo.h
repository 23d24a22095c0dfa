/* A waiter sleeps on a FIFO of its own, which works across users and containers. Whether it
 * empties the FIFO also shows whether it is awake. */
#pragma once

#include "state/folder.h"

enum wakeup {
    WAKEUP_NONE,
    WAKEUP_PING = 'p',     /* only show that you are awake */
    WAKEUP_POLL = 'w',     /* you are at the front: start polling */
    WAKEUP_SCHEDULE = 'l', /* it may be your turn: run a pass now */
};

/* Returns the descriptor to sleep on, or -1. */
int wake_fifo_create(const struct folder *folder, uint64_t id);
void wake_fifo_unlink(const struct folder *folder, uint64_t id);

/* Empties the FIFO, and returns the most urgent wakeup in it. */
enum wakeup wake_fifo_drain(int fd);

void wake_fifo_send(const struct folder *folder, uint64_t id, enum wakeup wakeup);

/* For how long a wakeup has lain unread; 0 if there is none, and UNKNOWN if there is no FIFO. */
int64_t wake_fifo_unread_ns(const struct folder *folder, uint64_t id);
