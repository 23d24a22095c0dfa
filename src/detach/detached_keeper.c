#include "detach/detached_keeper.h"

#include "detach/detach.h"
#include "driver/probe.h"
#include "job/job.h"
#include "job/late_setup.h"
#include "job/missing.h"
#include "job/say.h"
#include "os/signals.h"

#include <sys/resource.h>

/* Clear of the numbers that shell scripts use. */
#define INHERITED_FD 60
/* What a keeper needs besides one for each --after. */
#define OTHER_FDS 64

struct predecessors {
    int count;
    int must_succeed;         /* so many of them, from the first */
    struct stored_job *jobs;  /* open, so that removing one does not lose its result */
    struct rlimit file_limit; /* the user's own, which is raised while they are open */
};

void detached_refuse(struct detached *detached, int status)
{
    if (detached->is_new && detached->job.fd >= 0)
        stored_remove(&detached->store, &detached->job);
    stored_close(&detached->job);
    keeper_exit(detached->keeper, status);
}

static _Noreturn void refuse_for(struct detached *detached, const struct gpulease_error *error)
{
    detached_refuse(detached, status_of_exit(complain_of(error)));
}

/* Stores the result. One that came of a signal to the keeper, as at shutdown, is not the job's. */
static _Noreturn void finish(struct detached *detached, enum job_state state, int status)
{
    const struct keeper_result *result = keeper_result(detached->keeper);
    if (stored_is_cancelled(&detached->job) || result->outcome.kind == OUTCOME_CANCELLED ||
        result->error.code == GPULEASE_CANCELLED)
        state = JOB_CANCELLED;
    else if (keeper_relay(detached->keeper)->direct_signal)
        state = JOB_INTERRUPTED;
    stored_finish(&detached->store, &detached->job, state,
                  status || state == JOB_SUCCEEDED ? exit_code_of(status) : EXIT_TROUBLE);
    keeper_exit(detached->keeper, 0);
}

static void let_caller_go(struct detached *detached, enum job_state state)
{
    struct gpulease_error error;
    struct word id = id_text(detached->job.id);
    auto_close int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    auto_close int log =
        stored_open_log(&detached->store, detached->job.id, O_WRONLY | O_APPEND | O_CREAT);
    if ((log < 0 ? store_fail(&detached->store, "write to", &error)
                 : stored_publish(&detached->store, &detached->job, state, &error)) < 0)
        refuse_for(detached, &error);
    if (getenv("SLURM_JOB_ID") && detached->is_new)
        say("%s is part of this Slurm job, and will not outlive it", id.text);
    int status = dprintf(STDOUT_FILENO, "%s\n", id.text) < 0
                     ? complain("cannot write the output: %m; the job is queued as %s", id.text)
                     : 0;
    /* Before the caller ends, or whoever reads its output would wait for the job. */
    dup2(nothing, STDIN_FILENO);
    dup2(log, STDOUT_FILENO);
    dup2(log, STDERR_FILENO);
    say_be_quiet(spec_value(&detached->spec, "--quiet"));
    if (!detached->is_new)
        say("%s was queued again", id.text);
    keeper_dismiss_wrapper(detached->keeper, status_of_exit(status));
    /* Only now, so that the caller does not wait for the disk. */
    stored_sync(&detached->store, &detached->job);
}

/* `set` reaches a job that has no record, and so no control channel, only through the store. */
static void follow_changes(struct lease *lease, bool is_new, void *job)
{
    stored_pass_on_change(job, lease, is_new);
}

static void read_request(struct detached *detached, struct gpulease_request *request)
{
    struct gpulease_error error;
    if (spec_read_request(&detached->spec, request, &error) < 0)
        refuse_for(detached, &error);
    request->id = detached->job.id;
    text_copy(request->label, sizeof request->label, detached->job.label);
    struct keeper_options *options = keeper_options(detached->keeper);
    options->kills_leftovers = spec_value(&detached->spec, "--kill-leftovers");
    options->on_check = follow_changes;
    options->context = &detached->job;
}

static void open_predecessors(struct detached *detached, const char *key,
                              struct predecessors *before)
{
    auto_free char **names = spec_values(&detached->spec, key);
    struct rlimit *limit = &before->file_limit;
    if (!names)
        detached_refuse(detached, status_of_exit(complain("out of memory")));
    if (!*names || (!limit->rlim_max && getrlimit(RLIMIT_NOFILE, limit) < 0))
        return;
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit->rlim_max, limit->rlim_max});
    for (char **name = names; *name; name++) {
        if ((rlim_t)before->count + OTHER_FDS >= limit->rlim_max)
            detached_refuse(detached, status_of_exit(complain(
                                          "%s: past the limit of %d jobs, which `ulimit -Hn` sets",
                                          key, before->count)));
        if (!grow(&before->jobs, before->count, sizeof *before->jobs))
            detached_refuse(detached, status_of_exit(complain("out of memory")));
        struct stored_job *job = &before->jobs[before->count];
        int status = 0;
        if (detached->is_new)
            status = detached_open_named(&detached->store, *name, job);
        else if (stored_open(&detached->store, id_parse(*name), job, NULL) == GPULEASE_INVALID)
            continue; /* The user has removed it since. */
        if (!status && (job->state == JOB_INTERRUPTED || job->state == JOB_ELSEWHERE))
            status = detached_complain_of(job);
        if (!status && stored_is_live(job) && job->id == id_parse(getenv("GPULEASE_ID")))
            status = complain("%s: %s cannot end before a job that it submits; submit both "
                              "from outside it",
                              key, *name);
        if (status)
            detached_refuse(detached, status_of_exit(status));
        before->count++;
    }
}

static void await_predecessors(struct detached *detached, struct predecessors *before)
{
    /* There is nothing to clean up meanwhile, so a signal may simply end this process. */
    sigset_t blocked;
    probe_finish();
    sigprocmask(SIG_SETMASK, &keeper_workers(detached->keeper)->signals.mask, &blocked);
    for (struct stored_job *job = before->jobs; job < before->jobs + before->count; job++) {
        stored_await(job);
        stored_close(job);
        if (job - before->jobs < before->must_succeed ? job->state == JOB_SUCCEEDED
                                                      : stored_has_result(job))
            continue;
        complain("not run: it comes after %s, which %s%s", id_text(job->id).text,
                 job->state == JOB_FAILED ? "" : "was ", job_state_names[job->state]);
        finish(detached, stored_has_result(job) ? JOB_SKIPPED : JOB_INTERRUPTED, 0);
    }
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    /* It may have been cancelled together with a job whose end it has just seen. */
    if (stored_is_cancelled(&detached->job))
        finish(detached, JOB_CANCELLED, 0);
    stored_advance(&detached->job, JOB_QUEUED);
}

static void begin_running(struct detached *detached)
{
    stored_advance(&detached->job, JOB_RUNNING);
    /* The job inherits the lock, so it does not pass for interrupted if only its keeper is killed.
     */
    fcntl(detached->job.fd, F_DUPFD, INHERITED_FD);
}

/* Returns once the request is known to be sound. */
static void ask_or_check(struct detached *detached, const struct gpulease_request *request,
                         char **argv, bool asks_later)
{
    struct keeper *keeper = detached->keeper;
    struct gpulease_error error;
    if (request->late && late_check(request, argv, &error) < 0)
        refuse_for(detached, &error);
    if (!asks_later)
        keeper_ask(keeper, request);
    if (asks_later ? !keeper_preflight(keeper, request, NULL) : !keeper_lease(keeper))
        detached_refuse(detached, keeper_wait(keeper));
}

static int run_once(struct detached *detached, const struct gpulease_request *request,
                    const struct launch *launch)
{
    struct keeper *keeper = detached->keeper;
    if (request->late) {
        begin_running(detached);
        return job_run(keeper, request, launch);
    }

    /* The log is for the job's output, and status says why it waits. */
    say_be_quiet(true);
    if (!keeper_lease(keeper))
        keeper_ask(keeper, request);
    int status = keeper_wait(keeper);
    say_be_quiet(spec_value(&detached->spec, "--quiet"));
    if (status == 0) {
        begin_running(detached);
        status = job_start(keeper, lease_grant(keeper_lease(keeper))->gpus, launch);
    }
    return job_finish(keeper, status);
}

static int run_with_lease(struct detached *detached, char **argv)
{
    struct keeper *keeper = detached->keeper;
    struct launch launch = {.argv = argv};
    struct gpulease_request request;
    struct predecessors before = {0};
    read_request(detached, &request);
    open_predecessors(detached, "--after", &before);
    before.must_succeed = before.count;
    open_predecessors(detached, "--after-any", &before);
    ask_or_check(detached, &request, argv, before.count || request.late);
    uint64_t outer =
        keeper_holds(keeper) ? lease_grant(keeper_lease(keeper))->parent : request_parent(&request);
    if (keeper_lease(keeper) && outer && !request.parent)
        say("%s runs within the lease %s, which lasts until it ends", id_text(request.id).text,
            id_text(outer).text);
    if (!before.count)
        warn_if_missing(argv[0]);
    let_caller_go(detached, before.count ? JOB_PENDING : JOB_QUEUED);
    if (before.count)
        await_predecessors(detached, &before);
    free(before.jobs);
    struct change change;
    if (before.count && stored_read_change(&detached->job, &change))
        change_apply(&change, &request);
    if (before.file_limit.rlim_max)
        setrlimit(RLIMIT_NOFILE, &before.file_limit);
    int status = run_once(detached, &request, &launch);
    while (keeper_was_preempted(keeper) && !keeper_relay(keeper)->direct_signal &&
           !stored_is_cancelled(&detached->job)) {
        say("%s is queued again", id_text(request.id).text);
        keeper_reset(keeper);
        stored_advance(&detached->job, JOB_QUEUED);
        status = run_once(detached, &request, &launch);
    }
    return status;
}

static int run_own_command(struct detached *detached, char **arguments)
{
    size_t count = 0;
    while (arguments[count])
        count++;
    auto_free char *program = realpath("/proc/self/exe", NULL);
    auto_free char **argv = calloc(count + 2, sizeof *argv);
    if (!program || !argv)
        detached_refuse(detached, status_of_exit(complain("cannot find gpulease itself: %m")));
    argv[0] = program;
    memcpy(argv + 1, arguments, count * sizeof *argv);
    let_caller_go(detached, JOB_QUEUED);
    begin_running(detached);
    auto_variables struct variables variables = {0};
    variables_set(&variables, BATCH_VARIABLE, id_text(detached->job.id).text);
    int status = keeper_spawn(detached->keeper, &(struct launch){argv, &variables});
    return status ? status : keeper_await(detached->keeper);
}

void detached_keep(struct detached *detached)
{
    bool has_lease = spec_value(&detached->spec, "command");
    char **argv = spec_values(&detached->spec, has_lease ? "command" : "gpulease");
    if (!argv)
        detached_refuse(detached, status_of_exit(complain("out of memory")));
    /* Python holds back what it prints to a file, and SIGTERM would discard that. */
    setenv("PYTHONUNBUFFERED", "1", false);
    int status = has_lease ? run_with_lease(detached, argv) : run_own_command(detached, argv);
    finish(detached, status ? JOB_FAILED : JOB_SUCCEEDED, status);
}
