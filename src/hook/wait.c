#include "hook/wait.h"

#include "base/clock.h"
#include "job/say.h"
#include "os/loop.h"

#include <signal.h>

static sigset_t program_mask, waiting_mask;

static bool has_handler(int number)
{
    struct sigaction action;
    return sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_DFL &&
           action.sa_handler != SIG_IGN;
}

void wait_begin(void)
{
    pthread_sigmask(SIG_SETMASK, NULL, &program_mask);
    sigset_t working_mask = waiting_mask = program_mask;
    for (int number = 1; number < NSIG; number++) {
        if (!has_handler(number))
            continue;
        /* A handler that ran between two waits would go unnoticed. */
        sigaddset(&working_mask, number);
        if (number != SIGINT && number != SIGTERM && number != SIGHUP && number != SIGQUIT)
            sigaddset(&waiting_mask, number);
    }
    pthread_sigmask(SIG_SETMASK, &working_mask, NULL);
}

bool wait_for(int fd)
{
    struct pollfd wanted = readable(fd);
    if (loop_step(&(struct loop){.mask = &waiting_mask}, &wanted, 1, NEVER) == WAIT_READY)
        return true;
    complain("the wait was interrupted; this program gets no GPU");
    return false;
}

void wait_end(void)
{
    pthread_sigmask(SIG_SETMASK, &program_mask, NULL);
}
