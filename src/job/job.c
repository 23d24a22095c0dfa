#include "job/job.h"

#include "base/arguments.h"
#include "job/late.h"
#include "job/leftovers.h"
#include "job/missing.h"
#include "job/say.h"
#include "os/signals.h"

int job_start(struct keeper *keeper, gpuset gpus, const struct launch *launch)
{
    const struct grant *grant = lease_grant(keeper_lease(keeper));
    char uuids[UUID_LIST_SIZE];
    auto_variables struct variables variables = {0};
    machine_uuids(&grant->machine, gpus, uuids);
    grant_variables(grant, gpus, &variables);
    variables_add_all(&variables, launch->variables);
    struct word port = word_of("%d", grant->port);
    auto_free char **argv = arguments_expand(
        launch->argv, (const char *[]){"@UUIDS@", uuids, "@PORT@", port.text, NULL});
    if (!argv)
        return status_of_exit(complain("out of memory"));
    return keeper_spawn(keeper, &(struct launch){argv, &variables, launch->stdio, launch->cpus});
}

int job_finish(struct keeper *keeper, int status)
{
    return leftovers_outlast_and_release(keeper, status ? status : keeper_await(keeper), NULL);
}

int job_run(struct keeper *keeper, const struct gpulease_request *request,
            const struct launch *launch)
{
    if (request->late)
        return late_run(keeper, request, launch);
    keeper_ask(keeper, request);
    if (keeper_is_waiting(keeper))
        warn_if_missing(launch->argv[0]);
    int status = keeper_wait(keeper);
    return job_finish(keeper,
                      status ? status
                             : job_start(keeper, lease_grant(keeper_lease(keeper))->gpus, launch));
}
