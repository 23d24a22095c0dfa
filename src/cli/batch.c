#include "batch/batch.h"
#include "base/units.h"
#include "cli/command.h"
#include "job/say.h"

extern const struct command batch_command;

static int parse_part(const char *text, struct part *part)
{
    struct word copy = word_of("%s", text);
    char *count = copy.text, *number = strsep(&count, "/");
    if (!count || parse_integer("", count, 1, MAX_PARTS, &part->count, NULL) < 0 ||
        parse_integer("", number, 1, part->count, &part->index, NULL) < 0)
        return complain("--part: '%.64s' is not a part; write 1/4 to 4/4", text);
    part->index--;
    return 0;
}

static void warn_of_late_options(char *const *operands)
{
    bool is_value = false;
    for (; *operands; operands++) {
        if (is_value && text_starts_with(*operands, "--") &&
            command_has_option(&batch_command, *operands))
            say("%s is taken as a value of the grid; batch's own options go before --", *operands);
        is_value |= grid_is_separator(*operands);
    }
}

static int run(struct invocation *invocation)
{
    auto_free char **sbatch = option_values(invocation, "sbatch");
    struct batch_options options = {
        .request = invocation->request,
        .operands = invocation->operands,
        .logs = option(invocation, "logs"),
        .shell = option(invocation, "shell"),
        .retries = UNKNOWN,
        .resumes = option(invocation, "resume") || option(invocation, "retry-failed"),
        .retries_failed = option(invocation, "retry-failed"),
        .is_dry_run = option(invocation, "dry-run"),
        .detaches = option(invocation, "detach"),
        .kills_leftovers = option(invocation, "kill-leftovers"),
        .is_quiet = option(invocation, "quiet"),
        .uses_slurm = option(invocation, "slurm"),
        .sbatch = sbatch,
    };
    const char *part = option(invocation, "part");
    struct gpulease_error error;
    if (!sbatch)
        return complain("out of memory");
    if (option_count(invocation, "jobs", 1, MAX_SLOTS, &options.jobs, &error) < 0 ||
        option_count(invocation, "retries", 0, MAX_RETRIES, &options.retries, &error) < 0 ||
        option_count(invocation, "array", 1, MAX_ELEMENTS, &options.elements, &error) < 0)
        return complain_of(&error);
    if (part && parse_part(part, &options.part))
        return EXIT_TROUBLE;
    if (!options.uses_slurm && (options.elements || *sbatch))
        return complain("--array and --sbatch need --slurm");
    warn_of_late_options(invocation->operands);
    return batch_run(&options);
}

const struct command batch_command = {
    .name = "batch",
    .operands = "[FILE | -- CMD... ::: VALUE...]",
    .summary = "run a list or a grid of tasks, each under a lease of its own",
    .takes_request = true,
    .options =
        (const struct command_option[]){
            {"jobs", 'j', "N", "run at most N tasks at once"},
            {"retries", 0, "N", "give a task that fails N more attempts"},
            {"logs", 0, "DIR", "keep output and results here (default: " DEFAULT_LOGS "/NAME)"},
            {"resume", 0, NULL, "run only what the last batch left unfinished"},
            {"retry-failed", 0, NULL, "resume, and run its failed tasks again too"},
            {"dry-run", 0, NULL, "print the tasks that would run"},
            {"shell", 0, "PROGRAM",
             "run each line with this shell (default: the #! line's, or bash)"},
            {"part", 0, "K/N",
             "run every Nth task, from the Kth (default: by srun's or MPI's rank)"},
            {"slurm", 0, NULL, "submit the tasks as a Slurm job array, and wait for it"},
            {"array", 0, "N", "with --slurm: how many elements (default: 16)"},
            {"sbatch", 0, "OPTIONS", "with --slurm: more options for sbatch"},
            {"detach", 0, NULL, "print an id and return, as submit does"},
            IN_OPTION,
            KILL_LEFTOVERS_OPTION,
            QUIET_OPTION,
            {0},
        },
    .run = run,
};
