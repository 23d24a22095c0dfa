/* Starting and ending child processes and threads. */
#pragma once

#include "os/variables.h"

#include <sched.h>

/* The signal state that a program is to start with. */
struct signal_state {
    sigset_t mask;
    bool ignores_sigchld;
};

/* Only argv is required. */
struct child_options {
    char *const *argv;
    const char *program;               /* if it is not argv[0] */
    const struct variables *variables; /* changes to the environment */
    const int *stdio;                  /* three descriptors, each -1 to inherit */
    const cpu_set_t *cpus;

    /* With `signals`, the child inherits what any program would, and the caller must have no signal
     * handler. Without, it is a helper: it has default signals, its own session and only stdio. */
    const struct signal_state *signals;
    const int *shared_fds; /* passed on too, apart from any that are -1 */
    int shared_fd_count;
};

enum child_result {
    CHILD_STARTED,
    CHILD_NOT_FORKED,  /* see errno */
    CHILD_NOT_EXECUTED /* see errno */
};

/* Runs a program, searching PATH. A helper can be started from any thread of any program: between
 * vfork and exec the child takes no lock and runs no handler. */
enum child_result child_start(const struct child_options *options, pid_t *pid);

/* Carries a program's file within this one, as the bytes from `name` to `name`_end. */
#define EMBED_PROGRAM(name, path)                                                                  \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" path "\"\n" #name "_end:\n.popsection"); \
    __attribute__((visibility("hidden"))) extern const char name[], name##_end[] /* NOLINT */

/* As child_start, for such a program. It runs from memory, so it needs no folder to be found in,
 * and outlasts an upgrade. */
enum child_result child_start_embedded(const char *start, const char *end,
                                       struct child_options options, pid_t *pid);

/* Forks this process, which must have one thread. As fork, and gives each side its end of a
 * channel. */
pid_t child_fork(int *channel);

/* The same, but the new process is nobody's child, and its PID is not given: the caller gets 1. */
int child_fork_orphan(int *channel);

/* Kills a child, and waits up to timeout_ns to reap it, since one that hangs in the driver does not
 * die. Returns whether it is gone. */
bool child_kill(pid_t pid, int64_t timeout_ns);

/* Starts a detached thread that takes no signals. Returns false with errno. */
bool thread_start(void *(*run)(void *argument), void *argument);
