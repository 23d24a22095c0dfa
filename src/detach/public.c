/* The public calls that take an id. */
#include "detach/inspect.h"
#include "detach/set.h"

int gpulease_job_json(const char *id, char **json, struct gpulease_error *error)
{
    auto_json json_t *job = NULL;
    int result = inspect_job(id, &job, error);
    if (result < 0)
        return result;
    *json = json_dumps(job, JSON_COMPACT);
    return *json ? 0 : fail_memory(error);
}

int gpulease_job_set(const char *id, const char *const *options, struct gpulease_error *error)
{
    struct change change = {0};
    for (; options && *options; options += 2) {
        int result = change_set(&change, options[0], options[0], options[1], error);
        if (result < 0)
            return result;
    }
    return set_job(id, &change, error);
}
