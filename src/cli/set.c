#include "detach/set.h"
#include "cli/command.h"
#include "job/say.h"

static int set(struct invocation *invocation)
{
    struct gpulease_error error;
    struct change change = {0};
    for (int i = 0; i < invocation->given_count; i++) {
        const struct given_option *given = &invocation->given[i];
        if (change_set(&change, given->name, word_of("--%s", given->name).text, given->value,
                       &error) < 0)
            return complain_of(&error);
    }
    if (!*invocation->operands || !invocation->given_count)
        return complain("set needs an id and --time, --priority or --label, as in "
                        "`gpulease set k3x9 --time 8h`");
    int status = 0;
    for (char **name = invocation->operands; *name; name++)
        if (set_job(*name, &change, &error) < 0) {
            complain_of(&error);
            status = EXIT_TROUBLE;
        }
    return status;
}

const struct command set_command = {
    .name = "set",
    .operands = "ID...",
    .summary = "change the time limit, priority or label of waiting or running jobs",
    .options =
        (const struct command_option[]){
            {"time", 't', "DURATION", "end the job this long after its start"},
            {"priority", 0, "N", "order among your own requests; higher goes first"},
            {"label", 0, "TEXT", "the name that others see"},
            {0},
        },
    .run = set,
};
