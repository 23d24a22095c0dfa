#include "job/hold.h"
#include "base/clock.h"
#include "cli/command.h"
#include "job/say.h"

static int hold_gpus(struct invocation *invocation)
{
    struct gpulease_request *request = &invocation->request;
    struct gpulease_error error;
    int64_t idle_ns = request->idle_ns;
    request->idle_ns = NEVER;
    if (!option(invocation, "pid") && request->time_ns == NEVER)
        return complain("a hold needs an end: give --time, as in --time 4h, or --pid");
    if (option_count(invocation, "pid", 1, INT32_MAX, &request->adopt, &error) < 0)
        return complain_of(&error);
    return hold_run(request, idle_ns);
}

const struct command hold_command = {
    .name = "hold",
    .operands = "",
    .summary = "lease GPUs with no command, for --time or while --pid lives, and print the id",
    .takes_request = true,
    .refuses = "late,uuid,mps,no-hook,preemptible,idle",
    .options =
        (const struct command_option[]){
            {"pid", 0, "PID", "adopt this process of yours, and end when it does"},
            {"idle", 0, "DURATION", "end once the GPUs have gone unused for this long"},
            QUIET_OPTION,
            {0},
        },
    .run = hold_gpus,
};
