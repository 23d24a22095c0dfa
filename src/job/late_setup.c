#include "job/late_setup.h"

#include "job/late_link.h"
#include "lease/pool.h"

#include <libgen.h>

#define HOOK_PLACE "/lib/gpulease/hook.so"

const char *late_hook_path(void)
{
    static char path[PATH_MAX];
    char command[PATH_MAX] = "";
    if (!path[0] && readlink("/proc/self/exe", command, sizeof command - 1) > 0)
        snprintf(path, sizeof path, "%s" HOOK_PLACE, dirname(dirname(command)));
    return path;
}

int late_check(const struct gpulease_request *request, char *const *argv,
               struct gpulease_error *error)
{
    if (request->terms.mps)
        return fail(error, GPULEASE_INVALID,
                    "--mps must be set up before the job starts; leave out --late or --mps");
    for (; *argv; argv++)
        if (strstr(*argv, "@UUIDS@"))
            return fail(error, GPULEASE_INVALID,
                        "@UUIDS@ is not known when a late job starts; leave out --late");
    if (access(late_hook_path(), R_OK) < 0)
        return fail(error, GPULEASE_INVALID,
                    "cannot read %.300s: %m; --late and auto need it, so install all of gpulease",
                    late_hook_path());
    return 0;
}

void late_arm(struct variables *variables)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES"), *hook = getenv(HOOK_VARIABLE);
    if (!visible_is_pending(visible))
        variables_set(variables, POOL_VARIABLE, visible);
    if (!hook || !strstr(hook, HOOK_PLACE))
        variables_set(variables, NEXT_HOOK_VARIABLE, hook);
    variables_put(variables, "CUDA_VISIBLE_DEVICES=" VISIBLE_PENDING);
    variables_put(variables, HOOK_VARIABLE "=%s", late_hook_path());
}

void late_disarm(struct variables *variables)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES"), *hook = getenv(HOOK_VARIABLE);
    if (visible_is_pending(visible))
        variables_set(variables, "CUDA_VISIBLE_DEVICES", getenv(POOL_VARIABLE));
    if (hook && strstr(hook, HOOK_PLACE))
        variables_set(variables, HOOK_VARIABLE, getenv(NEXT_HOOK_VARIABLE));
    variables_put(variables, POOL_VARIABLE);
    variables_put(variables, NEXT_HOOK_VARIABLE);
}
