/* The keeper's signals, and passing each to the job exactly once.
 *
 * The wrapper forwards every signal that it gets. One that was sent to the whole process group, as
 * Ctrl-C is, has reached the job already. The keeper is in that group too, and newer members are
 * signalled first, so it has its own copy by then and can tell. */
#pragma once

#include "job/workers.h"
#include "os/loop.h"

enum relay_event {
    RELAY_CHILD = 1,    /* SIGCHLD */
    RELAY_CONTINUE = 2, /* SIGCONT, by which the control channel wakes a keeper */
    RELAY_FATAL = 4,    /* a fatal signal, or the wrapper's death, with no worker to pass it to */
};

struct relay {
    int signals;
    int wrapper; /* a channel; -1 once the wrapper has gone or been dismissed */
    const struct workers *workers;
    unsigned events;   /* for the keeper to take */
    int fatal_signal;  /* of the last RELAY_FATAL; SIGKILL for the wrapper's death */
    int direct_signal; /* a fatal one that came with no wrapper there, as at shutdown; or 0 */
    int64_t group_signal_ns[NSIG]; /* when the keeper itself last got each signal */
};

/* Serves the relay in every wait of the loop. A wait is interrupted if the job is over or must end.
 */
void relay_watch(struct relay *relay, struct loop *loop);

/* After a worker has started: signals that came before it existed did not reach it. */
void relay_note_new_worker(struct relay *relay);

/* Whether the signal was sent to the process group within the last second. */
bool relay_reached_group(const struct relay *relay, int number);
