#include "cli/command.h"
#include "cli/named_jobs.h"
#include "detach/detach.h"
#include "job/say.h"

static int requeue(struct invocation *invocation)
{
    auto_store struct store store = STORE_CLOSED;
    struct gpulease_error error;
    struct job_list list = {0};
    bool takes_all = !*invocation->operands;
    if (store_open(&store, false, &error) < 0)
        return complain_of(&error);
    if (takes_all)
        store_list_unfinished(&store, &list);
    int status = list_named_jobs(&store, invocation->operands, &list), count = 0;
    job_list_tidy(&list, INT_MAX);
    /* Oldest first, which keeps their order and puts each behind those that it comes after. */
    for (int i = 0; i < list.count; i++) {
        if (takes_all && list.jobs[i].state != JOB_INTERRUPTED)
            continue;
        count++;
        if (detach_again(list.jobs[i].id, option(invocation, "force")))
            status = EXIT_TROUBLE;
    }
    free(list.jobs);
    if (takes_all && !count)
        say("no job of yours is interrupted");
    return status;
}

const struct command requeue_command = {
    .name = "requeue",
    .operands = "[ID...]",
    .summary = "queue detached jobs again (default: all that were interrupted)",
    .options =
        (const struct command_option[]){
            {"force", 0, NULL, "take over named jobs that another machine left unfinished"},
            QUIET_OPTION,
            {0},
        },
    .run = requeue,
};
