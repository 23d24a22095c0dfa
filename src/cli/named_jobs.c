#include "cli/named_jobs.h"

#include "detach/detach.h"
#include "job/say.h"

int list_named_jobs(const struct store *store, char **names, struct job_list *list)
{
    int status = 0;
    for (; *names; names++) {
        auto_job struct stored_job job = JOB_CLOSED;
        if (detached_open_named(store, *names, &job))
            status = EXIT_TROUBLE;
        else if (!job_list_add(list, &job))
            return complain("out of memory");
    }
    return status;
}
