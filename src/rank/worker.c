#include "rank/worker.h"

#include "base/arguments.h"
#include "job/job.h"
#include "job/say.h"
#include "os/signals.h"
#include "rank/group.h"

int worker_start(struct keeper *keeper, const struct assignment *assignment, bool binds,
                 char *const *argv, const int *stdio)
{
    struct word rank = word_of("%d", assignment->rank);
    struct word ordinal =
        word_of("%d", gpuset_rank(assignment->shown, gpuset_first(assignment->own)));
    auto_free char **expanded = arguments_expand(
        argv, (const char *[]){"@RANK@", rank.text, "@ORDINAL@", ordinal.text, NULL});
    auto_variables struct variables variables = {0};
    assignment_variables(assignment, &variables);
    if (!expanded || variables.failed)
        return status_of_exit(complain("out of memory"));
    cpu_set_t cpus;
    binds =
        binds && assignment_cpus(assignment, &lease_grant(keeper_lease(keeper))->machine, &cpus);
    struct launch launch = {
        .argv = expanded, .variables = &variables, .stdio = stdio, .cpus = binds ? &cpus : NULL};
    return job_start(keeper, assignment->shown, &launch);
}

/* While the wrapper is stopped the rank answers nobody, so that other waiters pass its job. */
static bool may_continue(void *context)
{
    struct keeper *keeper = context;
    const struct relay *relay = keeper_relay(keeper);
    while (!relay->fatal_signal && relay->wrapper >= 0 && proc_is_stopped(getppid()))
        keeper_step(keeper, NULL, 0, NEVER);
    return !relay->fatal_signal;
}

static void say_why(const struct lease *job)
{
    say("waiting as %s: %s", lease_id(job), lease_wait_status(job)->reason);
}

int worker_run_rank(struct keeper *keeper, const struct gpulease_request *request,
                    const struct gpulease_rank_options *options, char *const *argv)
{
    struct rank_callbacks callbacks = {keeper_loop(keeper), may_continue, say_why, keeper};
    struct lease *lease;
    struct assignment assignment;
    struct gpulease_error error;
    if (rank_acquire(request, options, FOR_JOB, &callbacks, &lease, &assignment, &error) < 0) {
        keeper_refuse(keeper, &error);
        return keeper_wait(keeper);
    }
    keeper_adopt(keeper, lease);
    if (lease_warning(lease) && assignment.rank == 0)
        say("%s", lease_warning(lease));
    return job_finish(keeper, worker_start(keeper, &assignment, !options->no_bind, argv, NULL));
}
