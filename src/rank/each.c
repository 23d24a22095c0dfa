#include "rank/each.h"

#include "job/job.h"
#include "job/say.h"
#include "os/signals.h"
#include "rank/output_mux.h"
#include "rank/worker.h"

/* How long a stalled reader may delay the release, or an end that is already overdue. */
#define FLUSH_NS SECOND

/* Returns 0, or the status to end with if one cannot start. */
static int start_workers(struct keeper *keeper, const struct each_options *options,
                         struct output_mux *mux)
{
    gpuset all = lease_grant(keeper_lease(keeper))->gpus;
    auto_close int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    int status = 0;
    for_each_gpu(g, all) {
        int rank = gpuset_rank(all, g);
        struct assignment assignment = {rank, gpuset_count(all), gpuset_of(g),
                                        options->shows_all ? all : gpuset_of(g)};
        int stdio[] = {rank ? nothing : -1, mux->ends[rank][0], mux->ends[rank][1]};
        if (!status)
            status = worker_start(keeper, &assignment, options->binds, options->argv, stdio);
        close(stdio[STDOUT_FILENO]);
        close(stdio[STDERR_FILENO]);
    }
    return status;
}

static void say_who_failed(int rank, int status)
{
    /* As in a shell, Ctrl-C and a reader that has had enough need no remark. */
    if (WIFEXITED(status))
        say("worker %d exited with status %d; stopping the rest", rank, WEXITSTATUS(status));
    else if (WTERMSIG(status) != SIGINT && WTERMSIG(status) != SIGPIPE)
        say("worker %d died (%s); stopping the rest", rank, strsignal(WTERMSIG(status)));
}

static int run_workers(struct keeper *keeper, const struct each_options *options,
                       struct output_mux *mux)
{
    struct workers *workers = keeper_workers(keeper);
    int status = start_workers(keeper, options, mux);
    while (workers->running && !status && !workers->status)
        keeper_step(keeper, NULL, 0, NEVER);
    if (workers->running && workers->status && workers->kill_ns == NEVER)
        say_who_failed(workers->failed, workers->status);
    if (workers->running)
        workers_terminate(workers);
    keeper_await(keeper);
    return status ? status : workers->status;
}

int each_run(struct keeper *keeper, const struct gpulease_request *request,
             const struct each_options *options)
{
    struct output_mux mux;
    struct gpulease_error error;
    keeper_ask(keeper, request);
    int status = keeper_wait(keeper);
    if (status)
        return status;
    const struct grant *grant = lease_grant(keeper_lease(keeper));
    if (output_mux_start(&mux, gpuset_count(grant->gpus), options->tags, &error) < 0)
        return status_of_exit(complain_of(&error));
    status = run_workers(keeper, options, &mux);
    int64_t ends_ns = keeper_result(keeper)->outcome.kind == OUTCOME_CANCELLED ? 0 : grant->ends_ns;
    /* The release may let the wrapper return early, so the output should be out by then. */
    bool may_wait = output_mux_flush(&mux, keeper, MIN(now_ns() + FLUSH_NS, ends_ns));
    status = job_finish(keeper, mux.has_failed ? status_of_exit(EXIT_TROUBLE) : status);
    if (may_wait)
        output_mux_flush(&mux, keeper, MAX(now_ns() + FLUSH_NS, ends_ns));
    return mux.has_failed ? status_of_exit(EXIT_TROUBLE) : status;
}
