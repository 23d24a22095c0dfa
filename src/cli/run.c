#include "cli/command.h"
#include "job/job.h"
#include "job/say.h"
#include "job/servers.h"

static int run(struct invocation *invocation)
{
    struct gpulease_request *request = &invocation->request;
    const char *shell = getenv("SHELL");
    char *shell_argv[] = {(char *)(shell && *shell ? shell : "/bin/sh"), NULL};
    char **argv = *invocation->operands ? invocation->operands : shell_argv;
    struct gpulease_error error;
    if (servers_check(argv, &error) < 0)
        return complain_of(&error);
    request_default_label(request, argv);

    struct keeper *keeper = keeper_fork(
        (struct keeper_options){.kills_leftovers = option(invocation, "kill-leftovers")});
    if (!keeper)
        return EXIT_TROUBLE;
    keeper_exit(keeper, job_run(keeper, request, &(struct launch){.argv = argv}));
}

const struct command run_command = {
    .name = "run",
    .operands = "[--] [CMD...]",
    .summary = "wait for GPUs, run CMD (default: your shell) on them, give them back",
    .takes_request = true,
    .takes_command = true,
    .options =
        (const struct command_option[]){
            IN_OPTION,
            KILL_LEFTOVERS_OPTION,
            QUIET_OPTION,
            {0},
        },
    .run = run,
};
