#include "job/wrapper.h"

#include "base/clock.h"
#include "job/say.h"
#include "os/channel.h"
#include "os/child.h"
#include "os/file.h"
#include "os/signals.h"

/* Short jobs are spared the cost of closing descriptors. */
#define SHED_AFTER_NS (100 * MILLISECOND)

struct report {
    int status;
    int lingers;
};

struct wrapper {
    int signals, channel;
};

static bool forward_signal(void *context)
{
    const struct wrapper *wrapper = context;
    int number = signals_read(wrapper->signals);
    if (number && number != SIGCHLD && number != SIGTTIN && number != SIGTTOU)
        channel_send(wrapper->channel, &number, sizeof number);
    if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU)
        signal_raise(number);
    return true;
}

static _Noreturn void relay_until_report(struct wrapper *wrapper, pid_t keeper)
{
    struct loop loop = {0};
    struct report report;
    loop_watch(&loop, &wrapper->signals, forward_signal, wrapper);
    if (loop_wait(&loop, readable(wrapper->channel), now_ns() + SHED_AFTER_NS) == WAIT_TIMED_OUT)
        close_inherited_fds(STDOUT_FILENO);
    if (channel_receive(wrapper->channel, &report, sizeof report, &loop, NEVER) != CHANNEL_OK)
        _exit(complain("the keeper was killed; a job that had started runs on and keeps its lease, "
                       "with no time limit"));
    if (!report.lingers)
        waitpid(keeper, NULL, 0);
    exit_as(report.status);
}

int wrapper_fork(int signals)
{
    struct wrapper wrapper = {signals};
    pid_t pid = child_fork(&wrapper.channel);
    if (pid > 0)
        relay_until_report(&wrapper, pid);
    return wrapper.channel;
}

void wrapper_report(int channel, int status, bool lingers)
{
    channel_send(channel, &(struct report){status, lingers}, sizeof(struct report));
}
