#include "job/keeper.h"

#include "driver/probe.h"
#include "job/internal.h"
#include "job/sampler.h"
#include "job/say.h"
#include "job/wrapper.h"
#include "os/signals.h"
#include "os/title.h"

#include <sys/prctl.h>
#include <sys/resource.h>

static struct keeper *create(struct keeper_options options)
{
    struct keeper *keeper = calloc(1, sizeof *keeper);
    if (!keeper ||
        (keeper->relay.signals = signals_open(NULL, &keeper->workers.signals.mask)) < 0) {
        complain("cannot start the keeper: %m; see `ulimit -a`");
        free(keeper);
        return NULL;
    }
    keeper->options = options;
    keeper->workers.signals.ignores_sigchld = signal(SIGCHLD, SIG_DFL) == SIG_IGN;
    keeper->relay.workers = &keeper->workers;
    keeper->shed_ns = options.mode == KEEPER_FOREGROUND ? 0 : NEVER;
    keeper->wrapper_stderr =
        options.mode == KEEPER_SLOT ? fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1) : -1;
    keeper_reset(keeper);
    return keeper;
}

static struct keeper *attach_wrapper(struct keeper *keeper, int wrapper)
{
    keeper->relay.wrapper = wrapper;
    relay_watch(&keeper->relay, &keeper->loop);
    probe_use_child(&keeper->loop);
    /* So that `pkill -f` does not take the keeper for the wrapper. */
    title_set("gpu-keeper");
    return keeper;
}

struct keeper *keeper_create(struct keeper_options options, int wrapper, const sigset_t *job_mask)
{
    struct keeper *keeper = create(options);
    if (!keeper)
        return NULL;
    keeper->workers.signals.mask = *job_mask;
    return attach_wrapper(keeper, wrapper);
}

/* Detached keepers pile up, and could use up the user's processes before their jobs have any. So
 * each is forked under a lower limit, which leaves a quarter for the jobs. */
static int fork_leaving_room(int signals)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NPROC, &limit) < 0 || limit.rlim_cur == RLIM_INFINITY)
        return wrapper_fork(signals);
    setrlimit(RLIMIT_NPROC, &(struct rlimit){limit.rlim_cur - limit.rlim_cur / 4, limit.rlim_max});
    int wrapper = wrapper_fork(signals);
    setrlimit(RLIMIT_NPROC, &limit);
    return wrapper;
}

struct keeper *keeper_fork(struct keeper_options options)
{
    struct keeper *keeper = create(options);
    if (!keeper)
        return NULL;
    bool is_detached = options.mode == KEEPER_DETACHED;
    int wrapper = (is_detached ? fork_leaving_room : wrapper_fork)(keeper->relay.signals);
    if (wrapper < 0) {
        if (is_detached && errno == EAGAIN)
            complain("too many processes to queue another job, since a quarter of `ulimit -u` is "
                     "left for running them; `gpulease batch --detach` queues any number");
        else
            complain("cannot start the keeper: %m; see `ulimit -a`");
        free(keeper);
        return NULL;
    }
    if (options.mode != KEEPER_FOREGROUND)
        setsid();
    if (is_detached) {
        close_inherited_fds(-1);
        signals_reset();
        keeper->workers.signals = (struct signal_state){0};
    }
    return attach_wrapper(keeper, wrapper);
}

void keeper_reset(struct keeper *keeper)
{
    keeper->state = KEEPER_IDLE;
    keeper->result = (struct keeper_result){0};
    keeper->relay.fatal_signal = 0;
    keeper->relay.events &= ~(unsigned)RELAY_FATAL;
    workers_reset(&keeper->workers);
}

bool keeper_step(struct keeper *keeper, struct pollfd *fds, int count, int64_t deadline_ns)
{
    if (keeper->state == KEEPER_GRANTED)
        keeper_settle(keeper);
    if (keeper->state == KEEPER_WAITING)
        keeper_say_why_it_waits(keeper);

    struct pollfd all[count + 1], *queue = &all[count];
    for (int i = 0; i < count; i++)
        all[i] = fds[i];
    *queue = readable(keeper->state == KEEPER_WAITING ? lease_fd(keeper->lease) : -1);
    int64_t duty_ns =
        MIN(keeper->workers.kill_ns,
            MIN(keeper_time_limit_ns(keeper), keeper_holds(keeper) ? keeper->maintain_ns : NEVER));
    /* Events may have come during a wait for the driver. */
    loop_step(&keeper->loop, all, count + 1, keeper->relay.events ? 0 : MIN(deadline_ns, duty_ns));
    for (int i = 0; i < count; i++)
        fds[i].revents = all[i].revents;

    /* Whoever reads the wrapper's output must not have to wait for the job. */
    if (keeper->relay.wrapper < 0)
        close_fd(&keeper->wrapper_stderr);

    unsigned events = keeper->relay.events;
    int was_running = keeper->workers.running;
    keeper->relay.events = 0;
    if (keeper->state == KEEPER_PAUSED)
        keeper->state = KEEPER_WAITING;
    if (events & RELAY_CONTINUE)
        keeper->maintain_ns = 0;
    if (events & RELAY_CHILD)
        workers_reap(&keeper->workers);
    /* A job that has just ended by itself must not be taken to have run out of time. */
    if (events & RELAY_FATAL || keeper->workers.running < was_running)
        return !(events & RELAY_FATAL);
    workers_kill_if_due(&keeper->workers);
    if (now_ns() >= keeper_time_limit_ns(keeper))
        keeper_end_early(keeper, OUTCOME_TIMED_OUT);
    else if (keeper_holds(keeper) && now_ns() >= keeper->maintain_ns)
        keeper_maintain(keeper);
    else if (queue->revents)
        keeper_poll_lease(keeper);
    return true;
}

int keeper_spawn(struct keeper *keeper, const struct launch *launch)
{
    bool is_patient = !keeper->workers.running &&
                      (keeper->options.mode != KEEPER_FOREGROUND || keeper->said != SAID_NOTHING);
    int status, attempt = 0;
    while ((status = workers_spawn(&keeper->workers, launch, keeper->lease)) == WORKER_NOT_FORKED) {
        if (!is_patient)
            return status_of_exit(complain("cannot start %s: %m; see `ulimit -a`", *launch->argv));
        probe_finish();
        if (!keeper_wait_out(keeper, "no process can be started for the job; see `ulimit -u`",
                             attempt++))
            return status_of_signal(keeper->relay.fatal_signal ? keeper->relay.fatal_signal
                                                               : SIGTERM);
    }
    if (status == 0)
        relay_note_new_worker(&keeper->relay);
    return status;
}

int keeper_await(struct keeper *keeper)
{
    while (keeper->workers.running)
        keeper_step(keeper, NULL, 0, NEVER);
    return keeper->workers.status;
}

static int final_status(const struct keeper *keeper, int status)
{
    return keeper->result.outcome.kind == OUTCOME_TIMED_OUT ? status_of_exit(EXIT_TIMED_OUT)
                                                            : status;
}

void keeper_dismiss_wrapper(struct keeper *keeper, int status)
{
    wrapper_report(keeper->relay.wrapper, final_status(keeper, status), true);
    close_fd(&keeper->relay.wrapper);
}

void keeper_withdraw(struct keeper *keeper)
{
    lease_end(keeper->lease, NULL);
    keeper->lease = NULL;
    keeper->state = KEEPER_IDLE;
}

int keeper_release(struct keeper *keeper, int status)
{
    struct outcome *outcome = &keeper->result.outcome;
    if (keeper->state == KEEPER_GRANTED)
        keeper_settle(keeper);
    if (outcome->kind == OUTCOME_RELEASED && keeper->options.mode != KEEPER_HOLD) {
        outcome->kind = WIFSIGNALED(status) ? OUTCOME_SIGNALLED : OUTCOME_EXITED;
        outcome->status = WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status);
    }
    if (keeper_holds(keeper))
        sampler_conclude(keeper->lease, outcome);
    keeper->outgrown_bytes =
        outcome->events & USAGE_OUTGREW ? outcome->wanted_bytes + outcome->wanted_bytes / 4 : 0;
    keeper->workers.kill_ns = NEVER;
    prctl(PR_SET_CHILD_SUBREAPER, 0);
    lease_end(keeper->lease, outcome);
    keeper->lease = NULL;
    keeper->state = KEEPER_IDLE;
    return final_status(keeper, status);
}

void keeper_exit(struct keeper *keeper, int status)
{
    keeper_withdraw(keeper);
    wrapper_report(keeper->relay.wrapper, status, false);
    _exit(0);
}

enum keeper_state keeper_state(const struct keeper *keeper)
{
    return keeper->state;
}

struct keeper_options *keeper_options(struct keeper *keeper)
{
    return &keeper->options;
}

const struct keeper_result *keeper_result(const struct keeper *keeper)
{
    return &keeper->result;
}

const struct relay *keeper_relay(const struct keeper *keeper)
{
    return &keeper->relay;
}

struct workers *keeper_workers(struct keeper *keeper)
{
    return &keeper->workers;
}

struct lease *keeper_lease(const struct keeper *keeper)
{
    return keeper->lease;
}

struct loop *keeper_loop(struct keeper *keeper)
{
    return &keeper->loop;
}
