#include "rank/each.h"
#include "cli/command.h"
#include "cli/fan_out.h"
#include "job/say.h"
#include "job/servers.h"

static int each(struct invocation *invocation)
{
    struct gpulease_request *request = &invocation->request;
    if (!*invocation->operands)
        return complain("each needs a command, as in `gpulease each -- ./worker @RANK@`");
    struct gpulease_error error;
    if (servers_check(invocation->operands, &error) < 0)
        return complain_of(&error);
    if (!request->counted)
        request->terms.least = request->terms.most = ALL_GPUS;
    request->is_split = true;
    request_default_label(request, invocation->operands);
    /* Workers write to pipes, where Python would hold its output back, and lose it to SIGTERM. */
    setenv("PYTHONUNBUFFERED", "1", false);

    struct each_options options = {.argv = invocation->operands,
                                   .shows_all = option(invocation, "show-all"),
                                   .binds = !option(invocation, "no-bind"),
                                   .tags = option(invocation, "tag")};
    struct keeper *keeper = keeper_fork(
        (struct keeper_options){.kills_leftovers = option(invocation, "kill-leftovers")});
    if (!keeper)
        return EXIT_TROUBLE;
    keeper_exit(keeper, each_run(keeper, request, &options));
}

const struct command each_command = {
    .name = "each",
    .operands = "[--] CMD...",
    .summary = "lease GPUs (default: all) and start one worker on each",
    .takes_request = true,
    .takes_command = true,
    .refuses = "late,preemptible,idle",
    .options =
        (const struct command_option[]){
            {"tag", 0, NULL, "start each line of output with its worker's number"},
            SHOW_ALL_OPTION,
            NO_BIND_OPTION,
            IN_OPTION,
            KILL_LEFTOVERS_OPTION,
            QUIET_OPTION,
            {0},
        },
    .run = each,
};
