/* The control channel, by which a lease's owner or root asks something of it.
 *
 * A request is a bit in the mode of the lease's record. The kernel lets only the file's owner and
 * root set it, in any container, and it stays set while the recipient is stopped. The sender then
 * wakes the recipient, which acts on itself: a waiter through its FIFO, a keeper with SIGCONT. A
 * keeper that cannot be signalled from here finds the request within a second. */
#pragma once

#include "state/folder.h"
#include "state/record.h"

enum control_request {
    CONTROL_CANCEL = S_IXUSR,
    CONTROL_PARK = S_IXGRP, /* while it is set, a job stays parked and a waiter is held back */
    CONTROL_SET = S_IXOTH,  /* change.h; it stays set */
};

/* The sender's end. */
struct control {
    enum recipient {
        RECIPIENT_NONE, /* there is no such waiter or lease */
        RECIPIENT_WAITER,
        RECIPIENT_KEEPER,  /* which may have been killed since */
        RECIPIENT_PROGRAM, /* a holder through the library, which listens only for changes */
    } recipient;
    uint64_t id;
    pid_t pid; /* what the record claims; 0 if that is another container's */
    struct record_file file;
    struct record_head head;
};

#define auto_control __attribute__((cleanup(control_close)))

struct control control_open(const struct folder *folder, uint64_t id);
void control_close(struct control *control);

/* Adds a request to those that a file has. Both return false with errno. */
bool control_mark(int fd, enum control_request request);
bool control_send(const struct control *control, enum control_request request);

/* Takes a request back, at either end. */
bool control_clear(int record_fd, enum control_request request);

/* A call of its own, so that many can be asked before any acts. */
void control_wake(const struct folder *folder, const struct control *control);

/* Takes cancelled waiters out of the queue at once. Otherwise each, as it left, would read the
 * records of all that had not left yet. Sorts `ids`. */
void control_withdraw_waiters(const struct folder *folder, uint64_t *ids, int count);

static inline bool control_has(mode_t mode, enum control_request request)
{
    return mode & request;
}
