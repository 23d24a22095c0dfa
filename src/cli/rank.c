#include "base/units.h"
#include "cli/command.h"
#include "cli/fan_out.h"
#include "job/say.h"
#include "job/servers.h"
#include "rank/launcher.h"
#include "rank/partition.h"
#include "rank/worker.h"

static int read_options(const struct invocation *invocation, struct gpulease_rank_options *options,
                        struct gpulease_error *error)
{
    *options = (struct gpulease_rank_options){.show_all = option(invocation, "show-all") != NULL,
                                              .no_bind = option(invocation, "no-bind") != NULL,
                                              .job = option(invocation, "job")};
    const char *arrival = option(invocation, "arrival");
    int64_t arrival_ns = 0;
    if (option_count(invocation, "gpus-per-rank", 1, MAX_GPUS, &options->gpus_per_rank, error) <
            0 ||
        option_count(invocation, "local-ranks", 1, MAX_RANKS, &options->local_ranks, error) < 0 ||
        (arrival && parse_duration("--arrival", arrival, SECOND, &arrival_ns, error) < 0))
        return GPULEASE_INVALID;
    if (arrival && (arrival_ns < MILLISECOND || arrival_ns > DAY))
        return fail(error, GPULEASE_INVALID, "--arrival: give more than 0 and at most a day");
    options->arrival_ms = (int)(arrival_ns / MILLISECOND);

    /* Under a launcher that we do not know, ranks that each asked alone could deadlock. */
    struct launcher launcher;
    int result = launcher_read(getenv, &launcher, error);
    if (result == 0 && !launcher.name)
        return fail(error, GPULEASE_INVALID,
                    "no launcher started this; write `mpirun gpulease rank ...` or `srun gpulease "
                    "rank ...`, or use `gpulease run` or `gpulease each`");
    return result;
}

static int rank(struct invocation *invocation)
{
    struct gpulease_rank_options options;
    struct gpulease_error error;
    if (!*invocation->operands)
        return complain("rank needs a command, as in `mpirun gpulease rank -- ./solver`");
    request_default_label(&invocation->request, invocation->operands);
    if (servers_check(invocation->operands, &error) < 0 ||
        read_options(invocation, &options, &error) < 0)
        return complain_of(&error);
    struct keeper *keeper = keeper_fork(
        (struct keeper_options){.kills_leftovers = option(invocation, "kill-leftovers")});
    if (!keeper)
        return EXIT_TROUBLE;
    keeper_exit(keeper,
                worker_run_rank(keeper, &invocation->request, &options, invocation->operands));
}

const struct command rank_command = {
    .name = "rank",
    .operands = "[--] CMD...",
    .summary = "under mpirun or srun: give each rank GPUs of its own, from one request",
    .takes_request = true,
    .takes_command = true,
    .refuses = "late,preemptible,idle",
    .options =
        (const struct command_option[]){
            {"gpus-per-rank", 0, "K", "GPUs for each rank (default: 1, or an even part of -n)"},
            SHOW_ALL_OPTION,
            NO_BIND_OPTION,
            {"arrival", 0, "DURATION", "how long to wait for the other ranks (default: 1m)"},
            {"local-ranks", 0, "N", "the ranks on this machine, if the launcher does not say"},
            {"job", 0, "NAME", "what tells this job from others, if the launcher does not say"},
            KILL_LEFTOVERS_OPTION,
            QUIET_OPTION,
            {0},
        },
    .run = rank,
};
