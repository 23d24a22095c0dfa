#include "job/late.h"

#include "base/arguments.h"
#include "base/units.h"
#include "job/late_link.h"
#include "job/late_setup.h"
#include "job/leftovers.h"
#include "job/say.h"
#include "lease/hook_setup.h"
#include "lease/pool.h"
#include "lease/port.h"
#include "os/channel.h"
#include "os/signals.h"

/* More than these wait in the listener's backlog. */
#define MAX_CALLERS MAX_WORKERS
#define INSPECT_NS (250 * MILLISECOND)

struct late_job {
    struct keeper *keeper;
    struct gpulease_request request;
    int refusal;           /* the status to end with, once the request has failed */
    bool has_gone_without; /* a process has tried to start CUDA, and has gone on with no GPU */
    bool was_granted;
    int64_t inspect_ns;
    int caller_count;
    struct pollfd fds[1 + MAX_CALLERS]; /* the listener, and then the hooks that wait */
};

static void drop_caller(struct late_job *job, int at)
{
    close(job->fds[at].fd);
    job->fds[at] = job->fds[job->caller_count--];
}

static void answer_callers(struct late_job *job)
{
    const struct lease *lease = keeper_lease(job->keeper);
    auto_variables struct variables variables = {0};
    if (lease && job->caller_count)
        grant_variables(lease_grant(lease), lease_grant(lease)->gpus, &variables);
    while (job->caller_count) {
        link_answer(job->fds[1].fd, lease, &variables);
        drop_caller(job, 1);
    }
}

/* The lease is asked for while a hook waits for it, and no longer. */
static void serve_callers(struct late_job *job)
{
    struct keeper *keeper = job->keeper;
    if (job->caller_count && keeper_state(keeper) == KEEPER_IDLE)
        keeper_ask(keeper, &job->request);
    /* The job is ended, or it might fall back on the CPU and report success. */
    if (keeper_state(keeper) == KEEPER_REFUSED && !job->refusal) {
        job->refusal = status_of_exit(complain_of(&keeper_result(keeper)->error));
        workers_terminate(keeper_workers(keeper));
    }
    if (!keeper_is_waiting(keeper))
        answer_callers(job);
    else if (!job->caller_count)
        keeper_withdraw(keeper);
}

/* A process that has lost the hook's variable finds no GPU, and nothing tells its keeper. */
static void inspect(pid_t pid, void *context)
{
    struct late_job *job = context;
    if (job->has_gone_without ||
        !proc_was_started_with(pid, "CUDA_VISIBLE_DEVICES=" VISIBLE_PENDING) ||
        !proc_has_mapped(pid, "/libcuda.so") ||
        proc_was_started_with(pid, HOOK_VARIABLE "=" HOOK_DETOUR))
        return;
    job->has_gone_without = true;
    complain("%s (pid %d) has loaded CUDA without " HOOK_VARIABLE
             ", and so gets no GPU; keep that variable, or leave out --late",
             proc_describe(pid).name, pid);
}

/* Returns when to call again. */
static int64_t inspect_if_due(struct late_job *job)
{
    if (job->was_granted || job->has_gone_without)
        return NEVER;
    if (now_ns() >= job->inspect_ns) {
        proc_visit_descendants(inspect, job);
        job->inspect_ns = now_ns() + INSPECT_NS;
    }
    return job->inspect_ns;
}

static bool step(void *context, int64_t deadline_ns)
{
    struct late_job *job = context;
    job->fds[0].events = job->caller_count < MAX_CALLERS ? POLLIN : 0;
    bool goes_on = keeper_step(job->keeper, job->fds, 1 + job->caller_count, deadline_ns);
    for (int at = job->caller_count; at > 0; at--)
        if (job->fds[at].revents) {
            job->has_gone_without |= channel_has_message(job->fds[at].fd);
            drop_caller(job, at);
        }
    int caller = job->fds[0].revents ? link_accept(job->fds[0].fd) : -1;
    if (caller >= 0)
        job->fds[++job->caller_count] = readable(caller);
    serve_callers(job);
    job->was_granted |= keeper_holds(job->keeper);
    return goes_on;
}

/* How many GPUs a request for all of them would get, by the reading that the preflight has left. */
static int count_allowed(const struct gpulease_request *request)
{
    auto_node struct node node;
    struct view view;
    gpuset pool;
    return node_open(&node, NULL) == 0 && node.reading &&
                   pool_find(request, &node, false, &view, &pool, NULL) == 0
               ? gpuset_count(pool)
               : 1;
}

/* Returns false as keeper_preflight does. */
static bool prepare(struct late_job *job, const struct launch *launch, struct variables *variables)
{
    const struct gpulease_request *request = &job->request;
    struct gpulease_error error;
    int result = late_check(request, launch->argv, &error);
    if (result == 0 && (job->fds[0].fd = link_listen()) < 0)
        result = fail(&error, GPULEASE_SYSTEM, "cannot listen for the job's first CUDA call: %m");
    if (result < 0)
        keeper_refuse(job->keeper, &error);
    if (result < 0 || !keeper_preflight(job->keeper, request, variables))
        return false;
    int count = request->terms.least == ALL_GPUS ? count_allowed(request) : request->terms.least;
    late_arm(count, variables);
    variables_put(variables, LATE_VARIABLE "=%d", count);
    hook_note_put(NULL, variables);
    /* Until this lease is live, what the job asks for must nest in the enclosing one, if any. */
    if (request->parent || !getenv("GPULEASE_ID"))
        variables_set(variables, "GPULEASE_ID",
                      id_text(request->parent ? request->parent : request->id).text);
    variables_set(variables, "GPULEASE_UUIDS", NULL);
    variables_set(variables, AUTO_VARIABLE, NULL);
    variables_add_all(variables, launch->variables);
    return true;
}

int late_run(struct keeper *keeper, const struct gpulease_request *request,
             const struct launch *launch)
{
    struct late_job job = {keeper, *request, .fds = {readable(-1)}};
    auto_variables struct variables variables = {0};
    job.request.id = request->id ? request->id : random_id();
    /* The job needs its port before it has a lease, so the keeper holds that meanwhile. */
    auto_folder struct folder folder = FOLDER_CLOSED;
    folder_open(&folder, NULL);
    job.request.port = port_take(&folder, job.request.id);
    struct word port = word_of("%d", job.request.port);
    variables_set(&variables, PORT_VARIABLE, port.text);
    auto_free char **argv =
        arguments_expand(launch->argv, (const char *[]){"@PORT@", port.text, NULL});
    if (!argv)
        return status_of_exit(complain("out of memory"));
    int status =
        prepare(&job, launch, &variables)
            ? keeper_spawn(keeper, &(struct launch){argv, &variables, launch->stdio, launch->cpus})
            : keeper_wait(keeper);
    while (keeper_workers(keeper)->running)
        step(&job, inspect_if_due(&job));
    status = job.refusal ? job.refusal : status ? status : keeper_workers(keeper)->status;
    if (status == 0 && job.has_gone_without && !job.was_granted)
        status = status_of_exit(
            complain("the job wanted a GPU and ran without one, so it counts as failed"));
    status = leftovers_outlast_and_release(keeper, status, &(struct stepper){step, &job});
    answer_callers(&job);
    close_fd(&job.fds[0].fd);
    return job.refusal ? job.refusal : status;
}
