#include "job/late_setup.h"

#include "lease/hook_setup.h"
#include "lease/pool.h"

#include <dlfcn.h>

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
    if (request->no_hook)
        return fail(error, GPULEASE_INVALID,
                    "--late and auto work through the hook; leave out --no-hook");
    /* CUDA would ignore a hook that does not load, and the job would run without a GPU. */
    if (!*hook_path() || !dlopen(hook_path(), RTLD_NOW | RTLD_LOCAL))
        return fail(error, GPULEASE_INVALID,
                    "cannot load lib/gpulease/hook.so (%.300s); --late and auto need it, so "
                    "install all of gpulease",
                    *hook_path() ? dlerror() : "it is not there");
    return 0;
}

void late_arm(int count, struct variables *variables)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    char pending[MAX_GPUS * sizeof(VISIBLE_PENDING "63,")] = "";
    for (int i = 0; i < MIN(MAX(count, 1), MAX_GPUS); i++)
        text_append(pending, sizeof pending, "%s" VISIBLE_PENDING "%d", i ? "," : "", i);
    if (!visible_is_pending(visible))
        variables_set(variables, POOL_VARIABLE, visible);
    variables_set(variables, "CUDA_VISIBLE_DEVICES", pending);
    hook_arm(variables);
}

void late_disarm(struct variables *variables)
{
    if (visible_is_pending(getenv("CUDA_VISIBLE_DEVICES")))
        variables_set(variables, "CUDA_VISIBLE_DEVICES", getenv(POOL_VARIABLE));
    variables_set(variables, POOL_VARIABLE, NULL);
    if (!getenv("GPULEASE_UUIDS"))
        hook_disarm(variables);
}
