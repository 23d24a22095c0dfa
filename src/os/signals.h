/* Signals are blocked and read from a descriptor. gpulease installs no handler. */
#pragma once

#include "base/base.h"

#include <signal.h>
#include <sys/wait.h>

/* Blocks the signals in a list that ends with 0, or all if it is NULL. Returns a descriptor that
 * is readable while one is pending, or -1. `old_mask` may be NULL. */
int signals_open(const int *numbers, sigset_t *old_mask);

/* The next pending signal, or 0. */
int signals_read(int fd);

bool signal_is_ignored(int number);

/* Gives every signal its default action, and leaves the mask alone. */
void signals_reset(void);

/* Lets a blocked signal have its usual effect on this process. */
void signal_raise(int number);

/* A status of waitpid's can stand for an exit status or for a signal. */
static inline int status_of_exit(int code)
{
    return W_EXITCODE(code, 0);
}

static inline int status_of_signal(int number)
{
    return W_EXITCODE(0, number);
}

/* As a shell would give it. */
static inline int exit_code_of(int status)
{
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

/* Exits, or dies of the signal without dumping core. */
_Noreturn void exit_as(int status);
