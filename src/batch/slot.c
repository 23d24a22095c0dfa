#include "batch/slot.h"

#include "batch/own_job.h"
#include "batch/words.h"
#include "driver/probe.h"
#include "job/job.h"
#include "job/leftovers.h"
#include "job/say.h"
#include "os/channel.h"
#include "os/signals.h"

/* Clear of the numbers that shell scripts and the lease use. */
#define INHERITED_LOCK_FD 60

/* A slot, its reader of the driver, a shell and a program. */
#define PROCESSES_PER_SLOT 4

/* From the batch to a slot. A task's script follows, with its zero byte. */
struct slot_order {
    enum {
        ORDER_RUN,
        ORDER_STOPPING
    } kind;
    struct task task;
    bool announces, is_accepted;
    size_t script_size;
};

/* The slot process's own state. */
struct runner {
    const struct batch *batch;
    struct keeper *keeper;
    int messages, lock, null, output;
    struct result result;
    int preemptions; /* attempts at the task that do not count against --retries */
    int64_t card_bytes;
    char uuids[UUID_LIST_SIZE];
};

static void send_report(const struct runner *runner, const struct slot_report *report)
{
    channel_send(runner->messages, report, sizeof *report);
}

/* From here on the keeper's messages go to the task's log. */
static void redirect_messages(const struct runner *runner, bool quiet)
{
    dup2(runner->output, STDERR_FILENO);
    say_be_quiet(quiet);
}

static void on_grant(const struct grant *grant, void *context)
{
    struct runner *runner = context;
    redirect_messages(runner, false);
    send_report(runner, &(struct slot_report){REPORT_GRANTED});
    runner->result.lease = grant->id;
    runner->card_bytes = grant->machine.gpus[gpuset_first(grant->gpus)].total_bytes;
    if (!runner->batch->options->request.late)
        runner->result.started_ns = grant->started_ns;
    machine_uuids(&grant->machine, grant->gpus, runner->uuids);
}

static void on_leftovers(const char *names, void *context)
{
    const struct runner *runner = context;
    struct slot_report report = {REPORT_LEFTOVERS};
    error_set(
        &report.error, GPULEASE_OK,
        "task %d has left %s running, which keeps its GPUs and holds the batch up; kill that, "
        "or add --kill-leftovers",
        runner->result.task.number, names);
    send_report(runner, &report);
}

/* During a task, the only order that can come is ORDER_STOPPING. A signal for the whole group can
 * end the task before the batch has sent that, but the keeper gets the signal too. */
static bool is_stopping(const struct runner *runner)
{
    static const int stops[] = {STOP_SIGNALS};
    for (int i = 0; i < LENGTH(stops); i++)
        if (relay_reached_group(keeper_relay(runner->keeper), stops[i]) &&
            !signal_is_ignored(stops[i]))
            return true;
    return channel_has_message(runner->messages);
}

/* A shell passes the signal on as an exit status. */
static bool was_killed(int status)
{
    int number = WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status) - 128;
    return number == SIGKILL || number == SIGTERM || number == SIGINT || number == SIGHUP;
}

static enum ending find_ending(const struct runner *runner, int status, int attempt)
{
    enum outcome_kind kind = keeper_result(runner->keeper)->outcome.kind;
    if (kind == OUTCOME_CANCELLED)
        return ENDING_CANCELLED;
    /* A task that handles the signal may exit 0 with its work half done. */
    if (is_stopping(runner))
        return ENDING_INTERRUPTED;
    if (keeper_was_preempted(runner->keeper))
        return ENDING_RETRIED;
    if (status == 0)
        return ENDING_OK;
    if (attempt - runner->preemptions <= runner->batch->options->retries)
        return ENDING_RETRIED;
    if (kind == OUTCOME_TIMED_OUT)
        return ENDING_TIMED_OUT;
    return was_killed(status) ? ENDING_KILLED : ENDING_FAILED;
}

static int run_command(struct runner *runner, const struct task *task, int attempt)
{
    const struct batch_options *options = runner->batch->options;
    const struct source *source = &runner->batch->source;
    char *shell[] = {(char *)source->shell.program, "-c", task->script,
                     source->shell.is_bourne ? (char *)runner->batch->list_path : NULL, NULL};
    auto_free char **words = options->shell ? NULL : words_split(task->script);
    bool is_direct = words && (source->is_grid || !words_is_builtin(words[0]));
    auto_variables struct variables variables = {0};
    variables_put(&variables, "GPULEASE_TASK=%d", task->number);
    variables_put(&variables, "GPULEASE_ATTEMPT=%d", attempt);
    int stdio[] = {runner->null, runner->output, runner->output};
    keeper_reset(runner->keeper);
    return job_run(runner->keeper, &options->request,
                   &(struct launch){is_direct ? words : shell, &variables, stdio});
}

static struct slot_report trouble_with_logs(const struct runner *runner)
{
    struct slot_report report = {REPORT_TROUBLE};
    error_set(&report.error, GPULEASE_SYSTEM, "cannot write in %s: %m", runner->batch->logs.path);
    return report;
}

/* The task got no lease, because it was refused or the batch is stopping or gone. */
static struct slot_report withdraw(const struct runner *runner, bool has_announced)
{
    /* A late task may have got as far as its first CUDA call. */
    if (!keeper_workers(runner->keeper)->started)
        unlinkat(runner->batch->logs.run, runner->result.log.text, 0);
    struct slot_report report = {REPORT_TROUBLE, .error = keeper_result(runner->keeper)->error};
    if (!report.error.code)
        return (struct slot_report){REPORT_ENDED, TASK_UNFINISHED};
    if (has_announced)
        report.error.message[0] = '\0';
    return report;
}

static struct slot_report make_attempt(struct runner *runner, const struct task *task, int attempt,
                                       bool announces)
{
    struct result *result = &runner->result;
    struct keeper *keeper = runner->keeper;
    *result =
        (struct result){*task, .attempt = attempt, .started_ns = now_ns(), .uuids = runner->uuids};
    runner->uuids[0] = '\0';
    auto_close int output = logs_create_output(&runner->batch->logs, task->number, &result->log);
    if (output < 0)
        return trouble_with_logs(runner);
    runner->output = output;
    /* The first task's request has shown that all are sound. */
    keeper_options(keeper)->is_accepted |= !announces;
    if (!announces)
        redirect_messages(runner, true);

    result->status = run_command(runner, task, attempt);
    if (!result->lease &&
        (keeper_result(keeper)->error.code ||
         (keeper_relay(keeper)->fatal_signal && !keeper_workers(keeper)->started)))
        return withdraw(runner, announces);
    result->ending = find_ending(runner, result->status, attempt);
    if (!results_append(&runner->batch->logs, result))
        return trouble_with_logs(runner);
    return (struct slot_report){result->ending == ENDING_RETRIED ? REPORT_RETRYING : REPORT_ENDED,
                                ending_state(result->ending),
                                .peak_bytes = keeper_result(keeper)->outcome.peak_bytes,
                                .card_bytes = runner->card_bytes};
}

static void run_task(struct runner *runner, const struct task *task, bool announces)
{
    struct slot_report report = {REPORT_RETRYING};
    runner->preemptions = 0;
    /* With the batch gone, a retry is left to --resume. */
    for (int attempt = 1;
         report.kind == REPORT_RETRYING && keeper_relay(runner->keeper)->wrapper >= 0; attempt++) {
        report = make_attempt(runner, task, attempt, announces && attempt == 1);
        runner->preemptions += keeper_was_preempted(runner->keeper);
        if (report.kind == REPORT_RETRYING)
            send_report(runner, &report);
    }
    logs_unlock_task(runner->lock, task->key);
    send_report(runner, &report);
}

static _Noreturn void serve(const struct batch *batch, int messages, int signals, int lock)
{
    static char script[MAX_COMMAND_BYTES + 1];
    struct runner runner = {batch, .messages = messages, .lock = lock,
                            .null = open("/dev/null", O_RDWR | O_CLOEXEC)};
    struct keeper_options options = {KEEPER_SLOT, batch->options->kills_leftovers, on_grant,
                                     &runner, .on_check = own_job_follow_changes};
    if (!(runner.keeper = keeper_create(options, signals, &batch->first_mask)))
        _exit(EXIT_TROUBLE);
    leftovers_observe(on_leftovers, &runner);
    dup2(runner.null, STDIN_FILENO);
    dup2(runner.null, STDOUT_FILENO);
    /* If the slot is killed too, the task still holds its lock. */
    fcntl(lock, F_DUPFD, INHERITED_LOCK_FD);

    struct slot_order order;
    while (channel_receive(messages, &order, sizeof order, NULL, NEVER) == CHANNEL_OK &&
           order.kind == ORDER_RUN &&
           channel_receive(messages, script, order.script_size, NULL, NEVER) == CHANNEL_OK) {
        order.task.script = script;
        keeper_options(runner.keeper)->is_accepted |= order.is_accepted;
        run_task(&runner, &order.task, order.announces);
    }
    probe_finish();
    _exit(0);
}

/* Slots wait while they cannot fork, so slots that had used up the processes would wait for ever.
 * Only trying shows what the limits of the user and of the cgroup leave. */
static bool has_room_for_processes(void)
{
    pid_t pids[PROCESSES_PER_SLOT];
    int count = 0;
    for (; count < LENGTH(pids) && (pids[count] = fork()) >= 0; count++)
        if (pids[count] == 0)
            _exit(0);
    for (int i = 0; i < count; i++)
        waitpid(pids[i], NULL, 0);
    return count == LENGTH(pids);
}

bool slot_start(struct batch *batch, struct slot *slots, int count)
{
    struct slot *slot = &slots[count];
    auto_close int signals = -1;
    *slot = (struct slot){.messages = -1, .signals = -1, .lock = logs_open_lock(&batch->logs)};
    if (slot->lock < 0 || (count && !has_room_for_processes()) ||
        !channel_pair(&slot->signals, &signals) || (slot->pid = child_fork(&slot->messages)) < 0) {
        slot_close(slot);
        return false;
    }
    if (slot->pid > 0)
        return true;
    /* Copies of the batch's descriptors would hide its death. */
    int lock = take_fd(&slot->lock), messages = take_fd(&slot->messages);
    for (int i = 0; i <= count; i++)
        slot_close(&slots[i]);
    close_fd(&batch->logs.lock);
    close_fd(&batch->source.fd);
    close_fd(&batch->signals);
    serve(batch, messages, signals, lock);
}

void slot_assign(const struct slot *slot, bool announces, bool is_accepted)
{
    struct slot_order order = {ORDER_RUN, slot->task, announces, is_accepted,
                               strlen(slot->task.script) + 1};
    channel_send(slot->messages, &order, sizeof order);
    channel_send(slot->messages, slot->task.script, order.script_size);
}

/* A slot that is stopped must not hold the batch up, so nothing is sent that would have to wait. */
static void send_if_room(int channel, const void *message, size_t size)
{
    if (loop_wait(NULL, (struct pollfd){channel, POLLOUT, 0}, 0) == WAIT_READY)
        channel_send(channel, message, size);
}

void slot_announce_stop(const struct slot *slot)
{
    send_if_room(slot->messages, &(struct slot_order){ORDER_STOPPING}, sizeof(struct slot_order));
}

void slot_signal(const struct slot *slot, int number)
{
    send_if_room(slot->signals, &number, sizeof number);
}

void slot_receive(const struct slot *slot, struct slot_report *report)
{
    if (channel_receive(slot->messages, report, sizeof *report, NULL, NEVER) != CHANNEL_OK)
        report->kind = REPORT_GONE;
}

void slot_close(struct slot *slot)
{
    close_fd(&slot->messages);
    close_fd(&slot->signals);
    close_fd(&slot->lock);
}
