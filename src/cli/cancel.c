#include "detach/cancel.h"
#include "cli/command.h"
#include "job/say.h"

static int cancel(struct invocation *invocation)
{
    if (!*invocation->operands && !option(invocation, "mine"))
        return complain("cancel needs ids, which `gpulease status` shows, or --mine");
    return cancel_all(invocation->operands, option(invocation, "mine"));
}

const struct command cancel_command = {
    .name = "cancel",
    .operands = "ID...",
    .summary = "end waiters, jobs or holds: your own, or anyone's as root",
    .options =
        (const struct command_option[]){
            {"mine", 0, NULL, "all of yours that wait or run on this machine"},
            QUIET_OPTION,
            {0},
        },
    .run = cancel,
};
