#include "state/drain.h"
#include "cli/command.h"
#include "job/say.h"
#include "lease/index_drain.h"
#include "lease/node.h"

#include <strings.h>

static bool is_admin(const struct settings *settings)
{
    gid_t gid = settings->admin_gid;
    return geteuid() == 0 || (gid != (gid_t)-1 && (getegid() == gid || group_member(gid)));
}

/* No list, or "all", is every GPU. */
static int select_gpus(const struct machine *machine, char *const *lists, gpuset *gpus,
                       struct gpulease_error *error)
{
    for (*gpus = *lists ? 0 : gpuset_up_to(machine->count); *lists; lists++) {
        gpuset named = gpuset_up_to(machine->count);
        if (strcasecmp(*lists, "all") != 0 &&
            machine_select(machine, "drain", *lists, false, &named, error) < 0)
            return GPULEASE_INVALID;
        *gpus |= named;
    }
    return 0;
}

static struct word drain_name(const struct machine *machine, int g)
{
    const char *uuid = machine->gpus[g].uuid;
    return *uuid ? word_of("%s", uuid) : index_drain_name(machine, g);
}

static int drain(const struct node *node, gpuset gpus, const char *reason,
                 struct gpulease_error *error)
{
    struct machine machine = reading_machine(node->reading);
    for_each_gpu(g, gpus)
        if (!drain_set(&node->folder, node->settings.admin_gid, drain_name(&machine, g).text,
                       reason))
            return folder_fail(&node->folder, "write " DRAIN_FOLDER "/ in", error);
    if (gpus)
        say("drained GPU%s %s: running jobs finish, and no new one starts",
            plural(gpuset_count(gpus)), gpuset_text(&machine, gpus).text);
    return 0;
}

static int undo(const struct node *node, gpuset gpus, struct gpulease_error *error)
{
    struct machine machine = reading_machine(node->reading);
    gpus &= drain_find(&node->folder, node->settings.admin_gid, &machine) |
            index_drain_find(&node->folder, node->settings.admin_gid, &machine);
    for_each_gpu(g, gpus)
        if (!drain_clear(&node->folder, machine.gpus[g].uuid) ||
            !drain_clear(&node->folder, index_drain_name(&machine, g).text))
            return folder_fail(&node->folder, "write " DRAIN_FOLDER "/ in", error);
    if (gpus)
        say("back in service: GPU%s %s", plural(gpuset_count(gpus)),
            gpuset_text(&machine, gpus).text);
    else
        say("there was no such drain to undo");
    return 0;
}

static int run(struct invocation *invocation)
{
    const char *given = option(invocation, "reason");
    bool undoes = option(invocation, "undo");
    char reason[2 * DRAIN_REASON_SIZE];
    text_clean(reason, sizeof reason, given ? given : "");
    if (undoes && given)
        return complain("--undo takes no --reason");
    if (!undoes && !*invocation->operands)
        return complain("name the GPUs to drain, as in `gpulease drain 0,2-3`, or say `all`");
    if (strlen(reason) >= DRAIN_REASON_SIZE)
        return complain("--reason: the limit is %d bytes", DRAIN_REASON_SIZE - 1);

    struct gpulease_error error;
    auto_node struct node node;
    if (node_load(&node, &error) != 0)
        return complain_of(&error);
    if (!is_admin(&node.settings))
        return complain("drain is for root, and for members of the admin_group named in %s",
                        settings_path());
    struct machine machine = reading_machine(node.reading);
    gpuset gpus;
    int result = select_gpus(&machine, invocation->operands, &gpus, &error);
    if (result == 0)
        result = undoes ? undo(&node, gpus, &error) : drain(&node, gpus, reason, &error);
    /* The stored reading says which GPUs are drained by index. */
    if (result == 0)
        node_read(&node, false, NULL);
    return result < 0 ? complain_of(&error) : 0;
}

const struct command drain_command = {
    .name = "drain",
    .operands = "[LIST...]",
    .summary = "take GPUs out of service once their jobs end (for administrators)",
    .options =
        (const struct command_option[]){
            {"reason", 0, "TEXT", "what `status` shows beside them"},
            {"undo", 0, NULL, "put them back in service; with no LIST, all"},
            QUIET_OPTION,
            {0},
        },
    .run = run,
};
