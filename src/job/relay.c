#include "job/relay.h"

#include "os/channel.h"
#include "os/signals.h"

static bool is_fatal(int number)
{
    return number != SIGCHLD && number != SIGCONT && number != SIGTSTP && number != SIGTTIN &&
           number != SIGTTOU && number != SIGURG && number != SIGWINCH && number != SIGPIPE &&
           !signal_is_ignored(number);
}

bool relay_reached_group(const struct relay *relay, int number)
{
    return relay->group_signal_ns[number] && now_ns() - relay->group_signal_ns[number] < SECOND;
}

static void note_fatal(struct relay *relay, int number)
{
    if (relay->workers->running)
        return;
    relay->fatal_signal = number;
    relay->events |= RELAY_FATAL;
}

static void pass_on(struct relay *relay, int number)
{
    const struct workers *workers = relay->workers;
    for (const pid_t *pid = workers->pids; pid < workers->pids + workers->started; pid++)
        if (*pid && (!relay_reached_group(relay, number) || getpgid(*pid) != getpgrp()))
            kill(*pid, number);
    relay->group_signal_ns[number] = 0;
    if (is_fatal(number))
        note_fatal(relay, number);
}

static void read_own(struct relay *relay, bool job_got_them)
{
    for (int number; (number = signals_read(relay->signals));) {
        relay->events |= number == SIGCHLD ? RELAY_CHILD : number == SIGCONT ? RELAY_CONTINUE : 0;
        relay->group_signal_ns[number] = job_got_them ? now_ns() : 0;
        /* With no wrapper, a signal for the keeper is meant for the job. */
        if (relay->wrapper < 0 && is_fatal(number)) {
            relay->direct_signal = number;
            relay->group_signal_ns[number] = 0;
            pass_on(relay, number);
        }
    }
}

static bool may_go_on(const struct relay *relay)
{
    return !(relay->events & RELAY_FATAL) &&
           !(relay->events & RELAY_CHILD && relay->workers->running);
}

static bool handle_own(void *relay)
{
    read_own(relay, true);
    return may_go_on(relay);
}

static bool handle_wrapper(void *context)
{
    struct relay *relay = context;
    int number;
    enum channel_result result = channel_receive(relay->wrapper, &number, sizeof number, NULL, 0);
    read_own(relay, true);
    if (result == CHANNEL_OK)
        pass_on(relay, number);
    if (result == CHANNEL_CLOSED) {
        close_fd(&relay->wrapper);
        note_fatal(relay, SIGKILL);
    }
    return may_go_on(relay);
}

void relay_watch(struct relay *relay, struct loop *loop)
{
    loop_watch(loop, &relay->wrapper, handle_wrapper, relay);
    loop_watch(loop, &relay->signals, handle_own, relay);
}

void relay_note_new_worker(struct relay *relay)
{
    read_own(relay, false);
    if (relay->workers->running == 1)
        memset(relay->group_signal_ns, 0, sizeof relay->group_signal_ns);
}
