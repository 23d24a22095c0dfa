#include "os/signals.h"

#include <sys/prctl.h>
#include <sys/signalfd.h>

int signals_open(const int *numbers, sigset_t *old_mask)
{
    sigset_t set;
    (numbers ? sigemptyset : sigfillset)(&set);
    while (numbers && *numbers)
        sigaddset(&set, *numbers++);
    sigprocmask(SIG_BLOCK, &set, old_mask);
    return signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
}

int signals_read(int fd)
{
    struct signalfd_siginfo info;
    return read(fd, &info, sizeof info) == sizeof info ? (int)info.ssi_signo : 0;
}

bool signal_is_ignored(int number)
{
    struct sigaction action;
    return sigaction(number, NULL, &action) < 0 || action.sa_handler == SIG_IGN;
}

void signals_reset(void)
{
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
}

void signal_raise(int number)
{
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, number);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &one, NULL);
    sigprocmask(SIG_BLOCK, &one, NULL);
}

void exit_as(int status)
{
    if (WIFSIGNALED(status)) {
        prctl(PR_SET_DUMPABLE, 0);
        signal(WTERMSIG(status), SIG_DFL);
        signal_raise(WTERMSIG(status));
    }
    _exit(exit_code_of(status));
}
