#include "job/keeper.h"

#include "base/units.h"
#include "driver/probe.h"
#include "job/sampler.h"
#include "job/say.h"
#include "job/wrapper.h"
#include "lease/held.h"
#include "lease/monitor.h"
#include "lease/preflight.h"
#include "lease/trouble.h"
#include "os/signals.h"
#include "os/title.h"

#include <sys/prctl.h>
#include <sys/resource.h>

#define FIRST_MAINTENANCE_NS (100 * MILLISECOND)
#define MAINTENANCE_NS SECOND

struct keeper {
    struct keeper_options options;
    enum keeper_state state;
    struct keeper_result result;
    int64_t outgrown_bytes; /* what the last job needed, if it was ended for want of that */
    struct lease *lease;
    struct workers workers;
    struct relay relay;
    struct loop loop;
    /* What the user has last been told about the wait. */
    enum {
        SAID_NOTHING,
        SAID_REASON,
        SAID_ERROR
    } said;
    int wrapper_stderr; /* a slot's own goes to its task's log; -1 in other modes */
    int64_t maintain_ns, measure_ns, shed_ns; /* when each duty is next due */
};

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

void keeper_adopt(struct keeper *keeper, struct lease *lease)
{
    const struct grant *grant = lease_grant(lease);
    keeper->lease = lease;
    keeper->state = KEEPER_GRANTED;
    keeper->maintain_ns = grant->started_ns + FIRST_MAINTENANCE_NS;
    keeper->measure_ns = keeper->options.mode == KEEPER_HOLD ? NEVER : sampler_begin(grant);
}

void keeper_refuse(struct keeper *keeper, const struct gpulease_error *error)
{
    keeper_withdraw(keeper);
    keeper->result.error = *error;
    keeper->state = KEEPER_REFUSED;
}

/* Takes the state that follows from a call on the lease. */
static void follow_lease(struct keeper *keeper, int result, const struct gpulease_error *error)
{
    if (result < 0 && result != ERROR_INTERRUPTED)
        keeper_refuse(keeper, error);
    else if (lease_state(keeper->lease) == LEASE_HELD)
        keeper_adopt(keeper, keeper->lease);
    else
        keeper->state = keeper->lease ? KEEPER_WAITING : KEEPER_IDLE;
}

static void call_on_check(const struct keeper *keeper, bool is_new)
{
    if (keeper->options.on_check)
        keeper->options.on_check(keeper->lease, is_new, keeper->options.context);
}

void keeper_ask(struct keeper *keeper, const struct gpulease_request *request)
{
    struct gpulease_error error;
    struct lease_options options = {FOR_JOB, .is_accepted = keeper->options.is_accepted};
    int result;
    struct gpulease_request own = *request;
    own.can_rerun = keeper->options.mode == KEEPER_DETACHED || keeper->options.mode == KEEPER_SLOT;
    own.no_hook |= keeper->options.mode == KEEPER_HOLD && own.grows;
    if (own.grows && keeper->outgrown_bytes) {
        own.terms.vram_bytes = keeper->outgrown_bytes;
        own.is_sized = true;
    }
    do
        result = lease_ask(&own, options, &keeper->lease, &error);
    while (result == ERROR_INTERRUPTED && !keeper->relay.fatal_signal);
    keeper->options.is_accepted |= result == 0;
    if (result == 0 && lease_warning(keeper->lease))
        say("%s", lease_warning(keeper->lease));
    if (result == 0)
        call_on_check(keeper, true);
    keeper->said = SAID_NOTHING;
    follow_lease(keeper, result, &error);
}

/* Work that nobody watches says this even where it is otherwise quiet, since `status` may fail
 * for the same reason. */
static void say_trouble(const struct keeper *keeper, const char *what, const char *reason)
{
    if (keeper->wrapper_stderr >= 0)
        dprintf(keeper->wrapper_stderr, "gpulease: %s: %s\n", what, reason);
    else if (keeper->options.mode == KEEPER_DETACHED)
        complain("%s: %s", what, reason);
    else
        say("%s: %s", what, reason);
}

/* Sleeps before another try. Returns false if the job is to end instead. */
static bool wait_out(struct keeper *keeper, const char *reason, int attempt)
{
    if (attempt == 0)
        say_trouble(keeper, "waiting", reason);
    keeper_step(keeper, NULL, 0, now_ns() + TROUBLE_RETRY_NS);
    return !keeper->relay.fatal_signal && keeper->state != KEEPER_ENDING;
}

bool keeper_preflight(struct keeper *keeper, const struct gpulease_request *request,
                      struct variables *variables)
{
    struct gpulease_error error;
    bool is_accepted = keeper->options.is_accepted;
    int64_t began_ns = now_ns();
    int result, attempt = 0;
    do {
        result =
            (is_accepted ? preflight_check_again : preflight_check)(request, variables, &error);
        probe_stop();
    } while (is_accepted && trouble_may_pass(result) && now_ns() - began_ns < request->wait_ns &&
             wait_out(keeper, error.message, attempt++));
    keeper->options.is_accepted |= result == 0;
    follow_lease(keeper, keeper->relay.fatal_signal ? ERROR_INTERRUPTED : result, &error);
    return result == 0;
}

static void poll_lease(struct keeper *keeper)
{
    struct gpulease_error error;
    /* Ctrl-Z stops only the wrapper. Leaving the wakeup unanswered makes others pass this waiter.
     */
    if (keeper->relay.wrapper >= 0 && proc_is_stopped(getppid())) {
        keeper->state = KEEPER_PAUSED;
        lease_stand_aside(keeper->lease);
    } else {
        call_on_check(keeper, false);
        follow_lease(keeper, lease_poll(keeper->lease, &error), &error);
    }
}

static void say_why_it_waits(struct keeper *keeper)
{
    const struct wait_status *status = lease_wait_status(keeper->lease);
    if (keeper->said == SAID_NOTHING || (keeper->said == SAID_REASON && status->is_error)) {
        struct word what = word_of("waiting as %s", lease_id(keeper->lease));
        if (status->is_error)
            say_trouble(keeper, what.text, status->reason);
        else
            say("%s: %s", what.text, status->reason);
        /* Only the front of the queue keeps NVML attached. */
        if (!status->polls)
            probe_stop();
    }
    keeper->said = status->is_error ? SAID_ERROR : SAID_REASON;
}

static void settle(struct keeper *keeper)
{
    keeper->state = KEEPER_HOLDING;
    if (keeper->options.on_grant)
        keeper->options.on_grant(lease_grant(keeper->lease), keeper->options.context);
    lease_settle(keeper->lease);
    probe_stop();
}

static void end_early(struct keeper *keeper, enum outcome_kind kind)
{
    const struct grant *grant = lease_grant(keeper->lease);
    keeper->state = KEEPER_ENDING;
    /* Running out of time is how a hold is meant to end. */
    keeper->result.outcome.kind =
        kind == OUTCOME_TIMED_OUT && keeper->options.mode == KEEPER_HOLD ? OUTCOME_RELEASED : kind;
    workers_terminate(&keeper->workers);
    if (kind == OUTCOME_TIMED_OUT)
        say("the time limit of %s has run out; SIGTERM now, SIGKILL in %s",
            duration_text(grant->ends_ns - grant->started_ns).text, duration_text(GRACE_NS).text);
    else
        say("%s was cancelled", lease_id(keeper->lease));
}

static void maintain(struct keeper *keeper)
{
    keeper->maintain_ns = now_ns() + MAINTENANCE_NS;
    call_on_check(keeper, false);
    if (now_ns() >= keeper->shed_ns && keeper->workers.running) {
        workers_shed_fds(&keeper->workers, STDOUT_FILENO);
        keeper->shed_ns = NEVER;
    }
    if (now_ns() >= keeper->measure_ns && keeper->workers.kill_ns == NEVER)
        keeper->measure_ns = sampler_take(keeper->lease, &keeper->result.outcome);
    if (!lease_maintain(keeper->lease) && keeper->state != KEEPER_ENDING)
        end_early(keeper, OUTCOME_CANCELLED);
    struct monitor_report report = monitor_step(keeper->lease);
    keeper->maintain_ns = MIN(keeper->maintain_ns, report.next_ns);
    if (*report.news)
        say("%s", report.news);
    if (report.must_end) {
        keeper->state = KEEPER_ENDING;
        workers_terminate(&keeper->workers);
    }
}

static int64_t time_limit_ns(const struct keeper *keeper)
{
    return keeper->state == KEEPER_HOLDING ? monitor_ends_ns(keeper->lease) : NEVER;
}

bool keeper_step(struct keeper *keeper, struct pollfd *fds, int count, int64_t deadline_ns)
{
    if (keeper->state == KEEPER_GRANTED)
        settle(keeper);
    if (keeper->state == KEEPER_WAITING)
        say_why_it_waits(keeper);

    struct pollfd all[count + 1], *queue = &all[count];
    for (int i = 0; i < count; i++)
        all[i] = fds[i];
    *queue = readable(keeper->state == KEEPER_WAITING ? lease_fd(keeper->lease) : -1);
    int64_t duty_ns =
        MIN(keeper->workers.kill_ns,
            MIN(time_limit_ns(keeper), keeper_holds(keeper) ? keeper->maintain_ns : NEVER));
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
    if (now_ns() >= time_limit_ns(keeper))
        end_early(keeper, OUTCOME_TIMED_OUT);
    else if (keeper_holds(keeper) && now_ns() >= keeper->maintain_ns)
        maintain(keeper);
    else if (queue->revents)
        poll_lease(keeper);
    return true;
}

int keeper_wait(struct keeper *keeper)
{
    while (keeper_is_waiting(keeper) && !keeper->relay.fatal_signal)
        keeper_step(keeper, NULL, 0, NEVER);
    if (keeper->relay.fatal_signal)
        return status_of_signal(keeper->relay.fatal_signal);
    return keeper->state == KEEPER_REFUSED ? status_of_exit(complain_of(&keeper->result.error)) : 0;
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
        if (!wait_out(keeper, "no process can be started for the job; see `ulimit -u`", attempt++))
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
        settle(keeper);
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
