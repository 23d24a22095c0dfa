#include "cli/command.h"
#include "detach/detach.h"
#include "job/say.h"

static int wait_for(const struct store *store, const char *name)
{
    auto_job struct stored_job job = JOB_CLOSED;
    int status = detached_open_named(store, name, &job);
    if (status)
        return status;
    stored_await(&job);
    if (!stored_has_result(&job))
        return detached_complain_of(&job);
    if (job.state == JOB_FAILED)
        say("%s failed with status %d; see `gpulease logs %s`", name, job.status, name);
    else if (job.state == JOB_SKIPPED)
        say("%s was skipped, since a job that it comes after did not succeed", name);
    else if (job.state == JOB_CANCELLED)
        say("%s was cancelled", name);
    return job.status;
}

static int wait_for_all(struct invocation *invocation)
{
    auto_store struct store store = STORE_CLOSED;
    struct gpulease_error error;
    if (!*invocation->operands)
        return complain("wait needs ids; `gpulease logs` lists your jobs");
    if (store_open(&store, false, &error) < 0)
        return complain_of(&error);
    /* A slip in the last id must not come to light only hours later. */
    for (char **name = invocation->operands; *name; name++) {
        auto_job struct stored_job job = JOB_CLOSED;
        if (detached_open_named(&store, *name, &job))
            return EXIT_TROUBLE;
    }
    int first_failure = 0;
    for (char **name = invocation->operands; *name; name++) {
        int status = wait_for(&store, *name);
        first_failure = first_failure ? first_failure : status;
    }
    return first_failure;
}

const struct command wait_command = {
    .name = "wait",
    .operands = "ID...",
    .summary = "wait for detached jobs, and exit as the first of them that failed",
    .options = (const struct command_option[]){QUIET_OPTION, {0}},
    .run = wait_for_all,
};
