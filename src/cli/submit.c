#include "cli/command.h"
#include "detach/detach.h"
#include "job/say.h"
#include "job/servers.h"

static int submit(struct invocation *invocation)
{
    if (!*invocation->operands)
        return complain("submit needs a command, as in `gpulease submit -- python train.py`");
    struct gpulease_error error;
    if (servers_check(invocation->operands, &error) < 0)
        return complain_of(&error);
    request_default_label(&invocation->request, invocation->operands);
    auto_free char **after = option_values(invocation, "after");
    auto_free char **after_any = option_values(invocation, "after-any");
    if (!after || !after_any)
        return complain("out of memory");
    return detach(&(struct detach_options){.request = &invocation->request,
                                           .argv = invocation->operands,
                                           .label = invocation->request.label,
                                           .after = after,
                                           .after_any = after_any,
                                           .kills_leftovers = option(invocation, "kill-leftovers"),
                                           .is_quiet = option(invocation, "quiet")});
}

const struct command submit_command = {
    .name = "submit",
    .operands = "[--] CMD...",
    .summary = "queue CMD as a job that outlives your login, and print its id",
    .takes_request = true,
    .takes_command = true,
    .options =
        (const struct command_option[]){
            {"after", 0, "ID", "run only once this job has succeeded; may be repeated"},
            {"after-any", 0, "ID", "run once this job has ended, whatever its result"},
            IN_OPTION,
            KILL_LEFTOVERS_OPTION,
            QUIET_OPTION,
            {0},
        },
    .run = submit,
};
