#include "cli/command.h"
#include "cli/named_jobs.h"
#include "detach/detach.h"
#include "job/say.h"

static int wait_for(const struct store *store, uint64_t id)
{
    auto_job struct stored_job job = JOB_CLOSED;
    struct word whole = id_text(id);
    const char *name = whole.text;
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

/* A job that calls `wait` must not wait for itself. */
static void list_live(const struct store *store, struct job_list *list)
{
    int count = list->count = 0;
    store_list_unfinished(store, list);
    for (int i = 0; i < list->count; i++)
        if (stored_is_live(&list->jobs[i]) && list->jobs[i].id != id_parse(getenv("GPULEASE_ID")))
            list->jobs[count++] = list->jobs[i];
    list->count = count;
}

static int wait_for_all(struct invocation *invocation)
{
    auto_store struct store store = STORE_CLOSED;
    struct gpulease_error error;
    struct job_list list = {0};
    bool takes_all = !*invocation->operands;
    if (store_open(&store, false, &error) < 0)
        return complain_of(&error);
    int first_failure = list_named_jobs(&store, invocation->operands, &list);
    /* A mistake in the last id must not come to light only hours later. */
    if (first_failure)
        list.count = 0;
    /* More may have been submitted meanwhile. */
    do {
        if (takes_all)
            list_live(&store, &list);
        for (int i = 0; i < list.count; i++) {
            int status = wait_for(&store, list.jobs[i].id);
            first_failure = first_failure ? first_failure : status;
        }
    } while (takes_all && list.count);
    free(list.jobs);
    return first_failure;
}

const struct command wait_command = {
    .name = "wait",
    .operands = "[ID...]",
    .summary = "wait for detached jobs (default: all yours); exit as the first that failed",
    .options = (const struct command_option[]){QUIET_OPTION, {0}},
    .run = wait_for_all,
};
