/* The hook. CUDA loads it in cuInit and calls it before reading CUDA_VISIBLE_DEVICES, so what it
 * leaves in that variable is what the process sees. Until then the variable holds VISIBLE_PENDING,
 * which hides every GPU: a hook that fails, or never loads, exposes nothing. */
#include "driver/cuda.h"
#include "hook/join.h"
#include "hook/share.h"
#include "hook/wait.h"
#include "job/late_link.h"
#include "job/say.h"

#include <dlfcn.h>

__attribute__((visibility("default"))) int InitializeInjection(void);

/* The usual ways for a program to say that it wants no GPU. */
static bool wants_none(const char *visible)
{
    return visible && (!*visible || *visible == '-');
}

static enum finding find_lease(void)
{
    enum finding finding = join_lease();
    if (finding != FOUND_NOTHING)
        return finding;
    const char *options = getenv(AUTO_VARIABLE);
    if (options)
        return take_share(options);
    complain("the --late job that this process came from is over or out of reach; " NO_GPU);
    return FOUND_NO_GPU;
}

static int run_next_hook(void)
{
    const char *path = secure_getenv(NEXT_HOOK_VARIABLE);
    void *library = path && *path ? dlopen(path, RTLD_NOW) : NULL;
    int (*initialize)(void) = library ? dlsym(library, "InitializeInjection") : NULL;
    return initialize ? initialize() : 1;
}

int InitializeInjection(void)
{
    /* The next hook may be another copy of this one, or chain back to it. */
    static bool has_run;
    if (has_run)
        return 1;
    has_run = true;

    if (!wants_none(getenv(VISIBLE_VARIABLE))) {
        cuda_set_starting(true);
        wait_begin();
        if (find_lease() == FOUND_NO_GPU && !visible_is_pending(getenv(VISIBLE_VARIABLE)))
            setenv(VISIBLE_VARIABLE, "", 1);
        wait_end();
        cuda_set_starting(false);
    }
    return run_next_hook();
}
