#include "job/hold.h"

#include "driver/probe.h"
#include "job/idle.h"
#include "job/keeper.h"
#include "job/say.h"
#include "lease/held.h"
#include "os/signals.h"

#define WATCH_NS (100 * MILLISECOND)

struct hold {
    struct keeper *keeper;
    pid_t pid;   /* the adopted process, or 0 */
    int process; /* its folder in /proc, which a reuse of the PID does not bring back */
};

static bool has_lost_process(const struct hold *hold)
{
    return hold->pid && (proc_describe(hold->pid).state == PROCESS_GONE ||
                         faccessat(hold->process, "status", F_OK, 0) < 0);
}

static bool step(struct hold *hold, int64_t deadline_ns)
{
    return keeper_step(hold->keeper, NULL, 0,
                       hold->pid ? MIN(deadline_ns, now_ns() + WATCH_NS) : deadline_ns);
}

/* Narrows the request to the GPUs on which the process, or a descendant, already computes. */
static int ask_for_gpus_in_use(struct gpulease_request *request, struct gpulease_error *error)
{
    auto_node struct node node;
    int result = node_load(&node, error);
    probe_finish();
    if (result < 0)
        return result;
    struct machine machine = reading_machine(node.reading);
    gpuset used = 0;
    for (int u = 0; u < node.reading->use_count; u++) {
        const struct use *use = &reading_uses(node.reading)[u];
        if (use->computes &&
            reading_descends(node.reading, use->process, request->adopt, geteuid()))
            used |= gpuset_of(use->gpu);
    }
    if (!used)
        return 0;
    gpuset named = used;
    int count = gpuset_count(used);
    if (request->on[0] &&
        (result = machine_select(&machine, "--on", request->on, false, &named, error)) < 0)
        return result;
    if ((used & ~named) ||
        (request->counted && (count < request->terms.least || count > request->terms.most)))
        return fail(error, GPULEASE_IMPOSSIBLE,
                    "pid %d already uses GPU %s; leave out --gpus and --on", request->adopt,
                    gpuset_text(&machine, used).text);
    request->terms.least = request->terms.most = count;
    machine_uuids(&machine, used, request->on);
    return 0;
}

static int adopt(struct hold *hold, struct gpulease_request *request, struct gpulease_error *error)
{
    hold->process = open(word_of("/proc/%d", hold->pid).text, OPEN_DIRECTORY);
    struct process process = proc_describe(hold->pid);
    if (process.state == PROCESS_GONE)
        return fail(error, GPULEASE_INVALID, "--pid: no process %d is running", hold->pid);
    if (process.uid != geteuid())
        return fail(error, GPULEASE_INVALID,
                    "--pid: %d is another user's process; only they can hold for it", hold->pid);
    if (!request->label[0])
        text_copy(request->label, sizeof request->label, process.name);
    return ask_for_gpus_in_use(request, error);
}

/* As keeper_wait, but gives up if the adopted process ends. */
static int wait_for_grant(struct hold *hold)
{
    do {
        if (keeper_is_waiting(hold->keeper) && has_lost_process(hold))
            return status_of_exit(complain("pid %d ended before it had a GPU", hold->pid));
    } while (keeper_is_waiting(hold->keeper) && step(hold, NEVER));
    return keeper_wait(hold->keeper);
}

/* Prints the id and lets the caller go. */
static int announce(struct hold *hold)
{
    struct lease *lease = keeper_lease(hold->keeper);
    const struct grant *grant = lease_grant(lease);
    lease_annotate(lease, hold->pid ? word_of("for pid %d", hold->pid).text : "", RECORD_IS_HOLD);
    if (dprintf(STDOUT_FILENO, "%s\n", lease_id(lease)) < 0)
        return status_of_exit(complain("cannot write the output: %m"));
    say("holding GPU %s; `gpulease run --in %s` runs there",
        gpuset_text(&grant->machine, grant->gpus).text, lease_id(lease));
    close_inherited_fds(STDERR_FILENO);
    (void)!chdir("/");
    keeper_dismiss_wrapper(hold->keeper, 0);
    return 0;
}

static void keep(struct hold *hold, int64_t idle_ns)
{
    struct idleness idleness;
    idleness_begin(&idleness, idle_ns);
    while (keeper_state(hold->keeper) != KEEPER_ENDING && !has_lost_process(hold) &&
           !idleness_is_over(&idleness, keeper_lease(hold->keeper)) &&
           step(hold, idleness.next_check_ns))
        continue;
}

int hold_run(struct gpulease_request *request, int64_t idle_ns)
{
    struct hold hold = {.pid = request->adopt, .process = -1};
    struct gpulease_error error;
    if (hold.pid && adopt(&hold, request, &error) < 0)
        return complain_of(&error);
    if (!(hold.keeper = keeper_fork((struct keeper_options){KEEPER_HOLD})))
        return EXIT_TROUBLE;
    request_default_label(request, (char *[]){"hold", NULL});
    keeper_ask(hold.keeper, request);
    int status = wait_for_grant(&hold);
    if (status == 0 && (status = announce(&hold)) == 0)
        keep(&hold, idle_ns);
    keeper_exit(hold.keeper, keeper_release(hold.keeper, status));
}
