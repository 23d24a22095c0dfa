#include "cli/doctor/extras.h"

#include "job/missing.h"
#include "lease/hook_setup.h"
#include "policy/visible.h"

#include <dlfcn.h>
#include <limits.h>

static void check_injection(struct doctor *doctor)
{
    const char *injected = getenv(HOOK_VARIABLE);
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    bool is_pending = visible_is_pending(visible);
    bool is_set = injected && *injected;
    injected = is_set ? hook_file_of(injected) : injected;
    if (is_pending && (!is_set || access(injected, R_OK) < 0))
        doctor_finds(doctor, LEVEL_PROBLEM,
                     "CUDA_VISIBLE_DEVICES waits for the hook, but CUDA_INJECTION64_PATH names "
                     "none, so programs see no GPU; run `eval \"$(gpulease auto)\"` again");
    else if (is_set && strchr(injected, '/') && access(injected, R_OK) < 0)
        doctor_finds(doctor, LEVEL_NOTE, "CUDA ignores CUDA_INJECTION64_PATH=%.300s: %m", injected);
}

void check_hook(struct doctor *doctor)
{
    const char *path = hook_path();
    void *hook = dlopen(*path ? path : "lib/gpulease/hook.so", RTLD_NOW | RTLD_LOCAL);
    if (hook && dlsym(hook, "InitializeInjection"))
        doctor_finds(doctor, LEVEL_OK, "%s", path);
    else
        doctor_finds(doctor, LEVEL_PROBLEM,
                     "the hook does not load (%s), so no job is kept inside its lease; install "
                     "gpulease whole, with lib/ beside bin/",
                     dlerror());
    check_injection(doctor);
}

void check_mps(struct doctor *doctor)
{
    static const char *const programs[][2] = {
        {"nvidia-cuda-mps-control", "the driver's compute utilities"},
        {"flock", "util-linux"},
        {"timeout", "coreutils"},
    };
    const char *pipes = getenv("CUDA_MPS_PIPE_DIRECTORY");
    if (pipes && *pipes)
        doctor_finds(doctor, LEVEL_NOTE,
                     "CUDA_MPS_PIPE_DIRECTORY is set, so jobs join any MPS daemon in %.300s",
                     pipes);
    for (int i = 0; i < LENGTH(programs); i++) {
        char path[PATH_MAX];
        if (find_program(programs[i][0], path))
            continue;
        doctor_finds(doctor, LEVEL_NOTE, "%s is not on PATH; only --mps needs it, and it is in %s",
                     programs[i][0], programs[i][1]);
        return;
    }
    if (access("/tmp", W_OK | X_OK) < 0)
        doctor_finds(doctor, LEVEL_NOTE, "--mps cannot put its sockets in /tmp: %m");
    else
        doctor_finds(doctor, LEVEL_OK, "%s is installed", programs[0][0]);
}
